"""Each fitted curve's degrees of freedom, its test, and the other curve that is most like it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from cumulant.engine.basis import units
from cumulant.fitting import wald
from cumulant.fitting.covariance import Inverse, Robust
from cumulant.fitting.estimate import Estimate
from cumulant.formula.smooths import Curve
from cumulant.support.types import Array


class CurveFacts(NamedTuple):
    edf: float
    statistic: float
    pvalue: float
    concurvity: float  # the largest share of the curve that one other's basis could draw
    rival: float  # that one's place among the curves


def curve_facts(
    curves: Sequence[Curve],
    estimate: Estimate,
    inverse: Inverse,
    penalty: Array,
    dispersion: float,
    df: float,
    robust: Robust | None,
) -> list[CurveFacts]:
    """`inverse` is that of the penalised information, at unit dispersion. `robust` errors change
    the tests alone."""
    df = robust.df if robust and robust.df else df
    free, b = inverse.free, estimate.parameters
    owns = [curve.columns[free[curve.columns]] for curve in curves]
    every = np.concatenate(owns)
    gram = inverse.factor.matrix.columns(np.cumsum(free)[every] - 1)[np.cumsum(free)[every] - 1]
    gram = gram - np.diag(penalty[every])
    places, facts = np.split(np.arange(len(every)), np.cumsum(list(map(len, owns)))[:-1]), []
    roots = [_root(gram[np.ix_(own, own)]) for own in places]
    for index, (own, place, root) in enumerate(zip(owns, places, roots, strict=True)):
        columns = units(np.isin(np.arange(len(b)), own))
        V = inverse @ columns
        edf = len(own) - float(V[own].diagonal() @ penalty[own])
        # The trace of 2 F - F F, for F = I - V S, allows for the bias of the smoothing.
        rank = len(own) - float(penalty @ V**2 @ penalty[own])
        sandwich, is_testable = None, not is_separated(curves[index], estimate)
        if robust and robust.covariance:
            sandwich = (robust.covariance @ columns)[own]
            is_testable &= set(own).isdisjoint(robust.unsupported) and not np.isnan(sandwich).any()
        f, covariance = root @ b[own], dispersion * root @ V[own] @ root.T
        if not is_testable:
            test = math.nan, math.nan
        elif (scales := np.sqrt(penalty[own])).all():
            u, scaling = scales * b[own] / math.sqrt(dispersion), np.outer(scales, scales)
            sandwich = None if sandwich is None else sandwich * scaling / dispersion
            test = _variance_test(u, V[own] * scaling, sandwich, df)
        elif sandwich is None:
            test = _test(f, covariance, rank, df)
        else:
            test = _robust_test(f, covariance, root @ sandwich @ root.T, rank, df)
        size, shares = float(f @ f), np.zeros(len(curves))
        for other in (j for j in range(len(curves)) if j != index and size > 0):
            pull = gram[np.ix_(places[other], place)] @ b[own]
            shares[other] = (np.linalg.lstsq(roots[other].T, pull)[0] ** 2).sum() / size
        facts.append(CurveFacts(edf, *test, min(shares.max(), 1.0), int(shares.argmax())))
    return facts


def is_separated(curve: Curve, estimate: Estimate) -> bool:
    return bool((estimate.held[curve.columns] & ~estimate.basis.aliased[curve.columns]).any())


def _root(gram: Array) -> Array:
    scales = np.sqrt(gram.diagonal().clip(min=1e-300))
    sizes, axes = np.linalg.eigh(gram / np.outer(scales, scales))
    return np.asarray((axes[:, sizes > 1e-10] * np.sqrt(sizes[sizes > 1e-10])).T * scales)


def _whitening(covariance: Array) -> Array:
    """Columns that give uncorrelated scores of unit variance, from the widest direction down."""
    variances, axes = np.linalg.eigh(covariance)
    is_real = variances > 1e-14 * variances.max(initial=0)
    return np.asarray(axes[:, is_real] / np.sqrt(variances[is_real]))[:, ::-1]


def _test(f: Array, covariance: Array, rank: float, df: float) -> tuple[float, float]:
    """Wald's, with an inverse of fractional rank (Wood, 2013). It is F where `df` is finite."""
    if not len(z := f @ _whitening(covariance)):
        return math.nan, math.nan
    whole, part = divmod(rank := min(max(rank, 1.0), len(z)), 1)
    whole = int(whole)
    statistics, weights = np.array([z[:whole] @ z[:whole]]), np.ones(1)
    if part:
        # The last two directions are mixed, and the eigenvectors' signs leave two ways to do it.
        mixed = math.sqrt(2 * part * (1 - part)) * z[whole - 1] * z[whole]
        statistics = statistics + part * z[whole] ** 2 + np.array([mixed, -mixed])
        # The statistic is then a chi-square times a weight, which is averaged over the sphere.
        grid = (np.arange(64) + 0.5) / 64
        pair = (1 + part + math.sqrt(1 - part**2) * np.cos(np.pi * grid)) / 2
        share = 1 - grid ** (2 / (whole - 1)) if whole > 1 else np.ones(1)
        weights, whole = (1 - np.outer(share, 1 - pair)).ravel(), whole + 1
    ratios = np.divide.outer(statistics, weights)
    if df == math.inf:
        return float(statistics.mean()), float(special.chdtrc(whole, ratios).mean())
    return float(statistics.mean() / rank), float(special.fdtrc(whole, df, ratios / whole).mean())


def _robust_test(
    f: Array, covariance: Array, sandwich: Array, rank: float, df: float
) -> tuple[float, float]:
    """The model's own statistic, scaled to a chi-square or an F by its mean and variance under the
    sandwich (Rao and Scott, 1984). Inverting the sandwich would reject far too often, unless the
    clusters were very many."""
    whitening = _whitening(covariance)
    whitening = whitening * np.sqrt((max(rank, 1.0) - np.arange(whitening.shape[1])).clip(0, 1))
    weights = np.linalg.eigvalsh(whitening.T @ sandwich @ whitening).clip(min=0)
    if not weights.any():
        return math.nan, math.nan
    count = weights.sum() ** 2 / (weights @ weights)
    ratio = ((f @ whitening) ** 2).sum() / weights.sum()
    statistic, pvalue = wald.joint(ratio * count, count, df)
    return float(statistic), float(pvalue)


def _variance_test(
    u: Array, covariance: Array, sandwich: Array | None, df: float
) -> tuple[float, float]:
    """For a curve with no free part, such as a cyclic one: that its variance is zero (Wood, 2013).

    Its coefficients u are scaled so that their prior is standard normal. If the curve is zero, they
    vary by V - V V for their `covariance` V, and a `sandwich` takes the place of the first V.
    """
    kept, axes = np.linalg.eigh(covariance)
    edfs, statistic = (1 - kept).clip(min=0), float((u @ axes) ** 2 @ (1 / kept.clip(min=1e-16)))
    if sandwich is not None:
        whitened = axes / np.sqrt(kept.clip(min=1e-16))
        edfs = np.linalg.eigvalsh(whitened.T @ sandwich @ whitened - np.diag(kept)).clip(min=0)
    pvalue = _tail(edfs / statistic, df) if statistic > 1e-8 * edfs.sum() > 0 else 1.0
    return statistic / (len(u) if df < math.inf else 1), pvalue


def _tail(weights: Array, df: float) -> float:
    """The chance that a weighted sum of squared normals passes a chi-square over its `df`, by the
    saddlepoint approximation (Kuonen, 1999)."""
    from scipy.optimize import brentq

    df = min(df, 1e9)
    w, counts = np.append(weights, -1 / df), np.append(np.ones(len(weights)), df)
    ends = (1 - 1e-14) / (2 * w[-1]), (1 - 1e-14) / (2 * w.max())
    s = brentq(lambda s: counts @ (w / (1 - 2 * s * w)), *ends, maxiter=500)
    v = s * math.sqrt(2 * counts @ (w / (1 - 2 * s * w)) ** 2)
    if abs(v) < 1e-3:  # at the mean, only the skew counts
        return float(special.ndtr(-(counts @ w**3) * 8 / (2 * counts @ w**2) ** 1.5 / 6))
    r = math.copysign(math.sqrt(counts @ np.log1p(-2 * s * w)), s)
    return float(special.ndtr(-r - math.log(v / r) / r))
