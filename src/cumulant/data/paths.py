"""Which local files a path stands for, what they are, and whether they have changed."""

from __future__ import annotations

import difflib
import errno
import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import unquote

from cumulant.errors import DataError

_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", ".parquet", ".parq", ".pq")
_NOT_TABLES = {
    b"PK\x03\x04": "an Excel workbook or another zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"ARROW1": "an Arrow (Feather) file",
    b"%PDF-": "a PDF document",
}


def list_files(path: str | os.PathLike[str]) -> list[Path]:
    """The file itself, or the data files of a folder or a pattern, with part-2 before part-10."""
    given = os.fspath(path)
    if re.match(r"\w\w+://", given):
        raise ValueError(f"{given} is a URL, but only local files are read. Download it first.")
    if not given:
        raise ValueError("The path of the data is empty.")
    whole = Path(given).expanduser().absolute()
    if whole.is_file():
        return [whole]
    if whole.is_dir():
        found = [
            file
            for file in whole.rglob("*")
            if file.name.lower().endswith(_SUFFIXES)
            and not any(part.startswith((".", "_")) for part in file.relative_to(whole).parts)
        ]
        absent = "No CSV, TSV or Parquet file in the folder"
    elif whole.exists() or given == "-":
        raise DataError(f"{given} is a pipe or a device. Save its data to a file first.")
    else:
        found = [Path(match) for match in glob.glob(str(whole), recursive=True)]
        absent = "No such file" + _nearest(whole)
    if files := [file for file in found if file.is_file()]:
        return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))
    raise FileNotFoundError(errno.ENOENT, absent, given)


def _nearest(path: Path) -> str:
    neighbours = {other.name.lower(): other.name for other in path.parent.glob("*")}
    nearest = difflib.get_close_matches(path.name.lower(), neighbours, n=1)
    return f" (did you mean {neighbours[nearest[0]]!r}?)" if nearest else ""


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def is_parquet(path: Path) -> bool:
    """Whether a file is Parquet rather than text. Other well-known kinds of file are refused."""
    with path.open("rb") as file:
        start = file.read(8)
    for signature, kind in _NOT_TABLES.items():
        if start.startswith(signature):
            raise DataError(f"{path} is {kind}. Save the table as CSV or Parquet.")
    return start.startswith(b"PAR1\x15") or path.suffix.lower() in (".parquet", ".parq", ".pq")


def folder_values(file: Path, given: str | os.PathLike[str]) -> dict[str, str | None]:
    """The columns that Spark, Dask and Arrow write as folders named like region=north."""
    above = Path(given).expanduser().absolute().parts
    pairs = (part.split("=", 1) for part in file.parent.parts if "=" in part and part not in above)
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
    }


class Stamps:
    """The size and time of some files, to tell later whether they are still the same."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._stamps = {path: self._stamp(path) for path in paths}

    def check(self) -> None:
        for path, stamp in self._stamps.items():
            if path.exists() and self._stamp(path) != stamp:
                raise DataError(
                    f"{path} has changed since it was opened. Start again once nothing is "
                    "writing to it."
                )

    @staticmethod
    def _stamp(path: Path) -> tuple[int, int]:
        status = path.stat()
        return status.st_size, status.st_mtime_ns
