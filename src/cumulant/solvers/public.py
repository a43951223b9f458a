"""The public names of the solvers."""

from cumulant.solvers.auto import Auto
from cumulant.solvers.newton import IRLS, ClosedForm, Newton

__all__ = ["IRLS", "Auto", "ClosedForm", "Newton"]
