"""Effects that people can read: on the scale of the mean, or as ratios."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cumulant.data.table import Table
from cumulant.design.dense import Dense
from cumulant.families.links import LINKS
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.inference import delta
from cumulant.inference.effects.averages import (
    Averages,
    Estimates,
    degrees_of_freedom,
    standard_errors,
)
from cumulant.inference.effects.inputs import Input, Reach, changed, choose, inputs
from cumulant.inference.effects.population import over_population
from cumulant.inference.effects.whole import averages_of
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import RankWarning, listing, unknown, warn
from cumulant.support.threads import computing
from cumulant.support.types import Array, Level

_POINTS = 50


def variables(fit: Fitted) -> dict[str, Input]:
    model = fit.model
    if isinstance(model, FormulaModel):
        return inputs(model, fit.rows().training.tables)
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
        asked = (
            ordinary(fit, known)
            if wanted is None
            else [wanted]
            if isinstance(wanted, str)
            else wanted
        )
        chosen = list({(one := find(fit, known, name)).name: one for name in asked}.values())
        by_name: dict[str, Array] = {}

        def in_order(averages: Averages) -> Array:
            for owners, estimates in _marginal(averages, chosen, known):
                both = _with_errors(averages, estimates, owners)
                by_name.update(zip(owners, np.split(both, len(owners), axis=1), strict=True))
            own = (by_name[one.name] for one in chosen if one.name in by_name)
            return np.concatenate(
                [np.empty((3, 0, len(fit.family.outcomes or [None]))), *own], axis=1
            )

        values, errors, dfs = (part.T.ravel() for part in over_population(fit, random, in_order))
    for one in (one for one in chosen if one.name in by_name):
        others = [x for place, x in enumerate(one.levels or ()) if place != one.reference]
        names += (
            [f"{one.name}[T.{x}]" for x in others] if others and not one.is_binary else [one.name]
        )
    if fit.family.outcomes is not None:
        names = [f"{outcome}:{name}" for outcome in fit.family.outcomes for name in names]
    table = pd.DataFrame(wald.columns(values, errors, dfs, level), names)
    return trimmed(fit, table.rename(columns={"estimate": "effect"}))


def ordinary(fit: Fitted, known: Mapping[str, Input]) -> list[str]:
    """The variables that are more than the grouping of an absorbed or a random term."""
    if not isinstance(model := fit.model, FormulaModel):
        return list(known)
    terms = [*model.encoder.terms, *model.part_terms]
    used = {atom for term in terms for atom in term.atoms[bool(term.effects) :]}
    names = {*model.columns(used), *(atom.name for atom in used)}
    return [name for name in known if name in names]


def trimmed(fit: Fitted, table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that this kind of fit cannot honestly fill."""
    absent = [] if fit.has_errors else ["se", "lower", "upper"]
    try:
        fit.require_likelihood("tests")
    except (TypeError, ValueError):
        absent += ["statistic", "pvalue"]
    return table.drop(columns=absent, errors="ignore")


def _marginal(
    averages: Averages, chosen: list[Input], known: Mapping[str, Input]
) -> Iterator[tuple[list[str], Estimates]]:
    """Slopes and contrasts, with the variables that they belong to."""
    model, linear = averages.fit.model, {}
    is_straight = averages.mean.family.link_name == "identity"  # so a difference is the slope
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
            is_binary = not is_straight and averages.indicators[column]
        if column is not None and (is_straight or not is_binary):
            linear[one.name] = column
        elif one.levels or is_binary:
            means = _means(averages, {one.name: (one, np.arange(len(one.levels or (0, 1))))})
            yield [one.name], means.against(one.reference)
        elif reach.sloping(one.name, steps):
            yield [one.name], averages.slope(one, reach, steps)
    if linear:
        yield list(linear), averages.linear_slopes(np.array(list(linear.values())))


def _means(averages: Averages, held: Mapping[str, tuple[Input, Array]]) -> Estimates:
    """The average mean at each of the first input's values. The others have one value each."""
    model = averages.fit.model
    moved = [one for one, _ in held.values()]
    values = np.broadcast_arrays(*(values for _, values in held.values()))
    if not isinstance(model, FormulaModel):
        columns = np.array([model.terms[one.name].start for one in moved])
        grid = np.stack(values, axis=1, dtype=float)[:, columns.argsort()]
        return averages.shifted(np.sort(columns), Dense(grid, False))
    reach = Reach(model, moved)
    if reach.is_additive and not averages.fit.family.is_composite:
        table = changed(Table({}, range(len(values[0]))), zip(moved, values, strict=True))
        return averages.shifted(reach.columns, reach.design(table))
    settings = [list(zip(moved, row, strict=True)) for row in zip(*values, strict=True)]
    return averages.set_to(reach, settings)


def _with_errors(averages: Averages, estimates: Estimates, names: list[str]) -> Array:
    """The values, their errors and their degrees of freedom."""
    undetermined = averages.undetermined(estimates)
    if undetermined.any():
        if len(names) > 1:
            names = [names[row] for row in np.flatnonzero(undetermined.any(axis=1))]
        warn(RankWarning(
            f"Effects of {listing(map(repr, names))} need a coefficient that is aliased, since the "
            "data has no rows like those that they compare. They are NaN."
        ))  # fmt: skip
    values = np.where(undetermined, np.nan, estimates.values)
    errors = np.where(np.isnan(values), np.nan, standard_errors(averages.fit, estimates))
    return np.stack([values, errors, degrees_of_freedom(averages.fit, estimates)])


def effect(
    fit: Fitted,
    name: str,
    at: Any,
    given: Mapping[str, Any] | None,
    level: float,
    random: str = "fitted",
) -> pd.DataFrame:
    wald.critical_value(level, fit.df)
    if isinstance(at, Mapping) or not isinstance(given, Mapping | None):
        raise TypeError(
            "`at` lists values of the variable itself, and `given` holds others at one value each, "
            "as in effect('age', at=[30, 60], given={'sex': 'f'})."
        )
    with computing():
        averages, known = averages_of(fit), variables(fit)
        variable = find(fit, known, name)
        values = _grid(averages, variable) if at is None else variable.coded(at)
        if not len(values):
            raise ValueError("`at` needs at least one value.")
        held = {variable.name: (variable, values)}
        if isinstance(model := fit.model, FormulaModel):
            offsets = [model.roles[role] for role in ("offset", "exposure") if role in model.roles]
            known = {x: Input(x, x) for x in [*offsets, *model.columns(model.offsets)]} | known
        for key, value in (given or {}).items():
            if (other := find(fit, known, key)).name in held or np.ndim(value):
                raise ValueError(
                    f"`given` takes one value each for other variables, unlike {key!r}."
                )
            held[other.name] = other, other.coded(value)

        def at_values(own: Averages) -> Array:
            return _with_errors(own, _means(own, held), [name])

        both = (
            at_values(averages) if random == "fitted" else over_population(fit, random, at_values)
        )
        means, errors, dfs = both.swapaxes(1, 2)
        if fit.unsupported.any():  # a mean, unlike a difference, rests on every coefficient
            errors = np.full_like(errors, np.nan)
        lower, upper = _limits(fit, means, wald.critical_value(level, dfs) * errors)
    columns = {"mean": means, "se": errors, "lower": lower, "upper": upper}
    index = stacked(fit.family.outcomes, pd.Index(variable.labels(values), name=variable.name))
    return trimmed(fit, pd.DataFrame({key: v.ravel() for key, v in columns.items()}, index))


def stacked(outcomes: Sequence[Level] | None, index: pd.Index) -> pd.Index:
    """The index once for each outcome, in an order that pandas can look up without sorting."""
    if outcomes is None:
        return index
    inner, labels = index.factorize()
    codes = [np.repeat(range(len(outcomes)), len(index)), np.tile(inner, len(outcomes))]
    return pd.MultiIndex([list(outcomes), labels], codes, names=["outcome", index.name])


def _grid(averages: Averages, variable: Input) -> Array:
    if variable.levels:
        return np.arange(len(variable.levels))
    if variable.is_binary:
        return np.array([0.0, 1.0])
    if isinstance(averages.fit.model, FormulaModel):
        return np.linspace(*averages.span(variable), _POINTS)
    unit = np.zeros((1, averages.mean.layout.p))
    unit[0, averages.fit.model.terms[variable.name].start] = 1
    ends = averages.rows.gather(lambda block: np.quantile(block.X.times(unit), [0, 1]))
    return np.linspace(np.min(ends), np.max(ends), _POINTS)


def _limits(fit: Fitted, means: Array, margins: Array) -> Array:
    """Symmetric on the scale of the link, if that keeps them within the range of the mean."""
    family, signs = fit.family, np.array([-1, 1])[:, None, None]
    if family.is_composite:
        return delta.limits(means, margins, delta.scale_for(family.means))
    if family.mean_link and family.link_name in ("log", "logit", "probit", "cloglog"):
        link = family.mean_link
    elif family.outcomes and family.means == (0, 1):
        link = LINKS["logit"]
    else:
        return np.asarray(np.clip(means + signs * margins, *family.means))
    eta = link.predictor(means.ravel())
    spread = margins / link.mean_jet(eta).first.reshape(means.shape)
    return link.mean((eta.reshape(means.shape) + signs * spread).ravel()).reshape(2, *means.shape)
