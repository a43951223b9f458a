"""Coordinates that free a method of the units of the columns, the response and the weights.

They come from the columns and the mean curvature of the model with no terms. They are fixed before
the first step, so a method that works in them learns nothing of the curvature as it goes.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from cumulant.design.cholesky import Cholesky
from cumulant.engine.objective import Objective
from cumulant.engine.rows import Block
from cumulant.types import Array


class Standardised:
    """Columns that are centred and scaled. It needs no square matrix."""

    def __init__(self, objective: Objective, x: Array) -> None:
        layout, self._free = objective.layout, objective.free
        self._layout, k = layout, layout.k
        entries = _mean_curvature(objective, x)
        own = np.array([entries.get((i, i), 0.0) for i in range(k + layout.n_auxiliary)])
        sums, squares = objective.rows.sum(_moments)
        diagonal = np.append(np.outer(own[:k], squares), own[k:] * objective.survey.total_weight)
        if objective.penalty is not None:
            precision = objective.penalty.precision
            diagonal += precision if precision.ndim == 1 else precision.diagonal()
        diagonal = np.where(diagonal > 0, diagonal, 1.0)
        self.diagonal = diagonal[self._free]
        self._centres = np.zeros((k, layout.p))
        self._variances = diagonal.copy()
        if layout.intercept:
            first, moves = layout.split(diagonal)[0][:, :1], layout.split(self._free)[0][:, :1]
            self._centres[:, 1:] = moves * np.outer(own[:k], sums[1:]) / first
            layout.split(self._variances)[0][:] -= first * self._centres**2
        self._variances = np.maximum(self._variances, 1e-12 * diagonal)

    def solve(self, gradient: Array) -> Array:
        """The steepest direction in these coordinates, as a change in the parameters."""
        change = np.zeros(len(self._free))
        change[self._free] = gradient
        coefficients = self._layout.split(change)[0]
        coefficients -= coefficients[:, :1] * self._centres
        change *= self._free / self._variances
        coefficients[:, :1] -= (coefficients * self._centres).sum(axis=1, keepdims=True)
        return np.asarray(change[self._free])


def uncorrelated(objective: Objective, x: Array) -> Cholesky:
    """Columns that are made uncorrelated too, by X'WX."""
    gram, weight = objective.gram, objective.survey.total_weight
    assert gram is not None
    sums = objective.rows.sum(_moments)[0] if objective.layout.n_auxiliary else np.empty(0)
    matrix = objective.layout.assemble(
        {place: np.array([mean * weight]) for place, mean in _mean_curvature(objective, x).items()},
        lambda total: gram * (total[0] / weight),
        lambda total: sums * (total[0] / weight),
    )
    matrix = matrix.plus_diagonal(np.where(matrix.diag() > 0, 1e-9 * matrix.diag(), 1.0))
    if objective.penalty is not None:
        matrix = objective.penalty.added_to(matrix)
    return Cholesky(matrix.select(objective.free))


def _moments(block: Block) -> tuple[Array, Array]:
    weights = block.weigh(np.ones(len(block)))
    return block.X.transposed_times(weights[None])[0], block.X.squares(weights)


def _mean_curvature(objective: Objective, x: Array) -> dict[tuple[int, int], float]:
    """The rows' mean second derivatives, where every row has the same predictor."""
    k = objective.layout.k
    family = objective.family.at(objective.layout.split(objective.parameters(x))[1])
    level = family.start(objective.survey.means)[:k]

    def totals(block: Block) -> list[dict[tuple[int, int], Any]]:
        row = family.derivatives(block.y, np.outer(level, np.ones(len(block))), "expected")
        return [{place: block.weigh(entry).sum() for place, entry in row.curvature.items()}]

    blocks = objective.rows.sum(totals)
    objective.tally.passes += 1
    sums = {place: sum(block[place] for block in blocks) for place in blocks[0]}
    weight = objective.survey.total_weight
    return {(i, j): (abs(s) if i == j else s) / weight for (i, j), s in sums.items()}
