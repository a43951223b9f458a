"""Checks of a model as a whole: collinearity between its terms, and overdispersion."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cumulant.engine.rows import Block
from cumulant.engine.threads import computing
from cumulant.errors import listing
from cumulant.families.scalar import ScalarFamily
from cumulant.inference import wald
from cumulant.types import Array

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.fit import Fit

# The families whose variance is quadratic in the mean, and has no scale of its own.
_FIXED_VARIANCE = (
    *("binomial", "quasibinomial", "poisson", "quasipoisson", "negative_binomial", "exponential"),
)


def vif(fit: Fit) -> pd.DataFrame:
    """Fox and Monette's generalised factors, from the correlations of the estimates."""
    import pandas as pd

    fit._require_likelihood("variance inflation")
    if fit._robust is not None:
        fit._rows()  # a saved fit has its robust covariance alone
        fit = replace(fit, _robust=None)
    parameters, terms = fit._parameters, fit._model.terms
    if (undefined := ~np.isfinite(fit._values[parameters.coefficients])).any():
        raise ValueError(
            "Variance inflation needs finite estimates, and these are aliased or separated: "
            f"{listing(np.array(parameters.names)[undefined])}. Remove or merge them first."
        )
    places = parameters.of_columns(range(fit._model.intercept, parameters.layout.p))
    rows = []
    with computing():
        covariance = parameters.covariance(fit._covariance)[np.ix_(places, places)]
        se = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(se, se)
        inverse = np.linalg.inv(correlation)
        for columns in terms.values():
            own = np.searchsorted(places, parameters.of_columns(columns))
            log = sum(np.linalg.slogdet(m[np.ix_(own, own)])[1] for m in (correlation, inverse))
            rows.append((np.exp(log), len(own), np.exp(log / (2 * len(own)))))
    return pd.DataFrame(rows, pd.Index(terms, name="term"), ["vif", "df", "se_factor"])


def overdispersion(fit: Fit) -> pd.Series:
    """Farrington's form of Pearson's statistic, whose variance holds for small means too."""
    import pandas as pd

    fit._require_likelihood("test of overdispersion")
    family = fit._predictor.family
    if family.name not in _FIXED_VARIANCE or not isinstance(family, ScalarFamily):
        raise ValueError(
            "Overdispersion is variance beyond what the mean alone implies, so the test is for the "
            f"families {listing(_FIXED_VARIANCE)}, not {family.name}."
        )
    measures, (below, above) = fit._rows(), family.variance(np.array([-1.0, 1.0]))
    linear, quadratic = (above - below) / 2, (above + below) / 2
    coefficients = measures.coefficients

    def totals(block: Block) -> Array:
        eta = block.predictor(coefficients)
        r, mu = family.pearson(block.y, eta)[0], family.mean(eta)[0]
        skew = np.where(
            r == 0, 0.0, (linear + 2 * quadratic * mu) * r / np.sqrt(family.variance(mu))
        )
        freedom = np.maximum(1 + quadratic / block.sizes, 0)  # a single trial has none
        squares = block.sizes * r**2
        modified = np.where(freedom > 0, squares - skew, 1.0)
        return np.asarray(block.count(np.stack([squares, modified - 1, freedom])).sum(axis=1))

    pearson, excess, freedom = measures.objective.rows.sum(totals)
    if not freedom > 0 or fit.df_resid <= 0:
        raise ValueError(
            "Overdispersion cannot show in a response of single trials, nor without residual "
            "degrees of freedom. If rows come in groups, use robust(cluster=...)."
        )
    # Scaled to the chi-square of the same mean and variance. A row has variance 2 * freedom.
    df = freedom * fit.df_resid / fit.nobs
    statistic, pvalue = wald.joint(max(freedom + excess, 0), df, np.inf)
    result = {"ratio": pearson / fit.df_resid, "df": df, "statistic": statistic, "pvalue": pvalue}
    return pd.Series(result, name="overdispersion")
