"""Predictions as CSV or Parquet, written a part at a time so that memory stays small."""

from __future__ import annotations

import csv
import datetime
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cumulant.data.cells import matches
from cumulant.data.delimited import Delimited
from cumulant.data.files import Files
from cumulant.data.source import Source
from cumulant.data.table import Table, as_level
from cumulant.present.page import row_label
from cumulant.support.partitions import Partitions, T
from cumulant.support.progress import advance
from cumulant.support.types import Array

_MISSING = "NA"  # an empty cell, alone on its line, would be taken for no row at all
_ROWS_AT_ONCE = 2**15
_FORMULA = re.compile(r"\s*[-+=@](?![\d.,]*([eE][-+]?\d+)?\Z)|[\t\r]")


@dataclass(frozen=True)
class Predictions:
    """The values for each part of the rows, and the function that labels them."""

    parts: Partitions[Array]
    wrap: Callable[[Array, Any], Any]

    def frames(self) -> Iterator[Any]:
        """The results as pandas frames: at least one, though it may be empty."""
        for values in _each(self.parts):
            for start in range(0, max(values.shape[-1], 1), _ROWS_AT_ONCE):
                result = self.wrap(values[..., start : start + _ROWS_AT_ONCE], None)
                if result.ndim == 1 and result.name == "class":
                    result = result.astype(object)  # a class is a label, even if it is a number
                yield result.to_frame() if result.ndim == 1 else result


class Uncollected(Source):
    """A source whose predictions stay in parts, which lie on disk if it is streamed."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def names(self) -> Sequence[str]:
        return self._source.names

    def read(
        self, names: Sequence[str], text: Collection[str] = (), codes: Collection[str] = ()
    ) -> Partitions[Table]:
        return self._source.read(names, text, codes)

    def collect(self, results: Partitions[Array], wrap: Callable[[Array, Any], Any]) -> Predictions:
        return Predictions(results, wrap)


def _beside(results: Predictions, source: Files, kept: Sequence[str]) -> Iterator[tuple[Any, Any]]:
    """Each frame of results, with an Arrow table of the kept columns for the same rows."""
    stored, waiting = source.as_stored(kept) if kept else None, None
    total, done = results.parts.fold(lambda values: values.shape[-1]), 0
    for frame in results.frames():
        # The interval of a class or of one response is headed such as 'lower:Democrat'.
        frame.columns = [row_label(name, ":") for name in frame.columns]
        while set(frame.columns) & set(kept):
            frame = frame.add_prefix("predicted_")
        while stored and (waiting is None or len(waiting) < len(frame)):
            more = [next(stored)] if waiting is None else [waiting, next(stored)]
            waiting = pa.concat_tables(more, promote_options="permissive")
        yield frame, pa.table({}) if waiting is None else waiting.slice(0, len(frame))
        waiting, done = None if waiting is None else waiting.slice(len(frame)), done + len(frame)
        advance("Writing the predictions", done / max(total, 1))


def write_csv(
    file: TextIO, results: Predictions, source: Files, kept: Sequence[str], separator: str
) -> int:
    """Write the kept columns of the source and the results. Gives the rows that have no result."""
    writer, blank = csv.writer(file, delimiter=separator, lineterminator="\n"), 0
    for place, (frame, copied) in enumerate(_beside(results, source, kept)):
        if not place:
            writer.writerow(map(_inert, [*kept, *frame.columns]))
        columns = [list(map(_copied, _values(column))) for column in copied.columns]
        writer.writerows(zip(*columns, *(_predicted(c) for _, c in frame.items()), strict=True))
        blank += int(frame.isna().all(axis=1).sum())
    return blank


def write_parquet(path: Path, results: Predictions, source: Files, kept: Sequence[str]) -> int:
    """The same, with the types that the source's columns have."""
    from pyarrow.parquet import ParquetWriter

    types, blank = _types(source, kept), 0
    with ExitStack() as files:
        for place, (frame, copied) in enumerate(_beside(results, source, kept)):
            columns = {name: copied[name].cast(kind) for name, kind in types.items()}
            columns |= {name: _stored(values) for name, values in frame.items()}
            table = pa.table(columns)
            if not place:
                writer = files.enter_context(ParquetWriter(path, table.schema))
            writer.write_table(table)
            blank += int(frame.isna().all(axis=1).sum())
    return blank


def _types(source: Files, kept: Sequence[str]) -> dict[str, Any]:
    """Of each kept column. A text file's is of numbers if every cell is a plain one."""
    shapes = {
        pa.int64(): r"0|-?[1-9]\d{0,17}",
        pa.float64(): r"-?(0|[1-9]\d{0,14})(\.\d+)?(e[-+]?\d+)?",
    }
    is_text, schemas = isinstance(source.files[0], Delimited), list[Any]()
    fitting = {
        n: list(shapes) * (is_text and n not in source.options().get("text", ())) for n in kept
    }
    for table in source.as_stored(kept) if kept else ():
        schemas = [pa.unify_schemas([*schemas, table.schema], promote_options="permissive")]
        for name, kinds in fitting.items():
            kinds[:] = [
                k for k in kinds if pc.all(matches(table[name], shapes[k])).as_py() is not False
            ]
    return {name: [*fitting[name], schemas[0].field(name).type][0] for name in kept}


def _stored(column: Any) -> Any:
    """Predictions for Parquet: numbers, or classes as text."""
    if column.dtype.kind == "f":
        return pa.array(column, pa.float64())
    return pa.array([None if x != x else str(as_level(x)) for x in column], pa.string())


def _each(parts: Partitions[T]) -> Iterable[T]:
    return parts if isinstance(parts, Iterable) else parts.gather(lambda part: part)


def _values(column: Any) -> Any:
    """Periods by their names, and single precision with no more digits than it has."""
    if isinstance(column.type, pa.BaseExtensionType):
        return column.to_pandas()
    if column.type == pa.float32():
        column = column.cast(pa.string()).cast(pa.float64())
    return column.to_pylist()


def _copied(value: object) -> object:
    if value is None or value != value:
        return _MISSING
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    return value if isinstance(value, (int, float)) else _inert(str(value))


def _predicted(column: Any) -> list[Any]:
    if column.dtype.kind != "f":
        codes, labels = column.factorize()
        return list(np.array([*map(_inert, map(as_level, labels)), _MISSING], dtype=object)[codes])
    return [_MISSING if value != value else value for value in column.tolist()]


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it.

    A carriage return would end the row, and let what follows start one. A line feed is quoted.
    """
    if not isinstance(value, str):
        return value
    return "'" * bool(_FORMULA.match(value)) + re.sub(r"\r\n?", "\n", value)
