"""Single columns of the data, brought together to set beside a model's predictions."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cumulant.data.table import Column, Factor, Table, as_factor
from cumulant.fitting.fitted import Fitted
from cumulant.inference import prediction
from cumulant.inference.effects.inputs import all_offset_columns, choose, inputs, pin
from cumulant.model.base import Model, Training
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import unknown
from cumulant.support.memory import require
from cumulant.support.types import Array

_MOST_OBSERVATIONS = 1_000_000


def column(model: Model, training: Training, name: str) -> pd.Series:
    """Its value in each row kept; categorical for a factor. The model need not use it."""
    if not isinstance(model, FormulaModel):
        if name not in (terms := model.terms):
            raise ValueError(f"In this model: {unknown('variable', name, terms)}")
        unit = np.eye(1, len(model.names), terms[name].start)
        return pd.Series(np.concatenate(training.rows.gather(lambda b: b.X.times(unit)[0])))
    known, evaluator = inputs(model, training.tables), model.encoder.evaluator
    with suppress(ValueError):
        name = choose(model, known, name).name
    made = [
        a
        for a, column in model.made_factors.items()
        if column == name and name in known and known[name].levels
    ]
    made = made or [
        a for a in model.encoder.variables if name in known and pin(a.node) == known[name].key
    ]

    def read(table: Table) -> pd.Series:
        values = evaluator.value(made[0].node, table) if made else table.columns[name]
        is_factor = name in known and known[name].levels
        return _series(as_factor(values) if is_factor else values, table)

    if name in known:
        values = pd.concat(training.tables.gather(read))
    else:
        tables, places = training.source.read_beside(training.tables, name)
        values = pd.concat(map(read, tables)).iloc[places]
    if values.dtype.kind == "O":
        values = values.astype("category")
    if values.dtype == "category" and name in known:
        levels = [*map(str, known[name].levels or ()), *values.cat.categories]  # some may be new
        values = values.cat.set_categories(list(dict.fromkeys(levels)))
    return values.reset_index(drop=True)


def _series(values: Column, table: Table) -> pd.Series:
    if not isinstance(values, Factor):
        return pd.Series(values, table.positions)
    labels = pd.Categorical.from_codes(values.codes, list(map(str, values.levels)))
    if not values.declared:
        labels = labels.reorder_categories(sorted(labels.categories))
    return pd.Series(labels, table.positions)


def label(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.date())
    if not isinstance(value, float):
        return str(value)
    return f"{value:.0f}" if abs(value) >= 1000 else f"{value:.3g}"


def frequencies(training: Training) -> Array:
    """How many observations each row stands for."""
    return np.concatenate(training.rows.gather(lambda block: block.count(np.ones(len(block)))))


def written_out(training: Training) -> Array:
    """Each row's place, once for each observation. Of very many, an even share is taken."""
    ends = frequencies(training).cumsum()
    count = int(min(ends[-1], max(len(ends), _MOST_OBSERVATIONS)))
    return np.asarray(np.searchsorted(ends, (np.arange(count) + 0.5) * ends[-1] / count))


def quantiles(values: pd.Series, counts: Array, shares: Sequence[float]) -> pd.Series:
    """The values below which these shares of the observations lie."""
    order = values.dropna().sort_values().index
    ends = counts[order].cumsum()
    return values[order[np.searchsorted(ends, np.multiply(shares, ends[-1]))]]


def groups(values: pd.Series, counts: Array, bins: int) -> tuple[Array, list[str]]:
    """Each row's group, and their labels: the levels, or bands of about equal counts."""
    if values.dtype == "category":
        codes, labels = values.cat.codes.to_numpy(int), list(values.cat.categories)
    else:
        codes, distinct = values.factorize(sort=True)
        if len(distinct) > bins:
            counts = np.bincount(codes[codes >= 0], counts[codes >= 0])
            band = np.unique(
                (counts.cumsum() - counts / 2) * bins // counts.sum(), return_inverse=True
            )[1]
        else:
            band = np.arange(len(distinct))
        starts = np.flatnonzero(np.diff(band, prepend=-1))
        ends = zip(distinct[starts], distinct[np.append(starts, len(band))[1:] - 1], strict=True)
        labels = [label(a) if a == b else f"{label(a)} to {label(b)}" for a, b in ends]
        codes = np.append(band, -1)[codes]
    return np.where(codes < 0, len(labels), codes), [*labels, "(missing)"]


def over_plane(
    fit: Fitted, plane: Mapping[str, Array], given: Mapping[str, Any], predict: Any = None
) -> Array:
    """The (m, n) means at these points, with each other variable as given, or else typical."""
    model, training, n = fit.model, fit.rows().training, len(next(iter(plane.values())))
    predict = predict or partial(prediction.predict, fit)
    roles = [role for role in ("offset", "exposure") if role in model.roles]
    if isinstance(model, FormulaModel):
        names = [*model.columns(model.encoder.variables), *all_offset_columns(model)]
    else:
        names = list(model.terms)
    for name, value in given.items():
        if name not in names:
            raise ValueError(f"In this model: {unknown('variable', name, names)}")
        if name in plane or np.ndim(value):
            raise ValueError(f"`given` takes one value each for other variables, unlike {name!r}.")
    held = {**given, **plane}
    if isinstance(model, FormulaModel):
        known, counts = inputs(model, training.tables), frequencies(training)
        for name in (name for name in names if name not in held):
            values = column(model, training, name)
            if name in known and (levels := known[name].levels):
                held[name] = levels[int(np.bincount(values.cat.codes, counts).argmax())]
            else:
                held[name] = quantiles(values, counts, [0.5]).iloc[0]
        means = predict(pd.DataFrame(held))
    else:
        require(n * len(names), "A grid of predictions", "Plot a model with fewer columns.")
        totals, offset = training.rows.sum(lambda b: (
            b.X.transposed_times(b.count(np.ones((1, len(b)))))[0],
            0.0 if b.offset is None else b.count(b.offset).sum(),
        ))  # fmt: skip
        X = np.tile(totals[model.intercept :] / fit.nobs, (n, 1))
        for name, value in held.items():
            X[:, names.index(name)] = value
        means = predict(
            X,
            offset=offset / fit.nobs if roles else None,
            exposure=1 if "exposure" in roles else None,
        )
    return np.asarray(means).reshape(n, -1).T
