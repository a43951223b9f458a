"""Likelihood-ratio tests: of each term, and between nested fits."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.fitting.estimate import estimate
from cumulant.fitting.measures import Measures, residual_df
from cumulant.fitting.setup import build
from cumulant.formula.encoder import term_name
from cumulant.inference import wald
from cumulant.inference.tests.nesting import require_comparable, require_nested
from cumulant.inference.tests.profile import Profile, Stuck, likelihood_rows
from cumulant.model.by_formula import FormulaModel
from cumulant.results.fit import Fit
from cumulant.solvers.auto import Auto
from cumulant.support.errors import ConvergenceWarning, DataError, listing, warn
from cumulant.support.progress import advance
from cumulant.support.threads import computing

if TYPE_CHECKING:
    import pandas as pd

_COLUMNS = ["df", "statistic", "pvalue"]
Test = tuple[int, float, float]


def drop1(fit: Fit) -> pd.DataFrame:
    import pandas as pd

    measures, tests = likelihood_rows(fit, "likelihood-ratio test", "test('term')"), {}
    with computing():
        dispersion = measures.dispersion
        if fit._estimates_dispersion and fit._family.has_deviance:  # as in R's drop1, not its anova
            dispersion = np.divide(fit.deviance, fit.df_resid or math.nan)
        for term, columns in _outermost(fit).items():
            advance(f"Testing: {term}")
            without = _firth_without if fit._firth else _without
            tests[term] = without(fit, measures, columns, dispersion)
    if failed := [term for term, test in tests.items() if test[0] and math.isnan(test[1])]:
        warn(ConvergenceWarning(
            f"There is no test of {listing(failed)}: the model cannot be fitted without it, or has "
            "no residual degrees of freedom. Use test('term')."
        ))  # fmt: skip
    return pd.DataFrame(list(tests.values()), pd.Index(tests, name="term"), _COLUMNS)


def _outermost(fit: Fit) -> dict[str, range]:
    """The columns of the terms that no other term contains."""
    model = fit._model
    terms = model.encoder.terms if isinstance(model, FormulaModel) else ()
    inner = {term_name(term) for term in terms if any(set(term) < set(other) for other in terms)}
    return {name: columns for name, columns in model.terms.items() if name not in inner}


def _without(fit: Fit, measures: Measures, columns: range, dispersion: Any) -> Test:
    """Any columns that these had aliased come back, so the rank is found again."""
    keep, family = ~np.isin(np.arange(measures.estimate.layout.p), columns), fit._family
    if family.n_held_in_tests:
        family = measures.family.for_comparison()
    rank = int((~fit._estimate.basis.aliased).sum())
    if not keep.any():  # what is left is the null model
        df, scale = rank * family.n_predictors, np.mean(dispersion)
        return _test(fit.null_deviance - fit.deviance, df, scale, fit._df)
    rows = measures.training.rows.select(keep)
    objective, basis = build(rows, family, fit._model.intercept, sampled=True)
    if not (df := family.n_predictors * (rank - int((~basis.aliased).sum()))):
        return 0, math.nan, math.nan
    try:
        smaller = Measures(objective, estimate(objective, basis, Auto()), measures.training)
    except DataError:
        return df, math.nan, math.nan
    if not smaller.estimate.converged:
        return df, math.nan, math.nan
    if family is not fit._family:
        return _test(smaller.deviance - fit.deviance, df, dispersion, fit._df)
    return _compare(smaller, measures, df, dispersion, fit._df)


def _firth_without(fit: Fit, measures: Measures, columns: range, dispersion: Any) -> Test:
    """The coefficients are fixed at zero, and the penalty stays the whole model's."""
    places = fit._parameters.of_columns(columns)
    places = places[np.isfinite(fit._values[places])]
    if not len(places):
        return 0, math.nan, math.nan
    try:
        rise = Profile(fit, measures, places).deviance(np.zeros(len(places)))
    except Stuck:
        rise = math.nan
    return _test(rise, len(places), dispersion, fit._df)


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


def anova(*fits: Fit) -> pd.DataFrame:
    """Likelihood-ratio tests between nested fits to the same rows, from the smallest up.

    Each row tests a fit against the one above: by F where the dispersion is estimated, and
    otherwise by chi-square. Fits that are not nested, or not of the same rows, are refused.

    >>> import cumulant as cm
    >>> data = {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}
    >>> small, large = (cm.glm(formula, data, "poisson") for formula in ("y ~ 1", "y ~ x"))
    >>> cm.anova(small, large)["pvalue"].round(4).to_dict()
    {'y ~ 1': nan, 'y ~ x': 0.0408}
    """
    import pandas as pd

    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError(
            "Give two or more fits, as in cm.anova(smaller, larger). For the terms of one fit, use "
            "fit.drop1()."
        )
    ordered = sorted(fits, key=lambda fit: -fit.df_resid)
    rows = [likelihood_rows(fit, "likelihood-ratio test", "test('term')") for fit in ordered]
    largest, tests = ordered[-1], [(math.nan, math.nan, math.nan)]
    with computing():
        for (small, smaller), (large, larger) in pairwise(zip(ordered, rows, strict=True)):
            require_comparable(small, large)
            require_nested(smaller, larger, [fit._model.description for fit in (small, large)])
            df = int(large._n_parameters - small._n_parameters)
            tests.append(_compare(smaller, larger, df, rows[-1].dispersion, largest._df))
    table = pd.DataFrame(
        tests, pd.Index([f._model.description for f in ordered], name="model"), _COLUMNS
    )
    table.insert(0, "df_resid", [fit.df_resid for fit in ordered])
    table.insert(1, "deviance", [fit.deviance for fit in ordered])
    return table
