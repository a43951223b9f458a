"""A likelihood with no maximum, in a family that cannot say which rows may be fitted perfectly.

A convex loss has no minimum if it never rises along some direction (Rockafellar, 1970, section 27).
The solver has then gone far that way, and the curvature there has all but vanished.
"""

from __future__ import annotations

from cumulant.engine.likelihood import Likelihood
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import Cholesky
from cumulant.support.types import Array


def is_receding(objective: Likelihood, x: Array) -> bool:
    """Whether the loss fails to rise beyond x, along the part of the move from the start in which
    the curvature has vanished."""
    start = find_start(objective)
    point, first = objective.evaluate(x, "expected"), objective.evaluate(start, "expected").hessian
    assert point.hessian is not None
    assert first is not None
    if not Cholesky(point.hessian, 1e-13).is_definite:
        return True
    level = point.value + 1e-12 * (abs(point.value) + objective.unit(point.value))
    for share in 1e-3, 1e-6, 1e-9:  # of the first curvature, below which a direction is flat
        flat, factor = x - start, Cholesky(point.hessian + first * share)
        for _ in range(6):  # inverse iteration, which shrinks all that is not flat
            flat = factor.solve(first @ flat * share)
        if flat @ (first @ flat) < 1e-2 * objective.totals.least_weight:
            break
        if objective.evaluate(x + flat / 2).value <= level:
            return True
    return False
