"""Nelder and Mead's (1965) simplex, by SciPy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.monitored import Moves
from cumulant.solvers.search import FINEST, Search, WhitenedObjective, is_level


@dataclass(frozen=True, kw_only=True)
class NelderMead(Search):
    """A simplex that reflects, stretches and shrinks its way downhill, with no derivatives.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.NelderMead(tol=1e-3)).converged
    True
    """

    name = "nelder_mead"

    max_iter: int = 20_000

    def moves(self, objective: Likelihood, point: Point) -> Moves:
        from scipy.optimize import minimize

        whitened, size, width = WhitenedObjective(objective, point), objective.size, 0.5
        options = {"adaptive": size > 2, "xatol": 0, "fatol": 0}
        while width > FINEST:  # a simplex may collapse short of the minimum, and then starts anew
            centre = whitened.z
            simplex = centre + width * np.eye(size + 1, size)
            for _ in range(200 * size):
                simplex, values = minimize(
                    whitened,
                    centre,
                    method="Nelder-Mead",
                    callback=_stop,
                    options={**options, "initial_simplex": simplex},
                ).final_simplex
                yield whitened.best, float(np.ptp(simplex, axis=0).max())
                if is_level(values):
                    break
            width = float(np.abs(whitened.z - centre).max()) / 2


def _stop(intermediate_result: object) -> None:
    raise StopIteration
