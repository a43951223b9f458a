"""The factor of the part of a matrix that lies among large factors' levels.

The largest factor goes first, a block at a time. What is left of the linked levels is a Schur
complement, which is factored if it is small and otherwise solved by iteration.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cumulant.linalg.dense import DenseFactor
from cumulant.linalg.levels import (
    Levels,
    Redundancy,
    by_block,
    connected,
    coordinates,
    first_rows,
    with_values,
)
from cumulant.linalg.products import sampled_product, sparse_square, square
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.types import Array

MOST_DIRECT = 1000  # linked levels, up to which a factor is as quick as iteration
_LEAST_PIVOT = 1e-12  # below which a level is dependent; its residual cannot replace it


def needs_iteration(levels: Levels) -> bool:
    return len(levels.slots) > MOST_DIRECT


class Elimination:
    """With D the blocks and B their links, R'R is the inverse of D, and G is R B."""

    def __init__(self, levels: Levels, tolerance: float, is_direct: bool) -> None:
        self.levels, self._n = levels, levels.n_blocked
        self._tolerance = min(tolerance, _LEAST_PIVOT)
        self.R = _inverse_root(levels.blocks, self._tolerance)
        self.is_iterative = needs_iteration(levels) and not is_direct
        if levels.links is not None:
            self._G = _sparse_times(self.R, first_rows(levels.links, self._n))

    @cached_property
    def _direct(self) -> DenseFactor:
        size = len(self.levels.slots)
        what = f"Errors or leverages with {counted(size, 'level')} beside a larger factor"
        remedy = "Absorb the factors, as in y ~ x | firm + year, and for robust errors use HC1."
        require(3 * size**2, what, remedy)
        corner = self.levels.links[self._n :].tocoo()
        schur = sparse_square(self._G, -1.0)
        schur[corner.coords] += corner.data
        return DenseFactor(schur, corner.diagonal(), self._tolerance, 0.0)

    @cached_property
    def _redundancies(self) -> list[Redundancy]:
        return self.levels.separate_redundancies(np.arange(len(self.levels)))[0]

    @cached_property
    def _iterative(self) -> Any:
        from cumulant.linalg.iterative import Iterative

        slots, groups = self.levels.slots, []
        dependent = np.zeros(len(slots), dtype=bool)
        for each in self._redundancies:
            dependent[each.last - self._n] = True
        for slot in np.unique(slots):
            groups.append(connected(self._G, np.ones(self._n, dtype=bool), slots == slot)[1])
        return Iterative(self.levels.links[self._n :], self._G, dependent, groups)

    @cached_property
    def dependent(self) -> Array:
        own = self.R.diagonal().T.ravel() == 0
        if self.levels.links is None:
            return np.asarray(own)
        return np.append(own, (self._iterative if self.is_iterative else self._direct).dependent)

    def _back(self, half: Array, linked: Array) -> Array:
        """Back-substitution: the whole solution, from that for the linked levels and from `half`,
        which is R times the blocks' right-hand side."""
        return np.concatenate([by_block(self.R.swapaxes(0, 1), half - self._G @ linked), linked])

    def solve(self, values: Array, accuracy: float) -> Array:
        half = by_block(self.R, values[: self._n])
        if self.levels.links is None:
            return by_block(self.R.swapaxes(0, 1), half)
        left = values[self._n :] - self._G.T @ half
        if self.is_iterative and "_direct" not in vars(self):
            return self._back(half, self._iterative.solve(left, accuracy))
        return self._back(half, self._direct.solve(left))

    def explained(self, border: Array) -> Array:
        """B' A^-1 B for the border B, where no levels are linked."""
        return square(by_block(self.R, border))

    def complete(self, values: Array) -> Array:
        """The null vector with these values at the dependent levels."""
        seed, n = values * self.dependent, self._n
        null = np.zeros(len(seed))
        if self.is_iterative:
            null[n:] = seed[n:]
            for each in self._redundancies:
                null[each.last] = 0
            for each in self._redundancies:
                null += each.combined(null[each.last] - seed[each.last])  # the last has sign -1
        elif self.levels.links is not None:
            null[n:] = self._direct.complete(seed[n:])
        null[:n] = seed[:n]
        pull = by_block(self.R, (self.levels @ null)[:n])
        null[:n] -= by_block(self.R.swapaxes(0, 1), pull)
        return null

    def draw(self, noise: Array) -> Array:
        if self.levels.links is None:
            return by_block(self.R.swapaxes(0, 1), noise)
        return self._back(noise[: self._n], self._direct.draw(noise[self._n :]))

    def log_determinant(self) -> float:
        roots = self.R.diagonal()
        own = -2 * float(np.log(roots[roots > 0]).sum())
        return own if self.levels.links is None else own + self._direct.log_determinant()

    def block_inverses(self) -> Array:
        return np.asarray(np.einsum("cal,cbl->abl", self.R, self.R))

    def selected_inverse(self) -> Levels:
        """The inverse, wherever the matrix stores an entry (Takahashi, Fagan and Chen, 1973)."""
        blocks, links, n = self.block_inverses(), self.levels.links, self._n
        if links is None:
            return Levels(blocks)
        V, K = self._direct.inverse(), _sparse_times(self.R.swapaxes(0, 1), self._G)
        KV, count = with_values(K, sampled_product(K, V)), blocks.shape[2]
        for a, b in np.ndindex(blocks.shape[:2]):
            left, right = KV[a * count : (a + 1) * count], K[b * count : (b + 1) * count]
            blocks[a, b] += with_values(left, left.data * right.data).sum(axis=1)
        (rows, columns), end = coordinates(links), links.indptr[n]
        upper = KV.data if len(blocks) == 1 else KV[rows[:end], columns[:end]]
        values = np.append(-upper, V[rows[end:] - n, columns[end:]])
        return Levels(blocks, with_values(links, values), self.levels.slots)


def _inverse_root(blocks: Array, tolerance: float) -> Array:
    """The inverse of each block's Cholesky factor, with a row of zeros for a dependent entry."""
    R = np.zeros(blocks.shape)
    for a in range(len(blocks)):
        earlier = (R[:a, :a] * blocks[a, :a]).sum(axis=1)
        left = blocks[a, a] - (earlier**2).sum(axis=0)
        is_kept = left > tolerance * np.abs(blocks[a, a])
        R[a, a] = is_kept / np.sqrt(np.where(is_kept, left, 1))
        R[a, :a] = -R[a, a] * (earlier[:, None] * R[:a, :a]).sum(axis=0)
    return R


def _sparse_times(blocks: Array, matrix: Any) -> Any:
    """The block-diagonal matrix times a CSR array. The rows of a block get one pattern."""
    q, _, count = blocks.shape
    if q == 1:
        return with_values(matrix, matrix.data * np.repeat(blocks[0, 0], np.diff(matrix.indptr)))
    from scipy import sparse

    (rows, columns), shape = coordinates(matrix), (count, matrix.shape[1])
    entries, level = np.divmod(rows, count)
    parts = [(matrix.data * blocks[a, entries, level], (level, columns)) for a in range(q)]
    return sparse.vstack([sparse.csr_array(part, shape) for part in parts], format="csr")
