"""The rows that `where` chooses."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cumulant.data.table import Factor, Table
from cumulant.formula.conditions import LOGIC, join
from cumulant.formula.evaluate import LEARNT, Evaluator, as_number, shown
from cumulant.formula.missing import needs
from cumulant.formula.syntax import QUOTED, Atom
from cumulant.formula.variables import unmatched
from cumulant.model import kinds, screening
from cumulant.model.base import Dropped
from cumulant.model.response import Response
from cumulant.support.errors import DataError, FormulaError
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array

_FORM = """such as "age >= 65 and sex == 'F'"."""


@dataclass(frozen=True)
class Subset:
    text: str
    evaluator: Evaluator

    @cached_property
    def atom(self) -> Atom:
        if not isinstance(self.text, str) or not self.text.strip():
            raise TypeError(f"`where` is a condition written as text, {_FORM}")
        if re.search(r"(?<![=<>!])=(?!=)", re.sub(rf"{QUOTED}|\w\(.*\)", "", self.text)):
            raise FormulaError(f"In `where`, compare with == and not =, as in a condition {_FORM}")
        atom = Atom.from_user(self.text)
        for name, call in self.evaluator.calls([atom]):
            if name in LEARNT:
                raise FormulaError(
                    f"{shown(call)} is learnt from the rows that are chosen, so it cannot choose "
                    "them. Write `where` with plain numbers."
                )
        return atom

    def choose(self, tables: Partitions[Table], names: list[str]) -> Partitions[Table]:
        """These columns of the rows that do not fail the condition, and one more for its truth.

        That is missing where the condition is undecided, so that such rows are then dropped and
        counted like any others with a missing value.
        """

        def chosen(table: Table) -> Table:
            truth = self._truth(self.atom.node, table)
            columns = {name: table.columns[name] for name in names}
            return replace(table, columns=columns | {self.name: truth}).take(truth != 0)

        subset, doubts = tables.map(chosen), list(unmatched(self.evaluator, [self.atom], tables))
        if doubts:
            doubt = str(doubts[0]).replace(" in the rows kept", "")
            raise DataError(f"`where` names a value that no row has. {doubt}")
        if not subset.fold(len):
            raise DataError(f"No row meets `where`: {self.text}.")
        return subset

    def without_truth(self, table: Table) -> Table:
        return replace(table, columns={k: v for k, v in table.columns.items() if k != self.name})

    @property
    def name(self) -> str:
        return f"where {self.text}"

    def _truth(self, node: ast.expr, table: Table) -> Array:
        """1 or 0 for each row, or NaN where a missing value leaves the condition undecided."""
        evaluator = self.evaluator
        if isinstance(operator := getattr(node, "op", None), LOGIC):
            parts = [self._truth(part, table) for part in evaluator.children(node)]
            return np.asarray(join(operator, parts), dtype=float)
        inputs = Table({n: table.columns[n] for n in evaluator.columns(node)}, table.positions)
        needed = needs(evaluator, [Atom(shown(node), False, node)], ())
        known = screening.complete_rows(inputs, needed)
        inputs = inputs if known is None else inputs.take(known)
        value, truth = evaluator.value(node, inputs), np.full(len(table), np.nan)
        is_text = isinstance(value, Factor) and any(isinstance(x, str) for x in value.levels)
        if not is_text:
            truth[slice(None) if known is None else known] = as_number(value, node, inputs)
        if is_text or not ((truth == 0) | (truth == 1) | np.isnan(truth)).all():
            raise FormulaError(
                f"{shown(node)} is not true or false. `where` takes a condition, {_FORM}"
            )
        return truth


def kept_rows(
    read: Callable[[list[str]], Partitions[Table]],
    response: Response,
    atoms: Sequence[Atom],
    roles: Mapping[str, str],
    where: str | None,
    missing: str,
) -> tuple[Partitions[Table], Dropped, int]:
    """The atoms' and the roles' columns, as `keep_rows` gives them, in the rows that are chosen."""
    evaluator = response.evaluator
    names = list(dict.fromkeys([*evaluator.read_by(atoms), *roles.values()]))
    needed = needs(evaluator, atoms, roles.values())
    if where is None:
        return screening.keep_rows(read(names), roles, response.name, missing, needed)
    subset = Subset(where, Evaluator(evaluator.functions))
    tables = read(list(dict.fromkeys([*names, *evaluator.read_by([subset.atom])])))
    chosen = subset.choose(kinds.learn(subset.evaluator, [*atoms, subset.atom], tables)[0], names)
    chosen, dropped, _ = screening.keep_rows(chosen, roles, response.name, missing, needed)
    return chosen.map(subset.without_truth), dropped, tables.fold(len)
