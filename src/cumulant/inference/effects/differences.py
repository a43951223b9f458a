"""The slope of each row's predictor by one variable, through any terms, by central differences."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.inference.effects.inputs import Input, Reach, changed
from cumulant.model.screening import numbers
from cumulant.support.partitions import add
from cumulant.support.types import Array

_NUDGE, _AGREEMENT, _MOST_ROUNDS = 1e-5, 1e-6, 16


class Difference(NamedTuple):
    """The columns at the two ends of each row's step, its `width`, and the predictor's slope."""

    up: Design
    down: Design
    width: Array
    rate: Array
    rounding: Array  # of the rate


@dataclass(frozen=True)
class Differences:
    """Steps stay between `low` and `high`, outside which sqrt(x) or a spline may not hold."""

    reach: Reach
    variable: Input
    coefficients: Array  # of the reach's columns
    low: float
    high: float

    def __call__(self, table: Table) -> list[Difference]:
        """The differences over a step and over twice that. In each row the step is shortened until
        the two agree."""
        size, scale = np.abs(numbers(table, self.variable.key)), (self.high - self.low) / 10
        steps, rows = _NUDGE * np.clip(size, 1e-3 * scale, scale), np.arange(len(table))
        first = pair = self._pair(table, steps)
        for _ in range(_MOST_ROUNDS):
            near, far = pair
            allowed = _AGREEMENT * np.abs(near.rate) + near.rounding
            apart = (np.abs(near.rate - far.rate) > allowed).any(axis=0)
            if not len(rows := rows[apart & (steps[rows] > 1e-8 * size[rows])]):
                break
            steps[rows] /= 16
            pair = self._pair(table.take(rows), steps[rows])
        return first if pair is first else self._pair(table, steps)

    def _pair(self, table: Table, steps: Array) -> list[Difference]:
        return [self._over(table, steps), self._over(table, 2 * steps)]

    def _over(self, table: Table, steps: Array) -> Difference:
        reach, key, x = self.reach, self.variable.key, numbers(table, self.variable.key)
        moved = (np.clip(x + step, self.low, self.high) for step in (steps, -steps))
        ends = [changed(table, [(self.variable, values)]) for values in moved]
        width = numbers(ends[0], key) - numbers(ends[1], key)
        up, down = designs = list(map(reach.design, ends))
        above, below = (
            X.times(self.coefficients)
            + (add(0.0, reach.model.offset(end)) if reach.moves_offset else 0.0)
            for end, X in zip(ends, designs, strict=True)
        )
        rounding = 1e-14 * np.abs(up.times(np.abs(self.coefficients))) + 1e-14 * np.abs(above)
        return Difference(up, down, width, (above - below) / width, rounding / width)
