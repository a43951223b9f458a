"""Likelihood-ratio tests: of each term, and between nested fits."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.measures import Measures, residual_df
from cumulant.inference.tests.nesting import require_comparable, require_nested
from cumulant.inference.tests.profile import Profile, Stuck, likelihood_rows
from cumulant.model.by_arrays import narrowed
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import ConvergenceWarning, DataError, listing, warn
from cumulant.support.progress import advance
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["df", "statistic", "pvalue"]
Test = tuple[int, float, float]


def drop1(fit: Fitted) -> pd.DataFrame:
    import pandas as pd

    with computing():
        if isinstance(fit, FittedMarginal):
            from cumulant.inference.tests.marginal import drop_terms

            tests = drop_terms(fit, _outermost(fit), _outermost_of_parts(fit))
        else:
            tests = _drop_terms(fit)
    if failed := [term for term, test in tests.items() if test[0] and math.isnan(test[1])]:
        warn(ConvergenceWarning(
            f"There is no test of {listing(failed)}: the model cannot be fitted without it, or has "
            "no residual degrees of freedom. Use test('term')."
        ))  # fmt: skip
    return pd.DataFrame(list(tests.values()), pd.Index(tests, name="term"), _COLUMNS)


def _drop_terms(fit: Fitted) -> dict[str, Test]:
    measures, tests = likelihood_rows(fit, "likelihood-ratio test", "test('term')"), {}
    dispersion, without = measures.dispersion, _firth_without if fit.firth else _without
    if fit.estimates_dispersion and fit.family.has_deviance:  # as in R's drop1, not its anova
        dispersion = np.divide(fit.measures.deviance, fit.df_resid or math.nan)
    for term, columns in _outermost(fit).items():
        advance(f"Testing: {term}")
        tests[term] = without(fit, measures, columns, dispersion)
    for term, places in _outermost_of_parts(fit).items():
        advance(f"Testing: {term}")
        tests[term] = _part_without(fit, measures, places)
    return tests


def _outermost(fit: Fitted) -> dict[str, range]:
    """The columns of the terms that no other term contains."""
    model = fit.model
    terms = model.encoder.terms if isinstance(model, FormulaModel) else ()
    terms = [term for term in terms if term.role == "fixed"]
    inner = {term.name for term in terms if any(set(term) < set(other) for other in terms)}
    return {name: columns for name, columns in model.terms.items() if name not in inner}


def _outermost_of_parts(fit: Fitted) -> dict[str, Array]:
    inner = {
        f"{part.name}~{term.name}"
        for part in filter(None, fit.model.parts)
        for term in part.encoder.terms
        if any(set(term) < set(other) for other in part.encoder.terms)
    }
    return {name: places for name, places in fit.parameters.terms.items() if name not in inner}


def _part_without(fit: Fitted, measures: Measures, places: Array) -> Test:
    keep = ~np.isin(np.arange(fit.estimate.layout.size), places)
    masks = [keep[place] for place in fit.estimate.layout.places]
    if not all(mask.any() for mask in masks):
        return len(places), math.nan, math.nan

    def without(block: Block) -> Block:
        own = zip(block.designs, masks, strict=True)
        return replace(block, designs=tuple(Z if not Z or m.all() else Z.select(m) for Z, m in own))

    problem = fit.problem(measures.training).on(Rows(measures.training.rows.parts.map(without)))
    try:
        smaller = fit.refit(replace(problem, model=replace(fit.model, parts=())))  # type: ignore[type-var]
    except DataError:
        return len(places), math.nan, math.nan
    df = fit.estimate.n_auxiliary - smaller.estimate.n_auxiliary
    if not (df and smaller.estimate.converged):
        return df, math.nan, math.nan
    return _test(2 * (smaller.estimate.value - fit.estimate.value), df, 1.0, fit.df)


def _without(fit: Fitted, measures: Measures, columns: range, dispersion: Any) -> Test:
    """Any columns that these had aliased come back, so the rank is found again."""
    keep, family = ~np.isin(np.arange(measures.estimate.layout.p), columns), fit.family
    if family.n_held_in_tests:
        family = measures.family.for_comparison()
    rank = int((~fit.estimate.basis.aliased).sum())
    if not keep.any():  # what is left is the null model
        df, scale = rank * family.n_predictors, np.mean(dispersion)
        return _test(fit.measures.null_deviance - fit.measures.deviance, df, scale, fit.df)
    try:
        smaller = fit.refit(
            replace(narrowed(fit.problem(measures.training), keep), family=family)
        ).measures
    except DataError:
        return family.n_predictors * len(columns), math.nan, math.nan
    assert isinstance(smaller, Measures)
    df = family.n_predictors * (rank - int((~smaller.estimate.basis.aliased).sum()))
    if not (df and smaller.estimate.converged):
        return df, math.nan, math.nan
    if family is not fit.family:
        return _test(smaller.deviance - fit.measures.deviance, df, dispersion, fit.df)
    return _compare(smaller, measures, df, dispersion, fit.df)


def _firth_without(fit: Fitted, measures: Measures, columns: range, dispersion: Any) -> Test:
    """The coefficients are fixed at zero, and the penalty stays the whole model's."""
    places = fit.parameters.of_columns(columns)
    places = places[np.isfinite(fit.values[places])]
    if not len(places):
        return 0, math.nan, math.nan
    try:
        rise = Profile(fit, measures, places).deviance(np.zeros(len(places)))
    except Stuck:
        rise = math.nan
    return _test(rise, len(places), dispersion, fit.df)


def _compare(
    smaller: Measures, larger: Measures, df: int, dispersion: Any, df_resid: float
) -> Test:
    if not np.ndim(dispersion):
        return _test(2 * (smaller.estimate.value - larger.estimate.value), df, dispersion, df_resid)
    # Several responses: Wilks's ratio of determinants, by Rao's F.
    k, q = len(dispersion), df / len(dispersion)
    logs = [
        np.linalg.slogdet(m.dispersion * residual_df(m.nobs, m.family, m.estimate))[1]
        for m in (smaller, larger)
    ]
    s = math.sqrt((df**2 - 4) / (k**2 + q**2 - 5)) if k**2 + q**2 > 5 else 1.0
    df_resid = s * (df_resid - (k - q + 1) / 2) - df / 2 + 1
    return _test(df_resid * np.expm1((logs[0] - logs[1]) / s), df, 1.0, df_resid)


def _test(rise: float, df: int, dispersion: float, df_resid: float) -> Test:
    return df, *wald.joint(float(np.maximum(rise, 0) / dispersion), df, df_resid)


def nested_tests(fits: Sequence[Fitted]) -> pd.DataFrame:
    import pandas as pd

    if any(isinstance(fit, FittedMarginal) or fit.family.is_composite for fit in fits):
        from cumulant.inference.tests.marginal import compare_nested

        with computing():
            return compare_nested(fits)
    ordered = sorted(fits, key=lambda fit: -fit.df_resid)
    rows = [likelihood_rows(fit, "likelihood-ratio test", "test('term')") for fit in ordered]
    largest, tests = ordered[-1], [(math.nan, math.nan, math.nan)]
    with computing():
        for (small, smaller), (large, larger) in pairwise(zip(ordered, rows, strict=True)):
            require_comparable(small, large)
            require_nested(smaller, larger, [fit.model.description for fit in (small, large)])
            df = int(large.n_parameters - small.n_parameters)
            tests.append(_compare(smaller, larger, df, rows[-1].dispersion, largest.df))
    table = pd.DataFrame(
        tests, pd.Index([f.model.description for f in ordered], name="model"), _COLUMNS
    )
    table.insert(0, "df_resid", [fit.df_resid for fit in ordered])
    table.insert(1, "deviance", [fit.measures.deviance for fit in ordered])
    return table
