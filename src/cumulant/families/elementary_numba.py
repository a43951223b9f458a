"""exp and log, within one unit in the last place, as loops with no calls or branches in them.

Each splits off a power of two through the bits of the number, and sums a series for the rest.
Arguments at the ends of the range are left to the C library.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import f8, njit

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

# log(2) in two parts. The first has so few bits that its product with an exponent is exact.
_LOG_2, _LOG_2_REST = 0.693145751953125, 1.4286068203094173e-06
_ROUNDER = 1.5 * 2.0**52  # adding it leaves the nearest integer in the last bits
_ROOT_HALF = int(np.float64(math.sqrt(0.5)).view(np.int64))
_TINY = float(np.finfo(float).tiny)
_EXP_SERIES = np.array([1 / math.factorial(n) for n in range(13, 1, -1)])
_LOG_SERIES = np.array([2 / n for n in range(21, 1, -2)])
_LOGS = np.log(np.maximum(np.arange(1024), 1))  # of counts. That of 0 is multiplied by 0


def _loop(function: Callable[[Array, Array], None]) -> Any:
    return compile_loop(function, [f8[::1]], f8[::1])


@njit(inline="always")  # type: ignore[untyped-decorator]
def _exp(x: float) -> Any:
    """With x = k log(2) + r, it is 2^k (1 + r + r^2 / 2 + ...). For x within 700 of zero."""
    rounded = np.float64(x * (1 / math.log(2)) + _ROUNDER)
    k = rounded - _ROUNDER
    r = x - k * _LOG_2 - k * _LOG_2_REST
    series = 0.0
    for j in range(len(_EXP_SERIES)):
        series = series * r + _EXP_SERIES[j]
    power = np.int64((rounded.view(np.int64) + 1023) << 52).view(np.float64)
    return power * (1 + (r + r * r * series))


@njit(inline="always")  # type: ignore[untyped-decorator]
def _log(x: float) -> Any:
    """With x = 2^k (1 + f) and s = f / (2 + f), it is k log(2) + 2 (s + s^3 / 3 + ...). For a
    finite x of at least _TINY."""
    bits = np.float64(x).view(np.int64)
    k = np.int32((bits - _ROOT_HALF) >> 52)
    f = np.int64(bits - (np.int64(k) << 52)).view(np.float64) - 1
    s, series = f / (2 + f), 0.0
    for j in range(len(_LOG_SERIES)):
        series = series * (s * s) + _LOG_SERIES[j]
    # 2 s is f - s f, which keeps the rounding of s out of the leading term.
    return k * _LOG_2 + (f - (s * (f - s * s * series) - k * _LOG_2_REST))


@_loop
def exp(x: Array, out: Array) -> None:
    in_range = True
    for i in range(len(x)):
        out[i] = _exp(x[i])
        in_range &= abs(x[i]) < 700
    for i in range(0 if in_range else len(x)):
        if not abs(x[i]) < 700:
            out[i] = math.exp(x[i])


@_loop
def log(x: Array, out: Array) -> None:
    in_range = True
    for i in range(len(x)):
        out[i] = _log(x[i])
        in_range &= (x[i] >= _TINY) & (x[i] < math.inf)
    for i in range(0 if in_range else len(x)):
        if not _TINY <= x[i] < math.inf:
            out[i] = math.log(x[i])


def _row_loop(function: Callable[..., None]) -> Any:
    """For a family's loss, slope and curvature in one read of y and eta."""
    return compile_loop(function, [f8[::1], f8[::1]], f8[::1], f8[::1], f8[::1])


@_row_loop
def logistic(y: Array, eta: Array, loss: Array, slope: Array, curvature: Array) -> None:
    for i in range(len(y)):
        odds = _exp(-abs(eta[i])) if abs(eta[i]) < 700 else 0.0
        total, is_likely = 1 + odds, eta[i] >= 0
        tail, rounded_error = odds / total, is_likely - y[i]
        loss[i] = _log(total) + (odds - (total - 1)) + rounded_error * eta[i]
        slope[i], curvature[i] = rounded_error - (tail if is_likely else -tail), tail * (1 - tail)


@_row_loop
def log_linear(y: Array, eta: Array, loss: Array, slope: Array, curvature: Array) -> None:
    are_counts = True
    for i in range(len(y)):
        are_counts &= (y[i] >= 0) & (y[i] < len(_LOGS)) & (y[i] == np.floor(y[i]))
    if are_counts:
        for i in range(len(y)):
            loss[i] = _LOGS[np.uint32(y[i])]
    else:
        for i in range(len(y)):
            loss[i] = _log(max(y[i], _TINY))
    for i in range(len(y)):
        mu = _exp(eta[i]) if abs(eta[i]) < 700 else 0.0 if eta[i] < 0 else math.inf
        slope[i], curvature[i] = mu - y[i], mu
        loss[i] = (loss[i] - eta[i]) * y[i] + (mu - y[i])
