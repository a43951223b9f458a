"""The terms that have columns for each level of a grouping: absorbed factors and random effects."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from cumulant.design.base import Design
from cumulant.formula.pieces import Piece, look_up
from cumulant.formula.rows import TableEncoder
from cumulant.formula.variables import Variable
from cumulant.support.types import Array


class Effects(Protocol):
    """The model matrix of what each level has its own coefficients for."""

    n_columns: int

    def names(self) -> list[str]: ...

    def encode(self, rows: TableEncoder) -> Design: ...


@dataclass(frozen=True)
class Grouped(Piece):
    """The columns run through all the levels for the first effect, then for the next, and so on."""

    group: Variable
    effects: Effects

    @property
    def shape(self) -> tuple[int, int]:
        return self.effects.n_columns, len(self.group.levels or ())

    @property
    def n_plain(self) -> int:
        """An absorbed factor's indicators. A random intercept is valued, as the fit scales it."""
        return int(self.term.role == "absorbed")

    @property
    def n_valued(self) -> int:
        return self.effects.n_columns - self.n_plain

    def names(self) -> list[str]:
        effects = ("" if name == "Intercept" else f":{name}" for name in self.effects.names())
        return [f"{self.term.label}[{x}]{end}" for end in effects for x in self.group.level_names]

    def by_level(self) -> tuple[object, Sequence[Array]]:
        return frozenset([self.group.atom]), list(np.arange(len(self.columns)).reshape(self.shape))

    def fill(
        self, rows: TableEncoder, first: int, none: int, codes: Sequence[Array], values: Array
    ) -> None:
        own, places = rows.levels(self.group, self.term.role == "random", self.term.label)
        q, count = self.shape
        for a, out in enumerate(codes):
            columns = np.where(places < 0, none, first + a * count + places)
            look_up(columns.astype(out.dtype), own, out)
        if self.n_valued and self.term.role == "random" and rows.random == "zero":
            values[:] = 0
        elif self.n_valued:
            values[:] = self.effects.encode(rows).times(np.eye(q)[self.n_plain :])
