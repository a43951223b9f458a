"""The public names. Everything else in the package is private, and may change."""

from cumulant.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    RankWarning,
    SeparationWarning,
)
from cumulant.families.links import Power
from cumulant.families.negative_binomial import NegativeBinomial
from cumulant.families.power import Tweedie

__all__ = [
    "BoundaryWarning",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "FormulaError",
    "NegativeBinomial",
    "Power",
    "RankWarning",
    "SeparationWarning",
    "Tweedie",
]
