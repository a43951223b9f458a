"""`monotone` and `bounds`, as inequalities A b >= c in the coefficients."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.table import Table, as_level, is_missing
from cumulant.formula.evaluate import OF_ONE_COLUMN, shown
from cumulant.formula.grids import grid, on_grid
from cumulant.formula.naming import atoms_in, find_term, subject
from cumulant.formula.pieces import LARGE_FACTOR
from cumulant.formula.syntax import Atom, literal
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable
from cumulant.model.base import Model, Problem
from cumulant.model.by_formula import FormulaModel
from cumulant.model.screening import numbers
from cumulant.support.errors import unknown
from cumulant.support.memory import require
from cumulant.support.types import Array

_SIGNS = {"increasing": 1.0, "decreasing": -1.0}
_STEPS = 4000  # along a curve
_ALONG = ("I", *OF_ONE_COLUMN)  # the functions whose steps follow their first argument


class Inequalities(NamedTuple):
    """One constraint, as A b >= c in the coefficients `columns`. `places` names the rows of A."""

    name: str
    rule: str
    columns: Array
    A: Array
    c: Array
    places: Sequence[Any]  # text or, along a curve, the ends of a step


def check_constraints(monotone: Any, bounds: Any) -> None:
    if not isinstance(monotone, Mapping | None) or not isinstance(bounds, Mapping | None):
        raise TypeError(
            "`monotone` and `bounds` are dicts, such as {'bonus': 'decreasing'} and "
            "{'x': (0, None)}."
        )
    for name in (*(monotone or ()), *(bounds or ())):
        if not isinstance(name, str):
            raise ValueError(f"`monotone` and `bounds` go by name, such as 'x0', and not {name!r}.")
    for name, rule in (monotone or {}).items():
        if not isinstance(rule, str) or rule not in _SIGNS:
            raise ValueError(f"In `monotone`, for {name!r}: {unknown('direction', rule, _SIGNS)}")
    for name, ends in (bounds or {}).items():
        is_pair = isinstance(ends, tuple | list) and len(ends) == 2
        if not (is_pair and all(isinstance(end, Real | None) for end in ends)):
            raise ValueError(f"The `bounds` of {name!r} are two numbers, or None, as in (0, None).")
        low, high = _ends(ends)
        if not (low <= high and low < math.inf and high > -math.inf):
            raise ValueError(f"The `bounds` of {name!r} must have the lower first, unlike {ends}.")


def _ends(ends: Sequence[Any]) -> tuple[float, float]:
    low, high = ends
    return -math.inf if low is None else float(low), math.inf if high is None else float(high)


def inequalities(
    problem: Problem, monotone: Mapping[str, str], bounds: Mapping[str, Any]
) -> Iterator[Inequalities]:
    for name, rule in monotone.items():
        columns, steps, places = _steps(problem, name)
        sizes = np.abs(steps).max(axis=1)
        A = _SIGNS[rule] * steps / np.where(sizes > 0, sizes, 1)[:, None]
        # Steps that repeat an earlier one, or that change nothing, add no constraint.
        firsts = np.sort(np.unique(A.round(11) + 0.0, axis=0, return_index=True)[1])
        kept = [j for j in firsts if sizes[j] > 1e-13 * sizes.max()]
        if len(kept) == 1 and not isinstance(places[0], str) and sizes.all():  # a straight line
            places = [(places[0][0], places[-1][1])] * len(places)
        yield Inequalities(
            name, rule, columns, A[kept], np.zeros(len(kept)), [places[j] for j in kept]
        )
    for name, ends in bounds.items():
        columns = _named(problem.model, name, problem.family.has_thresholds)
        low, high = _ends(ends)
        names = [problem.model.shown_names[j - problem.model.shown.start] for j in columns]
        for sign, end, word in (1, low, "at least"), (-1, high, "at most"):
            if math.isfinite(end):
                A, c = sign * np.eye(len(columns)), np.full(len(columns), sign * end)
                places = [f"{problem.model.shortened(own)} = {end:g}" for own in names]
                yield Inequalities(name, f"{word} {end:g}", columns, A, c, places)


def _named(model: Model, name: str, has_thresholds: bool) -> Array:
    """The columns of a coefficient, or of a term."""
    places = {own: j for j, own in enumerate(model.shown_names, model.shown.start)}
    places = {k: j for k, j in places.items() if not (has_thresholds and k == "Intercept")}
    spelt = {"".join(model.shortened(own).split()): j for own, j in places.items()} | places
    if (place := spelt.get(name, spelt.get("".join(model.shortened(name).split())))) is not None:
        return np.array([place])
    if (term := model.term_named(name)) is None:
        choices = [*model.terms, *places]
        raise ValueError(f"In `bounds`: {unknown('term or coefficient', name, choices)}")
    return _require_few(name, np.array(model.terms[term]))


def _require_few(name: str, columns: Array) -> Array:
    if len(columns) >= LARGE_FACTOR:
        raise ValueError(
            f"A constraint takes fewer than {LARGE_FACTOR} coefficients, and {name!r} has "
            f"{len(columns):,}. Use fewer levels or bands."
        )
    return columns


def _steps(problem: Problem, name: str) -> tuple[Array, Array, list[Any]]:
    """The change in some columns of the model matrix from each of a variable's values to the next,
    at every level of any factors that it interacts with."""
    model = problem.model
    if not isinstance(model, FormulaModel):
        return _named(model, name, True), np.ones((1, 1)), [f"{name} = 0"]
    encoder, atoms = model.encoder, atoms_in(name)
    named = _variable_named(model, atoms)
    read = model.columns([named]) if named else []
    moved = [a for a in encoder.variables if set(read) & set(model.columns([a]))]
    if not (named and moved):
        raise ValueError(
            f"In `monotone`: {unknown('variable', name, model.columns(encoder.variables))}"
        )
    terms = [term for term in encoder.terms if set(term) & set(moved)]
    others = list(dict.fromkeys(atom for term in terms for atom in term if atom not in moved))
    variable = encoder.variables[moved[0]]
    # A comparison such as I(x < 3) falls as x rises, so where x is named the steps go along x.
    is_threshold = variable.is_comparison and atoms[0].is_column and read[0] not in model.kinds
    is_factor = len(moved) == 1 and variable.levels is not None and not is_threshold
    if (
        any(not encoder.variables[atom].levels for atom in others)
        or any(term.role != "fixed" for term in terms)
        or not (is_factor or len(model.columns(moved)) == 1)
    ):
        raise ValueError(
            f"`monotone` cannot hold {name!r}, whose effect depends on another number or on "
            "absorbed levels. Take it out of that interaction, or put the other in bands."
        )
    if is_factor == atoms[0].is_column:  # a factor named by its column, or a curve by its term
        _require_one_direction(problem, model, name, moved[0] if is_factor else named)
    axes: dict[Atom | str, Array] = {
        a: np.arange(len(encoder.variables[a].level_names)) for a in others
    }
    places: list[Any]
    if is_factor:
        axes[variable.atom] = order = _ordered(model, variable)
        places = [
            f"{variable.level_names[i]} = {variable.level_names[j]}" for i, j in pairwise(order)
        ]
    else:
        axes[read[0]] = x = _along(problem, read[0])
        places = list(pairwise(x.tolist()))
    _require_few(name, np.concatenate([model.terms.get(term.name, []) for term in terms]))
    size = math.prod(map(len, axes.values()))
    require(5 * size * LARGE_FACTOR, f"The constraint on {name!r}", "Use fewer interactions.")
    X, columns = on_grid(encoder, terms, grid(axes))
    values = X.times(np.eye(len(columns))).T.reshape(-1, len(places) + 1, len(columns))
    steps = np.diff(values, axis=1).reshape(-1, len(columns))
    if not steps.any():
        raise ValueError(f"`monotone` needs two or more values of {name!r} that are in order.")
    return np.array(columns), steps, places * len(values)


def _variable_named(model: FormulaModel, atoms: tuple[Atom, ...]) -> Atom | None:
    """A variable, a column, or the variable that bands or curves this expression."""
    evaluator, variables = model.encoder.evaluator, model.encoder.variables
    if term := find_term([Term((atom,)) for atom in variables], evaluator, atoms):
        return term.atoms[0]
    if len(atoms) > 1 or not model.columns(atoms):
        return None
    if atoms[0].is_column:
        return atoms[0]
    wanted = shown(subject(evaluator, atoms[0].node, _ALONG))
    return next((a for a in variables if shown(subject(evaluator, a.node, _ALONG)) == wanted), None)


def _require_one_direction(problem: Problem, model: FormulaModel, name: str, atom: Atom) -> None:
    """A factor goes along its levels, and a curve along its column. Refuse a name that suggests the
    other, where the two differ: `x` for cut(1 / x, ...), or `I(1 / x)` for itself."""
    evaluator = model.encoder.evaluator
    node = subject(evaluator, atom.node, _ALONG)
    column, *others = model.columns([atom])
    if evaluator.column(node) or (model.kinds.get(column) == "text" and not others):
        return

    def pairs(table: Table) -> Array:
        table = table.take(~is_missing(table.columns[column]))
        x, value = numbers(table, column), evaluator.value(node, table)
        return np.stack([x, value if isinstance(value, np.ndarray) else x])

    if not others:
        x, values = np.hstack(problem.training.tables.gather(pairs))
        if not (np.diff(values[np.argsort(x)]) < 0).any():
            return
    if model.encoder.variables[atom].levels:
        advice = f"To go along its levels, name {atom.name!r}."
    else:
        advice = f"To go along {column}, name {column!r}; for a coefficient's sign, give `bounds`."
    raise ValueError(
        f"`monotone` has two readings for {name!r}, since {shown(node)} does not simply rise with "
        f"{name if others else column}. {advice}"
    )


def _ordered(model: FormulaModel, variable: Variable) -> Array:
    """The indices of the levels that have an order: all but those for missing and rare values."""
    evaluator, apart = model.encoder.evaluator, set()
    for function, call in evaluator.calls([variable.atom]):
        if function == "lump":
            apart.add(evaluator.state(call)["other"])
        apart |= {str(as_level(literal(k.value))) for k in call.keywords if k.arg == "missing"}
    return np.array([j for j, level in enumerate(variable.level_names) if level not in apart], int)


def _along(problem: Problem, name: str) -> Array:
    """The values of a column at which a curve is held: even steps across its range and across its
    quantiles, with shorter ones towards the ends."""
    if isinstance(problem.model, FormulaModel) and problem.model.kinds.get(name) == "text":
        raise ValueError(f"`monotone` needs {name!r} in one term, as it is not a number.")
    x = np.concatenate(problem.training.tables.gather(lambda table: numbers(table, name)))
    low, high = np.nanmin(x), np.nanmax(x)
    near = 2.0 ** -np.arange(1, 9) / _STEPS
    shares = np.r_[np.linspace(0, 1, _STEPS + 1), near, 1 - near]
    marks = np.unique(np.nanquantile(x[:: len(x) // 100_000 + 1], np.linspace(0, 1, 41)))
    between = np.interp(np.linspace(0, len(marks) - 1, _STEPS // 2), np.arange(len(marks)), marks)
    points = np.unique(np.clip(np.r_[low + (high - low) * shares, between], low, high))
    return np.asarray(points[np.append(True, np.diff(points) > 5e-7 * (high - low))])
