"""A block of a model matrix with factors, which stay integer codes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any

import numpy as np

from cumulant.design.base import Design
from cumulant.design.dense import Dense
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array


@dataclass(frozen=True)
class Coded(Design):
    """Dense columns, and slots: groups of columns of which each row fills at most one.

    `codes` has a row for each slot, holding the column that it fills, or `n_columns` for none. The
    last slots fill it with their row of `values`, and the others with 1. The columns `eliminated`
    belong to the first slot, and X'WX keeps their block as a diagonal.
    """

    dense: Dense
    dense_columns: Array
    codes: Array
    values: Array
    n_columns: int
    eliminated: range
    compiled: bool  # whether there are rows enough to repay loading the compiled kernels

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.dense.n_rows

    @property
    def is_compiled(self) -> bool:
        return self.compiled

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
        squares, weights = np.zeros(self.n_columns + 1), np.ascontiguousarray(weights)
        self._kernels.scatter(self.codes[:1], self.values[:0], weights, squares)
        return squares[:-1]

    def gram(self, weights: Array, float32: bool = False) -> Symmetric:
        p, eliminated = self.n_columns, slice(self.eliminated.start, self.eliminated.stop)
        retained = np.delete(np.arange(p + 1), eliminated)
        place = np.zeros(p + 1, dtype=np.uint32)
        place[retained] = np.arange(len(retained))
        dense = place[self.dense_columns]
        # `half` has each pair of different columns once, with the eliminated column as its row.
        half, squares = np.zeros((p + 1, len(retained))), np.zeros(p + 1)
        cross = np.zeros((len(dense), p))
        squares_are_sums = self.dense.first and not len(self.values)  # as 1 * 1 = 1
        for start in range(0, self.n_rows, size := 2 * self.dense.block_rows):
            rows = slice(start, start + size)
            block, w = self.take(rows), np.ascontiguousarray(weights[rows])
            cross += block.transposed_times(block.dense.scaled(w).T)
            self._kernels.pairs(block.codes, block.values, w, place, half)
            if not squares_are_sums:
                self._kernels.scatter(block.codes, block.values**2, w, squares)
        if squares_are_sums:
            squares[:p] = cross[0]
        half[:p, dense] = cross.T
        core = half[retained[:-1], :-1]
        core = core + core.T + np.diag(squares[retained[:-1]])
        core[np.ix_(dense, dense)] = cross[:, self.dense_columns]
        half[retained[:-1], :-1] = core
        return Symmetric.from_columns(half[:p, :-1], squares[eliminated], eliminated)

    def quadratic(self, matrix: Symmetric) -> Array:
        place = np.full(self.n_columns + 1, len(matrix.retained), dtype=np.uint32)
        place[matrix.retained] = np.arange(len(matrix.retained))
        table = np.ascontiguousarray(np.pad(matrix.retained_columns(), (0, 1)))
        cross = np.ascontiguousarray(table[:, place[self.dense_columns]])
        result = self.dense.quadratic(Symmetric.of(cross[self.dense_columns]))
        rows = self.dense.scaled(np.ones(self.n_rows), order="C")
        squares = np.append(matrix.diag(), 0)
        self._kernels.quadratic(self.codes, self.values, rows, place, table, squares, cross, result)
        return result

    def take(self, rows: slice | Array) -> Coded:
        dense, codes, values = self.dense.take(rows), self.codes[:, rows], self.values[:, rows]
        return replace(self, dense=dense, codes=codes, values=values)

    def select(self, keep: Array) -> Coded:
        before, dense = np.append(0, np.cumsum(keep)).astype(np.uint32), keep[self.dense_columns]
        place = np.where(np.append(keep, False), before, before[-1])
        return replace(
            self,
            dense=self.dense.select(dense),
            dense_columns=place[self.dense_columns[dense]].astype(int),
            codes=place[self.codes],
            n_columns=int(before[-1]),
            eliminated=range(before[self.eliminated.start], before[self.eliminated.stop]),
        )

    @property
    def row_size(self) -> float:
        return self.dense.n_columns + len(self.codes)

    @property
    def gram_size(self) -> int:
        return self.n_columns * (self.n_columns - len(self.eliminated) + 1)

    @property
    def gram_cost(self) -> float:
        slots, dense = len(self.codes), self.dense.n_columns
        return (slots * (slots / 2 + dense) + dense**2 / 4) / (2 * self.row_size + 10) + 1
