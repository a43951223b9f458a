"""Checking the normal approximation, by Pareto-smoothed importance sampling of the posterior."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from cumulant.fitting import wald
from cumulant.fitting.bayes import sampling
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.bayes.skew import Skew
from cumulant.solvers.driver import require_count
from cumulant.support.types import Array

MOST_K = 0.7  # above it, no practical number of draws gives reliable corrections
MOST_SHIFT = 0.5  # standard deviations; a limit this far off leaves 0.7% or 7% outside, not 2.5%
_LEAST_DRAWS = 1000


class Corrections(NamedTuple):
    trusted: bool
    verdict: str
    pareto_k: float
    effective_draws: float
    log_evidence: float
    table: pd.DataFrame
    corrected: FittedPosterior | None  # by the weighted draws, where they are reliable


def check(fit: FittedPosterior, n: int, seed: int, level: float) -> Corrections:
    require_count("n", n, _LEAST_DRAWS)
    objective, parameters, mode = fit.rows().objective, fit.parameters, fit.estimate.parameters
    own = parameters.coefficients
    normal = wald.columns(fit.values[own], fit.errors[own], fit.df, level)
    noise = fit.generator(n, seed).standard_normal((math.ceil(n / 2), len(mode)))
    half = fit.laplace.deviations(noise)
    points = mode + np.vstack([half, -half])  # mirrored pairs cancel the chance in the means
    rises = (sampling.values(objective, points) - fit.estimate.value) / fit.dispersion
    log_ratios = np.tile((noise**2).sum(axis=1) / 2, 2) - rises
    if not np.isfinite(log_ratios).any():
        raise ValueError(
            "The approximation cannot be trusted: every draw from it lies where the "
            f"{fit.family.link_name} link gives an impossible mean. Use the family's default link."
        )
    ratios, k = smoothed(np.exp(log_ratios - log_ratios.max()))
    weights = ratios / ratios.sum()
    reported = parameters.report(points)[:, parameters.coefficients]
    # Only the change that the weights make is estimated, so that equal weights correct nothing.
    moves = _described(reported, weights, level) - _described(reported, weights * 0 + 1, level)
    mean, lower, upper = moves + np.array([normal[key] for key in ("estimate", "lower", "upper")])
    shifts = np.abs(moves).max(axis=0) / normal["se"]
    columns = {"mode": normal["estimate"], "mean": mean, "lower": lower, "upper": upper}
    table = pd.DataFrame({**columns, "shift": shifts}, parameters.names)

    # The tail's shape is free of its size, and means nothing if all weights are nearly equal.
    is_reliable = k <= MOST_K or weights.max() * len(weights) < 2
    effective = float(1 / (weights @ weights))
    trusted, verdict = _verdict(is_reliable, table["shift"], effective)
    log_evidence = float(fit.posterior.log_evidence + log_ratios.max() + math.log(ratios.mean()))
    corrected = _weighted(fit, points, weights) if is_reliable else None
    return Corrections(trusted, verdict, k, effective, log_evidence, table, corrected)


def _weighted(fit: FittedPosterior, points: Array, weights: Array) -> FittedPosterior:
    if (skew := fit.posterior.skew) is None:  # the posterior is exactly normal
        return fit
    size = points.shape[1]
    skew = Skew(skew.doubt, True, sampling.Sample(np.zeros(size), np.eye(size), weights, points))
    return replace(fit, posterior=fit.detached_posterior()._replace(skew=skew))


def _verdict(is_reliable: bool, shifts: pd.Series, effective: float) -> tuple[bool, str]:
    remedy = "More rows or a narrower prior would help; otherwise sample the posterior by MCMC."
    if not is_reliable:
        return False, (
            "Do not trust the approximation, or these corrections: the posterior has weight where "
            f"the approximation has almost none. {remedy}"
        )
    if shifts.max() > MOST_SHIFT:
        remedy += " With so few effective draws, part of this may be chance: raise `n`." * (
            effective < _LEAST_DRAWS
        )
        return False, (
            f"Do not trust the approximation: the mean or a limit of {shifts.idxmax()} is off by "
            f"{shifts.max():.2f} standard deviations. Use the corrected values, and this check's "
            f"`sample`, `predict` and `predict_interval`. {remedy}"
        )
    return True, (
        "The approximation can be trusted: no mean or limit is off by more than "
        f"{max(shifts.max(), 0.01) if len(shifts) else 0:.2f} standard deviations."
    )


def _described(values: Array, weights: Array, level: float) -> Array:
    """The weighted mean, lower limit and upper limit of each column."""
    limits = sampling.quantiles(values, weights, np.array([1 - level, 1 + level]) / 2)
    return np.vstack([weights @ values / weights.sum(), limits])


def smoothed(ratios: Array) -> tuple[Array, float]:
    """The ratios with the largest replaced by quantiles of a generalised Pareto, and its shape k.

    This is the method of Vehtari and others (2024). The shape is Zhang and Stephens's (2009)
    estimate, drawn a little towards 1/2. It is minus infinity where the ratios are equal, and
    infinity where a few of them hold all the weight.
    """
    m, order = math.ceil(3 * math.sqrt(len(ratios))), np.argsort(ratios)
    floor, tail = ratios[order[-m - 1]], order[-m:]
    excess = ratios[tail] - floor
    if excess[-1] <= 1e-5 * floor:
        return ratios, -math.inf
    if excess[m // 4] <= 1e-100 * excess[-1]:
        return ratios, math.inf
    count = 30 + int(math.sqrt(m))
    spread = 1 - np.sqrt(count / (np.arange(count) + 0.5))
    thetas = 1 / excess[-1] + spread / (3 * excess[m // 4])
    shapes = np.log1p(-thetas[:, None] * excess).mean(axis=1)
    theta = special.softmax(m * (np.log(-thetas / shapes) - shapes - 1)) @ thetas
    shape = np.log1p(-theta * excess).mean()
    k = float((m * shape + 10 * 0.5) / (m + 10))
    quantiles = -shape / theta * special.boxcox(1 / (1 - (np.arange(m) + 0.5) / m), k)
    result = ratios.copy()
    result[tail] = np.minimum(floor + quantiles, ratios.max())
    return result, k
