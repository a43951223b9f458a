"""The public result for each kind of fitted model."""

from __future__ import annotations

from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.penalised.fitted import FittedPath
from cumulant.results.bayesian import BayesianFit
from cumulant.results.fit import Fit
from cumulant.results.penalised import PenalisedFit
from cumulant.support.errors import warn

_RESULTS = {
    Fitted: Fit,
    FittedPosterior: BayesianFit,
    FittedPath: PenalisedFit,
    FittedMarginal: Fit,
}


def result_of(fitted: Fitted) -> Fit:
    return _RESULTS[type(fitted)](fitted)


def announced(fitted: Fitted) -> Fit:
    for warning in fitted.warnings:
        warn(warning)
    return result_of(fitted)
