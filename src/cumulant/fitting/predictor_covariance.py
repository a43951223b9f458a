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
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array

_STEP = 1e-4  # in standard errors, which frees a numerical derivative of every scale


class PredictorCovariance:
    def __init__(self, covariance: Covariance, layout: Layout) -> None:
        k, p, matrix = layout.k, layout.p, covariance.for_rows()
        self.layout = layout
        if k == 1:
            self._blocks = {(0, 0): matrix.select(np.arange(layout.size) < p)}
        else:
            blocks = matrix.dense()[: k * p, : k * p].reshape(k, p, k, p)
            self._blocks = {
                (i, j): Symmetric.of((blocks[i, :, j] + blocks[j, :, i]) / 2)
                for i in range(k)
                for j in range(i + 1)
            }
        self._auxiliary = (matrix @ np.eye(layout.size, layout.n_auxiliary, -k * p)).T

    def __call__(self, X: Design) -> Array:
        """(m, m, n)."""
        k, m = self.layout.k, self.layout.k + self.layout.n_auxiliary
        result = np.empty((m, m, X.n_rows))
        for (i, j), block in self._blocks.items():
            result[i, j] = result[j, i] = X.quadratic(block)
        for i, row in enumerate(self._auxiliary, k):
            coefficients, auxiliary = self.layout.split(row)
            result[i, :k] = result[:k, i] = X.times(coefficients)
            result[i, k:] = auxiliary[:, None]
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
