"""Symmetric matrices, in which the block of one large factor is kept as its diagonal."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import blas

from cumulant.support.json_numbers import decode, packed
from cumulant.support.types import Array, Json

_EMPTY = np.empty(0)


@dataclass(frozen=True)
class Symmetric:
    """The `eliminated` columns have no entries with each other; the rest are `retained`.

    The fields are for this folder alone. `diagonal` is for the eliminated columns, consecutive from
    `start`, and `core` for the retained ones. `border` has a row for each eliminated column and a
    column for each retained one. Most matrices eliminate nothing, and are just their core.
    """

    core: Array
    diagonal: Array
    border: Array
    start: int

    @classmethod
    def of(cls, dense: Array) -> Symmetric:
        return cls(dense, _EMPTY, np.empty((0, len(dense))), 0)

    @classmethod
    def from_columns(cls, columns: Array, diagonal: Array, eliminated: slice) -> Symmetric:
        """From the retained columns in full, and the diagonal entries of the eliminated ones."""
        core = np.delete(columns, eliminated, axis=0)
        return cls(core, diagonal, columns[eliminated], eliminated.start)

    def retained_columns(self) -> Array:
        return self.join(self.border, self.core)

    def to_json(self) -> Json:
        """The core as its lower triangle, by rows."""
        parts = self.core[np.tril_indices(len(self.core))], self.diagonal, self.border.ravel()
        core, diagonal, border = map(packed, parts)
        return {"core": core, "diagonal": diagonal, "border": border, "start": int(self.start)}

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Symmetric:
        diagonal, start = decode(saved["diagonal"], -1), int(saved["start"])
        if not 0 <= start <= (retained := size - len(diagonal)):
            raise ValueError("a matrix does not suit its parameters")
        triangle = decode(saved["core"], retained * (retained + 1) // 2)
        core = np.empty((retained, retained))
        core[np.tril_indices(retained)] = core.T[np.tril_indices(retained)] = triangle
        return cls(core, diagonal, decode(saved["border"], len(diagonal), retained), start)

    def __len__(self) -> int:
        return len(self.core) + len(self.diagonal)

    @property
    def is_dense(self) -> bool:
        return not len(self.diagonal)

    @property
    def eliminated(self) -> slice:
        return slice(self.start, self.start + len(self.diagonal))

    @cached_property
    def retained(self) -> Array:
        return np.delete(np.arange(len(self)), self.eliminated)

    def join(self, eliminated: Array, retained: Array) -> Array:
        """Values for all columns, from those for the eliminated and the retained ones."""
        return np.concatenate([retained[: self.start], eliminated, retained[self.start :]])

    def __add__(self, other: Symmetric) -> Symmetric:
        if len(self.diagonal) != len(other.diagonal) or (
            self.start != other.start and not self.is_dense
        ):
            return Symmetric.of(self.dense() + other.dense())
        diagonal, border = self.diagonal + other.diagonal, self.border + other.border
        return Symmetric(self.core + other.core, diagonal, border, self.start)

    def __mul__(self, factor: float) -> Symmetric:
        diagonal, border = self.diagonal * factor, self.border * factor
        return Symmetric(self.core * factor, diagonal, border, self.start)

    def __matmul__(self, values: Array) -> Array:
        if self.is_dense:
            return np.asarray(self.core @ values)
        eliminated, retained = values[self.eliminated], values[self.retained]
        return self.join(
            (self.diagonal * eliminated.T).T + self.border @ retained,
            self.border.T @ eliminated + self.core @ retained,
        )

    def diag(self) -> Array:
        own = self.core.diagonal()
        return own if self.is_dense else self.join(self.diagonal, own)

    def dense(self) -> Array:
        return self.core if self.is_dense else self @ np.eye(len(self))

    def plus_diagonal(self, values: Array) -> Symmetric:
        core = self.core.copy()
        core.flat[:: len(core) + 1] += values[self.retained]
        return replace(self, core=core, diagonal=self.diagonal + values[self.eliminated])

    def trace_with(self, other: Symmetric) -> float:
        """The trace of the product."""
        if self.eliminated != other.eliminated:
            return float(np.vdot(self.dense(), other.dense()))
        corner, edge = np.vdot(self.core, other.core), np.vdot(self.border, other.border)
        return float(corner + 2 * edge + self.diagonal @ other.diagonal)

    def updated(self, left: Array, right: Array) -> Symmetric:
        """A dense matrix plus left' right, which must be symmetric. This one is overwritten."""
        return Symmetric.of(blas.dgemm(1, left.T, right, 1, self.core.T, overwrite_c=True).T)

    def unassociated(self, diagonal: Array) -> Symmetric:
        """With this diagonal, if the retained columns had the same means at every level."""
        means = self.border.sum(axis=0) / self.diagonal.sum()
        core = self.core + (diagonal.sum() - self.diagonal.sum()) * np.outer(means, means)
        return Symmetric(core, diagonal, np.outer(diagonal, means), self.start)

    def select(self, keep: Array) -> Symmetric:
        """The rows and columns where the mask is true."""
        if keep.all():
            return self
        eliminated, retained = keep[self.eliminated], keep[self.retained]
        core = self.core[retained].compress(retained, 1)
        border = self.border[eliminated].compress(retained, 1)
        return Symmetric(core, self.diagonal[eliminated], border, int(keep[: self.start].sum()))

    def with_rows(self, columns: Array, rows: Array) -> Symmetric:
        """With these retained columns, and their rows, replaced. Columns past the end are added."""
        grown = rows.shape[1] - len(self)
        result = replace(
            self,
            core=np.pad(self.core, (0, grown)),
            border=np.pad(self.border, [(0, 0), (0, grown)]),
        )
        places = np.searchsorted(result.retained, columns)
        result.core[places] = rows[:, result.retained]
        result.core[:, places] = rows[:, result.retained].T
        result.border[:, places] = rows[:, result.eliminated].T
        return result
