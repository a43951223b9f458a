"""The covariance of the working parameters. Those that are held have none, and count as zero."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.basis import units
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.types import Array

_MOST_FOR_ROWS = 5e7  # numbers


class Covariance(ABC):
    @abstractmethod
    def __matmul__(self, vectors: Array) -> Array: ...

    @abstractmethod
    def diagonal(self) -> Array: ...

    @abstractmethod
    def dense(self) -> Array: ...

    def variances(self, contrasts: Array) -> Array:
        """The variance of each linear function of the parameters. Each is a column."""
        return np.asarray((contrasts * (self @ contrasts)).sum(axis=0))

    @property
    def is_costly(self) -> bool:
        """Whether `diagonal` and `for_rows` take far longer than a few products do."""
        return False

    @property
    def suits_rows(self) -> bool:
        """Whether `for_rows` is available: it may be too large, or missing from a saved model."""
        return True

    def as_diagonal_and_low_rank(self) -> tuple[Array, Array] | None:
        """d and F, if the matrix is diag(d) + F F' for a narrow F."""
        return None

    def among(self, places: Array, size: int) -> Symmetric:
        """The entries of these parameters alone. Each of the others has a variance of NaN."""
        others = np.setdiff1d(np.arange(size), places)
        columns = self @ units(np.isin(np.arange(size), places))
        columns[others] = 0
        return Symmetric.from_columns(columns, np.full(len(others), np.nan), others)

    def for_rows(self) -> Symmetric:
        """The entries that x'Vx needs: all but those between two levels of a large factor."""
        return Symmetric.of(self.dense())

    def for_own_rows(self) -> Symmetric:
        """The same for the fit's own rows, which may need fewer."""
        return self.for_rows()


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

    @property
    def suits_rows(self) -> bool:
        return self.matrix.is_dense or not np.isnan(self.diagonal()[self.matrix.eliminated]).all()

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

    def variances(self, contrasts: Array) -> Array:
        own = contrasts.compress(self.free, axis=0)
        return np.where(
            own[self.factor.dependent].any(axis=0), np.nan, self.scale * self._squares(own)
        )

    def _squares(self, contrasts: Array) -> Array:
        return self.factor.squares(contrasts)

    def diagonal(self) -> Array:
        variances = self.for_own_rows().diag().copy()
        variances[np.flatnonzero(self.free)[self.factor.dependent]] = np.nan
        return variances

    def dense(self) -> Array:
        size = len(self.free)
        what = f"The covariance of {counted(size, 'coefficient')}"
        require(5 * size**2, what, "Use `se`, which needs no such matrix.")
        matrix = self @ np.eye(size)
        return np.asarray((matrix + matrix.T) / 2)

    @property
    def is_costly(self) -> bool:
        return self.factor.is_iterative

    @property
    def suits_rows(self) -> bool:
        return not self.is_costly or self.factor.size_for_rows <= _MOST_FOR_ROWS

    def for_rows(self) -> Symmetric:
        return self._whole(self.factor.inverse_for_rows())

    def for_own_rows(self) -> Symmetric:
        return self._whole(self.factor.selected_inverse())

    def as_diagonal_and_low_rank(self) -> tuple[Array, Array] | None:
        if type(self) is not Inverse or not self.factor.matrix.has_one_factor:
            return None
        noise = units(np.isin(np.arange(self.free.sum()), self.factor.matrix.retained))
        root = np.zeros((len(self.free), noise.shape[1]))
        root[self.free] = np.sqrt(self.scale) * self.factor.draw(noise)
        return self.diagonal() - (root**2).sum(axis=1), root

    def _whole(self, inverse: Symmetric) -> Symmetric:
        """Scaled, and padded with zeros for the held parameters. Those that the information does
        not determine have a variance of NaN."""
        if not self.factor.is_definite:
            inverse = inverse.plus_diagonal(np.where(self.factor.dependent, np.nan, 0.0))
        return (inverse * self.scale).padded(self.free)


@dataclass(frozen=True)
class Sandwich(Inverse):
    """`scale` times B M B, where B is the inverse information. The meat M need not be formed: it
    only has to offer `@`, `at` and `squares`."""

    meat: Any = None

    def __matmul__(self, vectors: Array) -> Array:
        filled = np.zeros(vectors.shape)
        filled[self.free] = self.meat @ self.factor.solve(vectors[self.free])
        return super().__matmul__(filled)

    def _squares(self, contrasts: Array) -> Array:
        return np.asarray(self.meat.squares(self.factor.solve(contrasts)))

    def for_rows(self) -> Symmetric:
        return self._whole(self.factor.inverse_for_rows(self.meat))

    for_own_rows = for_rows


@dataclass(frozen=True)
class Adjusted(Inverse):
    """The inverse plus J C J', for the few columns J of `moves` and an `extra` covariance C."""

    moves: Any = None
    extra: Any = None

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(
            super().__matmul__(vectors) + self.moves @ (self.extra @ (self.moves.T @ vectors))
        )

    def variances(self, contrasts: Array) -> Array:
        along = self.moves.T @ contrasts
        return np.asarray(super().variances(contrasts) + (along * (self.extra @ along)).sum(axis=0))

    def _whole(self, inverse: Symmetric) -> Symmetric:
        return super()._whole(inverse).plus_outer(self.moves @ self.extra, self.moves)


class Robust(NamedTuple):
    """A covariance in place of the model's own. A saved fit's is among its measures instead."""

    description: str
    df: float | None = None  # of t, where clusters set it
    unsupported: Sequence[int] = ()  # the columns whose uncertainty this covariance cannot show
    covariance: Covariance | None = None
    variances: Callable[[Array], Array] | None = None  # of the reported parameters at some places
    draws: Array | None = None  # a bootstrap's coefficients, a row for each resample

    @property
    def kind(self) -> str:
        """The first word of the description, which is all that a saved fit keeps."""
        return self.description.partition(" ")[0]

    @property
    def is_bootstrap(self) -> bool:
        return self.kind == "bootstrap"

    @property
    def is_clustered(self) -> bool:
        return "cluster" in self.description
