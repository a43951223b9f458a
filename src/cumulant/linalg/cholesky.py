"""Cholesky factors that pass over the columns which earlier ones explain."""

from __future__ import annotations

import operator
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import lapack

from cumulant.linalg.symmetric import Symmetric
from cumulant.support.threads import fold
from cumulant.support.types import Array


class Cholesky:
    """A column's pivot is the share of its squared length that earlier columns leave unexplained.

    Columns whose pivot is not above `tolerance` are `dependent`: solutions are zero there. The
    eliminated columns of the matrix come first, so that their square is never formed.

    Rounding can fake a pivot where long columns cancel, as in after - before. So a column is also
    dependent if what it leaves is not above `resolution` times the squares of all that cancelled.
    """

    def __init__(
        self, matrix: Symmetric, tolerance: float = 1e-14, resolution: float = 0.0
    ) -> None:
        self.matrix = matrix
        schur = matrix.core
        if not matrix.is_dense:
            self._reciprocal = self._reweighed = _reciprocal(matrix.diagonal)
            schur = schur - _weighted_square(matrix.border, self._reciprocal)
        self._schur = schur
        self._lower, self._kept, self.least_pivot = _factor(
            schur, matrix.core.diagonal(), tolerance, resolution
        )
        self.is_definite = (self._kept is None and matrix.is_dense) or not self.dependent.any()

    @cached_property
    def dependent(self) -> Array:
        retained = (
            np.zeros(len(self.matrix.core), dtype=bool) if self._kept is None else ~self._kept
        )
        return self.matrix.join(self.matrix.diagonal <= 0, retained)

    def resolves(self, resolution: float) -> bool:
        """Whether a definite matrix would still be so at this resolution."""
        return bool(_pivots(self._lower, self.matrix.core.diagonal(), resolution).all())

    def reweigh(self, diagonal: Array) -> None:
        """Take this eliminated diagonal, and keep the Schur complement."""
        self._reweighed = np.where(diagonal > 0, _reciprocal(diagonal), self._reweighed)

    def _solve_retained(self, values: Array) -> Array:
        if self._kept is None:
            return np.asarray(lapack.dpotrs(self._lower, values, lower=1)[0])
        result = np.zeros(values.shape)
        if self._kept.any():
            result[self._kept] = lapack.dpotrs(self._lower, values[self._kept], lower=1)[0]
        return result

    def solve(self, values: Array) -> Array:
        """The inverse times a vector, or times each column of a matrix."""
        if self.matrix.is_dense:
            return self._solve_retained(values)
        matrix, reciprocal = self.matrix, self._reciprocal
        eliminated = values[matrix.eliminated].T
        retained = self._solve_retained(
            values[matrix.retained] - (reciprocal * eliminated @ matrix.border).T
        )
        eliminated = self._reweighed * eliminated - reciprocal * (matrix.border @ retained).T
        return matrix.join(eliminated.T, retained)

    def selected_inverse(self) -> Symmetric:
        """The inverse, less its entries between eliminated columns: no row of X has two."""
        retained = self._solve_retained(np.eye(len(self.matrix.core)))
        if self.matrix.is_dense:
            return Symmetric.of(retained)
        loadings = self.matrix.border * self._reciprocal[:, None]
        border = loadings @ -retained
        eliminated = self._reweighed - np.einsum("ij,ij->i", border, loadings)
        return Symmetric(retained, eliminated, border, self.matrix.start)

    def log_determinant(self) -> float:
        """Of the columns that are not dependent."""
        eliminated = self.matrix.diagonal[self.matrix.diagonal > 0]
        return float(2 * np.log(self._lower.diagonal()).sum() + np.log(eliminated).sum())

    def complete(self, values: Array) -> Array:
        """The null vector (or a column of them) with these values at the dependent columns."""
        seed = (values.T * self.dependent).T
        return np.asarray(seed - self.solve(self.matrix @ seed))

    def residuals(self) -> Array:
        """For each dependent retained column, the vector that takes away the columns before it."""
        assert self._kept is not None
        kept, lost = np.flatnonzero(self._kept), np.flatnonzero(~self._kept)
        retained = np.equal.outer(np.arange(len(self._kept)), lost).astype(float)
        if len(kept):
            half = lapack.dtrtrs(self._lower, self._schur[np.ix_(kept, lost)], lower=1)[0]
            half *= np.less.outer(kept, lost)
            retained[kept] = -lapack.dtrtrs(self._lower, half, lower=1, trans=1)[0]
        if self.matrix.is_dense:
            return retained
        return self.matrix.join(
            -self._reciprocal[:, None] * (self.matrix.border @ retained), retained
        )

    def draw(self, noise: Array) -> Array:
        """For each column of standard normal noise, a draw whose covariance is the inverse."""
        matrix = self.matrix
        retained = noise[matrix.retained]
        if len(retained):
            retained = lapack.dtrtrs(self._lower, retained, lower=1, trans=1)[0]
        if matrix.is_dense:
            return np.asarray(retained)
        own = np.sqrt(self._reciprocal) * noise[matrix.eliminated].T
        return matrix.join((own - self._reciprocal * (matrix.border @ retained).T).T, retained)

    def sandwich_diagonal(self, meat: Any, meat_diagonal: Array) -> Array:
        """Of B M B, for the inverse B. Of the meat M, `@` and its diagonal are enough.

        B = R + WU', where R is diagonal and W is B's retained columns, so B is never formed.
        """
        matrix, identity = self.matrix, np.eye(len(self.matrix.core))
        reciprocal = _reciprocal(matrix.diagonal)
        R = matrix.join(reciprocal, np.zeros(len(identity)))
        U = matrix.join(-reciprocal[:, None] * matrix.border, identity)
        W = self.solve(matrix.join(np.zeros_like(matrix.border), identity))
        MU = meat @ U
        return np.asarray(
            R**2 * meat_diagonal + ((2 * R[:, None] * MU + W @ (U.T @ MU)) * W).sum(axis=1)
        )


def _reciprocal(diagonal: Array) -> Array:
    return np.divide(1, diagonal, out=np.zeros(len(diagonal)), where=diagonal > 0)


def _weighted_square(border: Array, weights: Array) -> Array:
    """B'WB, from pieces that threads share and that fit the cache."""
    size = max(2048, 4 * border.shape[1])

    def piece(start: int) -> Array:
        root = border[start : start + size] * np.sqrt(weights[start : start + size, None])
        return np.asarray(root.T @ root)

    return fold(piece, range(0, len(border), size), operator.add)


def _pivots(lower: Array, sizes: Array, resolution: float) -> Array:
    """Zero for a column that is not resolved."""
    pivots: Array = lower.diagonal() ** 2 / sizes
    if resolution and len(lower):
        pivots *= resolution * (lapack.dtrtri(lower, lower=1)[0] ** 2 @ sizes) < 1
    return pivots


def _factor(
    matrix: Array, sizes: Array, tolerance: float, resolution: float
) -> tuple[Array, Array | None, float]:
    """The factor of the columns kept, a mask of them (None for all), and their least pivot."""
    if len(matrix):
        lower, failed = lapack.dpotrf(matrix.T, lower=1)  # LAPACK's order, which saves a shuffle
        if not failed and (least := _pivots(lower, sizes, resolution).min()) > tolerance:
            return lower, None, float(least)
    kept = matrix.diagonal() > tolerance * np.abs(sizes)
    while len(columns := np.flatnonzero(kept)):
        lower, failed = lapack.dpotrf(matrix[np.ix_(columns, columns)], lower=1)
        pivots, done = np.zeros(len(columns)), slice(failed - 1 if failed else None)
        pivots[done] = _pivots(lower[done, done], sizes[columns[done]], resolution)
        if (pivots > tolerance).all():
            return lower, kept, float(pivots.min())
        first = int(np.argmin(pivots > tolerance))
        earlier, later = columns[:first], columns[first:]
        kept[later[0]] = False
        if first:  # drop at once every later column that the good ones already explain
            good = lapack.dpotrf(matrix[np.ix_(earlier, earlier)], lower=1)[0]
            explained = lapack.dtrtrs(good, matrix[np.ix_(earlier, later)], lower=1)[0] ** 2
            kept[later] &= matrix[later, later] - explained.sum(axis=0) > tolerance * sizes[later]
    return np.empty((0, 0)), kept, 1.0
