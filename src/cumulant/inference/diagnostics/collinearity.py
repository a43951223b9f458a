"""How much the other terms inflate each term's variance."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.linalg.cholesky import EXACT, Cholesky
from cumulant.support.errors import listing
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd


def vif(fit: Fitted) -> pd.DataFrame:
    """Fox and Monette's (1992) generalised factors, from the correlations of the estimates."""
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
    places = parameters.of_columns([column for own in terms.values() for column in own])
    owns = [parameters.of_columns(columns) for columns in terms.values()]
    with computing():
        is_large = (
            len(places) > 500 and isinstance(fit.measures, Measures) and fit.kind == Fitted.kind
        )
        if (
            is_large
            and fit.rows().objective.rows.shape.n_large
            and not np.ndim(fit.measures.dispersion)
        ):
            logs = np.array(list(_from_information(fit, places, owns)))
        else:
            logs = np.array(list(_from_covariance(fit, places, owns)))
    sizes = np.array(list(map(len, owns)), dtype=int)
    columns = {"vif": np.exp(logs), "df": sizes, "se_factor": np.exp(logs / (2 * sizes))}
    return pd.DataFrame(columns, pd.Index(terms, name="term"))


def _from_covariance(fit: Fitted, places: Array, terms: list[Array]) -> Iterator[float]:
    covariance = fit.parameters.covariance(fit.covariance, places)
    se = np.sqrt(covariance.diagonal())
    correlation = covariance / np.outer(se, se)
    inverse = np.linalg.inv(correlation)
    for own in (np.searchsorted(places, term) for term in terms):
        yield sum(np.linalg.slogdet(m[np.ix_(own, own)])[1] for m in (correlation, inverse))


def _from_information(fit: Fitted, places: Array, terms: list[Array]) -> Iterator[float]:
    """The same from determinants of parts of the information, which never square a large factor."""
    parameters, free, layout = fit.parameters, ~fit.estimate.held, fit.estimate.layout
    information, every = fit.rows().information.matrix, np.arange(layout.size)
    others = ~np.isin(every, places)[free]
    if len(replaced := parameters.of_columns(fit.estimate.basis.replaced.tolist())):
        # Back to the data's own columns, less only what the intercept explains of them.
        own = np.transpose([parameters.working(1.0 * (every == j)) for j in replaced])[free]
        own[others] -= Cholesky(information.select(others)).solve((information @ own)[others])
        rows, replaced = (information @ own).T, np.cumsum(free)[replaced] - 1
        rows[:, replaced] = rows @ own
        information = information.with_rows(replaced, rows)

    def log_determinant(keep: Array) -> float:
        return Cholesky(information.select(keep), 0.0, accuracy=EXACT).log_determinant()

    whole = log_determinant(others) + log_determinant(others | True)
    for is_own in (np.isin(every, term)[free] for term in terms):
        yield log_determinant(others | is_own) + log_determinant(~is_own) - whole
