"""A model matrix in which some columns are fixed combinations of simpler, local ones."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.design.base import Design
from cumulant.linalg.symmetric import Entries, Symmetric
from cumulant.support.types import Array


@dataclass(frozen=True)
class Mapped(Design):
    """The columns `mapped` are the local ones times `matrix`, and are never formed.

    In `base` they are empty, and the local columns come last. Those are a smooth's B-splines or a
    contrast's indicators, of which each row touches only a few.
    """

    base: Design
    mapped: Array
    matrix: Array

    @property
    def n_rows(self) -> int:  # type: ignore[override]
        return self.base.n_rows

    @property
    def n_columns(self) -> int:  # type: ignore[override]
        return self.base.n_columns - len(self.matrix)

    def times(self, coefficients: Array) -> Array:
        local = coefficients[:, self.mapped] @ self.matrix.T
        return self.base.times(np.hstack([coefficients, local]))

    def _folded(self, values: Array) -> Array:
        """Sums by the model's columns, on the last axis, from those by the base's."""
        own, local = np.split(values, [self.n_columns], axis=-1)
        own[..., self.mapped] = local @ self.matrix
        return own

    def transposed_times(self, values: Array) -> Array:
        return self._folded(self.base.transposed_times(values))

    def gram(self, weights: Array, float32: bool = False) -> Symmetric:
        gram = self.base.gram(weights, float32)
        is_own = np.arange(self.base.n_columns) < self.n_columns
        rows = self._folded((gram.columns(np.flatnonzero(~is_own)) @ self.matrix).T)
        return gram.select(is_own).with_rows(self.mapped, rows)

    def squares(self, weights: Array) -> Array:
        return self.gram(weights).diag().copy()

    def eliminated_squares(self, weights: Array) -> Array:
        return self.base.eliminated_squares(weights)[: self.n_columns]

    def quadratic(self, matrix: Entries) -> Array:
        return self.base.quadratic(_Unfolded(matrix, self))

    def take(self, rows: slice | Array) -> Mapped:
        return replace(self, base=self.base.take(rows))

    def select(self, keep: Array) -> Design:
        stay = keep[self.mapped]
        base = self.base.select(np.append(keep, np.full(len(self.matrix), stay.any())))
        mapped = np.cumsum(keep)[self.mapped[stay]] - 1
        return Mapped(base, mapped, self.matrix[:, stay]) if stay.any() else base

    def uncoupled(self) -> Mapped:
        return replace(self, base=self.base.uncoupled())

    def rescaled(self, roots: Sequence[Array]) -> Mapped:
        return replace(self, base=self.base.rescaled(roots))

    def random_slots(self) -> tuple[Array, Array]:
        return self.base.random_slots()

    def parts(self) -> tuple[Array, Any, Array]:
        dense, coded, places = self.base.parts()
        own, local = np.split(places, [self.n_columns])
        own += len(self.mapped)
        own[self.mapped] = np.arange(len(self.mapped))
        return np.hstack([coded[:, local - dense.shape[1]] @ self.matrix, dense]), coded, own

    @property
    def is_compiled(self) -> bool:
        return self.base.is_compiled

    @property
    def n_large(self) -> int:
        return self.base.n_large

    @property
    def row_size(self) -> float:
        return self.base.row_size

    @property
    def block_rows(self) -> int:
        return self.base.block_rows

    @property
    def gram_size(self) -> int:
        return self.base.gram_size

    @property
    def gram_cost(self) -> float:
        return self.base.gram_cost


@dataclass(frozen=True)
class _Unfolded:
    """A matrix over the model's columns, as the one over the base's that gives the same x'Mx."""

    matrix: Entries
    design: Mapped

    @cached_property
    def _local(self) -> Array:
        return self._extended(self.matrix.columns(self.design.mapped) @ self.design.matrix.T)

    def _extended(self, columns: Array) -> Array:
        return np.vstack([columns, self.design.matrix @ columns[self.design.mapped]])

    def at(self, i: Array, j: Array) -> Array:
        """No large slot is local."""
        return self.matrix.at(i, j)

    def columns(self, wanted: Array) -> Array:
        """They come in order."""
        own, local = np.split(wanted, [np.searchsorted(wanted, p := self.design.n_columns)])
        return np.hstack([self._extended(self.matrix.columns(own)), self._local[:, local - p]])

    def diag(self) -> Array:
        return np.append(self.matrix.diag(), self._local[self.design.n_columns :].diagonal())
