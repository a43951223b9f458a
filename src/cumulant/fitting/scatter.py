"""How an observation scatters about its mean: what draws, limits and quantile residuals need."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.support.types import Array


class Scatter(NamedTuple):
    dispersion: Any
    is_weighted: bool  # whether a row is an average over its weight, as a rate or a proportion is


def scatter(
    rows: Rows, family: Family, coefficients: Array, dispersion: Any, known: bool
) -> Scatter:
    if family.has_mass_at_zero and not known and dispersion > 0:
        dispersion = _likeliest_dispersion(rows, family, coefficients, dispersion)
    return Scatter(dispersion, is_weighted(rows, family))


def is_weighted(rows: Rows, family: Family) -> bool:
    """Weights on plain counts or classes only repeat them. On rates they are the denominators."""
    if not family.is_count:
        return family.weights_are_precisions

    def fractions(block: Block) -> Array:
        if block.weights is None or block.trials is not None:
            return np.zeros(3, dtype=bool)
        parts = block.y, block.sizes, block.y * block.sizes
        return np.array([not is_whole(part).all() for part in parts])

    in_response, in_weights, in_counts = rows.sum(fractions)
    # A count in half a year is a rate that is whole, too.
    return bool(in_response or (in_weights and not in_counts and family.response != "binary"))


def is_whole(values: Array) -> Array:
    return np.asarray(np.abs(values - np.rint(values)) <= 1e-6)


def _likeliest_dispersion(rows: Rows, family: Family, coefficients: Array, start: float) -> float:
    """For a Tweedie model, where the dispersion also sets the share of zeros.

    Pearson's estimate follows a few large amounts, and can make zeros several times too common.
    """
    from scipy import optimize

    def loss(log_dispersion: float) -> float:
        def total(block: Block) -> float:
            eta, dispersion = block.predictor(coefficients), math.exp(log_dispersion)
            return float(
                block.count(family.log_density(block.y, eta, block.sizes, None, dispersion)).sum()
            )

        return -rows.sum(total)

    bounds = math.log(start) - 15, math.log(start) + 10
    return math.exp(optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-7}).x)
