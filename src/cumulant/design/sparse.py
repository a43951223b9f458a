"""A block of a sparse matrix. SciPy's products release the interpreter, so threads overlap."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cumulant.design.base import Design
from cumulant.design.dense import Dense
from cumulant.linalg.symmetric import Entries, Symmetric
from cumulant.support.types import Array


class Sparse(Design):
    """`values` is a CSR array. The intercept's column of ones comes first and is not stored."""

    def __init__(self, values: Any, intercept: bool) -> None:
        self.values, self.first = values, int(intercept)
        self.n_rows, self.n_columns = values.shape[0], values.shape[1] + self.first

    @cached_property
    def _transposed(self) -> Any:
        values = self.values
        return _view(
            sparse.csc_array, values.shape[::-1], values.data, values.indices, values.indptr
        )

    def times(self, coefficients: Array) -> Array:
        product = np.ascontiguousarray((self.values @ coefficients[:, self.first :].T).T)
        if self.first:
            product += coefficients[:, :1]
        return product

    def transposed_times(self, values: Array) -> Array:
        sums = values.sum(axis=1, keepdims=True)[:, : self.first]
        return np.hstack([sums, (self._transposed @ values.T).T])

    def gram(self, weights: Array, float32: bool = False) -> Symmetric:
        result = np.empty((self.n_columns, self.n_columns))
        weighted = sparse.diags_array(weights) @ self.values
        result[self.first :, self.first :] = (self._transposed @ weighted).toarray()
        if self.first:
            result[0] = result[:, 0] = self.transposed_times(weights[None])[0]
        return Symmetric.of(result)

    def squares(self, weights: Array) -> Array:
        values = self.values
        squared = np.square(values.data, dtype=float)
        squares = _view(
            sparse.csc_array, values.shape[::-1], squared, values.indices, values.indptr
        )
        return np.concatenate([[weights.sum()] * self.first, squares @ weights])

    def quadratic(self, matrix: Entries) -> Array:
        rows = sparse.hstack([np.ones((self.n_rows, self.first)), self.values], format="csr")
        groups = (rows[start : start + 1024] for start in range(0, self.n_rows, 1024))
        whole = matrix.columns(np.arange(self.n_columns))
        return np.concatenate([np.ravel(x.multiply(x @ whole).sum(axis=1)) for x in groups])

    def take(self, rows: slice | Array) -> Sparse:
        values = self.values
        if not isinstance(rows, slice):
            return Sparse(values[rows], bool(self.first))
        starts = values.indptr[rows.start : rows.stop + 1]
        stored = slice(starts[0], starts[-1])
        shape = len(starts) - 1, values.shape[1]
        parts = values.data[stored], values.indices[stored], starts - starts[0]
        return Sparse(_view(sparse.csr_array, shape, *parts), bool(self.first))

    def select(self, keep: Array) -> Design:
        if not keep[self.first :].any():
            return Dense(np.empty((self.n_rows, 0)), bool(self.first))
        return Sparse(self.values[:, np.flatnonzero(keep[self.first :])], bool(self.first))

    def parts(self) -> tuple[Array, Any, Array]:
        return np.ones((self.n_rows, self.first)), self.values, np.arange(self.n_columns)

    @property
    def row_size(self) -> float:
        return float(self.first + self.values.nnz / max(self.n_rows, 1))

    @property
    def gram_cost(self) -> float:
        return 4 + self.row_size


def _view(kind: Any, shape: tuple[int, int], data: Array, indices: Array, starts: Array) -> Any:
    """SciPy's constructor copies arrays that are small views of large ones; this does not."""
    matrix = kind(shape, dtype=data.dtype)
    matrix.data, matrix.indices, matrix.indptr = data, indices, starts
    return matrix
