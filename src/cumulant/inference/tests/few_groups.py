"""Tests and limits for a generalised mixed model whose variances rest on few groups.

Maximum likelihood makes those variances too small, and z takes them as known. So each coefficient's
variance is raised by one Newton step towards REML, and t has Satterthwaite's degrees of freedom.
For G equal groups and p coefficients between them, that gives G / (G - p) and G - p.
"""

from __future__ import annotations

import math

import numpy as np

from cumulant.engine.basis import units
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.fitting.marginal.satterthwaite import Satterthwaite
from cumulant.inference.tests.corrected import CorrectedTable
from cumulant.support.threads import computing

_DESCRIPTION = "widened for the doubt in variances that rest on few groups"
_SLIGHT = 1.03  # a widening of the 95% limits that is worth 0.7% of coverage
_AMPLE = 100  # levels for each coefficient, with which it is always slight
_MOST_DF, _MOST_NUMBERS = 1000, 2e7


def may_have_few_groups(fit: Fitted) -> bool:
    if not isinstance(fit, FittedMarginal) or fit.is_linear or fit.model.smooths:
        return False
    fewest = min(term.shape[1] for term in fit.model.grouped("random"))
    count = len(fit.coefficients)
    return fewest < _AMPLE * count and count * fit.estimate.layout.size <= _MOST_NUMBERS


def few_groups_table(fit: Fitted) -> CorrectedTable | None:
    """None if the change is slight."""
    if fit.saved_table:
        return CorrectedTable.saved(_DESCRIPTION, fit)
    assert isinstance(fit, FittedMarginal)
    assert isinstance(fit.facts, MarginalMeasures)
    first, size = fit.facts.laplace.marginal.own.start, fit.estimate.layout.size
    changes = Satterthwaite.of(fit.facts.laplace, fit.facts.hyper_covariance[first:, first:])
    places = fit.parameters.coefficients
    errors = fit.errors_at(places)
    contrasts = fit.parameters.contrasts(units(np.isin(np.arange(size), places)))
    with computing():
        slopes = changes.slopes(*fit.by_terms(contrasts), fit.dispersion)
        # The slope of the log determinant is the sum of those of independent contrasts.
        fixed = units(~fit.estimate.held & (np.arange(size) < fit.model.shown.stop))
        fixed = fixed[:, np.count_nonzero(~fit.estimate.held[: fit.model.shown.start]) :]
        axes = np.linalg.eigh(np.nan_to_num(fixed.T @ (fit.covariance @ fixed)))[1]
        pull = changes.slopes(*fit.by_terms(fixed @ axes), fit.dispersion).sum(axis=1) / 2
        kept = 1 - (0 if fit.reml else (pull @ slopes).clip(min=0))
        dfs = 2 / (slopes**2).sum(axis=0)
        kept = np.maximum(kept, np.minimum(1 / dfs, 1))  # one degree of freedom is left
        dfs = np.where(np.isfinite(errors), np.maximum(dfs * kept, 1), np.nan)
        dfs[dfs > _MOST_DF] = math.inf
        widening = wald.critical_value(0.95, dfs) / wald.critical_value(0.95, math.inf)
    if not (widening / np.sqrt(kept) > _SLIGHT).any():
        return None
    return CorrectedTable(_DESCRIPTION, fit.coefficients, errors / np.sqrt(kept), dfs)
