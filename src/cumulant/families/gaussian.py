"""Normal responses: one column, or several with a common covariance."""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np

from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.families.links import LINKS, Link
from cumulant.families.recipe import Recipe
from cumulant.families.scalar import ScalarFamily, through
from cumulant.families.special import LOG_2PI
from cumulant.support.types import Array


class Gaussian(ScalarFamily):
    name = "gaussian"
    link = LINKS["identity"]
    means = (-math.inf, math.inf)
    is_continuous = True
    estimates_dispersion = True

    def canonical_link(self) -> Link:
        return LINKS["identity"]

    @property
    def is_canonical(self) -> bool:  # type: ignore[override]
        return self.link_name == "identity"

    @property
    def is_quadratic(self) -> bool:  # type: ignore[override]
        return self.is_canonical

    def supports(self, y: Array) -> Array:
        return np.isfinite(y)

    def variance(self, mu: Array) -> Array:
        return np.ones_like(mu)

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        mu = self.link.mean_jet(eta[0])
        error = mu.value - y
        return through(mu, curvature, error**2 / 2, error, 1.0, 1.0)

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        precision: Array = weights / dispersion
        return np.asarray((np.log(precision) - LOG_2PI - precision * self.deviance(y, eta)) / 2)

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        from scipy import stats

        return stats.norm(self.mean(eta)[0], np.sqrt(dispersion / size))

    def recipe(self) -> Recipe:
        return self._recipe("eta**2/2", "-y**2/(2*phi) - log(2*pi*phi)/2", "mu", "")


class MultivariateGaussian(Family):
    """Every response has the same terms, so the coefficients do not depend on the covariance.

    The covariance is therefore this family's dispersion: a matrix, estimated from the residuals.
    """

    name = "multivariate_gaussian"
    link = LINKS["identity"]
    response = "columns"
    support = "a number in each column"
    estimates_dispersion = is_canonical = is_quadratic = True
    takes_offset = False
    covariance: Array | None = None

    def supports(self, y: Array) -> Array:
        return np.asarray(np.isfinite(y).all(axis=0))

    def start(self, means: Array) -> Array:
        return means

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        error = eta - y
        entries = {(i, i): np.ones(y.shape[1]) for i in range(len(y))} if curvature else {}
        return Derivatives((error**2).sum(axis=0) / 2, error, entries)

    def mean(self, eta: Array) -> Array:
        return eta

    def pearson(self, y: Array, eta: Array) -> Array:
        return np.asarray(y - eta)

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        covariance = np.atleast_2d(dispersion)
        sign, log_determinant = np.linalg.slogdet(covariance)
        if sign <= 0:
            return np.full(y.shape[1], np.inf)
        distance = ((y - eta) * np.linalg.solve(covariance, y - eta)).sum(axis=0)
        normaliser = len(y) * (LOG_2PI - np.log(weights)) + log_determinant
        return np.asarray(-(normaliser + weights * distance) / 2)

    def sample(self, eta: Array, size: Array, dispersion: Any, rng: np.random.Generator) -> Array:
        noise = rng.multivariate_normal(np.zeros(len(eta)), np.atleast_2d(dispersion), eta.shape[1])
        return np.asarray(eta + noise.T / np.sqrt(size))

    def fitted(self, reported: Array, dispersion: Any) -> Self:
        return self._with(covariance=np.atleast_2d(dispersion))

    def recipe(self) -> Recipe:
        return Recipe(
            statistic=("y1", "y2"),
            log_partition="(eta1**2 + eta2**2)/2",
            log_base="-(y1**2 + y2**2)/(2*phi) - log(2*pi*phi)",
            link=("mu1", "mu2"),
            note="Shown for two responses whose covariance is phi times the identity. Any other "
            "covariance gives the same coefficients; it is estimated from the residuals.",
        )
