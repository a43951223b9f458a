"""Refusing a first or last row that sums up the others, as spreadsheets' tables often have."""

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

LABEL = re.compile(
    r"(?i)((grand |sub-?)?tota+l[es]?( \(.*\))?|summ?[ae]?|somme|(ins)?gesamt|average|mean):?"
)
_DIGITS = 2.3  # a match to fewer may well be chance


def ends_in_totals(labels: Sequence[str]) -> bool:
    """Whether the last of these rows' labels is a word such as Total, and is no level of others."""
    return len(labels) > 2 and bool(LABEL.fullmatch(labels[-1])) and labels.count(labels[-1]) == 1


class Totals:
    """Running sums of one file's numeric columns."""

    def __init__(self) -> None:
        self._sums: dict[str, Array] = {}  # of the values, their sizes and squares, and the count
        self._units: dict[str, int] = {}  # the step, in thousandths, that values are rounded to
        self._first = self._last = Table({}, range(0))

    @np.errstate(all="ignore")
    def add(self, table: Table) -> None:
        for name, column in table.columns.items():
            if is_float(column):
                x = column[np.isfinite(column) & (column != 0)]
                sums = np.array([x.sum(), abs(x).sum(), (x * x).sum(), len(x)])
                self._sums[name] = self._sums.get(name, 0) + sums
                steps = np.rint(1000 * x[:100].clip(-1e15, 1e15)).astype(int)
                self._units[name] = math.gcd(self._units.get(name, 0), *steps)
        if len(table):
            self._first = self._first or table.take(slice(1))
            self._last = table.take(slice(-1, None))

    def require_none(self, path: Path, labels: Sequence[str]) -> None:
        drop, keep = give("totals", "drop"), give("totals", "keep")
        if ends_in_totals(labels):
            sign = f"starts with {labels[-1]!r}"
        elif not (sign := self._summing(self._last)):
            if sign := self._summing(self._first):
                raise DataError(
                    f"The first row of {path} {sign}. Remove it or, if it is data, {keep}."
                )
            return
        raise DataError(
            f"The last row of {path} {sign}. If it holds totals, {drop}; if it is data, {keep}."
        )

    @np.errstate(all="ignore")
    def _summing(self, row: Table) -> str:
        """The columns in which this row is the sum of the others, if it is so beyond chance.

        The evidence is the number of digits that match, and a little more for each row added up.
        """
        digits = {}
        for name, x in row.columns.items():
            if is_float(x):
                total, size, squares, count = self._sums[name]
                # Rounded amounts add up only roughly, but so does a large one that stands twice.
                is_spread = abs(total) >= size and squares < 1.98 * x[0] ** 2
                rounding = 1e-3 if is_spread else 1e-9 * (abs(total) < size)
                if count > 3 and abs(total - 2 * x[0]) < rounding * abs(x[0]):
                    steps = min(1000 * abs(x[0]) / (self._units[name] or 1), 0.5 / rounding)
                    digits[name] = math.log10(max(steps, 1)) + 0.3 * min(count - 3, 5)
        if sum(digits.values()) < _DIGITS:
            return ""
        return f"({row.row(0)}) is the sum of the others in {listing(map(repr, digits))}"
