"""The covariance of the working parameters. Those that are held have none, and count as zero."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.basis import units
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.types import Array


class Covariance(ABC):
    @abstractmethod
    def __matmul__(self, vectors: Array) -> Array: ...

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def dense(self) -> Array: ...

    def for_rows(self) -> Symmetric:
        """The entries that x'Vx needs: all but those between two levels of a large factor."""
        return Symmetric.of(self.dense())


@dataclass(frozen=True)
class Explicit(Covariance):
    """The whole matrix or, in a file with a large factor, the entries that rows need."""

    matrix: Symmetric

    def __matmul__(self, vectors: Array) -> Array:
        if vectors[self.matrix.eliminated].any():
            raise ValueError(
                "A saved model keeps no covariances between the levels of so large a factor. Fit "
                "it again for what needs them."
            )
        return self.matrix @ vectors

    def diagonal(self) -> Array:
        return self.matrix.diag()

    def dense(self) -> Array:
        self @ np.ones(len(self.matrix))  # refused, unless there is no large factor
        return self.matrix.dense()

    def for_rows(self) -> Symmetric:
        return self.matrix


@dataclass(frozen=True)
class Inverse(Covariance):
    """`scale` times the inverse of the free parameters' information, formed only if asked for."""

    factor: Cholesky
    free: Array
    scale: float = 1.0

    def __matmul__(self, vectors: Array) -> Array:
        product = np.zeros(vectors.shape)
        product[self.free] = self.scale * self.factor.solve(vectors[self.free])
        product[np.flatnonzero(self.free)[self.factor.dependent]] = np.nan
        return product

    def diagonal(self) -> Array:
        variances = np.zeros(len(self.free))
        own = self.scale * self._unscaled_diagonal()
        variances[self.free] = np.where(self.factor.dependent, np.nan, own)
        return variances

    def _unscaled_diagonal(self) -> Array:
        return self.factor.selected_inverse().diag()

    def dense(self) -> Array:
        size = len(self.free)
        what = f"The covariance of {counted(size, 'coefficient')}"
        require(5 * size**2, what, "Use `se`, which needs no such matrix.")
        matrix = self @ np.eye(size)
        return np.asarray((matrix + matrix.T) / 2)

    def for_rows(self) -> Symmetric:
        places = np.flatnonzero(self.free)[self.factor.matrix.eliminated]
        if not len(places):
            return super().for_rows()
        eliminated, retained = slice(places[0], places[-1] + 1), np.ones(len(self.free), dtype=bool)
        retained[eliminated] = False
        return Symmetric.from_columns(
            self @ units(retained), self.diagonal()[eliminated], eliminated
        )


@dataclass(frozen=True)
class Sandwich(Inverse):
    """`scale` times B M B, where B is the inverse information. Of the meat M, `@` is enough."""

    meat: Any = None
    meat_diagonal: Any = None

    def __matmul__(self, vectors: Array) -> Array:
        filled = np.zeros(vectors.shape)
        filled[self.free] = self.meat @ self.factor.solve(vectors[self.free])
        return super().__matmul__(filled)

    def _unscaled_diagonal(self) -> Array:
        return np.maximum(self.factor.sandwich_diagonal(self.meat, self.meat_diagonal), 0)


class Robust(NamedTuple):
    """A covariance in place of the model's own. A saved fit's is among its measures instead."""

    description: str
    df: float | None = None  # of t, where clusters set it
    unsupported: Sequence[int] = ()  # the columns whose uncertainty this covariance cannot show
    covariance: Covariance | None = None
    variances: Array | None = None  # of the reported parameters
    draws: Array | None = None  # a bootstrap's coefficients, a row for each resample
