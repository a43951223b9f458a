"""Shares of a whole: the beta distribution for one share, and the Dirichlet for several."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.families.links import LINKS, Link
from cumulant.families.recipe import Recipe
from cumulant.families.scalar import ScalarFamily
from cumulant.families.special import LOG_2PI, stirling_error
from cumulant.support.errors import DataError
from cumulant.support.types import Array, Level

ROUNDING = 0.01  # how far from 1 a Dirichlet row's sum may be


class Beta(ScalarFamily):
    """The shapes are mu and 1 - mu times a common precision (Ferrari and Cribari-Neto 2004)."""

    name = "beta"
    link = LINKS["logit"]
    support = "above 0 and below 1 (for proportions that reach 0 or 1, use quasibinomial)"
    means = (0.0, 1.0)
    has_deviance = False
    is_continuous = True
    n_auxiliary = 1
    precision = math.nan

    def at(self, auxiliary: Sequence[float] | Array) -> Self:
        """The auxiliary parameter is log(precision)."""
        if not len(auxiliary):
            return self
        return super().at(auxiliary)._with(precision=float(np.exp(auxiliary[0])))

    def canonical_link(self) -> Link:
        raise ValueError(
            "The beta family's natural parameters depend on its precision, so it has no canonical "
            "link. Leave out `link`, or name another, such as 'probit'."
        )

    def supports(self, y: Array) -> Array:
        return (y > 0) & (y < 1)

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu * (1 - mu) / (1 + self.precision))

    def statistic(self, y: Array) -> Array:
        return np.stack([y, y * (1 - y)])

    def start(self, means: Array) -> Array:
        return np.append(super().start(means), _log_precision(means[:1], means[1]))

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        u, v = self.link.log_mean(eta[0]), self.link.log_complement(eta[0])
        log_y, log_mu = np.stack([np.log(y), np.log1p(-y)]), np.stack([u.value, v.value])
        pieces = _LossParts.of(log_y, log_mu, self.auxiliary[0], curvature)
        loss, misfit, alpha, ratio, part, whole = pieces
        by_u, by_v = alpha * ratio + part.first
        by_eta = by_u * u.first + by_v * v.first
        by_precision = misfit + part.first.sum(axis=0) - whole.first
        entries = {}
        if curvature:
            uu, vv = alpha + part.second
            entries[0, 0] = uu * u.first**2 + vv * v.first**2
            entries[1, 0] = part.second[0] * u.first + part.second[1] * v.first
            entries[1, 1] = part.second.sum(axis=0) - whole.second
        if curvature == "observed":
            entries[0, 0] += by_u * u.first**2 + by_v * v.first**2
            entries[0, 0] += by_u * u.second + by_v * v.second
            entries[1, 0] += by_eta
            entries[1, 1] += by_precision
        return Derivatives(loss, np.stack([by_eta, by_precision]), entries)

    def largest_auxiliary(self, means: Array) -> float:
        """At this precision the means equal the responses to nine digits."""
        return math.log(1e18 / means[1])

    def log_base(self, y: Array) -> Array:
        return np.asarray(-np.log(y) - np.log1p(-y))

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        from scipy import stats

        rest = np.exp(self.link.log_complement(eta[0]).value)
        return stats.beta(self.mean(eta)[0] * self.precision, rest * self.precision)

    def sample(self, eta: Array, size: Array, dispersion: Any, rng: np.random.Generator) -> Array:
        return _clip_to_support(super().sample(eta, size, dispersion, rng))

    @property
    def auxiliary_names(self) -> list[str]:
        return ["precision"]

    def report(self, auxiliary: Array) -> tuple[Array, Array]:
        return np.exp(auxiliary), np.exp(auxiliary)

    def fitted(self, reported: Array, dispersion: Any) -> Self:
        return self._with(precision=float(reported[0]))

    def recipe(self) -> Recipe:
        return Recipe(
            statistic=("log(y)", "log(1 - y)"),
            log_partition="loggamma(eta1) + loggamma(eta2) - loggamma(eta1 + eta2)",
            log_base="-log(y) - log(1 - y)",
            natural=(f"precision*({self.link.formula})", f"precision*(1 - ({self.link.formula}))"),
            note="The predictor sets the mean of y, eta1 / (eta1 + eta2). The precision, "
            "eta1 + eta2, is common to all rows and is estimated.",
        )


class Dirichlet(Family):
    """Each share has a predictor: the log of its concentration. Rows are rescaled to sum to 1."""

    name = "dirichlet"
    response = "columns"
    support = f"shares above 0 that add up to 1 (to within {ROUNDING}) in each row"
    link = LINKS["log"]
    takes_offset = False
    may_recede = is_softmax = True
    means = (0.0, 1.0)
    ratio_name = "ratio of concentrations"

    def for_response(self, labels: Sequence[Level]) -> Self:
        if len(labels) < 2:
            raise DataError(
                "The dirichlet family needs two or more shares, as in 'sand + silt + clay ~ x'. "
                "For a single share, use the beta family."
            )
        return super().for_response(labels)

    def supports(self, y: Array) -> Array:
        return np.asarray((y > 0).all(axis=0) & (np.abs(y.sum(axis=0) - 1) < ROUNDING + 1e-12))

    def statistic(self, y: Array) -> Array:
        y = y / y.sum(axis=0)
        return np.vstack([y, (y * (1 - y)).sum(axis=0)])

    def start(self, means: Array) -> Array:
        return np.asarray(np.log(means[:-1]) + _log_precision(means[:-1], means[-1]))

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        log_mu = special.log_softmax(eta, axis=0)
        log_precision = eta.max(axis=0) - log_mu.max(axis=0)
        pieces = _LossParts.of(_log_shares(y), log_mu, log_precision, curvature)
        loss, _, alpha, ratio, part, whole = pieces
        mu = np.exp(log_mu)
        slope = alpha * ratio + part.first - mu * whole.first
        entries: dict[tuple[int, int], Array] = {}
        if curvature:
            shared = mu * (np.exp(log_precision) + whole.second)
            diagonal = alpha + part.second + (slope if curvature == "observed" else 0)
            for i in range(len(eta)):
                entries |= {(i, j): -shared[i] * mu[j] for j in range(i + 1)}
                entries[i, i] += diagonal[i]
        return Derivatives(loss, slope, entries)

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.softmax(eta, axis=0))

    def observed(self, y: Array) -> Array:
        return np.asarray(y / y.sum(axis=0))

    def pearson(self, y: Array, eta: Array) -> Array:
        """Each share's error over its own standard deviation."""
        mu, precision = self.mean(eta), np.exp(eta).sum(axis=0)
        return np.asarray((y / y.sum(axis=0) - mu) / np.sqrt(mu * (1 - mu) / (1 + precision)))

    def log_base(self, y: Array) -> Array:
        return np.asarray(-_log_shares(y).sum(axis=0))

    def sample(self, eta: Array, size: Array, dispersion: Any, rng: np.random.Generator) -> Array:
        alpha = np.exp(eta)  # gamma draws as logarithms, since small shapes give zeros
        logs = np.log(rng.gamma(alpha + 1)) - rng.exponential(size=eta.shape) / alpha
        return _clip_to_support(special.softmax(logs, axis=0))

    def recipe(self) -> Recipe:
        return Recipe(
            statistic=("log(y1)", "log(y2)", "log(y3)"),
            log_partition="loggamma(eta1) + loggamma(eta2) + loggamma(eta3)"
            " - loggamma(eta1 + eta2 + eta3)",
            log_base="-log(y1) - log(y2) - log(y3)",
            natural=("exp(z1)", "exp(z2)", "exp(z3)"),
            note="Shown for three shares. Predictions are the mean shares, eta over its sum.",
        )


class _Remainder(NamedTuple):
    """h(x) = loggamma(x) - x log(x) + x - log(2 pi) / 2, with x h'(x) and x ** 2 h''(x)."""

    value: Array
    first: Array
    second: Any  # None unless a curvature is wanted, since it costs as much as all the rest

    @classmethod
    def of(cls, log_x: Any, curvature: Curvature) -> _Remainder:
        held = np.clip(log_x, -200, 200)  # beyond, h is linear in log(x) to the last digit
        x = np.exp(held)
        value = stirling_error(x) + (np.maximum(held - log_x, 0) - log_x) / 2
        second = x**2 * stirling_error(x, 2) + 0.5 if curvature else None
        return cls(value, x * stirling_error(x, 1) - 0.5, second)


class _LossParts(NamedTuple):
    """The Dirichlet loss in pieces, none of which cancels as the precision grows."""

    loss: Array
    misfit: Array  # the precision times the divergence of the mean from y
    alpha: Array
    ratio: Array  # log(mu / y)
    part: _Remainder  # at alpha
    whole: _Remainder  # at the precision

    @classmethod
    def of(
        cls, log_y: Array, log_mu: Array, log_precision: Any, curvature: Curvature
    ) -> _LossParts:
        ratio, log_alpha = log_mu - log_y, log_mu + log_precision
        alpha = np.exp(log_alpha)
        part, whole = _Remainder.of(log_alpha, curvature), _Remainder.of(log_precision, curvature)
        misfit = (alpha * ratio - np.exp(log_y + log_precision) * np.expm1(ratio)).sum(axis=0)
        loss = misfit + part.value.sum(axis=0) - whole.value + (len(log_y) - 1) * LOG_2PI / 2
        return cls(loss, misfit, alpha, ratio, part, whole)


def _log_shares(y: Array) -> Array:
    return np.asarray(np.log(y / y.sum(axis=0)))


def _log_precision(mean: Array, mean_product: float) -> float:
    """The method of moments' estimate. `mean_product` is the mean of the sum of y (1 - y)."""
    variance = (mean * (1 - mean)).sum() - mean_product
    return math.log(mean_product / variance) if variance > 1e-14 * mean_product > 0 else 0.0


def _clip_to_support(draws: Array) -> Array:
    """Draws that round to 0 or 1 are rounded the other way, to stay in the support."""
    return np.asarray(np.clip(draws, np.finfo(float).tiny, 1 - np.finfo(float).epsneg))
