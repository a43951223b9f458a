"""CSV, TSV and Parquet files as a source of data."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cumulant.data import delimited, parquet
from cumulant.data.cells import Mistyped, Spelling
from cumulant.data.delimited import Delimited
from cumulant.data.parquet import Parquet
from cumulant.data.paths import Stamps, folder_values, is_parquet, list_files
from cumulant.data.source import Source
from cumulant.data.sql import Reading, database
from cumulant.data.table import Table
from cumulant.errors import DataError, listing
from cumulant.parts import InMemory, Parts
from cumulant.types import Array

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

File = Delimited | Parquet


def read(
    path: str | os.PathLike[str],
    *,
    decimal: str = ".",
    thousands: str | None = None,
    na: Sequence[str] = (),
    encoding: str = "utf-8",
    date_format: str | None = None,
) -> Source:
    """A CSV, TSV or Parquet file, or a folder or glob of them, to give as `data`.

    A plain path does as well, unless a text file needs one of these options.

    Args:
        decimal: The decimal mark, "." or ",".
        thousands: The mark between groups of three digits, if there is one.
        na: How a missing value is spelt, besides an empty cell and NA.
        encoding: Any that Python knows, such as "cp1252" or "utf-16".
        date_format: How dates are written, such as "%d/%m/%Y".

    >>> import pathlib, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> path = pathlib.Path(folder.name, "doses.csv")
    >>> _ = path.write_text("dose;cured\\n0,5;3\\n1,5;-\\n")
    >>> read(path, decimal=",", na=["-"]).names
    ['dose', 'cured']
    >>> folder.cleanup()
    """
    return Files(path, Spelling(decimal, thousands, na, encoding, date_format))


class Files(Source):
    """Files with the same columns. Only their headers are read until columns are asked for."""

    def __init__(self, path: str | os.PathLike[str], spelling: Spelling) -> None:
        paths = list_files(path)
        self._path, self._stamps = Path(path), Stamps(paths)
        self._texts = [Delimited.open(file, spelling) for file in paths if not is_parquet(file)]
        self._parquets: list[Parquet] = []
        if not self._texts:
            if spelling != Spelling():
                raise ValueError(
                    f"{paths[0]} is Parquet, which has types of its own. Leave out the options "
                    "for text: decimal, thousands, na, encoding and date_format."
                )
            with database() as db:
                for file in paths:
                    with naming(file):
                        self._parquets.append(Parquet.open(db, file, folder_values(file, path)))
        elif len(self._texts) < len(paths):
            raise DataError(
                f"{self._texts[0].path} is text, but other files of {path} are Parquet. "
                "Choose one kind with a pattern, such as *.parquet."
            )
        self._names = _common_names(self._texts or self._parquets)

    def __repr__(self) -> str:
        return f"<{self._path}, to give as `data`; its columns are {listing(self.names, 30)}>"

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def read(self, names: Sequence[str], text: Collection[str] = ()) -> Parts[Table]:
        own = {name: self.resolve(name) for name in names}
        self._stamps.check()
        try:
            with database() as db:
                if self._parquets:
                    with naming(self._path):
                        readings = parquet.readings(db, self._parquets, list(own.values()))
                    return self._parts(db, self._parquets, Selection(own, readings))
                return self._read_text(db, own, [own[name] for name in own if name in text])
        finally:
            self._stamps.check()

    def _read_text(self, db: Database, own: dict[str, str], text: Collection[str]) -> Parts[Table]:
        import duckdb

        def typed(files: Sequence[Delimited], sure: bool = False) -> Parts[Table]:
            readings = delimited.readings(db, files, list(own.values()), text, sure=sure)
            with suppress(Mistyped):
                return self._parts(db, files, Selection(own, readings))
            return typed(files, sure=True)

        self._texts[0].doubt_points([name for name in own.values() if name not in text])
        with ExitStack() as copies, naming(self._path):
            if all(file.is_plain for file in self._texts):
                with suppress(duckdb.InvalidInputException):  # the copy mends it or names the line
                    return typed(self._texts)
            return typed([copies.enter_context(file.plain_copy()) for file in self._texts])

    def _parts(self, db: Database, files: Sequence[File], selection: Selection) -> Parts[Table]:
        tables, start = [], 0
        for file in files:
            tables.append(selection.whole(db, file, start))
            start += len(tables[-1])
        return InMemory(tables)


@dataclass(frozen=True)
class Selection:
    """Some columns, and how to read them. `names` maps each name asked for to the files' own."""

    names: dict[str, str]
    readings: Sequence[Reading]

    @contextmanager
    def query(self, db: Database, file: File) -> Iterator[Database]:
        cells = [cell for reading in self.readings for cell in reading.select] or ["true"]
        select = ", ".join(f"{cell} AS v{j}" for j, cell in enumerate(cells))
        with naming(file.path) if isinstance(file, Parquet) else nullcontext():
            yield db.execute(f"SELECT {select} FROM {file.rows(list(self.names.values()))}")

    def table(self, arrays: Sequence[Array], start: int) -> Table:
        """The table that some rows of the query make."""
        unused = map(np.asarray, arrays)
        columns = {
            name: reading.column(*islice(unused, len(reading.select)))
            for name, reading in zip(self.names, self.readings, strict=True)
        }
        return Table(columns, range(start, start + len(arrays[0])))

    def whole(self, db: Database, file: File, start: int = 0) -> Table:
        with self.query(db, file) as result:
            return self.table(list(result.fetchnumpy().values()), start)


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """DuckDB's errors as ours."""
    import duckdb

    try:
        yield
    except duckdb.OutOfMemoryException:
        raise MemoryError(f"{path} does not fit in memory. Stream it with cm.scan.") from None
    except duckdb.Error as error:
        raise DataError(f"{path} cannot be read. {str(error).splitlines()[0]}") from None


def _common_names(files: Sequence[File]) -> list[str]:
    names = files[0].names
    for file in files:
        if repeated := [name for name, count in Counter(file.names).items() if count > 1]:
            raise DataError(
                f"The header of {file.path} has {listing(map(repr, repeated))} more than once. "
                "Give each column a name of its own, on a line above the rows."
            )
        if odd := sorted(set(names) ^ set(file.names)):
            raise DataError(
                f"{file.path} and {files[0].path} must have the same columns, but only one of "
                f"them has {listing(map(repr, odd))}."
            )
    return names
