"""The loops over the bands of a `Banded` block. Each adds to its last argument."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import f8, intp, u4, void
from numba.extending import intrinsic

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

# Unsigned places spare the test for a negative index.
_1, _2, _3, _FOUR = np.arange(1, 5, dtype=np.uint64)


def _in_one_instruction(
    context: Any, out: Any, to: Any, multiple: Any, bands: Any, band: Any
) -> Any:
    """Four numbers of `out`, from the flat place `to` on, gain a multiple of a band's.

    The compiler does not see for itself that this is one instruction.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        four = ir.VectorType(ir.DoubleType(), 4)

        def address(array: int, place: Any) -> Any:
            data = context.make_array(signature.args[array])(context, builder, values[array]).data
            return builder.bitcast(builder.gep(data, [place]), four.as_pointer())

        target = address(0, values[1])
        source = address(3, builder.mul(values[4], values[4].type(4)))
        factor = four(None)
        for lane in range(4):
            factor = builder.insert_element(factor, values[2], ir.IntType(32)(lane))
        product = builder.fmul(factor, builder.load(source, align=8), flags=["contract"])
        total = builder.fadd(builder.load(target, align=8), product, flags=["contract"])
        builder.store(total, target, align=8)

    return void(out, intp, f8, bands, intp), emit


_add_band: Any = intrinsic(_in_one_instruction)


def _gather(starts: Array, bands: Array, coefficients: Array, out: Array) -> None:
    for i in range(len(out)):
        a, b, c, d = 0.0, 0.0, 0.0, 0.0
        for m in range(starts.shape[1]):
            k = np.uint64(starts[i, m])
            a, b = a + bands[i, m, 0] * coefficients[k], b + bands[i, m, 1] * coefficients[k + _1]
            c += bands[i, m, 2] * coefficients[k + _2]
            d += bands[i, m, 3] * coefficients[k + _3]
        out[i] += a + b + c + d


def _scatter(starts: Array, bands: Array, residuals: Array, out: Array) -> None:
    count = starts.shape[1]
    for i in range(len(residuals)):
        for m in range(count):
            _add_band(out, starts[i, m], residuals[i], bands, i * count + m)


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
    count, width = starts.shape[1], half.shape[1]
    own = np.empty(4)
    for i in range(len(weights)):
        for m in range(count):
            k = place[starts[i, m]]
            own[:] = 0
            _add_band(own, 0, weights[i], bands, i * count + m)
            for slot in range(len(codes)):
                _add_band(half, codes[slot, i] * width + k, values[slot, i], own, 0)
            for other in range(m):
                corner = starts[i, other] * width + k
                for j in range(4):
                    _add_band(half, corner + j * width, bands[i, other, j], own, 0)
            for j in range(4):
                _add_band(half, (starts[i, m] + j) * width + k, bands[i, m, j] / 2, own, 0)


def _quadratic(
    starts: Array, bands: Array, codes: Array, values: Array, place: Array, table: Array, out: Array
) -> None:
    """The parts of x'Mx that have a band."""
    for i in range(len(out)):
        for m in range(starts.shape[1]):
            k, a, b, c, d = np.uint64(place[starts[i, m]]), 0.0, 0.0, 0.0, 0.0
            for slot in range(len(codes)):
                row, value = codes[slot, i], values[slot, i]
                a, b = a + table[row, k] * value, b + table[row, k + _1] * value
                c, d = c + table[row, k + _2] * value, d + table[row, k + _3] * value
            for other in range(m + 1):
                share, first = 0.5 if other == m else 1.0, np.uint64(starts[i, other])
                for j in range(_FOUR):
                    row, value = first + j, share * bands[i, other, j]
                    a, b = a + table[row, k] * value, b + table[row, k + _1] * value
                    c, d = c + table[row, k + _2] * value, d + table[row, k + _3] * value
            out[i] += 2 * (
                a * bands[i, m, 0] + b * bands[i, m, 1] + c * bands[i, m, 2] + d * bands[i, m, 3]
            )


_BANDS, _SLOTS = [u4[:, ::1], f8[:, :, ::1]], [u4[:, ::1], f8[:, ::1]]
gather = compile_loop(_gather, [*_BANDS, f8[::1]], f8[::1])
scatter = compile_loop(_scatter, [*_BANDS, f8[::1]], f8[::1])
pairs = compile_loop(_pairs, [*_BANDS, *_SLOTS, f8[::1], u4[::1]], f8[:, ::1])
quadratic = compile_loop(_quadratic, [*_BANDS, *_SLOTS, u4[::1], f8[:, ::1]], f8[::1])
