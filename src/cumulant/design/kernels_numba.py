"""The loops of `kernels_numpy`, compiled. They release the interpreter, so threads overlap."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import f8, u4

from cumulant.types import Array

Kernel = Callable[..., None]


def kernel(*inputs: Any, out: Any) -> Callable[[Kernel], Kernel]:
    """One signature for each width of codes, so that a kernel is not compiled for every layout.

    The codes and values come first. Inputs may be read-only, as streamed rows are.
    """

    def decorate(function: Kernel) -> Kernel:
        @cache
        def compiled(width: np.dtype[Any]) -> Any:
            kinds = numba.from_dtype(width)[:, :], f8[:, :], *inputs
            signature = numba.void(*(kind.copy(readonly=True) for kind in kinds), out)
            options = {"nogil": True, "fastmath": {"contract"}}
            try:
                return numba.njit(signature, cache=True, **options)(function)
            except RuntimeError:  # numba found no folder that it may write its cache to
                return numba.njit(signature, **options)(function)

        return lambda codes, *arrays: compiled(codes.dtype)(codes, *arrays)

    return decorate


@kernel(f8[::1], out=f8[::1])
def gather(codes: Array, values: Array, coefficients: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for slot in range(plain):
        for i in range(len(out)):
            out[i] += coefficients[codes[slot, i]]
    for slot in range(len(values)):
        for i in range(len(out)):
            out[i] += coefficients[codes[plain + slot, i]] * values[slot, i]


@kernel(f8[::1], out=f8[::1])
def scatter(codes: Array, values: Array, residuals: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for i in range(len(residuals)):
        residual = residuals[i]
        for slot in range(plain):
            out[codes[slot, i]] += residual
        for slot in range(len(values)):
            out[codes[plain + slot, i]] += residual * values[slot, i]


@kernel(f8[::1], u4[::1], out=f8[:, ::1])
def pairs(codes: Array, values: Array, weights: Array, place: Array, half: Array) -> None:
    # Short loops of one kind let the processor wait for many cells of a large table at once.
    plain = len(codes) - len(values)
    placed, products = np.empty(len(weights), np.uint32), weights.copy()
    for later in range(1, len(codes)):
        for i in range(len(weights)):
            placed[i] = place[codes[later, i]]
        if later >= plain:
            products = weights * values[later - plain]
        for slot in range(min(later, plain)):
            for i in range(len(weights)):
                half[codes[slot, i], placed[i]] += products[i]
        for slot in range(plain, later):
            for i in range(len(weights)):
                half[codes[slot, i], placed[i]] += products[i] * values[slot - plain, i]


@kernel(f8[:, ::1], u4[::1], f8[:, ::1], f8[::1], f8[:, ::1], out=f8[::1])
def quadratic(
    codes: Array,
    values: Array,
    dense: Array,
    place: Array,
    table: Array,
    squares: Array,
    cross: Array,
    out: Array,
) -> None:
    slots = len(codes)
    plain, filled = slots - len(values), np.ones(slots)
    for i in range(len(out)):
        for slot in range(len(values)):
            filled[plain + slot] = values[slot, i]
        for slot in range(slots):
            column, value, others = codes[slot, i], filled[slot], 0.0
            for later in range(slot + 1, slots):
                others += table[column, place[codes[later, i]]] * filled[later]
            for j in range(dense.shape[1]):
                others += cross[column, j] * dense[i, j]
            out[i] += value * (value * squares[column] + 2 * others)
