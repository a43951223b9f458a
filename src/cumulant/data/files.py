"""Files as a source of data: in memory, or streamed through temporary disk."""

from __future__ import annotations

import copy
import itertools
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import pyarrow as pa

from cumulant.data.cells import Cells, Mistyped
from cumulant.data.delimited import Delimited
from cumulant.data.formats import Arrow, Statistical, Typed, sheet_as_text
from cumulant.data.layout import Style
from cumulant.data.options import ReadOptions
from cumulant.data.paths import Stored, folder_values, stored
from cumulant.data.source import Source
from cumulant.data.spill import OnDisk
from cumulant.data.table import Column, Table, as_factor
from cumulant.data.totals import Totals
from cumulant.support.errors import DataError, listing
from cumulant.support.partitions import InMemory, Partitions, add
from cumulant.support.progress import advance
from cumulant.support.threads import fold
from cumulant.support.types import Json

File = Delimited | Arrow | Statistical
Reader = Callable[[Any, int], Column]  # from an Arrow array, and the position of its first row
_CHUNK_CELLS = 2**22
_OPTIONS = vars(ReadOptions()).keys()
_USABLE = {
    **dict.fromkeys(["text", "gzip"], _OPTIONS - {"sheet"}),
    **dict.fromkeys(["parquet", "feather"], _OPTIONS & {"na"}),
    "workbook": _OPTIONS - {"encoding"},
}


class Selection(NamedTuple):
    """The columns that were asked for, and how each is read."""

    own: dict[str, str]  # the file's name for each
    readers: dict[str, Reader]
    text: Collection[str]

    def table(self, chunk: Any, start: int) -> Table:
        def column(name: str) -> list[tuple[str, Column]]:
            array = chunk[name].combine_chunks() if chunk[name].type == pa.string() else chunk[name]
            return [(name, self.readers[name](array, start))]

        columns = dict(fold(column, list(self.readers), add) if self.readers else [])
        named = {name: columns[own] for name, own in self.own.items()}
        return Table(named, range(start, start + len(chunk)), True)


class Files(Source):
    """Files with the same columns. Only their headers are read until columns are asked for."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        given: ReadOptions,
        remembered: Json,
        chunk_rows: int | None = None,
    ) -> None:
        self._path, self._given, self._chunk_rows = path, given, chunk_rows
        self._stored = stored(path)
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
        if useless := self._given.given().keys() - _USABLE.get(file.kind, {"na", "encoding"}):
            raise ValueError(f"`{min(useless)}` does not apply to {file.path}. Leave it out.")
        match file.kind:
            case "workbook":
                sheet = sheet_as_text(file, self._options)
                return Delimited(sheet, self._given, remembered | {"encoding": None})
            case "text" | "gzip":
                return Delimited(file, self._given, remembered)
            case "parquet" | "feather":
                return Arrow(file, folder_values(file.path, self._path))
        return Statistical(file, self._options, self._given.encoding)

    def _require_unchanged(self) -> None:
        for file in self._stored:
            file.require_unchanged()

    def __repr__(self) -> str:
        return f"<{self._path}, to give as `data`; its columns are {listing(self.names, 30)}>"

    @property
    def names(self) -> Sequence[str]:
        return self.files[0].names

    def options(self) -> Json:
        """A row of totals belongs to one file, so what was said of it is not kept."""
        return replace(self._options, totals=None).given()

    def labels_of(self, names: Sequence[str]) -> dict[str, str]:
        labels = self.files[0].labels if isinstance(self.files[0], Statistical) else {}
        return {name: label for name in names if (label := labels.get(self.resolve(name)))}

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
        self._require_unchanged()
        try:
            while True:
                with suppress(Mistyped):
                    return self._parts(Selection(own, readers, text))
        finally:
            self._require_unchanged()

    def as_stored(self, names: Sequence[str]) -> Iterator[Any]:
        """These columns as Arrow tables, with a text file's cells as they are written."""
        self._require_unchanged()
        return (table for file in self.files for table in file.batches(names))

    def _reader(self, name: str, is_text: bool, is_code: bool) -> Reader:
        first = self.files[0]
        if isinstance(first, Delimited):
            style = first.layout.style
            if len(set(map(_dialect, self.files))) > 1:  # so each has to show what its marks mean
                style = style._replace(separator=";", point=None)
            return Cells(name, style, is_text, is_code)
        if isinstance(first, Statistical):
            return Typed(name, self._options)
        files = [file for file in self.files if isinstance(file, Arrow)]
        noted = first.pandas.get(name, {})
        is_factor = noted.get("pandas_type") == "categorical"
        if name in first.folders:
            if is_factor and noted["metadata"]["ordered"] and not is_code:
                raise DataError(
                    f"The order of the levels of {name!r} was lost when they became the names of "
                    f"folders. Give it in the formula: C({name}, levels=[...])."
                )
            if noted.get("pandas_type") in ("unicode", "object"):
                is_text |= "period" not in noted["numpy_type"]
            cells = Cells(name, Style(self._options), is_text, is_code=True)
            cells(pa.array([file.folders.get(name) for file in files], pa.string()), 0)
            return lambda array, start: as_factor(cells(array, 0)) if is_factor else cells(array, 0)
        typed = Typed(name, self._options, is_factor)
        for file in files:
            typed.require_one_type(file.schema.field(name), file.path)
        return typed

    def _parts(self, selection: Selection) -> Partitions[Table]:
        return InMemory(list(self._tables(selection, 4 * _CHUNK_CELLS)))

    def _tables(self, selection: Selection, cells: int = _CHUNK_CELLS) -> Iterator[Table]:
        """All the rows in order; a file that has none gives an empty table."""
        start, size = 0, self._chunk_rows or cells // min(max(len(selection.own), 4), 2048)
        for _, alike in itertools.groupby(self.files, _dialect):
            for file in alike:
                totals = Totals()
                if isinstance(file, Delimited):
                    file.require_no_units(selection.readers.keys() - selection.text)
                for chunk in _regrouped(file.batches(list(selection.readers)), size):
                    yield (table := selection.table(chunk, start))
                    start += len(table)
                    if isinstance(file, Delimited):
                        totals.add(table)
                    advance(f"Reading: {start:,} rows")
                if isinstance(file, Delimited) and not self._options.totals:
                    totals.require_none(file.path, file.labels)
            for reader in selection.readers.values():
                if isinstance(reader, Cells):
                    reader.require_one_reading()


class Scan(Files):
    def _parts(self, selection: Selection) -> Partitions[Table]:
        return OnDisk(self._tables(selection), self._require_unchanged)


def _dialect(file: File) -> str | None:
    return file.layout.style.separator if isinstance(file, Delimited) else None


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
