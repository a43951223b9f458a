"""The loop of `BSplines.at`, compiled."""

from __future__ import annotations

from numba import f8, intp

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array


def _b_splines(x: Array, knots: Array, polynomials: Array, columns: Array, values: Array) -> None:
    for i in range(len(x)):
        inside, first, span = min(max(x[i], knots[0]), knots[-1]), 0, len(knots) - 1
        while span > 1:
            half = span // 2
            first += half * (inside >= knots[first + half])
            span -= half
        s, beyond = inside - knots[first], x[i] - inside
        for j in range(4):
            c0, c1 = polynomials[first, j, 0], polynomials[first, j, 1]
            c2, c3 = polynomials[first, j, 2], polynomials[first, j, 3]
            values[j, i] = (
                c0 + s * (c1 + s * (c2 + s * c3)) + beyond * (c1 + s * (2 * c2 + 3 * s * c3))
            )
            columns[j, i] = first + j


b_splines = compile_loop(_b_splines, [f8[::1], f8[::1], f8[:, :, ::1]], intp[:, ::1], f8[:, ::1])
