"""Sums of the rows' scores within clusters, and their products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cumulant.design.base import Design
from cumulant.design.coded import Coded
from cumulant.design.dense import Dense
from cumulant.design.rebased import Rebased
from cumulant.design.sparse import Sparse
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.partitions import add
from cumulant.support.threads import fold
from cumulant.support.types import Array

_CACHED_CLUSTERS = 8192
_MERGED_FROM = 500_000  # partial sums that may wait to be added up


class Sums(NamedTuple):
    """A row for each of `clusters`. Parameter j is column `places[j]` of [dense, coded]."""

    clusters: Array
    dense: Array
    coded: Any
    places: Array

    @classmethod
    def of_scores(cls, X: Design, slope: Array, k: int, codes: Array) -> Sums:
        """From the rows' weighted slopes: by k predictors, and then by auxiliary parameters."""
        dense, coded, places = _split(X)
        clusters, adder = _adder(codes)
        scaled = [
            sparse.csr_array((s[adder.indices], adder.indices, adder.indptr)) for s in slope[:k]
        ]
        d, c, n_auxiliary = dense.shape[1], coded.shape[1], len(slope) - k
        own = [
            np.where(places < d, i * d + places, k * d + n_auxiliary + i * c + places - d)
            for i in range(k)
        ]
        return cls(
            clusters,
            np.hstack([*(by @ dense for by in scaled), adder @ slope[k:].T]),
            sparse.hstack([by @ coded for by in scaled], format="csr"),
            np.concatenate([*own, k * d + np.arange(n_auxiliary)]),
        )

    def products(self) -> Any:
        """S'S for the matrix S of the sums, as a sparse array."""
        dense, coded = self.dense, self.coded
        size, pairs = coded.shape[1], (np.diff(coded.indptr).astype(float) ** 2).sum()
        require(
            6 * min(pairs, size**2),
            f"The clustered covariance of {counted(len(self.places), 'coefficient')}",
            "Use fewer levels, or robust errors without clusters.",
        )
        is_full = 100 * pairs > len(dense) * size**2  # so that dense products are quicker
        step = _CACHED_CLUSTERS if is_full else max(_CACHED_CLUSTERS, 4 * size)

        def of_some(start: int) -> tuple[Any, ...]:
            D, C = dense[start : start + step], coded[start : start + step]
            C = C.toarray() if is_full else C
            return D.T @ D, C.T @ D, C.T @ C if is_full else C.T.tocsr() @ C

        plain, cross, corner = fold(of_some, range(0, len(dense), step), add)
        blocks = [[plain, cross.T], [cross, corner]]
        whole = sparse.block_array([list(map(sparse.coo_array, row)) for row in blocks]).tocsr()
        return whole[self.places][:, self.places]


def merged(parts: Sequence[Sums]) -> Sums:
    clusters, adder = _adder(np.concatenate([part.clusters for part in parts]))
    dense = adder @ np.vstack([part.dense for part in parts])
    coded = adder @ sparse.vstack([part.coded for part in parts], format="csr")
    return Sums(clusters, dense, coded, parts[0].places)


def joined(left: list[Sums], right: list[Sums]) -> list[Sums]:
    """Merged now and then, so that memory grows with the clusters and not with the rows."""
    parts = left + right
    waiting = sum(len(part.clusters) for part in parts[1:])
    due = waiting > _MERGED_FROM and waiting > 2 * len(parts[0].clusters)
    return [merged(parts)] if due else parts


def _adder(codes: Array) -> tuple[Array, Any]:
    """The clusters present, and the sparse matrix that adds up the rows of each."""
    order = np.argsort(codes, kind="stable").astype(np.int32)
    starts = np.flatnonzero(np.diff(codes[order], prepend=-1, append=-1)).astype(np.int32)
    return codes[order[starts[:-1]]], sparse.csr_array((np.ones(len(codes)), order, starts))


def _split(X: Design) -> tuple[Array, Any, Array]:
    """Dense columns, sparse ones, and the place of each of X's own in the two side by side."""
    n, places = X.n_rows, np.arange(X.n_columns)
    if isinstance(X, Rebased):
        dense, coded, places = _split(X.base)
        places += len(X.replaced)
        places[X.replaced] = np.arange(len(X.replaced))
        return np.hstack([X.columns.T, dense]), coded, places
    if isinstance(X, Sparse):
        return np.ones((n, X.first)), X.values, places
    if isinstance(X, Coded):
        values = np.ones((n, len(X.codes)))
        values[:, len(X.codes) - len(X.values) :] = X.values.T
        filled = X.n_columns > X.codes.T
        starts = np.append(0, filled.sum(axis=1).cumsum()).astype(np.int32)
        entries = values[filled], X.codes.T[filled].astype(np.int32), starts
        places += len(X.dense_columns)
        places[X.dense_columns] = np.arange(len(X.dense_columns))
        dense = X.dense.scaled(np.ones(n), order="C")
        return dense, sparse.csr_array(entries, (n, X.n_columns)), places
    assert isinstance(X, Dense)
    return X.scaled(np.ones(n), order="C"), sparse.csr_array((n, 0)), places
