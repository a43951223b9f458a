"""A grid that moves to its best point and grows finer."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import product

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.solvers.driver import Solver, require_count
from cumulant.solvers.monitored import Moves
from cumulant.solvers.search import FINEST, Search, WhitenedObjective

MOST_POINTS = 20_000


@dataclass(frozen=True, kw_only=True)
class Grid(Search):
    """Tries every combination of `points` values of each parameter, then refines round the best.

    A grid of more than 20,000 combinations is refused.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.Grid(points=7)).converged
    True
    """

    name = "grid"

    points: int = 5

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("points", self.points, least=3)

    def choose(self, objective: Likelihood) -> Solver:
        points, size = int(self.points), objective.size
        if (count := points**size) > MOST_POINTS:
            total = f"{points}^{size}" + (f" = {count:,}" if count < 10**18 else "")
            fewer = "cm.Grid(points=3), " * (3**size <= MOST_POINTS)
            raise ValueError(
                f"A grid of {points} values for each of {size:,} parameters has {total} points, "
                f"each a pass over the rows; the limit is {MOST_POINTS:,}. Use {fewer}fewer terms "
                "or another solver."
            )
        return self

    def moves(self, objective: Likelihood, point: Point) -> Moves:
        whitened, width = WhitenedObjective(objective, point), 1.0
        offsets = np.array(list(product(np.linspace(-1, 1, self.points), repeat=objective.size)))
        while width > FINEST:
            centre = whitened.z
            for z in centre + width * offsets:
                whitened(z)
            yield whitened.best, width
            on_edge = np.abs(whitened.z - centre).max() > 0.999 * width
            width *= 1.5 if on_edge else min(0.5, 2 / (self.points - 1))
