"""Statistics of one numeric column over all parts of the data, with each row counted by its
frequency. Memory does not grow with the rows."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cumulant.support.partitions import Partitions
from cumulant.support.types import Array

_SORTED_AT_ONCE = 2_000_000
_BINS = 4096


class Values(NamedTuple):
    x: Array
    frequencies: Array


class WholeColumn:
    def __init__(self, parts: Partitions[Any], values: Callable[[Any], Values]) -> None:
        self._parts, self._values = parts, values

    def _gather(self, function: Callable[[Array, Array], Any]) -> list[Any]:
        values = self._values
        return self._parts.gather(lambda part: function(*values(part)))

    def total(self, function: Callable[[Array], Array]) -> Any:
        """The sum over rows, which are the last axis of the function's result."""
        return sum(self._gather(lambda x, frequencies: function(x) @ frequencies))

    @cached_property
    def count(self) -> float:
        return float(self.total(np.ones_like))

    def mean(self, function: Callable[[Array], Array] = np.asarray) -> Any:
        return self.total(function) / self.count

    def range(self, low: float = -np.inf, high: float = np.inf) -> tuple[float, float, int]:
        """The least and greatest value in [low, high], and how many rows have one there."""

        def ends(x: Array, _: Array) -> tuple[float, float, int]:
            x = x[(x >= low) & (x <= high)]
            return x.min(initial=np.inf), x.max(initial=-np.inf), len(x)

        least, greatest, counts = zip(*self._gather(ends), strict=True)
        return float(min(least)), float(max(greatest)), sum(counts)

    def values(self) -> Array:
        """The distinct values, sorted."""
        parts = self._gather(lambda x, _: _distinct(x))
        return parts[0] if len(parts) == 1 else _distinct(np.concatenate(parts))

    def distinct(self, low: float, high: float) -> tuple[Array, Array]:
        """The sorted values in [low, high], and each one's total frequency."""

        def tally(x: Array, frequencies: Array) -> tuple[Array, Array]:
            inside = (x >= low) & (x <= high)
            values, inverse = np.unique(x[inside], return_inverse=True)
            return values, np.bincount(inverse, frequencies[inside], len(values))

        return tally(*map(np.concatenate, zip(*self._gather(tally), strict=True)))

    def quantiles(self, shares: Array, low: float, high: float) -> Array:
        """Exact quantiles of the values in [low, high]: type 7 of Hyndman and Fan (1996)."""
        ranks = shares * (self.total(lambda x: (x >= low) & (x <= high)) - 1)
        whole_ranks = np.append(np.floor(ranks), np.ceil(ranks))
        below, above = self._ranked(whole_ranks, low, high).reshape(2, -1)
        return np.asarray(below + (ranks % 1) * (above - below))

    def _ranked(self, ranks: Array, low: float, high: float) -> Array:
        """The values at these ranks. Histograms narrow the range until few are left to sort."""
        low, high, rows = self.range(low, high)
        edges = np.unique(np.linspace(low, high, _BINS + 1))
        if rows <= _SORTED_AT_ONCE or len(edges) <= _BINS:
            values, counts = self.distinct(low, high)
            return np.asarray(values[np.searchsorted(counts.cumsum(), ranks, side="right")])
        counts = np.cumsum(sum(self._gather(lambda x, f: np.histogram(x, edges, weights=f)[0])))
        bins, result = np.searchsorted(counts, ranks, side="right"), np.empty(len(ranks))
        for b in np.unique(bins):
            top = high if b == _BINS - 1 else np.nextafter(edges[b + 1], -np.inf)
            ranks_in_bin = ranks[bins == b] - (counts[b - 1] if b else 0)
            result[bins == b] = self._ranked(ranks_in_bin, edges[b], top)
        return result


def _distinct(x: Array) -> Array:
    x = np.sort(x)
    return np.asarray(x[np.append(True, x[1:] != x[:-1])[: len(x)]])
