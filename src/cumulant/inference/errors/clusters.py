"""Sums of the rows' scores within clusters, and their products."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cumulant.design.base import Design
from cumulant.engine.layout import columns_of
from cumulant.engine.rows import Block
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import Numbering
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.partitions import add
from cumulant.support.threads import fold
from cumulant.support.types import Array

_CACHED_CLUSTERS = 8192
_MERGED_FROM = 500_000  # partial sums that may wait to be added up


class Sums(NamedTuple):
    """The summed scores, with a row for each of `clusters`. The factors' columns are kept sparse,
    so parameter j is column `places[j]` of [dense, coded].
    """

    clusters: Array
    dense: Array
    coded: Any
    places: Array

    @classmethod
    def of_scores(cls, X: Design, slope: Array, k: int, codes: Array) -> Sums:
        """From the rows' weighted slopes: by k predictors, and then by auxiliary parameters."""
        dense, coded, places = X.parts()
        clusters, summing = _summing_matrix(codes)
        scaled = [
            sparse.csr_array((s[summing.indices], summing.indices, summing.indptr))
            for s in slope[:k]
        ]
        d, c, n_auxiliary = dense.shape[1], coded.shape[1], len(slope) - k
        own = [
            np.where(places < d, i * d + places, k * d + n_auxiliary + i * c + places - d)
            for i in range(k)
        ]
        return cls(
            clusters,
            np.hstack([*(by @ dense for by in scaled), summing @ slope[k:].T]),
            sparse.hstack([by @ coded for by in scaled], format="csr"),
            np.concatenate([*own, k * d + np.arange(n_auxiliary)]),
        )

    def __matmul__(self, vectors: Array) -> Array:
        """S'S times vectors, for the matrix S of the sums."""
        whole = np.zeros((self.dense.shape[1] + self.coded.shape[1], *vectors.shape[1:]))
        whole[self.places] = vectors
        sums = self.dense @ whole[: self.dense.shape[1]] + self.coded @ whole[self.dense.shape[1] :]
        return np.asarray(np.concatenate([self.dense.T @ sums, self.coded.T @ sums])[self.places])

    def at(self, i: Array, j: Array) -> Array:
        """Entries of S'S between large factors' columns."""
        columns = self.coded.tocsc()
        left, right = (
            columns[:, np.maximum(self.places[side] - self.dense.shape[1], 0)] for side in (i, j)
        )
        return np.asarray(left.multiply(right).sum(axis=0))

    def products(self) -> Symmetric:
        """S'S in full."""
        dense, coded = self.dense, self.coded
        size, pairs = coded.shape[1], (np.diff(coded.indptr).astype(float) ** 2).sum()
        is_full = 100 * pairs > len(dense) * size**2  # so that dense products are quicker
        step = _CACHED_CLUSTERS if is_full else max(_CACHED_CLUSTERS, 4 * size)

        def of_some(start: int) -> tuple[Any, ...]:
            D, C = dense[start : start + step], coded[start : start + step]
            C = C.toarray() if is_full else C
            return D.T @ D, C.T @ D, C.T @ C if is_full else C.T.tocsr() @ C

        plain, cross, corner = fold(of_some, range(0, len(dense), step), add)
        whole = np.block([[plain, cross.T], [cross, corner if is_full else corner.toarray()]])
        return Symmetric.of(whole[np.ix_(self.places, self.places)])


class Scores:
    """S'S, for the matrix S of the clusters' summed scores by the free parameters.

    If it `is_lazy`, S is formed only when wanted: a few variances take just one pass without it.
    Each row's score is multiplied by any `scales`. Once `is_checked` is set false, each pass first
    checks that the rows are still those of the fit.
    """

    def __init__(
        self, measures: Measures, codes: Array, is_lazy: bool, scales: Array | None = None
    ) -> None:
        self._measures, self._codes, self._scales, self.is_checked = measures, codes, scales, True
        if not is_lazy:
            _ = self.formed

    def _over_rows(self, task: Callable[[Block, Array, Array], Any], combine: Any = add) -> Any:
        """The sum of a task of each block, its rows' weighted slopes and their clusters."""
        measures, codes, where = self._measures, self._codes, Numbering(self._measures.training)
        derivatives, scales = measures.rows_at(), self._scales
        if not self.is_checked:
            measures.checked()

        def of_block(block: Block) -> Any:
            slope = block.weigh(derivatives(block).slope)
            slope = slope if scales is None else slope * scales[where(block)]
            if block.designs:  # a row for each of the other parts' coefficients
                own = zip(block.designs, slope[1:], strict=True)
                slope = np.vstack([slope[0], *(columns_of(Z, s) if Z else s for Z, s in own)])
            return task(block, slope, codes[where(block)])

        return measures.objective.rows.sum(of_block, combine, "light")

    @cached_property
    def formed(self) -> Sums | Symmetric:
        """S'S or, where the parameters are too many to square, S itself."""
        estimate, rows = self._measures.estimate, self._measures.objective.rows
        k = estimate.layout.k
        total = merged(self._over_rows(lambda b, s, own: [Sums.of_scores(b.X, s, k, own)], _joined))
        free = total._replace(places=total.places[~estimate.held])
        is_small = not rows.shape.n_large and len(total.clusters) > len(free.places)
        return free.products() if is_small else free

    def __matmul__(self, vectors: Array) -> Array:
        return self.formed @ vectors

    def at(self, i: Array, j: Array) -> Array:
        return self.formed.at(i, j)

    def squares(self, vectors: Array) -> Array:
        """v'S'Sv for each column v."""
        if "formed" in vars(self) or (int(self._codes.max()) + 1) * vectors.shape[1] > _MERGED_FROM:
            return np.asarray((vectors * (self.formed @ vectors)).sum(axis=0))
        return np.asarray((self.along(vectors) ** 2).sum(axis=1))

    def along(self, vectors: Array) -> Array:
        """Sv for each column v, as a row."""
        estimate, count = self._measures.estimate, int(self._codes.max()) + 1
        whole, p = np.zeros((vectors.shape[1], estimate.layout.size)), estimate.layout.p
        whole[:, ~estimate.held] = vectors.T

        def sums(block: Block, slope: Array, codes: Array) -> Array:
            scores = block.X.times(whole[:, :p]) * slope[0]
            if len(slope) > 1:
                scores += whole[:, p:] @ slope[1:]
            codes = codes.astype(np.intp)
            return np.array([np.bincount(codes, row, count) for row in scores]).reshape(-1, count)

        return np.asarray(self._over_rows(sums))


class Meat(NamedTuple):
    """A sum of multiples of matrices, such as S'S for each way of clustering."""

    parts: list[tuple[float, Any]]

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(sum(multiple * (part @ vectors) for multiple, part in self.parts))

    def at(self, i: Array, j: Array) -> Array:
        return np.asarray(sum(multiple * part.at(i, j) for multiple, part in self.parts))

    def squares(self, vectors: Array) -> Array:
        return np.asarray(sum(multiple * part.squares(vectors) for multiple, part in self.parts))


def merged(parts: Sequence[Sums]) -> Sums:
    clusters, summing = _summing_matrix(np.concatenate([part.clusters for part in parts]))
    dense = summing @ np.vstack([part.dense for part in parts])
    coded = summing @ sparse.vstack([part.coded for part in parts], format="csr")
    return Sums(clusters, dense, coded, parts[0].places)


def _joined(left: list[Sums], right: list[Sums]) -> list[Sums]:
    """Merged now and then, so that memory grows with the clusters and not with the rows."""
    parts = left + right
    waiting = sum(len(part.clusters) for part in parts[1:])
    due = waiting > _MERGED_FROM and waiting > 2 * len(parts[0].clusters)
    return [merged(parts)] if due else parts


def _summing_matrix(codes: Array) -> tuple[Array, Any]:
    """The clusters present, and the sparse matrix that adds up the rows of each."""
    low, rows = int(codes.min()), np.arange(len(codes), dtype=np.int32)
    every = sparse.csr_array((np.ones(len(codes)), (codes - low, rows)))
    present = np.flatnonzero(np.diff(every.indptr))
    starts = every.indptr[np.append(present, -1)]
    return (present + low).astype(np.int32), sparse.csr_array((every.data, every.indices, starts))
