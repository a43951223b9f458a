"""Special functions, in forms that lose no digits to cancellation (Loader 2000)."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from cumulant.support.types import Array

LOG_2PI = math.log(2 * math.pi)
_STIRLING = np.array([1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360])
_SERIES_FROM = 15
# The coefficients of Stirling's series in 1 / x ** 2, then those of its two derivatives.
_SERIES = [(-1) ** d * special.poch(np.arange(1, 12, 2), d) * _STIRLING for d in range(3)]


def stirling_error(x: Any, order: int = 0) -> Array:
    """loggamma(x) less Stirling's (x - 1/2) log(x) - x + log(2 pi) / 2, or a derivative of it."""
    x = np.atleast_1d(np.asarray(x, dtype=float))
    if (is_small := x < _SERIES_FROM).all():
        return _by_difference(x, order)
    result = _by_series(x, order)
    if is_small.any():
        result[is_small] = _by_difference(x[is_small], order)
    return result


def _by_series(x: Array, order: int) -> Array:
    return np.asarray(np.polyval(_SERIES[order][::-1], 1 / x**2) / x ** (1 + order))


def _by_difference(x: Array, order: int) -> Array:
    if order == 0:
        return np.asarray(special.gammaln(x) - (x - 0.5) * np.log(x) + x - LOG_2PI / 2)
    if order == 1:
        return np.asarray(special.digamma(x) - np.log(x) + 0.5 / x)
    return np.asarray(_trigamma(x) - 1 / x - 0.5 / x**2)


def _trigamma(x: Array) -> Array:
    """By its recurrence, up to where the series holds. SciPy's takes three times as long."""
    shifted = np.add.outer(np.arange(float(_SERIES_FROM)), x)
    top = x + _SERIES_FROM
    return np.asarray((1 / shifted**2).sum(axis=0) + (1 + 0.5 / top) / top + _by_series(top, 2))


def poisson_at_its_mean(y: Array) -> Array:
    """The log probability of y under a Poisson distribution whose mean is y."""
    return np.where(y > 0, -(LOG_2PI + np.log(y)) / 2 - stirling_error(y), 0.0)


def tabulated(function: Callable[[Array], Array], y: Array) -> Array:
    """function(y), computed once for each value where y holds small counts."""
    top = y.max(initial=0)
    if top < len(y) and np.array_equal(counts := y.astype(np.intp), y):
        return function(np.arange(top + 1.0)).take(counts, axis=-1)
    return function(y)
