"""Counts with the variance mu + mu ** 2 / theta."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any, Self

import numpy as np

from cumulant.families.base import Curvature, Derivatives
from cumulant.families.elementary import exp
from cumulant.families.links import LINKS, Link, NegativeBinomialCanonical
from cumulant.families.power import Poisson
from cumulant.families.recipe import Recipe
from cumulant.families.scalar import ScalarFamily, through
from cumulant.families.special import poisson_at_its_mean, stirling_error, tabulated
from cumulant.support.types import Array, Json


class NegativeBinomial(ScalarFamily):
    """Counts with variance mean + mean ** 2 / theta. `theta` is estimated unless it is given.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ 1", {"y": [0, 0, 1, 2, 5, 16]}, cm.NegativeBinomial())
    >>> round(fit.family.theta, 3)
    0.474
    """

    name = "negative_binomial"
    link = LINKS["log"]
    support = "zero or more"
    is_count = counts_events = can_be_overdispersed = True
    ratio_name = "rate ratio"

    def __init__(self, theta: float | None = None) -> None:
        if theta is not None and not (isinstance(theta, (float, Real)) and 0 < theta < math.inf):
            raise ValueError(f"theta must be a finite number above zero, not {theta!r}.")
        self.theta = math.nan if theta is None else float(theta)
        self.n_auxiliary = int(theta is None)

    def settings(self) -> Json:
        return {} if self.n_auxiliary else {"theta": self.theta}

    def at(self, auxiliary: Sequence[float] | Array) -> Self:
        """The auxiliary parameter is log(theta)."""
        if not len(auxiliary):
            return self
        return super().at(auxiliary)._with(theta=float(np.exp(auxiliary[0])))

    def canonical_link(self) -> Link:
        if self.n_auxiliary:
            raise ValueError(
                "The negative binomial's canonical link depends on theta. Give one, as in "
                "cm.NegativeBinomial(theta=2), or use the log link."
            )
        return NegativeBinomialCanonical(self.theta)

    @property
    def poisson(self) -> Poisson:
        """The limit as theta grows."""
        return Poisson().with_link(self.link)

    def limit(self) -> Poisson | None:
        return self.poisson if self.n_auxiliary else None

    def departure(self, y: Array, eta: Array) -> Array:
        mu = self.mean(eta)[0]
        return np.stack([(y - mu) ** 2 - y, mu**2, y])

    def for_comparison(self) -> ScalarFamily:
        if self.theta == math.inf:
            return self.poisson
        return NegativeBinomial(self.theta).with_link(self.link) if self.n_auxiliary else self

    @property
    def n_held_in_tests(self) -> int:
        return self.n_auxiliary

    @property
    def is_concave(self) -> bool:
        return self.is_concave_given_auxiliary and not self.n_auxiliary

    @property
    def is_concave_given_auxiliary(self) -> bool:  # type: ignore[override]
        return self.link_name in ("log", "canonical")

    def supports(self, y: Array) -> Array:
        return y >= 0

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu + mu**2 / self.theta)

    def start(self, means: Array) -> Array:
        return np.append(super().start(means), np.zeros(self.n_auxiliary))

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        theta = np.float64(self.theta)
        if np.all(theta == math.inf):
            loss, slope, entries = self.poisson.derivatives(y, eta, curvature)
            return Derivatives(loss, np.vstack([slope, np.zeros_like(slope)]), entries)
        log_mu = self.link.log_mean(eta[0])
        mu = exp(log_mu.value)
        excess, log_ratio = self._excess(y, mu)
        expected = theta * mu / (theta + mu)
        loss = self._half_deviance(y, log_mu.value, mu, log_ratio)
        observed = expected * (1 + excess)
        result = through(log_mu, curvature, loss, -theta * excess, observed, expected)
        if not self.n_auxiliary:
            return result
        gamma_part = self._gamma_parts(y)
        by_theta = excess - log_ratio + gamma_part[1]
        if curvature:
            result.curvature[1, 1] = theta**2 * (gamma_part[2] - excess**2 / (theta + y))
        if curvature == "observed":
            result.curvature[1, 1] += theta * by_theta
            result.curvature[1, 0] = -expected * excess * log_mu.first
        slope = np.vstack([result.slope, theta * by_theta])
        return Derivatives(loss + gamma_part[0], slope, result.curvature)

    def _excess(self, y: Array, mu: Array) -> tuple[Array, Array]:
        """u = (y - mu) / (theta + mu), and log(1 + u)."""
        u = (y - mu) / (self.theta + mu)
        log_ratio = np.log1p(u)
        if (far := u < -0.99).any():
            log_ratio[far] = np.log(((self.theta + y) / (self.theta + mu))[far])
        return u, log_ratio

    def _half_deviance(self, y: Array, log_mu: Array, mu: Array, log_ratio: Array) -> Array:
        """y log(y / mu) - (y + theta) log(1 + u), in a form that large counts do not cancel in."""
        v = self.theta / (y + self.theta) * (y - mu) / mu
        logs = np.log1p(np.where(y > 0, v, 0.0))
        if (far := ~np.isfinite(logs) | ((v < -0.99) & (y > 0))).any():
            logs[far] = np.log(y[far]) - log_mu[far] - log_ratio[far]
        return np.asarray(y * logs - self.theta * log_ratio)

    def _gamma_parts(self, y: Array) -> Array:
        """As a part of a `Composite`, it may have a theta for each row."""
        return self._gamma_part(y) if np.ndim(self.theta) else tabulated(self._gamma_part, y)

    def _gamma_part(self, y: Array) -> Array:
        """What the gamma functions add to the loss, and its two derivatives by theta.

        It uses Stirling's series, since the plain differences cancel as theta grows.
        """
        theta = np.float64(self.theta)
        errors = [stirling_error(y + theta, d) - stirling_error(theta, d) for d in range(3)]
        first = -y / (theta * (y + theta))
        leading = [np.log1p(y / theta), first, -first * (1 / theta + 1 / (y + theta))]
        return np.asarray(np.stack(leading) / 2 - np.stack(errors))

    def deviance(self, y: Array, eta: Array) -> Array:
        if np.all(self.theta == math.inf):
            return self.poisson.deviance(y, eta)
        log_mu = self.link.log_mean(eta[0]).value
        mu = np.exp(log_mu)
        return 2 * self._half_deviance(y, log_mu, mu, self._excess(y, mu)[1])

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        saturated = poisson_at_its_mean(y) - self._gamma_parts(y)[0]
        return np.asarray(weights * (saturated - self.deviance(y, eta) / 2))

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        from scipy import stats

        if np.all(self.theta == math.inf):
            return self.poisson.distribution(eta, size, dispersion)
        return stats.nbinom(self.theta * size, self.theta / (self.theta + self.mean(eta)[0]))

    @property
    def auxiliary_names(self) -> list[str]:
        return ["theta"] * self.n_auxiliary

    def report(self, auxiliary: Array) -> tuple[Array, Array]:
        return np.exp(auxiliary), np.exp(auxiliary)

    def recipe(self) -> Recipe:
        value = "estimated along with the coefficients" if self.n_auxiliary else f"{self.theta:g}"
        return self._recipe(
            "-theta*log(1 - exp(eta))",
            "loggamma(y + theta) - loggamma(theta) - loggamma(y + 1)",
            "log(mu/(mu + theta))",
            f"This is an exponential family for each fixed theta. Here theta is {value}.",
        )
