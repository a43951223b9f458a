"""What a model keeps of its rows: each level's weight, and roughly where each number lies."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.table import Table
from cumulant.families.base import Family
from cumulant.formula.variables import volumes
from cumulant.model.base import Model, Training
from cumulant.model.by_formula import FormulaModel
from cumulant.model.screening import numbers
from cumulant.support.json_numbers import decode, packed
from cumulant.support.types import Array, Json


class Extent(NamedTuple):
    """Round numbers, a `step` apart, that span a column. `centre` is the nearest to its mean."""

    low: float
    centre: float
    high: float
    step: float

    @classmethod
    def of(cls, low: float, mean: float, high: float, is_whole: bool) -> Extent:
        step = 10.0 ** math.floor(math.log10((high - low or 1) / 40))
        step *= next(m for m in (1, 2, 5, 10) if high - low <= 100 * m * step)
        step = max(step, 1.0) if is_whole else step
        ends = math.floor(low / step), round(mean / step), math.ceil(high / step)
        return cls(*(float(f"{end * step:.15g}") for end in ends), step)  # type: ignore[call-arg]

    def values(self) -> Array:
        steps = np.arange(round(self.low / self.step), round(self.high / self.step) + 1)
        return np.array([float(f"{x:.15g}") for x in steps * self.step])


class Census(NamedTuple):
    weights: Mapping[str, Array]  # by the factor's name
    extents: Mapping[str, Extent]  # by column, for a model that can be a tariff

    def to_json(self) -> Json:
        weights = {name: packed(own) for name, own in self.weights.items()}
        return {"weights": weights, "extents": {k: list(v) for k, v in self.extents.items()}}

    @classmethod
    def from_json(cls, saved: Json, model: Model) -> Census:
        variables = model.encoder.variables.values() if isinstance(model, FormulaModel) else ()
        sizes = {variable.atom.name: len(variable.levels or ()) for variable in variables}
        weights = {name: decode(own, sizes[name]) for name, own in saved["weights"].items()}
        extents = {name: Extent(*map(float, own)) for name, own in saved["extents"].items()}
        if not all(0 <= (own.high - own.low) / own.step < 1000 for own in extents.values()):
            raise ValueError("a column's extent is not in order")
        return cls(weights, extents)


def take_census(model: Model, family: Family, training: Training) -> Census:
    if not isinstance(model, FormulaModel):
        return Census({}, {})
    evaluator, variables, volume = (
        model.encoder.evaluator,
        model.encoder.variables,
        model.volume(family),
    )
    factors = [variable for variable in variables.values() if variable.levels]
    curved = [
        *(atom for atom, variable in variables.items() if not variable.levels),
        *model.offset_atoms,
    ]
    names = [name for name in model.columns(curved) if model.kinds.get(name) != "text"]
    names = names if family.link_name == "log" else []

    def totals(table: Table) -> tuple[tuple[Array, ...], list[Array]]:
        weights = volume(table)
        own = tuple(volumes(factor, evaluator, lambda _: weights, table) for factor in factors)
        return own, [np.array(list(map(partial(_moments, table, weights), names))).reshape(-1, 5)]

    weights, moments = training.tables.fold(totals)
    (low, high), (total, size, fractions) = np.split(np.transpose(moments), [2])
    extents = {
        name: Extent.of(
            low[j].min(), total[j].sum() / size[j].sum(), high[j].max(), not fractions[j].any()
        )
        for j, name in enumerate(names)
        if size[j].sum()
    }
    return Census({f.atom.name: own for f, own in zip(factors, weights, strict=True)}, extents)


def _moments(table: Table, weights: Array, name: str) -> list[Any]:
    """A column's minimum, maximum, weighted sum and weight, and the sum of its fractional parts."""
    x = numbers(table, name)
    x, weights = x[has := np.isfinite(x)], weights[has]
    return [
        x.min(initial=np.inf),
        x.max(initial=-np.inf),
        x @ weights,
        weights.sum(),
        (x % 1).sum(),
    ]
