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
from cumulant.solvers import public as _solvers
from cumulant.solvers.public import *
from cumulant.bayes import public as _bayes
from cumulant.bayes.public import *
from cumulant.inference import public as _inference
from cumulant.inference.public import *
from cumulant.penalised.penalties import ElasticNet, Lasso, Ridge
from cumulant.storage import load
from cumulant.teaching import public as _teaching
from cumulant.teaching.public import *

__all__ = [
    "BoundaryWarning",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "ElasticNet",
    "Lasso",
    "Ridge",
    "ExponentialFamily",
    "Fit",
    "FormulaError",
    "NegativeBinomial",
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
__all__ += _solvers.__all__ + _teaching.__all__ + _bayes.__all__ + _inference.__all__
