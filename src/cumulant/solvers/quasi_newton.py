"""The method for large data: exact gradients, steered by a cheap curvature.

The cheap curvature is a sample's, or an earlier iterate's, in single precision. BFGS updates
correct it as the gradients come, and it is renewed from all rows when progress is slow. It sets
the route only: the answer is where the exact gradient vanishes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

from cumulant.engine.objective import Form, Objective, Point, Quadratic, Sample
from cumulant.linalg.cholesky import Cholesky
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.newton import Factored, is_spent, step_model
from cumulant.solvers.proximal import Proximal
from cumulant.support.types import Array

ROUGH_PIVOT, ROUGH_RESOLUTION = 1e-4, 1e-5  # below these, single precision misjudges a curvature
_PILOT_STEPS = 25
_FAR = 3e-4  # a decrement for each row, at which their curvatures have a few percent to move

StepModel = Factored | Proximal


@dataclass
class WarmStart:
    """Where the last descent ended. The next, under another penalty, goes on with no pass."""

    end: tuple[Quadratic | None, Point, StepModel] | None = None

    def resume(self, objective: Objective) -> tuple[Point, StepModel] | None:
        if self.end is None or self.end[0] is None or objective.penalty is None:
            return None
        (old, point, guide), new, free = self.end, objective.penalty, objective.free
        assert old is not None
        if len(point.x) != objective.size:
            return None
        was, now = (p.value_and_gradient(objective.parameters(point.x)) for p in (old, new))
        point = Point(
            point.x, point.value + now[0] - was[0], point.gradient + (now[1] - was[1])[free]
        )
        stiffer = (new.precision - old.precision)[free]
        if isinstance(guide, Proximal) and objective.l1_weights is not None and not stiffer.any():
            guide.l1_weights = objective.l1_weights
            return point, guide
        point = point._replace(hessian=guide.matrix.plus_diagonal(stiffer))
        return point, step_model(objective, point, "expected")


@dataclass(frozen=True, kw_only=True)
class QuasiNewton(Solver):
    name = "quasi_newton"
    finishes = anticipates = True

    trail: WarmStart = field(default_factory=WarmStart, compare=False)

    def steps(self, objective: Objective, x: Array) -> Iterator[Step]:
        start, rate = self.trail.resume(objective), 0.0
        if not start and objective.sample and (start := _pilot(objective, objective.sample, x)):
            rate = objective.size / objective.sample.rows.shape.n_rows
        start = start or _cold(objective, x)
        for step, point, guide in _descend(objective, *start, self.tol, rate):
            self.trail.end = objective.penalty, point, guide
            yield step


def _cold(objective: Objective, x: Array) -> tuple[Point, StepModel]:
    point = objective.evaluate(x, "expected", "rough" if objective.gram is None else "pooled")
    guide = step_model(objective, point, "expected")
    if objective.gram is None and guide.is_delicate(point, ROUGH_PIVOT, ROUGH_RESOLUTION):
        point = objective.evaluate(x, "expected")
        guide = step_model(objective, point, "expected")
    return point, guide


def _descend(
    objective: Objective, point: Point, guide: StepModel, tol: float, rate: float = 0.0
) -> Iterator[tuple[Step, Point, StepModel]]:
    """`rate`, if known, is the share of the decrement that a step by this guide will leave."""
    objective, cost = _for_guide(objective, guide), objective.curvature_cost
    size, age, before = 0.0, 1, math.inf
    form: Form = "rough"
    while True:
        step = guide.step(point, size)
        yield step, point, guide
        decrement = step.decrement
        goal = tol**2 * objective.unit(point.value)
        slow = _steps_left(before, decrement, goal) > cost + 4 or 0 < size < 1
        if size == 1 and _is_far_and_closing(objective, point, before, decrement):
            slow = False  # a curvature taken here would soon be stale
        if rate:  # this near the optimum, two steps with all rows' curvature end the descent
            slow, rate = _steps_left(decrement / rate, decrement, goal) > cost + 2.5, 0.0
        renew = guide.least_pivot < ROUGH_PIVOT**2 or (slow and age >= cost / 2)
        if not age and is_spent(step):
            return
        found = backtrack(objective, step, "observed" if renew else None, form)
        if found is None:
            if not age:
                return
            found, renew = (objective.evaluate(point.x, "observed", form), 0.0), True
        guide.learn(point, found[0])
        (point, size), age, before = found, age + 1, decrement
        if renew:
            guide = step_model(objective, point, "observed")
            if form == "rough" and guide.is_delicate(point, ROUGH_PIVOT, ROUGH_RESOLUTION):
                form, point = "exact", objective.evaluate(point.x, "observed")
                guide = step_model(objective, point, "observed")
            age, before = 0, math.inf


def _for_guide(objective: Objective, guide: StepModel) -> Objective:
    """Rare levels' curvatures change the most, and theirs are the cheapest to keep up with."""
    follows = isinstance(guide, Factored) and not guide.matrix.is_dense
    return replace(objective, follows_inner=follows)


def _is_far_and_closing(objective: Objective, point: Point, before: float, now: float) -> bool:
    """Whether the last step halved the distance, and the next will still end far away."""
    far = _FAR * objective.totals.nobs * objective.unit(point.value)
    return 0 < now < before / 4 and now * now / before > far


def _steps_left(before: float, now: float, goal: float) -> float:
    """How many more steps would reach the goal, at the rate of the last one."""
    if not 0 < now < before or goal <= 0:
        return math.inf
    return math.log(now / goal) / math.log(before / now)


def _pilot(objective: Objective, sample: Sample, x: Array) -> tuple[Point, StepModel] | None:
    """A start near the optimum and a curvature, from a sample of the rows, if one is fit to say."""
    pilot = replace(objective, rows=sample.rows, stride=sample.stride, sample=None)
    first, guide = _cold(pilot, x)
    # The sample's optimum is about stride * size from ours, so it need not be found closely.
    close, route = 0.02 * sample.stride * objective.size, []
    for step, point, _ in islice(_descend(pilot, first, guide, math.sqrt(close)), _PILOT_STEPS):
        route.append(point)
        if step.decrement <= close * objective.unit(first.value):
            break
    else:
        return None
    is_cheap = objective.curvature_cost < sample.stride
    point = pilot.evaluate(point.x, "observed", "rough" if is_cheap else "pooled")
    assert point.hessian is not None
    factor = Cholesky(point.hessian, ROUGH_PIVOT, ROUGH_RESOLUTION)
    if not factor.is_definite:
        return None
    guide = Factored(factor, factor.least_pivot)
    for before, after in pairwise([] if is_cheap else route):
        guide.learn(before, after)  # pooling errs most along the route
    point = _for_guide(objective, guide).evaluate(point.x - guide.step(point, 0.0).correction)
    if point.value > first.value and point.value > objective.evaluate(x).value:
        return None
    return point, guide
