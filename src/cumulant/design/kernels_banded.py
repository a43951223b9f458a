"""The loops over the bands of a `Banded` block. Each adds to its last argument."""

from __future__ import annotations

import numpy as np
from numba import f8, u4

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

_FOUR = np.uint64(4)  # unsigned places spare the test for a negative index


def _gather(starts: Array, bands: Array, coefficients: Array, out: Array) -> None:
    for i in range(len(out)):
        for m in range(starts.shape[1]):
            total, first = 0.0, np.uint64(starts[i, m])
            for j in range(_FOUR):
                total += bands[i, m, j] * coefficients[first + j]
            out[i] += total


def _scatter(starts: Array, bands: Array, residuals: Array, out: Array) -> None:
    for i in range(len(residuals)):
        for m in range(starts.shape[1]):
            residual, first = residuals[i], np.uint64(starts[i, m])
            for j in range(_FOUR):
                out[first + j] += residual * bands[i, m, j]


def _pairs(
    starts: Array,
    bands: Array,
    codes: Array,
    values: Array,
    weights: Array,
    place: Array,
    half: Array,
) -> None:
    """Each pair of a band with a slot or an earlier band, and half of its square."""
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for i in range(len(weights)):
        for m in range(starts.shape[1]):
            w, k = weights[i], np.uint64(place[starts[i, m]])
            a, b, c, d = (
                w * bands[i, m, 0],
                w * bands[i, m, 1],
                w * bands[i, m, 2],
                w * bands[i, m, 3],
            )
            for slot in range(len(codes)):
                row, value = codes[slot, i], values[slot, i]
                half[row, k] += a * value
                half[row, k + one] += b * value
                half[row, k + two] += c * value
                half[row, k + three] += d * value
            for other in range(m + 1):
                share, first = 0.5 if other == m else 1.0, np.uint64(starts[i, other])
                for j in range(_FOUR):
                    row, value = first + j, share * bands[i, other, j]
                    half[row, k] += a * value
                    half[row, k + one] += b * value
                    half[row, k + two] += c * value
                    half[row, k + three] += d * value


def _quadratic(
    starts: Array, bands: Array, codes: Array, values: Array, place: Array, table: Array, out: Array
) -> None:
    """The parts of x'Mx that have a band."""
    one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
    for i in range(len(out)):
        for m in range(starts.shape[1]):
            k, a, b, c, d = np.uint64(place[starts[i, m]]), 0.0, 0.0, 0.0, 0.0
            for slot in range(len(codes)):
                row, value = codes[slot, i], values[slot, i]
                a, b = a + table[row, k] * value, b + table[row, k + one] * value
                c, d = c + table[row, k + two] * value, d + table[row, k + three] * value
            for other in range(m + 1):
                share, first = 0.5 if other == m else 1.0, np.uint64(starts[i, other])
                for j in range(_FOUR):
                    row, value = first + j, share * bands[i, other, j]
                    a, b = a + table[row, k] * value, b + table[row, k + one] * value
                    c, d = c + table[row, k + two] * value, d + table[row, k + three] * value
            out[i] += 2 * (
                a * bands[i, m, 0] + b * bands[i, m, 1] + c * bands[i, m, 2] + d * bands[i, m, 3]
            )


_BANDS, _SLOTS = [u4[:, ::1], f8[:, :, ::1]], [u4[:, ::1], f8[:, ::1]]
gather = compile_loop(_gather, [*_BANDS, f8[::1]], f8[::1])
scatter = compile_loop(_scatter, [*_BANDS, f8[::1]], f8[::1])
pairs = compile_loop(_pairs, [*_BANDS, *_SLOTS, f8[::1], u4[::1]], f8[:, ::1])
quadratic = compile_loop(_quadratic, [*_BANDS, *_SLOTS, u4[::1], f8[:, ::1]], f8[::1])
