"""A block of a model matrix with factors, which stay integer codes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from itertools import combinations, combinations_with_replacement
from typing import Any, NamedTuple, Self

import numpy as np

from cumulant.design.base import Design
from cumulant.design.dense import Dense
from cumulant.linalg.levels import Levels
from cumulant.linalg.symmetric import Entries, Symmetric
from cumulant.support.types import Array


class LevelSlot(NamedTuple):
    """A slot that fills the column of each row's level. A level that has none has -1."""

    slot: int
    columns: Array


@dataclass(frozen=True)
class Coded(Design):
    """Dense columns, and slots: groups of columns of which each row fills at most one.

    `codes` has a row for each slot, holding the column that it fills, or `n_columns` for none. The
    last slots fill it with their row of `values`, and the others with 1.

    X'WX forms no square of the large slots' columns. Those that are `blocked` go by the levels of
    one factor, such as for a level and its slope. Those of other large factors are `linked`.
    """

    dense: Dense
    dense_columns: Array
    codes: Array
    values: Array
    n_columns: int
    compiled: bool  # whether there are rows enough to repay loading the compiled kernels
    blocked: tuple[LevelSlot, ...] = ()
    linked: tuple[LevelSlot, ...] = ()
    spans: tuple[range, ...] = ()  # the columns that each slot may fill, if that is known
    random: tuple[slice, ...] = ()  # each random term's rows of `values`

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.dense.n_rows

    @property
    def is_compiled(self) -> bool:
        return self.compiled

    @property
    def n_large(self) -> int:
        return len(self.blocked) + len(self.linked)

    @property
    def _kernels(self) -> Any:
        return import_module(f"cumulant.design.kernels_{'numba' if self.compiled else 'numpy'}")

    def times(self, coefficients: Array) -> Array:
        product = self.dense.times(coefficients[:, self.dense_columns])
        for row, out in zip(coefficients, product, strict=True):
            self._kernels.gather(self.codes, self.values, np.append(row, 0.0), out)
        return product

    def transposed_times(self, values: Array) -> Array:
        product = np.zeros((len(values), self.n_columns + 1))
        product[:, self.dense_columns] = self.dense.transposed_times(values)
        grouped = len(values) - len(values) % 4
        for start in range(0, grouped, 4):
            four = np.zeros((self.n_columns + 1, 4))
            self._kernels.scatter_four(self.codes, self.values, values[start : start + 4], four)
            product[start : start + 4] += four.T
        for row, out in zip(values[grouped:], product[grouped:], strict=True):
            self._kernels.scatter(self.codes, self.values, np.ascontiguousarray(row), out)
        return product[:, :-1]

    def squares(self, weights: Array) -> Array:
        squares = np.zeros(self.n_columns + 1)
        squares[self.dense_columns] = self.dense.squares(weights)
        self._kernels.scatter(self.codes, self.values**2, np.ascontiguousarray(weights), squares)
        return squares[:-1]

    def eliminated_squares(self, weights: Array) -> Array:
        return self._by_level(slot := self.blocked[0].slot, slot, weights)[:-1]

    def _product(self, *slots: int, start: Array | float = 1.0) -> Any:
        """`start` times the values that these slots put in each row."""
        plain = len(self.codes) - len(self.values)
        for slot in slots:
            start = start if slot < plain else start * self.values[slot - plain]
        return start

    def _by_level(self, slot: int, other: int, weights: Array) -> Array:
        """The sums of two slots' weighted products, at the columns of the first."""
        sums, products = np.zeros(self.n_columns + 1), self._product(slot, other, start=weights)
        codes = self.codes[slot : slot + 1]
        self._kernels.scatter(codes, self.values[:0], np.ascontiguousarray(products), sums)
        return sums

    def _arrangement(self) -> tuple[Array, Array, Array, Array]:
        """The large slots' columns; the others, and each one's place among them; and all the
        slots, with the large ones first."""
        large = [*self.blocked, *self.linked]
        columns = [s.columns for s in self.blocked] + [
            s.columns[s.columns >= 0] for s in self.linked
        ]
        places = np.concatenate([np.empty(0, dtype=int), *columns])
        retained = np.delete(np.arange(self.n_columns), places[places >= 0])
        place = np.full(self.n_columns + 1, len(retained), dtype=np.uint32)
        place[retained] = np.arange(len(retained))
        order = list(dict.fromkeys([*(each.slot for each in large), *range(len(self.codes))]))
        return places, retained, place, np.array(order, dtype=np.uint32)

    def gram(self, weights: Array, float32: bool = False) -> Symmetric:
        p, (places, retained, place, order) = self.n_columns, self._arrangement()
        dense = place[self.dense_columns]
        # `half` has each pair of different columns once, with an eliminated column as its row.
        half, squares = np.zeros((p + 1, len(retained) + 1)), np.zeros(p + 1)
        cross = np.zeros((len(dense), p))
        # An indicator's square is its product with the intercept.
        squares_are_sums = self.dense.first and not len(self.values) and type(self) is Coded
        for start in range(0, self.n_rows, size := max(2 * self.dense.block_rows, 2 * p)):
            rows = slice(start, start + size)
            block, w = self.take(rows), np.ascontiguousarray(weights[rows])
            cross += block.transposed_times(block.dense.scaled(w).T)
            block.add_pairs(w, place, order, half)
            if not squares_are_sums:
                self._kernels.scatter(block.codes, block.values**2, w, squares)
        if squares_are_sums:
            squares[:p] = cross[0]
        half[:p, dense] = cross.T
        core = half[retained, :-1]
        core = core + core.T + np.diag(squares[retained])
        core[np.ix_(dense, dense)] = cross[:, self.dense_columns]
        if not len(places):
            return Symmetric.of(core)
        half[p] = squares[p] = 0
        border = half[:, :-1].take(places, axis=0)
        return Symmetric(core, self._levels(weights, squares, places), border, places)

    def cross(self, other: Coded, weights: Array) -> Array:
        """X'WZ, for the columns Z of another block of the same rows."""
        table = np.zeros((self.n_columns + 1, other.n_columns + 1))
        for slot in range(len(self.codes)):
            products = np.ascontiguousarray(self._product(slot, start=weights))
            rows = self.codes[slot].astype(np.uint32)
            self._kernels.crossed(other.codes, other.values, products, rows, table)
        table = table[:-1, :-1]
        if other.dense.n_columns:
            table[:, other.dense_columns] = self.transposed_times(other.dense.scaled(weights).T).T
        if self.dense.n_columns:
            table[self.dense_columns] = other.transposed_times(self.dense.scaled(weights).T)
        return table

    def add_pairs(self, weights: Array, place: Array, order: Array, half: Array) -> None:
        self._kernels.pairs(self.codes, self.values, weights, place, order, self.n_large, half)

    def add_quadratic(self, table: Array, place: Array, out: Array) -> None:
        """For columns that a subclass stores in its own way."""

    def _levels(self, weights: Array, squares: Array, places: Array) -> Levels:
        """The part of X'WX among the large slots' columns."""
        q, count = len(self.blocked), len(self.blocked[0].columns)
        blocks = np.empty((q, q, count))
        for (a, first), (b, second) in combinations_with_replacement(enumerate(self.blocked), 2):
            sums = squares if a == b else self._by_level(first.slot, second.slot, weights)
            is_pair = (first.columns >= 0) & (second.columns >= 0)
            blocks[a, b] = blocks[b, a] = sums[first.columns] * is_pair
        if not self.linked:
            return Levels(blocks)
        from scipy import sparse

        n, linked = q * count, np.arange(q * count, len(places), dtype=np.int32)
        row = np.empty(self.n_columns + 1, dtype=np.int32)
        row[places], row[-1] = np.arange(len(places)), -1
        cells: list[tuple[Array, ...]] = [(linked, linked, squares[places[n:]])]
        for slot, other in self._linked_pairs():
            products = self._product(slot, other, start=weights)
            cell: tuple[Array, ...] = (
                row.take(self.codes[slot]),
                row.take(self.codes[other]),
                products,
            )
            if not (is_filled := (cell[0] | cell[1]) >= 0).all():
                cell = tuple(part[is_filled] for part in cell)
            cells.append(cell)
            if slot not in (each.slot for each in self.blocked):
                cells.append((cell[1], cell[0], cell[2]))
        i, j, products = map(np.concatenate, zip(*cells, strict=True))
        links = sparse.csr_array((products, (i, j - n)), (len(places), len(linked)))
        slots = np.repeat(range(len(self.linked)), [(s.columns >= 0).sum() for s in self.linked])
        return Levels(blocks, links, slots)

    def _linked_pairs(self) -> Iterator[tuple[int, int]]:
        for index, second in enumerate(self.linked):
            yield from ((first.slot, second.slot) for first in self.blocked + self.linked[:index])

    def quadratic(self, matrix: Entries) -> Array:
        (_, retained, place, order), p, codes = self._arrangement(), self.n_columns, self.codes
        table = np.zeros((p + 1, len(retained) + 1))
        table[:p, :-1] = matrix.columns(retained)
        cross = np.ascontiguousarray(table[:, place[self.dense_columns]])
        result = self.dense.quadratic(Symmetric.of(cross[self.dense_columns]))
        rows = self.dense.scaled(np.ones(self.n_rows), order="C")
        squares = np.append(matrix.diag(), 0)
        self._kernels.quadratic(
            codes, self.values, rows, place, order, self.n_large, table, squares, cross, result
        )
        self.add_quadratic(table, place, result)
        for first, second in combinations(self.blocked, 2):
            entries, is_pair = np.zeros(p + 1), (first.columns >= 0) & (second.columns >= 0)
            columns = first.columns[is_pair]
            entries[columns] = 2 * matrix.at(columns, second.columns[is_pair])
            result += self._product(first.slot, second.slot, start=entries.take(codes[first.slot]))
        for slot, other in self._linked_pairs():
            entries, filled = np.zeros(self.n_rows), (codes[slot] < p) & (codes[other] < p)
            entries[filled] = 2 * matrix.at(*codes[[slot, other]][:, filled].astype(int))
            result += self._product(slot, other, start=entries)
        return result

    def take(self, rows: slice | Array) -> Self:
        dense, codes, values = self.dense.take(rows), self.codes[:, rows], self.values[:, rows]
        return replace(self, dense=dense, codes=codes, values=values)

    def select(self, keep: Array) -> Design:
        """Slots that are left with no columns go. No random term's effects can then be scaled."""
        size, dense = int(keep.sum()), keep[self.dense_columns]
        place = np.where(np.append(keep, False), np.append(keep, False).cumsum() - 1, -1)
        used = np.ones(len(self.codes), dtype=bool)
        used[: len(self.spans)] = [keep[span.start : span.stop].any() for span in self.spans]

        def kept(slots: Sequence[LevelSlot]) -> tuple[LevelSlot, ...]:
            moved = (LevelSlot(int(used[: each.slot].sum()), place[each.columns]) for each in slots)
            return tuple(each for each in moved if each.columns.max() >= 0)

        blocked, linked = kept(self.blocked), kept(self.linked)
        narrow = Coded(
            self.dense if dense.all() else self.dense.select(dense),
            place[self.dense_columns[dense]],
            np.where(place < 0, size, place).astype(self.codes.dtype)[self.codes[used]],
            self.values[used[len(used) - len(self.values) :]],
            size,
            self.compiled,
            blocked or linked[:1],
            linked if blocked else linked[1:],
        )
        is_dense = not used.any() and len(narrow.dense_columns) == size
        return (
            Dense(narrow.dense.values, bool(narrow.dense.first), self.compiled)
            if is_dense
            else narrow
        )

    def uncoupled(self) -> Coded:
        return replace(self, blocked=self.blocked[:1])

    def rescaled(self, roots: Sequence[Array]) -> Coded:
        values = self.values.copy()
        for rows, root in zip(self.random, roots, strict=True):
            values[rows] = root.T @ self.values[rows]
        return replace(self, values=values)

    def random_slots(self) -> tuple[Array, Array]:
        own = np.r_[self.random]
        return self.codes[len(self.codes) - len(self.values) + own], self.values[own]

    def parts(self) -> tuple[Array, Any, Array]:
        from scipy import sparse

        values = np.ones((self.n_rows, len(self.codes)))
        values[:, len(self.codes) - len(self.values) :] = self.values.T
        starts = np.arange(self.n_rows + 1, dtype=np.int32) * len(self.codes)
        entries = values.ravel(), self.codes.T.astype(np.int32, order="C").ravel(), starts
        places = np.arange(self.n_columns) + len(self.dense_columns)
        places[self.dense_columns] = np.arange(len(self.dense_columns))
        coded = sparse.csr_array(entries, (self.n_rows, self.n_columns + 1))
        return self.dense.parts()[0], coded, places

    @property
    def row_size(self) -> float:
        return self.dense.n_columns + len(self.codes)

    @property
    def block_rows(self) -> int:
        return max(32768, int(2 * self.n_columns / self.row_size))

    @property
    def gram_size(self) -> int:
        eliminated = sum(int((each.columns >= 0).sum()) for each in self.blocked + self.linked)
        return self.n_columns * (self.n_columns - eliminated + max(self.n_large, 1))

    @property
    def gram_cost(self) -> float:
        slots, dense = len(self.codes), self.dense.n_columns
        own = (slots * (slots / 2 + dense) + dense**2 / 4) / (2 * self.row_size + 10) + 1
        return own + 3 * len(self.linked)
