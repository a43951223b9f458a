"""A block of a dense matrix, used where it lies: either order, single or double precision."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from cumulant.design.base import Design
from cumulant.linalg.symmetric import Entries, Symmetric
from cumulant.support.threads import each
from cumulant.support.types import Array

_SMALL, _CACHED_FLOATS = 2**14, 2**19
_LEAST_UNLOCKED = 501  # `@` holds the interpreter's lock if its result has fewer numbers


class Dense(Design):
    """`values` is (n, p). The intercept's column of ones comes first and is not stored."""

    def __init__(self, values: Array, intercept: bool, compiled: bool = False) -> None:
        self.values, self.first, self._compiled = values, int(intercept), compiled
        self.n_rows, self.n_columns = len(values), values.shape[1] + self.first
        self._is_by_row = values.strides[0] > values.strides[1]
        self._skips_zeros = self.n_columns > 64 and not self._is_by_row
        self._is_small = self.n_rows * self.n_columns <= _SMALL

    @cached_property
    def _columns(self) -> Array:
        """A (p, n) copy with the intercept. It saves calls, on which a small block's time goes."""
        columns = np.ones((self.n_columns, self.n_rows))
        columns[self.first :] = self.values.T
        return columns

    def times(self, coefficients: Array) -> Array:
        slopes, values = coefficients[:, self.first :], self.values
        if self._skips_zeros and 3 * np.count_nonzero(slopes) < slopes.size:
            used = slopes.any(axis=0)
            slopes, values = slopes[:, used], values[:, used]
        product: Array = slopes @ values.T
        if self.first:
            product += coefficients[:, :1]
        return product

    def transposed_times(self, values: Array) -> Array:
        if self._is_small:
            return np.asarray(values.dot(self._columns.T))
        product = np.empty((len(values), self.n_columns))
        product[:, self.first :] = _sum_products(values, self.values)
        if self.first:
            product[:, 0] = values.sum(axis=1)
        return product

    def scaled(self, factors: Array, dtype: type = np.float64, order: str | None = None) -> Array:
        """The whole block, each row times its factor."""
        by_row = order == "C" or self._is_by_row
        result: Array = np.empty((self.n_rows, self.n_columns), dtype, "C" if by_row else "F")
        if dtype is np.float64:
            result[:, : self.first] = factors[:, None]
            np.multiply(self.values, factors[:, None], out=result[:, self.first :])
        else:  # a product that also converts takes half as long again
            result[:, : self.first], result[:, self.first :] = 1, self.values
            result *= factors.astype(dtype)[:, None]
        return result

    def gram(self, weights: Array, float32: bool = False) -> Symmetric:
        if self._is_small:
            return Symmetric.of((self._columns * weights).dot(self._columns.T))
        low, high = weights.min(initial=0), weights.max(initial=0)
        if low < 0 < high:
            return Symmetric.of(self.transposed_times(self.scaled(weights).T))
        size = low + high or 1.0  # dividing by it keeps single precision in range, and the sign out
        root = self.scaled(np.sqrt(weights / size), np.float32 if float32 else np.float64)
        product = np.dot(root.T, root)
        if float32 and not ((product.diagonal() > 1e-25) & (product.diagonal() < 1e35)).all():
            return self.gram(weights)  # some column is beyond the range of single precision
        return Symmetric.of(np.multiply(product, size, dtype=float))

    def squares(self, weights: Array) -> Array:
        if (weights == 1).all():  # twice as fast
            squares = np.einsum("ij,ij->j", self.values, self.values, dtype=float)
        else:
            squares = np.dot(weights, np.square(self.values, dtype=float))
        return np.concatenate([[weights.sum()] * self.first, squares])

    def quadratic(self, matrix: Entries) -> Array:
        rows = self.scaled(np.ones(self.n_rows))
        product = rows @ matrix.columns(np.arange(self.n_columns))
        return np.asarray(np.einsum("ij,ij->i", product, rows))

    def take(self, rows: slice | Array) -> Dense:
        return Dense(self.values[rows], bool(self.first), self._compiled)

    def select(self, keep: Array) -> Dense:
        columns = np.flatnonzero(keep[self.first :])
        values = np.empty((self.n_rows, len(columns)), self.values.dtype, "F")

        def copy_rows(start: int) -> None:
            rows = slice(start, start + self.block_rows)
            values[rows] = self.values[rows, columns]

        def copy_columns(start: int) -> None:
            own = slice(start, start + step)
            self.values.T.take(columns[own], axis=0, out=values.T[own], mode="clip")

        if self.values.flags.f_contiguous:
            each(
                copy_columns,
                range(0, len(columns), step := _CACHED_FLOATS // (self.n_rows + 1) + 1),
            )
        else:
            each(copy_rows, range(0, self.n_rows, self.block_rows))
        return Dense(values, bool(self.first))

    def in_single(self) -> Dense:
        return _Single(self.values.astype(np.float32, copy=False), bool(self.first))

    def written(self) -> Array:
        return self.scaled(np.ones(self.n_rows), order="C")

    def parts(self) -> tuple[Array, Any, Array]:
        from scipy import sparse

        return self.written(), sparse.csr_array((self.n_rows, 0)), np.arange(self.n_columns)

    @property
    def is_compiled(self) -> bool:
        return self._compiled

    @property
    def row_size(self) -> float:
        return self.n_columns

    @property
    def gram_cost(self) -> float:
        return 0.5 + self.n_columns / 64

    @property
    def block_rows(self) -> int:
        rows = _CACHED_FLOATS // max(self.n_columns, 1)
        if not self._is_by_row:  # long runs of each column are worth more than staying in the cache
            rows = max(rows, min(8 * rows, (self.n_rows + 1) // 2, 8192))
        return min(max(rows, 1024), 16384)


class _Single(Dense):
    def times(self, coefficients: Array) -> Array:
        return super().times(coefficients.astype(np.float32))


def _sum_products(left: Array, right: Array) -> Array:
    """left @ right, computed so that other threads can run meanwhile."""
    if right.flags.forc or not right.size:
        return np.asarray(np.dot(left, right))
    # np.dot would copy a slice of a matrix that lies by column, so make the result large instead.
    (k, n), p = left.shape, right.shape[1]
    count = -(-_LEAST_UNLOCKED // (k * p))
    end = n - n % count
    parts = left[:, :end].reshape(k, count, -1).swapaxes(0, 1) @ right[:end].reshape(count, -1, p)
    return np.asarray(parts.sum(axis=0) + left[:, end:] @ right[end:])
