"""What the engine asks of a block of the model matrix. Rows are the last axis of every array."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cumulant.linalg.symmetric import Entries, Symmetric
from cumulant.support.types import Array


class Design(ABC):
    n_rows: int
    n_columns: int

    @property
    def is_compiled(self) -> bool:
        """Whether its products load compiled code."""
        return False

    @property
    def n_large(self) -> int:
        """How many of the columns that `gram` eliminates a row can fill."""
        return 0

    @abstractmethod
    def times(self, coefficients: Array) -> Array:
        """X b for each row b of the (k, p) coefficients: a new (k, n) array."""

    @abstractmethod
    def transposed_times(self, values: Array) -> Array:
        """X'r for each row r of the (k, n) values: a new (k, p) array."""

    @abstractmethod
    def gram(self, weights: Array, float32: bool = False) -> Symmetric:
        """X'WX. A `float32` one may be computed in single precision."""

    @abstractmethod
    def squares(self, weights: Array) -> Array:
        """The diagonal of X'WX."""

    def eliminated_squares(self, weights: Array) -> Array:
        """As `squares` at the columns of its one large factor, and far cheaper. Zero elsewhere."""
        return np.zeros(self.n_columns)

    @abstractmethod
    def quadratic(self, matrix: Entries) -> Array:
        """x'Mx for each row x."""

    @abstractmethod
    def take(self, rows: slice | Array) -> Self:
        """Some of the rows. A slice shares its memory with this block."""

    @abstractmethod
    def select(self, keep: Array) -> Design:
        """A copy of the columns where the mask is true, which it is for any intercept."""

    @abstractmethod
    def parts(self) -> tuple[Array, Any, Array]:
        """Dense columns, a CSR array of others, and each column's place in the two side by side."""

    def written(self) -> Array:
        """The whole matrix, as (n, p)."""
        dense, others, places = self.parts()
        return np.hstack([dense, others.toarray()])[:, places]

    def in_single(self) -> Design:
        """The same matrix, whose X b and X'r may be in single precision if that is quicker."""
        return self

    def uncoupled(self) -> Design:
        """The same matrix, whose `gram` eliminates a large factor's levels but not their slopes."""
        return self

    def rescaled(self, roots: Sequence[Array]) -> Design:
        """With each random term's effects, at every level, times its root."""
        raise NotImplementedError

    def random_slots(self) -> tuple[Array, Array]:
        """For each random effect: the column that each row fills, or `n_columns` or more for none,
        and its value there."""
        raise NotImplementedError

    @property
    @abstractmethod
    def row_size(self) -> float:
        """How many numbers a row stores."""

    @property
    def gram_size(self) -> int:
        """How many numbers X'WX stores."""
        return self.n_columns**2

    @property
    def gram_cost(self) -> float:
        """Roughly, the time for X'WX over the time for a gradient."""
        return self.row_size**2 / (8 * self.row_size + 100)

    @property
    def block_rows(self) -> int:
        """Enough rows to hide the cost of a call, and few enough to stay in the cache."""
        return max(32768, int(16 * self.n_columns / max(self.row_size, 1)))
