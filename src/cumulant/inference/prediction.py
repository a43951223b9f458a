"""Values for new rows, and for the fit's own."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import chain
from typing import Any

import numpy as np

from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.plug_in import PlugIn, RowFunction
from cumulant.model.base import Model, NewRows
from cumulant.model.by_formula import FormulaModel
from cumulant.model.unseen import Unseen
from cumulant.support.errors import DataWarning, RankWarning, unknown, warn
from cumulant.support.partitions import InMemory, Partitions, add
from cumulant.support.threads import computing
from cumulant.support.types import Array, Level

_RANDOM = ("fitted", "zero", "average")


def predict(
    fit: Fitted,
    data: Any,
    kind: str = "mean",
    unseen: str = "raise",
    random: str = "fitted",
    part: str | None = None,
    **given: Any,
) -> Any:
    fit = fit.pruned
    new = new_rows(fit, data, unseen, random, **({"offset": None, "exposure": None} | given))
    family, mean = fit.family, fit.mean
    if random == "average" and isinstance(fit, FittedMarginal):
        mean = partial(_averaged, fit.predictor, fit.facts.scale)
    if kind not in fit.kinds_of_prediction:
        raise ValueError(unknown("kind of prediction", kind, fit.kinds_of_prediction))
    if part is not None:
        return _part(fit, new, part, kind, random)
    if kind == "class":
        if family.response not in ("binary", "classes", "ordered") or family.is_composite:
            raise ValueError(f"The {family.name} family has no classes. Use kind='mean'.")
        codes = for_rows(new, fit.predictor, lambda block: likeliest(mean(block)), 1)
        return new.source.collect(codes, as_classes(kind, family.labels or (0, 1)))
    columns = family.predictors if kind == "link" else family.outcomes
    function = {"mean": mean, "link": fit.predictor.link, "plugin": fit.predictor.mean}[kind]
    values = for_rows(new, fit.predictor, function, len(columns or [kind]))
    return new.source.collect(values, as_numbers(kind, columns))


def _part(fit: Fitted, new: NewRows, part: str, kind: str, random: str) -> Any:
    if not isinstance(family := fit.family, Composite):
        raise ValueError("`part` is for a model of several parts, such as one with `hurdle`.")
    if part not in (parts := ("mean", *family.parts)):
        raise ValueError(unknown("part", part, parts))
    if kind != "mean" or random == "average":
        raise ValueError("`part` gives one part on its own scale. Leave out `kind` and `random`.")
    values = for_rows(new, fit.predictor, partial(fit.predictor.part, part), 1)
    return new.source.collect(values, as_numbers(part, None))


def needed_columns(fit: Fitted) -> list[str]:
    if not isinstance(model := fit.model, FormulaModel):
        return list(getattr(model, "labels", ()) or model.terms)
    atoms = [*model.encoder.variables, *model.offset_atoms, *chain(*model.part_terms)]
    exposure = [name for role, name in model.roles.items() if role == "exposure"]
    return list(dict.fromkeys([*model.columns(atoms), *exposure]))


def fitted_values(fit: Fitted) -> Any:
    return for_training(fit, fit.mean, as_numbers("fitted", fit.family.outcomes))


def new_rows(
    fit: Fitted, data: Any, unseen: str | Unseen, random: str = "fitted", **given: Any
) -> NewRows:
    require_random(fit, random)
    require_replaceable(fit.model, fit.family, given)
    rule = unseen if isinstance(unseen, Unseen) else fit.unseen(unseen)
    return fit.model.new_rows(data, given, rule, random)._replace(guesses=rule.stands_in)


def require_replaceable(model: Model, family: Family, given: Mapping[str, Any]) -> None:
    if given.get("exposure") is not None and "exposure" not in model.roles:
        raise ValueError("The fit had no exposure to replace. To replace an offset, give `offset`.")
    if given.get("offset") is not None and not family.takes_offset:
        raise ValueError(f"The {family.name} family takes no offset.")


def require_random(fit: Fitted, random: str) -> None:
    if random not in _RANDOM:
        raise ValueError(unknown("setting of `random`", random, _RANDOM))
    if random != "fitted" and not fit.model.grouped("random"):
        raise ValueError("`random` is for a model with random effects, such as (1 | g).")


def left_out_variance(block: Block, scale: float) -> Array:
    """The variance of the random effects that each row has no estimate of, as in a new level."""
    codes, values = block.X.random_slots()
    return np.asarray(scale * (values**2 * (codes >= block.X.n_columns)).sum(axis=0))


def over_normal(
    function: Callable[[Array], Sequence[Array]], eta: Array, sd: Array | float
) -> tuple[Array, ...]:
    """The means of a function's results as a normal effect is added to the predictor, by the
    trapezoid rule.

    Its steps are short beside both the normal's width and a link's, and its ends allow for a
    function that grows exponentially.
    """
    most = float(np.max(sd, initial=0))
    step = min(0.7, 0.4 / (most or 1))
    nodes = step * np.arange(-(count := math.ceil(min(7 + most, 30) / step)), count + 1)
    weights = np.exp(-(nodes**2) / 2) * step / math.sqrt(2 * math.pi)
    terms = (
        tuple(w * part for part in function(eta + sd * z))
        for z, w in zip(nodes, weights, strict=True)
    )
    return tuple(reduce(add, terms))


def _averaged(predictor: PlugIn, scale: float, block: Block) -> Array:
    """Each row's mean over the distribution of the random effects."""
    family = predictor.family
    is_truncated = isinstance(family, Composite) and family.has_hurdle and family.is_count
    if (link := family.link_name) == "identity" and not is_truncated:
        return predictor.mean(block)
    if family.domain != (-math.inf, math.inf):
        raise ValueError(
            f"With the {link} link some random effects give no valid mean, so there is no average "
            "over them. Use random='zero'."
        )
    offset = 0.0 if block.offset is None else block.offset
    sd = np.sqrt(left_out_variance(block, scale))
    (mean,) = over_normal(lambda z: [predictor.mean(replace(block, offset=z))], offset + 0 * sd, sd)
    return mean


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
    guesses = new.guesses
    return for_usable(new, lambda block: in_rows(block, predictor, function, guesses), width)


def for_usable(new: NewRows, function: RowFunction, width: int) -> Partitions[Array]:
    """As `for_rows`, for a function of the rows in the data's own columns."""
    encode = new.encode

    def for_table(table: Table) -> Array:
        result = np.full((width, len(table)), np.nan)
        with computing():
            block, usable = encode(table)
            if len(block):
                result[:, slice(None) if usable is None else usable] = function(block)
        return result

    return new.tables.map(for_table)


def in_rows(rows: Block, predictor: PlugIn, function: RowFunction, guesses: bool = False) -> Array:
    """The function's values for rows in the data's own columns, with any warning that they call
    for."""
    basis = predictor.estimate.basis

    def for_block(block: Block) -> tuple[Array, bool, bool]:
        needs = basis.lacks(block)
        values = np.array(function(block := basis.block(block)), dtype=float)
        values[:, needs & (not guesses)] = np.nan
        return values, bool(np.any(needs)), predictor.is_outside(block)

    values, needs, outside = zip(*Rows(InMemory([rows])).gather(for_block), strict=True)
    if any(needs):
        warn(RankWarning(
            "Some rows need a coefficient that is aliased, since the fit's data had no rows like "
            f"them. {'It is taken as 0' if guesses else 'Their predictions are NaN'}."
        ))  # fmt: skip
    warn_if_outside(predictor.family, any(outside))
    return np.concatenate(values, axis=1)


def warn_if_outside(family: Family, is_outside: bool) -> None:
    if is_outside:
        warn(DataWarning(
            f"Some rows lie where the {family.link_name} link gives a mean that the {family.name} "
            "family cannot have. Do not rely on their predictions."
        ))  # fmt: skip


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
