"""Likelihood-ratio tests where there are random effects or smooths, which are integrated out, or
several parts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain, pairwise

import numpy as np
import pandas as pd
from scipy import special

from cumulant.engine.moments import column_means
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.fitting.measures import Measures, log_likelihood
from cumulant.formula.encoder import Encoder
from cumulant.inference.tests.nesting import (
    in_full,
    require_comparable,
    require_nested,
    require_parts_nested,
    wrappers_of,
)
from cumulant.model.base import Part
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import DataError
from cumulant.support.progress import advance
from cumulant.support.types import Array


def drop_terms(
    fit: FittedMarginal, names: Iterable[str], of_parts: Iterable[str]
) -> dict[str, tuple[int, float, float]]:
    """Tests of these terms of the mean, and of the other parts. A restricted likelihood depends on
    the ordinary terms, so they use the plain one."""
    _require_likelihood(fit)
    whole, model, tests = _by_likelihood(fit), fit.model, {}
    assert isinstance(model, FormulaModel)
    smaller_models = {name: _without(model, name) for name in names}
    smaller_models |= {name: _part_without(model, name) for name in of_parts}
    for name, smaller_model in smaller_models.items():
        advance(f"Testing: {name}")
        if not all(part.encoder.n_columns for part in smaller_model.parts if part):
            tests[name] = len(fit.parameters.terms[name]), math.nan, math.nan
            continue
        smaller = whole.refit(smaller_model.problem(fit.family, fit.rows().training, fit.dropped))
        df, rise = _df(smaller, whole), max(2 * (_evidence(whole) - _evidence(smaller)), 0)
        rise = rise if df and smaller.estimate.converged else math.nan
        tests[name] = df, rise, special.chdtrc(df, rise)
    return tests


def _without(model: FormulaModel, name: str) -> FormulaModel:
    return model.with_terms([t for t in model.encoder.terms if t.role != "fixed" or t.name != name])


def _part_without(model: FormulaModel, name: str) -> FormulaModel:
    """Without a term of another part, by a name such as `zero~x`."""

    def narrowed(part: Part) -> Part:
        old = part.encoder
        terms = [term for term in old.terms if f"{part.name}~{term.name}" != name]
        return part._replace(encoder=Encoder(terms, list(old.variables.values()), old.evaluator))

    return replace(model, parts=[part and narrowed(part) for part in model.parts])


def compare_nested(fits: Sequence[Fitted]) -> pd.DataFrame:
    """A variance of zero is on the boundary, which makes the statistic an even mixture of two
    chi-squares (Stram and Lee, 1994). For several variances at once that is an upper bound."""
    fits = sorted(fits, key=_count)
    for fit in fits:
        _require_likelihood(fit)
    is_shared = [_require_nested(*pair) for pair in pairwise(fits)]
    is_restricted = all(is_shared) and all(
        isinstance(fit, FittedMarginal) and fit.reml for fit in fits
    )
    fits = fits if is_restricted else list(map(_by_likelihood, fits))
    logliks, tests = list(map(_evidence, fits)), [(math.nan,) * 3]
    for (small, large), (below, above) in zip(pairwise(fits), pairwise(logliks), strict=True):
        df, rise = _df(small, large), max(2 * (above - below), 0)
        pvalue = special.chdtrc(df, rise)
        if _n_bounded(large) > _n_bounded(small) and rise > 1e-5:
            pvalue = (pvalue + (special.chdtrc(df - 1, rise) if df > 1 else 0)) / 2
        tests.append((df, rise, pvalue))
    index = pd.Index(list(map(in_full, fits)), name="model")
    table = pd.DataFrame(tests, index, ["df", "statistic", "pvalue"])
    table.insert(0, "parameters", list(map(_count, fits)))
    table.insert(1, "reml_loglik" if is_restricted else "loglik", logliks)
    return table


def _require_likelihood(fit: Fitted) -> None:
    fit.require_likelihood("likelihood-ratio test")
    if not fit.family.has_density or fit.robust or not fit.estimate.converged:
        raise ValueError(
            "A likelihood-ratio test needs a converged fit, of a family with a likelihood, with "
            "its own errors. Use test('term')."
        )


def _by_likelihood(fit: Fitted) -> Fitted:
    if not (isinstance(fit, FittedMarginal) and fit.reml):
        return fit
    training = fit.rows().training
    return replace(fit.method, reml=False).fit(fit.problem(training))  # type: ignore[type-var,union-attr]


def _evidence(fit: Fitted) -> float:
    """The greatest log-likelihood, with any random effects and smooths integrated out."""
    measures = fit.rows()
    if isinstance(measures, MarginalMeasures):
        return measures.evidence
    if not fit.estimates_dispersion or fit.family.is_quadratic:
        return measures.loglik
    from scipy import optimize

    def loss(log: float) -> float:  # a plain fit's own is not at the best dispersion
        return -log_likelihood(measures.objective, fit.estimate.parameters, math.exp(log))

    return -float(optimize.minimize_scalar(loss, math.log(fit.dispersion) + np.array([0, 0.1])).fun)


def _count(fit: Fitted) -> int:
    """The parameters, less any of the smooths."""
    own = fit.n_variances if isinstance(fit, FittedMarginal) else 0
    rank = int((~fit.estimate.basis.aliased[: fit.model.shown.stop]).sum())
    return rank + own + fit.estimate.n_auxiliary + fit.estimates_dispersion


def _df(small: Fitted, large: Fitted) -> int:
    """An ordinary term adds nothing where it only takes over a smooth's straight part, as `x` does
    in `x + s(x)`. That column of the smooth is then aliased."""
    taken_over = [int(f.estimate.basis.aliased[_smooth_columns(f)].sum()) for f in (small, large)]
    return _count(large) - _count(small) - (taken_over[1] - taken_over[0])


def _smooth_columns(fit: Fitted) -> list[int]:
    return [column for smooth in fit.model.smooths for column in smooth.columns]


def _n_bounded(fit: Fitted) -> int:
    """The variances, and any chance of an extra zero, all of which stop at 0."""
    is_inflated = wrappers_of(fit.family).zero == "zero_inflation"
    return sum(term.shape[0] for term in fit.model.grouped("random")) + is_inflated


def _covariances(fit: Fitted) -> set[tuple[frozenset[str], frozenset[str]]]:
    """Each grouping with each pair of effects whose covariance is free."""
    terms = [(term.term, term.effects.names()) for term in fit.model.grouped("random")]
    return {
        (frozenset(term.label.split(":")), frozenset([a, b]))
        for term, names in terms
        for a in names
        for b in names
        if term.is_correlated or a == b
    }


def _require_nested(small: Fitted, large: Fitted) -> bool:
    """Refuse fits that are not nested. The result is whether they have the same ordinary columns on
    the same scale, as a comparison of restricted likelihoods needs."""
    require_comparable(small, large)
    names = list(map(in_full, (small, large)))
    smooths = [[smooth.term.label for smooth in fit.model.smooths] for fit in (small, large)]
    if smooths[0] != smooths[1]:
        raise ValueError(
            "Fits with different smooths have no likelihood-ratio test. Use the p-values in "
            "`smooths`, or compare their `aic`."
        )
    if len({fit.quadrature for fit in (small, large) if isinstance(fit, FittedMarginal)}) > 1:
        raise ValueError(
            "The fits differ in `quadrature`, and so in their errors. Give both the same."
        )
    if not _covariances(small) <= _covariances(large):
        raise ValueError(
            f"The fits are not nested: {names[1]!r} lacks a random effect, or a correlation, of "
            f"{names[0]!r}. Compare their `aic`."
        )
    if not _df(small, large):
        raise ValueError(
            f"{names[0]!r} and {names[1]!r} have as many parameters. Compare their `aic`."
        )
    plain = [_ordinary(fit) for fit in (small, large)]
    require_nested(plain[0], plain[1], names, may_be_same=True)
    require_parts_nested(small, large)
    (fixed, first), (other, second) = map(_squares, (small, large))
    for name in (name for name in first if name in second):
        if not math.isclose(first[name], second[name]):
            raise DataError(
                f"The fits are not of the same rows: they differ in the random effect {name}. Fit "
                "both to the same data."
            )
    is_same = small.model.shown_names == large.model.shown_names and fixed.shape == other.shape
    return is_same and np.allclose(fixed, other, rtol=1e-9, atol=0)


def _squares(fit: Fitted) -> tuple[Array, dict[str, float]]:
    """The mean squares of the ordinary and absorbed columns, and by name of the random ones."""
    measures, terms = fit.rows(), fit.model.grouped("random")
    squares = column_means(measures.training.rows, measures.objective.totals.total_weight)[1]
    named = (zip(term.names(), squares[np.r_[term.columns]], strict=True) for term in terms)
    return squares[: fit.model.shown.stop], dict(chain(*named))


def _ordinary(fit: Fitted) -> Measures:
    """The fit's rows, with the columns of random effects and smooths taken as aliased."""
    measures, basis = fit.rows(), fit.estimate.basis
    aliased = np.ones_like(basis.aliased)
    aliased[: fit.model.shown.stop] = basis.aliased[: fit.model.shown.stop]
    estimate = replace(fit.estimate, basis=replace(basis, aliased=aliased))
    return Measures(measures.objective, estimate, measures.training)
