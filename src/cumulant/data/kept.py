"""Rows that were read before, as a source of their own."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from cumulant.data.source import Source
from cumulant.data.table import Table
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array


class Kept(Source):
    """They keep their places in the `source`, which has any other column."""

    def __init__(self, tables: Partitions[Table], source: Source) -> None:
        self._tables, self._source = tables, source

    @cached_property
    def names(self) -> Sequence[str]:
        return self._tables.fold(lambda table: list(table.columns), max)

    def resolve(self, name: str) -> str:
        return name if name in self.names else self._source.resolve(name)

    def read(
        self, names: Sequence[str], text: Collection[str] = (), codes: Collection[str] = ()
    ) -> Partitions[Table]:
        return self._tables.map(lambda t: replace(t, columns={n: t.columns[n] for n in names}))

    def read_beside(self, kept: Partitions[Table], name: str) -> tuple[list[Table], Array]:
        return self._source.read_beside(kept, name)

    def labels(self, kept: Partitions[Table]) -> Any:
        return self._source.labels(kept)
