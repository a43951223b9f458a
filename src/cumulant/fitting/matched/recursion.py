"""The sum over all ways to choose a set's cases, without listing them (Gail and others, 1981)."""

from __future__ import annotations

import math

import numba
import numpy as np

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array


def _over_sets(
    X: Array, eta: Array, starts: Array, cases: Array, total: Array, first: Array, second: Array
) -> None:
    """Adds up each set's log of the sum of exp(eta) over the choices, and the mean and covariance
    of the chosen rows' sum of X. The covariance is a lower triangle, and is skipped if it is empty.

    Rows are taken in turn. Choosing k of them is then a mixture of leaving the new row out and of
    taking it in, so every step is a weighted mean, and nothing overflows or cancels.
    """
    p, q, most = X.shape[1], len(second), cases.max()
    logs, means = np.empty(most + 1), np.zeros((most + 1, p))
    covariances, gap = np.zeros((most + 1, q, q)), np.empty(p)
    for s in range(len(cases)):
        m, n = cases[s], starts[s + 1] - starts[s]
        logs[0], logs[1 : m + 1], means[: m + 1] = 0.0, -np.inf, 0.0
        for i in range(n):
            row = starts[s] + i
            for k in range(min(i + 1, m), max(m - n + i, 0), -1):
                taken = logs[k - 1] + eta[row]
                odds = math.exp(-abs(taken - logs[k]))
                share, rest = 1 / (1 + odds), odds / (1 + odds)
                if taken < logs[k]:
                    share, rest = rest, share
                logs[k] = max(taken, logs[k]) + math.log1p(odds)
                for a in range(p):
                    gap[a] = means[k - 1, a] + X[row, a] - means[k, a]
                    means[k, a] += share * gap[a]
                for a in range(q):
                    old, below, lead = covariances[k, a], covariances[k - 1, a], rest * gap[a]
                    for b in range(a + 1):
                        old[b] = rest * old[b] + share * (below[b] + lead * gap[b])
        total[0] += logs[m]
        first += means[m]
        second += covariances[m]


_vector, _matrix, _places = numba.float64[::1], numba.float64[:, ::1], numba.int64[::1]
over_sets = compile_loop(
    _over_sets, [_matrix, _vector, _places, _places], _vector, _vector, _matrix
)
