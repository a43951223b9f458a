"""The loops of `kernels_numpy`, compiled. They release the interpreter, so threads overlap."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar, cast

import numba
import numpy as np

from cumulant.types import Array

F = TypeVar("F", bound=Callable[..., object])


def kernel(signature: str) -> Callable[[F], F]:
    """One signature for every block, so that each kernel is compiled once."""

    def compiled(function: F) -> F:
        options = {"nogil": True, "fastmath": {"contract"}}
        try:
            return cast(F, numba.njit(signature, cache=True, **options)(function))
        except RuntimeError:  # numba found no folder that it may write its cache to
            return cast(F, numba.njit(signature, **options)(function))

    return compiled


@kernel("void(u4[:, :], f8[:, :], f8[::1], f8[::1])")
def gather(codes: Array, values: Array, coefficients: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for slot in range(plain):
        for i in range(len(out)):
            out[i] += coefficients[codes[slot, i]]
    for slot in range(len(values)):
        for i in range(len(out)):
            out[i] += coefficients[codes[plain + slot, i]] * values[slot, i]


@kernel("void(u4[:, :], f8[:, :], f8[::1], f8[::1])")
def scatter(codes: Array, values: Array, residuals: Array, out: Array) -> None:
    plain = len(codes) - len(values)
    for i in range(len(residuals)):
        residual = residuals[i]
        for slot in range(plain):
            out[codes[slot, i]] += residual
        for slot in range(len(values)):
            out[codes[plain + slot, i]] += residual * values[slot, i]


@kernel("void(u4[:, :], f8[:, :], f8[::1], f8[:, ::1], u4[::1], f8[:, ::1], f8[::1], f8[:, ::1])")
def pairs(
    codes: Array,
    values: Array,
    weights: Array,
    weighted: Array,
    place: Array,
    half: Array,
    squares: Array,
    cross: Array,
) -> None:
    slots = len(codes)
    plain = slots - len(values)
    filled, placed = np.ones(slots), np.empty(slots, np.uint32)
    for i in range(len(weights)):
        for slot in range(slots):
            placed[slot] = place[codes[slot, i]]
        for slot in range(len(values)):
            filled[plain + slot] = values[slot, i]
        for slot in range(slots):
            column, value = codes[slot, i], filled[slot]
            product = weights[i] * value
            squares[column] += product * value
            for later in range(slot + 1, slots):
                half[column, placed[later]] += product * filled[later]
            for j in range(weighted.shape[1]):
                cross[column, j] += weighted[i, j] * value


@kernel("void(u4[:, :], f8[:, :], f8[:, ::1], u4[::1], f8[:, ::1], f8[::1], f8[:, ::1], f8[::1])")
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
