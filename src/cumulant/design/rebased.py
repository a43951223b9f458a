"""A model matrix in which some columns are replaced by better-conditioned combinations."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.design.base import Design
from cumulant.linalg.symmetric import Entries, Section, Symmetric
from cumulant.support.types import Array


class Rebased(Design):
    """Column `replaced[i]` becomes X times `vectors[i]`.

    The new columns are formed first and then used as data. Folding the vectors into the
    coefficients instead would round differently at every step, and make the loss noisy.
    """

    def __init__(self, base: Design, replaced: Array, vectors: Array) -> None:
        self.base, self.replaced, self.vectors = base, replaced, vectors
        self.columns = base.times(vectors)
        self.n_rows, self.n_columns = base.n_rows, base.n_columns

    def times(self, coefficients: Array) -> Array:
        others = coefficients.copy()
        others[:, self.replaced] = 0
        return np.asarray(self.base.times(others) + coefficients[:, self.replaced] @ self.columns)

    def transposed_times(self, values: Array) -> Array:
        product = self.base.transposed_times(values)
        product[:, self.replaced] = values @ self.columns.T
        return product

    def gram(self, weights: Array, float32: bool = False) -> Symmetric:
        rows = self.transposed_times(self.columns * weights)
        return self.base.gram(weights, float32).with_rows(self.replaced, rows)

    def squares(self, weights: Array) -> Array:
        squares = self.base.squares(weights)
        squares[self.replaced] = self.columns**2 @ weights
        return squares

    def eliminated_squares(self, weights: Array) -> Array:
        return self.base.eliminated_squares(weights)

    def quadratic(self, matrix: Entries) -> Array:
        rows, others = matrix.columns(self.replaced).T, np.arange(self.n_columns)
        others[self.replaced] = -1
        doubled = 2 * rows
        doubled[:, self.replaced] = rows[:, self.replaced]
        return np.asarray(
            self.base.quadratic(Section(matrix, others, others))
            + (self.columns * self.times(doubled)).sum(axis=0)
        )

    def take(self, rows: slice | Array) -> Rebased:
        return Rebased(self.base.take(rows), self.replaced, self.vectors)

    def select(self, keep: Array) -> Design:
        """The columns kept must include those that their replacements are made of."""
        stay, base = keep[self.replaced], self.base.select(keep)
        replaced = np.cumsum(keep)[self.replaced[stay]] - 1
        return Rebased(base, replaced, self.vectors[np.ix_(stay, keep)]) if stay.any() else base

    def random_slots(self) -> tuple[Array, Array]:
        return self.base.random_slots()

    def parts(self) -> tuple[Array, Any, Array]:
        dense, coded, places = self.base.parts()
        places += len(self.replaced)
        places[self.replaced] = np.arange(len(self.replaced))
        return np.hstack([self.columns.T, dense]), coded, places

    def rescaled(self, roots: Sequence[Array]) -> Rebased:
        """No random term has a share in a replaced column."""
        changed = copy.copy(self)
        changed.base = self.base.rescaled(roots)
        return changed

    @property
    def n_large(self) -> int:
        return self.base.n_large

    @property
    def is_compiled(self) -> bool:
        return self.base.is_compiled

    @property
    def row_size(self) -> float:
        return self.base.row_size + len(self.replaced)
