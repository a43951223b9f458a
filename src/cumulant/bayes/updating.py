"""From a posterior and new rows to the next posterior."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special

from cumulant.bayes.fit import BayesianFit
from cumulant.bayes.posterior import AtMode, History, Likelihood, Posterior
from cumulant.bayes.priors import Joint, Prior
from cumulant.design.symmetric import Symmetric
from cumulant.errors import DataError, DataWarning, counted, listing, unknown, warn
from cumulant.estimation.setup import build
from cumulant.inference.findings import findings
from cumulant.inference.measures import Stored
from cumulant.inference.parameters import Parameters
from cumulant.memory import require
from cumulant.model.base import Dropped, Problem
from cumulant.solvers.auto import Auto


def update(fit: BayesianFit, data: Any, missing: str) -> BayesianFit:
    """The new fit holds no rows, since it could never hold them all."""
    model, family, before = fit._model, fit._family, fit._posterior
    if missing not in ("drop", "raise"):
        raise ValueError(unknown("setting of `missing`", missing, ["drop", "raise"]))
    try:
        problem = model.observe(data, family)
        likelihood = _likelihood(fit, problem)
    except DataError as error:
        message, unseen, _ = str(error).partition(" To get NaN")
        if not unseen:
            raise
        raise DataError(
            f"{message} An update cannot add a coefficient: leave those rows out, or fit again "
            "with rows of every level."
        ) from None
    if missing == "raise" and problem.dropped.rows:
        where = listing(f"{name} in {n:,}" for name, n in problem.dropped.by_column.items())
        raise DataError(f"Values are missing: {where}. Fill them in, or give missing='drop'.")
    parameters = replace(fit._parameters, basis=likelihood.basis)
    prior = _as_prior(fit, parameters)
    start = prior.quadratic.centre
    usable = likelihood.objective.evaluate(start).value < math.inf
    dispersion = fit._known_dispersion or 1.0
    found = likelihood.mode(prior, dispersion, Auto(), start if usable else None)
    if usable and not found.estimate.converged:  # the new rows lie far from what was expected
        found = likelihood.mode(prior, dispersion, Auto())
    warnings = [*problem.warnings, *findings(model, family, found.estimate)]
    if fit._history.chose_dispersion:
        warnings += _drift(found, fit._history)
    by_column = Counter(fit._dropped.by_column) + Counter(problem.dropped.by_column)
    updated = replace(
        fit,
        _estimate=replace(found.estimate, converged=fit.converged and found.estimate.converged),
        _measures=Stored(
            nobs=fit._measures.nobs + found.nobs,
            dispersion=dispersion,
            deviance=math.nan,
            null_deviance=math.nan,
            loglik=math.nan,
            covariance=found.covariance,
            scatter=fit._measures.scatter,
            variances=parameters.variances(found.covariance),
        ),
        _dropped=Dropped(fit._dropped.rows + problem.dropped.rows, dict(by_column)),
        _warnings=tuple({str(each): each for each in (*fit._warnings, *warnings)}.values()),
        _posterior=Posterior(
            found.precision, before.log_evidence + found.log_evidence, before.rows.then(found.rows)
        ),
        _history=fit._history._replace(updates=fit._history.updates + 1),
    )
    for warning in warnings:
        warn(warning)
    return updated


def _likelihood(fit: BayesianFit, problem: Problem) -> Likelihood:
    """In the basis that suits whichever are more, the old rows or the new."""
    rows, old = problem.training.rows, fit._estimate.basis
    objective, basis = build(rows, fit._family, fit._model.intercept, True, True)
    if objective.survey.nobs < fit.nobs and len(old.replaced) + len(basis.replaced):
        basis, rows = old, old.apply(rows)
        objective = replace(objective, rows=rows, gram=rows.gram(), sample=None)
    return Likelihood(objective, basis, problem.training)


def _as_prior(fit: BayesianFit, new: Parameters) -> Prior:
    old, size = fit._parameters, fit._estimate.layout.size
    precision, mode = fit._posterior.precision, fit._estimate.parameters
    log_height = fit._factor.log_determinant() / 2
    if new.basis is not old.basis and len(old.basis.replaced) + len(new.basis.replaced):
        require(6 * size**2, f"Updating {counted(size, 'coefficient')}", "Fit all rows at once.")
        change = np.stack([old.working(column) for column in new.report(np.eye(size))], axis=1)
        precision = Symmetric.of(change.T @ (precision @ change))
        mode = new.working(old.report(mode))
        log_height += np.linalg.slogdet(change)[1]
    return Prior(Joint.of(precision, mode), log_height)


def _drift(found: AtMode, history: History) -> list[Warning]:
    """Whether the new rows plainly contradict a dispersion that the first ones chose."""
    most, least = found.nobs, found.nobs - len(found.estimate.parameters)
    if found.family.name == "tweedie":  # whose deviance says little of its dispersion
        return []
    scaled = found.deviance / found.dispersion
    above = scaled > max(1.5 * most, special.chdtri(most, 1e-5))
    below = least > 0 and scaled < min(least / 1.5, special.chdtri(least, 1 - 1e-5))
    message = (
        f"The new rows suggest a dispersion {scaled / most:.2g} times the one that the first "
        f"{counted(history.first_nobs, 'row')} chose, which updates keep. The intervals are too "
        f"{'narrow' if above else 'wide'}: fit all rows again, or give `dispersion` at the start."
    )
    return [DataWarning(message)] if above or below else []
