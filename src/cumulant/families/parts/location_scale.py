"""Laws in which the response, or its log, is a location plus a scale times a standard variable."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from cumulant.families.base import Derivatives
from cumulant.families.gaussian import Gaussian
from cumulant.families.links import Jet, Link, log1mexp
from cumulant.families.parts.laws import Law, Predictors, log_between
from cumulant.families.power import Gamma
from cumulant.families.special import LOG_2PI
from cumulant.support.types import Array


class Standard(NamedTuple):
    """A distribution of z: its log density, the logs of its tails, and the mean of exp(t z)."""

    log_density: Callable[[Array], Jet]
    log_below: Callable[[Array], Array]
    log_above: Callable[[Array], Array]
    moments: Callable[[Any], Any]


def _logistic(z: Array) -> Jet:
    below, above = special.expit(z), special.expit(-z)
    return Jet(special.log_expit(z) + special.log_expit(-z), above - below, -2 * below * above)


_STANDARDS = {
    "lognormal": Standard(
        lambda z: Jet(-(z * z + LOG_2PI) / 2, -z, -1.0),
        special.log_ndtr,
        lambda z: special.log_ndtr(-z),
        lambda t: np.exp(t * t / 2),
    ),
    "weibull": Standard(
        lambda z: Jet(z - np.exp(z), -np.expm1(z), -np.exp(z)),
        lambda z: np.where(z < -40, z, log1mexp(-np.exp(z))),
        lambda z: -np.exp(z),
        lambda t: special.gamma(1 + t),
    ),
    "loglogistic": Standard(
        _logistic,
        special.log_expit,
        lambda z: special.log_expit(-z),
        lambda t: np.where(t < 1, 1 / np.sinc(t), np.inf),
    ),
}


def _exact(standard: Standard, z: Array) -> tuple[Array, ...]:
    """The loss, and its derivatives by m, s, mm, ms and ss, where m is the location in units of the
    scale and s is the log scale. The loss lacks its term s."""
    value, first, second = standard.log_density(z)
    across = -(z * second + first)
    return -value, first, z * first + 1, -second + 0 * z, across, z * across


def _between(standard: Standard, low: Array, high: Array) -> tuple[Array, ...]:
    """As `_exact`, for the probability between two ends."""
    log = log_between(standard.log_below, standard.log_above, low, high)
    sums: Any = 0.0
    for end, sign in (low, -1), (high, 1):
        z = np.where(is_closed := np.isfinite(end), end, 0.0)
        density = standard.log_density(z)
        ratio = np.where(is_closed, sign * np.exp(density.value - log), 0.0)
        bend = np.where(ratio == 0, 0.0, ratio * density.first)
        sums = sums + np.stack([ratio, z * ratio, bend, z * bend, z * z * bend])
    m, s, plain, once, twice = sums
    return -log, m, s, m * m - plain, m * s - once - m, s * s - twice - s


def _chained(row: tuple[Array, ...], m: Jet, scale: Any, rate: float, curved: bool) -> Derivatives:
    """By the predictor, which sets the location m, and by a parameter of which the log scale is
    this multiple."""
    loss, by_m, by_s, mm, ms, ss = row
    first, entries = m.first / scale, {}
    if curved:
        entries[0, 0] = mm * first**2 + by_m * m.second / scale
        entries[1, 0], entries[1, 1] = rate * ms * first, rate**2 * ss
    return Derivatives(loss, np.stack([by_m * first, rate * by_s]), entries)


class Normal(Law):
    """A Gaussian response, whose dispersion is its variance."""

    names = ("dispersion",)
    family: Gaussian

    def derivatives(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        m, sd = self.family.link.mean_jet(at.eta), np.sqrt(self.variance(at))
        loss, *rest = _exact(_STANDARDS["lognormal"], (y - m.value) / sd)
        return _chained((loss + np.log(sd), *rest), m, sd, 0.5, curved)

    def censored(self, low: Array, high: Array, at: Predictors, curved: bool) -> Derivatives:
        m, sd = self.family.link.mean_jet(at.eta), np.sqrt(self.variance(at))
        ends = ((end - m.value) / sd for end in (low, high))
        return _chained(_between(_STANDARDS["lognormal"], *ends), m, sd, 0.5, curved)

    def distribution(self, at: Predictors) -> Any:
        return self.family.distribution(at.eta[None], at.size, np.exp(at.own[0]))

    def variance(self, at: Predictors) -> Array:
        return np.asarray(np.exp(at.own[0]) / at.size)

    def start(self, means: Array) -> Array:
        eta = self.family.start(np.array([means[0], np.sqrt(means[1])]))
        return np.append(eta, _log_variance(means))


class Lifetime(Law):
    """The predictor is the location of log time, as in an accelerated failure time model."""

    names, stands_alone = ("scale",), True

    def __init__(self, name: str) -> None:
        self.family = Gamma()._with(name=name, ratio_name="time ratio", estimates_dispersion=False)

    @property
    def _standard(self) -> Standard:
        return _STANDARDS[self.name]

    def with_link(self, link: str | Link | None) -> Self:
        if link not in (None, "log"):
            raise ValueError(f"The {self.name} family has one link, log. Leave out `link`.")
        return self

    def derivatives(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        scale = np.exp(at.own[0])
        loss, *rest = _exact(self._standard, (np.log(y) - at.eta) / scale)
        return _chained((loss + at.own[0], *rest), Jet(at.eta, 1.0, 0.0), scale, 1.0, curved)

    def censored(self, low: Array, high: Array, at: Predictors, curved: bool) -> Derivatives:
        scale = np.exp(at.own[0])
        ends = ((np.log(np.maximum(end, 0)) - at.eta) / scale for end in (low, high))
        return _chained(_between(self._standard, *ends), Jet(at.eta, 1.0, 0.0), scale, 1.0, curved)

    def log_base(self, y: Array, at: Predictors) -> Array:
        return np.asarray(-np.log(y))

    def distribution(self, at: Predictors) -> Any:
        from scipy import stats

        scale, time = np.exp(at.own[0]), np.exp(at.eta)
        if self.name == "lognormal":
            return stats.lognorm(scale, scale=time)
        return (stats.weibull_min if self.name == "weibull" else stats.fisk)(1 / scale, scale=time)

    def mean(self, at: Predictors) -> Array:
        return np.asarray(np.exp(at.eta) * self._standard.moments(np.exp(at.own[0])))

    def variance(self, at: Predictors) -> Array:
        once, twice = (self._standard.moments(t * np.exp(at.own[0])) for t in (1, 2))
        return np.asarray(np.exp(2 * at.eta) * (twice - once**2))

    def statistic(self, y: Array) -> Array:
        return super().statistic(np.log(y))

    def start(self, means: Array) -> Array:
        return np.array([means[0], _log_variance(means) / 2])


def _log_variance(means: Array) -> float:
    return float(np.log(max(means[1] - means[0] ** 2, 1e-12 * means[1]) or 1.0))
