"""The public names of the solvers."""

from cumulant.solvers.auto import Auto
from cumulant.solvers.evolution import Evolution
from cumulant.solvers.gd import GD
from cumulant.solvers.grid import Grid
from cumulant.solvers.lbfgs import LBFGS
from cumulant.solvers.nelder_mead import NelderMead
from cumulant.solvers.newton import IRLS, ClosedForm, Newton
from cumulant.solvers.sgd import SGD

__all__ = [
    "GD",
    "IRLS",
    "LBFGS",
    "SGD",
    "Auto",
    "ClosedForm",
    "Evolution",
    "Grid",
    "NelderMead",
    "Newton",
]
