"""Where each parameter stands in the one vector that solvers see."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cumulant.design.base import Design
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array


class Layout(NamedTuple):
    """p coefficients for each of k predictors in turn, then the auxiliary parameters.

    An auxiliary parameter acts as one more predictor, whose design is a column of ones.
    """

    k: int
    p: int
    n_auxiliary: int
    intercept: bool

    @property
    def size(self) -> int:
        return self.k * self.p + self.n_auxiliary

    def split(self, parameters: Array) -> tuple[Array, Array]:
        """The (k, p) coefficients and the auxiliary parameters, as views."""
        end = self.k * self.p
        return parameters[:end].reshape(self.k, self.p), parameters[end:]

    def spread(self, by_column: Array, auxiliary: Any) -> Array:
        """A value for each parameter, from one for each column of X."""
        return np.concatenate([*[by_column] * self.k, np.full(self.n_auxiliary, auxiliary)])

    def gradient(self, X: Design, slope: Array) -> Array:
        """The sum over rows, from each row's derivatives by its predictors."""
        coefficients = X.transposed_times(slope[: self.k]).ravel()
        if not self.n_auxiliary:
            return coefficients
        return np.concatenate([coefficients, slope[self.k :].sum(axis=1)])

    def hessian(
        self, X: Design, entries: dict[tuple[int, int], Array], rough: bool = False
    ) -> Symmetric:
        """The sum over rows, from each row's second derivatives by its predictors."""
        return self.assemble(
            entries, lambda w: X.gram(w, rough), lambda w: X.transposed_times(w[None])[0]
        )

    def assemble(
        self,
        entries: dict[tuple[int, int], Array],
        gram: Callable[[Array], Symmetric],
        column_sums: Callable[[Array], Array | float],
    ) -> Symmetric:
        k, p, end = self.k, self.p, self.k * self.p
        if k == 1:
            matrix = gram(entries[0, 0])
        else:
            blocks = np.zeros((k, p, k, p))
            for (i, j), weights in entries.items():
                if i < k:
                    blocks[i, :, j] = blocks[j, :, i] = gram(weights).dense()
            matrix = Symmetric.of(blocks.reshape(end, end))
        if not self.n_auxiliary:
            return matrix
        rows = np.zeros((self.n_auxiliary, self.size))
        for (i, j), weights in entries.items():
            if j >= k:
                rows[i - k, end + j - k] = rows[j - k, end + i - k] = weights.sum()
            elif i >= k:
                rows[i - k, j * p : (j + 1) * p] = column_sums(weights)
        return matrix.with_rows(np.arange(end, self.size), rows)
