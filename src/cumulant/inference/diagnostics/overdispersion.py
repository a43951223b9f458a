"""The test for more variance than the family allows."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cumulant.engine.rows import Block
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd


def overdispersion(fit: Fitted) -> pd.Series:
    """Farrington's (1996) form of Pearson's statistic, whose variance holds for small means too.

    Rows that are predicted perfectly can show no spread. They are left out, with the coefficients
    that they alone determine.
    """
    import pandas as pd

    fit.require_likelihood("test of overdispersion")
    family = fit.predictor.family
    if not family.can_be_overdispersed:
        raise ValueError(
            "Overdispersion is variance beyond what the mean alone implies, so the test is for the "
            "binomial, poisson, negative_binomial and exponential families and the quasi ones, "
            f"not {family.name}."
        )
    measures, (below, above) = fit.rows(), family.variance(np.array([-1.0, 1.0]))
    linear, quadratic = (above - below) / 2, (above + below) / 2
    predictor, estimate = fit.predictor, fit.estimate

    def totals(block: Block) -> Array:
        eta = predictor.eta(block)
        r, mu = family.pearson(block.y, eta)[0], family.mean(eta)[0]
        skew = np.where(
            r == 0, 0.0, (linear + 2 * quadratic * mu) * r / np.sqrt(family.variance(mu))
        )
        freedom = np.maximum(1 + quadratic / block.sizes, 0)  # a single trial has none
        squares = block.sizes * r**2
        modified = np.where(freedom > 0, squares - skew, 1.0)
        terms = np.stack([squares, modified - 1, freedom, np.ones(len(block))])
        if estimate.direction is not None:
            terms[:, np.isinf(predictor.link(block)[0])] = 0
        return np.asarray(block.count(terms).sum(axis=1))

    pearson, excess, freedom, n = measures.objective.rows.sum(totals)
    n_separated = int((estimate.held[: estimate.layout.p] & ~estimate.basis.aliased).sum())
    df_resid = fit.df_resid - (fit.nobs - round(n)) + n_separated
    if not freedom > 0 or df_resid <= 0:
        raise ValueError(
            "Overdispersion cannot show in a response of single trials, nor without residual "
            "degrees of freedom. If rows come in groups, use robust(cluster=...)."
        )
    # Scaled to the chi-square of the same mean and variance. A row has variance 2 * freedom.
    df = freedom * df_resid / n
    statistic, pvalue = wald.joint(max(freedom + excess, 0), df, np.inf)
    result = {"ratio": pearson / df_resid, "df": df, "statistic": statistic, "pvalue": pvalue}
    return pd.Series(result, name="overdispersion")
