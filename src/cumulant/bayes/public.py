"""The public names of this package."""

from cumulant.bayes.comparison import compare
from cumulant.bayes.fit import BayesianFit
from cumulant.bayes.priors import Normal

__all__ = ["BayesianFit", "Normal", "compare"]
