"""The pictures of solvers at work."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cumulant.present.canvas import axes, literal
from cumulant.present.marks import footnote
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

_FLOOR = 1e-10  # the optimum itself is known no better
_MOST_MARKERS, _MOST_TANGENTS, _MOST_LABELS = 40, 12, 4
_WIDEST_VIEW = 25  # times the length of the first step
_MARKERS = "osD^v<>PX*"


def distances(curves: Mapping[str, tuple[Array, Array]], against: str, given: Axes | None) -> Axes:
    ax = axes(given)
    lines = [_line(ax, i, x, np.maximum(y, _FLOOR)) for i, (x, y) in enumerate(curves.values())]
    if against == "iterations":  # these start at zero
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(0, 1.3 * max(1, *(x[-1] for x, _ in curves.values())))
    else:
        ax.set_xscale("log")
    ax.set(yscale="log", xlabel=against, ylabel="distance from the optimum (standard errors)")
    labels = map(literal, curves)
    ax.legend(lines, labels, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def paths(
    routes: Mapping[str, Array],
    rings: Array,
    heights: Array,
    optimum: Array,
    names: Sequence[str],
    given: Axes | None,
) -> Axes:
    """`heights` are the likelihood's fall at the points `rings`, as a number of standard errors."""
    ax = axes(given)
    from matplotlib.ticker import MaxNLocator

    lines = [_line(ax, i, *route.T) for i, route in enumerate(routes.values())]
    ax.plot(*optimum, "k*", markersize=11, zorder=3)
    ax.update_datalim(rings[len(rings) // 2])
    ax.margins(0.15)
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    outer = heights[:-2][np.isfinite(heights[:-2])][-heights.shape[1] :]
    levels = MaxNLocator(14).tick_values(0, float(np.median(outer)))[1:]
    ax.contour(*rings.transpose(2, 0, 1), heights, levels, colors="0.75", linewidths=0.7, zorder=1)
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    ax.legend(lines, map(literal, routes), fontsize="small")
    return ax


def tangents(
    function: Callable[[float], float], xs: Array, slopes: Array, label: str, given: Axes | None
) -> Axes:
    """The function whose zero was sought, and its tangent from each iterate down to the axis."""
    ax = axes(given)
    xs = _in_view(ax, xs[: _MOST_TANGENTS + 1])
    margin = 0.15 * (np.ptp(xs) or max(abs(xs[0]), 1.0))
    grid = np.linspace(xs.min() - margin, xs.max() + margin, 300)
    ys = np.array([function(x) for x in xs])
    ax.axhline(0, color="0.6", linewidth=0.8)
    ax.plot(grid, [function(x) for x in grid], color="C0")
    ax.set(xlim=(grid[0], grid[-1]), xlabel="x", ylabel=label)
    ax.margins(y=0.1)  # room for the labels
    ax.set_ylim(ax.get_ylim())
    for x, y, slope in zip(xs, ys, slopes, strict=False):
        ends = ([x, x - y / slope], [y, 0]) if slope else (grid[[0, -1]], [y, y])
        ax.plot(*ends, color="C1", linewidth=1)
    ax.vlines(xs, 0, ys, colors="0.5", linestyles="dotted", linewidth=1)
    ax.plot(xs, ys, "o", color="C1", markersize=4)
    for i, x in enumerate(xs[:_MOST_LABELS]):
        if (np.abs(xs[:i] - x) > margin / 4).all():
            below = -13 if ys[i] > 0 else 6
            ax.annotate(f"$x_{i}$", (x, 0), (-4, below), textcoords="offset points")
    return ax


def contours(function: Callable[[Array], float], xs: Array, given: Axes | None) -> Axes:
    """The iterates in a plane. Each contour has as much of the picture below it as the last, plus
    an equal share, so that a narrow ridge shows too."""
    ax = axes(given)
    xs = _in_view(ax, xs)
    margins = 0.2 * np.where(np.ptp(xs, axis=0), np.ptp(xs, axis=0), 1)
    sides = np.linspace(xs.min(axis=0) - margins, xs.max(axis=0) + margins, 80).T
    heights = np.array([[function(np.array([a, b])) for a in sides[0]] for b in sides[1]])
    levels = np.unique(np.quantile(heights[np.isfinite(heights)], np.linspace(0.05, 0.97, 12)))
    ax.contour(*sides, heights, levels, colors="0.75", linewidths=0.7, linestyles="solid")
    ax.plot(*xs.T, "o-", color="C1", markersize=4, linewidth=1)
    for label, x in ("start", xs[0]), (f"step {len(xs) - 1}", xs[-1]):
        ax.annotate(label, (x[0], x[1]), (5, 5), textcoords="offset points")
    ax.set(xlabel="x0", ylabel="x1")
    return ax


def _in_view(ax: Axes, xs: Array) -> Array:
    """The iterates up to any that lies so far out that the first step would be lost beside it."""
    reaches = np.abs(xs - xs[0]).reshape(len(xs), -1).max(axis=1)
    is_far = reaches > _WIDEST_VIEW * reaches[:2].max()
    if not is_far.any():
        return xs
    footnote(ax, f"Step {is_far.argmax()} is off the scale")
    return xs[: is_far.argmax()]


def _line(ax: Axes, index: int, x: Array, y: Array) -> Line2D:
    marker = _MARKERS[index % len(_MARKERS)] if len(x) <= _MOST_MARKERS else ""
    style = "--" if index % 2 else "-"  # so that twins, as newton and irls may be, both show
    return ax.plot(x, y, style, marker=marker, markersize=4, markerfacecolor="none", lw=1.2)[0]
