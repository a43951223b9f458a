"""The public names. Everything else in the package is private, and may change."""

from cumulant.api import glm, glm_arrays, glm_by
from cumulant.data.opening import read, scan
from cumulant.families.custom import ExponentialFamily
from cumulant.families.links import Power
from cumulant.families.negative_binomial import NegativeBinomial
from cumulant.families.power import Tweedie
from cumulant.families.wishart import Wishart
from cumulant.fitting.bayes.priors import Normal
from cumulant.fitting.penalised.penalties import ElasticNet, Lasso, Ridge
from cumulant.model.survey import Survey
from cumulant.results.bayesian import BayesianFit
from cumulant.results.comparisons import anova, compare, double_lift, score
from cumulant.results.fit import Fit
from cumulant.results.pooled import pool
from cumulant.results.publishing import forest, table
from cumulant.results.tariff import tariff
from cumulant.solvers.auto import Auto
from cumulant.solvers.evolution import Evolution
from cumulant.solvers.gd import GD
from cumulant.solvers.grid import Grid
from cumulant.solvers.lbfgs import LBFGS
from cumulant.solvers.nelder_mead import NelderMead
from cumulant.solvers.newton import IRLS, ClosedForm, Newton
from cumulant.solvers.sgd import SGD
from cumulant.storage import load
from cumulant.support.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    FormulaError,
    RankWarning,
    SeparationWarning,
)
from cumulant.teaching.comparison import compare_solvers
from cumulant.teaching.roots import maximize, newton_root

__all__ = [
    "GD",
    "IRLS",
    "LBFGS",
    "SGD",
    "Auto",
    "BayesianFit",
    "BoundaryWarning",
    "ClosedForm",
    "ConvergenceWarning",
    "DataError",
    "DataWarning",
    "ElasticNet",
    "Evolution",
    "ExponentialFamily",
    "Fit",
    "FormulaError",
    "Grid",
    "Lasso",
    "NegativeBinomial",
    "NelderMead",
    "Newton",
    "Normal",
    "Power",
    "RankWarning",
    "Ridge",
    "SeparationWarning",
    "Survey",
    "Tweedie",
    "Wishart",
    "anova",
    "compare",
    "compare_solvers",
    "double_lift",
    "forest",
    "glm",
    "glm_arrays",
    "glm_by",
    "load",
    "maximize",
    "newton_root",
    "pool",
    "read",
    "scan",
    "score",
    "table",
    "tariff",
]
