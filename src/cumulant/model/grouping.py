"""Rows grouped by the levels of one column, or of several."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.terms import as_grouping
from cumulant.formula.variables import Variable, collect_levels
from cumulant.model.base import Training
from cumulant.support.partitions import InMemory, Partitions
from cumulant.support.types import Array, Level


@dataclass(frozen=True)
class Groups:
    """The combinations of levels that occur, in the levels' order.

    `places` has a row for each column, with the index of each group's level in it.
    """

    names: Sequence[str]
    levels: Sequence[Sequence[Level]]
    places: Array

    @classmethod
    def of(cls, names: Sequence[str], tables: Partitions[Table]) -> Groups:
        seen = collect_levels(Evaluator({}), list(map(as_grouping, names)), tables)
        levels = [own.sorted_levels() for own in seen]
        every = cls(names, levels, np.arange(len(levels[0]))[None])
        if len(names) == 1:
            return every
        combinations = tables.gather(lambda table: np.unique(every._places(table), axis=1))
        return replace(every, places=np.unique(np.hstack(combinations), axis=1))

    def __len__(self) -> int:
        return int(self.places.shape[1])

    @cached_property
    def index(self) -> Any:
        import pandas as pd

        if len(self.names) == 1:
            return pd.Index(self.levels[0], name=self.names[0])
        return pd.MultiIndex(self.levels, self.places, names=self.names)

    def _places(self, table: Table) -> Array:
        variables = map(Variable, map(as_grouping, self.names), self.levels)
        own = (variable.codes(Evaluator({}), table) for variable in variables)
        return np.array([places[factor.codes] for factor, places in own])

    def codes(self, table: Table) -> Array:
        """Each row's group, or -1 for one that is new."""
        import pandas as pd

        places = self._places(table)
        if len(places) == 1:
            return np.asarray(places[0])
        rows, known = (pd.MultiIndex.from_arrays(own) for own in (places, self.places))
        return np.asarray(known.get_indexer(rows))


def order_by_group(codes: Array, count: int) -> Array:
    """The rows of the first of so many groups, then those of the second, and so on."""
    narrow = codes.astype(np.uint16) if count <= 2**16 else codes  # which sorts quicker
    return np.argsort(narrow, kind="stable")


class GroupedRows:
    """The rows that were kept, in memory. `order` lists them group by group."""

    def __init__(self, groups: Groups, training: Training) -> None:
        self._training = training
        codes = np.concatenate(training.tables.gather(groups.codes))
        self.sizes = np.bincount(codes, minlength=len(groups))
        self.codes, self._ends = codes, self.sizes.cumsum()
        self.order = order_by_group(codes, len(groups))

    @cached_property
    def _parts(self) -> tuple[list[Table], list[Block], Array]:
        tables = self._training.tables.gather(
            lambda t: replace(t, positions=np.asarray(t.positions))
        )
        return (
            tables,
            self._training.rows.parts.gather(lambda block: block),
            np.cumsum([0, *map(len, tables)]),
        )

    def of_group(self, group: int) -> Training:
        (tables, blocks, starts), end = self._parts, self._ends[group]
        rows = self.order[end - self.sizes[group] : end]
        by_part = np.split(rows, np.searchsorted(rows, starts[1:-1]))
        own = [(j, places - starts[j]) for j, places in enumerate(by_part) if len(places)]
        kept = [tables[j].take(places) for j, places in own]
        parts = [
            replace(blocks[j].take(places), first_row=int(table.positions[0]))
            for (j, places), table in zip(own, kept, strict=True)
        ]
        return replace(self._training, rows=Rows(InMemory(parts)), tables=InMemory(kept))
