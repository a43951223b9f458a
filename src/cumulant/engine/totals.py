"""The totals that a fit needs before it starts. They cost no reading of the model matrix."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.elementary import exp
from cumulant.support.errors import DataError
from cumulant.support.types import Array


class Totals(NamedTuple):
    nobs: float
    total_weight: float
    least_weight: float  # of the rows that have any
    means: Array  # of the family's statistic
    typical_offset: float
    largest_offset: float  # in size


def sum_up(rows: Rows, family: Family) -> Totals:
    multiplies = family.link_name == "log"

    def totals(block: Block) -> tuple[Any, ...]:
        weight, least, nobs = float(len(block)), 1.0, float(len(block))
        if block.weights is not None:
            weight, nobs = block.weights.sum(), block.count(np.ones(len(block))).sum()
            least = block.weights.min(initial=np.inf, where=block.weights > 0)
        offset = largest = 0.0
        if block.offset is not None:
            largest = max(block.offset.max(), -block.offset.min())
            offset = block.weigh(exp(block.offset) if multiplies else block.offset).sum()
        sums = block.weigh(family.statistic(block.y)).sum(axis=1)
        return nobs, weight, [least], sums, offset, [largest]

    nobs, weight, least, sums, offset, largest = rows.sum(totals)
    if not weight > 0:
        raise DataError("Every row has a weight of zero, so there is nothing to fit.")
    typical = np.log(offset / weight) if multiplies and offset else offset / weight
    typical = typical if np.isfinite(typical) else 0.0
    return Totals(float(nobs), float(weight), min(least), sums / weight, typical, max(largest))
