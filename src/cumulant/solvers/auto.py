"""The choice of a method by the shape of the problem."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cumulant.engine.objective import Objective
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.newton import ClosedForm, Newton
from cumulant.solvers.steered import Steered
from cumulant.types import Array

_LARGE = 300_000  # numbers read in a pass, above which a pass costs more than the calls around it


@dataclass(frozen=True, kw_only=True)
class Auto(Solver):
    """The closed form if there is one, Newton on small data, and a quasi-Newton method on large.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.Auto(tol=1e-8)).solver
    'newton'
    """

    name = "auto"

    def choose(self, objective: Objective) -> Solver:
        shape = objective.rows.shape
        method: type[Solver]
        large = shape.n_rows * shape.row_size * objective.layout.k > _LARGE
        if objective.family.is_quadratic and objective.sample is None:
            method = ClosedForm
        else:
            method = Steered if large and objective.is_unbounded else Newton
        return method(tol=self.tol, max_iter=self.max_iter)

    def steps(self, objective: Objective, x: Array) -> Iterator[Step]:
        return self.choose(objective).steps(objective, x)
