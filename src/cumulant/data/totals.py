"""Refusing a last row that sums up the others, as spreadsheets' tables often have."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cumulant.data.options import give
from cumulant.data.table import Table, is_float
from cumulant.support.errors import DataError, listing
from cumulant.support.types import Array

_LABEL = re.compile(r"(?i)((grand |sub-?)?tota+l[es]?|summ?[ae]?|somme|gesamt|average|mean):?")
_DIGITS = 2.3  # a match to fewer may well be chance


class Totals:
    """Running sums of one file's numeric columns."""

    def __init__(self) -> None:
        self._sums: dict[str, Array] = {}  # of the values, their sizes and squares, and the count
        self._units: dict[str, int] = {}  # in thousandths, a step of which the first are multiples
        self._last = Table({}, range(0))

    @np.errstate(all="ignore")
    def add(self, table: Table) -> None:
        for name, column in table.columns.items():
            if is_float(column):
                x = column[np.isfinite(column) & (column != 0)]
                self._sums[name] = self._sums.get(name, 0) + np.array(
                    [x.sum(), abs(x).sum(), (x * x).sum(), len(x)]
                )
                steps = np.rint(1000 * x[:100].clip(-1e15, 1e15)).astype(int)
                self._units[name] = math.gcd(self._units.get(name, 0), *steps)
        self._last = table.take(slice(-1, None)) if len(table) else self._last

    @np.errstate(all="ignore")
    def require_none(self, path: Path, last_rows: Sequence[list[str]]) -> None:
        digits = {}
        for name, last in self._last.columns.items():
            if is_float(last):
                total, size, squares, count = self._sums[name]
                # Rounded amounts add up only roughly, but so does a large one that stands twice.
                is_spread = abs(total) >= size and squares < 1.98 * last[0] ** 2
                rounding = 1e-3 if is_spread else 1e-9 * (abs(total) < size)
                if count > 3 and abs(total - 2 * last[0]) < rounding * abs(last[0]):
                    steps = min(1000 * abs(last[0]) / (self._units[name] or 1), 0.5 / rounding)
                    digits[name] = math.log10(max(steps, 1)) + 0.3 * min(count - 3, 5)
        labels = [next(filter(None, row)) for row in last_rows]
        if len(labels) > 2 and _LABEL.fullmatch(labels[-1]) and labels.count(labels[-1]) == 1:
            sign = f"starts with {labels[-1]!r}"
        elif sum(digits.values()) >= _DIGITS:
            sign = f"({self._last.row(0)}) is the sum of the others in {listing(map(repr, digits))}"
        else:
            return
        raise DataError(
            f"The last row of {path} {sign}. If it holds totals, {give('totals', 'drop')}; if "
            f"it is data, {give('totals', 'keep')}."
        )
