"""Zeros that have a predictor of their own: the logit z of an extra zero's probability, or under a
hurdle that of any zero."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from cumulant.families.base import Derivatives
from cumulant.families.links import log1mexp
from cumulant.support.types import Array


def inflated(row: Derivatives, is_zero: Array, z: Any) -> Derivatives:
    """A mixture of zero with a law (Lambert, 1992), from that law's derivatives."""
    odds = np.where(is_zero, z + row.loss, -np.inf)  # that the row is an extra zero
    extra, share, chance = special.expit(odds), special.expit(-odds), special.expit(z)
    is_extra = odds > 0  # each side takes the form that does not cancel
    loss = np.where(is_extra, -z, row.loss) + special.log_expit(np.abs(odds))
    loss -= special.log_expit(-z)
    slope = np.where(share > 0, row.slope, 0.0)
    doubt, last, entries = extra * share, len(slope), {}
    if row.curvature:
        for i in range(last):
            for j in range(i + 1):
                own = np.where(share > 0, row.curvature.get((i, j), 0.0), 0.0)
                entries[i, j] = share * own - doubt * slope[i] * slope[j]
            entries[last, i] = -doubt * slope[i]
        entries[last, last] = chance * special.expit(-z) - doubt
    by_z = np.where(is_extra, share - special.expit(-z), chance - extra)
    return Derivatives(loss, np.vstack([share * slope, by_z]), entries)


def truncated(row: Derivatives, zero: Derivatives) -> Derivatives:
    """Given that the response is not zero, from the law's derivatives at it and at zero."""
    odds = 1 / np.expm1(zero.loss)
    pull, entries = np.where(odds > 0, odds * zero.slope, 0.0), {}
    for (i, j), entry in row.curvature.items():
        own = np.where(odds > 0, odds * zero.curvature[i, j], 0.0)
        entries[i, j] = entry + own - pull[i] * (zero.slope[j] + pull[j])
    return Derivatives(row.loss + log1mexp(-zero.loss), row.slope + pull, entries)


def hurdled(row: Derivatives, is_zero: Array, z: Any) -> Derivatives:
    """Two parts that share nothing (Cragg, 1971), from the derivatives of the positive one."""
    signed, last = np.where(is_zero, z, -z), len(row.slope)
    miss = special.expit(-signed)
    entries = {place: np.where(is_zero, 0.0, entry) for place, entry in row.curvature.items()}
    if entries:
        entries[last, last] = miss * special.expit(signed)
    slope = np.vstack([np.where(is_zero, 0.0, row.slope), np.where(is_zero, -miss, miss)])
    return Derivatives(np.where(is_zero, 0.0, row.loss) - special.log_expit(signed), slope, entries)


class WithZeros:
    """A distribution whose probabilities above zero are a `multiple` of another's.

    It has the methods of a frozen `scipy.stats` one that the package uses.
    """

    def __init__(self, base: Any, multiple: Array) -> None:
        self.base, self.multiple = base, multiple

    def sf(self, y: Any) -> Array:
        return np.where(y < 0, 1.0, np.minimum(self.multiple * self.base.sf(y), 1))

    def cdf(self, y: Any) -> Array:
        return np.asarray(1 - self.sf(y))

    def pmf(self, y: Any) -> Array:
        return np.where(y == 0, self.cdf(0.0), self.multiple * self.base.pmf(y))

    def isf(self, q: Any) -> Array:
        is_zero = q >= self.sf(0.0)
        return np.where(is_zero, 0.0, self.base.isf(np.where(is_zero, 0.5, q / self.multiple)))

    def ppf(self, q: Any) -> Array:
        return self.isf(1 - q)

    def rvs(self, size: int, random_state: np.random.Generator) -> Array:
        if (self.multiple > 1).any():
            return self.isf(1 - random_state.random(size))
        draws = self.base.rvs(size, random_state=random_state)
        return np.asarray(draws * (random_state.random(size) < self.multiple))
