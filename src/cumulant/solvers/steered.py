"""The method for large data: exact gradients, steered by a cheap curvature.

The cheap curvature is a sample's, or an earlier iterate's, in single precision. BFGS updates
correct it as the gradients come, and it is renewed from all rows when progress is slow. It sets
the route only: the answer is where the exact gradient vanishes.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from cumulant.design.cholesky import Cholesky
from cumulant.engine.objective import Form, Objective, Point
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.newton import is_spent, newton_step, positive_factor
from cumulant.types import Array

ROUGH_PIVOT = 1e-4  # below this, single precision says little about a curvature
_PILOT_STEPS = 25


class Secants:
    """The BFGS corrections to an inverse curvature, from the latest steps."""

    def __init__(self, memory: int = 30) -> None:
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)

    def learn(self, before: Point, after: Point) -> None:
        s, y = after.x - before.x, after.gradient - before.gradient
        if s @ y > 0:
            self.pairs.append((s, y, 1 / float(s @ y)))

    def solve(self, gradient: Array, inverse: Callable[[Array], Array]) -> Array:
        q, alphas = gradient.copy(), []
        for s, y, rho in reversed(self.pairs):
            alphas.append(rho * (s @ q))
            q -= alphas[-1] * y
        r = inverse(q)
        for (s, y, rho), alpha in zip(self.pairs, reversed(alphas), strict=True):
            r += (alpha - rho * (y @ r)) * s
        return r


@dataclass(frozen=True, kw_only=True)
class Steered(Solver):
    name = "quasi_newton"
    finishes = True

    def steps(self, objective: Objective, x: Array) -> Iterator[Step]:
        if pilot := _pilot(objective, x):
            return _descend(objective, *pilot, self.tol)
        point = objective.evaluate(x, "expected", "pooled")
        return _descend(objective, point, *positive_factor(objective, point, "expected"), self.tol)


def _descend(
    objective: Objective, point: Point, factor: Cholesky, least_pivot: float, tol: float
) -> Iterator[Step]:
    cost = objective.rows.shape.gram_cost * objective.layout.k
    secants, size, age, before = Secants(), 0.0, 1, math.inf
    form: Form = "rough"
    while True:
        step = newton_step(point, size, factor, least_pivot)
        step = step._replace(correction=secants.solve(point.gradient, factor.solve))
        yield step
        decrement = float(point.gradient @ step.correction)
        goal = tol**2 * objective.unit(point.value)
        slow = _steps_left(before, decrement, goal) > 2 * cost + 4 or 0 < size < 1
        renew = least_pivot < ROUGH_PIVOT**2 or (slow and age >= cost / 2)
        if not age and is_spent(step):
            return
        found = backtrack(objective, step, "observed" if renew else None, form)
        if found is None:
            if not age:
                return
            found, renew = (objective.evaluate(point.x, "observed", form), 0.0), True
        secants.learn(point, found[0])
        (point, size), age, before = found, age + 1, decrement
        if renew:
            factor, least_pivot = positive_factor(objective, point, "observed")
            if form == "rough" and least_pivot < ROUGH_PIVOT:
                form, point = "exact", objective.evaluate(point.x, "observed")
                factor, least_pivot = positive_factor(objective, point, "observed")
            secants, age, before = Secants(), 0, math.inf


def _steps_left(before: float, now: float, goal: float) -> float:
    """How many more steps would reach the goal, at the rate of the last one."""
    if not 0 < now < before or goal <= 0:
        return math.inf
    return math.log(now / goal) / math.log(before / now)


def _pilot(objective: Objective, x: Array) -> tuple[Point, Cholesky, float] | None:
    """A start near the optimum and a curvature, from a sample of the rows, if one is fit to say."""
    sample = objective.sample
    if sample is None:
        return None
    pilot = replace(objective, rows=sample.rows, stride=sample.stride, sample=None)
    first = pilot.evaluate(x, "expected", "pooled")
    # The sample's optimum is about stride * size from ours, so it need not be found closely.
    close = 0.02 * sample.stride * objective.size * objective.unit(first.value)
    steps = _descend(pilot, first, *positive_factor(pilot, first, "expected"), 1.0)
    near = (
        s.point for s in islice(steps, _PILOT_STEPS) if s.point.gradient @ s.correction <= close
    )
    if (point := next(near, None)) is None:
        return None
    point = pilot.evaluate(point.x, "observed", "rough")
    assert point.hessian is not None
    factor = Cholesky(point.hessian, ROUGH_PIVOT)
    if not factor.is_definite:
        return None
    point = objective.evaluate(point.x - factor.solve(point.gradient))
    if point.value > first.value and point.value > objective.evaluate(x).value:
        return None
    return point, factor, factor.least_pivot
