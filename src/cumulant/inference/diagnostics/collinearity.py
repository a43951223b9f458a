"""How much the other terms inflate each term's variance."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cumulant.fitting.fitted import Fitted
from cumulant.support.errors import listing
from cumulant.support.threads import computing

if TYPE_CHECKING:
    import pandas as pd


def vif(fit: Fitted) -> pd.DataFrame:
    """Fox and Monette's generalised factors, from the correlations of the estimates."""
    import pandas as pd

    fit.require_likelihood("variance inflation")
    if fit.robust is not None:
        fit.rows()  # a saved fit has its robust covariance alone
        fit = replace(fit, robust=None)
    parameters, terms = fit.parameters, fit.model.terms
    if (undefined := ~np.isfinite(fit.values[parameters.coefficients])).any():
        raise ValueError(
            "Variance inflation needs finite estimates, and these are aliased or separated: "
            f"{listing(np.array(parameters.names)[undefined])}. Remove or merge them first."
        )
    places = parameters.of_columns(range(fit.model.intercept, parameters.layout.p))
    rows = []
    with computing():
        covariance = parameters.covariance(fit.covariance)[np.ix_(places, places)]
        se = np.sqrt(covariance.diagonal())
        correlation = covariance / np.outer(se, se)
        inverse = np.linalg.inv(correlation)
        for columns in terms.values():
            own = np.searchsorted(places, parameters.of_columns(columns))
            log = sum(np.linalg.slogdet(m[np.ix_(own, own)])[1] for m in (correlation, inverse))
            rows.append((np.exp(log), len(own), np.exp(log / (2 * len(own)))))
    return pd.DataFrame(rows, pd.Index(terms, name="term"), ["vif", "df", "se_factor"])
