"""The base of methods that have no curvature, and so cannot tell how near the optimum they are.

The test of convergence needs the Newton correction. It is found here, beside the method, which
never sees it. The curvature is recomputed now and then, and always before convergence is judged.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.driver import Solver, Step, distance
from cumulant.solvers.newton import newton_step, positive_factor
from cumulant.solvers.scales import Centred, inverse_curvature, standardised
from cumulant.support.types import Array

Moves = Iterator[tuple[Point, float]]  # each iterate, with the size of the step to it
NearbyStep = Callable[[Point, float], Step]

_PATIENCE = 20  # the method's work between renewals, over the work of one


@dataclass(frozen=True, kw_only=True)
class MonitoredSolver(Solver):
    @abstractmethod
    def moves(self, objective: Likelihood, point: Point) -> Moves:
        """The iterates after this one, for as long as the method can improve."""

    def steps(self, objective: Likelihood, x: Array) -> Iterator[Step]:
        point, tally = objective.evaluate(x), objective.tally
        if point.value == math.inf or not objective.size:
            yield Step(point, 0.0, point.gradient, 0.0)
            return
        renew, cost = _by_matrix, objective.curvature_cost
        if objective.gram is None:
            renew, cost = partial(_by_products, standardised(objective, x)), 20
        step, nearby_step = renew(objective, point, 0.0)
        renewed = tally.passes
        yield step
        moves = self.moves(objective, point)
        for count, (point, size) in enumerate(moves, 1):
            step = nearby_step(point, size)
            is_last = count == self.max_iter or distance(objective, step) <= self.tol
            if is_last or tally.passes - renewed > _PATIENCE * cost:
                step, nearby_step = renew(objective, point, size)
                renewed = tally.passes
            yield step
        if tally.passes > renewed or step.size:
            yield renew(objective, step.point, 0.0)[0]


def _by_matrix(objective: Likelihood, point: Point, size: float) -> tuple[Step, NearbyStep]:
    """The step at this point by its own curvature, and a function that reuses it nearby."""
    curved = objective.evaluate(point.x, "observed")
    factor, least_pivot = positive_factor(objective, curved, "observed")

    def nearby_step(point: Point, size: float) -> Step:
        return newton_step(point, size, factor, least_pivot)

    return nearby_step(point, size), nearby_step


def _by_products(
    scales: Centred, objective: Likelihood, point: Point, size: float
) -> tuple[Step, NearbyStep]:
    """As `_by_matrix`, from products with the curvature, which is too large to form."""
    gradient = point.gradient
    correction = inverse_curvature(objective, point, scales, max_iter=100)(gradient)
    guess = float(gradient @ scales.solve(gradient))
    ratio = float(gradient @ correction) / guess if guess else 1.0
    if not ratio > 0:  # the curvature is not positive here
        correction, ratio = scales.solve(gradient), 1.0

    def nearby_step(point: Point, size: float) -> Step:
        magnitude = float(scales.diagonal @ point.x**2)
        return Step(point, size, ratio * scales.solve(point.gradient), magnitude)

    return nearby_step(point, size)._replace(correction=correction), nearby_step
