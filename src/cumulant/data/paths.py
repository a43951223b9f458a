"""Which local files a path stands for, what they are, and whether they have changed."""

from __future__ import annotations

import difflib
import errno
import glob
import io
import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO
from urllib.parse import unquote

from cumulant.support.errors import DataError

_TEXT = r"[ct]sv(\.(gz|bz2|xz|zst|zip))?"
_TYPED = "parquet|parq|pq|feather|arrow|xls[xmb]?|dta|z?sav|sas7bdat|xpt"
_TABLE = rf"(?i).*\.({_TEXT}|{_TYPED})|part-[-\w]+"
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_LOGS = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    "metadata/*.metadata.json": "an Iceberg table",
}
# What a file is, by its first bytes, or else by its suffix. Any other is taken for text.
_SIGNATURES = {
    rb"PAR1\x15": "parquet",
    rb"(ARROW1|FEA1)\0": "feather",
    rb"\x1f\x8b": "gzip",
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": "workbook",
    rb"<stata_dta>": "dta",
    rb"\$FL[23]": "sav",
    rb"\0{12}\xc2\xea\x81\x60": "sas7bdat",
    rb"HEADER RECORD\*": "xport",
    rb"%PDF-|BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd": "other",
    rb'(?i)\s*([\[{]\s*\{?\s*"[^"]*(":|$)|<(\?xml|!doctype|html|table))': "markup",
}
_SUFFIXES = {".parquet": "parquet", ".parq": "parquet", ".pq": "parquet", ".dta": "dta"}


@dataclass(frozen=True)
class Stored:
    """A file, or the `content` of a pipe, which can be read only once."""

    path: Path
    content: bytes | None = None
    is_sheet: bool = False  # a workbook's, written out as CSV
    version: tuple[int, int] | None = None  # the file's size and time when it was found

    def open(self) -> BinaryIO:
        return self.path.open("rb") if self.content is None else io.BytesIO(self.content)

    def require_unchanged(self) -> None:
        if self.version and self.path.exists() and _version(self.path) != self.version:
            raise DataError(
                f"{self.path} has changed since it was opened. Start again once nothing is "
                "writing to it."
            )

    @cached_property
    def kind(self) -> str:
        with self.open() as file:
            start = file.read(64)
        known = (kind for signature, kind in _SIGNATURES.items() if re.match(signature, start))
        suffix = self.path.suffix.lower()
        kind = next(known, _SUFFIXES.get(suffix, "text"))
        if kind == "other" or (kind, suffix) == ("workbook", ".zip"):
            raise DataError(f"{self.path} is a document or an archive. Save or unpack its table.")
        if kind == "markup":
            raise DataError(f"{self.path} is JSON, HTML or XML. Save its table as CSV.")
        return kind


def stored(path: str | os.PathLike[str]) -> list[Stored]:
    if os.fspath(path) == "-":
        return [Stored(Path("standard input"), sys.stdin.buffer.read() if sys.stdin else b"")]
    return [
        Stored(file, version=_version(file)) if file.is_file() else Stored(file, file.read_bytes())
        for file in list_files(path)
    ]


def _version(path: Path) -> tuple[int, int]:
    return (status := path.stat()).st_size, status.st_mtime_ns


def list_files(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or the data files of a folder or a pattern, with part-2 before part-10."""
    given = os.fspath(path)
    if re.match(r"\w\w+://", given):
        raise ValueError(f"{given} is a URL, but only local files are read. Download it first.")
    if not given:
        raise ValueError("The path of the data is empty.")
    whole = Path(given).expanduser().absolute()
    if given == "-" or (whole.exists() and not whole.is_dir()):
        return [whole] * (given != "-")
    # Whatever exists under its own name is no pattern, though it may have brackets in it.
    root = next(folder for folder in (whole, *whole.parents) if folder.is_dir())
    pattern = "**/*" if root == whole else str(whole.relative_to(root))
    matches = [Path(match) for match in glob.glob(pattern, root_dir=root, recursive=True)]
    if root == whole:
        shown = [m for m in matches if not any(part.startswith(("_", "~$")) for part in m.parts)]
        for folder in filter(Path.is_dir, map(root.joinpath, shown)):
            os.listdir(folder)  # raises where `glob` has passed over a folder that it may not read
        matches = [match for match in shown if re.fullmatch(_TABLE, match.name)]
    files = [root / match for match in matches if not (root / match).is_dir()]
    if not files:
        absent = "No table in the folder" if root == whole else "No such file" + _nearest(whole)
        raise FileNotFoundError(errno.ENOENT, absent, given)
    _require_each_once(files)
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def _require_each_once(files: Sequence[Path]) -> None:
    for folder in {parent for file in files for parent in file.parents}:
        for log, kind in _LOGS.items():
            if any(folder.glob(log)):
                raise DataError(
                    f"{folder} is {kind}, whose files include rows that were replaced or deleted. "
                    "Read it with its own library, and give that frame as the data."
                )
    first: dict[object, Path] = {}
    for file in files:
        status = file.stat()
        stem = re.sub(r"(?i)(\.(gz|csv|tsv))+$", "", str(file))
        for key in (status.st_dev, status.st_ino or file), stem:
            if (other := first.setdefault(key, file)) != file:
                raise DataError(
                    f"{file} is a link to {other} or a copy of it, so its rows would count twice. "
                    "Remove one, or choose the files with a pattern."
                )


def _nearest(path: Path) -> str:
    neighbours = {other.name.lower(): other.name for other in path.parent.glob("*")}
    nearest = difflib.get_close_matches(path.name.lower(), neighbours, n=1)
    return f" (did you mean {neighbours[nearest[0]]!r}?)" if nearest else ""


def folder_values(file: Path, given: str | os.PathLike[str]) -> dict[str, str | None]:
    """The columns that Spark, Dask and Arrow write as folders named like region=north."""
    above = Path(given).expanduser().absolute().parts
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part and part not in above)
    return {unquote(name): None if value == _NO_VALUE else unquote(value) for name, value in pairs}
