"""Files as a source of data: in memory, or streamed through temporary disk."""

from __future__ import annotations

import copy
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from cumulant.data.cells import Cells, Mistyped
from cumulant.data.columns import from_arrow, meaning
from cumulant.data.delimited import Delimited
from cumulant.data.formats import Arrow, Statistical, sheet_as_text
from cumulant.data.frames import undeclared
from cumulant.data.layout import Style
from cumulant.data.options import ReadOptions
from cumulant.data.paths import FileVersions, Stored, folder_values, stored
from cumulant.data.source import Source
from cumulant.data.spill import OnDisk
from cumulant.data.table import Column, Factor, Table, as_factor, integers, is_float, is_missing
from cumulant.data.totals import Totals
from cumulant.support.errors import DataError, listing
from cumulant.support.partitions import InMemory, Partitions, add
from cumulant.support.progress import advance
from cumulant.support.threads import fold
from cumulant.support.types import Json

File = Delimited | Arrow | Statistical
Reader = Callable[[Any, int], Column]  # from an Arrow array, and the position of its first row
_CHUNK_CELLS = 2**22


class Files(Source):
    """Files with the same columns. Only their headers are read until columns are asked for."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        given: ReadOptions,
        remembered: Json,
        chunk_rows: int | None = None,
    ) -> None:
        self._path, self._given, self._stored, self._chunk_rows = (
            path,
            given,
            stored(path),
            chunk_rows,
        )
        self._stamps = FileVersions([file.path for file in self._stored if file.content is None])
        self._open(remembered)

    def _open(self, remembered: Json) -> None:
        self._options = self._given.over(remembered)
        self.files = files = [self._file(file, remembered) for file in self._stored]
        for file in files:
            if type(file) is not type(files[0]):
                raise DataError(
                    f"{file.path} and {files[0].path} are files of different kinds. Choose one "
                    "kind with a pattern, such as *.parquet."
                )
            if repeated := [name for name, count in Counter(file.names).items() if count > 1]:
                raise DataError(
                    f"The header of {file.path} has {listing(map(repr, repeated))} more than once. "
                    "Give each column a name of its own, on a line above the rows."
                )
            if odd := sorted(set(files[0].names) ^ set(file.names)):
                raise DataError(
                    f"{file.path} and {files[0].path} must have the same columns, but only one of "
                    f"them has {listing(map(repr, odd))}."
                )
        for name in self._given.text:
            self.resolve(name)

    def _file(self, file: Stored, remembered: Json) -> File:
        given, is_text = self._given, file.kind in ("text", "gzip", "workbook")
        usable = {*vars(given)} - {"encoding" if file.kind == "workbook" else "sheet"}
        if useless := given.given().keys() - (usable if is_text else {"na"}):
            raise ValueError(f"`{min(useless)}` does not apply to {file.path}. Leave it out.")
        if file.kind == "workbook":
            # Its numbers are written out with a point, whatever marks its text cells have.
            own = {
                key: value
                for key, value in remembered.items()
                if key not in ("encoding", "decimal", "thousands")
            }
            return Delimited(sheet_as_text(file, self._options.sheet), given, own)
        if is_text:
            return Delimited(file, given, remembered)
        if file.kind in ("parquet", "feather"):
            return Arrow(file, folder_values(file.path, self._path))
        return Statistical(file)

    def __repr__(self) -> str:
        return f"<{self._path}, to give as `data`; its columns are {listing(self.names, 30)}>"

    @property
    def names(self) -> Sequence[str]:
        return self.files[0].names

    def options(self) -> Json:
        """A row of totals belongs to one file, so what was said of it is not kept."""
        return replace(self._options, totals=None).given()

    def remembering(self, options: Json) -> Source:
        if self._given.over(options) == self._options:
            return self
        source = copy.copy(self)
        source._open(options)
        return source

    def read(
        self, names: Sequence[str], text: Collection[str] = (), codes: Collection[str] = ()
    ) -> Partitions[Table]:
        own, text = {name: self.resolve(name) for name in names}, {*text, *self._options.text}
        text = {own.get(name, name) for name in text} | {self.resolve(n) for n in self._given.text}
        codes = {own[name] for name in codes if name in own}
        readers = {name: self._reader(name, name in text, name in codes) for name in own.values()}
        self._stamps.check()
        try:
            while True:
                with suppress(Mistyped):
                    return self._parts(own, readers, text)
        finally:
            self._stamps.check()

    def as_stored(self, names: Sequence[str]) -> Iterator[Any]:
        """These columns as Arrow tables, with a text file's cells as they are written."""
        self._stamps.check()
        return (table for file in self.files for table in file.batches(names))

    def _reader(self, name: str, is_text: bool, is_code: bool) -> Reader:
        first = self.files[0]
        if isinstance(first, Delimited):
            return Cells(name, first.layout.style, is_text, is_code)
        absent = list(Style(self._options).missing_numbers("."))
        if isinstance(first, Statistical):
            return partial(_typed, name, None, False, absent, self._options.na)
        files, noted = (
            [file for file in self.files if isinstance(file, Arrow)],
            first.pandas.get(name, {}),
        )
        is_factor = noted.get("pandas_type") == "categorical"
        if name in first.folders:
            if is_factor and noted["metadata"]["ordered"] and not is_code:
                raise DataError(
                    f"The order of the levels of {name!r} was lost when they became the names of "
                    f"folders. Give it in the formula: C({name}, levels=[...])."
                )
            is_text |= (
                noted.get("pandas_type") in ("unicode", "object")
                and "period" not in noted["numpy_type"]
            )
            cells = Cells(name, Style(self._options), is_text, is_code=True)
            cells(pa.array([file.folders.get(name) for file in files], pa.string()), 0)
            return lambda array, start: as_factor(cells(array, 0)) if is_factor else cells(array, 0)
        kinds = {meaning(name, f.schema.field(name).type): f for f in files[::-1]}
        if len(held := [kind for kind in kinds if kind != "nothing"] or list(kinds)) > 1:
            raise DataError(
                f"{name!r} holds {held[0]} in {kinds[held[0]].path}, but {held[1]} in "
                f"{kinds[held[1]].path}. Save it as one type in every file."
            )
        return partial(
            _typed, name, kinds[held[0]].schema.field(name), is_factor, absent, self._options.na
        )

    def _parts(
        self, own: dict[str, str], readers: dict[str, Reader], text: Collection[str]
    ) -> Partitions[Table]:
        return InMemory(list(self._tables(own, readers, text, 4)))

    def _tables(
        self, own: dict[str, str], readers: dict[str, Reader], text: Collection[str], scale: int = 1
    ) -> Iterator[Table]:
        """All the rows in order; a file that has none gives an empty table."""
        start, size = 0, self._chunk_rows or scale * max(_CHUNK_CELLS // max(len(own), 4), 2048)
        for file in self.files:
            totals, is_text = Totals(), isinstance(file, Delimited)
            if isinstance(file, Delimited):
                file.require_no_units(readers.keys() - text)
            for chunk in _regrouped(file.batches(list(readers)), size):
                yield (table := typed_table(chunk, own, readers, start))
                start += len(table)
                if is_text:
                    totals.add(table)
                advance(f"Reading: {start:,} rows")
            if isinstance(file, Delimited) and not self._options.totals:
                totals.require_none(file.path, file.last_rows)
        for reader in readers.values():
            if isinstance(reader, Cells):
                reader.require_one_reading()


class Scan(Files):
    def _parts(
        self, own: dict[str, str], readers: dict[str, Reader], text: Collection[str]
    ) -> Partitions[Table]:
        return OnDisk(self._tables(own, readers, text), self._stamps.check)


def typed_table(chunk: Any, own: dict[str, str], readers: dict[str, Reader], start: int) -> Table:
    """`own` has the file's name for each name that was asked for."""

    def column(name: str) -> list[Column]:
        array = chunk[name]
        return [
            readers[name](array.combine_chunks() if array.type == pa.string() else array, start)
        ]

    columns = dict(zip(readers, fold(column, list(readers), add) if readers else [], strict=True))
    return Table({name: columns[own[name]] for name in own}, range(start, start + len(chunk)), True)


def _typed(
    name: str,
    field: Any,
    is_factor: bool,
    numbers: list[float],
    words: Sequence[str],
    array: Any,
    start: int,
) -> Column:
    """`numbers` and `words` are the values that stand for missing ones."""
    if field is not None:
        array = (
            pa.nulls(len(array), field.type)
            if array.type == pa.null()
            else undeclared(field, array)
        )
    column = from_arrow(name, array)
    if isinstance(column, Factor) and words:
        is_absent = np.array([*(str(level) in words for level in column.levels), True])
        column = replace(column, codes=np.where(is_absent[column.codes], -1, column.codes))
    elif numbers and not isinstance(column, Factor) and column.dtype.kind != "M":
        gaps = np.isin(column, numbers)
        column = (
            np.where(gaps, np.nan, column)
            if is_float(column)
            else integers(np.asarray(column), gaps | is_missing(column))
        )
    return (
        replace(as_factor(column), declared=True)
        if is_factor and not isinstance(column, Factor)
        else column
    )


def _regrouped(batches: Iterable[Any], size: int) -> Iterator[Any]:
    """Arrow tables of this many rows, and then the rest."""
    waiting, count, is_first = [], 0, True
    for batch in batches:
        waiting.append(batch)
        count += len(batch)
        while count >= size:
            whole = pa.concat_tables(waiting)
            yield whole.slice(0, size)
            waiting, count, is_first = [whole.slice(size)], count - size, False
    if count or is_first:
        yield pa.concat_tables(waiting)
