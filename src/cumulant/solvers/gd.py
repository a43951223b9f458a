"""Batch gradient descent."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.driver import Step, require_positive
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.monitored import MonitoredSolver, Moves
from cumulant.solvers.scales import standardised
from cumulant.support.types import Array


@dataclass(frozen=True, kw_only=True)
class GD(MonitoredSolver):
    """Gradient descent on all rows, with a line search or else a fixed `rate`.

    It steps as if the columns were centred and scaled, so that a rate of 1 is about right for
    uncorrelated columns, whatever the family. With `standardize=False` it steps against the
    gradient of the mean loss, on the columns as they are.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.GD(rate=0.5)).converged
    True
    """

    name = "gd"

    max_iter: int = 10_000
    rate: float | None = None
    standardize: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive("rate", self.rate)
        if self.standardize not in (True, False):
            raise ValueError(f"`standardize` must be True or False, not {self.standardize!r}.")

    def moves(self, objective: Likelihood, point: Point) -> Moves:
        scales = standardised(objective, point.x)

        def steepest(gradient: Array) -> Array:
            if self.standardize:
                return scales.solve(gradient)
            return gradient / objective.totals.total_weight

        if self.rate is not None:
            yield from _at_a_fixed_rate(objective, point, steepest, self.rate)
            return
        rate = 1 / objective.size  # safe even if all the columns are alike
        while True:
            magnitude = float(scales.diagonal @ point.x**2)
            step = Step(point, rate, rate * steepest(point.gradient), magnitude)
            if not (reached := backtrack(objective, step)):
                # Rounding hides the fall, but two slopes still show where the bottom is.
                beyond = objective.evaluate(point.x - step.correction)
                here, there = (float(p.gradient @ step.correction) for p in (point, beyond))
                if not here > there:
                    return
                rate *= here / (here - there)
                step = step._replace(correction=rate * steepest(point.gradient))
                if not (reached := backtrack(objective, step)):
                    return
            before, (point, share) = point, reached
            yield point, rate * share
            rate = secant_rate(before, point, steepest) or 2 * rate * share


def secant_rate(before: Point, after: Point, steepest: Callable[[Array], Array]) -> float | None:
    """Barzilai and Borwein's (1988) guess at the best rate, from the change in the gradient."""
    s, y = after.x - before.x, after.gradient - before.gradient
    rate = float((s @ y) / (y @ steepest(y)))
    return rate if 0 < rate < math.inf else None


def _at_a_fixed_rate(
    objective: Likelihood, point: Point, steepest: Callable[[Array], Array], rate: float
) -> Moves:
    """It ends on leaving the domain, or on rising above the start: the rate is then too large."""
    ceiling = point.value
    while point.value <= ceiling:
        point = objective.evaluate(point.x - rate * steepest(point.gradient))
        if point.value == math.inf:
            return
        yield point, rate
