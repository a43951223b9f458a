"""Predictions against what happened, drawn from the tables of the same names."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from cumulant.fitting.fitted import Fitted
from cumulant.fitting.scoring import binned
from cumulant.inference.validation.scores import scored
from cumulant.present import marks
from cumulant.present.axis_names import mean_name
from cumulant.present.canvas import axes
from cumulant.present.marks import GUIDE, MOST_LABELS, footnote, titled
from cumulant.solvers.driver import require_count
from cumulant.support.errors import counted

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _by_outcome(table: pd.DataFrame) -> dict[Any, pd.DataFrame]:
    if table.index.nlevels == 1:
        return {None: table}
    return {name: table.loc[name] for name in table.index.unique(0)}


def _say_unscored(ax: Axes, table: pd.DataFrame) -> None:
    if count := table.attrs["unscored"]:
        footnote(ax, ax.get_title("right"), f"{counted(count, 'row')} could not be scored")


def compared(table: pd.DataFrame, x: str, y: str, volume: str | None, ax: Axes | None) -> Axes:
    """The actual rates with their limits, and the expected ones, above any bars of `volume`."""
    tables, ax, legend = _by_outcome(table), axes(ax), list[tuple[Any, object]]()
    first = next(iter(tables.values()))
    places = marks.level_axis(ax, first.index, first["expected_rate"].to_numpy())
    dashes: dict[str, Any] = {"linestyle": "", "marker": "_", "ms": 16, "mew": 2}
    style = dashes if table.attrs.get("is_factor") and len(first) <= MOST_LABELS else {}
    for j, (name, own) in enumerate(tables.items()):
        at = places if len(own) == len(places) else np.arange(len(own))
        at = at + marks.aside(j, len(tables))
        limits = own[["lower", "upper"]].to_numpy().T * own["expected_rate"].to_numpy()
        dots = marks.whiskers(ax, at, own["actual_rate"], limits, f"C{j}")
        expected = own["expected_rate"].to_numpy()[np.argsort(at)]
        (line,) = ax.plot(np.sort(at), expected, color="C1" if name is None else f"C{j}", **style)
        legend += [(dots, "Actual"), (line, "Expected")] if name is None else [(dots, name)]
    legend += [] if None in tables else [(line, "Lines: expected")]
    if volume:
        legend.append((marks.volume(ax, places, first["exposure"].to_numpy()), volume))
    _say_unscored(ax, table)
    return titled(ax, x, y, legend, above=True)


def double_lift(table: pd.DataFrame, y: str, ax: Axes | None) -> Axes:
    ax = axes(ax)
    places = marks.level_axis(ax, [f"{x:.2f}" for x in table["ratio"]], table.index.to_numpy())
    ax.tick_params("x", labelsize="small")
    legend = [(ax.plot(places, table["actual_rate"], "o", color="C0")[0], "Actual")]
    legend += [(ax.plot(places, table["a_rate"], color="C1")[0], "This model")]
    legend += [(ax.plot(places, table["b_rate"], "--", color="C2")[0], "The other")]
    _say_unscored(ax, table)
    return titled(ax, "This model's prediction over the other's", y, legend, above=True)


def curves(table: pd.DataFrame, x: tuple[str, str], y: tuple[str, str], ax: Axes | None) -> Axes:
    """One share against another, each given as its column and its label, beside chance."""
    ax, legend = axes(ax, (4.8, 4.6)), []
    for j, (name, own) in enumerate(_by_outcome(table).items()):
        shown = own.iloc[marks.thinned(len(own))]
        (line,) = ax.plot(shown[x[0]], shown[y[0]], color=f"C{j}")
        legend += [] if name is None else [(line, name)]
        ax.plot([0, 1], [own[y[0]].iloc[-1]] * 2 if y[0] == "precision" else [0, 1], **GUIDE)
    ax.set(xlim=(0, 1), ylim=(0, 1.02))
    _say_unscored(ax, table)
    return titled(ax, x[1], y[1], legend)


def calibration(fit: Fitted, data: Any, bins: int, where: str | None, ax: Axes | None) -> Axes:
    require_count("bins", bins, 1)
    found, names = scored(fit, data, where).uncensored().outcomes, fit.family.outcomes
    ax, lines = axes(ax), []
    for j in range(len(found.actual)):
        size, actual, expected, _ = binned(found.ranked(j), bins)
        lines += ax.plot(expected / size, actual / size, "o-", markersize=5, linewidth=1)
    ax.axline((float(expected[0] / size[0]),) * 2, slope=1, **GUIDE)
    what = mean_name(fit, found.has_exposure)
    what = what[0].lower() + what[1:]
    legend = list(zip(lines, names, strict=True)) if names else []
    return titled(ax, f"Predicted {what}", f"Actual {what}", legend)
