"""The choice of a method by the shape of the problem."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from cumulant.engine.likelihood import Likelihood
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.matrix_free import MatrixFree
from cumulant.solvers.newton import ClosedForm, Newton
from cumulant.solvers.quasi_newton import QuasiNewton
from cumulant.support.types import Array

_LARGE = 300_000  # numbers read in a pass, above which a pass costs more than the calls around it


@dataclass(frozen=True, kw_only=True)
class Auto(Solver):
    """The closed form if there is one, Newton on small data, and a quasi-Newton method on large.

    Settings that are not given are those of the method chosen.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.Auto(tol=1e-8)).solver
    'newton'
    """

    name = "auto"
    anticipates = True

    tol: float | None = None  # type: ignore[assignment]
    max_iter: int | None = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        if self.tol is not None or self.max_iter is not None:
            self._as(Newton)  # checks the settings

    def _as(self, method: type[Solver]) -> Solver:
        tol = method.tol if self.tol is None else self.tol
        return method(tol=tol, max_iter=method.max_iter if self.max_iter is None else self.max_iter)

    def choose(self, objective: Likelihood) -> Solver:
        method: type[Solver] = Newton
        if not objective.is_sum_over_rows or objective.rows.shape.widths:
            return self._as(Newton)
        if objective.is_wide:
            method = MatrixFree
        elif (
            objective.family.is_quadratic
            and objective.rows.pilot is None
            and objective.l1_weights is None
        ):
            method = ClosedForm
        elif is_large(objective) and objective.is_unbounded:
            method = QuasiNewton
        return self._as(method)

    def steps(self, objective: Likelihood, x: Array) -> Iterator[Step]:
        return self.choose(objective).steps(objective, x)


def is_large(objective: Likelihood) -> bool:
    shape = objective.rows.shape
    return shape.n_rows * shape.row_size * objective.layout.k > _LARGE
