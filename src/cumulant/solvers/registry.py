"""The table of solvers."""

from __future__ import annotations

from cumulant.errors import unknown
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver
from cumulant.solvers.newton import IRLS, ClosedForm, Newton

SOLVERS: dict[str, type[Solver]] = {kind.name: kind for kind in (Auto, ClosedForm, Newton, IRLS)}


def resolve(solver: str | Solver) -> Solver:
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise ValueError(unknown("solver", solver, SOLVERS))
    return SOLVERS[solver]()
