"""Covariance matrices as responses."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy import special

from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.families.recipe import Recipe
from cumulant.support.errors import DataError, counted
from cumulant.support.types import Array, Json, Level


class Wishart(Family):
    """Sums of squares and products on `df` degrees of freedom, whose mean is df times a scale.

    The response is the matrix's lower triangle, by rows. The predictors are the same entries of
    the inverse of the scale matrix.

    >>> import cumulant as cm
    >>> data = {"s11": [4, 8], "s21": [1, -1], "s22": [2, 4]}
    >>> cm.glm("s11 + s21 + s22 ~ 1", data, cm.Wishart(6)).coef.round(6).values.tolist()[0][::2]
    [1.0, 2.0]
    """

    name = "wishart"
    response = "columns"
    support = "the lower triangle, by rows, of a positive definite matrix"
    is_canonical = True
    takes_offset = False

    def __init__(self, df: float) -> None:
        if not (isinstance(df, (float, Real)) and 0 < df < math.inf):
            raise ValueError(f"df must be a finite number above zero, not {df!r}.")
        self.df = float(df)

    def settings(self) -> Json:
        return {"df": self.df}

    def for_response(self, labels: Sequence[Level]) -> Self:
        order = _order(len(labels))
        if not labels or order * (order + 1) != 2 * len(labels):
            raise DataError(
                "The wishart family needs a matrix's lower triangle by rows, as in "
                f"'s11 + s21 + s22 ~ x': 1, 3, 6, 10, ... columns, not {len(labels)}."
            )
        if self.df <= order - 1:
            raise DataError(
                f"Matrices with {counted(order, 'row')} have a Wishart density only where df is "
                f"above {order - 1}, and df is {self.df:g}. Check df and the response."
            )
        return super().for_response(labels)

    def supports(self, y: Array) -> Array:
        return np.asarray(np.isfinite(_invert(y)[1]))

    def start(self, means: Array) -> Array:
        return self.mean(means[:, None])[:, 0]  # the map from predictor to mean is its own inverse

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        scale, log_determinant = _invert(eta)
        rows, columns = _triangle(len(eta))
        half = np.where(rows == columns, 0.5, 1.0)[:, None]  # off the diagonal, entries come twice
        loss = (half * eta * y).sum(axis=0) - self.df / 2 * log_determinant
        entries = {
            (a, b): half[a] * half[b] * self._covariance(scale, i, j, rows[b], columns[b])
            for a, (i, j) in enumerate(zip(rows, columns, strict=True))
            for b in range(a + 1 if curvature else 0)
        }
        return Derivatives(loss, half * (y - self.df * scale[rows, columns]), entries)

    def _covariance(self, scale: Array, i: Any, j: Any, r: Any, s: Any) -> Array:
        """The covariance of the response's entries (i, j) and (r, s)."""
        return np.asarray(self.df * (scale[i, r] * scale[j, s] + scale[i, s] * scale[j, r]))

    def mean(self, eta: Array) -> Array:
        return np.asarray(self.df * _invert(eta)[0][_triangle(len(eta))])

    def pearson(self, y: Array, eta: Array) -> Array:
        """Each entry's error over its own standard deviation."""
        entries = _triangle(len(eta))
        variance = self._covariance(_invert(eta)[0], *entries, *entries)
        return np.asarray((y - self.mean(eta)) / np.sqrt(variance))

    def log_base(self, y: Array) -> Array:
        order = _order(len(y))
        constant = self.df * order / 2 * math.log(2) + special.multigammaln(self.df / 2, order)
        return np.asarray((self.df - order - 1) / 2 * _invert(y)[1] - constant)

    def sample(self, eta: Array, size: Array, dispersion: Any, rng: np.random.Generator) -> Array:
        """By Bartlett's decomposition."""
        scale = np.moveaxis(_invert(eta)[0], -1, 0)
        n, order = scale.shape[:2]
        diagonal = np.arange(order)
        root = np.tril(rng.standard_normal(scale.shape))
        root[:, diagonal, diagonal] = np.sqrt(rng.chisquare(self.df - diagonal, (n, order)))
        valid = np.isfinite(scale).all(axis=(1, 2))
        root[valid], root[~valid] = np.linalg.cholesky(scale[valid]) @ root[valid], np.nan
        return np.asarray(np.einsum("nik,njk->ijn", root, root)[_triangle(len(eta))])

    def recipe(self) -> Recipe:
        return Recipe(
            statistic=("-y1/2", "-y2", "-y3/2"),
            log_partition="-df/2*log(eta1*eta3 - eta2**2)",
            log_base="(df - 3)/2*log(y1*y3 - y2**2) - df*log(2) - log(pi)/2"
            " - loggamma(df/2) - loggamma((df - 1)/2)",
            link=tuple(f"df*{top}/(4*mu1*mu3 - mu2**2)" for top in ("-2*mu3", "mu2", "-2*mu1")),
            note=f"Shown for 2 by 2 matrices; df is {self.df:g}. y is the lower triangle by rows, "
            "and eta the same entries of the inverse of the scale matrix.",
        )


def _order(entries: int) -> int:
    return math.isqrt(2 * entries)


def _triangle(entries: int) -> tuple[Array, Array]:
    return np.tril_indices(_order(entries))


def _invert(triangle: Array) -> tuple[Array, Array]:
    """Each row's inverse, (p, p, n), and log determinant: NaN unless it is positive definite."""
    order, (rows, columns) = _order(len(triangle)), _triangle(len(triangle))
    matrix = np.empty((order, order, triangle.shape[1]))
    matrix[rows, columns] = matrix[columns, rows] = triangle
    log_determinant = np.zeros(triangle.shape[1])
    for i in range(order):  # sweeping every pivot leaves minus the inverse (Goodnight 1979)
        pivot = np.where(matrix[i, i] > 0, matrix[i, i], np.nan)
        ratios = matrix[i] / pivot
        matrix -= matrix[i][:, None] * ratios
        matrix[i] = matrix[:, i] = ratios
        matrix[i, i] = -1 / pivot
        log_determinant += np.log(pivot)
    return -matrix, log_determinant
