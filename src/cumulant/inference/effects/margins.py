"""Each variable's average effect on the mean."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from cumulant.data.table import Table
from cumulant.design.dense import Dense
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.inference.effects.averages import Averages
from cumulant.inference.effects.estimates import Estimates, for_limits, standard_errors
from cumulant.inference.effects.inputs import Input, Reach, changed, choose, inputs
from cumulant.inference.effects.population import over_population
from cumulant.model.base import Training
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import DataWarning, RankWarning, listing, unknown, warn
from cumulant.support.threads import computing
from cumulant.support.types import Array, Level


def variables(fit: Fitted, training: Training | None = None) -> dict[str, Input]:
    model = fit.model
    if isinstance(model, FormulaModel):
        return inputs(model, (training or fit.rows().training).tables)
    return {name: Input(name, name) for name in model.terms}


def find(fit: Fitted, known: Mapping[str, Input], name: str) -> Input:
    if isinstance(fit.model, FormulaModel):
        return choose(fit.model, known, name)
    if name not in known:
        raise ValueError(f"In this model: {unknown('variable', name, known)}")
    return known[name]


def margins(
    fit: Fitted, wanted: str | Sequence[str] | None, level: float, random: str = "fitted"
) -> pd.DataFrame:
    wald.critical_value(level, fit.df)
    names: list[str] = []
    with computing():
        known = variables(fit)
        wanted = ordinary(fit, known) if wanted is None else wanted
        asked = [wanted] if isinstance(wanted, str) else wanted
        chosen = list({(one := find(fit, known, name)).name: one for name in asked}.values())
        by_name: dict[str, Array] = {}

        def in_order(averages: Averages) -> Array:
            for owners, estimates in _slopes_and_differences(averages, chosen, known):
                both = with_errors(averages, estimates, owners)
                by_name.update(zip(owners, np.split(both, len(owners), axis=1), strict=True))
            own = (by_name[one.name] for one in chosen if one.name in by_name)
            return np.concatenate(
                [np.empty((5, 0, len(fit.family.outcomes or [None]))), *own], axis=1
            )

        found = over_population(fit, fit.rows().training, random, in_order)
        values, errors, centres, widened, dfs = (part.T.ravel() for part in found.results)
    for one in (one for one in chosen if one.name in by_name):
        others = [x for place, x in enumerate(one.levels or ()) if place != one.reference]
        names += (
            [f"{one.name}[T.{x}]" for x in others] if others and not one.is_binary else [one.name]
        )
    if fit.family.outcomes is not None:
        names = [f"{outcome}:{name}" for outcome in fit.family.outcomes for name in names]
    columns = wald.columns(centres, widened, dfs, level) | {"estimate": values, "se": errors}
    table = pd.DataFrame(columns, names)
    return without_unsound_columns(fit, table.rename(columns={"estimate": "effect"}))


def ordinary(fit: Fitted, known: Mapping[str, Input]) -> list[str]:
    """The variables that are more than the grouping of an absorbed or a random term."""
    if not isinstance(model := fit.model, FormulaModel):
        return list(known)
    terms = [*model.encoder.terms, *model.part_terms]
    used = {atom for term in terms for atom in term.atoms[bool(term.effects) :]}
    names = {*model.columns(used), *(atom.name for atom in used)}
    return [name for name in known if name in names]


def without_unsound_columns(fit: Fitted, table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that this kind of fit has no valid values for."""
    absent = [] if fit.has_errors else ["se", "lower", "upper"]
    try:
        fit.require_likelihood("tests")
    except (TypeError, ValueError):
        absent += ["statistic", "pvalue"]
    return table.drop(columns=absent, errors="ignore")


def _slopes_and_differences(
    averages: Averages, chosen: list[Input], known: Mapping[str, Input]
) -> Iterator[tuple[list[str], Estimates]]:
    """Slopes and contrasts, with the variables that they belong to."""
    model, linear = averages.fit.model, {}
    is_identity = averages.mean.family.link_name == "identity"  # so a difference is the slope
    steps = [one for one in known.values() if one.is_binary]
    for one in chosen:
        if isinstance(model, FormulaModel):
            reach, is_binary = Reach(model, [one]), one.is_binary
            is_plain = reach.is_additive and reach.columns.max(initial=0) < model.shown.stop
            is_plain &= not averages.fit.family.is_composite and all(
                atom.is_column for atom in reach.atoms
            )
            column = reach.columns[0] if is_plain and not one.levels else None
        else:
            column = model.terms[one.name].start
            is_binary = not is_identity and averages.indicators[column]
        if column is not None and (is_identity or not is_binary):
            linear[one.name] = column
        elif one.levels or is_binary:
            held = {one.name: (one, np.arange(len(one.levels or (0, 1))))}
            yield [one.name], means_at(averages, held, is_relative=True).against(one.reference)
        elif reach.sloping(one.name, steps):
            yield [one.name], averages.slope(one, reach, steps)
    if linear:
        yield list(linear), averages.linear_slopes(np.array(list(linear.values())))


def means_at(
    averages: Averages, held: Mapping[str, tuple[Input, Array]], is_relative: bool = False
) -> Estimates:
    """The average mean at each of the first input's values. The others have one value each.

    If it `is_relative`, only their differences are wanted, so they may leave out a common part.
    """
    model = averages.fit.model
    moved = [one for one, _ in held.values()]
    values = np.broadcast_arrays(*(values for _, values in held.values()))
    if not isinstance(model, FormulaModel):
        columns = np.array([model.terms[one.name].start for one in moved])
        grid = np.stack(values, axis=1, dtype=float)[:, columns.argsort()]
        return averages.shifted(np.sort(columns), Dense(grid, False))
    reach = Reach(model, moved)
    if reach.is_additive and not averages.mean.family.is_composite:
        table = changed(Table({}, range(len(values[0]))), zip(moved, values, strict=True))
        return averages.shifted(reach.columns, reach.design(table))
    settings = [list(zip(moved, row, strict=True)) for row in zip(*values, strict=True)]
    return averages.set_to(reach, settings, is_relative)


def with_errors(averages: Averages, estimates: Estimates, names: list[str]) -> Array:
    """The values and their errors, and then what `for_limits` gives."""
    undetermined = averages.undetermined(estimates)
    if undetermined.any():
        if len(names) > 1:
            names = [names[row] for row in np.flatnonzero(undetermined.any(axis=1))]
        warn(RankWarning(
            f"Effects of {listing(map(repr, names))} need a coefficient that is aliased, since the "
            "data has no rows like those that they compare. They are NaN."
        ))  # fmt: skip
    fit = averages.fit
    is_limit = fit.family.is_composite and fit.estimate.direction is not None
    if is_limit and np.isnan(estimates.values).any():
        warn(DataWarning(
            f"Effects of {listing(map(repr, names))} are NaN, since in some rows the mean is "
            "infinite or undetermined, as in a level whose rows are all censored. Leave out those "
            "rows, or use contrasts(scale='link')."
        ))  # fmt: skip
    values = np.where(undetermined, np.nan, estimates.values)
    errors = standard_errors(fit, estimates)
    errors[np.isnan(values) | averages.not_resampled(estimates)] = np.nan
    limits = for_limits(fit, estimates._replace(values=values), errors, averages.is_link)
    return np.stack([values, errors, *limits])


def for_each_outcome(outcomes: Sequence[Level] | None, index: pd.Index) -> pd.Index:
    """The index once for each outcome, in an order that pandas can look up without sorting."""
    if outcomes is None:
        return index
    return pd.concat(dict.fromkeys(outcomes, pd.Series(0, index)), names=["outcome"]).index
