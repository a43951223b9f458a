"""From a prior and some rows to the posterior."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from cumulant.families.base import Family
from cumulant.fitting.bayes import evidence
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.bayes.posterior import History, Likelihood
from cumulant.fitting.bayes.priors import Normal, resolve, seeks_scale
from cumulant.fitting.bayes.weak import weak_prior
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
        likelihood = Likelihood(objective, basis, problem.training)
        parameters = Parameters(model.names, family, objective.layout, basis)
        if isinstance(prior, Normal):
            prior_at, by_evidence = resolve(prior, model, parameters), seeks_scale(prior)
        else:
            weak = weak_prior(rows, objective, parameters)
            prior_at, by_evidence = (lambda _: weak), False
        start, scale, warnings = (
            given_start(problem, objective, basis, solver),
            1.0,
            problem.warnings,
        )
        used, df = known or 1.0, math.inf
        if seeks:
            used, df, scale, vanishes, near = evidence.choose(
                likelihood, prior_at, known, by_evidence
            )
            start = near if start is None and isinstance(solver, Auto) else start
            warnings = warnings + [_vanishing()] * vanishes
        found = likelihood.mode(prior_at(scale), used, solver, start)
        history = History(
            prior=repr(prior) if isinstance(prior, Normal) else "weak",
            scale=scale if by_evidence else None,
            chose_dispersion=known is None,
            first_nobs=round(found.nobs),
            updates=0,
            df=df,
        )
        problem = replace(problem, warnings=warnings)
        return FittedPosterior.of(problem, self, found, posterior=found, history=history)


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


def _vanishing() -> Warning:
    return BoundaryWarning(
        "The evidence is highest as the prior's sd goes to zero: the data gives no sign that these "
        "coefficients differ from the prior's mean. Their intervals are then far too narrow, so "
        "give `sd` as a number, or leave the terms out."
    )
