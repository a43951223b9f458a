"""The rows that an effect is averaged over: all of them, a subgroup's, or an even grid."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.data.table import Table, as_level
from cumulant.engine.rows import Rows
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.numbering import among
from cumulant.inference.effects import observed
from cumulant.inference.effects.inputs import Input, all_offset_columns, changed, pin, pinnable
from cumulant.inference.effects.margins import ordinary
from cumulant.model.base import Training
from cumulant.model.by_formula import FormulaModel
from cumulant.model.screening import numbers
from cumulant.support.partitions import InMemory
from cumulant.support.types import Array

_MOST_CELLS, _MOST_VALUES, _MOST_SUBGROUPS = 1_000_000, 20, 1000


def subgroups(
    fit: Fitted, training: Training, by: str, known: Mapping[str, Input]
) -> dict[Any, Training]:
    """The rows of each level of a column, which the model need not use."""
    values = observed.column(fit.model, training, by)
    codes, levels = values.factorize(sort=True)
    is_factor = values.dtype == "category" or (by in known and known[by].levels)
    if len(levels) > (_MOST_SUBGROUPS if is_factor else _MOST_VALUES):
        raise ValueError(
            f"`by` takes a factor of up to {_MOST_SUBGROUPS:,} levels, or a number with up to "
            f"{_MOST_VALUES} values, and {by!r} has {len(levels):,}. Put its bands in the model, "
            f"as in cut({by}, [...]), or hold it at one value by `given`."
        )
    own = {str(level): level for level in (known[by].levels if by in known else None) or ()}
    return {
        own.get(x, as_level(x)): among(training, codes == code) for code, x in enumerate(levels)
    }


def even_grid(
    fit: Fitted, training: Training, known: Mapping[str, Input], held: Collection[Input]
) -> Training:
    """A row for each combination of the levels of the factors that are not `held`. A number with
    two values counts as a factor, and any other is at its mean (Searle and others, 1980)."""
    if not isinstance(model := fit.model, FormulaModel):
        raise ValueError("A fit to arrays has no factors to balance. Leave out `balanced`.")
    keys = {one.key for one in held}
    keys |= {pin(a.node) for a in model.encoder.variables if keys & set(model.columns([a]))}
    absorbed = model.columns(atom for each in model.grouped("absorbed") for atom in each.term)
    names = [*ordinary(fit, known), *absorbed, *offsets(fit)]
    free = [one for name in dict.fromkeys(names) if (one := known[name]).key not in keys]
    axes = [_axis(one, training) for one in free]
    if (n := math.prod(map(len, axes))) > _MOST_CELLS:
        raise ValueError(
            f"An even grid of the factors has {n:,} cells, and the limit is {_MOST_CELLS:,}. Hold "
            "some at one level by `given`, or leave out `balanced`."
        )
    first = training.tables.fold(lambda t: t.take(slice(1)), lambda a, b: a if len(a) else b)
    table = Table({name: own[np.zeros(n, int)] for name, own in first.columns.items()}, range(n))
    strides = np.cumprod([1, *map(len, axes)])
    cells = (axis[np.arange(n) // s % len(axis)] for axis, s in zip(axes, strides, strict=False))
    table = changed(table, zip(free, cells, strict=True))
    rows = Rows(InMemory([pinnable(model).block(fit.family, table)]))
    return replace(training, rows=rows, tables=InMemory([table]))


def offsets(fit: Fitted) -> dict[str, Input]:
    """The columns of any offset and exposure."""
    if not isinstance(model := fit.model, FormulaModel):
        return {}
    return {name: Input(name, name) for name in all_offset_columns(model)}


def _axis(one: Input, training: Training) -> Array:
    if one.levels or one.is_binary:
        return np.arange(len(one.levels or (0, 1)))
    x = np.concatenate(training.tables.gather(lambda table: numbers(table, one.key)))
    counts, x = observed.frequencies(training)[~np.isnan(x)], x[~np.isnan(x)]
    ends = np.unique([x.min(), x.max()])
    return ends if np.isin(x, ends).all() else np.array([np.average(x, weights=counts)])
