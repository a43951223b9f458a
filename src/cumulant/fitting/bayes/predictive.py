"""Means and intervals for a row, averaged over the normal posterior of its predictors."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import special

from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.fitting.plug_in import PlugIn
from cumulant.fitting.predictor_covariance import PredictorCovariance
from cumulant.support.types import Array

_NARROW, _WIDE_NODES, _REACH = 0.25, 128, 9.0


def has_mean(family: Family) -> bool:
    """Whether the mean can be averaged over normal predictors: not across a pole."""
    if family.predictors is not None:
        return family.is_softmax
    if (exponent := getattr(family.link, "exponent", None)) is not None:
        return bool(exponent > 0)
    return family.link_name == "log" or family.domain == (-math.inf, math.inf)


@dataclass(frozen=True)
class Predictive:
    """Means under a normal posterior. Its methods take a block in the working basis."""

    predictor: PlugIn
    covariance: PredictorCovariance

    def mean(self, block: Block) -> Array:
        family, eta = self.predictor.family, self.predictor.eta(block)
        exponent = getattr(family.link, "exponent", None)
        if not has_mean(family) or exponent == 1:
            return family.mean(eta)
        if len(eta) > 1:
            return self._shares(block, eta)
        if family.response == "ordered":
            return self._classes(block, eta[0])
        m, s = eta[0], np.sqrt(np.maximum(self.covariance(block.X)[0, 0], 0))
        if exponent is not None:
            mean = average(lambda x: family.mean(np.abs(x)[None]), m, s)
            return np.where(np.isnan(family.mean(eta)), np.nan, mean)
        if family.link_name != "log":
            return average(lambda x: family.mean(x[None]), m, s)
        if family.domain[1] == math.inf:
            return np.asarray(np.exp(m + s**2 / 2)[None])
        s = np.maximum(s, 1e-300)  # a probability: the mean of min(exp(eta), 1)
        below = np.exp(m + s**2 / 2 + special.log_ndtr(-m / s - s))
        return np.asarray((below + special.ndtr(m / s))[None])

    def _classes(self, block: Block, eta: Array) -> Array:
        """A cumulative probability depends on one normal variable: its cut less the predictor."""
        family, Q = self.predictor.family, self.covariance(block.X)
        link = family.link
        assert link is not None
        variances = [Q[0, 0], *(Q[0, 0] - 2 * Q[j, 0] + Q[j, j] for j in range(1, len(Q)))]
        below = [
            average(lambda x: link.mean(x[None]), cut - eta, np.sqrt(np.maximum(variance, 0)))[0]
            for cut, variance in zip([0.0, *family.auxiliary], variances, strict=True)
        ]
        # A normal posterior lets the cuts cross, as the true one does not.
        return np.diff(np.maximum.accumulate(np.minimum(below, 1)), axis=0, prepend=0, append=1)

    def _shares(self, block: Block, eta: Array) -> Array:
        """Softmax averaged over fixed points: few where the variances are small, else many."""
        family, (k, n) = self.predictor.family, eta.shape
        Q = self.covariance(block.X)
        total, own = np.trace(Q), roots(Q)
        result = np.empty((len(family.labels), n))
        for is_wide in (False, True):
            if len(rows := np.flatnonzero((total > 0.02) == is_wide)):
                points = (
                    sobol(k, 4096) if is_wide else math.sqrt(k) * np.hstack([np.eye(k), -np.eye(k)])
                )
                for some in np.array_split(rows, len(rows) * points.size // 2**18 + 1):
                    etas = eta[:, some, None] + (own[some] @ points).swapaxes(0, 1)
                    shares = family.mean(etas.reshape(k, -1))
                    result[:, some] = shares.reshape(len(result), -1, points.shape[1]).mean(axis=2)
        return result


def roots(Q: Array) -> Array:
    """The (n, k, k) Cholesky factors of (k, k, n) covariances, which may be singular."""
    if len(Q) == 1:
        return np.asarray(np.sqrt(np.maximum(Q.T, 1e-200)))
    return np.linalg.cholesky(Q.T + np.eye(len(Q)) * (1e-10 * np.trace(Q) + 1e-200)[:, None, None])


def average(function: Callable[[Array], Array], m: Array, s: Array) -> Array:
    """The mean of a function, whose values are (outcomes, n), of normal variables."""
    result = np.array(function(m), dtype=float)
    is_finite = np.isfinite(m + s)
    for rows, rule in (is_finite & (s <= _NARROW), _hermite), (is_finite & (s > _NARROW), _sinh):
        if rows.any():
            result[:, rows] = rule(function, m[rows], s[rows])
    return result


def _hermite(function: Callable[[Array], Array], m: Array, s: Array) -> Array:
    nodes, weights = np.polynomial.hermite_e.hermegauss(14)
    total = sum(w * function(m + s * z) for z, w in zip(nodes, weights, strict=True))
    return np.asarray(total / sum(weights))


def _sinh(function: Callable[[Array], Array], m: Array, s: Array) -> Array:
    """The trapezium rule in asinh(eta), whose nodes crowd where a link bends, however wide s is."""
    low, high = np.arcsinh(m - _REACH * s), np.arcsinh(m + _REACH * s)
    total, mass = np.zeros(1), np.zeros(1)
    for share in np.linspace(0, 1, _WIDE_NODES):
        t = low + share * (high - low)
        eta = np.sinh(t)
        weight = np.cosh(t) * np.exp(-(((eta - m) / s) ** 2) / 2)
        total, mass = total + weight * function(eta), mass + weight
    return np.asarray(total / mass)


@cache
def sobol(k: int, count: int) -> Array:
    """(k, count) evenly spread normal points, whose mean and covariance are exact."""
    from scipy.stats import qmc

    half = special.ndtri(qmc.Sobol(k, scramble=False).random(count // 2) + 1 / count).T
    points = np.hstack([half, -half])
    return np.asarray(np.linalg.solve(np.linalg.cholesky(np.cov(points, bias=True)), points))
