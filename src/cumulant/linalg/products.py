"""The large products that elimination needs, shared among threads."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from cumulant.linalg.levels import coordinates
from cumulant.support.threads import each, fold
from cumulant.support.types import Array

_MANY = 3e6  # multiplications, from which compiled loops repay the time to load numba
_CHUNK = 2**21  # numbers


def square(root: Array) -> Array:
    """X'X, from pieces that fit the cache."""
    size = max(2048, 4 * root.shape[1], 2**16 // max(root.shape[1], 1))

    def piece(start: int) -> Array:
        rows = root[start : start + size]
        return np.asarray(np.dot(rows.T, rows))

    return fold(piece, range(0, max(len(root), 1), size), operator.add)


def _pairs(matrix: Any) -> Array:
    """How many pairs of entries the rows have, up to each row."""
    return np.append(0, np.cumsum(np.diff(matrix.indptr).astype(float) ** 2))


def _halves(pairs: Array) -> list[tuple[int, int]]:
    middle = int(np.searchsorted(pairs, pairs[-1] / 2))
    return [(0, middle), (middle, len(pairs) - 1)]


def sparse_square(G: Any, multiple: float) -> Array:
    """A multiple of G'G, as a dense array, for a CSR array."""
    if (pairs := _pairs(G))[-1] < _MANY or G.shape[1] ** 2 > pairs[-1]:
        return np.asarray((G.T.tocsr() @ G * multiple).toarray())
    from cumulant.linalg import kernels

    starts, *entries = kernels.arrays(G)

    def half(ends: tuple[int, int]) -> Array:
        out = np.zeros((G.shape[1], G.shape[1]))
        kernels.square(starts[ends[0] : ends[1] + 1], *entries, out)
        return out

    upper = fold(half, _halves(pairs), operator.iadd) * multiple
    return np.asarray(upper + upper.T)


def sampled_product(K: Any, V: Array) -> Array:
    """K V at the entries that the CSR array K stores, for a symmetric V."""
    result = np.zeros(K.nnz)
    if (pairs := _pairs(K))[-1] < _MANY and K.nnz * len(V) < 100 * _MANY:
        for start in range(0, K.shape[0], step := _CHUNK // len(V) + 1):
            rows = K[start : start + step]
            result[K.indptr[start] :][: rows.nnz] = (rows @ V)[coordinates(rows)]
        return result
    from cumulant.linalg import kernels

    starts, *entries = kernels.arrays(K)

    def half(ends: tuple[int, int]) -> None:
        kernels.sampled(starts[ends[0] : ends[1] + 1], *entries, np.ascontiguousarray(V), result)

    each(half, _halves(pairs))
    return result
