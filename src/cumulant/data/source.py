"""What every source of data offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.data.identity import common_index, is_pandas, places_among, positions
from cumulant.data.table import Table, folded
from cumulant.support.errors import DataError, listing, unknown
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array, Json


class Source(ABC):
    is_repeatable = True  # whether a second reading is sure to give the same rows in the same order

    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The column names, as the source spells them."""

    @abstractmethod
    def read(
        self, names: Sequence[str], text: Collection[str] = (), codes: Collection[str] = ()
    ) -> Partitions[Table]:
        """All rows of the named columns, under the names asked for (see `resolve`).

        A file's columns that are listed in `text` stay text even if they look like numbers. Those
        in `codes` name levels, so two spellings may not be read as one number.
        """

    def options(self) -> Json:
        """What it was read with, for a model to keep."""
        return {}

    def labels_of(self, names: Sequence[str]) -> dict[str, str]:
        """The longer names that a Stata, SPSS or SAS file gives some of these columns."""
        return {}

    def remembering(self, options: Json) -> Source:
        """The same source, with a model's options where it was given none of its own."""
        return self

    def read_beside(self, kept: Partitions[Table], name: str) -> tuple[list[Table], Array]:
        """One more column for rows that were read before, and the place of each row in it."""

        def alone(table: Table) -> Table:
            return Table({name: table.columns[name]}, table.positions)

        if self.is_repeatable:
            return self.read([name], codes=[name]).gather(alone), positions(kept)
        used = kept.fold(lambda table: list(table.columns), max)
        again = self.read(list(dict.fromkeys([*used, name])))
        return again.gather(alone), places_among(kept, again, used)

    def index(self) -> Any:
        """The pandas index of all rows, if they have one."""
        return None

    def labels(self, kept: Partitions[Table]) -> Any:
        """The index for these rows: the source's own, or else their positions."""
        index = self.index()
        return positions(kept) if index is None else index[positions(kept)]

    def require_paired(self, name: str, values: Any) -> None:
        """Refuse values, one for each row, that may not be in the order of the rows."""
        if is_pandas(values):
            common_index({"the data": self.index(), name: values.index})

    def collect(self, results: Partitions[Array], wrap: Callable[[Array, Any], Any]) -> Any:
        """One result a row, as the user gets it. `wrap` takes values (rows last) and an index."""
        return wrap(np.concatenate(results.gather(np.asarray), axis=-1), self.index())

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self.names)

    def resolve(self, name: str) -> str:
        """The source's spelling of a name: the same, or the only one alike but for case."""
        matches = [name] * self._counts[name]
        matches = matches or [own for own in self.names if folded(own) == folded(name)]
        if not matches:
            raise DataError(unknown("column", name, self.names))
        if len(matches) > 1:
            raise DataError(
                f"More than one column could be {name!r}: {listing(map(repr, matches))}. "
                "Give them different names."
            )
        return matches[0]


def require_column(source: Source, name: str, advice: str) -> None:
    try:
        source.resolve(name)
    except DataError as error:
        raise DataError(f"{error} {advice}") from None
