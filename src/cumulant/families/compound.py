"""The Tweedie distribution for a power between 1 and 2: a Poisson number of gamma amounts."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from cumulant.support.types import Array


def _poisson(count: Array, rate: Array) -> Array:
    """The probability. With Stirling's series it keeps its digits at any rate."""
    logs = special.xlogy(count, rate) - rate - special.gammaln(count + 1)
    large = count > 1000
    n, gap = count[large], (count - rate)[large]
    series = np.log(2 * np.pi * n) / 2 + (1 - 1 / (30 * n**2)) / (12 * n)
    logs[large] = gap - n * np.log1p(gap / rate[large]) - series
    return np.asarray(np.exp(logs))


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
        """A sum over the likely numbers of amounts, each row for as long as it needs.

        Where the terms change slowly, one in every `stride` gives the sum to full precision.
        """
        rate, x = np.broadcast_arrays(self.rate, np.maximum(y, 0) / self.scale)
        spread = 8 * np.sqrt(rate) + 8
        stride = np.maximum(np.sqrt(rate / (1 + self.shape)) // 3, 1)
        count, total = np.maximum(np.floor(rate - spread), 1), np.exp(-rate)
        last = count + 2 * spread
        while (rows := count < last).any():
            below = special.gammainc(count[rows] * self.shape, x[rows])
            total[rows] += stride[rows] * _poisson(count[rows], rate[rows]) * below
            count += stride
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
