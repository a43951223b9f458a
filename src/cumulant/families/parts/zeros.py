"""Zeros that have a predictor of their own: the logit z of an extra zero's probability, or under a
hurdle that of any zero."""

from __future__ import annotations

from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from cumulant.families.base import Derivatives
from cumulant.families.links import log1mexp
from cumulant.support.types import Array


def _logistic(z: Any) -> tuple[Array, Array, Array]:
    """The chance p whose logit is z, 1 - p, and minus the log of the larger."""
    odds = np.exp(-np.abs(z))
    more = 1 / (1 + odds)
    less, is_likely = odds * more, z > 0
    return np.where(is_likely, more, less), np.where(is_likely, less, more), np.log1p(odds)


def inflated(row: Derivatives, is_zero: Array, z: Any) -> Derivatives:
    """A mixture of zero with a law (Lambert, 1992), from that law's derivatives."""
    rows, last, z = np.flatnonzero(is_zero), len(row.slope), z + np.zeros(len(is_zero))
    chance, rest, excess = _logistic(z)
    loss, slope = row.loss + np.maximum(z, 0) + excess, np.vstack([row.slope, chance])
    # Given a zero, `extra` is the chance that it is an extra one, and `share` that it came from
    # the law. The forms differ by which is likelier, so that neither cancels.
    odds = z[rows] + row.loss[rows]
    extra, share, saved = _logistic(odds)
    own, mixing = np.where(share > 0, row.slope[:, rows], 0.0), extra * share
    loss[rows] = np.where(odds > 0, np.maximum(-z, 0)[rows] + excess[rows], loss[rows]) - saved
    slope[:last, rows] = share * own
    slope[last, rows] = np.where(odds > 0, share - rest[rows], chance[rows] - extra)
    entries, own = {}, np.vstack([own, np.ones(len(rows))])
    for j, i in combinations_with_replacement(range(last + 1), 2) if row.curvature else ():
        entry = chance * rest if j == last else row.curvature.get((i, j), np.zeros(len(z)))
        kept = entry[rows] if i == last else np.where(share > 0, share * entry[rows], 0.0)
        entry[rows], entries[i, j] = kept - mixing * own[i] * own[j], entry
    return Derivatives(loss, slope, entries)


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
    hit, miss, excess = _logistic(signed)
    entries = {place: np.where(is_zero, 0.0, entry) for place, entry in row.curvature.items()}
    if entries:
        entries[last, last] = hit * miss
    slope = np.vstack([np.where(is_zero, 0.0, row.slope), np.where(is_zero, -miss, miss)])
    loss = np.where(is_zero, 0.0, row.loss) + np.maximum(-signed, 0) + excess
    return Derivatives(loss, slope, entries)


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
