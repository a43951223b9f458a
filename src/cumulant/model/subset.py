"""The rows that `where` chooses."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np

from cumulant.data.table import Factor, Table
from cumulant.formula.evaluate import LEARNT, Evaluator, as_number, shown
from cumulant.formula.missing import needs
from cumulant.formula.syntax import QUOTED, Atom
from cumulant.formula.variables import unmatched
from cumulant.model import kinds, screening
from cumulant.model.base import Dropped
from cumulant.model.response import Response
from cumulant.model.screening import complete_rows
from cumulant.support.errors import DataError, FormulaError
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array

_UNKNOWN = 0.5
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
        atom = Atom.expression(self.text)
        for name, call in self.evaluator.calls([atom]):
            if name in LEARNT:
                raise FormulaError(
                    f"{shown(call)} is learnt from the rows that are chosen, so it cannot choose "
                    "them. Write `where` with plain numbers."
                )
        return atom

    def choose(self, tables: Partitions[Table], names: list[str]) -> Partitions[Table]:
        """These columns of the rows that meet the condition. Where a missing value leaves that
        open, a row has a missing value in one more column, which has the condition's name."""

        def chosen(table: Table) -> Table:
            truth = self._truth(self.atom.node, table)
            columns = {name: table.columns[name] for name in names}
            columns[self.name] = np.where(truth == _UNKNOWN, np.nan, truth)
            return replace(table, columns=columns).take(truth > 0)

        subset, doubts = tables.map(chosen), list(unmatched(self.evaluator, [self.atom], tables))
        if doubts:
            raise DataError(f"`where` is mistaken. {doubts[0]}".replace(" in the rows kept", ""))
        if not subset.fold(len):
            raise DataError(f"No row meets `where`: {self.text}.")
        return subset

    def without_mark(self, table: Table) -> Table:
        return replace(table, columns={k: v for k, v in table.columns.items() if k != self.name})

    @property
    def name(self) -> str:
        return f"where {self.text}"

    def _truth(self, node: ast.expr, table: Table) -> Array:
        """1, 0 or unknown, so that `true or unknown` is true and `false and unknown` is false."""
        operator, evaluator = getattr(node, "op", None), self.evaluator
        if isinstance(operator, ast.And | ast.BitAnd | ast.Or | ast.BitOr | ast.Not | ast.Invert):
            parts = [self._truth(part, table) for part in evaluator.children(node)]
            join = np.minimum if isinstance(operator, ast.And | ast.BitAnd) else np.maximum
            return 1 - parts[0] if isinstance(node, ast.UnaryOp) else reduce(join, parts)
        own = Table({n: table.columns[n] for n in evaluator.columns(node)}, table.positions)
        known = complete_rows(own, needs(evaluator, [Atom(shown(node), False, node)], ()))
        own, truth = own if known is None else own.take(known), np.full(len(table), _UNKNOWN)
        value = evaluator.value(node, own)
        is_text = isinstance(value, Factor) and any(isinstance(x, str) for x in value.levels)
        if is_text or not np.isin(value := as_number(value, node, own), [0, 1]).all():
            raise FormulaError(
                f"{shown(node)} is not true or false. `where` takes a condition, {_FORM}"
            )
        truth[slice(None) if known is None else known] = value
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
    return chosen.map(subset.without_mark), dropped, tables.fold(len)
