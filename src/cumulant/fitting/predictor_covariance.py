"""The covariance of each row's predictors, on which leverage, intervals and Firth's penalty rest.

An auxiliary parameter counts as one more predictor, so a row has m = k + n_auxiliary of them.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cumulant.design.base import Design
from cumulant.engine.layout import Layout
from cumulant.families.base import Family
from cumulant.fitting.covariance import Covariance
from cumulant.linalg.symmetric import Entries, Section
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_MOST_BY_ROW = 2000
_STEP = 1e-4  # in standard errors, which frees a numerical derivative of every scale


class PredictorCovariance:
    """With `is_own`, it is for the fit's own rows alone."""

    def __init__(self, covariance: Covariance, layout: Layout, is_own: bool = False) -> None:
        k, p, self.layout = layout.k, layout.p, layout
        self._by_row = None if is_own or covariance.suits_rows else covariance
        if self._by_row:
            return
        matrix = covariance.for_own_rows() if is_own else covariance.for_rows()
        self._blocks: dict[tuple[int, int], Entries] = {}
        if k == 1:
            self._blocks[0, 0] = matrix.select(np.arange(layout.size) < p)
        else:
            columns = np.arange(k * p).reshape(k, p)
            for i in range(k):
                self._blocks |= {
                    (i, j): Section(matrix, columns[i], columns[j]) for j in range(i + 1)
                }
        self._auxiliary = matrix.columns(np.arange(k * p, layout.size)).T

    def __call__(self, X: Design) -> Array:
        """(m, m, n)."""
        k, m = self.layout.k, self.layout.k + self.layout.n_auxiliary
        result = np.empty((m, m, X.n_rows))
        if self._by_row:
            return self._row_by_row(self._by_row, X, result)
        for (i, j), block in self._blocks.items():
            result[i, j] = result[j, i] = X.quadratic(block)
        for i, row in enumerate(self._auxiliary, k):
            coefficients, auxiliary = self.layout.split(row)
            result[i, :k] = result[:k, i] = X.times(coefficients)
            result[i, k:] = auxiliary[:, None]
        return result

    def of_classes(self, X: Design, densities: Array) -> Array:
        """The variances of ordered classes' probabilities, from the link's density at each cut."""
        p, f = self.layout.p, np.pad(densities, [(1, 1), (0, 0)])
        if self._by_row:
            Q = self(X)
            own, across, cuts = Q[0, 0], Q[1:, 0], Q[1:, 1:, 0]
        else:
            own = X.quadratic(self._blocks[0, 0])
            across, cuts = X.times(self._auxiliary[:, :p]), self._auxiliary[:, p:]
        across, cuts = np.pad(across, [(2, 1), (0, 0)]), np.pad(cuts, (2, 1))
        lower, upper, gap = f[:-1], f[1:], f[:-1] - f[1:]
        squares = f**2 * cuts.diagonal()[:, None]
        between = squares[:-1] + squares[1:] - 2 * lower * upper * cuts.diagonal(1)[:, None]
        return np.asarray(gap * (gap * own + 2 * np.diff(f * across, axis=0)) + between)

    def _row_by_row(self, covariance: Covariance, X: Design, result: Array) -> Array:
        """Beside several very large factors, each row takes a solution of its own."""
        if X.n_rows > _MOST_BY_ROW:
            raise DataError(
                f"Beside several factors this large, each row's interval takes a solution of its "
                f"own, and the limit is {_MOST_BY_ROW:,} rows. Ask for fewer, or use `predict`."
            )
        k, p, size = self.layout.k, self.layout.p, self.layout.size
        for row in range(X.n_rows):
            x = X.take(slice(row, row + 1)).transposed_times(np.ones((1, 1)))
            contrasts = np.eye(size, len(result), k - k * p)
            contrasts[: k * p] = np.kron(np.eye(k, len(result)), x.T)
            result[..., row] = contrasts.T @ (covariance @ contrasts)
        return result


def square(entries: dict[tuple[int, int], Array], m: int) -> Array:
    """The first m rows and columns of a family's curvature, as (m, m, n)."""
    result = np.zeros((m, m, len(entries[0, 0])))
    for (i, j), entry in entries.items():
        if i < m:
            result[i, j] = result[j, i] = entry
    return result


def slopes(
    function: Callable[[Family, Array], Array], family: Family, eta: Array, covariance: Array
) -> Array:
    """The function's derivative by each of the m predictors, on a new first axis.

    It is zero for a predictor that has no variance, where it counts for nothing.
    """
    k, result = len(eta), []
    for i in range(len(covariance)):
        step = _STEP * np.sqrt(np.maximum(covariance[i, i], 0))
        shift = np.outer(np.arange(len(covariance)) == i, step)
        above, below = (
            function(family.at(family.auxiliary + way[k:, 0]), eta + way[:k])
            for way in (shift, -shift)
        )
        result.append(np.where(step > 0, (above - below) / (2 * step), 0.0))
    return np.stack(result)
