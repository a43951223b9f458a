"""Writing a file so that it is either whole or as it was, and replaces only its own kind."""

from __future__ import annotations

import os
import re
import shutil
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# The kind of file that each well-known suffix promises.
_SUFFIXES = {
    "model": ".json",
    "report": ".html .htm",
    "CSV file": ".csv",
    "TSV file": ".tsv",
    "Parquet file": ".parquet .parq .pq",
    "picture": ".png .svg .pdf",
    "Word document": ".docx",
    "workbook": ".xlsx",
    "LaTeX file": ".tex",
    "Markdown file": ".md",
    "SQL file": ".sql",
    "": ".xls .xlsm .ods .dta .sav .sas7bdat .feather .arrow .gz .zip .py .ipynb",
}
_SIGNED = ("picture", "Word document", "workbook", "LaTeX file", "Markdown file", "SQL file")
# How a file of each kind starts. Any other is text, which only a CSV or TSV file may replace.
_CONTENTS = {
    "model": rb'(?s)\s*\{.*"cumulant model"',
    "report": rb"(?i)\s*<(!doctype html|html)",
    "Parquet file": rb"PAR1\x15",
    "picture": rb"(?s)(\x89PNG|<\?xml).{,2000}Matplotlib v|%PDF-1.4\n%\xac\xdc",  # matplotlib's
    # Of these, only what this package wrote: a manuscript, or a workbook of data, is not replaced.
    "Word document": rb"(?s)PK\x03\x04.*cumulant: document$",
    "workbook": rb"(?s)PK\x03\x04.*cumulant: workbook$",
    "LaTeX file": rb"% A table by cumulant",
    "Markdown file": rb"<!-- A table by cumulant",
    "SQL file": rb"-- An expression by cumulant",
    "": rb"(?s)<\?xml|%PDF-|.{,1000}\0",
}


def kind_of_table(path: str) -> str:
    """The kind of file that a table becomes under this name."""
    suffix = Path(path).suffix.lower()
    kinds = (kind for kind in ("Parquet file", "TSV file") if suffix in _SUFFIXES[kind].split())
    return next(kinds, "CSV file")


def require_kind(path: str | os.PathLike[str], kind: str) -> None:
    """Refuse to write this kind of file under another's suffix, or over another kind of file."""
    target = Path(path).expanduser()
    if any(target.suffix.lower() in own.split() for name, own in _SUFFIXES.items() if name != kind):
        raise ValueError(
            f"{path} would hold a {kind}, which is not what {target.suffix} says. Give it a name "
            f"that ends in {_SUFFIXES[kind].split()[0]}."
        )
    if target.is_file() and target.stat().st_size:
        with target.open("rb") as file:
            start = file.read(2**24)
        held = next((name for name, shape in _CONTENTS.items() if re.match(shape, start)), None)
        if held != (kind if kind in _CONTENTS else None):
            raise ValueError(
                f"{path} is not a {kind}{' that cumulant wrote' * (kind in _SIGNED)}, and what it "
                "holds would be lost. Write to another file, or remove it first."
            )


def sign(path: Path, what: str) -> None:
    """Mark a document or a workbook, which is a zip archive, as one that may be written over."""
    with zipfile.ZipFile(path, "a") as archive:
        archive.comment = f"cumulant: {what}".encode()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A scratch path to write, which takes the place of `path` only if the block succeeds."""
    target = Path(path).expanduser()
    if target.exists() and not (target.is_file() or target.is_dir()):
        yield target  # a pipe or a device cannot be replaced, only written to
        return
    target = target.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}{target.suffix}")
    try:
        scratch.touch(exist_ok=False)
        if target.exists():
            shutil.copymode(target, scratch)
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(target)
    except OSError as error:
        if error.filename not in (None, str(scratch)) or error.strerror is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if scratch.exists():
            scratch.unlink()
