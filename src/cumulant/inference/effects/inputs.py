"""The variables that a model reads, and the part of the model matrix that each one moves."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from cumulant.data.table import Column, Factor, Table, as_level
from cumulant.design.base import Design
from cumulant.formula.encoder import Encoder
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.naming import atoms_in
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable, collect_levels
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import unknown
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array, Level


@dataclass(frozen=True)
class Input:
    """A column of the data, or a step that the formula makes, such as a band or `I(x > 2)`."""

    name: str
    key: str  # the table's column that sets it
    levels: Sequence[Level] | None = None
    reference: int = 0
    is_date: bool = False
    is_binary: bool = False  # a comparison, or numbers that are all 0 or 1

    def column(self, values: Any, n: int) -> Column:
        """For a factor the values are places among its levels, and for a date they are days."""
        if self.levels is None:
            numbers = np.broadcast_to(np.asarray(values, dtype=float), n)
            return np.round(numbers * 864e8).astype("M8[us]") if self.is_date else numbers
        codes: Array = np.broadcast_to(values, n)
        if self.is_date:
            return np.array(self.levels, dtype="M8").take(codes)
        if self.key == self.name and not any(isinstance(x, str | bool) for x in self.levels):
            return np.array(self.levels).take(codes)
        return Factor(codes, self.levels)

    def coded(self, values: Any) -> Array:
        """The user's values, as `column` takes them."""
        values = [values] if np.ndim(values) == 0 else list(values)
        if self.levels is not None:
            places = {str(level): place for place, level in enumerate(self.levels)}
            for name in (names := [str(as_level(value)) for value in values]):
                if name not in places:
                    raise ValueError(f"In {self.name!r}: {unknown('level', name, places)}")
            return np.array([places[name] for name in names], dtype=int)
        try:
            if self.is_date:
                days = (np.array(values, "M8[us]") - np.datetime64(0, "D")) / np.timedelta64(1, "D")
            numbers = np.asarray(days if self.is_date else values, dtype=float)
        except (TypeError, ValueError):
            numbers = np.array([np.nan])
        if numbers.ndim != 1 or not np.isfinite(numbers).all():
            kind = "dates" if self.is_date else "finite numbers"
            raise ValueError(f"The values of {self.name!r} must be {kind}, not {values[:5]!r}.")
        return numbers

    def labels(self, values: Array) -> Any:
        """The inverse of `coded`."""
        if self.levels is None:
            return self.column(values, len(values))
        return [self.levels[place] for place in values]


Setting: TypeAlias = Iterable[tuple[Input, Any]]


def inputs(model: FormulaModel, tables: Partitions[Table] | None) -> dict[str, Input]:
    """The model's inputs, by name. Without the rows, only those that stand in the formula as they
    are can be found."""
    evaluator, variables = model.encoder.evaluator, model.encoder.variables
    direct: dict[str, Variable] = {}
    for atom, variable in variables.items():
        name = _whole_column(evaluator, atom)
        if name is not None and (name not in direct or direct[name].levels is None):
            direct[name] = variable
    hidden = [name for name in model.columns(variables) if name not in direct]
    if hidden and tables is not None:
        atoms = [Atom.column(name) for name in hidden]
        for atom, seen in zip(atoms, collect_levels(evaluator, atoms, tables), strict=True):
            direct[atom.name] = Variable(atom, seen.sorted_levels() if seen.levels else None)
    numeric = (
        v.atom for v in (*direct.values(), *variables.values()) if not (v.levels or v.labels)
    )
    binary = _binary(evaluator, set(numeric), tables) if tables is not None else set()
    discrete = {name for name, v in direct.items() if v.levels or v.atom in binary}

    def as_input(name: str, key: str, variable: Variable) -> Input:
        reference = max(variable.reduced.reference, 0) if variable.levels else 0
        is_date, is_binary = model.kinds.get(key) == "date", variable.atom in binary
        return Input(
            name, key, variable.levels, reference, is_date, is_binary or variable.is_comparison
        )

    known: dict[str, Input] = {}
    for atom, variable in variables.items():
        names, name = model.columns([atom]), model.made_factors.get(atom)
        is_alone = name and sum(name in model.columns([a]) for a in variables) == 1
        if name and is_alone and any(f in ("group", "lump") for f, _ in evaluator.calls([atom])):
            known[name] = as_input(name, pin(atom.node), variable)  # its merged levels
            continue
        known |= {name: as_input(name, name, direct[name]) for name in names if name in direct}
        is_bare = variable.is_comparison or atom in binary
        settled = discrete if is_bare else {name for name in discrete if direct[name].levels}
        # No level of a column stands for its being missing.
        tests_gaps = any(f in ("isnan", "isfinite") for f, _ in evaluator.calls([atom]))
        if (variable.levels or is_bare) and (tests_gaps or not settled.issuperset(names)):
            known[atom.name] = as_input(atom.name, pin(atom.node), variable)
    return known


def _binary(evaluator: Evaluator, atoms: set[Atom], tables: Partitions[Table]) -> set[Atom]:
    """Those whose values are 0 and 1, and nothing else."""

    def values(table: Table) -> set[tuple[Atom, int]]:
        seen = set()
        for atom in atoms:
            x = evaluator.number(atom.node, table)
            masks = x == 0, x == 1, (x != 0) & (x != 1) & ~np.isnan(x)
            seen |= {(atom, value) for value, mask in enumerate(masks) if np.any(mask)}
        return seen

    seen = tables.fold(values, lambda before, after: before | after)
    return {atom for atom in atoms if [(atom, v) in seen for v in range(3)] == [True, True, False]}


def _whole_column(evaluator: Evaluator, atom: Atom) -> str | None:
    """The column that the atom is, perhaps inside C()."""
    node = atom.node
    if isinstance(node, ast.Call) and evaluator.builtin(node) == "C":
        node = node.args[0]
    names = evaluator.columns(node) if isinstance(node, ast.Name | ast.Attribute) else []
    return names[0] if names else None


def choose(
    model: FormulaModel, known: Mapping[str, Input], name: str, as_factor: bool = False
) -> Input:
    """The input of this name, which may be spelt as the formula has it, with any spacing. Where a
    factor is wanted, a number stands for its bands."""
    atoms = () if name in known else atoms_in(name)
    for atom in model.encoder.variables:
        if atom.name == name or atoms == (atom,):
            own = (one.name for one in known.values() if one.key == pin(atom.node))
            name = _whole_column(model.encoder.evaluator, atom) or next(own, atom.name)
    if as_factor or name not in known:
        bands = (atom.name for atom, column in model.made_factors.items() if column == name)
        name = next((own for own in bands if own in known), name)
    if name not in known:
        raise ValueError(f"In this model: {unknown('variable', name, known)}")
    return known[name]


def offset_columns(model: FormulaModel) -> list[str]:
    """Those that the mean's offset and exposure are made from."""
    roles = [model.roles[role] for role in ("offset", "exposure") if role in model.roles]
    return [*roles, *model.columns(model.offsets)]


def all_offset_columns(model: FormulaModel) -> list[str]:
    """With those of the other parts' offsets."""
    atoms = (atom for part in model.parts if part for atom in part.offsets)
    return [*offset_columns(model), *model.columns(atoms)]


def pin(node: ast.expr) -> str:
    """The name of a column that stands in for this expression."""
    return f"\0{ast.dump(node)}"


class Pinnable(Evaluator):
    """It takes an expression's values from the table, where that has a column under its `pin`."""

    def value(self, node: ast.expr, table: Table) -> Any:
        pinned = table.columns.get(pin(node))
        return super().value(node, table) if pinned is None else pinned


def pinnable(model: FormulaModel) -> FormulaModel:
    """The model, for tables in which a band or a step may be set without its variable."""
    encoder, own = copy.copy(model.encoder), model.encoder.evaluator
    encoder.evaluator = Pinnable(**vars(own))
    return replace(model, encoder=encoder)


class Reach:
    """The terms that change with some inputs. `columns` are their places in the model matrix, and
    `design` encodes those columns alone."""

    def __init__(self, model: FormulaModel, moved: Iterable[Input]) -> None:
        whole, keys = model.encoder, {one.key for one in moved}

        def reads(atom: Atom) -> set[str]:
            return {pin(atom.node)} if pin(atom.node) in keys else set(model.columns([atom]))

        def is_moved(term: Term) -> bool:
            return any(reads(atom) & keys for atom in term)

        self._encoder, columns = whole.part(is_moved, pinnable(model).encoder.evaluator)
        self.model, self.columns = model, np.array(columns, dtype=int)
        self.atoms = list(dict.fromkeys(a for piece in self._encoder.pieces for a in piece.term))
        self.moves_offset = not keys.isdisjoint(offset_columns(model))
        # Whether the inputs add the same amount to every row's predictor.
        self.is_additive = not self.moves_offset and all(reads(a) <= keys for a in self.atoms)

    def design(self, table: Table) -> Design:
        return self._encoder.design(table)

    def sloping(self, name: str, steps: Iterable[Input]) -> list[Atom]:
        """The atoms that hold this column, and are neither factors nor among the steps."""
        keys, variables = {one.key for one in steps}, self.model.encoder.variables
        atoms = [
            *self.atoms,
            *(a for term in self.model.part_terms for a in term if a in variables),
        ]
        smooth = (a for a in atoms if not variables[a].levels and pin(a.node) not in keys)
        return [atom for atom in smooth if name in self.model.columns([atom])]


def pinned(encoder: Encoder, atoms: Iterable[Atom], steps: Iterable[Input], table: Table) -> Table:
    """The rows with the factors and steps among these atoms fixed at their present values, so that
    a small change in a number moves no row into another band."""
    keys = {one.key for one in steps}
    nodes = (a.node for a in atoms if encoder.variables[a].levels or pin(a.node) in keys)
    columns = {pin(node): encoder.evaluator.value(node, table) for node in nodes}
    return Table(table.columns | columns, table.positions)


def changed(table: Table, setting: Setting) -> Table:
    """The rows with these inputs set to these values."""
    columns = {one.key: one.column(values, len(table)) for one, values in setting}
    return Table(table.columns | columns, table.positions)
