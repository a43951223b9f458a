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


def stirling_error(x: Any, order: int = 0) -> Array:
    """loggamma(x) less Stirling's (x - 1/2) log(x) - x + log(2 pi) / 2, or a derivative of it."""
    x = np.atleast_1d(np.asarray(x, dtype=float))
    powers = 2 * np.arange(len(_STIRLING)) + 1
    coefficients = (-1) ** order * special.poch(powers, order) * _STIRLING
    result: Array = np.polyval(coefficients[::-1], x**-2) / x ** (1 + order)
    small = x[x < _SERIES_FROM]
    if order == 0:
        exact = special.gammaln(small) - (small - 0.5) * np.log(small) + small - LOG_2PI / 2
    elif order == 1:
        exact = special.digamma(small) - np.log(small) + 0.5 / small
    else:
        exact = special.zeta(2, small) - 1 / small - 0.5 / small**2
    result[x < _SERIES_FROM] = exact
    return result


def poisson_at_its_mean(y: Array) -> Array:
    """The log probability of y under a Poisson distribution whose mean is y."""
    return np.where(y > 0, -(LOG_2PI + np.log(y)) / 2 - stirling_error(y), 0.0)


def tabulated(function: Callable[[Array], Array], y: Array) -> Array:
    """function(y), computed once for each value where y holds small counts."""
    top = y.max(initial=0)
    if top < len(y) and np.array_equal(counts := y.astype(np.intp), y):
        return function(np.arange(top + 1.0)).take(counts, axis=-1)
    return function(y)
