"""The runs of columns that a model matrix is made of, and how they are put together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cumulant.design.banded import Banded
from cumulant.design.base import Design
from cumulant.design.coded import Coded, LevelSlot
from cumulant.design.dense import Dense
from cumulant.design.mapped import Mapped
from cumulant.formula.rows import TableEncoder
from cumulant.formula.terms import Term
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.threads import each
from cumulant.support.types import Array

COMPILED_FROM = 100_000  # rows, from which loading the compiled loops pays
LARGE_FACTOR = 200  # columns, from which a factor's square is not worth forming
_LARGE_TABLE = 1e6  # cells of its table with the largest factor, from which that is kept sparse
_SMALL_FACTOR = 10  # columns, below which a factor is never treated as large
_FEW_LEVELS = 20  # below which the largest factor is not either, however many slopes it has

Numeric: TypeAlias = Iterator[tuple[int, "Array | float"]]


@dataclass(frozen=True)
class Piece:
    """Consecutive columns of one term.

    They are dense, or else are stored in slots. A slot is a group of columns of which each row
    fills at most one: with a 1 if the slot is plain, and with a number if it is valued.
    """

    term: Term
    columns: range

    def names(self) -> list[str]:
        raise NotImplementedError

    @property
    def n_dense(self) -> int:
        return 0

    @property
    def n_plain(self) -> int:
        return 0

    @property
    def n_valued(self) -> int:
        return 0

    @property
    def is_banded(self) -> bool:
        """Whether its slots come in fours that fill adjacent columns."""
        return False

    def fill_bands(self, rows: TableEncoder, first: int, starts: Array, bands: Array) -> None:
        """As `fill`, in the form that `Banded` has."""
        raise NotImplementedError

    @property
    def mapping(self) -> Array | None:
        """If the slots fill local columns, the matrix that turns those into the piece's own."""
        return None

    def numeric(self, rows: TableEncoder) -> Numeric:
        """Each dense column's place and values."""
        raise NotImplementedError

    def fill(
        self, rows: TableEncoder, first: int, none: int, codes: Sequence[Array], values: Array
    ) -> None:
        """Write each slot's `codes`, and the valued slots' `values`. The columns start at `first`,
        and a row that fills none of a slot's has the code `none`."""
        raise NotImplementedError

    def by_level(self) -> tuple[object, Sequence[Array]]:
        """A key for the factor whose level decides which columns a row fills, and each slot's
        column for each level: counted from the piece's first, or -1 for none."""
        raise NotImplementedError


_Placed: TypeAlias = tuple[Piece, range]  # a piece, and the stored columns that its slots fill


def assemble(pieces: Sequence[Piece], rows: TableEncoder, p: int, intercept: bool) -> Design:
    """The rows' block of a model matrix of p columns."""
    n = len(rows.table)
    require(
        n * sum(piece.n_dense + 1.5 * piece.n_valued + piece.n_plain / 2 for piece in pieces),
        f"The model matrix for {counted(n, 'row')}",
        "Use fewer terms, or stream the data with cm.scan.",
    )
    dense, dense_columns = _dense(pieces, rows, intercept)
    slotted: list[_Placed] = []
    banded: list[_Placed] = []
    n_stored = p  # the local columns of the pieces that have a mapping follow the model's own
    for piece in (piece for piece in pieces if piece.n_plain + piece.n_valued):
        columns = piece.columns
        if piece.mapping is not None:
            columns = range(n_stored, n_stored + len(piece.mapping))
            n_stored = columns.stop
        (banded if piece.is_banded and n >= COMPILED_FROM else slotted).append((piece, columns))
    if not (slotted or banded):
        return dense
    X = _coded(slotted, rows, dense, dense_columns, n_stored)
    if banded:
        X = Banded.of(X, *_bands(banded, rows))
    if n_stored == p:
        return X
    from scipy.linalg import block_diag

    mapped = [piece for piece in pieces if piece.mapping is not None]
    mapping = block_diag(*(piece.mapping for piece in mapped))
    return Mapped(X, np.concatenate([piece.columns for piece in mapped]), mapping)


def _dense(pieces: Sequence[Piece], rows: TableEncoder, intercept: bool) -> tuple[Dense, Array]:
    """The dense columns, and their places in the model matrix."""
    places = [0] * intercept

    def columns() -> Iterator[Array | float]:  # one at a time, to save memory
        for piece in (piece for piece in pieces if piece.n_dense):
            for place, values in piece.numeric(rows):
                places.append(place)
                yield values

    matrix = rows.table.stacked(columns(), sum(piece.n_dense for piece in pieces))
    return Dense(matrix.T, intercept), np.array(places, dtype=int)


def _coded(
    placed: Sequence[_Placed], rows: TableEncoder, dense: Dense, dense_columns: Array, p: int
) -> Coded:
    """The dense columns and the pieces' slots, of which all the plain ones come first."""
    n = len(rows.table)
    n_plain = sum(piece.n_plain for piece, _ in placed)
    n_valued = sum(piece.n_valued for piece, _ in placed)
    dtype = np.uint16 if p < 2**15 else np.uint32  # the sum of two codes must fit
    codes, values = np.empty((n_plain + n_valued, n), dtype), np.empty((n_valued, n))
    spans = [range(0)] * len(codes)
    factors: dict[object, list[LevelSlot]] = {}
    random = []
    plain = valued = range(0)
    for piece, columns in placed:
        plain = range(plain.stop, plain.stop + piece.n_plain)
        valued = range(valued.stop, valued.stop + piece.n_valued)
        slots = [*plain, *(n_plain + row for row in valued)]
        value_rows = slice(valued.start, valued.stop)
        piece.fill(rows, columns.start, p, [codes[slot] for slot in slots], values[value_rows])
        for slot in slots:
            spans[slot] = columns
        if piece.term.role == "random":
            random.append(value_rows)
        if piece.mapping is None and len(columns) >= _SMALL_FACTOR:
            factor, by_slot = piece.by_level()
            for slot, shifts in zip(slots, by_slot, strict=True):
                by_level = np.where(shifts < 0, -1, columns.start + shifts)
                factors.setdefault(factor, []).append(LevelSlot(slot, by_level))
    blocked, linked = _large(list(factors.values()))
    return Coded(
        dense,
        dense_columns,
        codes,
        values,
        n_columns=p,
        compiled=n >= COMPILED_FROM,
        blocked=blocked,
        linked=linked,
        spans=tuple(spans),
        random=tuple(random),
    )


def _bands(placed: Sequence[_Placed], rows: TableEncoder) -> tuple[Array, Array]:
    """The `starts` and the `bands` of a `Banded` design."""
    n, count = len(rows.table), sum(piece.n_valued // 4 for piece, _ in placed)
    starts, bands = np.empty((n, count), np.uint32), np.empty((n, count, 4))
    own = slice(0, 0)
    for piece, columns in placed:
        own = slice(own.stop, own.stop + piece.n_valued // 4)
        piece.fill_bands(rows, columns.start, starts[:, own], bands[:, own])
    return starts, bands


def _large(factors: list[list[LevelSlot]]) -> tuple[tuple[LevelSlot, ...], tuple[LevelSlot, ...]]:
    """The largest factor's slots, which are blocked, and other large factors', which are linked.

    Only the numbers of levels count, so that every part of the data makes the same choice.
    """

    def size(slots: list[LevelSlot]) -> int:
        return len(slots) * len(slots[0].columns)

    largest, *others = sorted(factors, key=size, reverse=True) or [[]]
    if not largest or len(largest[0].columns) < _FEW_LEVELS or size(largest) < LARGE_FACTOR:
        return (), ()
    linked = (
        slots
        for slots in others
        if size(slots) * size(largest) > _LARGE_TABLE * (1 if size(slots) >= LARGE_FACTOR else 5)
    )
    in_order = sorted(largest, key=lambda each: each.columns.max())
    return tuple(in_order), tuple(slot for slots in linked for slot in slots)


def look_up(table: Array, codes: Array, out: Array) -> None:
    """table[codes], in runs of rows, since `take` first copies its codes to 64-bit integers."""
    runs = [slice(start, start + 2**16) for start in range(0, len(codes), 2**16)]
    each(lambda rows: table.take(codes[rows], out=out[rows], mode="clip"), runs)
