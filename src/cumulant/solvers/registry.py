"""The table of solvers."""

from __future__ import annotations

from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver
from cumulant.solvers.evolution import Evolution
from cumulant.solvers.gd import GD
from cumulant.solvers.grid import Grid
from cumulant.solvers.lbfgs import LBFGS
from cumulant.solvers.nelder_mead import NelderMead
from cumulant.solvers.newton import IRLS, ClosedForm, Newton
from cumulant.solvers.sgd import SGD
from cumulant.support.errors import unknown

_KINDS: list[type[Solver]] = [
    Auto,
    ClosedForm,
    Newton,
    IRLS,
    LBFGS,
    GD,
    SGD,
    NelderMead,
    Evolution,
    Grid,
]
SOLVERS = {kind.name: kind for kind in _KINDS}


def resolve(solver: str | Solver) -> Solver:
    if isinstance(solver, Solver):
        return solver
    if not isinstance(solver, str) or solver not in SOLVERS:
        raise ValueError(unknown("solver", solver, SOLVERS))
    return SOLVERS[solver]()
