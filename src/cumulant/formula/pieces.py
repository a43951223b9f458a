"""The runs of columns that a model matrix is made of, and how they are put together."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cumulant.data.table import Table
from cumulant.design.banded import Banded
from cumulant.design.base import Design
from cumulant.design.coded import Coded, LevelSlot
from cumulant.design.dense import Dense
from cumulant.design.mapped import Mapped
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable
from cumulant.support.errors import counted, unknown
from cumulant.support.memory import require
from cumulant.support.threads import each
from cumulant.support.types import Array

COMPILED_FROM = 100_000  # rows
LARGE_FACTOR = 200  # columns, from which a factor's square is not worth forming
_LARGE_TABLE = 1e6  # cells of its table with the largest factor, from which that is kept sparse

Numeric: TypeAlias = Iterator[tuple[int, "Array | float"]]


@dataclass(frozen=True)
class Piece:
    """Consecutive columns of one term. They are dense, or fill slots as `Coded` describes."""

    term: Term
    columns: range

    def names(self) -> list[str]:
        raise NotImplementedError

    @property
    def n_dense(self) -> int:
        return 0

    @property
    def n_plain(self) -> int:
        """The slots that hold a 1."""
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
        """Write the slots, for columns that start at `first`."""
        raise NotImplementedError

    def by_level(self) -> tuple[object, Sequence[Array]]:
        """A key for the factor that its slots go by, if any, and each slot's column for each level:
        counted from the piece's first, or -1 for none."""
        return None, ()


class TableEncoder:
    """The variables' values on one table.

    A level that the fit never saw is a fault of its rows, unless there is a `stand_in` for it. In a
    random term it may have the "average" effect. Unless the `random` effects are to be the "fitted"
    ones, no row has any.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        table: Table,
        random: str = "fitted",
        stand_in: Callable[[Variable], int] | None = None,
    ) -> None:
        self.evaluator, self.table, self.random, self._stand_in = evaluator, table, random, stand_in
        self.unseen: dict[Atom, Array] = {}  # masks of the rows that have a stand-in
        self._codes: dict[Atom, tuple[Array, Array]] = {}

    def set(self, variable: Variable, places: Array) -> None:
        """Give the rows these levels of a factor, whatever its columns hold."""
        self._codes[variable.atom] = places, np.arange(len(variable.levels or ()))

    def levels(
        self, variable: Variable, is_random: bool = False, name: str = ""
    ) -> tuple[Array, Array]:
        """The rows' own codes, and the fit's code for each of those: -1 for no random effect."""
        if is_random and self.random != "fitted":
            return np.zeros(len(self.table), dtype=np.int8), np.array([-1])
        if is_random and self._stand_in:
            factor, places = variable.codes(self.evaluator, self.table)
            return factor.codes, places
        if variable.atom not in self._codes:
            factor, places = variable.codes(self.evaluator, self.table)
            if (places < 0).any() and (unseen := places[factor.codes] < 0).any():
                if not self._stand_in:
                    row = int(np.argmax(unseen))
                    level = str(factor.levels[factor.codes[row]])
                    raise self.table.fault(
                        unseen,
                        f"{name or variable.atom.name!r} has a level in {self.table.row(row)} "
                        "that the fit never saw. "
                        f"{unknown('level', level, variable.level_names)} To get NaN for such "
                        "rows, give unseen='nan' (--unseen nan), or for the levels' average "
                        "effect, unseen='average'.",
                    )
                self.unseen[variable.atom] = unseen
                places = np.where(places < 0, self._stand_in(variable), places)
            self._codes[variable.atom] = factor.codes, np.maximum(places, 0)
        return self._codes[variable.atom]


def assemble(pieces: Sequence[Piece], rows: TableEncoder, p: int, intercept: bool) -> Design:
    """The rows' block of a model matrix of p columns."""
    n, table = len(rows.table), rows.table
    n_dense, n_plain, n_valued = (
        sum(getattr(piece, count) for piece in pieces)
        for count in ("n_dense", "n_plain", "n_valued")
    )
    require(
        n * (n_dense + 1.5 * n_valued + n_plain / 2),
        f"The model matrix for {counted(n, 'row')}",
        "Use fewer terms, or stream the data with cm.scan.",
    )
    dense_columns, is_compiled = [0] * intercept, n >= COMPILED_FROM
    n_banded = is_compiled * sum(piece.n_valued for piece in pieces if piece.is_banded)
    n_valued -= n_banded

    def dense_values() -> Iterator[Array | float]:
        for column, values in (c for piece in pieces if piece.n_dense for c in piece.numeric(rows)):
            dense_columns.append(column)
            yield values

    numeric = Dense(table.stacked(dense_values(), n_dense).T, intercept)
    if not (coded := [piece for piece in pieces if piece.n_plain + piece.n_valued]):
        return numeric
    mapped = [(piece.columns, m) for piece in coded if (m := piece.mapping) is not None]
    none = p + sum(len(mapping) for _, mapping in mapped)
    width = np.uint16 if none < 2**15 else np.uint32  # the sum of two codes must fit
    codes, values = np.empty((n_plain + n_valued, n), width), np.empty((n_valued, n))
    starts, bands = np.empty((n, n_banded // 4), np.uint32), np.empty((n, n_banded // 4, 4))
    plain, valued, banded, local, random = 0, 0, 0, p, []
    spans = [range(0)] * len(codes)
    factors: dict[object, list[LevelSlot]] = {}
    for piece in coded:
        if n_banded and piece.is_banded and piece.mapping is not None:
            own = slice(banded, banded := banded + piece.n_valued // 4)
            piece.fill_bands(rows, local, starts[:, own], bands[:, own])
            local += len(piece.mapping)
            continue
        own, first = slice(valued, valued + piece.n_valued), piece.columns.start
        slots = [*range(plain, plain + piece.n_plain), *range(n_plain + valued, n_plain + own.stop)]
        plain, valued = plain + piece.n_plain, own.stop
        if piece.mapping is not None:
            first, local = local, local + len(piece.mapping)
        elif len(piece.columns) >= 10:
            key, columns = piece.by_level()
            for slot, shifts in zip(slots, columns, strict=True):
                factors.setdefault(key, []).append(
                    LevelSlot(slot, np.where(shifts < 0, -1, first + shifts))
                )
        for slot in slots:
            spans[slot] = range(
                first, first + len(piece.columns if piece.mapping is None else piece.mapping)
            )
        piece.fill(rows, first, none, [codes[slot] for slot in slots], values[own])
        random += [own] * (piece.term.role == "random")
    places, large = np.array(dense_columns, dtype=int), _large(list(factors.values()))
    X = Coded(
        numeric,
        places,
        codes,
        values,
        none,
        n >= COMPILED_FROM,
        *large,
        tuple(spans),
        tuple(random),
    )
    X = Banded.of(X, starts, bands) if n_banded else X
    if not mapped:
        return X
    from scipy.linalg import block_diag

    columns, mappings = zip(*mapped, strict=True)
    return Mapped(X, np.concatenate(columns), block_diag(*mappings))


def _large(factors: list[list[LevelSlot]]) -> tuple[tuple[LevelSlot, ...], tuple[LevelSlot, ...]]:
    """The slots that are blocked, and those that are linked. The rows have no say, so that every
    part of the data makes the same choice."""

    def size(slots: list[LevelSlot]) -> int:
        return len(slots) * len(slots[0].columns)

    largest, *others = sorted(factors, key=size, reverse=True) or [[]]
    if not largest or len(largest[0].columns) < 20 or size(largest) < LARGE_FACTOR:
        return (), ()
    linked = (
        slots
        for slots in others
        if size(slots) * size(largest) > _LARGE_TABLE * (1 if size(slots) >= LARGE_FACTOR else 5)
    )
    in_order = sorted(largest, key=lambda each: each.columns.max())
    return tuple(in_order), tuple(slot for slots in linked for slot in slots)


def look_up(table: Array, codes: Array, out: Array) -> None:
    """table[codes], in pieces, since `take` first copies its codes to 64-bit integers."""
    pieces = [slice(start, start + 2**16) for start in range(0, len(codes), 2**16)]
    each(lambda rows: table.take(codes[rows], out=out[rows], mode="clip"), pieces)
