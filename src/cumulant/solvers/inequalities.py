"""Newton's method under linear inequalities. Each step is the exact minimum of the quadratic model
among the points that meet them, found by non-negative least squares (Lawson and Hanson, 1974)."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import units
from cumulant.engine.objective import Objective, Point
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.newton import is_spent, newton_step, positive_factor
from cumulant.support.types import Array


class Region(NamedTuple):
    """The points x for which A x[used] >= c."""

    used: Array
    A: Array
    c: Array

    def slack(self, x: Array) -> Array:
        return np.asarray(self.A @ x[self.used] - self.c)

    def step(self, objective: Objective, point: Point, size: float) -> tuple[Step, Array]:
        """The constrained Newton step, and the inequalities' Lagrange multipliers. Those are NaN if
        no point meets them all."""
        from scipy.optimize import nnls

        factor, least_pivot = positive_factor(objective, point, "observed")
        step = newton_step(point, size, factor, least_pivot)
        short = -self.slack(point.x - step.correction)
        if not (short > 0).any():
            return step, np.zeros(len(short))
        # In coordinates where the curvature is the identity, this is a least-distance problem.
        moves = factor.solve(units(self.used))
        scales = np.sqrt(moves[self.used].diagonal())
        variances, axes = np.linalg.eigh(moves[self.used] / np.outer(scales, scales))
        G = (self.A * scales) @ (axes * np.sqrt(variances.clip(0)))
        lengths = np.linalg.norm(G, axis=1).clip(1e-300)
        furthest = (short / lengths).max()
        E = np.vstack([G.T, short / furthest]) / lengths
        shares = nnls(E, np.eye(len(E))[-1], maxiter=100 * len(E) + len(short))[0]
        left = 1 - E[-1] @ shares
        multipliers = shares * furthest / lengths / (left if left > 1e-13 else np.nan)
        correction = step.correction - moves @ (self.A.T @ multipliers)
        # Rounding is cleared from the inequalities that bind.
        binds = multipliers > 0
        error = np.linalg.lstsq(self.A[binds], self.slack(point.x - correction)[binds], 1e-7)[0]
        correction[self.used] += error
        return step._replace(correction=correction), multipliers


@dataclass(frozen=True, kw_only=True)
class ConstrainedNewton(Solver):
    """It starts inside the region, and stays there."""

    name, finishes = "newton", True
    region: Region

    def steps(self, objective: Objective, x: Array) -> Iterator[Step]:
        point, size = objective.evaluate(x, "observed"), 0.0
        while True:
            yield (step := self.region.step(objective, point, size)[0])
            if is_spent(step) or not (reached := backtrack(objective, step, "observed")):
                return
            point, size = reached
