"""The rows that are being encoded, with their factors' levels matched to the fit's."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cumulant.data.table import Table, as_factor
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.syntax import Atom
from cumulant.formula.variables import Variable
from cumulant.support.errors import unknown
from cumulant.support.types import Array


class TableEncoder:
    """The variables' values on one table.

    A level that the fit never saw is a fault of its rows, unless `stand_in` gives a level to take
    its place. A new group of a random term then has no effect of its own. Unless `random` is
    "fitted", no group has one.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        table: Table,
        random: str = "fitted",
        stand_in: Callable[[Variable], int] | None = None,
    ) -> None:
        self.evaluator, self.table, self.random, self._stand_in = evaluator, table, random, stand_in
        self.unseen: dict[Atom, Array] = {}  # masks of the rows that have a stand-in
        self._codes: dict[Atom, tuple[Array, Array]] = {}

    def set(self, variable: Variable, places: Array) -> None:
        """Give the rows these levels of a factor, whatever its columns hold."""
        self._codes[variable.atom] = places, np.arange(len(variable.levels or ()))

    def levels(
        self, variable: Variable, is_random: bool = False, name: str = ""
    ) -> tuple[Array, Array]:
        """The rows' own codes, and the fit's code for each of those: -1 for no random effect."""
        if is_random and self.random != "fitted":
            return np.zeros(len(self.table), dtype=np.int8), np.array([-1])
        if is_random and self._stand_in:
            factor, places = variable.codes(self.evaluator, self.table)
            return factor.codes, places
        if variable.atom not in self._codes:
            factor, places = variable.codes(self.evaluator, self.table)
            if (places < 0).any() and (unseen := places[factor.codes] < 0).any():
                if not self._stand_in:
                    row = int(np.argmax(unseen))
                    level = str(factor.levels[factor.codes[row]])
                    raise self.table.fault(
                        unseen,
                        f"{name or variable.atom.name!r} has a level in {self.table.row(row)} "
                        f"that the fit never saw. {self._not_among(variable, level, row)} To get "
                        "NaN for such rows, give unseen='nan' (--unseen nan), or for the levels' "
                        "average effect, unseen='average'.",
                    )
                self.unseen[variable.atom] = unseen
                places = np.where(places < 0, self._stand_in(variable), places)
            self._codes[variable.atom] = factor.codes, np.maximum(places, 0)
        return self._codes[variable.atom]

    def _not_among(self, variable: Variable, level: str, row: int) -> str:
        """Name a row's new level as the data has it, though lump() may have renamed it."""
        evaluator, note = self.evaluator, ""
        for name, call in reversed(evaluator.calls([variable.atom])):
            if name == "lump" and level == evaluator.state(call)["other"]:
                note = f" lump() found no rare level, so the fit has no {level!r} to put it in."
                own = as_factor(evaluator.value(call.args[0], self.table.take(slice(row, row + 1))))
                level = str(own.levels[own.codes[0]])
        return unknown("level", level, variable.level_names) + note
