"""Solving for the levels of further large factors by conjugate gradients, with no square formed.

Their matrix is much like a graph's Laplacian (Kline, Saggio and Solvsten, 2020). Where the graph is
well connected, a few dozen products solve it. Where not, it is mostly narrow enough to factor.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from cumulant.linalg.levels import COMPILED_FROM
from cumulant.support.errors import DataError
from cumulant.support.threads import fold
from cumulant.support.types import Array

_RIDGE = 1e-14  # of each level's size, which bounds the steps where rounding hides a null vector
_PATIENCE = 150  # iterations, after which a banded factor is tried
_MOST_BANDED = 3e7  # numbers in that factor
_NARROW = 32  # bands that are kept of a wider one


class Iterative:
    """For the matrix C - G'G, of sparse C and G. Solutions are zero at the `dependent` columns.

    Each of the `groups` labels sets of columns that the matrix hardly keeps from moving together.
    """

    def __init__(self, C: Any, G: Any, dependent: Array, groups: list[Array]) -> None:
        sizes = C.diagonal()
        diagonal = sizes - np.bincount(G.indices, G.data**2, len(sizes))
        self.dependent = dependent | ~(diagonal > 10 * _RIDGE * sizes)
        self._live = live = 1.0 * ~self.dependent
        self._C, self._G = C + sparse.diags_array(_RIDGE * sizes), G
        self._pairs = float((np.diff(G.indptr).astype(float) ** 2).sum())
        self._halves = _halves(G) if G.nnz >= COMPILED_FROM else []
        self._scales = np.divide(1, diagonal, out=np.zeros(len(live)), where=~self.dependent)
        self._groups = []
        for labels in groups:
            labels = np.where(self.dependent, 0, labels + 1)
            stiffness = np.bincount(labels, self._times(1.0 * (labels > 0)))
            is_firm = (stiffness > 0) & (np.arange(len(stiffness)) > 0)
            self._groups.append((labels, is_firm / np.where(is_firm, stiffness, 1)))

    def _times(self, v: Array) -> Array:
        if not self._halves:
            return np.asarray(self._live * (self._C @ v - self._G.T @ (self._G @ v)))
        from cumulant.linalg.kernels import gram_product

        def of_half(half: tuple[Array, ...]) -> Array:
            gram_product(*half, v, product := np.zeros(len(v)))
            return product

        return np.asarray(self._live * (self._C @ v - fold(of_half, self._halves, operator.add)))

    def _by_diagonal(self, r: Array) -> Array:
        """The first preconditioner: the diagonal, plus a correction for each group as a whole."""
        z = self._scales * r
        for labels, scales in self._groups:
            z += (np.bincount(labels, r, len(scales)) * scales)[labels]
        return np.asarray(z)

    @cached_property
    def _banded(self) -> Callable[[Array], Array] | None:
        """The second preconditioner: a banded Cholesky factor, in reverse Cuthill-McKee order.

        If the band is still wide, as where a chain hangs on a well-connected core, the far entries
        are dropped, and their absolute values are added to the diagonal.
        """
        if self._pairs > 3 * _MOST_BANDED:
            return None
        live = np.flatnonzero(self._live)
        matrix = (self._C - self._G.T @ self._G).tocsr()[live][:, live]
        order = reverse_cuthill_mckee(matrix, symmetric_mode=True)
        lower, columns = sparse.tril(matrix[order][:, order]), live[order]
        depth = lower.row - lower.col
        width = depth.max() + 1 if (depth.max() + 1.0) * len(live) <= _MOST_BANDED else _NARROW
        bands, near = np.zeros((width, len(live))), depth < width
        bands[depth[near], lower.col[near]] = lower.data[near]
        for side in lower.row, lower.col:
            bands[0] += np.bincount(side, np.abs(lower.data) * ~near, len(live))
        bands[0] *= 1 + 100 * _RIDGE
        factor, failed = linalg.lapack.dpbtrf(bands, lower=1, overwrite_ab=1)

        def solve(r: Array) -> Array:
            z = np.zeros(len(r))
            z[columns] = linalg.lapack.dpbtrs(factor, r[columns], lower=1)[0]
            return z

        return None if failed else solve

    def solve(self, values: Array, accuracy: float) -> Array:
        """To within `accuracy`, as a share of the solution's length in the matrix's own metric."""
        if values.ndim == 1:
            return self._solve(values, accuracy)
        if not values.shape[1]:
            return values
        return np.transpose(
            fold(lambda b: [self._solve(b, accuracy)], list(values.T), operator.add)
        )

    def _solve(self, b: Array, accuracy: float) -> Array:
        b = b * self._live
        if (x := self._conjugate_gradients(b, accuracy, self._by_diagonal, _PATIENCE)) is None:
            most = 1000 + 4 * len(b)
            x = self._conjugate_gradients(b, accuracy, self._banded or self._by_diagonal, most)
        if x is None:
            raise DataError(
                "The levels of the large factors are so weakly connected that their effects did "
                "not converge. Merge levels, or keep to those that many rows connect."
            )
        return x

    def _conjugate_gradients(
        self, b: Array, accuracy: float, precondition: Callable[[Array], Array], most: int
    ) -> Array | None:
        """Hestenes and Stiefel (1952). A residual understates the error by about the root of the
        condition number, which the number of iterations shows."""
        x, r = np.zeros(len(b)), b.copy()
        direction = z = precondition(r)
        size, gained = float(r @ z), 0.0
        for count in range(1, most):
            product = self._times(direction)
            if not (size > 0 and (curvature := float(direction @ product)) > 0):
                return x
            step, before = size / curvature, size
            x += step * direction
            r -= step * product
            z = precondition(r)
            size, gained = float(r @ z), gained + step * before
            if max(size * max(1, count / 4) ** 2, size * step) <= accuracy**2 * gained:
                return x
            direction = z + size / before * direction
        return None


def _halves(G: Any) -> list[tuple[Array, ...]]:
    """G's rows, for two threads. Sorted by length, they suit the processor's branch prediction."""
    from cumulant.linalg.kernels import arrays

    order = np.argsort(np.minimum(np.diff(G.indptr), 255).astype(np.uint8), kind="stable")
    return fold(lambda rows: [arrays(G[rows])], [order[::2], order[1::2]], operator.add)
