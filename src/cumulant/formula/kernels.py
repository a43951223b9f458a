"""The loop of `BSplines.at`, compiled."""

from __future__ import annotations

from numba import f8, u4

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array


def _b_splines(x: Array, knots: Array, polynomials: Array, firsts: Array, values: Array) -> None:
    firsts[:], span = 0, len(knots) - 1
    while span > 1:  # bisect for all rows together, with no branch, so that their steps overlap
        half = span // 2
        later = knots[half:]
        for i in range(len(x)):
            firsts[i] += half * (x[i] >= later[firsts[i]])
        span -= half
    for i in range(len(x)):
        inside, first = min(max(x[i], knots[0]), knots[-1]), firsts[i]
        s, beyond = inside - knots[first], x[i] - inside
        for j in range(4):
            c0, c1 = polynomials[first, j, 0], polynomials[first, j, 1]
            c2, c3 = polynomials[first, j, 2], polynomials[first, j, 3]
            values[i, j] = c0 + s * (c1 + s * (c2 + s * c3))
            if beyond:
                values[i, j] += beyond * (c1 + s * (2 * c2 + 3 * s * c3))


b_splines = compile_loop(_b_splines, [f8[::1], f8[::1], f8[:, :, ::1]], u4[::1], f8[:, ::1])
