"""Coordinates that free a method of the units of the columns, the response and the weights."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.moments import column_means
from cumulant.engine.objective import Point
from cumulant.engine.penalties import penalised
from cumulant.engine.rows import Block
from cumulant.linalg.cholesky import Cholesky
from cumulant.support.types import Array


class Centred:
    """The curvature that the columns would have if, once centred, they were uncorrelated.

    It needs no square matrix: only each parameter's curvature with itself and with its intercept.
    """

    def __init__(self, objective: Likelihood, diagonal: Array, totals: Array) -> None:
        layout, free = self._layout, self._free = objective.layout, objective.free
        diagonal = np.where(diagonal > 0, diagonal, 1.0)
        self.diagonal, self._centres = diagonal[free], np.zeros((layout.k, layout.p))
        variances = diagonal.copy()
        if layout.intercept:
            first, moves = layout.split(diagonal)[0][:, :1], layout.split(free)[0][:, :1]
            self._centres[:, 1:] = moves * layout.split(totals)[0][:, 1:] / first
            layout.split(variances)[0][:] -= first * self._centres**2
        self._reciprocals = free / np.maximum(variances, 1e-12 * diagonal)

    def solve(self, gradient: Array, moving: Array | None = None) -> Array:
        """The inverse times the gradient, for the free parameters or for those `moving`."""
        change, reciprocals = np.zeros(len(self._free)), self._reciprocals
        change[self._free] = gradient
        if moving is not None:
            reciprocals = reciprocals.copy()
            reciprocals[self._free] *= moving
        coefficients = self._layout.split(change)[0]
        coefficients -= coefficients[:, :1] * self._centres
        change *= reciprocals
        coefficients[:, 0] -= np.einsum("ij,ij->i", coefficients, self._centres)
        return np.asarray(change[self._free])


def centred_at(objective: Likelihood, x: Array) -> Centred:
    """By the expected curvature at this point."""
    layout = objective.layout
    coefficients = layout.split(objective.parameters(x))[0]
    if (
        objective.totals.largest_offset
        or coefficients[:, layout.intercept :].any()
        or layout.widths
    ):
        return Centred(objective, *objective.diagonal(x))
    # Every row has the same predictors, so the columns' own sums will do.
    return _pooled(objective, x, coefficients[:, 0] * layout.intercept)


def standardised(objective: Likelihood, x: Array) -> Centred:
    """By the mean curvature of the model with no terms, so that a method learns nothing from it."""
    return _pooled(objective, x)


def _pooled(objective: Likelihood, x: Array, level: Array | None = None) -> Centred:
    layout, weight = objective.layout, objective.totals.total_weight
    k, own = layout.k, _total_curvature(objective, x, level).diagonal()
    totals, diagonal = (
        np.append(np.outer(own[:k], means), own[k:])
        for means in column_means(objective.rows, weight)
    )
    return Centred(objective, diagonal + objective.penalty_diagonal, totals)


def uncorrelated(objective: Likelihood, x: Array) -> Cholesky | Centred:
    """As `standardised`, with the columns made uncorrelated too if X'WX has been formed."""
    gram, weight = objective.gram, objective.totals.total_weight
    if gram is None:
        return standardised(objective, x)
    means = column_means(objective.rows, weight)[0]
    matrix = objective.layout.pooled(gram * (1 / weight), means, _total_curvature(objective, x))
    matrix = matrix.plus_diagonal(np.where(matrix.diag() > 0, 1e-9 * matrix.diag(), 1.0))
    return Cholesky(penalised(matrix, objective.penalties).select(objective.free))


def inverse_curvature(
    objective: Likelihood, point: Point, scales: Centred, max_iter: int
) -> Callable[[Array], Array]:
    """v -> H^-1 v to about two digits: conjugate gradients, on differences of the gradient."""
    from scipy.sparse.linalg import LinearOperator, cg

    reach = 1e-6 * math.sqrt(objective.unit(point.value) * objective.totals.nobs)

    def curvature_times(v: Array) -> Array:
        h = reach / (math.sqrt(scales.diagonal @ v**2) or 1.0)
        return np.asarray((objective.evaluate(point.x + h * v).gradient - point.gradient) / h)

    shape = objective.size, objective.size
    curvature, guide = (
        LinearOperator(shape, f, dtype=float) for f in (curvature_times, scales.solve)
    )
    return lambda v: np.asarray(cg(curvature, v, rtol=1e-2, maxiter=max_iter, M=guide)[0])


def _total_curvature(objective: Likelihood, x: Array, level: Array | None = None) -> Array:
    """The sums of the rows' second derivatives, where every row has these predictors: by default,
    those of the model with no terms."""
    layout = objective.layout
    family = objective.family.at(layout.split(objective.parameters(x))[1])
    shared = family.start(objective.totals.means)[: layout.k] if level is None else level

    def totals(block: Block) -> Array:
        row = family.derivatives(block.y, np.outer(shared, np.ones(len(block))), "expected")
        return layout.summed({place: block.weigh(entry) for place, entry in row.curvature.items()})

    sums = objective.rows.sum(totals)
    objective.tally.passes += 1
    np.fill_diagonal(sums, np.abs(sums.diagonal()))
    return sums
