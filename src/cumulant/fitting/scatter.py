"""How an observation scatters about its mean: what draws, limits and quantile residuals need."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.support.types import Array


class Scatter(NamedTuple):
    dispersion: Any
    is_weighted: bool  # whether a row is an average over its weight, as a rate or a proportion is


def is_weighted(rows: Rows, family: Family) -> bool:
    """Whether each row is an average over its weight.

    Weights on whole counts, or on classes, only repeat the rows. On rates they are denominators.
    """
    if family.is_composite and family.is_count:
        has_sizes = rows.sum(lambda block: block.trials is None and (block.y[-1] != 1).any())
        return bool(has_sizes)
    if not family.is_count:
        return family.weights_are_precisions

    def fractions(block: Block) -> Array:
        if block.weights is None or block.trials is not None:
            return np.zeros(3, dtype=bool)
        parts = block.y, block.sizes, block.y * block.sizes
        return np.array([not is_whole(part).all() for part in parts])

    in_response, in_weights, in_counts = rows.sum(fractions)
    # Rates can be whole too, as is one event in half a year. The weights then give them away.
    return bool(in_response or (in_weights and not in_counts and family.response != "binary"))


def is_whole(values: Array) -> Array:
    return np.asarray(np.abs(values - np.rint(values)) <= 1e-6)
