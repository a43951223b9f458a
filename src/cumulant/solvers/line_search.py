"""Backtracking to a point that is valid and better."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from cumulant.engine.objective import Point
from cumulant.families.base import Curvature
from cumulant.solvers.driver import Step
from cumulant.support.types import Array

# A step must earn this share of the fall that its slope promises. A smaller share would let it
# overshoot on to a plateau.
_SUFFICIENT = 0.1


class Function(Protocol):
    """The part of an objective that the line search uses."""

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point: ...


def backtrack(
    objective: Function, step: Step, curvature: Curvature = None
) -> tuple[Point, float] | None:
    """The point reached along the step's correction and the share of it taken, if any is better."""
    point, correction, slope, size = step.point, step.correction, -step.decrement, 1.0
    noise = 1e-13 * (abs(point.value) + step.magnitude)
    while slope < 0 and np.count_nonzero((x := point.x - size * correction) != point.x):
        trial = objective.evaluate(x, curvature if size == 1 else None)
        rise = trial.value - point.value
        # Near the optimum the fall is lost in rounding, but the slope still shows it.
        if rise <= _SUFFICIENT * size * slope or (
            rise <= noise
            and -slope <= 1e3 * noise
            and abs(trial.gradient @ correction) <= -0.9 * slope
        ):
            if curvature and trial.hessian is None:
                trial = objective.evaluate(x, curvature)
            return trial, size
        if not (trial.value == np.inf or noise * 1e-4 < -size * slope < np.inf):
            break
        size /= 2 if size > 1e-2 else 16
    return None
