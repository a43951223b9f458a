"""Log-link models as a base price and tables of relativities, which multiply."""

from __future__ import annotations

import ast
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cumulant.data.table import Table, as_level
from cumulant.families.parts.composite import Composite
from cumulant.fitting.census import Extent
from cumulant.fitting.fitted import Fitted
from cumulant.formula.factors import cut
from cumulant.formula.grids import grid, on_grid
from cumulant.formula.naming import short_name
from cumulant.formula.syntax import Atom, arguments
from cumulant.formula.terms import Term
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import listing
from cumulant.support.types import Array

_MOST_CELLS = 1_000_000
_MOST_POINTS = 21  # along each side of a table of several numbers


class Axis(NamedTuple):
    """A side of a table: a factor's levels, or some of a number's values.

    `definitions` say what the levels hold, where their names do not.
    """

    name: str
    values: tuple[Any, ...]
    base: Any
    is_number: bool
    definitions: frozenset[tuple[str, str]] = frozenset()

    @property
    def key(self) -> Any:
        """Equal for the axes that several models can share."""
        return self.name, self.is_number or frozenset(self.values), self.definitions


@dataclass
class Rating:
    """The `logs` of each model's relativities, with the terms that they come from."""

    axes: list[Axis]
    logs: dict[int, Array]
    terms: list[str]
    exposure: Array | None = None

    @property
    def base(self) -> str:
        """Where the relativity is 1. Random effects are centred, and have no such level."""
        at = tuple(axis.values.index(axis.base) for axis in self.axes)
        if abs(sum(logs[at] for logs in self.logs.values())) > 1e-9:
            return "a random effect of zero"
        return ", ".join(str(axis.base) for axis in self.axes)

    def table(self, names: Sequence[str]) -> pd.DataFrame:
        sides = [pd.Index(axis.values, name=axis.name) for axis in self.axes]
        index = sides[0] if len(sides) == 1 else pd.MultiIndex.from_product(sides)
        columns = {"relativity": np.exp(sum(self.logs.values())).ravel()}
        if len(names) > 1:
            columns |= {
                name: np.exp(self.logs.get(j, np.zeros(len(index)))).ravel()
                for j, name in enumerate(names)
            }
        columns |= {} if self.exposure is None else {"exposure": self.exposure}
        return pd.DataFrame(columns, index)


def require_multiplicative(fit: Fitted) -> FormulaModel:
    family, model = fit.family, fit.model
    is_plain = not isinstance(family, Composite) or (
        family.name == "tweedie" and not (family.modelled or family.wrappers.censored)
    )
    if not (
        isinstance(model, FormulaModel)
        and family.link_name == "log"
        and is_plain
        and not family.outcomes
    ):
        parts = "".join(f", {part.option} {part.text}" for part in model.parts if part)
        raise ValueError(
            f"A tariff multiplies relativities, so each model needs a formula, the log link and no "
            f"other parts, unlike {model.description} ({family.name}, {family.link_name} link"
            f"{parts})."
        )
    if fit.kind == "bayesian":
        raise ValueError(
            "A posterior mean is no product of relativities. Fit with a `penalty` instead."
        )
    if fit.estimate.direction is not None or not fit.estimate.converged:
        problem = f"has infinite coefficients ({listing(fit.separated)}), and so prices of zero"
        raise ValueError(
            f"{model.description} {problem if fit.estimate.converged else 'did not converge'}. "
            "Merge rare levels, as with lump(g, min=200), or fit with a `penalty`."
        )
    if "exposure" not in model.roles and len(model.offset_atoms) > 1:
        raise ValueError(
            f"{model.description} has several offsets, so it is unclear which is the exposure. Fit "
            "with that one as `exposure`."
        )
    return model


def ratings(fits: Sequence[Fitted]) -> tuple[list[float], dict[str, Rating]]:
    """Each model's base, and the tables. The terms of the same variables share one, in which the
    first model's reference levels, and the numbers' centres, have a relativity of 1."""
    extents: dict[str, Extent] = {}
    for fit in reversed(fits):  # so that the first model's stand
        extents |= fit.census.extents
    found: dict[Any, Rating] = {}
    bases = [_add_model(fit, place, extents, found) for place, fit in enumerate(fits)]
    for rating in sorted(found.values(), key=lambda own: -len(own.axes)):
        _simplify(rating, found)
    named: dict[str, Rating] = {}
    for rating in found.values():
        name = ":".join(axis.name for axis in rating.axes)
        count = sum(other == name or other.startswith(f"{name} (") for other in named)
        named[f"{name} ({count + 1})" if count else name] = rating
    return bases, named


def _add_model(
    fit: Fitted, place: int, extents: dict[str, Extent], found: dict[Any, Rating]
) -> float:
    """Add one model's relativities to the tables that are `found` so far, and give its base."""
    model = require_multiplicative(fit)
    log_base = fit.in_data()[0][0, 0, 0] if model.intercept else 0.0
    for sides, terms in _by_variables(model):
        n_numbers = sum(isinstance(side, str) for side in sides)
        axes = [_axis(model, side, extents, n_numbers) for side in sides]
        rating = found.setdefault(frozenset(axis.key for axis in axes), Rating(axes, {}, []))
        shared = {axis.key: axis for axis in rating.axes}
        axes = [shared[axis.key] for axis in axes]
        logs = _logs(fit, model, terms, dict(zip(sides, axes, strict=True)))
        at_base = float(logs[tuple(axis.values.index(axis.base) for axis in axes)])
        if np.isnan(at_base) or all(term.role == "random" for term in terms):
            at_base = 0.0
        logs = (logs - at_base).transpose([axes.index(axis) for axis in rating.axes])
        rating.logs[place] = rating.logs.get(place, 0) + logs
        rating.terms += [term.name for term in terms]
        log_base += at_base
        if len(sides) == 1 and isinstance(factor := sides[0], Atom) and rating.exposure is None:
            weights = fit.census.weights.get(factor.name)
            rating.exposure = None if weights is None else weights[_places(model, factor, axes[0])]
    return math.exp(log_base)


def _simplify(rating: Rating, found: Mapping[Any, Rating]) -> None:
    """Move what an interaction has at one variable's base into the table of the others, so that
    each simpler table holds as it stands there."""
    for place, axis in enumerate(rating.axes):
        rest = [other for other in rating.axes if other is not axis]
        simpler = found.get(frozenset(other.key for other in rest))
        if simpler is None or {own[:2] for own in simpler.axes} != {own[:2] for own in rest}:
            continue
        order = [[own.key for own in rest].index(other.key) for other in simpler.axes]
        for j, logs in rating.logs.items():
            edge = np.nan_to_num(logs.take([axis.values.index(axis.base)], place))
            rating.logs[j] = logs - edge
            simpler.logs[j] = simpler.logs.get(j, 0) + edge.squeeze(place).transpose(order)


def _by_variables(model: FormulaModel) -> Iterator[tuple[list[Atom | str], list[Term]]]:
    """The factors and the columns of numbers that some terms read, and those terms."""
    encoder = model.encoder
    groups: dict[frozenset[Atom | str], tuple[list[Atom | str], list[Term]]] = {}
    offsets = [Term((atom,), "offset") for atom in model.offset_atoms if "exposure" in model.roles]
    for term in [*dict.fromkeys(piece.term for piece in encoder.pieces), *offsets]:
        sides: list[Atom | str] = []
        for atom in term:
            is_factor = term.role != "offset" and encoder.variables[atom].levels
            sides += [atom] if is_factor else model.columns([atom])
        groups.setdefault(frozenset(sides), (list(dict.fromkeys(sides)), []))[1].append(term)
    return iter(groups.values())


def _axis(
    model: FormulaModel, side: Atom | str, extents: dict[str, Extent], n_numbers: int
) -> Axis:
    if isinstance(side, Atom):
        variable = model.encoder.variables[side]
        levels = tuple(variable.levels or ())
        base = levels[max(variable.reduced.reference, 0)]
        meanings = frozenset(definitions(model, [side]))
        return Axis(_factor_name(model, side), levels, base, False, meanings)
    if side not in extents or side in model.kinds:
        raise ValueError(
            f"A tariff has no table for {side!r} as it is used here. If the model was saved in "
            "format version 1, fit it again. Put a date or an expression of text in bands or "
            "levels."
        )
    values, centre = extents[side].values(), extents[side].centre
    stride = math.ceil(len(values) / _MOST_POINTS) if n_numbers > 1 else 1
    values = np.unique([*values[::stride], values[-1], centre])
    return Axis(side, tuple(map(as_level, values)), as_level(centre), True)


def _factor_name(model: FormulaModel, atom: Atom) -> str:
    """That of the column, or of the expression, whose values the levels are made from."""
    node = atom.node
    if atom in model.made_factors:
        return short_name(model.encoder.evaluator, node)
    inside = node.args[0] if isinstance(node, ast.Call) and atom.function == "C" else node
    return model.encoder.evaluator.column(inside) or atom.name


def _places(model: FormulaModel, atom: Atom, axis: Axis) -> Array:
    places = {level: j for j, level in enumerate(model.encoder.variables[atom].levels or ())}
    return np.array([places[level] for level in axis.values])


def _logs(
    fit: Fitted, model: FormulaModel, terms: Sequence[Term], axes: dict[Atom | str, Axis]
) -> Array:
    """NaN where the fit's rows leave a cell open, or where a function has no value."""
    encoder, shape = model.encoder, [len(axis.values) for axis in axes.values()]
    if math.prod(shape) > _MOST_CELLS:
        raise ValueError(
            f"The table of {terms[0].name} would have over {_MOST_CELLS:,} rows. Use bands."
        )
    table = grid({
        side: _places(model, side, axis) if isinstance(side, Atom) else np.array(axis.values, float)
        for side, axis in axes.items()
    })  # fmt: skip
    coefficients, probe = fit.in_data()[0][0, 0], fit.estimate.basis.probe

    def at(rows: Table) -> Array:
        X, columns = on_grid(encoder, terms, rows)
        logs, aliased = X.times(np.stack([coefficients[columns], probe[columns]]))
        if all(term.role == "absorbed" for term in terms) and np.ptp(aliased) < 1e-8:
            # A constant can pass from one absorbed factor to another, which moves no relativity.
            aliased = 0 * aliased
        elif probe[columns].any() and np.abs(np.delete(probe, columns)).max(initial=0) > 1e-9:
            raise ValueError(
                f"Some columns of {model.description} are aliased, so the relativities of "
                f"{terms[0].name} are not determined. Merge levels, or remove the redundant terms."
            )
        offsets = (
            encoder.evaluator.finite(t.atoms[0].node, rows) for t in terms if t.role == "offset"
        )
        return np.where(np.abs(aliased) > 1e-8, np.nan, sum(offsets, logs))

    usable, values = table.without_faults(at)
    logs = np.full(len(table), np.nan)
    logs[usable.positions] = values
    return logs.reshape(shape)


def definitions(model: FormulaModel, atoms: Iterable[Atom]) -> Iterator[tuple[str, str]]:
    """What a reader of the tables must know of labelled bands, merged levels and missing values."""
    evaluator = model.encoder.evaluator
    for function, call in evaluator.calls(atoms):
        if function not in ("cut", "qcut", "group", "fill"):
            continue
        name, state = short_name(evaluator, call), evaluator.states.get(ast.unparse(call), {})
        if function == "fill":
            filled = ast.unparse(call.args[0])
            yield f"{name}: if missing", f"{filled} is taken as {state['value']:.10g}"
            continue
        args, keywords = arguments(call, skip=1)
        if function == "group":
            groups = [*args, *keywords.values()][0]
            meanings = {k: ", ".join(map(str, map(as_level, v))) for k, v in groups.items()}
        elif function == "cut":
            meanings = _labelled_bands(*args, **keywords)
        else:
            has_labels = len(args) + len(keywords) > 1
            edges = [-math.inf, *state["edges"], math.inf]
            meanings = _labelled_bands(edges, labels=state["labels"] if has_labels else None)
        yield from ((f"{name}: {level}", meaning) for level, meaning in meanings.items())


def _labelled_bands(
    edges: list[float], right: bool = True, labels: list[str] | None = None
) -> dict[str, str]:
    """The interval that each label stands for. The arguments are those of `cut`."""
    intervals = cut(np.empty(0), edges, right).levels
    return dict(zip(labels or (), map(str, intervals), strict=False))
