"""The plots of coefficients, and of the effects of variables on the mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cumulant.fitting.fitted import Fitted
from cumulant.inference.effects import observed
from cumulant.inference.effects.margins import find, variables
from cumulant.inference.effects.means import Question
from cumulant.inference.effects.means import effect as effect_table
from cumulant.inference.effects.relativities import relativities as relativities_table
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.prediction import likeliest
from cumulant.inference.tests.limits import centres, confint
from cumulant.inference.validation.scores import scored
from cumulant.present import marks
from cumulant.present.axis_names import mean_name, ratios_name, volume_name
from cumulant.present.canvas import axes
from cumulant.present.marks import GUIDE, MOST_LABELS, MOST_POINTS, footnote, short, titled
from cumulant.support.errors import unknown

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_LINES = 10
_GRID = 150  # points along each side of the plane of a boundary


def coefficients(
    fit: Fitted, names: Sequence[str] | None, exponentiate: bool, level: float, ax: Axes | None
) -> Axes:
    label = ratios_name(fit).capitalize() if exponentiate else "Coefficient"
    table = pd.DataFrame({"estimate": centres(fit)}, fit.parameters.names)
    if fit.has_errors:
        table[["lower", "upper"]] = confint(fit, level).to_numpy()
    if names is not None:
        table = named_rows(table, names)
    elif fit.model.intercept and not fit.family.has_thresholds:
        slopes = ~table.index.isin(fit.parameters.intercepts)
        table = table[slopes] if slopes.any() else table
    total, finite = len(table), np.isfinite(table["estimate"])
    table = table[finite]
    if names is None and len(table) > MOST_LABELS:
        width = table["upper"] - table["lower"] if fit.has_errors else 1
        size = table["estimate"].abs() / width
        table = table.iloc[np.sort(np.argsort(-size.to_numpy(), kind="stable")[:MOST_LABELS])]
    if not len(table):
        raise ValueError("There is no finite coefficient to plot.")
    ax = axes(ax, (6.4, max(2.4, 1 + 0.22 * len(table))))
    places = np.arange(len(table))
    if exponentiate:
        table = np.exp(table.clip(-200, 200))
        marks.log_scale(ax, "x")
    if fit.has_errors:
        ax.hlines(places, table["lower"], table["upper"], color="C0", linewidth=1.4)
    ax.plot(table["estimate"], places, "o", color="C0", markersize=5)
    ax.axvline(float(exponentiate), **GUIDE)
    ax.set_yticks(places, [short(fit.model.shortened(name)) for name in table.index])
    ax.set_ylim(len(table) - 0.4, -0.6)
    rule = "furthest from none, in standard errors" if fit.has_errors else "largest"
    footnote(
        ax,
        f"the {len(table)} of {total:,} {rule}" * bool(len(table) < finite.sum()),
        f"{total - finite.sum():,} aliased or infinite, not shown" * (not finite.all()),
    )
    return titled(ax, label + f", with its {100 * level:g}% interval" * fit.has_errors, "")


def effect(
    fit: Fitted,
    variable: str,
    by: str | None,
    at: Any,
    given: Mapping[str, Any] | None,
    level: float,
    random: str,
    ax: Axes | None,
) -> Axes:
    known = variables(fit)
    focal, settings = find(fit, known, variable), {"": dict(given or {})}
    if by is not None:
        other = find(fit, known, by)
        if other.name == focal.name:
            raise ValueError(f"`by` takes a variable other than {variable!r}.")
        if by in settings[""]:
            raise ValueError(f"{by!r} is in both `by` and `given`. Choose one.")
        counts, shares = observed.frequencies(fit.rows().training), [0.25, 0.5, 0.75]
        values = other.levels or ([0, 1] if other.is_binary else [])
        values = values or observed.quantiles(values_of(fit, by), counts, shares).unique()
        settings = {f"{by} = {observed.label(v)}": {**settings[""], by: v} for v in values}
    outcomes = fit.family.outcomes
    if by is not None and len(settings) * len(outcomes or [0]) > _MOST_LINES:
        raise ValueError(f"`by` would draw too many lines. Choose with given={{{by!r}: ...}}.")
    tables = {}
    for name, setting in settings.items():
        table = effect_table(fit, Question([variable], at, setting), level, random)
        for outcome in outcomes or [None]:
            key = name if outcome is None else f"{outcome}{', ' * bool(name)}{name}"
            tables[key] = table if outcome is None else table.loc[outcome]
    ax, handles = lines(ax, list(tables.values()), "mean", bool(focal.levels))
    legend = list(zip(handles, tables, strict=True)) if len(tables) > 1 else []
    if any("lower" in own and own["lower"].isna().all() for own in tables.values()):
        footnote(ax, ax.get_title("right"), "no intervals: the means have no standard errors")
    elif fit.model.grouped("random") and random == "fitted":
        footnote(ax, ax.get_title("right"), "intervals are for the groups in the data")
    is_rate = (given or {}).get(fit.model.roles.get("exposure", "")) == 1
    return titled(ax, fit.model.shortened(focal.name), mean_name(fit, is_rate), legend)


def relativities(fit: Fitted, factor: str, level: float, ax: Axes | None) -> Axes:
    table, names = relativities_table(fit, factor, level), fit.family.predictors
    tables = [table] if names is None else [table.loc[name] for name in names]
    tables = [t.assign(relativity=t["relativity"].replace([0, np.inf], np.nan)) for t in tables]
    marks.log_scale(ax := axes(ax), "y")
    first = len(fit.family.outcomes or names) - len(names) if names else 0
    ax, handles = lines(ax, tables, "relativity", True, first)
    ax.axhline(1, **GUIDE)
    legend = list(zip(handles, names, strict=True)) if names else []
    if "exposure" in table:
        places = marks.level_axis(ax, tables[0].index, tables[0]["relativity"].to_numpy())
        bars = marks.volume(ax, places, tables[0]["exposure"].to_numpy())
        legend.append((bars, volume_name(fit)))
    label = ratio_name(fit).capitalize()
    return titled(ax, fit.model.shortened(tables[0].index.name), label, legend, above=True)


def boundary(fit: Fitted, x: str, y: str, given: Mapping[str, Any] | None, ax: Axes | None) -> Axes:
    family, known = fit.family, variables(fit)
    if family.response not in ("binary", "classes", "ordered") or family.is_composite:
        raise ValueError(f"The {family.name} family has no classes to draw a boundary between.")
    pair = [find(fit, known, name) for name in (x, y)]
    if x == y or any(one.levels or one.is_date for one in pair):
        raise ValueError("A boundary needs two different numeric variables. Try `effect`.")
    points = np.array([values_of(fit, name) for name in (x, y)], dtype=float)
    across, up = np.meshgrid(*(np.linspace(v.min(), v.max(), _GRID) for v in points))
    means = observed.over_plane(fit, {x: across.ravel(), y: up.ravel()}, given or {})
    means = np.vstack([1 - means, means]) if len(means) == 1 else means
    found = scored(fit).outcomes
    rows = np.random.default_rng(0).permutation(np.flatnonzero(found.weights))[:MOST_POINTS]
    classes, ax, legend = likeliest(found.actual[:, rows])[0], axes(ax), []
    for j, name in enumerate(family.labels or (0, 1)):
        lead = (means[j] - np.delete(means, j, axis=0).max(axis=0)).reshape(across.shape)
        if (lead > 0).any():
            ax.contourf(across, up, lead, [0, 2], colors=[f"C{j}"], alpha=0.18)
            if (lead < 0).any():
                ax.contour(across, up, lead, [0], colors="0.25", linewidths=1)
        own = points[:, rows[classes == j]]
        legend.append((ax.plot(*own, ".", color=f"C{j}", markersize=5, mew=0)[0], name))
    ax.use_sticky_edges = False
    ax.margins(0.02)
    footnote(ax, f"{len(rows):,} of {points.shape[1]:,} rows" * (len(rows) < points.shape[1]))
    return titled(ax, x, y, legend, above=True)


def values_of(fit: Fitted, name: str) -> pd.Series:
    return observed.column(fit.model, fit.rows().training, name)


def lines(
    ax: Axes | None, tables: list[pd.DataFrame], value: str, is_factor: bool, first: int = 0
) -> tuple[Axes, list[Any]]:
    """Each table's values along its index, with their limits, in colours from the `first`."""
    ax, handles = axes(ax), []
    if is_factor:
        places = marks.level_axis(ax, tables[0].index, tables[0][value].to_numpy())
    for j, table in enumerate(tables):
        table = table if is_factor else table.sort_index()
        limits = table[["lower", "upper"]].to_numpy().T if "lower" in table else None
        if is_factor:
            at = places + marks.aside(j, len(tables))
            handles.append(marks.whiskers(ax, at, table[value], limits, f"C{first + j}"))
            continue
        style = "-" if len(table) > 10 else "o-"
        handles += ax.plot(table.index, table[value], style, color=f"C{first + j}")
        if limits is not None:
            ax.fill_between(table.index, *limits, color=f"C{first + j}", alpha=0.2, linewidth=0)
    if tables[0].index.dtype.kind == "M":
        ax.tick_params("x", labelrotation=30)
    return ax, handles


def named_rows(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in table.index:
            raise ValueError(unknown("coefficient", name, table.index))
    return table.loc[names]
