"""Whatever a user gives as `data`, as a source."""

from __future__ import annotations

import numbers
import os
import sys
from collections.abc import Sequence
from typing import Any

from cumulant.data.frames import Frame
from cumulant.data.options import ReadOptions
from cumulant.data.source import Source
from cumulant.support.types import Json

_LARGE_BYTES = 256 * 2**20


def read(
    path: str | os.PathLike[str],
    *,
    decimal: str | None = None,
    thousands: str | None = None,
    na: Sequence[str] = (),
    encoding: str | None = None,
    date_format: str | None = None,
    signs: Sequence[str] = (),
    text: Sequence[str] = (),
    sheet: str | None = None,
    totals: str | None = None,
) -> Source:
    """A file, a folder or glob of files, or "-" for standard input, to give as `data`.

    It may be text, Parquet, Feather, a workbook, or a Stata, SPSS or SAS file. A plain path does as
    well, unless it needs one of these options. A model keeps them, for the files it later meets.

    Args:
        decimal: The decimal mark, "." or ",", where the file itself leaves it in doubt.
        thousands: The mark between groups of three digits, likewise.
        na: How a missing value is spelt, besides an empty cell and NA.
        encoding: Any that Python knows, such as "cp1252" or "utf-16", if not UTF-8.
        date_format: How dates are written, such as "%d/%m/%Y".
        signs: Currency or percent signs beside numbers, such as ["$", "%"]. 12% is read as 0.12.
        text: Columns to keep as they are written, such as codes that look like numbers.
        sheet: The name of a workbook's sheet.
        totals: "drop" leaves out the last row, and "keep" takes it for data whatever it holds.

    >>> import cumulant as cm, pathlib
    >>> _ = pathlib.Path("doses.csv").write_text("dose;cured\\n0,5;3\\n1,5;-\\n")
    >>> cm.read("doses.csv", na=["-"]).names
    ['dose', 'cured']
    """
    from cumulant.data.files import Files

    options = ReadOptions(decimal, thousands, na, encoding, date_format, signs, text, sheet, totals)
    return Files(path, options, {})


def scan(
    path: str | os.PathLike[str],
    *,
    chunk_rows: int | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    na: Sequence[str] = (),
    encoding: str | None = None,
    date_format: str | None = None,
    signs: Sequence[str] = (),
    text: Sequence[str] = (),
    sheet: str | None = None,
    totals: str | None = None,
) -> Source:
    """A file, or a folder or glob of them, to stream as `data`. It takes the options of `read`.

    The fit is the one that the same rows give in memory. The columns used are read once and kept
    on temporary disk, `chunk_rows` at a time: by default, about four million cells' worth.

    >>> import cumulant as cm, pathlib
    >>> for year in (2023, 2024):
    ...     _ = pathlib.Path(f"{year}.csv").write_text("age,claims\\n40,1\\n")
    >>> cm.scan("*.csv").names
    ['age', 'claims']
    """
    from cumulant.data.files import Scan

    if chunk_rows is not None and not (isinstance(chunk_rows, numbers.Integral) and chunk_rows > 0):
        raise ValueError(f"`chunk_rows` must be a whole number above 0, not {chunk_rows!r}.")
    options = ReadOptions(decimal, thousands, na, encoding, date_format, signs, text, sheet, totals)
    return Scan(path, options, {}, chunk_rows)


def open_source(data: Any, remembered: Json | None = None) -> Source:
    """`remembered` has the options that a model's own file was read with."""
    if isinstance(data, Source):
        return data.remembering(remembered) if remembered else data
    if isinstance(data, (str, os.PathLike)):
        from cumulant.data.files import Files

        return Files(data, ReadOptions(), remembered or {})
    dask = sys.modules.get("dask.dataframe")
    if dask is not None and isinstance(data, dask.DataFrame):
        from cumulant.data.cluster import DaskFrame

        return DaskFrame(data)
    return Frame(data)


def is_large(path: str | os.PathLike[str]) -> bool:
    """Whether the data at a path is better streamed than held in memory."""
    from cumulant.data.paths import Stored, list_files

    files = (Stored(file) for file in list_files(path) if file.is_file())
    return sum(f.path.stat().st_size * (1 if f.kind == "text" else 4) for f in files) > _LARGE_BYTES
