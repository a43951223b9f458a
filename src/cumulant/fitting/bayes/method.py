"""From a prior and some rows to the posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from cumulant.families.base import Family
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.bayes.posterior import History, posterior_mode
from cumulant.fitting.bayes.priors import Normal, resolve, seeks_scale
from cumulant.fitting.bayes.weak import weak_prior
from cumulant.fitting.evidence import choose
from cumulant.fitting.fitted import Method
from cumulant.fitting.likelihood import given_start
from cumulant.fitting.parameters import Parameters
from cumulant.fitting.setup import build
from cumulant.model.base import Problem
from cumulant.solvers.auto import Auto
from cumulant.support.errors import BoundaryWarning


@dataclass(frozen=True)
class Bayesian(Method):
    prior: Any

    def fit(self, problem: Problem) -> FittedPosterior:
        prior, solver, dispersion = self.prior, self.solver, self.dispersion
        model, family, rows = problem.model, problem.family, problem.training.rows
        _check(prior, family, dispersion)
        known = dispersion if family.estimates_dispersion else 1.0
        seeks = known is None or (isinstance(prior, Normal) and seeks_scale(prior))
        # For a sum of squares the search needs all of X'WX, and with that a sample saves nothing.
        sampled = isinstance(solver, Auto) and not (seeks and family.is_quadratic)
        objective, basis = build(rows, family, model.intercept, sampled, penalised=True)
        parameters = Parameters(model.names, family, objective.layout, basis)
        if isinstance(prior, Normal):
            stated = resolve(prior, model, parameters)
        else:
            stated = weak_prior(rows, objective, parameters)
        start, warnings = given_start(problem, objective, basis, solver), problem.warnings
        used, df, scale = known or 1.0, math.inf, None
        if seeks:
            best = choose(objective, basis, stated.penalties, known)
            stated, used, df = stated.at(best.log_strengths), best.dispersion, best.df
            scale = next((math.exp(-log / 2) for log in best.log_strengths), None)
            start = best.mode if start is None and isinstance(solver, Auto) else start
            warnings = warnings + [_zero_sd_warning()] * bool(best.is_unbounded.any())
        mode = posterior_mode(objective, basis, problem.training, stated, used, solver, start)
        name = repr(prior) if isinstance(prior, Normal) else "weak"
        history = History(name, scale, known is None, round(mode.nobs), updates=0, df=df)
        problem = replace(problem, warnings=warnings)
        return FittedPosterior.of(problem, self, mode, posterior=mode, history=history)


def _check(prior: Any, family: Family, dispersion: float | None) -> None:
    if not (isinstance(prior, Normal) or (isinstance(prior, str) and prior == "weak")):
        raise ValueError(
            f"`prior` must be 'weak' or a cm.Normal, such as cm.Normal(0, 2.5), not {prior!r:.60}."
        )
    if family.estimates_dispersion and family.predictors:
        raise ValueError(
            f"The {family.name} family takes no prior: its covariance would need one too, which "
            "cannot be normal. Fit each response with the gaussian family."
        )
    if not family.has_density and (
        dispersion is None or (isinstance(prior, Normal) and seeks_scale(prior))
    ):
        raise ValueError(
            f"This {family.name} family has no density, and so no evidence by which to choose the "
            "dispersion or the prior's sd. Give `dispersion` and the sd as numbers, or use a "
            "family with a density, such as negative_binomial or beta."
        )


def _zero_sd_warning() -> Warning:
    return BoundaryWarning(
        "The evidence is highest as the prior's sd goes to zero: the data gives no sign that these "
        "coefficients differ from the prior's mean. Their intervals are then far too narrow, so "
        "give `sd` as a number, or leave the terms out."
    )
