"""The limited-memory BFGS method (Liu and Nocedal, 1989).

SciPy's stops at the first point outside the domain, so this one uses the shared line search.
"""

from __future__ import annotations

from dataclasses import dataclass

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.driver import Step, require_count
from cumulant.solvers.gd import secant_rate
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.monitored import MonitoredSolver, Moves
from cumulant.solvers.scales import standardised
from cumulant.solvers.secants import Secants
from cumulant.support.types import Array


@dataclass(frozen=True, kw_only=True)
class LBFGS(MonitoredSolver):
    """Gradient steps, bent by the curvature that the last `memory` steps have shown.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.LBFGS(memory=5)).converged
    True
    """

    name = "lbfgs"

    max_iter: int = 2000
    memory: int = 20

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("memory", self.memory, least=1)

    def moves(self, objective: Likelihood, point: Point) -> Moves:
        scales, secants = standardised(objective, point.x), Secants(int(self.memory))
        rate = 1 / objective.size

        def inverse(gradient: Array) -> Array:
            return rate * scales.solve(gradient)

        while True:
            magnitude = float(scales.diagonal @ point.x**2)
            step = Step(point, 1.0, secants.solve(point.gradient, inverse), magnitude)
            if reached := backtrack(objective, step):
                yield reached
                before, (point, share) = point, reached
                secants.learn(before, point)
                if better := secant_rate(before, point, scales.solve):
                    rate = better
                else:  # the curvature is not positive here, so what was learnt does not hold
                    rate *= 2 * share
                    secants.pairs.clear()
            elif secants.pairs:
                secants.pairs.clear()
            else:
                return
