"""Cholesky factors that pass over the columns which earlier ones explain."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.linalg.dense import DenseFactor
from cumulant.linalg.elimination import Elimination, needs_iteration
from cumulant.linalg.levels import Levels, by_block, coordinates
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.types import Array

ROUGH, FINE, EXACT = 1e-2, 1e-6, 0.0  # accuracies: for a step, for a result, and with no iteration
_ROUNDING = 1e-14


def is_iterative(matrix: Symmetric) -> bool:
    """Whether its factor solves by iteration, so that `draw` would square a large factor."""
    return needs_iteration(matrix.levels)


class Cholesky:
    """A column's pivot is the share of its squared length that earlier columns leave unexplained.

    Columns whose pivot is not above `tolerance` are `dependent`: solutions are zero there. The
    eliminated columns of the matrix come first, so that their square is never formed. Where they
    are the levels of several very large factors, solutions are found by iteration, to `accuracy`.

    Rounding can fake a pivot where long columns cancel, as in after - before. So a column is also
    dependent if what it leaves is not above `resolution` times the squares of all that cancelled.
    """

    def __init__(
        self,
        matrix: Symmetric,
        tolerance: float = 1e-14,
        resolution: float = 0.0,
        accuracy: float = FINE,
    ) -> None:
        self.matrix, self._accuracy, sizes = matrix, accuracy, matrix.core.diagonal()
        self._reweighed: Array | None = None
        if matrix.is_dense:
            self._core = DenseFactor(matrix.core, sizes, tolerance, resolution)
            self.least_pivot = self._core.least_pivot
            self.is_definite = self._core.kept is None or not len(sizes)
            return
        self._levels, reached = Elimination(matrix.levels, tolerance, accuracy == EXACT), accuracy
        while True:
            self._core = DenseFactor(self._schur_complement(), sizes, tolerance, resolution)
            # A column that the levels nearly explain needs their share of it to more digits.
            pivot = 0.0 if sizes[self._core.dependent].any() else self._core.least_pivot
            wanted = max(accuracy * math.sqrt(pivot), _ROUNDING)
            if not self._levels.is_iterative or reached <= 3 * wanted:
                break
            left = matrix.border - matrix.levels @ self._loadings
            self._loadings = self._loadings + self._levels.solve(left, wanted / reached)
            reached = wanted
        self.least_pivot, self.is_definite = self._core.least_pivot, not self.dependent.any()

    @cached_property
    def _loadings(self) -> Array:
        """K = A^-1 B: the retained columns regressed on the levels."""
        return self._levels.solve(self.matrix.border, self._accuracy)

    def _schur_complement(self) -> Array:
        """C - B'A^-1 B. With links, it is in a form that squares any error in K."""
        matrix, B = self.matrix, self.matrix.border
        if matrix.levels.links is None:
            return np.asarray(matrix.core - self._levels.explained(B))
        explained = self._loadings.T @ (2 * B - matrix.levels @ self._loadings)
        return np.asarray(matrix.core - (explained + explained.T) / 2)

    @property
    def is_iterative(self) -> bool:
        """Whether all the levels' variances would cost far more than a few solutions."""
        return not self.matrix.is_dense and self._levels.is_iterative

    @cached_property
    def dependent(self) -> Array:
        if self.matrix.is_dense:
            return self._core.dependent
        return self.matrix.join(self._levels.dependent, self._core.dependent)

    def resolves(self, resolution: float) -> bool:
        """Whether a definite matrix would still be so at this resolution."""
        return self._core.resolves(resolution)

    def reweigh(self, diagonal: Array) -> None:
        """Take this diagonal at the matrix's one factor, and keep the Schur complement."""
        diagonal = self.matrix.split(diagonal)[0]
        before = self._levels.block_inverses()[0, 0] if self._reweighed is None else self._reweighed
        self._reweighed = np.divide(1, diagonal, out=before.copy(), where=diagonal > 0)

    def _following(self, retained: Array, own: Array | float = 0.0) -> Array:
        """For all columns: these values of the retained ones, and the levels' answer to them."""
        if self.matrix.is_dense:
            return retained
        if self._solves_quickly:
            answer = self._levels.solve(self.matrix.border @ retained, EXACT)
        else:
            answer = self._loadings @ retained
        return self.matrix.join(own - answer, retained)

    @property
    def _solves_quickly(self) -> bool:
        """Whether a solution for the levels costs so little that K is not worth forming."""
        return self.matrix.levels.links is None

    def solve(self, values: Array) -> Array:
        """The inverse times a vector, or times each column of a matrix."""
        if self.matrix.is_dense:
            return self._core.solve(values)
        eliminated, retained = self.matrix.split(values)
        if not eliminated.any():
            return self._following(self._core.solve(retained))
        own = self._levels.solve(eliminated, self._accuracy)
        share = (
            self.matrix.border.T @ own if self._solves_quickly else self._loadings.T @ eliminated
        )
        if self._reweighed is not None:
            own = (self._reweighed * eliminated.T).T
        return self._following(self._core.solve(retained - share), own)

    def squares(self, vectors: Array) -> Array:
        """v'A^-1 v for each column v."""
        if not self.matrix.is_dense and np.count_nonzero(
            own := vectors[self.matrix.retained]
        ) == np.count_nonzero(vectors):
            return np.asarray((own * self._core.solve(own)).sum(axis=0))
        return np.asarray((vectors * self.solve(vectors)).sum(axis=0))

    def selected_inverse(self) -> Symmetric:
        """The inverse, wherever the matrix stores an entry: all that the fit's own rows need."""
        V, matrix = self._core.inverse(), self.matrix
        if matrix.is_dense:
            return Symmetric.of(V)
        K, own = self._loadings, self._levels.selected_inverse()
        KV, links = K @ V, own.links
        if links is not None:
            rows, columns = coordinates(links)
            for left, right in zip(KV.T, K[own.n_blocked :].T, strict=True):
                links.data += left[rows] * right[columns]
        levels = Levels(own.blocks + _outer(own, KV, K), links, own.slots)
        return Symmetric(V, levels, -KV, matrix.places)

    @property
    def size_for_rows(self) -> int:
        return len(self.matrix) * (len(self.matrix.core) + len(self.matrix.levels.slots))

    def inverse_for_rows(self, meat: Any = None) -> Symmetric:
        """The inverse B, or B M B for a meat M, less the entries between the largest factor's
        levels, since no row has two of them. Of M, `@` and `at` are enough.

        B = R + W U', where R has the blocks' inverses and W is B's other columns.
        """
        matrix, n = self.matrix, self.matrix.levels.n_blocked
        if meat is None and matrix.levels.links is None:
            return self.selected_inverse()
        places = matrix.places[:n]
        others = np.setdiff1d(np.arange(len(matrix)), places, assume_unique=True)
        what = f"The covariances of {counted(len(others), 'coefficient')} with all the rest"
        require(6 * len(matrix) * len(others), what, "Absorb the factors, as in y ~ x | firm.")
        units = np.equal.outer(np.arange(len(matrix)), others).astype(float)
        if not matrix.is_dense:
            self._levels.log_determinant()  # so that the solutions are direct
        W = self.solve(units)
        if not n:
            return Symmetric.of(W if meat is None else W.T @ (meat @ W))
        own = Levels(self._levels.block_inverses())
        U_rows = -by_block(own.blocks, matrix.split(matrix.columns(others))[0][:n])
        W_rows = matrix.split(W)[0][:n]
        if meat is None:
            return Symmetric.from_columns(
                W, Levels(own.blocks + _outer(own, W_rows, U_rows)), places
            )
        U = units
        U[places[places >= 0]] = U_rows[places >= 0]
        MU = meat @ U
        M = own.filled(meat.at(*np.maximum(places[np.array(own.stored())], 0))).blocks
        half = by_block(own.blocks, matrix.split(MU)[0][:n]) + W_rows @ (U.T @ MU) / 2
        cross = _outer(own, half, W_rows)
        blocks = (
            np.einsum("abl,bcl,cdl->adl", own.blocks, M, own.blocks) + cross + cross.swapaxes(0, 1)
        )
        return Symmetric.from_columns(self.solve(MU @ W[others]), Levels(blocks), places)

    def log_determinant(self) -> float:
        """Of the columns that are not dependent."""
        own = self._core.log_determinant()
        return own if self.matrix.is_dense else own + self._levels.log_determinant()

    def complete(self, values: Array) -> Array:
        """The null vector with these values at the dependent columns."""
        if self.matrix.is_dense:
            return self._core.complete(values)
        eliminated, retained = self.matrix.split(values)
        return self._following(self._core.complete(retained), self._levels.complete(eliminated))

    def residuals(self) -> Array:
        """For each dependent retained column, the vector that takes away the columns before it."""
        return self._following(self._core.residuals())

    def draw(self, noise: Array) -> Array:
        """For each column of standard normal noise, a draw whose covariance is the inverse."""
        if self.matrix.is_dense:
            return self._core.draw(noise)
        eliminated, retained = self.matrix.split(noise)
        return self._following(self._core.draw(retained), self._levels.draw(eliminated))


def _outer(levels: Levels, left: Array, right: Array) -> Array:
    """The blocks of left right'."""
    shape = *levels.blocks.shape[1:], left.shape[1]
    rows = (side[: levels.n_blocked].reshape(shape) for side in (left, right))
    return np.asarray(np.einsum("alr,blr->abl", *rows))
