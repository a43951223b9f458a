"""Differential evolution (Storn and Price, 1997), a genetic method, by SciPy."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.driver import require_count
from cumulant.solvers.monitored import Moves
from cumulant.solvers.search import FINEST, Search, WhitenedObjective, is_level

_BOUND = 1024.0  # SciPy needs one; a power of two lets it rescale the members without rounding


@dataclass(frozen=True, kw_only=True)
class Evolution(Search):
    """A population that mutates, crosses and keeps its fittest. An iteration is one generation.

    The default `population` has eight members for each parameter, and at least 16.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.Evolution(population=20, seed=1)).converged
    True
    """

    name = "evolution"

    max_iter: int = 1000
    population: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("seed", self.seed)
        if self.population is not None:
            require_count("population", self.population, least=5)

    def moves(self, objective: Likelihood, point: Point) -> Moves:
        from scipy.optimize import differential_evolution

        size, width, rng = objective.size, 1.0, np.random.default_rng(self.seed)
        count = self.population or max(16, 8 * size)
        whitened = WhitenedObjective(objective, point, remembered=3 * count)
        while width > FINEST:  # a population may become all alike too soon, and then starts anew
            centre = whitened.z
            members = np.vstack([centre, centre + width * rng.uniform(-1, 1, (count - 1, size))])
            while True:
                result = differential_evolution(
                    whitened,
                    [(-_BOUND, _BOUND)] * size,
                    init=members,
                    maxiter=1,
                    mutation=(0.4, 0.9),
                    recombination=0.9,
                    polish=False,
                    seed=rng,
                )
                members = result.population
                spread = float(np.ptp(members, axis=0).max())
                yield whitened.best, spread
                if is_level(result.population_energies) or spread < 1e-6 * width:
                    break
            width = float(np.abs(whitened.z - centre).max()) / 2
