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

import numpy as np

from cumulant.engine.likelihood import Likelihood, Tally
from cumulant.engine.objective import Point
from cumulant.engine.penalties import penalty_at
from cumulant.engine.rows import Rows
from cumulant.linalg.cholesky import Cholesky
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.newton import Factored, is_spent, step_model
from cumulant.solvers.proximal import Proximal
from cumulant.solvers.steering import FLOAT32_PIVOT, FLOAT32_RESOLUTION, Steering
from cumulant.support.types import Array

_PILOT_STEPS = 25
_SINGLE_REACH = 1e-2  # the distance, in standard errors, that single precision is trusted to
_FAR = 3e-4  # a decrement for each row, at which their curvatures have a few percent to move

StepModel = Factored | Proximal


@dataclass
class WarmStart:
    """Where the last descent ended. The next, under another penalty, goes on with no pass."""

    end: tuple[Likelihood, Point, StepModel] | None = None

    def resume(self, objective: Likelihood) -> tuple[Point, StepModel] | None:
        if self.end is None or not objective.penalties or len(self.end[1].x) != objective.size:
            return None
        (old, point, model), free = self.end, objective.free
        was, now = (
            penalty_at(o.penalties, objective.parameters(point.x)) for o in (old, objective)
        )
        gradient = point.gradient + (now[1] - was[1])[free]
        point = Point(point.x, point.value + now[0] - was[0], gradient)
        stiffer = (objective.penalty_diagonal - old.penalty_diagonal)[free]
        if isinstance(model, Proximal) and objective.l1_weights is not None and not stiffer.any():
            model.l1_weights = objective.l1_weights
            return point, model
        point = point._replace(hessian=model.matrix.plus_diagonal(stiffer))
        return point, step_model(objective, point, "expected")


@dataclass(frozen=True, kw_only=True)
class QuasiNewton(Solver):
    name = "quasi_newton"
    finishes = anticipates = True

    warm_start: WarmStart = field(default_factory=WarmStart, compare=False)

    def steps(self, objective: Likelihood, x: Array) -> Iterator[Step]:
        start, rate = self.warm_start.resume(objective), 0.0
        if (
            not start
            and (pilot := objective.rows.pilot)
            and (start := _pilot(objective, *pilot, x))
        ):
            rate = objective.size / pilot[0].shape.n_rows
        start = start or _cold(objective, x)
        for step, point, model in _descend(objective, *start, self.tol, rate):
            self.warm_start.end = objective, point, model
            yield step


def _cold(objective: Likelihood, x: Array) -> tuple[Point, StepModel]:
    first, layout = objective.first, objective.layout
    if first and not objective.penalties and np.array_equal(first.live, objective.free):
        sums = objective.sweep(x, "expected", lambda _, own: layout.summed(own))
        scale = sums[2].item() / objective.totals.total_weight
        if 0 < scale < math.inf and first.factor.is_definite:
            own = Factored(first.factor, first.factor.least_pivot, scale / first.mean_weight)
            return objective.point(x, sums[0], sums[1], None), own
    point = Steering(objective, "float32" if objective.gram is None else "pooled").evaluate(
        x, "expected"
    )
    model = step_model(objective, point, "expected")
    if objective.gram is None and model.is_delicate(point, FLOAT32_PIVOT, FLOAT32_RESOLUTION):
        point = objective.evaluate(x, "expected")
        model = step_model(objective, point, "expected")
    return point, model


def _descend(
    objective: Likelihood, point: Point, model: StepModel, tol: float, rate: float = 0.0
) -> Iterator[tuple[Step, Point, StepModel]]:
    """`rate`, if known, is the share of the decrement that a step by this model will leave."""
    steering, cost = _steering(objective, model), objective.curvature_cost
    size, age, before = 0.0, 1, math.inf
    while True:
        step = model.step(point, size)
        yield step, point, model
        decrement = step.decrement
        goal = tol**2 * objective.unit(point.value)
        slow = _steps_left(before, decrement, goal) > cost + 4 or 0 < size < 1
        if size == 1 and _is_far_and_closing(objective, point, before, decrement):
            slow = False  # a curvature taken here would soon be stale
        if rate:  # this near the optimum, two steps with all rows' curvature end the descent
            slow, rate = _steps_left(decrement / rate, decrement, goal) > cost + 2.5, 0.0
        renew = model.least_pivot < FLOAT32_PIVOT**2 or (slow and age >= cost / 2)
        if not age and is_spent(step):
            return
        reached = backtrack(steering, step, "observed" if renew else None)
        if reached is None:
            if not age:
                return
            reached, renew = (steering.evaluate(point.x, "observed"), 0.0), True
        model.learn(point, reached[0])
        (point, size), age, before = reached, age + 1, decrement
        if renew:
            model = step_model(objective, point, "observed")
            if steering.form == "float32" and model.is_delicate(
                point, FLOAT32_PIVOT, FLOAT32_RESOLUTION
            ):
                steering = steering._replace(form="exact")
                point = objective.evaluate(point.x, "observed")
                model = step_model(objective, point, "observed")
            age, before = 0, math.inf


def _steering(objective: Likelihood, model: StepModel) -> Steering:
    return Steering(
        objective,
        "float32",
        isinstance(model, Factored)
        and model.matrix.has_one_factor
        and objective.rows.shape.n_large == 1,
    )


def _is_far_and_closing(objective: Likelihood, point: Point, before: float, now: float) -> bool:
    """Whether the last step halved the distance, and the next will still end far away."""
    far = _FAR * objective.totals.nobs * objective.unit(point.value)
    return 0 < now < before / 4 and now * now / before > far


def _steps_left(before: float, now: float, goal: float) -> float:
    """How many more steps would reach the goal, at the rate of the last one."""
    if not 0 < now < before or goal <= 0:
        return math.inf
    return math.log(now / goal) / math.log(before / now)


def _pilot(
    objective: Likelihood, sample: Rows, stride: int, x: Array
) -> tuple[Point, StepModel] | None:
    """A start near the optimum and a curvature, from a sample of the rows, if one is fit to say."""
    pilot = replace(objective, rows=sample, tally=Tally())
    first, model = _cold(pilot, x)
    # The sample's optimum is about stride * size from ours, so it need not be reached closely.
    close, route = 0.02 * stride * objective.size, []
    for step, point, _ in islice(_descend(pilot, first, model, math.sqrt(close)), _PILOT_STEPS):
        route.append(point)
        if step.decrement <= close * objective.unit(first.value):
            break
    else:
        return None
    is_cheap = objective.curvature_cost < stride
    point = Steering(pilot, "float32" if is_cheap else "pooled").evaluate(point.x, "observed")
    objective.tally.passes += pilot.passes / stride
    assert point.hessian is not None
    factor = Cholesky(point.hessian, FLOAT32_PIVOT, FLOAT32_RESOLUTION)
    if not factor.is_definite:
        return None
    model = Factored(factor, factor.least_pivot)
    for before, after in pairwise([] if is_cheap else route):
        model.learn(before, after)  # pooling errs most along the route
    near = point.x - model.step(point, 0.0).correction
    is_dense = objective.rows.shape.row_size == objective.layout.p
    if is_dense and objective.family.is_softmax and objective.layout.k > 2:
        near = _in_single_precision(objective, model, near)
    point = _steering(objective, model).evaluate(near)
    if point.value > first.value and point.value > objective.evaluate(x).value:
        return None
    return point, model


def _in_single_precision(objective: Likelihood, model: Factored, x: Array) -> Array:
    """A nearer start, by steps that go on for as long as each cuts the distance to a quarter.

    With many classes a pass is all arithmetic, which takes half as long in single precision.
    """
    rough = replace(objective, rows=objective.rows.viewed(lambda b: replace(b, X=b.X.in_single())))
    point = rough.evaluate(x)
    step = model.step(point, 0.0)
    while point.value < math.inf:
        if step.decrement < _SINGLE_REACH**2 * objective.unit(point.value):
            return np.asarray(point.x - step.correction)
        reached = rough.evaluate(point.x - step.correction)
        if not (
            reached.value < math.inf and model.step(reached, 1.0).decrement < step.decrement / 16
        ):
            break
        model.learn(point, reached)
        point, step = reached, model.step(reached, 1.0)
    return point.x
