"""Families whose variance is a power of the mean: Poisson, gamma, inverse Gaussian, Tweedie."""

from __future__ import annotations

import itertools
import math
from numbers import Real
from typing import Any

import numpy as np

from cumulant.families.base import Curvature, Derivatives
from cumulant.families.elementary import compiled_rows, exp, is_compiled, log
from cumulant.families.links import LINKS, Link, natural_parameter
from cumulant.families.recipe import Recipe
from cumulant.families.scalar import ScalarFamily, through
from cumulant.families.special import LOG_2PI, poisson_at_its_mean, stirling_error, tabulated
from cumulant.support.types import Array, Json

_TINY = np.finfo(float).tiny


class PowerVariance(ScalarFamily):
    link = LINKS["log"]
    estimates_dispersion = True
    power: float

    def canonical_link(self) -> Link:
        return natural_parameter(self.power)

    @property
    def is_canonical(self) -> bool:  # type: ignore[override]
        return self.link_name == ("log" if self.power == 1 else "canonical")

    @property
    def is_concave(self) -> bool:
        return 1 - self.power <= self.link.power <= 2 - self.power

    @property
    def support(self) -> str:  # type: ignore[override]
        return "zero or more" if self.power < 2 else "above zero"

    @property
    def is_continuous(self) -> bool:  # type: ignore[override]
        return self.power >= 2

    @property
    def has_mass_at_zero(self) -> bool:  # type: ignore[override]
        return 1 < self.power < 2

    def supports(self, y: Array) -> Array:
        return y >= 0 if self.power < 2 else y > 0

    def variance(self, mu: Array) -> Array:
        return mu**self.power

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        p = self.power
        if p == 1 and self.is_canonical:
            return _log_linear(y, eta[0], curvature)
        log_mu = self.link.log_mean(eta[0])
        expected = exp((2 - p) * log_mu.value)
        scaled_y = np.where(y > 0, y * exp((1 - p) * log_mu.value), 0.0)
        loss = half_deviance(y, log_mu.value, p)
        observed = (2 - p) * expected - (1 - p) * scaled_y
        return through(log_mu, curvature, loss, expected - scaled_y, observed, expected)

    def third(self, y: Array, eta: Array, variances: Array) -> Array:
        if self.link_name != "log":
            return super().third(y, eta, variances)
        a, b = 2 - self.power, 1 - self.power
        slopes = a * a * exp(a * eta)
        return np.asarray(slopes - b * b * np.where(y > 0, y * exp(b * eta), 0.0) if b else slopes)

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * half_deviance(y, self.link.log_mean(eta[0]).value, self.power)

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        if not self.estimates_dispersion:
            return weights * (self.saturated(y, np.ones(1)) - self.deviance(y, eta) / 2)
        precision: Array = weights / dispersion
        return np.asarray(self.saturated(y, precision) - precision * self.deviance(y, eta) / 2)

    def saturated(self, y: Array, precision: Array) -> Array:
        """The log density of y where the mean is y."""
        p = self.power
        if p == 1:
            return tabulated(poisson_at_its_mean, y)
        saddlepoint: Array = (np.log(precision) - LOG_2PI - p * np.log(y)) / 2
        if p >= 2:
            return saddlepoint - stirling_error(precision) if p == 2 else saddlepoint
        claims = precision * y ** (2 - p) / (2 - p)
        # The saddlepoint approximation is exact to the last digits once claims are many.
        result = np.where(y > 0, saddlepoint, 0.0)
        few = (y > 0) & (claims < 1e12)
        result[few] = _compound_series(claims[few], (2 - p) / (p - 1)) - np.log(y[few])
        return result

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        from scipy import stats

        if not self.has_density:
            return super().distribution(eta, size, dispersion)
        mu, precision = self.mean(eta)[0], size / dispersion
        if self.power == 1:
            return stats.poisson(mu * size)
        if self.power == 2:
            return stats.gamma(precision, scale=mu / precision)
        if self.power == 3:
            return stats.invgauss(mu / precision, scale=precision)
        from cumulant.families.compound import CompoundPoisson

        return CompoundPoisson(mu, precision, self.power)

    def recipe(self) -> Recipe:
        p, log_base, note = self.power, None, ""
        if p == 1:
            log_partition, log_base, link = "exp(eta)", "-loggamma(y + 1)", "log(mu)"
        elif p == 2:
            log_partition, link = "-log(-eta)", "-1/mu"
            log_base = "(1/phi - 1)*log(y) - log(phi)/phi - loggamma(1/phi)"
        elif p == 3:
            log_partition, link = "-sqrt(-2*eta)", "-1/(2*mu**2)"
            log_base = "-1/(2*phi*y) - log(2*pi*phi*y**3)/2"
        else:
            log_partition, link = "((1 - p)*eta)**((2 - p)/(1 - p))/(2 - p)", "mu**(1 - p)/(1 - p)"
            note = f"The power p is {p:g}. b is an infinite series, with no closed form."
        if not self.has_density:
            log_base, note = None, f"The fit uses the variance, phi mu^{p:g}, and no density."
        return self._recipe(log_partition, log_base, link, note)


class Poisson(PowerVariance):
    name, power, estimates_dispersion = "poisson", 1, False
    is_count = counts_events = gives_risk_ratios = can_be_overdispersed = True
    ratio_name = "rate ratio"


class QuasiPoisson(PowerVariance):
    name, power, has_density = "quasipoisson", 1, False
    is_quasi = counts_events = gives_risk_ratios = can_be_overdispersed = True
    ratio_name = "rate ratio"


class Exponential(PowerVariance):
    name, power, estimates_dispersion = "exponential", 2, False
    weights_are_precisions = can_be_overdispersed = True


class Gamma(PowerVariance):
    name, power = "gamma", 2


class InverseGaussian(PowerVariance):
    name, power = "inverse_gaussian", 3


class Tweedie(PowerVariance):
    """The family with variance dispersion * mean ** power, for a power of 1 or more.

    Between 1 and 2 it suits amounts that are often exactly zero, such as the cost of claims.

    >>> import cumulant as cm
    >>> data = {"cost": [0, 0, 30, 0, 90, 150], "old": [0, 0, 0, 1, 1, 1]}
    >>> cm.glm("cost ~ old", data, cm.Tweedie(1.5)).predict({"old": [0, 1]}).round(6).tolist()
    [10.0, 80.0]
    """

    name = "tweedie"

    def __init__(self, power: float) -> None:
        if not (isinstance(power, (float, Real)) and 1 <= power < math.inf):
            raise ValueError(
                f"A Tweedie power must be 1 or more, not {power!r}. For a power of 0, use the "
                "gaussian family."
            )
        self.power = float(power)
        self.has_density = 1 < power <= 2 or power == 3

    def settings(self) -> Json:
        return {"power": self.power}


def half_deviance(y: Array, log_mu: Array, p: float) -> Array:
    """Written in r = log(mu / y), so that it does not cancel however large y is."""
    r = log_mu - log(y)
    rise, fall = (np.expm1(c * r) / c if c else r for c in (2 - p, 1 - p))
    positive: Array = y ** (2 - p) * (rise - fall)
    return positive if p >= 2 else np.where(y > 0, positive, exp((2 - p) * log_mu) / (2 - p))


def _compound_series(claims: Array, shape: float) -> Array:
    """log(y p(y)) at the mean, for a Poisson number of gamma amounts: a sum over that number.

    The sum runs outwards from its largest term (Dunn and Smyth 2005). Where many terms matter, they
    change so smoothly that every `stride`-th one gives the sum to full precision.
    """
    stride = np.maximum(np.floor(np.sqrt(claims / (1 + shape)) / 2), 1)
    top, total = np.maximum(np.floor(claims), 1), np.full(len(claims), -np.inf)
    for first, direction in ((0, -1), (1, 1)):
        rows = np.arange(len(claims))
        for step in itertools.count(first, direction):
            count = top[rows] + step * stride[rows]
            rows, count = rows[count >= 1], count[count >= 1]
            if not len(rows):
                break
            r = np.log(claims[rows] / count)
            errors = tabulated(lambda n: stirling_error(n) + stirling_error(n * shape), count)
            term = -(1 + shape) * count * (np.expm1(r) - r) - errors
            total[rows] = np.logaddexp(total[rows], term)
            rows = rows[term > total[rows] - 37]
    return np.asarray(total + np.log(stride * math.sqrt(shape)) - LOG_2PI)


def _log(y: Array) -> Array:
    """log(y), but finite at zero, so that y log(y) is zero there."""
    return log(np.maximum(y, _TINY))


def _log_linear(y: Array, eta: Array, curvature: Curvature) -> Derivatives:
    """The Poisson family's own link, with one exponential."""
    if is_compiled.get():
        return compiled_rows("log_linear", y, eta, curvature)
    mu = np.exp(eta)
    error = mu - y
    loss = tabulated(_log, y)
    loss -= eta  # in place, to stay in the cache
    loss *= y
    loss += error
    return Derivatives(loss, error[None], {(0, 0): mu} if curvature else {})
