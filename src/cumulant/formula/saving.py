"""A formula's atoms, terms, variables and learnt states as JSON, and back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from cumulant.formula.evaluate import Evaluator, Functions
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable
from cumulant.support.errors import FormulaError
from cumulant.support.types import Json


def atom_json(atom: Atom) -> Json:
    return {"column" if atom.is_column else "expression": atom.name}


def atom_from(saved: Json) -> Atom:
    if "column" in saved:
        return Atom.column(str(saved["column"]))
    return Atom.expression(saved["expression"])


def term_json(term: Term, place: Mapping[Atom, int]) -> Any:
    """An ordinary term is just the places of its variables."""
    atoms = [place[atom] for atom in term]
    if term.role == "fixed":
        return atoms
    effects = [term_json(each, place) for each in term.effects]
    own = {"role": term.role, "label": term.label, "correlated": term.is_correlated}
    return {"variables": atoms, "effects": effects, **own}


def term_from(saved: Any, variables: Sequence[Variable]) -> Term:
    if isinstance(saved, list):
        return Term(tuple(variables[index].atom for index in saved))
    atoms, effects = term_from(saved["variables"], variables).atoms, saved["effects"]
    effects = tuple(term_from(list(each), variables) for each in effects)
    return Term(atoms, saved["role"], str(saved["label"]), effects, bool(saved["correlated"]))


def variable_json(variable: Variable) -> Json:
    own: Json = {"levels": variable.levels, "labels": variable.labels}
    own |= {"add_to_one": True} if variable.add_to_one else {}
    own |= {} if variable.largest is None else {"largest": variable.largest}
    return {**atom_json(variable.atom), **own, "comparison": variable.is_comparison}


def variable_from(saved: Json) -> Variable:
    for names in saved["levels"], saved["labels"]:
        is_valid = names is None or (isinstance(names, list) and len(set(names)) == len(names) > 0)
        if not is_valid:
            raise ValueError("a variable's levels are not a list of different values")
    traits = bool(saved["comparison"]), bool(saved.get("add_to_one")), saved.get("largest")
    return Variable(atom_from(saved), saved["levels"], saved["labels"], *traits)


def evaluator_from(saved: Json, functions: Functions) -> Evaluator:
    """A user's function that is not given again is missed only when the model meets data."""
    own = {name: functions.get(name) or _MissingFunction(name) for name in saved["functions"]}
    return Evaluator(own, dict(saved["transforms"]), dict(saved["zones"]), "as_numpy" in saved)


@dataclass(frozen=True)
class _MissingFunction:
    name: str

    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise FormulaError(
            f"This model uses your function {self.name!r}, which a file cannot hold. Open it from "
            f"Python with cm.load(path, functions={{{self.name!r}: ...}})."
        )
