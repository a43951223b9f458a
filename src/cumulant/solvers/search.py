"""What the methods that use no derivatives share: they see values, and nothing else."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.driver import Solver
from cumulant.solvers.monitored import MonitoredSolver
from cumulant.solvers.scales import uncorrelated
from cumulant.support.types import Array

MOST_PARAMETERS = 40
FINEST = 1e-13  # a width below this is lost in rounding


@dataclass(frozen=True, kw_only=True)
class Search(MonitoredSolver):
    tol: float = 1e-4  # values alone locate a minimum to only half their digits

    def choose(self, objective: Likelihood) -> Solver:
        if objective.size > MOST_PARAMETERS:
            raise ValueError(
                f"The solver {self.name!r} uses no derivatives, so it can search for at most "
                f"{MOST_PARAMETERS} parameters, and this model has {objective.size:,}. Use 'lbfgs' "
                "or 'auto'."
            )
        import scipy.optimize  # noqa: F401  (before the trace's clock starts)

        return self


class WhitenedObjective:
    """The objective as a function of z, which is zero at the start. It keeps the best point seen.

    The axes are uncorrelated, and a unit along one moves the rows by about their own spread.
    """

    def __init__(self, objective: Likelihood, start: Point, remembered: int = 256) -> None:
        scales = uncorrelated(objective, start.x)
        inverse = np.array([scales.solve(unit) for unit in np.eye(objective.size)])
        spread = np.sqrt(inverse.diagonal())
        spread[spread == 0] = 1.0
        values, vectors = np.linalg.eigh(inverse / np.outer(spread, spread))
        reach = math.sqrt(objective.unit(start.value) * objective.totals.nobs)
        root = vectors * np.sqrt(np.maximum(values, 1e-14)) @ vectors.T
        self._objective, self._origin, self._axes = objective, start.x, reach * spread * root
        self.best, self.z = start, np.zeros(objective.size)
        # SciPy is run an iteration at a time, and asks again for the values that it had.
        self._value = lru_cache(int(remembered))(self._evaluate)

    def __call__(self, z: Array) -> float:
        return self._value(z.tobytes())

    def _evaluate(self, key: bytes) -> float:
        z = np.frombuffer(key)
        point = self._objective.evaluate(self._origin + z @ self._axes)
        if point.value < self.best.value:
            self.best, self.z = point, z
        return point.value


def is_level(values: Array) -> bool:
    """Whether the values differ by no more than rounding."""
    return bool(np.ptp(values) <= 1e-15 * np.abs(values).min())
