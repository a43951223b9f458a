"""A tariff as a workbook: a first sheet that says how to use it, and then one for each table."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cumulant.export.tariff import Rating
from cumulant.support.workbook import workbook

_MOST_ACROSS = 30
_HOW = (
    "The price is the base times one relativity from each table.",
    "A band (a, b] holds values above a, up to and including b.",
    "A number's table shows its curve at round values, and the model prices those between.",
    "A level for rare ones, such as other, holds every level that its table does not list.",
    "An empty cell is a combination that the data does not determine.",
)


def write(
    path: Path,
    facts: Sequence[tuple[str, Any]],
    ratings: Mapping[str, Rating],
    tables: Mapping[str, pd.DataFrame],
) -> None:
    with workbook(path) as book:
        styles = {
            "head": book.add_format({"bold": True, "bottom": 1, "align": "right"}),
            "side": book.add_format({"bold": True, "bottom": 1}),
            "bold": book.add_format({"bold": True}),
            "left": book.add_format({"align": "left"}),
            "base": book.add_format({"align": "left", "num_format": "#,##0.0000"}),
            "ratio": book.add_format({"num_format": "0.0000"}),
            "exposure": book.add_format({"num_format": "#,##0"}),
        }
        first, taken = book.add_worksheet("Tariff"), {"tariff", "history"}
        first.set_column(0, 0, 24)
        first.set_column(1, 1, 60)
        for row, (label, value) in enumerate(facts):
            _put(first, row, 0, label, styles["bold"])
            _put(first, row, 1, value, styles["base"])
        for row, text in enumerate(_HOW, len(facts) + 1):
            _put(first, row, 0, text)
        top = len(facts) + len(_HOW) + 2
        first.write_row(top, 0, ["Table", "Relativity of 1 at"], styles["side"])
        for row, (name, rating) in enumerate(ratings.items(), top + 1):
            sheet = book.add_worksheet(_sheet_name(name, taken))
            first.write_url(row, 0, f"internal:'{sheet.name}'!A1", string=name)
            _put(first, row, 1, rating.base, styles["left"])
            _fill(book, sheet, rating, tables[name], styles)
        for sheet in book.worksheets():
            sheet.set_landscape()
            sheet.fit_to_pages(1, 0)


def _fill(
    book: Any, sheet: Any, rating: Rating, table: pd.DataFrame, styles: Mapping[str, Any]
) -> None:
    """Two variables make a grid, with the shorter across. A number's table has a chart beside
    it."""
    axes, headers = rating.axes, list(table.columns)
    across = min(axes[::-1], key=lambda axis: len(axis.values))
    if len(axes) == 2 and len(across.values) <= _MOST_ACROSS:
        grid = table["relativity"].to_numpy().reshape(len(axes[0].values), -1)
        axes = [axis for axis in axes if axis is not across]
        headers = [f"{across.name}: {x}" for x in across.values]
        table = pd.DataFrame(grid if across is rating.axes[1] else grid.T, pd.Index(axes[0].values))
    sides = len(axes)
    for j, text in enumerate([*(axis.name for axis in axes), *headers]):
        _put(sheet, 0, j, text, styles["side" if j < sides else "head"])
        longest = max(map(len, map(str, axes[j].values))) if j < sides else 0
        sheet.set_column(j, j, min(max(len(text), longest, 10) + 3, 60))
    for row, (key, values) in enumerate(zip(table.index, table.to_numpy(), strict=True), 1):
        for j, level in enumerate(key if sides > 1 else [key]):
            _put(sheet, row, j, level if axes[j].is_number else str(level), styles["left"])
        for j, (name, value) in enumerate(zip(headers, values, strict=True), sides):
            _put(sheet, row, j, value, styles["exposure" if name == "exposure" else "ratio"])
    sheet.freeze_panes(1, sides)
    if sides == 1 and axes[0].is_number:
        chart = book.add_chart({"type": "scatter", "subtype": "straight"})
        for j in range(1, 1 + (len(headers) if len(rating.axes) > 1 else 1)):
            x, y = ([sheet.name, 1, column, len(table), column] for column in (0, j))
            chart.add_series({"categories": x, "values": y, "name": [sheet.name, 0, j]})
        ends = {"min": axes[0].values[0], "max": axes[0].values[-1]}
        chart.set_x_axis({"name": [sheet.name, 0, 0], "num_format": "General", **ends})
        chart.set_y_axis({"name": "Relativity", "num_format": "0.0#"})
        chart.set_title({"none": True})
        chart.set_legend({"none": len(rating.axes) == 1})
        sheet.insert_chart(1, len(headers) + 2, chart)


def _put(sheet: Any, row: int, column: int, value: Any, style: Any = None) -> None:
    if isinstance(value, str):
        sheet.write_string(row, column, value, style)
    elif math.isfinite(value):
        sheet.write_number(row, column, value, style)


def _sheet_name(name: str, taken: set[str]) -> str:
    """Short, free of the signs that a workbook forbids, and unlike any other in any letter case."""
    stem = re.sub(r"[][*?/\\'!\x00-\x1f]", "_", name.replace(":", " x "))[:26].strip() or "Table"
    names = (f"{stem} {n}" if n > 1 else stem for n in range(1, len(taken) + 2))
    own = next(name for name in names if name.lower() not in taken)
    taken.add(own.lower())
    return own
