"""The public names of this package."""

from cumulant.teaching.comparison import compare_solvers
from cumulant.teaching.roots import maximize, newton_root

__all__ = ["compare_solvers", "maximize", "newton_root"]
