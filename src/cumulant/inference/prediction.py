"""Values for new rows, and for the fit's own."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.plug_in import PlugIn, RowFunction
from cumulant.model.base import NewRows
from cumulant.support.errors import DataWarning, RankWarning, unknown, warn
from cumulant.support.partitions import InMemory, Partitions
from cumulant.support.threads import computing
from cumulant.support.types import Array, Level


def predict(fit: Fitted, data: Any, kind: str = "mean", unseen: str = "raise", **given: Any) -> Any:
    new = new_rows(fit, data, unseen, **({"offset": None, "exposure": None} | given))
    family, mean = fit.family, fit.mean
    if kind not in fit.kinds_of_prediction:
        raise ValueError(unknown("kind of prediction", kind, fit.kinds_of_prediction))
    if kind == "class":
        if family.response not in ("binary", "classes", "ordered"):
            raise ValueError(f"The {family.name} family has no classes. Use kind='mean'.")
        codes = for_rows(new, fit.predictor, lambda block: likeliest(mean(block)), 1)
        return new.source.collect(codes, as_classes(kind, family.labels or (0, 1)))
    columns = family.predictors if kind == "link" else family.outcomes
    function = {"mean": mean, "link": fit.predictor.link, "plugin": fit.predictor.mean}[kind]
    values = for_rows(new, fit.predictor, function, len(columns or [kind]))
    return new.source.collect(values, as_numbers(kind, columns))


def fitted_values(fit: Fitted) -> Any:
    return for_training(fit, fit.mean, as_numbers("fitted", fit.family.outcomes))


def new_rows(fit: Fitted, data: Any, unseen: str, **given: Any) -> NewRows:
    if unseen not in ("raise", "nan"):
        raise ValueError(unknown("setting of `unseen`", unseen, ["raise", "nan"]))
    if given.get("exposure") is not None and "exposure" not in fit.model.roles:
        raise ValueError("The fit had no exposure to replace. To replace an offset, give `offset`.")
    if given.get("offset") is not None and not fit.family.takes_offset:
        raise ValueError(f"The {fit.family.name} family takes no offset.")
    return fit.model.new_rows(data, given, unseen)


def for_training(fit: Fitted, function: RowFunction, wrap: Callable[[Array, Any], Any]) -> Any:
    """The function's values for the rows that were kept, under their own labels."""
    rows = fit.rows()
    values = np.concatenate(rows.objective.rows.gather(function), axis=-1)
    return wrap(values, rows.training.source.labels(rows.training.tables))


def likeliest(means: Array) -> Array:
    """The code of each row's most probable class."""
    codes = means[0] > 0.5 if len(means) == 1 else means.argmax(axis=0)
    return np.where(np.isnan(means[0]), np.nan, codes)[None]


def for_rows(
    new: NewRows, predictor: PlugIn, function: RowFunction, width: int
) -> Partitions[Array]:
    """The function's (width, n) values for each part of the new rows, NaN where there are none."""
    encode, basis = new.encode, predictor.estimate.basis

    def for_block(block: Block) -> tuple[Array, bool, bool]:
        needs = basis.needs_aliased(block.X)
        values = np.array(function(block := replace(block, X=basis.design(block.X))), dtype=float)
        values[:, needs] = np.nan
        return values, bool(np.any(needs)), predictor.is_outside(block)

    def for_table(table: Table) -> Array:
        result = np.full((width, len(table)), np.nan)
        with computing():
            block, usable = encode(table)
            if not len(block):
                return result
            values, needs, outside = zip(*Rows(InMemory([block])).gather(for_block), strict=True)
        result[:, slice(None) if usable is None else usable] = np.concatenate(values, axis=1)
        if any(needs):
            warn(RankWarning(
                "Some rows need a coefficient that is aliased, since the fit's data had no rows "
                "like them. Their predictions are NaN."
            ))  # fmt: skip
        if any(outside):
            warn(DataWarning(
                f"Some rows lie where the {predictor.family.link_name} link gives a mean that the "
                f"{predictor.family.name} family cannot have. Do not rely on their predictions."
            ))  # fmt: skip
        return result

    return new.tables.map(for_table)


def as_numbers(name: str, columns: Sequence[Level] | None) -> Callable[[Array, Any], Any]:
    """Makes a Series of one row of values, or a DataFrame with these columns."""

    def wrap(values: Array, index: Any) -> Any:
        import pandas as pd

        if columns is None:
            return pd.Series(values[0], index, name=name, copy=False)
        return pd.DataFrame(values.T, index, list(columns), copy=False)

    return wrap


def as_classes(name: str, labels: Sequence[Level]) -> Callable[[Array, Any], Any]:
    """Makes a Series of labels from codes."""

    def wrap(codes: Array, index: Any) -> Any:
        import pandas as pd

        known = pd.Series(labels).reindex(np.nan_to_num(codes[0], nan=-1).astype(int))
        return pd.Series(known.array, index, name=name)

    return wrap
