"""The method for so many coefficients that no square matrix is formed.

It is limited-memory BFGS, from the curvature's diagonal in centred columns. With absolute values in
the penalty it moves only coefficients that are or should be non-zero, and stops them at zero.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.proximal import least_slope, smooth_slope, towards
from cumulant.solvers.scales import Centred, centred_at
from cumulant.solvers.secants import Secants
from cumulant.support.types import Array

_RENEWALS = (12, 40, 400)  # the iterations at which the diagonal is computed again


@dataclass(frozen=True, kw_only=True)
class MatrixFree(Solver):
    name = "quasi_newton"
    finishes = True

    max_iter: int = 3000

    def steps(self, objective: Likelihood, x: Array) -> Iterator[Step]:
        point, size, l1_weights = objective.evaluate(x), 0.0, objective.l1_weights
        scales, secants = centred_at(objective, x), Secants(10)
        for count in range(1, self.max_iter + 2):
            magnitude = float(scales.diagonal @ point.x**2)
            if l1_weights is None:
                correction = secants.solve(point.gradient, _scaled(scales.solve, secants))
                step = Step(point, size, correction, magnitude)
            else:
                step = towards(
                    _target(point, l1_weights, scales, secants), point, l1_weights, size, magnitude
                )
            yield step
            if reached := backtrack(objective, step):
                secants.learn(*(_smooth(p, l1_weights) for p in (point, reached[0])))
                point, size = reached
            elif secants.pairs:
                secants.pairs.clear()
            else:
                return
            if count in _RENEWALS:
                scales = centred_at(objective, point.x)


def _scaled(inverse: Callable[[Array], Array], secants: Secants) -> Callable[[Array], Array]:
    """The inverse, times what makes it right for the last step."""
    if not secants.pairs:
        return inverse
    _, y, rho = secants.pairs[-1]
    scale = 1 / (rho * float(y @ inverse(y)))
    return lambda gradient: scale * inverse(gradient)


def _smooth(point: Point, l1_weights: Array | None) -> Point:
    return point if l1_weights is None else point._replace(gradient=smooth_slope(point, l1_weights))


def _target(point: Point, l1_weights: Array, scales: Centred, secants: Secants) -> Array:
    x, slope = point.x, smooth_slope(point, l1_weights)
    pull = least_slope(x, slope, l1_weights)
    moving, side = (x != 0) | (pull != 0) | (l1_weights == 0), np.where(x != 0, x, -pull)
    within = secants.among(moving)
    move = within.solve(pull, _scaled(lambda gradient: scales.solve(gradient, moving), within))
    bent = np.where((l1_weights > 0) & ((x - move) * side <= 0), 0.0, x - move)
    # Stopping coefficients at zero can spoil that step. One coefficient at a time never fails.
    plain = x - slope / scales.diagonal
    plain -= np.clip(plain, -l1_weights / scales.diagonal, l1_weights / scales.diagonal)

    def fall(z: Array) -> float:
        return float(slope @ (x - z) + l1_weights @ (abs(x) - abs(z)))

    return bent if fall(bent) > fall(plain) / 20 else plain
