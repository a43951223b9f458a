"""The left of the formula, in the form that the family takes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cumulant.data.table import Factor, Table
from cumulant.errors import DataError, FormulaError, listing, unknown
from cumulant.families.base import Family
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.syntax import Atom
from cumulant.formula.variables import Seen, Variable, look, vetted
from cumulant.parts import Parts
from cumulant.types import Array, Level


@dataclass(frozen=True)
class Response:
    atoms: Sequence[Atom]
    evaluator: Evaluator

    @property
    def name(self) -> str:
        return " + ".join(atom.name for atom in self.atoms)

    def bind(
        self, family: Family, tables: Parts[Table], has_trials: bool, warnings: list[Warning]
    ) -> Family:
        """The family, knowing the response's classes or columns."""
        if family.response == "columns":
            return family.for_response([atom.name for atom in self.atoms])
        if len(self.atoms) > 1:
            raise FormulaError(
                f"The {family.name} family takes one response, not {self.name}. For their sum "
                f"write I({self.name}); for several use multivariate_gaussian or dirichlet."
            )
        if family.response == "number" or has_trials:
            return family.for_response([])
        (seen,) = look(self.evaluator, self.atoms, tables, classes=family.response != "binary")
        levels = list(vetted(self.atoms[0], seen, warnings).levels or [])
        if family.response == "binary" and seen.levels is not None:
            levels = self._two_classes(levels, seen)
        if (
            family.response == "ordered"
            and not seen.declared
            and any(isinstance(x, str) for x in levels)
        ):
            raise DataError(
                f"The response {self.name!r} is text, whose order is unknown. Give it from lowest "
                f"to highest, as in C({self.atoms[0].written}, levels={levels[:12]!r})."
            )
        return family.for_response(levels)

    def _two_classes(self, levels: list[Level], seen: Seen) -> list[Level]:
        if all(isinstance(level, bool) for level in levels):
            return [False, True]
        if len(levels) == 1 and len(seen.declared) == 2:
            return list(seen.declared)
        if len(levels) != 2:
            name, last = self.atoms[0].written, levels[-1]
            remedy = f"Use the multinomial family, or pick one level, as in I({name} == {last!r})."
            if len(levels) == 1:
                remedy = f"To fit it all the same, name both: C({name}, levels=[..., {last!r}])."
            raise DataError(
                f"A binary response needs two levels, and {self.name!r} has {len(levels):,}: "
                f"{listing(map(repr, levels))}. {remedy}"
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
        if family.response == "columns":
            return np.stack([self.evaluator.finite(atom.node, table) for atom in self.atoms])
        if not family.labels:
            return self._numbers(family, table)
        variable = Variable(self.atoms[0], family.labels)
        factor, places = variable.codes(self.evaluator, table)
        codes = places.astype(float if family.response == "binary" else np.intp)[factor.codes]
        if len(codes) and codes.min() < 0:
            row = int(codes.argmin())
            problem = unknown("class", str(factor.levels[factor.codes[row]]), variable.level_names)
            raise DataError(f"{self.name!r} has a new class in {table.row(row)}. {problem}")
        return np.asarray(codes)
