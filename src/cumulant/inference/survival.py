"""Survival curves, quantiles and restricted means of a continuous response, with their limits."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.base import Family, limit
from cumulant.families.links import LINKS, Link
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.predictor_covariance import PredictorCovariance
from cumulant.inference import delta
from cumulant.inference.prediction import for_rows, new_rows
from cumulant.support.threads import computing
from cumulant.support.types import Array

# The tanh-sinh rule on (0, 1) (Takahasi and Mori, 1974). It stays accurate where a quantile
# function is steep at its ends.
_T = np.linspace(-3, 3, 49)
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
_WEIGHTS = _NODES * _NODES[::-1] * np.pi * np.cosh(_T) * (_T[1] - _T[0])

Measure = Callable[[Any, float], Array]  # of the rows' distributions, at one value


def _restricted_mean(distribution: Any, end: float) -> Array:
    """E min(Y, end), as an integral of the quantile function."""
    below, above = distribution.cdf(end), distribution.sf(end)
    quantiles = (np.minimum(distribution.ppf(below * node), end) for node in _NODES)
    inside = sum(w * np.where(below > 0, q, 0.0) for w, q in zip(_WEIGHTS, quantiles, strict=True))
    return np.asarray(below * inside + above * end)


_MEASURES: dict[str, tuple[str, Measure]] = {
    "survival": ("times", lambda distribution, time: distribution.sf(time)),
    "quantile": ("shares", lambda distribution, share: distribution.ppf(share)),
    "restricted_mean": ("times", _restricted_mean),
}


def require_continuous(family: Family, what: str) -> None:
    if not (family.is_composite and family.is_continuous):
        raise ValueError(
            f"`{what}` is for a model of times, such as Surv(time, event) ~ x with the weibull "
            "family, or another censored response. For other limits, use predict_interval."
        )


def _at_each(measure: Measure, values: Array, family: Family, eta: Array) -> Array:
    distribution = family.distribution(eta, np.ones(eta.shape[1]), 1.0)
    return np.array([measure(distribution, value) for value in values])


def _of_constant(what: str, values: Array, end: Array) -> Array:
    """The measure of a response that is certain to lie at this end of its range."""
    if what == "survival":
        return np.asarray(np.heaviside(end - values, 0.0))
    return np.asarray(end + 0 * values if what == "quantile" else np.minimum(end, values))


def survival_table(
    fit: Fitted, what: str, data: Any, values: Any, level: float, **rules: str
) -> Any:
    """For each row and value: the estimate, and its lower and upper limit."""
    import pandas as pd

    require_continuous(fit.family, what)
    name, measure = _MEASURES[what]
    try:
        at = np.atleast_1d(np.asarray(values, dtype=float))
    except (TypeError, ValueError):
        at = np.array([np.nan])
    is_valid = (at > 0) & (at < 1) if what == "quantile" else np.isfinite(at)
    if at.ndim > 1 or not len(at) or not is_valid.all():
        should = "between 0 and 1" if what == "quantile" else "finite"
        raise ValueError(f"`{name}` must be a number or a list of them, each {should}.")
    critical, predictor = wald.critical_value(level, fit.df), fit.predictor
    with computing():
        covariance = PredictorCovariance(fit.covariance, fit.estimate.layout)
    quantity, lacking = partial(_at_each, measure, at), fit.lacks_error
    link: Link = delta.scale_for(fit.family.means)

    def columns(block: Block) -> Array:
        eta, direction = predictor.eta(block), predictor.estimate.direction
        estimates = quantity(predictor.at(block), eta)
        margins = critical * delta.errors(quantity, predictor, covariance, block).se
        margins[:, delta.rests_on(block, lacking, predictor)] = np.nan
        if direction is not None:  # as for a level whose rows are all censored
            far = limit(eta, block.X.times(direction[None, : predictor.estimate.layout.p]))
            mean = predictor.part("mean", block)
            is_far = np.isinf(far[0]) | np.isnan(mean[0])
            end = np.where(np.isfinite(far) | fit.family.has_mass_at_zero, np.nan, mean)
            margins[:, is_far] = np.nan
            estimates = np.where(is_far, _of_constant(what, at[:, None], end), estimates)
        if what == "survival":  # on the scale of the log cumulative hazard
            ends = 1 - delta.limits(1 - estimates, margins, LINKS["cloglog"])[::-1]
        else:
            ends = delta.limits(estimates, margins, link)
        ends = np.where(margins == 0, estimates, ends)
        return np.vstack(
            [estimates, *(np.minimum(ends, at[:, None]) if what == "restricted_mean" else ends)]
        )

    def wrap(rows: Array, index: Any) -> Any:
        names = [what, "lower", "upper"]
        heads = pd.MultiIndex.from_product([names, at.tolist()]) if np.ndim(values) else names
        return pd.DataFrame(rows.T, index, heads, copy=False)

    new = new_rows(fit, data, offset=None, exposure=None, **rules)
    return new.source.collect(for_rows(new, predictor, columns, 3 * len(at)), wrap)
