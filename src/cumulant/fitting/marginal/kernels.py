"""Compiled loops over runs of rows that share a level. A is (q, n), and u is (L, q).

Each is compiled for its q, so that the short loops over a level's effects are unrolled.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np
from numba import f8, intp

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

_VECTOR, _MATRIX, _BLOCKS = f8[::1], f8[:, ::1], f8[:, :, ::1]
_ROWS = [intp[::1], _MATRIX, _VECTOR]  # where each level starts, A, and a number for each row


@cache
def predictor(q: int) -> Any:
    def loop(starts: Array, A: Array, base: Array, u: Array, eta: Array) -> None:
        for level in range(len(u)):
            for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                total = base[i]
                for a in range(q):
                    total += A[a, i] * u[level, a]
                eta[i] = total

    return compile_loop(loop, [*_ROWS, _MATRIX], _VECTOR)


@cache
def newton(q: int) -> Any:
    """One step. `totals` gets the penalised loss after it, the log determinant and the
    decrement."""

    def loop(
        starts: Array,
        A: Array,
        weights: Array,
        loss: Array,
        slope: Array,
        curvature: Array,
        u: Array,
        steps: Array,
        inverses: Array,
        sizes: Array,
        totals: Array,
    ) -> None:
        gradient, H = np.empty(q), np.empty((q, q))
        product, logs, value, decrements = 1.0, 0.0, 0.0, 0.0
        for level in range(len(u)):
            size = 0.0
            for a in range(q):
                size, gradient[a] = size + u[level, a] ** 2 / 2, u[level, a]
                for b in range(q):
                    H[a, b] = 1.0 if a == b else 0.0
            for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                size += weights[i] * loss[i]
                pull, bend = weights[i] * slope[i], weights[i] * curvature[i]
                for a in range(q):
                    gradient[a] += pull * A[a, i]
                    for b in range(a + 1):
                        H[a, b] += bend * A[a, i] * A[b, i]
            if not size <= sizes[level] + 1e-11 * (1 + abs(size)) or size == math.inf:
                for a in range(q):
                    steps[level, a] /= 2
                    u[level, a] += steps[level, a] if sizes[level] < math.inf else -u[level, a] / 2
                decrements = math.inf
                continue
            for a in range(q):
                for b in range(a):
                    H[b, a] = H[a, b]
            for a in range(q):  # Gauss and Jordan's inversion, in place
                product *= H[a, a]
                pivot, H[a, a] = 1 / H[a, a], 1.0
                for b in range(q):
                    H[a, b] *= pivot
                for other in range(q):
                    if other != a:
                        share, H[other, a] = H[other, a], 0.0
                        for b in range(q):
                            H[other, b] -= share * H[a, b]
            if product > 1e100:  # a log for each level would take a fifth of the time
                logs, product = logs + math.log(product), 1.0
            decrement = 0.0
            for a in range(q):
                total = 0.0
                for b in range(q):
                    total, inverses[level, a, b] = total + H[a, b] * gradient[b], H[a, b]
                steps[level, a], decrement = total, decrement + total * gradient[a]
                u[level, a] -= total
            sizes[level] = size
            value, decrements = value + size - decrement / 2, decrements + decrement
        totals[0], totals[1], totals[2] = value, logs + math.log(product), decrements

    inputs = [*_ROWS, _VECTOR, _VECTOR, _VECTOR]
    return compile_loop(loop, inputs, _MATRIX, _MATRIX, _BLOCKS, _VECTOR, _VECTOR)


@cache
def scores(q: int) -> Any:
    """A row of `out` for each level: its part in the gradient by the coefficients and the family's
    own parameters, and then its `expected` and its `observed` matrix, as in `SumsOfSquares`."""

    def loop(
        starts: Array,
        A: Array,
        weights: Array,
        X: Array,
        slope: Array,
        across: Array,
        third: Array,
        u: Array,
        inverses: Array,
        phi: float,
        out: Array,
    ) -> None:
        (p, n), k = X.shape, len(slope)
        halves, pull, v = np.empty(n), np.empty(q), np.empty(q)
        for level in range(len(u)):
            rows = range(np.uint64(starts[level]), np.uint64(starts[level + 1]))
            for a in range(q):
                pull[a] = 0.0
            for i in rows:
                half = 0.0
                for a in range(q):
                    for b in range(a + 1):
                        half += inverses[level, a, b] * (0.5 if a == b else 1.0) * A[a, i] * A[b, i]
                halves[i] = half
                for a in range(q):
                    pull[a] += weights[i] * third[0, i] * half * A[a, i]
            for a in range(q):
                total = 0.0
                for b in range(q):
                    total += inverses[level, a, b] * pull[b]
                v[a] = total
            for j in range(k - 1, -1, -1):  # the predictor's comes last, as it overwrites `halves`
                total = 0.0
                for i in rows:
                    move = 0.0
                    for a in range(q):
                        move += v[a] * A[a, i]
                    rate = slope[j, i] / phi + third[j, i] * halves[i] - across[j, i] * move
                    total += weights[i] * rate
                    if not j:
                        halves[i] = weights[i] * rate
                if j:
                    out[level, p + j - 1] = total
            for j in range(p):
                total = 0.0
                for i in rows:
                    total += halves[i] * X[j, i]
                out[level, j] = total
            for a in range(q):
                for b in range(q):
                    place = p + k - 1 + a * q + b
                    out[level, place] = (a == b) - inverses[level, a, b]
                    out[level, place + q * q] = (
                        u[level, a] * (u[level, b] / phi - v[b]) - v[a] * u[level, b]
                    )

    return compile_loop(loop, [*_ROWS, *[_MATRIX] * 5, _BLOCKS, f8], _MATRIX)
