"""Families with one mean, which any link can tie to the predictor."""

from __future__ import annotations

import math
from abc import abstractmethod
from functools import lru_cache
from typing import Any, Self

import numpy as np

from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.families.links import LINKS, Jet, Link, Power
from cumulant.families.recipe import Recipe
from cumulant.support.errors import unknown
from cumulant.support.types import Array


class ScalarFamily(Family):
    link: Link
    means = (0.0, math.inf)
    has_deviance = True

    @abstractmethod
    def canonical_link(self) -> Link:
        """The link whose predictor is the natural parameter."""

    @abstractmethod
    def variance(self, mu: Array) -> Array:
        """The variance function."""

    @property
    def mean_link(self) -> Link:
        return self.link

    def observed(self, y: Array) -> Array:
        return y[None]

    def with_link(self, link: str | Link | None) -> Self:
        if isinstance(link, Power):
            link = {0: LINKS["log"], 1: LINKS["identity"]}.get(link.exponent, link)  # type: ignore[call-overload]
        elif link == "canonical":
            link = self.canonical_link()
        elif not isinstance(link, Link | None):
            if link not in LINKS:
                raise ValueError(unknown("link", link, [*LINKS, "canonical"]))
            link = LINKS[link]
        return self if link is None else self._with(link=link)

    @property
    def _mean_range(self) -> tuple[float, float]:
        """The means that both the family and the link allow."""
        return max(self.means[0], self.link.means[0]), min(self.means[1], self.link.means[1])

    @property
    def _predictor_ends(self) -> tuple[float, float]:
        """The predictors at the lowest and the highest mean."""
        return _predictors(self.link, self._mean_range)

    @property
    def domain(self) -> tuple[float, float]:
        ends = self._predictor_ends
        return min(ends), max(ends)

    def statistic(self, y: Array) -> Array:
        return y[None] if self.means[0] == 0 else np.stack([y, np.abs(y)])

    def start(self, means: Array) -> Array:
        (low, high), mu = self._mean_range, means[0]
        if not (low < mu < high and np.isfinite(self.link.predictor(mu))):
            mu = 0.5 if high == 1 else (means[-1] or 1.0)
        return np.array([self.link.predictor(mu)], dtype=float)

    def _escape_direction(self, y: Array) -> Array:
        """+1 or -1 where the best mean for y is approached only as eta runs off that way."""
        (low, high), (at_low, at_high) = self._mean_range, self._predictor_ends
        direction = np.zeros(len(y))
        if math.isinf(at_low):
            direction[y <= low] = math.copysign(1, at_low)
        if math.isinf(at_high):
            direction[y >= high] = math.copysign(1, at_high)
        return direction

    def margins(self, y: Array, eta: Array, auxiliary: Array) -> Array:
        return super().margins(y, np.where(self._escape_direction(y) < 0, -eta, eta), auxiliary)

    def escapes(self, y: Array) -> Array:
        escapes = self._escape_direction(y) != 0
        return np.vstack([escapes, np.zeros((self.n_auxiliary, len(y)), dtype=bool)])

    def mean(self, eta: Array) -> Array:
        return self.link.mean(eta)

    def pearson(self, y: Array, eta: Array) -> Array:
        mu = self.mean(eta)
        return np.where(y == mu, 0.0, (y - mu) / np.sqrt(self.variance(mu)))

    def _recipe(self, log_partition: str, log_base: str | None, link: str, note: str) -> Recipe:
        """For the statistic y, given the canonical link."""
        natural = () if self.is_canonical else (link.replace("mu", f"({self.link.formula})"),)
        if self.is_quasi:
            log_base = None
            note = (
                "A quasi family has no density: it states the mean and the variance alone, and "
                "the log-likelihood here is the quasi-likelihood that they imply."
            )
        return Recipe(("y",), log_partition, log_base, (link,), natural, note)


@lru_cache(256)
def _predictors(link: Link, means: tuple[float, float]) -> tuple[float, float]:
    if means == (-math.inf, math.inf):
        return means
    with np.errstate(all="ignore"):
        low, high = link.predictor(np.array(means)).tolist()
    return low, high


def through(
    link: Jet, curvature: Curvature, loss: Array, slope: Array, observed: Any, expected: Any
) -> Derivatives:
    """The chain rule, for a loss whose derivatives are by `link.value` and not by eta."""
    entries = {}
    if curvature == "observed":
        entries[0, 0] = observed * link.first**2 + slope * link.second
    elif curvature == "expected":
        entries[0, 0] = expected * link.first**2 + np.zeros_like(loss)
    return Derivatives(loss, (slope * link.first)[None], entries)
