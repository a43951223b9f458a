"""The left of the formula, in the form that the family takes."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from cumulant.data.table import Factor, Table
from cumulant.families.base import Family
from cumulant.families.multinomial import MultinomialCounts
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.syntax import Atom
from cumulant.formula.variables import AtomSummary, Variable, checked_variable, collect_levels
from cumulant.model.censoring import Censoring
from cumulant.model.outcomes import are_out_of_order, names_event
from cumulant.support.errors import DataError, FormulaError, listing, unknown
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array, Level


@dataclass(frozen=True)
class Response:
    atoms: Sequence[Atom]
    evaluator: Evaluator

    @property
    def name(self) -> str:
        return " + ".join(atom.name for atom in self.atoms)

    @cached_property
    def censoring(self) -> Censoring | None:
        return Censoring.of(self.atoms[0], self.evaluator) if len(self.atoms) == 1 else None

    @property
    def inputs(self) -> Sequence[Atom]:
        """What is evaluated to give it."""
        return self.censoring.atoms if self.censoring else self.atoms

    def bind(
        self, family: Family, tables: Partitions[Table], has_trials: bool, warnings: list[Warning]
    ) -> Family:
        """The family, knowing the response's classes or columns."""
        if family.response == "classes" and len(self.atoms) > 1:
            family = MultinomialCounts(family.symmetric)
        if family.response == "columns":
            return family.for_response([atom.name for atom in self.atoms])
        if len(self.atoms) > 1:
            raise FormulaError(
                f"The {family.name} family takes one response, not {self.name}. For their sum "
                f"write I({self.name}); for several use multivariate_gaussian or dirichlet."
            )
        if family.gives_risk_ratios:
            return family.for_response(self._event(tables))
        if family.response == "number" or has_trials or family.is_composite:
            return family.for_response([])
        atom, classes = self.atoms[0], family.response != "binary"
        (seen,) = collect_levels(self.evaluator, [atom], tables, classes)
        levels = list(checked_variable(atom, seen, warnings).levels or []) if seen.levels else []
        if family.response == "binary" and seen.levels is not None:
            levels = self._two_classes(levels, seen)
        is_text = any(isinstance(level, str) for level in levels)
        if family.response == "ordered" and is_text and not seen.declared:
            raise DataError(
                f"The response {self.name!r} is text, whose order is unknown. Give it from lowest "
                f"to highest, as in C({atom.written}, levels={levels[:12]!r})."
            )
        is_sorted = is_text and levels == sorted(levels, key=str) and "levels=" not in atom.name
        if family.response == "ordered" and is_sorted and are_out_of_order(levels):
            raise DataError(
                f"The categories of {self.name!r} are in alphabetical order, which is not that of "
                f"their meanings: {listing(map(repr, levels))}. Give them from lowest to highest, "
                f"in the categorical or as in C({atom.written}, levels=[...])."
            )
        return family.for_response(levels)

    def _event(self, tables: Partitions[Table]) -> list[Level]:
        """The two words of a response that counts one event or none, as for a risk ratio."""
        (seen,) = collect_levels(self.evaluator, self.atoms, tables)
        levels = seen.sorted_levels()
        are_words = all(isinstance(x, str) and re.search(r"[^\W\d]", x) for x in levels)
        return self._two_classes(levels, seen) if len(levels) == 2 and are_words else []

    def divisor(self) -> Callable[[Table], Array] | None:
        """The time at risk in a response such as I(claims / years)."""
        node = self.atoms[0].node
        match node:
            case ast.Call(ast.Name("I"), [inside]):
                node = inside
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            return partial(self.evaluator.finite, node.right)
        return None

    def _two_classes(self, levels: list[Level], seen: AtomSummary) -> list[Level]:
        if all(isinstance(level, bool) for level in levels):
            return [False, True]
        if len(levels) == 1 and len(seen.declared) == 2:
            levels = list(seen.declared)
        if len(levels) != 2:
            name, last = self.atoms[0].written, levels[-1]
            remedy = f"Use the multinomial family, or pick one level, as in I({name} == {last!r})."
            if len(levels) == 1:
                remedy = f"To fit it all the same, name both: C({name}, levels=[..., {last!r}])."
            raise DataError(
                f"A binary response needs two levels, and {self.name!r} has {len(levels):,}: "
                f"{listing(map(repr, levels))}. {remedy}"
            )
        return self._success_last(levels, seen)

    def _success_last(self, levels: list[Level], seen: AtomSummary) -> list[Level]:
        """The later level is the success, unless the words say otherwise and no order was given."""
        (atom,), (first, last) = self.atoms, levels
        if not names_event(first, last):
            return levels
        if not seen.declared:
            return [last, first]
        # A categorical that was made from text is sorted, which is no choice of the user's.
        if "levels=" not in atom.name and "labels=" not in atom.name and str(first) < str(last):
            raise DataError(
                f"The categories of {self.name!r} would make {last!r} the success, and not "
                f"{first!r}. Say which it is, by naming the success last: "
                f"C({atom.written}, levels={[last, first]!r})."
            )
        return levels

    def _numbers(self, family: Family, table: Table) -> Array:
        try:
            return self.evaluator.finite(self.atoms[0].node, table)
        except DataError:
            value = self.evaluator.value(self.atoms[0].node, table)
            levels = value.levels if isinstance(value, Factor) else []
            if family.response != "number" or len(levels) < 2 or re.search(r"\d", str(levels)):
                raise
        raise DataError(
            f"The response {self.name!r} is text ({listing(map(repr, levels))}), but must be "
            f"numeric for the {family.name} family. For classes, choose the binomial, multinomial "
            "or ordinal family."
        )

    def values(self, family: Family, table: Table) -> Array:
        if self.censoring:
            return self.censoring.ends(family, table)
        if family.response == "columns":
            return np.stack([self.evaluator.finite(atom.node, table) for atom in self.atoms])
        if not family.labels:
            return self._numbers(family, table)
        variable = Variable(self.atoms[0], family.labels)
        factor, places = variable.codes(self.evaluator, table)
        dtype = float if family.response in ("binary", "number") else np.intp
        codes = places.astype(dtype)[factor.codes]
        if len(codes) and codes.min() < 0:
            row = int(codes.argmin())
            problem = unknown("class", str(factor.levels[factor.codes[row]]), variable.level_names)
            raise DataError(f"{self.name!r} has a new class in {table.row(row)}. {problem}")
        return np.asarray(codes)
