"""The one form that all data takes once it is read: named columns of equal length."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, TypeAlias, TypeGuard, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cumulant.support.errors import DataError
from cumulant.support.types import Array, Level

# A lazy Dask partition cannot know how many rows precede it, so its positions start at its number,
# counted from 1, times this.
PARTITION_SPAN = 2**42
T = TypeVar("T")
EXACT = 2**53  # from here on, floats cannot tell whole numbers apart


@dataclass(frozen=True)
class Factor:
    """Text, booleans or categories, as integer codes into `levels`; -1 is missing.

    The levels may hold unused ones. Their order means something only if it is `declared`.
    """

    codes: Array
    levels: Sequence[Level]
    declared: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Array | slice) -> Factor:
        return replace(self, codes=self.codes[rows])

    def relabelled(self, labels: Iterable[Level | None]) -> Factor:
        """With a new label for each level. Equal labels become one level, and None is missing."""
        places: dict[Level, int] = {}
        new = [-1 if label is None else places.setdefault(label, len(places)) for label in labels]
        is_kept = len(places) == len(new)
        codes = self.codes if is_kept else np.array([*new, -1], self.codes.dtype)[self.codes]
        return Factor(codes, list(places), self.declared)

    @property
    def is_boolean(self) -> bool:
        return bool(self.levels) and all(isinstance(level, bool) for level in self.levels)


# An array is of float64 (NaN is missing), of integers, or of datetime64 (NaT is missing). Integers
# that have gaps, and are too long for floats, are a masked array.
Column: TypeAlias = Array | Factor


@dataclass(frozen=True)
class Table:
    """Some consecutive rows of a source. `positions` are their places in it, counted from 0."""

    columns: dict[str, Column]
    positions: range | Array
    is_fixed: bool = False  # whether the columns are out of the user's reach, and so safe to share
    labels: Any = None  # the rows' pandas index, where the source cannot find it by position

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: Array | slice) -> Table:
        """A slice of the rows, or those where a mask is true."""
        columns = {name: column[rows] for name, column in self.columns.items()}
        positions, labels = self.positions, None if self.labels is None else self.labels[rows]
        if isinstance(rows, slice):
            return Table(columns, positions[rows], labels=labels)
        if isinstance(positions, range):
            positions = np.arange(positions.start, positions.stop)
        return Table(columns, positions[rows], labels=labels)

    def detached(self) -> Table:
        """A copy that no change to the user's arrays can reach. Its floats lie as one matrix."""
        floats = {name: column for name, column in self.columns.items() if is_float(column)}
        matrix = self.stacked(floats.values(), len(floats))
        copies: dict[str, Column] = dict(zip(floats, matrix, strict=True))
        for name, column in self.columns.items():
            if isinstance(column, Factor):
                copies[name] = replace(column, codes=column.codes.copy())
            elif name not in copies:
                copies[name] = column.copy()
        return replace(self, columns={name: copies[name] for name in self.columns}, is_fixed=True)

    def stacked(self, columns: Iterable[Array | float], count: int) -> Array:
        """Values for these rows as a (count, n) matrix: a view, if they already lie as one."""
        columns, seen, shape = iter(columns), [], (count, len(self))
        if self.is_fixed and count:
            for column in columns:
                seen.append(column)
                if not _lies_after(seen[0], column, len(seen) - 1):
                    break
            else:
                return as_strided(seen[0], shape, (8 * len(self), 8), writeable=False)
        matrix = np.empty(shape)
        for out, column in zip(matrix, chain(seen, columns), strict=True):
            out[:] = column
        return matrix

    def row(self, index: int) -> str:
        """A row as messages name it."""
        return row_name(int(self.positions[index]))

    def fault(self, rows: Array, message: str) -> DataError:
        """An error of the rows where the mask is true, and of no others."""
        error = DataError(message)
        error._positions = np.asarray(self.positions)[rows]
        return error

    def without_faults(self, task: Callable[[Table], T]) -> tuple[Table, T]:
        """The rows for which a task finds no `fault`, and its result for them."""
        table = self
        while True:
            try:
                return table, task(table)
            except DataError as error:
                if error._positions is None or not len(error._positions):
                    raise
                table = table.take(~np.isin(table.positions, error._positions))


def _lies_after(first: Any, column: Any, places: int) -> bool:
    """Whether a column is so many places on from the first in one array, as pandas keeps them."""
    return (
        isinstance(getattr(column, "base", None), np.ndarray)
        and column.base is first.base
        and (column.dtype, column.strides) == (float, (8,))
        and column.ctypes.data == first.ctypes.data + places * first.nbytes
    )


def row_name(position: int) -> str:
    partition, row = divmod(position, PARTITION_SPAN)
    return f"data row {row + 1:,}" + (f" of Dask partition {partition - 1}" if partition else "")


def folded(text: str) -> str:
    """Text without the differences of case, spacing and Unicode form that a reader overlooks."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def is_float(column: Column) -> TypeGuard[Array]:
    return not isinstance(column, Factor) and column.dtype.kind == "f"


def is_missing(column: Column) -> Array:
    if isinstance(column, Factor):
        return column.codes < 0
    return np.ma.getmaskarray(column) if np.ma.isMA(column) else np.isnan(column)


def integers(values: Array, missing: Array) -> Array:
    """A column of whole numbers with these gaps. They may be codes, which rounding would merge."""
    if not missing.any():
        return values
    if values.min(initial=0, where=~missing) > -EXACT and values.max() < EXACT:
        return np.where(missing, np.nan, values)
    return np.ma.MaskedArray(values, missing)


def require_exact(name: str, column: Column) -> None:
    """Refuse, as codes, floats so large that different codes may have been rounded to one."""
    if is_float(column) and (np.abs(column) >= EXACT).any():
        raise DataError(
            f"The codes in {name} are held as floats, and have too many digits for that: different "
            "codes may have become one. Read them as text, or as whole numbers (Int64)."
        )


def as_level(value: object) -> Level:
    """A plain Python value, so that 1.0 and 1 are one level whichever source they came from."""
    if type(value) is str:
        return value
    if isinstance(value, (np.number, np.bool_, np.str_)):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, float) and abs(value) < 1e6:
        short = float(f"{value:.6g}")  # as it was written, if single precision rounded it
        return short if in_single(short) == value else value
    return value if isinstance(value, (str, int, float)) else str(value)


def in_single(number: float) -> float:
    """What single precision makes of a short decimal, such as 0.2. Others stay as they are."""
    if not 1e-30 < abs(number) < 1e6 or number != float(f"{number:.6g}"):
        return number
    return float(np.float32(number))


def as_factor(column: Column) -> Factor:
    """The column's distinct values as levels."""
    if isinstance(column, Factor):
        return column
    if column.dtype == bool:
        return Factor(column.view(np.int8), (False, True))
    is_whole = column.dtype.kind in "iu" and not np.ma.isMA(column)
    if is_whole and 0 <= column.min(initial=0) <= column.max(initial=0) < len(column):
        used = np.bincount(column := column.astype(np.intp, copy=False)) > 0  # quicker than sorting
        return Factor(np.cumsum(used, dtype=np.int32)[column] - 1, np.flatnonzero(used).tolist())
    present = ~is_missing(column)
    values, inverse = np.unique(np.asarray(column)[present], return_inverse=True)
    codes = np.full(len(column), -1, dtype=np.int32)
    codes[present] = inverse
    if values.dtype.kind == "M":
        values = np.datetime_as_string(values, unit="auto")
    return Factor(codes, ()).relabelled(map(as_level, values.tolist()))


def days(dates: Array) -> Array:
    """Dates as days since 1970-01-01."""
    return np.asarray((dates - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
