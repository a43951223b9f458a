"""From a posterior and new rows to the next posterior."""

from __future__ import annotations

import math
from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import special

from cumulant.data.table import Table
from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.penalties import Penalty, penalty_at
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.fitting.bayes.posterior import History, Posterior, PosteriorMeasures, posterior_mode
from cumulant.fitting.bayes.priors import Prior
from cumulant.fitting.bayes.skew import Skew, assess
from cumulant.fitting.bayes.variational import variational
from cumulant.fitting.findings import findings
from cumulant.fitting.measures import Stored, log_likelihood
from cumulant.fitting.parameters import Parameters
from cumulant.fitting.setup import build
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Dropped, Problem
from cumulant.model.by_formula import FormulaModel
from cumulant.model.unseen import Unseen
from cumulant.solvers.auto import Auto
from cumulant.support.errors import DataError, DataWarning, counted, listing, unknown, warn
from cumulant.support.memory import require
from cumulant.support.types import Array


def update(fit: FittedPosterior, data: Any, missing: str, allow_repeats: bool) -> FittedPosterior:
    """The new fit holds no rows, since it could never hold them all."""
    model, family, before = fit.model, fit.family, fit.posterior
    if missing not in ("drop", "raise"):
        raise ValueError(unknown("setting of `missing`", missing, ["drop", "raise"]))
    try:
        problem = model.observe(data, family, model.where)
        likelihood, basis = _likelihood(fit, problem)
    except DataError:
        _require_known_levels(fit, data)
        raise
    if missing == "raise" and problem.dropped.rows:
        where = listing(f"{name} in {n:,}" for name, n in problem.dropped.by_column.items())
        raise DataError(f"Values are missing: {where}. Fill them in, or give missing='drop'.")
    seen = before.seen
    if seen:
        batch = seen.batch(problem.training)
        if not allow_repeats and seen.repeats(batch):
            raise DataError(
                f"The model has already seen these same rows ({batch.total.nobs:,}), and would "
                "count them twice. If they are new and only look the same, give "
                "allow_repeats=True (--allow-repeats)."
            )
        seen = seen.then(batch)
    parameters = replace(fit.parameters, basis=basis)
    prior, skew, normal = _as_prior(fit, parameters)
    start = prior.penalties[0].centre
    usable = likelihood.evaluate(start).value < math.inf
    dispersion = fit.known_dispersion or 1.0
    mode = posterior_mode(
        likelihood, basis, problem.training, prior, dispersion, Auto(), start if usable else None
    )
    if usable and not mode.estimate.converged:  # the new rows lie far from what was expected
        mode = posterior_mode(likelihood, basis, problem.training, prior, dispersion, Auto())
    if family.has_thresholds:
        _require_room(fit, mode)
    warnings = [*problem.warnings, *findings(model, family, mode.estimate)]
    ratio, df, log_evidence = 1.0, fit.df, mode.log_evidence
    if df < math.inf:
        ratio, df, log_evidence = _updated_dispersion(mode, df)
    elif fit.history.chose_dispersion:
        warnings += _dispersion_warnings(mode, fit.history)
    laplace = Gaussian(mode.estimate.parameters, mode.precision * (1 / ratio))
    if skew:
        _require_plausible(fit, parameters.report(laplace.centre)[parameters.coefficients])
        if not 0.8 < ratio < 1.25:  # the sample was weighed at the old dispersion
            skew = skew._replace(sample=None)
        skew = assess(mode.objective, basis, laplace, dispersion * ratio, skew)
    objective = mode.objective
    if normal:  # for means, it stands for the old rows better than Laplace's does
        objective = replace(
            objective, penalties=(Penalty(normal.precision * dispersion, normal.centre),)
        )
    normal = (
        variational(objective, laplace, dispersion * ratio) if skew and skew.is_marked else None
    )
    by_column = Counter(fit.dropped.by_column) + Counter(problem.dropped.by_column)
    updated = replace(
        fit,
        estimate=replace(
            mode.estimate, converged=fit.estimate.converged and mode.estimate.converged
        ),
        known_dispersion=fit.known_dispersion and dispersion * ratio,
        measures=Stored(
            nobs=fit.measures.nobs + mode.nobs,
            dispersion=dispersion * ratio,
            deviance=math.nan,
            null_deviance=math.nan,
            loglik=math.nan,
            scatter=fit.measures.scatter._replace(dispersion=dispersion * ratio),
            covariance=laplace.covariance,
            variances=parameters.variances(laplace.covariance),
        ),
        dropped=Dropped(fit.dropped.rows + problem.dropped.rows, dict(by_column)),
        warnings=tuple({str(each): each for each in (*fit.warnings, *warnings)}.values()),
        posterior=Posterior(
            laplace.precision,
            before.log_evidence + log_evidence,
            before.rows.then(mode.rows),
            seen,
            skew,
            normal,
        ),
        history=fit.history._replace(updates=fit.history.updates + 1, df=df),
    )
    for warning in warnings:
        warn(warning)
    return updated


def _require_known_levels(fit: FittedPosterior, data: Any) -> None:
    """The usual refusal of a new level advises a setting of `unseen`, which an update lacks."""
    if not isinstance(model := fit.model, FormulaModel):
        return

    def check(table: Table) -> None:
        for variable in (each for each in model.encoder.variables.values() if each.levels):
            factor, places = variable.codes(model.encoder.evaluator, table)
            if (is_new := places[factor.codes] < 0).any():
                row = int(is_new.argmax())
                level = str(factor.levels[factor.codes[row]])
                raise DataError(
                    f"{variable.atom.name!r} has a level in {table.row(row)} that the fit never "
                    f"saw. {unknown('level', level, variable.level_names)} An update cannot add a "
                    "coefficient: leave those rows out, or fit again with rows of every level."
                ) from None

    model.observe(data, fit.family, model.where, Unseen("reference")).training.tables.gather(check)


def _likelihood(fit: FittedPosterior, problem: Problem) -> tuple[Likelihood, Basis]:
    """The new rows' likelihood, in the basis that suits whichever are more: old rows or new."""
    rows, old = problem.training.rows, fit.estimate.basis
    objective, basis = build(rows, fit.family, fit.model.intercept, True, True)
    if objective.totals.nobs < fit.nobs and len(old.replaced) + len(basis.replaced):
        basis, rows = old, old.apply(rows)
        objective = replace(objective, rows=rows, gram=rows.gram())
    return objective, basis


def _as_prior(fit: FittedPosterior, new: Parameters) -> tuple[Prior, Skew | None, Gaussian | None]:
    """The posterior, in the new working parameters."""
    old, size = fit.parameters, fit.estimate.layout.size
    precision, mode, skew = fit.posterior.precision, fit.estimate.parameters, fit.posterior.skew
    normal = fit.posterior.variational
    log_height = fit.laplace.covariance.factor.log_determinant() / 2
    if new.basis is not old.basis and len(old.basis.replaced) + len(new.basis.replaced):
        require(6 * size**2, f"Updating {counted(size, 'coefficient')}", "Fit all rows at once.")
        change = np.stack([old.working(column) for column in new.report(np.eye(size))], axis=1)
        precision = Symmetric.of(change.T @ (precision @ change))
        mode, skew = new.working(old.report(mode)), skew and skew.rebased(change)
        normal = normal and normal.rebased(change)
        log_height += np.linalg.slogdet(change)[1]
    return Prior((Penalty(precision, mode),), log_height), skew, normal


def _require_plausible(fit: FittedPosterior, modes: Array) -> None:
    """Refuse modes that the old rows rule out, although their normal approximation does not."""
    if not (fit.far.any() and (weighted := fit.weighted)):
        return
    values, weights = weighted
    # The steep side of a skewed posterior is the one away from its mean.
    steep = np.sign(fit.coefficients - weights @ values)
    beyond = fit.far & (weights @ (steep * (values - modes) > 0) < 1e-4)
    if beyond.any():
        raise DataError(
            f"The new rows move {listing(compress(fit.parameters.names, beyond))} further than "
            "the normal approximation to the old rows can follow, since those left the posterior "
            "far from normal. Fit all the rows at once."
        )


def _require_room(fit: FittedPosterior, mode: PosteriorMeasures) -> None:
    """The old rows keep an ordered class's thresholds apart, but their normal approximation does
    not. So new rows that lack the class may narrow it only a little."""
    before, after = (
        np.diff(own.layout.split(own.parameters)[1], prepend=0)
        for own in (fit.estimate, mode.estimate)
    )
    is_squeezed = (mode.objective.totals.means[1:-1] == 0) & (after < before / 2)
    if is_squeezed.any():
        classes = listing(map(repr, compress(fit.family.labels[1:-1], is_squeezed)))
        raise DataError(
            f"The new rows lack the class {classes}, and narrow it further than the normal "
            "approximation to the old rows can follow. Fit all the rows at once."
        )


def _dispersion_warnings(mode: PosteriorMeasures, history: History) -> list[Warning]:
    """Whether the new rows plainly contradict a chosen dispersion that counts as known."""
    most, least = mode.nobs, mode.nobs - len(mode.estimate.parameters)
    if mode.family.has_mass_at_zero:  # the deviance then says little of the dispersion
        return []
    scaled = mode.deviance / mode.dispersion
    above = scaled > max(1.5 * most, special.chdtri(most, 1e-5))
    below = least > 0 and scaled < min(least / 1.5, special.chdtri(least, 1 - 1e-5))
    message = (
        f"The new rows suggest a dispersion {scaled / most:.2g} times the one that the first "
        f"{counted(history.first_nobs, 'row')} chose, which updates keep. The intervals are too "
        f"{'narrow' if above else 'wide'}: fit all rows again, or give `dispersion` at the start."
    )
    return [DataWarning(message)] if above or below else []


def _updated_dispersion(mode: PosteriorMeasures, df: float) -> tuple[float, float, float]:
    """After an update: the dispersion's new value over its old, its df, and the rows' log evidence.

    The old rows' evidence is an inverse chi-square in the dispersion, and their precision goes as
    its inverse: the conjugate update of a Gaussian (Gelman and others, Bayesian Data Analysis).
    """
    from scipy import optimize

    parameters = mode.estimate.parameters
    conflict = penalty_at(mode.prior.penalties, parameters)[0]

    def loss(log: float) -> float:
        loglik = log_likelihood(mode.objective, parameters, mode.dispersion * math.exp(log))
        return (conflict + df / 2) * math.exp(-log) + df / 2 * (log - 1) - loglik

    best = optimize.minimize_scalar(loss, bounds=(-80, 80), options={"xatol": 1e-9})
    bend = (loss(best.x + 1e-3) - 2 * best.fun + loss(best.x - 1e-3)) / 1e-6
    if not (abs(best.x) < 79 and 0 < bend < math.inf):
        raise DataError(
            "The new rows lie too far from what the model expects for any dispersion to suit both "
            "them and the old ones. Check their units."
        )
    return math.exp(best.x), 2 * bend, mode.log_occam_factor + conflict - best.fun
