"""The part of a symmetric matrix that lies among the levels of large factors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cumulant.support.types import Array

COMPILED_FROM = 200_000  # entries, from which compiled loops repay the time to load numba
_NULL = 1e-13  # a combination's sum of squares, over its levels', that counts as zero


class Redundancy(NamedTuple):
    """Independent null vectors, as the rows of a CSR array. Each is -1 at its `last` level, which
    is the one that the others in it explain."""

    vectors: Any
    last: Array

    @classmethod
    def of(cls, vectors: Any, order: Array) -> Redundancy:
        """`order` has each level's rank, and the highest in a vector is its last."""
        ranks, counts = order[vectors.indices], np.diff(vectors.indptr)
        is_last = ranks == np.repeat(np.maximum.reduceat(ranks, vectors.indptr[:-1]), counts)
        scaled = vectors.data / np.repeat(-vectors.data[is_last], counts)
        return cls(with_values(vectors, scaled), vectors.indices[is_last])

    def combined(self, multiples: Array) -> Array:
        return np.asarray(multiples @ self.vectors)


@dataclass(frozen=True)
class Levels:
    """The largest factor has a q by q block for each of its L levels, such as for a level and its
    slope. They take the first q L rows, with entry a of level l in row a L + l.

    The levels of any other large factors are *linked*, and come last. `links` has their columns in
    full, as a sparse array whose zeros are kept, and `slots` says which factor each is of.
    """

    blocks: Array
    links: Any = None
    slots: Array = field(default_factory=lambda: np.empty(0, dtype=int))

    @property
    def n_blocked(self) -> int:
        return int(self.blocks.shape[1] * self.blocks.shape[2])

    def __len__(self) -> int:
        return self.n_blocked + len(self.slots)

    def __add__(self, other: Levels) -> Levels:
        if self.links is None:
            return Levels(self.blocks + other.blocks)
        # An imaginary part keeps SciPy from dropping the entries that add up to zero.
        total = with_values(self.links, self.links.data + 1j) + with_values(
            other.links, other.links.data + 1j
        )
        return Levels(self.blocks + other.blocks, with_values(total, total.data.real), self.slots)

    def __mul__(self, factor: float) -> Levels:
        links = None if self.links is None else self.links * factor
        return Levels(self.blocks * factor, links, self.slots)

    def __matmul__(self, values: Array) -> Array:
        n = self.n_blocked
        product = by_block(self.blocks, values[:n])
        if self.links is None:
            return product
        padded = np.concatenate([values[:n], np.zeros_like(values[n:])])
        total: Array = self.links @ values[n:]
        total[:n] += product
        total[n:] += self.links.T @ padded
        return total

    def diagonal(self) -> Array:
        own = self.blocks.diagonal().T.ravel()
        return own if self.links is None else np.append(own, self.links.diagonal(-self.n_blocked))

    def plus_diagonal(self, values: Array) -> Levels:
        (q, _, count), n, blocks = self.blocks.shape, self.n_blocked, self.blocks.copy()
        blocks[range(q), range(q)] += values[:n].reshape(q, count)
        if self.links is None:
            return Levels(blocks)
        rows, columns = coordinates(self.links)
        added = np.where(rows == columns + n, values[rows], 0.0)
        return Levels(blocks, with_values(self.links, self.links.data + added), self.slots)

    def at(self, i: Array, j: Array) -> Array:
        """The entries at these pairs of rows. One that is not stored is zero."""
        (low, high), count = (np.minimum(i, j), np.maximum(i, j)), self.blocks.shape[2] or 1
        entries, is_linked = np.zeros(len(low)), high >= self.n_blocked
        (a, level), (b, other) = np.divmod(low, count), np.divmod(high, count)
        inside = (level == other) & ~is_linked
        entries[inside] = self.blocks[a[inside], b[inside], level[inside]]
        if is_linked.any():
            entries[is_linked] = self.links[low[is_linked], high[is_linked] - self.n_blocked]
        return entries

    def stored(self) -> tuple[Array, Array]:
        """The pairs of rows whose entries `values` lists."""
        rows = np.arange(self.n_blocked).reshape(self.blocks.shape[1:])
        i, j = (side.ravel() for side in np.broadcast_arrays(rows[:, None], rows))
        if self.links is None:
            return i, j
        rows, columns = coordinates(self.links)
        return np.append(i, rows), np.append(j, columns + self.n_blocked)

    def filled(self, values: Array) -> Levels:
        """The same pattern, with these values at the pairs that `stored` gives."""
        blocks, links = np.split(values, [self.blocks.size])
        own = None if self.links is None else with_values(self.links, links)
        return Levels(blocks.reshape(self.blocks.shape), own, self.slots)

    def select(self, keep: Array) -> tuple[Levels, Array]:
        """The rows and columns to keep, and a mask of those that are still stored: a block that
        loses only some of its entries stays whole, with zeros in their place."""
        n = self.n_blocked
        inside = keep[:n].reshape(self.blocks.shape[1:])
        is_used = inside.any(axis=0)
        blocks = (self.blocks * (inside[:, None] & inside)).compress(is_used, 2)
        stay = np.append(np.tile(is_used, len(inside)), keep[n:])
        if not keep[n:].any():
            return Levels(blocks), stay
        links = self.links
        if (stay != keep).any():
            links = with_values(links, links.data * np.repeat(keep, np.diff(links.indptr)))
        links = links if stay.all() else links[stay]
        links = links if keep[n:].all() else links[:, keep[n:]]
        return replace(self, blocks=blocks, links=links, slots=self.slots[keep[n:]]), stay

    def redundancies(self, order: Array) -> list[Redundancy]:
        """A basis of the null vectors that pairs of factors have between them."""
        found, overlapping = self.separate_redundancies(order)
        if not overlapping:
            return found
        from scipy import sparse

        rest = sparse.vstack(overlapping, format="csr")
        for each in found:  # this clears their last levels from the rest
            rest = rest + rest[:, each.last] @ each.vectors
        return [*found, *_echelon(rest, order)]

    def separate_redundancies(self, order: Array) -> tuple[list[Redundancy], list[Any]]:
        """For each pair of factors, the null vectors that have no last level of an earlier pair's.

        These are certainly independent. Also returned are the others, which may not be.
        """
        found, overlapping, is_last = [], [], np.zeros(len(self))
        for vectors in self._null_vectors():
            overlaps = abs(vectors) @ is_last > 0
            if overlaps.any():
                overlapping.append(vectors[overlaps])
            if not overlaps.all():
                found.append(Redundancy.of(vectors[~overlaps], order))
                is_last[found[-1].last] = 1
        return found, overlapping

    def _null_vectors(self) -> Iterator[Any]:
        """For each pair of factors, a CSR array with a row for each set of levels that shared rows
        connect (Abowd, Creecy and Kramarz, 2002): +1 on one factor's, and -1 on the other's."""
        sizes, (q, _, count), n = self.diagonal(), self.blocks.shape, self.n_blocked
        factors = np.append(np.repeat(range(q), count), q + self.slots)
        is_live = sizes > 0
        for a, b in combinations([*range(q), *(q + np.unique(self.slots))], 2):
            if b < q:
                continue
            first, second = is_live & (factors == a), (is_live & (factors == b))[n:]
            labels, own = connected(self.links, first, second)
            entries = np.bincount(labels + 1, self.links @ (1.0 * second), len(own) + 1)
            labels[n:][second] = own[second]
            squares = np.bincount(labels + 1, sizes, len(own) + 1)
            left = squares - 2 * entries
            if not (is_null := ((np.abs(left) <= _NULL * squares) & (squares > 0))[1:]).any():
                continue
            labels = np.append(np.where(is_null, is_null.cumsum() - 1, -1), -1)[labels]
            levels = np.flatnonzero(labels >= 0)
            signs, shape = np.where(first[levels], 1.0, -1.0), (int(is_null.sum()), len(self))
            yield type(self.links)((signs, (labels[levels], levels)), shape)


def _echelon(vectors: Any, order: Array) -> list[Redundancy]:
    """A basis for these null vectors, if any is not zero, by Gaussian elimination: of those that
    end at the same level, the first is taken from the others."""
    while True:
        vectors.data[np.abs(vectors.data) < 1e-9] = 0
        vectors.eliminate_zeros()
        if not vectors.nnz:
            return []
        vectors, last = basis = Redundancy.of(vectors[np.diff(vectors.indptr) > 0], order)
        _, firsts, alike = np.unique(last, return_index=True, return_inverse=True)
        if len(firsts) == len(last):
            return [basis]
        taken, is_later = vectors[firsts[alike]], firsts[alike] != np.arange(len(last))
        vectors = vectors - with_values(taken, taken.data * is_later[coordinates(taken)[0]])


def by_block(blocks: Array, values: Array) -> Array:
    """The block-diagonal matrix times a vector, or times each column of a matrix."""
    q, _, count = blocks.shape
    if q == 1:
        return np.asarray((blocks[0, 0] * values.T).T)
    stacked = values.reshape(q, count, values.size // max(len(values), 1))
    product = blocks[:, 0, :, None] * stacked[0]
    for b in range(1, q):
        product += blocks[:, b, :, None] * stacked[b]
    return np.asarray(product.reshape(values.shape))


def connected(cells: Any, rows: Array, columns: Array) -> tuple[Array, Array]:
    """Labels for a sparse table's rows and columns, alike where entries join them.

    Only those in the masks count. The others, and rows with no entries, have -1.
    """
    by_row, by_column = np.full(len(rows), -1), np.arange(len(columns))
    if cells.nnz >= COMPILED_FROM:
        from cumulant.linalg import kernels

        kernels.connect(*kernels.arrays(cells), rows, columns, by_row, by_column)
    else:
        from scipy import sparse
        from scipy.sparse.csgraph import connected_components

        i, j = coordinates(cells)
        i, j = (side[rows[i] & columns[j] & (cells.data != 0)] for side in (i, j))
        by_row[i] = j
        graph = sparse.coo_array((np.ones(len(i)), (by_row[i], j)), (len(columns),) * 2)
        by_column = connected_components(graph, directed=False)[1]
    return np.append(by_column, -1)[by_row], np.where(columns, by_column, -1)


def coordinates(matrix: Any) -> tuple[Array, Array]:
    """The row and the column of each stored entry of a CSR array."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)), matrix.indices


def with_values(matrix: Any, values: Array) -> Any:
    """A CSR array of the same pattern."""
    return type(matrix)((np.ascontiguousarray(values), matrix.indices, matrix.indptr), matrix.shape)


def first_rows(matrix: Any, count: int) -> Any:
    end = matrix.indptr[count]
    parts = matrix.data[:end], matrix.indices[:end], matrix.indptr[: count + 1]
    return type(matrix)(parts, (count, matrix.shape[1]))
