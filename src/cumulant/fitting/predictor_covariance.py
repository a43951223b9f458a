"""The covariance of each row's predictors, on which leverage, intervals and Firth's penalty rest.

An auxiliary parameter counts as one more predictor, so a row has m = k + n_auxiliary of them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from cumulant.design.base import Design
from cumulant.engine.layout import Layout, columns_of
from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting.covariance import Covariance
from cumulant.linalg.symmetric import Entries, Section
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_MOST_BY_ROW = 2000
_STEP = 1e-4  # of a numerical derivative, in standard errors, so that no scale matters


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

    def __call__(self, X: Design, designs: Sequence[Design | None] = ()) -> Array:
        """(m, m, n), given any `designs` of the auxiliary predictors."""
        k, m = self.layout.k, self.layout.n_predictors
        result, ones = np.empty((m, m, X.n_rows)), np.ones((1, X.n_rows))
        columns = [columns_of(Z, ones[0]) if Z else ones for Z in designs or [None] * (m - k)]
        if self._by_row:
            return self._row_by_row(self._by_row, X, columns, result)
        for (i, j), block in self._blocks.items():
            result[i, j] = result[j, i] = X.quadratic(block)
        if designs:
            places = [
                slice(at.start - self.layout.p, at.stop - self.layout.p)
                for at in self.layout.places
            ]
            for i, (Z, at) in enumerate(zip(columns, places, strict=True), 1):
                coefficients, auxiliary = np.split(self._auxiliary[at], [self.layout.p], axis=1)
                products = [X.times(coefficients)]
                products += [auxiliary[:, own] @ W for W, own in zip(columns, places, strict=True)]
                result[i] = result[:, i] = [(Z * each).sum(axis=0) for each in products]
            return result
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

    def _row_by_row(
        self, covariance: Covariance, X: Design, columns: list[Array], result: Array
    ) -> Array:
        """Beside several very large factors, each row takes a solution of its own."""
        if X.n_rows > _MOST_BY_ROW:
            raise DataError(
                f"Beside several factors this large, each row's interval takes a solution of its "
                f"own, and the limit is {_MOST_BY_ROW:,} rows. Ask for fewer, or use `predict`."
            )
        k, p, size = self.layout.k, self.layout.p, self.layout.size
        for row in range(X.n_rows):
            x = X.take(slice(row, row + 1)).transposed_times(np.ones((1, 1)))
            contrasts = np.zeros((size, len(result)))
            for j, (Z, at) in enumerate(zip(columns, self.layout.places, strict=True), k):
                contrasts[at, j] = Z[:, row]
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


def moved(family: Family, ways: Array) -> Family:
    """The family with `ways` added to its auxiliary predictors. Only in a `Composite` may that
    differ from row to row."""
    if isinstance(family, Composite):
        return family.moved(ways)
    return family.at(family.auxiliary + ways[:, 0])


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
        above, below = (function(moved(family, way[k:]), eta + way[:k]) for way in (shift, -shift))
        result.append(np.where(step > 0, (above - below) / (2 * step), 0.0))
    return np.stack(result)
