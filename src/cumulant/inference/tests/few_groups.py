"""Tests and limits for a generalised mixed model whose variances rest on few groups.

Maximum likelihood makes those variances too small, and z takes them as known. So each coefficient's
variance is raised by one Newton step towards REML, and t has Satterthwaite's degrees of freedom.
For G equal groups and p coefficients between them, that gives G / (G - p) and G - p.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from cumulant.engine.basis import units
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.fitting.marginal.satterthwaite import Satterthwaite
from cumulant.support.json_numbers import decode, encode
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

_SLIGHT = 1.03  # a widening of the 95% limits that is worth 0.7% of coverage
_AMPLE = 100  # levels for each coefficient, with which it is always slight
_MOST_DF, _MOST_NUMBERS = 1000, 2e7


def _may_have_few_groups(fit: Fitted) -> bool:
    if not isinstance(fit, FittedMarginal) or fit.is_linear or fit.model.smooths:
        return False
    fewest = min(term.shape[1] for term in fit.model.grouped("random"))
    count = len(fit.coefficients)
    return fewest < _AMPLE * count and count * fit.estimate.layout.size <= _MOST_NUMBERS


@dataclass(frozen=True)
class FewGroups:
    """`pull` is REML's step in each of the `changes`."""

    changes: Satterthwaite
    pull: Array

    @classmethod
    def of(cls, fit: Fitted) -> FewGroups | None:
        """None if the change to every coefficient's limits is slight."""
        if not _may_have_few_groups(fit):
            return None
        assert isinstance(fit, FittedMarginal)
        assert isinstance(fit.facts, MarginalMeasures)
        laplace, shown, is_free = fit.facts.laplace, fit.model.shown, ~fit.estimate.held
        first = laplace.marginal.own.start
        changes = Satterthwaite.of(laplace, fit.facts.hyper_covariance[first:, first:])
        # The slope of the log determinant is the sum of those of independent contrasts.
        fixed = units(is_free & np.isin(np.arange(len(is_free)), range(shown.start, shown.stop)))
        axes = np.linalg.eigh(np.nan_to_num(fixed.T @ (fit.covariance @ fixed)))[1]
        pull = changes.slopes(*fit.by_terms(fixed @ axes), fit.dispersion).sum(axis=1) / 2
        own = cls(changes, 0 * pull if fit.reml else pull)
        factors, dfs = own.of_coefficients(fit)
        widening = factors * wald.critical_value(0.95, dfs) / wald.critical_value(0.95, math.inf)
        return own if (widening > _SLIGHT).any() else None

    def widening(self, fit: Fitted, contrasts: Array) -> tuple[Array, Array]:
        """For functions of the working parameters: the factor on each error, and its df."""
        assert isinstance(fit, FittedMarginal)
        with computing():
            slopes = self.changes.slopes(*fit.by_terms(contrasts), fit.dispersion)
            kept, dfs = 1 - (self.pull @ slopes).clip(min=0), 2 / (slopes**2).sum(axis=0)
            kept = np.maximum(kept, np.minimum(1 / dfs, 1))  # one degree of freedom is left
            dfs = np.maximum(dfs * kept, 1)
        return 1 / np.sqrt(kept), np.where(dfs > _MOST_DF, math.inf, dfs)

    def of_coefficients(self, fit: Fitted) -> tuple[Array, Array]:
        places = fit.parameters.coefficients
        factors, dfs = self.widening(fit, fit.parameters.contrasts_at(places))
        return factors, np.where(np.isfinite(fit.errors_at(places)), dfs, np.nan)

    def to_json(self) -> Json:
        return {"changes": self.changes.to_json(), "pull": encode(self.pull)}

    @classmethod
    def from_json(cls, saved: Json) -> FewGroups:
        changes = Satterthwaite.from_json(saved["changes"])
        return cls(changes, decode(saved["pull"], len(changes.rises)))
