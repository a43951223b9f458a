"""The plots of random effects and of smooths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.formula.smooths import Smooth
from cumulant.inference.curves import curve_table, find_curve
from cumulant.inference.effects.observed import label
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.variances import groupings
from cumulant.model.by_formula import FormulaModel
from cumulant.present import marks
from cumulant.present.canvas import axes
from cumulant.present.marks import GUIDE, MOST_LABELS, MOST_POINTS, footnote, short, titled
from cumulant.support.errors import unknown
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_FAR = 0.1  # a surface is blank beyond this distance from any row, as a share of its side


def caterpillar(
    fit: Fitted, group: str | None, effect: str | None, level: float, ax: Axes | None
) -> Axes:
    if not (every := groupings(fit)):
        raise ValueError("This model has no random effects, such as (1 | g), to plot.")
    if (group := group or next(iter(every))) not in every:
        raise ValueError(unknown("grouping", group, every))
    own = every[group]
    if (effect := effect or own.names[0]) not in own.names:
        raise ValueError(unknown("random effect", effect, own.names))
    values, sds = (each[own.names.index(effect)] for each in (own.effects(), own.conditional_sds()))
    order, names = np.argsort(values, kind="stable"), own.terms[0].group.level_names
    places = marks.thinned(len(order))
    order, is_named = order[places], len(names) <= MOST_LABELS
    ax = axes(ax, (6.4, max(2.4, 1 + 0.2 * len(names)) if is_named else 4.2))
    margin = wald.critical_value(level, np.inf) * sds[order]
    style: dict[str, Any] = {"linewidth": 1.4} if is_named else {"linewidth": 0.6, "alpha": 0.3}
    ax.hlines(places + 1, values[order] - margin, values[order] + margin, color="C0", **style)
    ax.plot(values[order], places + 1, "o", color="C0", markersize=5 if is_named else 1.5)
    ax.axvline(0, **GUIDE)
    if is_named:
        ax.set_yticks(places + 1, [short(names[j]) for j in order])
    footnote(
        ax, f"{len(order):,} of {len(names):,} levels, at even ranks" * (len(order) < len(names))
    )
    name = "intercept" if effect == "Intercept" else effect
    what = f"Random {name}, with its {100 * level:g}% interval"
    return titled(ax, what, group if is_named else f"Rank of {group}")


def curve(
    fit: Fitted, name: str, reference: Any, exponentiate: bool, level: float, ax: Axes | None
) -> Axes:
    smooth, own = find_curve(fit, name)
    if len(smooth.atoms) > 2:
        raise ValueError(f"{own.name} has three variables. Use plot.effect, with `by` and `given`.")
    table = curve_table(fit, name, None, reference, exponentiate, level)
    what = ratio_name(fit).capitalize() if exponentiate else own.name
    if exponentiate and smooth.by:
        footnote(ax := axes(ax), short(own.name, 60))
    if reference is not None:
        what += f" against {', '.join(map(label, np.ravel(np.array(reference, dtype=object))))}"
    points, ax = _points(fit, smooth, smooth.curves.index(own) if smooth.by else 0), axes(ax)
    if table.index.get_level_values(0).dtype.kind == "M":
        ax.tick_params("x", labelrotation=30)
    if len(smooth.atoms) == 2:
        return _surface(ax, smooth, table["estimate"], points, what, exponentiate)
    if exponentiate:
        marks.log_scale(ax, "y")
    ax.fill_between(table.index, table["lower"], table["upper"], color="C0", alpha=0.2, linewidth=0)
    ax.plot(table.index, table["estimate"], color="C0")
    ax.axhline(float(exponentiate), **GUIDE)
    rug: dict[str, Any] = {"color": "0.2", "alpha": 0.4, "transform": ax.get_xaxis_transform()}
    ax.plot(points[0], np.full(points.shape[1], 0.015), "|", markeredgewidth=0.6, **rug)
    return titled(ax, smooth.atoms[0].name, what)


def _points(fit: Fitted, smooth: Smooth, level: int) -> Array:
    """Some of the curve's own rows, evenly spread, or none for a saved model."""
    if not isinstance(fit.measures, Measures) or not isinstance(model := fit.model, FormulaModel):
        return np.empty((len(smooth.atoms), 0))
    evaluator, by = model.encoder.evaluator, smooth.by

    def some(table: Any) -> Array:
        if by and by.levels:
            factor, places = by.codes(evaluator, table)
            table = table.take(places[factor.codes] == level)
        table = table.take(slice(0, None, len(table) // MOST_POINTS + 1))
        return np.array([evaluator.finite(atom.node, table) for atom in smooth.atoms])

    points = np.hstack(fit.rows().training.tables.gather(some))
    return points[:, :: points.shape[1] // MOST_POINTS + 1]


def _surface(
    ax: Axes, smooth: Smooth, values: pd.Series, points: Array, what: str, is_ratio: bool
) -> Axes:
    from matplotlib.ticker import FuncFormatter
    from scipy.spatial import KDTree

    heights, bounds = values.to_numpy(), np.array(smooth.state["bounds"])
    side = round(len(heights) ** 0.5)
    grid = np.array(np.meshgrid(*[np.linspace(a, b, side) for a, b in bounds], indexing="ij"))
    if points.size:
        gaps = KDTree(points.T / np.ptp(bounds, axis=1)).query(
            grid.reshape(2, -1).T / np.ptp(bounds, axis=1)
        )[0]
        heights = np.where(gaps > _FAR, np.nan, heights)
    heights = (np.log(heights) if is_ratio else heights).reshape(side, side)
    most = np.nanmax(np.abs(heights)) or 1.0
    sides = (np.reshape(values.index.get_level_values(j).to_numpy(), (side, side)) for j in (0, 1))
    filled = ax.contourf(*sides, heights, 12, cmap="RdBu_r", vmin=-most, vmax=most)
    ax.plot(*points, ".", color="0.15", markersize=2, alpha=0.5, markeredgewidth=0)
    ticks = (lambda value, _: f"{np.exp(value):.3g}") if is_ratio else None
    bar = ax.figure.colorbar(filled, ax=ax, format=ticks and FuncFormatter(ticks))
    bar.set_label(short(what, 60), parse_math=False)
    return titled(ax, *(atom.name for atom in smooth.atoms))  # type: ignore[arg-type]
