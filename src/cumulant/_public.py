"""The public names. Everything else in the package is private, and may change."""

from cumulant.api import glm, glm_arrays
from cumulant.data.files import read
from cumulant.data.scan import scan
from cumulant.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    RankWarning,
    SeparationWarning,
)
from cumulant.families.custom import ExponentialFamily
from cumulant.families.links import Power
from cumulant.families.negative_binomial import NegativeBinomial
from cumulant.families.power import Tweedie
from cumulant.families.wishart import Wishart
from cumulant.fit import Fit
from cumulant.solvers.auto import Auto
from cumulant.solvers.newton import IRLS, ClosedForm, Newton
from cumulant.storage import load

__all__ = [
    "IRLS",
    "Auto",
    "BoundaryWarning",
    "ClosedForm",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "ExponentialFamily",
    "Fit",
    "FormulaError",
    "NegativeBinomial",
    "Newton",
    "Power",
    "RankWarning",
    "SeparationWarning",
    "Tweedie",
    "Wishart",
    "glm",
    "glm_arrays",
    "load",
    "read",
    "scan",
]
