"""Symmetric matrices, in which the block of one large factor is kept as its diagonal."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cumulant.support.json_numbers import decode, packed
from cumulant.support.types import Array, Json

_EMPTY = np.empty(0)


@dataclass(frozen=True)
class Symmetric:
    """`diagonal` is for the inner columns, consecutive from `start`; `core` for the outer ones.

    `border` has a row for each inner column and a column for each outer one. Most matrices have
    no inner columns, and are just their core.
    """

    core: Array
    diagonal: Array
    border: Array
    start: int

    @classmethod
    def of(cls, dense: Array) -> Symmetric:
        return cls(dense, _EMPTY, np.empty((0, len(dense))), 0)

    def to_json(self) -> Json:
        """The core as its lower triangle, by rows."""
        parts = self.core[np.tril_indices(len(self.core))], self.diagonal, self.border.ravel()
        core, diagonal, border = map(packed, parts)
        return {"core": core, "diagonal": diagonal, "border": border, "start": int(self.start)}

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Symmetric:
        diagonal, start = decode(saved["diagonal"], -1), int(saved["start"])
        if not 0 <= start <= (outer := size - len(diagonal)):
            raise ValueError("a matrix does not suit its parameters")
        triangle, core = decode(saved["core"], outer * (outer + 1) // 2), np.empty((outer, outer))
        core[np.tril_indices(outer)] = core.T[np.tril_indices(outer)] = triangle
        return cls(core, diagonal, decode(saved["border"], len(diagonal), outer), start)

    def __len__(self) -> int:
        return len(self.core) + len(self.diagonal)

    @property
    def is_dense(self) -> bool:
        return not len(self.diagonal)

    @property
    def inner(self) -> slice:
        return slice(self.start, self.start + len(self.diagonal))

    @cached_property
    def outer(self) -> Array:
        return np.delete(np.arange(len(self)), self.inner)

    def join(self, inner: Array, outer: Array) -> Array:
        """Values for all columns, from those for the inner and the outer ones."""
        return np.concatenate([outer[: self.start], inner, outer[self.start :]])

    def __add__(self, other: Symmetric) -> Symmetric:
        diagonal, border = self.diagonal + other.diagonal, self.border + other.border
        return Symmetric(self.core + other.core, diagonal, border, self.start)

    def __mul__(self, factor: float) -> Symmetric:
        diagonal, border = self.diagonal * factor, self.border * factor
        return Symmetric(self.core * factor, diagonal, border, self.start)

    def __matmul__(self, values: Array) -> Array:
        if self.is_dense:
            return np.asarray(self.core @ values)
        inner, outer = values[self.inner], values[self.outer]
        return self.join(
            (self.diagonal * inner.T).T + self.border @ outer,
            self.border.T @ inner + self.core @ outer,
        )

    def diag(self) -> Array:
        own = self.core.diagonal()
        return own if self.is_dense else self.join(self.diagonal, own)

    def dense(self) -> Array:
        return self.core if self.is_dense else self @ np.eye(len(self))

    def plus_diagonal(self, values: Array) -> Symmetric:
        core = self.core.copy()
        core.flat[:: len(core) + 1] += values[self.outer]
        return replace(self, core=core, diagonal=self.diagonal + values[self.inner])

    def unassociated(self, diagonal: Array) -> Symmetric:
        """With this inner diagonal, if the outer columns had the same means at every level."""
        means = self.border.sum(axis=0) / self.diagonal.sum()
        core = self.core + (diagonal.sum() - self.diagonal.sum()) * np.outer(means, means)
        return Symmetric(core, diagonal, np.outer(diagonal, means), self.start)

    def select(self, keep: Array) -> Symmetric:
        """The rows and columns where the mask is true."""
        if keep.all():
            return self
        inner, outer = keep[self.inner], keep[self.outer]
        core, border = self.core[outer].compress(outer, 1), self.border[inner].compress(outer, 1)
        return Symmetric(core, self.diagonal[inner], border, int(keep[: self.start].sum()))

    def with_rows(self, columns: Array, rows: Array) -> Symmetric:
        """With these outer columns, and their rows, replaced. Columns past the end are added."""
        grown = rows.shape[1] - len(self)
        result = replace(
            self,
            core=np.pad(self.core, (0, grown)),
            border=np.pad(self.border, [(0, 0), (0, grown)]),
        )
        places = np.searchsorted(result.outer, columns)
        result.core[places] = rows[:, result.outer]
        result.core[:, places] = rows[:, result.outer].T
        result.border[:, places] = rows[:, result.inner].T
        return result
