"""The marks that plots are made of. They take arrays, and stay legible however long those are."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.present.canvas import literal
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 2000
MOST_LABELS = 40
GUIDE: dict[str, Any] = {"color": "0.55", "linewidth": 0.8, "linestyle": "--", "zorder": 1}
_CELLS = 120  # across a plot of too many rows to draw singly
_FACTOR_OPTIONS = re.compile(r"\bC\(([^,()]+),.*?\)\[")  # as in C(g, reference='b')[T.a]


def short(name: object, most: int = 36) -> str:
    """A name that leaves room for the plot. Both ends stay, since either may tell it apart."""
    text = str(name)
    if len(text) > most:
        text = _FACTOR_OPTIONS.sub(r"C(\1)[", text)
    return literal(text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}")


def titled(
    ax: Axes, x: str, y: str, legend: Sequence[tuple[Any, object]] = (), above: bool = False
) -> Axes:
    """`legend` pairs marks with names, since matplotlib skips labels that start with "_".

    It goes above the plot if it is long, or if `above` says that no corner is empty.
    """
    ax.set_xlabel(short(x, 70))
    ax.set_ylabel(short(y, 48))
    if legend:
        handles, names = [mark for mark, _ in legend], [short(name) for _, name in legend]
        place: dict[str, Any] = {}
        if above or len(names) > 4:
            place = {"loc": "lower left", "frameon": False, "borderaxespad": 0}
            is_taken = ax.get_title("right") or _has_multiplier(ax)
            place["bbox_to_anchor"] = 0, 1.07 if is_taken else 1
            place["ncols"] = max(1, 66 // (8 + max(map(len, names))))
        ax.legend(handles, names, fontsize="small", **place)
    return ax


def _has_multiplier(ax: Axes) -> bool:
    """Whether the y axis has a factor above it, such as 1e8."""
    formatter = ax.yaxis.get_major_formatter()
    formatter.format_ticks(list(ax.get_yticks()))
    return bool(formatter.get_offset())


def footnote(ax: Axes, *remarks: str) -> None:
    """What the plot leaves out."""
    if text := "; ".join(filter(None, remarks)):
        ax.set_title(text, loc="right", fontsize="small", color="0.35")


def thinned(count: int) -> Array:
    """The places of at most `MOST_POINTS` of these points, evenly spaced, with both ends."""
    return np.unique(np.linspace(0, count - 1, MOST_POINTS).round().astype(int))


def cloud(ax: Axes, x: Array, y: Array, color: str = "C0") -> None:
    """A dot a row or, for many rows, cells shaded by their count. A lone row still shows."""
    if len(x) <= MOST_POINTS:
        ax.plot(x, y, ".", color=color, markersize=5, alpha=0.5, markeredgewidth=0)
        return
    from matplotlib.colors import LinearSegmentedColormap, LogNorm

    is_log = ax.get_xscale() == "log"
    counts, across, up = np.histogram2d(np.log(x) if is_log else x, y, (_CELLS, _CELLS * 2 // 3))
    shades = LinearSegmentedColormap.from_list("", [(color, 0.3), (color, 1.0)])
    across, counts = np.exp(across) if is_log else across, np.ma.masked_equal(counts.T, 0)
    norm = LogNorm(1, max(counts.max(), 2))
    mesh = ax.pcolormesh(across, up, counts, cmap=shades, norm=norm, rasterized=True)
    del mesh.sticky_edges.x[:], mesh.sticky_edges.y[:]
    ax.autoscale_view()


def trend(ax: Axes, x: Array, y: Array, color: str) -> Any:
    """The mean of y in groups of about equal size along x."""
    count = int(np.clip(np.sqrt(len(x)) / 2, 1, 30))
    group = np.searchsorted(np.quantile(x, np.arange(1, count) / count), x)
    sizes = np.bincount(group)
    means = (np.bincount(group, v)[sizes > 0] / sizes[sizes > 0] for v in (x, y))
    return ax.plot(*means, color=color, linewidth=1.6)[0]


def whiskers(ax: Axes, places: Array, values: Array, limits: Array | None, color: str) -> Any:
    """Dots, with a line through each from its (2, n) lower to upper limit."""
    is_crowded = len(places) > MOST_LABELS
    if limits is not None:
        width, alpha = (0.6, 0.35) if is_crowded else (1.4, 1.0)
        ax.vlines(places, *limits, color=color, linewidth=width, alpha=alpha, rasterized=is_crowded)
    size = 2 if is_crowded else 5
    return ax.plot(places, values, "o", color=color, markersize=size, rasterized=is_crowded)[0]


def aside(turn: int, count: int) -> float:
    """How far to shift one of several marks that belong to the same level."""
    return (turn - (count - 1) / 2) * min(0.15, 0.7 / count)


def level_axis(ax: Axes, labels: Sequence[object], values: Array) -> Array:
    """Each level's place. Too many to name are ranked by their values."""
    ax.set_xlim(-0.6, len(labels) - 0.4)
    if len(labels) > MOST_LABELS:
        ax.set_xticks([])
        footnote(ax, f"{len(labels):,} levels, from the lowest to the highest")
        return np.argsort(np.argsort(values, kind="stable"))
    names, places = [short(label, 22) for label in labels], np.arange(len(labels))
    if len(names) * max(map(len, names)) <= 50:
        ax.set_xticks(places, names)
    else:
        angle = 40 if len(names) <= 20 else 90
        slant: dict[str, Any] = {"ha": "right", "rotation_mode": "anchor"} if angle < 90 else {}
        ax.set_xticks(places, names, rotation=angle, fontsize="small", **slant)
    return places


def volume(ax: Axes, places: Array, sizes: Array) -> Any:
    """Grey bars along the foot, with a scale of their own. Call it last: it makes room."""
    heights = 0.18 * sizes[np.argsort(places)] / sizes.max()
    gap = 0.0 if len(places) > MOST_LABELS else 0.15
    edges = np.add.outer(np.arange(len(places)), [gap - 0.5, 0.5 - gap]).ravel()
    scale = ax.yaxis.get_transform()
    low, high = scale.transform(np.array(ax.get_ylim()))
    ticks = [t for t in ax.get_yticks() if low <= scale.transform(np.array([t]))[0] <= high]
    tops = np.column_stack([heights, 0 * heights]).ravel()
    grey: dict[str, Any] = {"color": "0.85", "linewidth": 0, "zorder": 0}
    bars = ax.fill_between(edges, tops, step="post", transform=ax.get_xaxis_transform(), **grey)
    if ax.get_yscale() == "linear":
        ax.set_yticks(ticks)
    ax.set_ylim(*scale.inverted().transform(np.array([low - (high - low) / 4, high])))
    return bars


def log_scale(ax: Axes, which: str) -> None:
    """With plain numbers at the ticks, however narrow the range."""
    from matplotlib import ticker

    class Round(ticker.Locator):
        def __call__(self) -> Sequence[float]:
            low, high = sorted(axis.get_view_interval())
            has_long_labels = low < 1e-3 or high > 1e5
            if high < 8 * low:
                count = 4 if has_long_labels else 7
                return ticker.MaxNLocator(count, steps=[1, 2, 5, 10]).tick_values(low, high)
            steps = (1.0, 2.0, 5.0) if high < (50 if has_long_labels else 500) * low else (1.0,)
            return ticker.LogLocator(subs=steps, numticks=9).tick_values(low, high)

    axis = ax.xaxis if which == "x" else ax.yaxis
    ax.set(**{f"{which}scale": "log"})
    axis.set_major_locator(Round())
    axis.set_major_formatter(ticker.FormatStrFormatter("%g"))
    axis.set_minor_locator(ticker.NullLocator())
