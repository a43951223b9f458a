"""A response that is known only to lie between two ends: Surv(), censored() and interval()."""

from __future__ import annotations

import ast
from dataclasses import dataclass

import numpy as np

from cumulant.data.table import Table
from cumulant.families.base import Family
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.syntax import Atom
from cumulant.model.screening import refuse
from cumulant.support.errors import FormulaError
from cumulant.support.types import Array

_FORMS = {
    "Surv": (("time", "event"), "Surv(time, event)"),
    "censored": (("y", "left", "right"), "censored(y, left=0, right=14), with one limit or both"),
    "interval": (("low", "high"), "interval(low, high)"),
}


@dataclass(frozen=True)
class Censoring:
    kind: str
    arguments: dict[str, Atom]
    evaluator: Evaluator

    @classmethod
    def of(cls, atom: Atom, evaluator: Evaluator) -> Censoring | None:
        if (kind := evaluator.builtin(atom.node)) not in _FORMS:
            return None
        call = atom.node
        assert isinstance(call, ast.Call)
        names, form = _FORMS[kind]
        nodes = dict(zip(names, call.args, strict=False)) | {k.arg: k.value for k in call.keywords}
        is_whole = len(nodes) == len(call.args) + len(call.keywords) > 1 and names[0] in nodes
        if not (is_whole and set(nodes) <= set(names)):
            other = " Rows that enter late cannot be fitted." * (
                kind == "Surv" and len(call.args) > 2
            )
            raise FormulaError(f"Write {form}, not {atom.name}.{other}")
        own = {name: Atom.expression(ast.unparse(nodes[name])) for name in names if name in nodes}
        return cls(kind, own, evaluator)

    @property
    def atoms(self) -> list[Atom]:
        """What is evaluated. A row of an interval needs only one end, so its atoms are the two
        ends, each filled from the other where it is missing, and then the tests for those gaps."""
        if self.kind != "interval":
            return [atom for atom in self.arguments.values() if self.evaluator.columns(atom.node)]
        ends = low, high = [ast.unparse(atom.node) for atom in self.arguments.values()]
        lacks = [self._lacks(atom) for atom in self.arguments.values()]
        texts = [f"where({lacks[0]}, {high}, {low})", f"where({lacks[1]}, {', '.join(ends)})"]
        return [Atom.expression(text) for text in (*texts, *lacks)]

    def _lacks(self, atom: Atom) -> str:
        if not (names := self.evaluator.columns(atom.node)):
            raise FormulaError(f"Each end of interval() must be a column, and {atom.name} is not.")
        return " or ".join(f"isnan({ast.unparse(Atom.column(name).node)})" for name in names)

    def ends(self, family: Family, table: Table) -> Array:
        """The (2, n) ends: equal where the response is known, and infinite where it is open."""

        def values(atom: Atom) -> Array:
            return np.broadcast_to(self.evaluator.number(atom.node, table), len(table))

        first, *others = self.arguments.values()
        if self.kind == "interval":
            low, high, *lacks = (self.evaluator.finite(a.node, table) for a in self.atoms)
            low, high = np.where(lacks[0], -np.inf, low), np.where(lacks[1], np.inf, high)
            what, should = f"The ends {first.name!r} and {others[0].name!r}", "in order"
            refuse(low > high, what, should, np.stack([low, high]), table, "Put the lower first.")
            # A lower end at the least possible value, such as a time of 0, is an open end.
            is_least = (low == family.means[0]) & (low < high) & (high < np.inf)
            return np.stack([np.where(is_least, -np.inf, low), high])
        y = self.evaluator.finite(first.node, table)
        if self.kind == "Surv":
            remedy = "Leave such rows out, or give them a small time."
            refuse(y <= 0, f"The time {first.name!r}", "above zero", y, table, remedy)
            event, name = values(others[0]), others[0].written.strip("{}")
            remedy = f"Say which value is the event, as in Surv({first.written}, {name} == 2)."
            refuse(
                (event != 0) & (event != 1), f"The event {name!r}", "0 or 1", event, table, remedy
            )
            return np.stack([y, np.where(event, y, np.inf)])
        left, right = (
            values(self.arguments[side]) if side in self.arguments else np.full(len(y), end)
            for side, end in (("left", -np.inf), ("right", np.inf))
        )
        limits, remedy = np.stack([left, right]), "The left one must be the lower."
        refuse(~(left < right), f"The limits of {first.name!r}", "in order", limits, table, remedy)
        y = np.clip(y, left, right)
        return np.stack([np.where(y == left, -np.inf, y), np.where(y == right, np.inf, y)])
