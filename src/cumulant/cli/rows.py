"""Predictions as CSV, written a part at a time so that memory does not grow with the rows."""

from __future__ import annotations

import csv
import operator
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any, TextIO

import numpy as np

from cumulant.data.source import Source
from cumulant.data.table import Column, Table, as_factor, as_level
from cumulant.parts import Parts, T
from cumulant.progress import advance
from cumulant.types import Array

_MISSING = "NA"  # an empty cell, alone on its line, would be taken for no row at all
_ROWS_AT_ONCE = 2**15
_FORMULA = re.compile(r"\s*[-+=@](?![\d.,]*([eE][-+]?\d+)?\Z)|[\t\r]")
Row = tuple[Any, ...]


@dataclass(frozen=True)
class Results:
    parts: Parts[Array]
    wrap: Callable[[Array, Any], Any]

    def frames(self) -> Iterator[Any]:
        """The results as pandas frames: at least one, though it may be empty."""
        for values in _each(self.parts):
            for start in range(0, max(values.shape[-1], 1), _ROWS_AT_ONCE):
                result = self.wrap(values[..., start : start + _ROWS_AT_ONCE], None)
                yield result.to_frame() if result.ndim == 1 else result


class Uncollected(Source):
    """A source whose predictions stay in parts, which lie on disk if it is streamed."""

    def __init__(self, source: Source) -> None:
        self._source = source

    @property
    def names(self) -> Sequence[str]:
        return self._source.names

    def read(self, names: Sequence[str], text: Collection[str] = ()) -> Parts[Table]:
        return self._source.read(names, text)

    def collect(self, results: Parts[Array], wrap: Callable[[Array, Any], Any]) -> Results:
        return Results(results, wrap)


def write_csv(
    file: TextIO, results: Results, source: Source, kept: Sequence[str], separator: str
) -> int:
    """Write the kept columns of the source and the results. Gives the rows that have no result."""
    names = [_header(name) for name in next(results.frames()).columns]
    while set(names) & set(kept):
        names = [f"predicted_{name}" for name in names]
    copied = _rows(source.read(kept, text=kept)) if kept else None
    total, done, blank = results.parts.fold(lambda values: values.shape[-1]), 0, 0
    writer = csv.writer(file, delimiter=separator, lineterminator="\n")
    writer.writerow(map(_inert, [*kept, *names]))
    for frame in results.frames():
        rows: Iterable[Row] = zip(*(_predicted(column) for _, column in frame.items()), strict=True)
        if copied is not None:
            rows = map(operator.add, islice(copied, len(frame)), rows)
        writer.writerows(rows)
        done, blank = done + len(frame), blank + int(frame.isna().all(axis=1).sum())
        advance("Writing the predictions", done / max(total, 1))
    return blank


def _header(name: object) -> str:
    """The interval of a class or of one response is such as 'lower:Democrat'."""
    return ":".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _each(parts: Parts[T]) -> Iterable[T]:
    return parts if isinstance(parts, Iterable) else parts.gather(lambda part: part)


def _rows(tables: Parts[Table]) -> Iterator[Row]:
    return chain.from_iterable(
        zip(*map(_copied, table.columns.values()), strict=True) for table in _each(tables)
    )


def _copied(column: Column) -> list[Any]:
    factor = as_factor(column)
    return _cells(factor.codes, factor.levels)


def _predicted(column: Any) -> list[Any]:
    if column.dtype.kind != "f" or column.name == "class":
        codes, labels = column.factorize()
        return _cells(codes, map(as_level, labels))
    return [_MISSING if value != value else value for value in column.tolist()]


def _cells(codes: Array, levels: Iterable[object]) -> list[Any]:
    return list(np.array([*map(_inert, levels), _MISSING], dtype=object)[codes])


def _inert(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value
