"""What a fit knows of its model and its rows, whether they came by formula or as arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from types import MappingProxyType
from typing import Any, NamedTuple

from cumulant.data.source import Source
from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.engine.totals import sum_up
from cumulant.families.base import Family
from cumulant.formula.contrasts import Recoding
from cumulant.formula.encoder import Encoder
from cumulant.formula.grouped import Grouped
from cumulant.formula.smooths import Smooth
from cumulant.formula.syntax import Atom
from cumulant.model.survey import Survey
from cumulant.model.unseen import Unseen
from cumulant.support.errors import DataError, listing
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array, Json

ROLES = ("weights", "frequencies", "trials", "offset", "exposure")


def saved_roles(saved: Json) -> dict[str, str]:
    return {
        role: str(name) for role, name in saved["roles"].items() if role in (*ROLES, "sampling")
    }


class NewRows(NamedTuple):
    """Rows to predict. `encode` gives a table's usable rows, and a mask of them (None for all)."""

    source: Source
    tables: Partitions[Table]
    encode: Callable[[Table], tuple[Block, Array | None]]
    guesses: bool = False  # whether rows of a kind that the fit never saw get a prediction


class Part(NamedTuple):
    """An auxiliary predictor that has a formula, which is the `text` of an `option`."""

    name: str
    option: str
    text: str
    encoder: Encoder
    offsets: Sequence[Atom]


class Model(ABC):
    """Frozen, and free of rows: what turns data into columns of the model matrix."""

    description: str
    response_name: str
    intercept: bool
    roles: Mapping[str, str]  # the column for each of ROLES that the fit had, and for "sampling"
    where: str | None = None
    survey: Survey | None = None
    column_labels: Mapping[str, str] = MappingProxyType({})  # that a Stata or SPSS file gave
    parts: Sequence[Part | None] = ()  # one for each auxiliary predictor, if any has a formula

    @property
    @abstractmethod
    def names(self) -> list[str]:
        """The names of the model matrix's columns."""

    @property
    def shown(self) -> slice:
        """The columns that have a row in the table: all but absorbed, random and smooth terms'."""
        return slice(0, None)

    @property
    def shown_names(self) -> list[str]:
        return self.names

    @property
    def strata(self) -> str | None:
        """The term that gives any matched sets."""
        return None

    def term_named(self, name: str) -> str | None:
        """The name of the ordinary term that a user means by this one, if there is no doubt."""
        return name if name in self.terms else None

    def shortened(self, text: str) -> str:
        """With bands and merged levels under the names of their columns."""
        return text

    @property
    def has_constant(self) -> bool:
        """Whether there is an intercept, or absorbed factors that take its place."""
        return self.intercept or bool(self.shown.start)

    @property
    @abstractmethod
    def terms(self) -> dict[str, range]:
        """The columns of each ordinary term but the intercept."""

    @abstractmethod
    def new_rows(
        self, data: Any, given: Mapping[str, Any], unseen: Unseen, random: str = "fitted"
    ) -> NewRows:
        """`given` has the roles that are wanted, each with the user's values or else None."""

    @abstractmethod
    def observe(
        self, data: Any, family: Family, where: str | None, unseen: Unseen = Unseen()
    ) -> Problem:
        """New rows with a response, encoded as the fit's own were. Unless the rule is to raise,
        those that cannot be encoded are dropped."""

    @abstractmethod
    def to_json(self) -> Json: ...

    @property
    def functions(self) -> Mapping[str, Callable[..., Any]]:
        """The user's own functions that the model calls."""
        return {}

    @property
    def recodings(self) -> Sequence[tuple[range, Recoding]]:
        """The columns of indicators whose coefficients are reported as a contrast's."""
        return ()

    @property
    def smooths(self) -> list[Smooth]:
        return []

    def grouped(self, role: str) -> list[Grouped]:
        """The "absorbed" or the "random" terms."""
        return []

    def remarks(self) -> list[str]:
        """What a reader of the summary should know about the columns."""
        return []


class Dropped(NamedTuple):
    """The rows left out for a missing value: in all, and by column."""

    rows: int
    by_column: dict[str, int]


@dataclass(frozen=True)
class Training:
    """The rows kept. `tables` has their columns as read, part for part and row for row."""

    rows: Rows
    tables: Partitions[Table]
    source: Source
    n_read: int  # the source's rows, with those that were left out


@dataclass(frozen=True)
class Problem:
    """Everything that is settled before fitting starts."""

    model: Model
    family: Family
    training: Training
    dropped: Dropped
    warnings: list[Warning] = field(default_factory=list)

    def require_inner_classes(self) -> None:
        """For some of the rows that the classes came from. Only its own rows keep the thresholds on
        either side of an ordered class from crossing."""
        if (family := self.family).has_thresholds:
            shares = sum_up(self.training.rows, family).means
            if lacking := list(compress(family.labels[1:-1], shares[1:-1] == 0)):
                raise DataError(
                    f"No row is of the class {listing(map(repr, lacking))}, so the thresholds on "
                    "either side cannot be told apart. Merge it with a neighbouring class."
                )

    def on(self, rows: Rows) -> Problem:
        """The same model for these rows, which are its own with other weights or columns."""
        return replace(self, training=replace(self.training, rows=rows), warnings=[])
