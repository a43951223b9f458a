"""Compiled loops over runs of rows that share a level. A is (q, n), and u is (L, q)."""

from __future__ import annotations

import math

import numpy as np
from numba import f8, intp

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

_ROWS = [intp[::1], f8[:, ::1], f8[::1]]  # where each level starts, A, and a number for each row


def _predictor(starts: Array, A: Array, base: Array, u: Array, eta: Array) -> None:
    eta[:] = base
    for a in range(len(A)):
        for level in range(len(u)):
            effect = u[level, a]
            for i in range(np.uint64(starts[level]), np.uint64(starts[level + 1])):
                eta[i] += A[a, i] * effect


def _newton(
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
    """One step. `totals` gets the penalised loss after it, the log determinant and the
    decrement."""
    q, gradient, product = len(A), np.empty(len(A)), 1.0
    totals[:] = 0
    for level in range(len(u)):
        rows, size = range(np.uint64(starts[level]), np.uint64(starts[level + 1])), 0.0
        for i in rows:
            size += weights[i] * loss[i]
        for a in range(q):
            size += u[level, a] ** 2 / 2
        if not size <= sizes[level] + 1e-11 * (1 + abs(size)) or size == math.inf:
            for a in range(q):
                steps[level, a] /= 2
                u[level, a] += steps[level, a] if sizes[level] < math.inf else -u[level, a] / 2
            totals[2] = math.inf
            continue
        for a in range(q):
            total = u[level, a]
            for i in rows:
                total += weights[i] * slope[i] * A[a, i]
            gradient[a] = total
            for b in range(a + 1):
                total = 1.0 if a == b else 0.0
                for i in rows:
                    total += weights[i] * curvature[i] * A[a, i] * A[b, i]
                inverses[level, a, b] = inverses[level, b, a] = total
        for a in range(q):  # Gauss and Jordan's inversion, in place
            product *= inverses[level, a, a]
            pivot, inverses[level, a, a] = 1 / inverses[level, a, a], 1.0
            for b in range(q):
                inverses[level, a, b] *= pivot
            for other in range(q):
                if other != a:
                    share, inverses[level, other, a] = inverses[level, other, a], 0.0
                    for b in range(q):
                        inverses[level, other, b] -= share * inverses[level, a, b]
        if product > 1e100:  # a log for each level would take a fifth of the time
            totals[1], product = totals[1] + math.log(product), 1.0
        decrement = 0.0
        for a in range(q):
            total = 0.0
            for b in range(q):
                total += inverses[level, a, b] * gradient[b]
            steps[level, a], decrement = total, decrement + total * gradient[a]
            u[level, a] -= total
        sizes[level] = size
        totals[0] += size - decrement / 2
        totals[2] += decrement
    totals[1] += math.log(product)


def _scores(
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
    scores: Array,
    observed: Array,
) -> None:
    """Each level's part in the gradient by the coefficients and the family's own parameters."""
    (q, n), p = A.shape, X.shape[1]
    halves, moves, pull, v = np.zeros(n), np.zeros(n), np.empty(q), np.empty(q)
    for level in range(len(u)):
        rows = range(np.uint64(starts[level]), np.uint64(starts[level + 1]))
        for a in range(q):
            for b in range(a + 1):
                entry = inverses[level, a, b] * (0.5 if a == b else 1.0)
                for i in rows:
                    halves[i] += entry * A[a, i] * A[b, i]
        for a in range(q):
            total = 0.0
            for i in rows:
                total += weights[i] * third[0, i] * halves[i] * A[a, i]
            pull[a] = total
        for a in range(q):
            total = 0.0
            for b in range(q):
                total += inverses[level, a, b] * pull[b]
            v[a] = total
            for i in rows:
                moves[i] += total * A[a, i]
        for a in range(q):
            for b in range(q):
                observed[level, a, b] = (
                    u[level, a] * (u[level, b] / phi - v[b]) - v[a] * u[level, b]
                )
        for i in rows:
            for k in range(len(slope)):
                rate = weights[i] * (
                    slope[k, i] + third[k, i] * halves[i] - across[k, i] * moves[i]
                )
                if k:
                    scores[level, p + k - 1] += rate
                else:
                    for j in range(p):
                        scores[level, j] += rate * X[i, j]


_VECTOR, _MATRIX, _BLOCKS = f8[::1], f8[:, ::1], f8[:, :, ::1]
predictor = compile_loop(_predictor, [*_ROWS, _MATRIX], _VECTOR)
newton = compile_loop(
    _newton, [*_ROWS, _VECTOR, _VECTOR, _VECTOR], _MATRIX, _MATRIX, _BLOCKS, _VECTOR, _VECTOR
)
scores = compile_loop(_scores, [*_ROWS, *[_MATRIX] * 5, _BLOCKS, f8], _MATRIX, _BLOCKS)
