"""A coded block whose smooths are stored by row, in bands of four adjacent columns.

One code then serves four values, which the processor takes at once. It is for compiled code alone.
"""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from importlib import import_module
from typing import Any

import numpy as np

from cumulant.design.base import Design
from cumulant.design.coded import Coded
from cumulant.support.types import Array


@dataclass(frozen=True)
class Banded(Coded):
    """A row's band m has the values `bands[row, m]`, from the column `starts[row, m]` on."""

    starts: Array = field(kw_only=True)
    bands: Array = field(kw_only=True)

    @classmethod
    def of(cls, coded: Coded, starts: Array, bands: Array) -> Banded:
        own = {each.name: getattr(coded, each.name) for each in fields(Coded)}
        return cls(**own, starts=starts, bands=bands)

    @property
    def _loops(self) -> Any:
        return import_module("cumulant.design.kernels_banded")

    def times(self, coefficients: Array) -> Array:
        product = super().times(coefficients)
        for row, out in zip(coefficients, product, strict=True):
            self._loops.gather(self.starts, self.bands, np.ascontiguousarray(row), out)
        return product

    def transposed_times(self, values: Array) -> Array:
        product = np.ascontiguousarray(super().transposed_times(values))
        for row, out in zip(values, product, strict=True):
            self._loops.scatter(self.starts, self.bands, np.ascontiguousarray(row), out)
        return product

    def squares(self, weights: Array) -> Array:
        return self.gram(weights).diag().copy()

    def add_pairs(self, weights: Array, place: Array, order: Array, half: Array) -> None:
        super().add_pairs(weights, place, order, half)
        self._loops.pairs(self.starts, self.bands, *self._slots(), weights, place, half)

    def add_quadratic(self, table: Array, place: Array, out: Array) -> None:
        dense = np.broadcast_to(self.dense_columns[:, None], (len(self.dense_columns), self.n_rows))
        codes, values = self._slots()
        others = (
            np.vstack([dense, codes], dtype=np.uint32, casting="unsafe"),
            np.vstack([self.dense.scaled(np.ones(self.n_rows)).T, values]),
        )
        self._loops.quadratic(
            self.starts, self.bands, *map(np.ascontiguousarray, others), place, table, out
        )

    def _slots(self) -> tuple[Array, Array]:
        ones = np.ones((len(self.codes) - len(self.values), self.n_rows))
        return self.codes.astype(np.uint32, order="C"), np.ascontiguousarray(
            np.vstack([ones, self.values])
        )

    def take(self, rows: slice | Array) -> Banded:
        return replace(super().take(rows), starts=self.starts[rows], bands=self.bands[rows])

    def select(self, keep: Array) -> Design:
        """The bands' columns come last, and all of them stay or go."""
        narrow = super().select(keep)
        if not keep[-1] or not isinstance(narrow, Coded):
            return narrow
        return Banded.of(narrow, self.starts - np.uint32((~keep).sum()), self.bands)

    def parts(self) -> tuple[Array, Any, Array]:
        (dense, coded, places), width = super().parts(), 4 * self.starts.shape[1]
        columns = (self.starts[..., None] + np.arange(4, dtype=np.uint32)).astype(np.int32).ravel()
        entries = self.bands.ravel(), columns, np.arange(0, self.bands.size + 1, width)
        return dense, coded + type(coded)(entries, coded.shape), places

    @property
    def row_size(self) -> float:
        return super().row_size + 4 * int(self.starts.shape[1])

    @property
    def gram_cost(self) -> float:
        return super().gram_cost + int(self.starts.shape[1]) / 3
