"""Estimates and their intervals as marks, between their labels and their numbers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.present import marks
from cumulant.present.canvas import axes, literal
from cumulant.present.journal import lines as wording
from cumulant.present.journal.entries import Entry, ModelColumn
from cumulant.present.journal.lines import Line
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_MARKS, _SHAPES = 150, "soD^v<>P"
_LETTER_WIDTH = 5.4  # in points


def draw(
    results: Sequence[ModelColumn], lines: Sequence[Line], digits: int | None, ax: Axes | None
) -> Axes:
    if len({own.is_ratio for own in results}) > 1:
        raise ValueError("Ratios and differences cannot share an axis. Draw them apart.")
    if not lines:
        raise ValueError("There is no coefficient to plot.")
    rows = [_shown(line) for line in lines]
    if sum(map(len, rows)) > _MOST_MARKS:
        raise ValueError(f"A forest plot holds up to {_MOST_MARKS} rows. Choose `terms`.")
    is_ratio, heights = results[0].is_ratio, [max(0.8 * len(own) + 0.2, 1) for own in rows]
    middles = np.cumsum(heights) - np.divide(heights, 2)
    labels = ["    " * (line.kind == "level") + marks.short(line.label, 48) for line in lines]
    texts = [wording.estimate(e, is_ratio, digits) for own in rows for _, e in own]
    headings = {wording.heading(own) for own in results}
    heading = headings.pop() if len(headings) == 1 else "Estimate"
    left, right = (
        _LETTER_WIDTH * max(map(len, own)) + 14 for own in (labels, [heading + "xx", *texts])
    )
    ax = axes(ax, (4.2 + (left + right) / 72, 1.1 + 0.23 * sum(heights)))
    low, high = _range([entry for own in rows for _, entry in own], is_ratio)
    if is_ratio:
        marks.log_scale(ax, "x")
    ax.set(xlim=(low, high), ylim=(sum(heights) + 0.2, -0.2), yticks=[])
    ax.axvline(float(is_ratio), **marks.GUIDE)
    ax.spines[["left", "right", "top"]].set_visible(False)

    def write(text: str, y: float, side: int, shift: float, **style: Any) -> None:
        where: dict[str, Any] = {
            "xycoords": ax.get_yaxis_transform(),
            "textcoords": "offset points",
        }
        ax.annotate(
            text,
            (side, y),
            (shift, 0),
            **where,
            **style,
            va="center",
            fontsize=9,
            annotation_clip=False,
        )

    has_tests = any(entry and entry.pvalue >= 0 for line in lines for entry in line.entries)
    write(literal(heading), -0.9, 1, 8, weight="bold")
    write("p-value" * has_tests, -0.9, 1, right, weight="bold")
    for line, own, label, middle in zip(lines, rows, labels, middles, strict=True):
        write(label, middle, 0, -left, weight="bold" if line.kind == "part" else "normal")
        for turn, (j, entry) in enumerate(own):
            y = middle + 0.8 * (turn - (len(own) - 1) / 2)
            color = "0.1" if len(results) == 1 or entry.kind == "reference" else f"C{j}"
            _mark(ax, entry, y, color, _SHAPES[j % len(_SHAPES)])
            words = (
                "Interaction" if entry.kind == "test" else wording.estimate(entry, is_ratio, digits)
            )
            write(words, y, 1, 8, color=color, style="italic" if entry.kind == "test" else "normal")
            write(wording.pvalue(entry), y, 1, right, color=color)
    ax.set_xlabel(literal(heading))
    if len(results) > 1:
        keys = [
            ax.plot([], _SHAPES[j % len(_SHAPES)], color=f"C{j}")[0] for j in range(len(results))
        ]
        names = [marks.short(own.name) for own in results]
        place: dict[str, Any] = {
            "loc": "lower center",
            "bbox_to_anchor": (0.5, 1),
            "borderaxespad": 0,
        }
        ax.legend(
            keys,
            names,
            ncols=3,
            frameon=False,
            fontsize=9,
            handletextpad=0.1,
            columnspacing=1,
            **place,
        )
    return ax


def _shown(line: Line) -> list[tuple[int, Entry]]:
    """Each model's entry. A reference that all share is drawn once."""
    own = [(j, e) for j, e in enumerate(line.entries) if e and (e.kind != "test" or e.pvalue >= 0)]
    return own[:1] if all(entry.kind == "reference" for _, entry in own) else own


def _range(entries: Sequence[Entry], is_ratio: bool) -> Array:
    """The axis's ends. They hold every estimate, and every limit that would not squash the rest."""
    with np.errstate(all="ignore"):
        values = np.array([(float(is_ratio),) * 3, *(entry[1:4] for entry in entries)])
        values = np.log(values) if is_ratio else values
    values[~np.isfinite(values)] = np.nan
    low, high = np.nanmin(values[:, 0]), np.nanmax(values[:, 0])
    widths = values[1:, 2] - values[1:, 1]
    reach = 2 * max(high - low, np.median(widths[widths > 0]) if (widths > 0).any() else 0)
    low, high = max(np.nanmin(values), low - reach), min(np.nanmax(values), high + reach)
    ends = np.array([low, high]) + np.array([-0.06, 0.06]) * (high - low or 10)
    return np.asarray(np.exp(ends) if is_ratio else ends)


def _mark(ax: Axes, entry: Entry, y: float, color: str, shape: str) -> None:
    """An arrow shows where an interval runs off the axis."""
    low, high = ax.get_xlim()
    ax.hlines(y, *np.clip([entry.lower, entry.upper], low, high), color=color, linewidth=1.2)
    for end, arrow, is_beyond in (low, "<", entry.lower < low), (high, ">", entry.upper > high):
        if is_beyond:
            ax.plot(end, y, arrow, color=color, markersize=4, clip_on=False)
    if low <= entry.estimate <= high:
        face = "white" if entry.kind == "reference" else color
        ax.plot(entry.estimate, y, shape, color=color, markerfacecolor=face, markersize=5)
