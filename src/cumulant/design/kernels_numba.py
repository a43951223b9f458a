"""The loops of `kernels_numpy`, compiled."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import f8, i8, u4

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

Kernel = Callable[..., None]


def kernel(*inputs: Any, out: Any) -> Callable[[Kernel], Kernel]:
    """One signature for each width of codes, so that a kernel is not compiled for every layout.

    The codes and values come first.
    """

    def decorate(function: Kernel) -> Kernel:
        @cache
        def compiled(width: np.dtype[Any]) -> Any:
            return compile_loop(function, [numba.from_dtype(width)[:, :], f8[:, :], *inputs], out)

        return lambda codes, *arrays: compiled(codes.dtype)(codes, *arrays)

    return decorate


@kernel(f8[::1], out=f8[::1])
def gather(codes: Array, values: Array, coefficients: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for i in range(len(out)):
        total = out[i]
        for slot in range(plain):
            total += coefficients[codes[slot, i]]
        for slot in range(len(values)):
            total += coefficients[codes[plain + slot, i]] * values[slot, i]
        out[i] = total


@kernel(f8[::1], out=f8[::1])
def scatter(codes: Array, values: Array, residuals: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for i in range(len(residuals)):
        residual = residuals[i]
        for slot in range(plain):
            out[codes[slot, i]] += residual
        for slot in range(len(values)):
            out[codes[plain + slot, i]] += residual * values[slot, i]


@kernel(f8[:, :], out=f8[:, ::1])
def scatter_four(codes: Array, values: Array, residuals: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for i in range(codes.shape[1]):
        a, b, c, d = residuals[0, i], residuals[1, i], residuals[2, i], residuals[3, i]
        for slot in range(len(codes)):
            column, value = codes[slot, i], 1.0 if slot < plain else values[slot - plain, i]
            out[column, 0] += a * value
            out[column, 1] += b * value
            out[column, 2] += c * value
            out[column, 3] += d * value


@kernel(f8[::1], u4[::1], out=f8[:, ::1])
def crossed(codes: Array, values: Array, residuals: Array, rows: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for i in range(len(residuals)):
        residual, row = residuals[i], rows[i]
        for slot in range(plain):
            out[row, codes[slot, i]] += residual
        for slot in range(len(values)):
            out[row, codes[plain + slot, i]] += residual * values[slot, i]


@kernel(f8[::1], u4[::1], u4[::1], i8, out=f8[:, ::1])
def pairs(
    codes: Array,
    values: Array,
    weights: Array,
    place: Array,
    order: Array,
    n_large: int,
    half: Array,
) -> None:
    # Short loops of one kind let the processor wait for many cells of a large table at once.
    plain = len(codes) - len(values)
    placed, products = np.empty(len(weights), np.uint32), weights.copy()
    for index in range(max(n_large, 1), len(codes)):
        later = order[index]
        for i in range(len(weights)):
            placed[i] = place[codes[later, i]]
            products[i] = weights[i] if later < plain else weights[i] * values[later - plain, i]
        for slot in order[:index]:
            if slot < plain:
                for i in range(len(weights)):
                    half[codes[slot, i], placed[i]] += products[i]
            else:
                for i in range(len(weights)):
                    half[codes[slot, i], placed[i]] += products[i] * values[slot - plain, i]


@kernel(f8[:, ::1], u4[::1], u4[::1], i8, f8[:, ::1], f8[::1], f8[:, ::1], out=f8[::1])
def quadratic(
    codes: Array,
    values: Array,
    dense: Array,
    place: Array,
    order: Array,
    n_large: int,
    table: Array,
    squares: Array,
    cross: Array,
    out: Array,
) -> None:
    slots = len(codes)
    plain, filled, placed = slots - len(values), np.ones(slots), np.empty(slots, np.uint32)
    for i in range(len(out)):
        for index in range(slots):
            slot = order[index]
            placed[index] = place[codes[slot, i]]
            if slot >= plain:
                filled[index] = values[slot - plain, i]
        for index in range(slots):
            column, value, others = codes[order[index], i], filled[index], 0.0
            for later in range(max(index + 1, n_large), slots):
                others += table[column, placed[later]] * filled[later]
            for j in range(dense.shape[1]):
                others += cross[column, j] * dense[i, j]
            out[i] += value * (value * squares[column] + 2 * others)
