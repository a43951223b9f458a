"""The loop that runs every method, keeps its trace and judges whether it has converged."""

from __future__ import annotations

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from cumulant.engine.objective import Objective, Point
from cumulant.support.progress import advance
from cumulant.support.types import Array

EPSILON = float(np.finfo(float).eps)
_MOST_TRACED = 20  # parameters


class Step(NamedTuple):
    """Where a method stands, with the Newton correction H^-1 g by the best curvature H it has."""

    point: Point
    size: float
    correction: Array
    magnitude: float  # the sum of H_jj x_j^2, which sets the level of rounding noise
    least_pivot: float = 1.0  # of H; zero if it had to be damped

    @property
    def decrement(self) -> float:
        """g'H^-1 g: twice the fall that the correction promises."""
        return float(self.point.gradient.dot(self.correction))


class TraceRow(NamedTuple):
    objective: float
    gradient_norm: float
    step: float
    passes: float
    seconds: float
    distance: float
    x: Array | None = None  # in a small model


def trace_table(trace: Sequence[TraceRow]) -> Any:
    import pandas as pd

    return pd.DataFrame(trace, columns=TraceRow._fields).drop(columns="x").rename_axis("iteration")


@dataclass(frozen=True)
class Solution:
    x: Array
    value: float
    converged: bool
    solver: str
    tolerance: float
    last: Step
    trace: list[TraceRow]


@dataclass(frozen=True, kw_only=True)
class Solver(ABC):
    """`tol` is the distance from the optimum, in standard errors, that counts as converged."""

    name: ClassVar[str]
    finishes: ClassVar[bool] = False  # takes its last Newton correction, which costs no pass
    anticipates: ClassVar[bool] = False  # stops once that correction should meet the tolerance

    tol: float = 1e-5
    max_iter: int = 200
    start: Sequence[float] | Mapping[str, float] | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if not isinstance(self.tol, (float, Real)) or not 0 <= self.tol < math.inf:
            raise ValueError(f"`tol` must be a number, zero or more, not {self.tol!r}.")
        require_count("max_iter", self.max_iter)

    def choose(self, objective: Any) -> Solver:
        """The solver to run on this objective. One that cannot serve it raises a ValueError."""
        return self

    @abstractmethod
    def steps(self, objective: Any, x: Array) -> Iterator[Step]:
        """The start, then each iterate, for as long as the method can improve.

        Newton's method takes any `Objective`. One that samples or scales needs a `Likelihood`.
        """


def require_count(name: str, value: object, least: int = 0) -> None:
    if not isinstance(value, (int, np.integer)) or isinstance(value, bool) or value < least:
        raise ValueError(f"`{name}` must be a whole number, {least} or more, not {value!r}.")


def require_positive(name: str, value: object) -> None:
    """None, which asks for the default, passes."""
    if value is not None and not (isinstance(value, Real) and 0 < float(value) < math.inf):
        raise ValueError(f"`{name}` must be a number above zero, not {value!r}.")


def minimise(
    solver: Solver,
    objective: Objective,
    start: Array,
    path: list[Array] | None = None,
    is_stuck: Callable[[Step], bool] = lambda step: False,
) -> Solution:
    """Each iterate is added to `path`, if one is given. A step that `is_stuck` is the last."""
    # Of least squares, users expect every digit.
    anticipates = solver.anticipates and objective.is_unbounded and not objective.is_quadratic
    solver = solver.choose(objective)
    if objective.l1_weights is not None and not solver.finishes:
        raise ValueError(
            f"The solver {solver.name!r} cannot give the exact zeros of a lasso or an elastic net. "
            "Use 'auto', 'newton' or 'irls'."
        )
    began, passes, trace = time.perf_counter(), objective.passes, list[TraceRow]()
    for step in solver.steps(objective, start):
        point, away = step.point, distance(objective, step)
        gradient_norm = math.sqrt(point.gradient.dot(point.gradient))
        seconds = time.perf_counter() - began
        used = objective.passes - passes
        own = point.x.copy() if len(point.x) <= _MOST_TRACED else None
        trace.append(TraceRow(point.value, gradient_norm, step.size, used, seconds, away, own))
        if path is not None:
            path.append(point.x)
        advance(f"Fitting: iteration {len(trace)}")
        share = _left_by_finish(len(point.x), trace) if anticipates else 1.0
        converged = share * away <= solver.tol
        if converged or len(trace) > solver.max_iter or is_stuck(step):
            break
    else:  # nothing improves on this point, which may be as near as rounding allows
        converged = distance(objective, step, leeway=1e4) <= solver.tol
    x, value = point.x, point.value
    if converged and solver.finishes:
        x, value = _finish(objective, step, is_swift=share < 0.1)
    return Solution(x, value, converged, solver.name, solver.tol, step, trace)


def distance(objective: Objective, step: Step, leeway: float = 1.0) -> float:
    """The Newton decrement in standard errors, less what rounding alone would give."""
    point = step.point
    noise = leeway * (4 * EPSILON) ** 2 * (step.magnitude + abs(point.value))
    decrement = step.decrement - noise
    if point.value == math.inf or not math.isfinite(decrement):
        return math.inf
    return math.sqrt(max(decrement, 0) / (objective.unit(point.value) or noise or 1))


def _left_by_finish(size: int, trace: list[TraceRow]) -> float:
    """A cautious guess at the share of the distance that the last correction will leave.

    It is the share that the step before left, times a margin. The margin is wider for few
    parameters, where one of them may bear all of the error, and after a step that did far better
    than the one before it, as the first with a fresh curvature does.
    """
    if len(trace) < 2 or trace[-1].step != 1:
        return 1.0
    before, now = trace[-2].distance, trace[-1].distance
    if not now < before < math.inf:
        return 1.0
    leapt = len(trace) > 2 and 4 * now * trace[-3].distance < before**2
    return min(max(4 if leapt else 2, 30 / math.sqrt(size)) * now / before, 1.0)


def _finish(objective: Objective, step: Step, is_swift: bool) -> tuple[Array, float]:
    point, x = step.point, step.point.x - step.correction
    fall = step.decrement / 2
    if is_swift or (objective.is_unbounded and fall <= 1e-6 * objective.unit(point.value)):
        return x, point.value - fall
    value = objective.evaluate(x).value
    is_no_worse = value <= point.value + fall + 1e-13 * step.magnitude
    return (x, value) if is_no_worse else (point.x, point.value)
