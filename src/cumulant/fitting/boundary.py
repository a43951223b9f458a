"""A maximum on the edge of the valid means, such as a log-binomial probability of 1.

A line search stalls against that edge. A barrier keeps the rows off it and is then lowered, which
leads to the true maximum, whether it is on the edge or only near it (Fiacco and McCormick, 1968).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from cumulant.engine.layout import RowLoss
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Block
from cumulant.families.base import Curvature, Derivatives
from cumulant.families.links import log1mexp
from cumulant.solvers.driver import Solution, Solver, minimise
from cumulant.solvers.newton import Newton
from cumulant.support.types import Array

_HEIGHTS = (1e-2, 1e-4, 1e-6, 1e-8, 1e-10)


def slack(objective: Likelihood, x: Array) -> tuple[float, float]:
    """The rows' least distance from the edge of the predictor's domain, and their mean one."""
    low, high = objective.family.domain
    coefficients = objective.layout.split(objective.parameters(x))[0]

    def distances(block: Block) -> tuple[list[float], float]:
        eta = block.predictor(coefficients)[0]
        room = np.minimum(eta - low, high - eta)
        live = True if block.idle is None else ~block.idle
        return [room.min(initial=np.inf, where=live)], block.weigh(room).sum()

    least, total = objective.rows.sum(distances)
    return min(least), total / objective.totals.total_weight


def is_near_edge(objective: Likelihood, x: Array, start: Array) -> bool:
    """Whether some row is far nearer to the edge than the rows are on average, at x or else at
    the start, since at x they may all have gone to the edge."""
    if objective.is_unbounded:
        return False
    least, mean = slack(objective, x)
    return least < 1e-4 * max(mean, slack(objective, start)[1])


def follow_barrier(
    objective: Likelihood, start: Array, solver: Solver | None = None
) -> tuple[Solution, bool] | None:
    """The maximum, and whether it is on the edge; None if the barrier did not lead to it.

    It is on the edge if the nearest row keeps closing on the edge as the barrier is lowered.
    """
    totals, reach = objective.totals, slack(objective, start)[1]
    unit = objective.unit(objective.evaluate(start).value) * totals.nobs / totals.total_weight
    solutions: list[Solution] = []
    for height in _HEIGHTS:
        barrier = _Barrier(objective.family, *objective.family.domain, height * unit, reach)
        solver = replace(solver or Newton(), tol=1e-2 * math.sqrt(height))
        solution = minimise(solver, replace(objective, loss=barrier), start)
        if not solution.converged and solutions[2:]:
            break  # rounding has set in
        solutions.append(solution)
        start = solution.x
    if not solutions[-1].converged:
        return None
    before, after = (slack(objective, solution.x)[0] for solution in solutions[-2:])
    trace = [row for solution in solutions for row in solution.trace]
    last = replace(solutions[-1], value=objective.evaluate(start).value, trace=trace)
    return last, after < before / 2


@dataclass(frozen=True)
class _Barrier:
    """Adds -height * log(1 - exp(-s / reach)) for a row at a distance s from an edge.

    That is a log barrier near the edge and nothing far from it, so it pushes no row to infinity.
    """

    base: RowLoss
    low: float
    high: float
    height: float
    reach: float

    def at(self, auxiliary: Array) -> _Barrier:
        return replace(self, base=self.base.at(auxiliary))

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        loss, slope, entries = self.base.derivatives(y, eta, curvature)
        for edge, side in (self.low, 1), (self.high, -1):
            if math.isfinite(edge):
                s = side * (eta[0] - edge) / self.reach
                push = 1 / np.expm1(s)
                loss = loss - self.height * log1mexp(-s)
                slope[0] -= self.height * side * push / self.reach
                if curvature:
                    entries[0, 0] = entries[0, 0] + self.height * push * (1 + push) / self.reach**2
        return Derivatives(loss, slope, entries)
