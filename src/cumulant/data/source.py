"""What every source of data offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from cumulant.data.table import Table, folded
from cumulant.errors import DataError, listing, unknown
from cumulant.parts import Parts
from cumulant.types import Array


class Source(ABC):
    @property
    @abstractmethod
    def names(self) -> Sequence[str]:
        """The column names, as the source spells them."""

    @abstractmethod
    def read(self, names: Sequence[str], text: Collection[str] = ()) -> Parts[Table]:
        """All rows of the named columns, under the names asked for (see `resolve`).

        A file's columns that are listed in `text` stay text even if they look like numbers.
        """

    def index(self, positions: Array | None) -> Any:
        """The pandas index for the rows at these positions, or for all rows (None will do)."""
        return positions

    def collect(self, results: Parts[Array], wrap: Callable[[Array, Any], Any]) -> Any:
        """One result a row, as the user gets it. `wrap` takes values (rows last) and an index."""
        return wrap(np.concatenate(results.gather(np.asarray), axis=-1), self.index(None))

    def resolve(self, name: str) -> str:
        """The source's spelling of a name: the same, or the only one alike but for case."""
        matches = [own for own in self.names if own == name] or [
            own for own in self.names if folded(own) == folded(name)
        ]
        if not matches:
            raise DataError(unknown("column", name, self.names))
        if len(matches) > 1:
            raise DataError(
                f"More than one column could be {name!r}: {listing(map(repr, matches))}. "
                "Give them different names."
            )
        return matches[0]
