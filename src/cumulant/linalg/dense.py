"""The Cholesky factor of a dense matrix, which passes over columns that earlier ones explain."""

from __future__ import annotations

import numpy as np
from scipy.linalg import lapack

from cumulant.support.types import Array


class DenseFactor:
    """A column's pivot is the share of its squared length, among `sizes`, that is left unexplained.

    `kept` is a mask of the columns whose pivot is above the tolerance, or None for all.
    """

    def __init__(self, matrix: Array, sizes: Array, tolerance: float, resolution: float) -> None:
        self.matrix, self.sizes = matrix, sizes
        self._lower, self.kept, self.least_pivot = _factor(matrix, sizes, tolerance, resolution)

    @property
    def dependent(self) -> Array:
        return np.zeros(len(self.sizes), dtype=bool) if self.kept is None else ~self.kept

    def resolves(self, resolution: float) -> bool:
        return bool(_pivots(self._lower, self.sizes, resolution).all())

    def solve(self, values: Array) -> Array:
        if self.kept is None:
            return np.asarray(lapack.dpotrs(self._lower, values, lower=1)[0])
        result = np.zeros(values.shape)
        if self.kept.any():
            result[self.kept] = lapack.dpotrs(self._lower, values[self.kept], lower=1)[0]
        return result

    def inverse(self) -> Array:
        if not len(self._lower):
            return np.zeros(self.matrix.shape)
        inverse: Array = lapack.dpotri(self._lower, lower=1)[0].T
        for start in range(0, len(inverse), 256):  # mirrored in strips, which needs no second copy
            strip = slice(start, start + 256)
            corner = inverse[start : start + 256, start : start + 256]
            inverse[strip, :start] = inverse[:start, strip].T
            corner += np.triu(corner, 1).T
        if self.kept is None:
            return inverse
        whole = np.zeros(self.matrix.shape)
        whole[np.ix_(self.kept, self.kept)] = inverse
        return whole

    def log_determinant(self) -> float:
        return float(2 * np.log(self._lower.diagonal()).sum())

    def complete(self, values: Array) -> Array:
        seed = (values.T * self.dependent).T
        return np.asarray(seed - self.solve(self.matrix @ seed))

    def residuals(self) -> Array:
        """For each dependent column, the vector that takes away the columns before it."""
        kept, lost = np.flatnonzero(~self.dependent), np.flatnonzero(self.dependent)
        vectors = np.equal.outer(np.arange(len(self.sizes)), lost).astype(float)
        if len(kept) and len(lost):
            half = lapack.dtrtrs(self._lower, self.matrix[np.ix_(kept, lost)], lower=1)[0]
            half *= np.less.outer(kept, lost)
            vectors[kept] = -lapack.dtrtrs(self._lower, half, lower=1, trans=1)[0]
        return vectors

    def draw(self, noise: Array) -> Array:
        draws = np.zeros(noise.shape)
        if (kept := ~self.dependent).any():
            draws[kept] = lapack.dtrtrs(self._lower, noise[kept], lower=1, trans=1)[0]
        return draws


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
