"""The plots of residuals and of influence."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from cumulant.data.identity import positions
from cumulant.fitting.fitted import Fitted
from cumulant.inference.diagnostics.influence import influence as influence_table
from cumulant.inference.diagnostics.residuals import quantile_residuals
from cumulant.inference.diagnostics.residuals import residuals as residuals_of
from cumulant.inference.effects import observed
from cumulant.inference.prediction import fitted_values
from cumulant.present import marks
from cumulant.present.canvas import axes
from cumulant.present.marks import GUIDE, MOST_POINTS, footnote, short, titled
from cumulant.support.errors import counted
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def residuals(fit: Fitted, kind: str | None, ax: Axes | None) -> Axes:
    family, is_default = fit.family, kind is None
    if kind is None:
        has_quantiles = family.has_density and (family.has_deviance or family.is_composite)
        kind = "response" if family.outcomes else "quantile" if has_quantiles else "pearson"
    values, rows = _by_observation(fit, kind)
    if is_default and kind == "quantile" and family.has_deviance and np.isinf(values).any():
        # The rows that fit worst are too far in a tail for a quantile, and must not be hidden.
        values, rows = _by_observation(fit, kind := "deviance")
    fitted = np.asarray(fitted_values(fit))[rows]
    if np.shape(values) != np.shape(fitted):
        raise ValueError(
            f"The {kind} residuals do not pair with the {family.name} family's fitted values. "
            "Use kind='response'."
        )
    x, y = (np.asarray(v).reshape(len(v), -1).T for v in (fitted, values))
    shown = np.isfinite(x) & np.isfinite(y)
    ax, legend = axes(ax), []
    if family.link_name == "log" and x[shown].min(initial=1) > 0:
        marks.log_scale(ax, "x")
    for j, outcome in enumerate(family.outcomes or [None]):
        if shown[j].any():
            pair = x[j, shown[j]], y[j, shown[j]]
            marks.cloud(ax, *pair, f"C{j}")
            line = marks.trend(ax, *pair, "C1" if outcome is None else f"C{j}")
            legend += [] if outcome is None else [(line, outcome)]
    ax.axhline(0, **GUIDE)
    footnote(ax, _not_finite(shown.all(axis=0)))
    return titled(ax, "Fitted value", f"{kind.capitalize()} residual", legend)


def quantiles(fit: Fitted, ax: Axes | None) -> Axes:
    values = _by_observation(fit, "quantile")[0]
    ordered = np.sort(values[~np.isnan(values)])  # an infinite one is not drawn, but has its rank
    n, ranks = len(ordered), np.arange(len(ordered))
    if n > MOST_POINTS:  # evenly spaced along the line, which keeps every point of the tails
        lowest = special.ndtri(0.5 / n)
        shares = special.ndtr(np.linspace(lowest, -lowest, MOST_POINTS))
        ranks = np.unique((n * shares).astype(int))
        if 0 < len(finite := np.flatnonzero(np.isfinite(ordered))) < n:
            ranks = np.union1d(ranks, finite[marks.thinned(len(finite))])
    normal = special.ndtri((ranks + 0.5) / n)
    # The band is pointwise: a uniform order statistic has a beta distribution.
    band = (special.ndtri(special.betaincinv(ranks + 1, n - ranks, p)) for p in (0.025, 0.975))
    ax = axes(ax)
    ax.fill_between(normal, *band, color="0.88", linewidth=0, rasterized=True)
    ax.axline((0, 0), slope=1, **GUIDE)
    ax.plot(normal, ordered[ranks], ".", color="C0", markersize=4)
    footnote(ax, _not_finite(np.isfinite(values)))
    return titled(ax, "Normal quantile", "Quantile residual")


def influence(fit: Fitted, name_rows: bool, ax: Axes | None) -> Axes:
    table = influence_table(fit)[["leverage", "cooks"]]
    if not name_rows:
        table.index = positions(fit.rows().training.tables) + 1
    shown = np.isfinite(table.to_numpy()).all(axis=1)
    table, ax = table[shown], axes(ax)
    marks.cloud(ax, *table.to_numpy().T)
    for turn, (row, point) in enumerate(table.nlargest(3, "cooks").iterrows()):
        ax.plot(*point, "o", color="C1", markersize=5)
        side, shift = ("right", -5) if turn % 2 == 0 else ("left", 5)
        text: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small"}
        label = short(row if name_rows else f"row {row}", 16)
        ax.annotate(label, tuple(point), (shift, 3 - 6 * turn), ha=side, **text)
    ax.margins(0.1)
    footnote(ax, _not_finite(shown))
    return titled(ax, "Leverage", "Cook's distance")


def _by_observation(fit: Fitted, kind: str) -> tuple[Array, Array]:
    """A residual for each observation, even where a row stands for several, and its row."""
    rows = observed.written_out(fit.rows().training)
    if kind == "quantile":
        return np.asarray(quantile_residuals(fit, 0, rows)), rows
    return np.asarray(residuals_of(fit, kind, 0))[rows], rows


def _not_finite(shown: Array) -> str:
    return "" if shown.all() else f"{counted((~shown).sum(), 'row')} not finite, not shown"
