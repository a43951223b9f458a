"""The Tweedie distribution for a power between 1 and 2: a Poisson number of gamma amounts."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy import special, stats

from cumulant.support.types import Array


class CompoundPoisson:
    """With the methods of a frozen `scipy.stats` distribution that the package uses."""

    def __init__(self, mu: Array, precision: Array, power: float) -> None:
        self.mu = mu
        self.rate = precision * mu ** (2 - power) / (2 - power)
        self.shape = (2 - power) / (power - 1)
        self.scale = (power - 1) * mu ** (power - 1) / precision

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        return random_state.gamma(self.shape * random_state.poisson(self.rate, size), self.scale)

    def cdf(self, y: Any) -> Array:
        spread = 8 * np.sqrt(self.rate) + 8
        first = np.maximum(np.floor(self.rate - spread), 1)
        total = np.exp(-self.rate)
        for step in range(math.ceil(2 * np.nanmax(spread, initial=0))):
            count = first + step
            below = special.gammainc(count * self.shape, np.maximum(y, 0) / self.scale)
            total = total + stats.poisson.pmf(count, self.rate) * below
        return np.where(y < 0, 0.0, total)

    def sf(self, y: Any) -> Array:
        return np.asarray(np.maximum(1 - self.cdf(y), 0))

    def isf(self, q: Any) -> Array:
        return self.ppf(1 - q)

    def ppf(self, q: Any) -> Array:
        low, high = np.zeros_like(self.rate), self.mu / (1 - q)  # Markov's inequality
        for _ in range(50):
            middle = (low + high) / 2
            short = self.cdf(middle) < q
            low, high = np.where(short, middle, low), np.where(short, high, middle)
        return np.where(q <= np.exp(-self.rate), 0.0, high)
