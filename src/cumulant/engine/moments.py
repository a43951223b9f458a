"""The weighted mean and spread of each column of the model matrix."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import ALIASED, require_finite, units
from cumulant.engine.rows import Block, Rows
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.types import Array

_FAR_FROM_ZERO = 1e-6  # a variance over a mean square, below which their difference cancels


class Moments(NamedTuple):
    means: Array
    squares: Array  # the means of the squares
    variances: Array  # exactly zero for a constant column
    far: Array  # a mask of the columns that vary, but little beside their means


def column_means(rows: Rows, total_weight: float) -> tuple[Array, Array]:
    """Of each column, and of its square."""
    sums, squares = rows.column_sums
    return sums / total_weight, squares / total_weight


def moments(rows: Rows, total_weight: float, intercept: bool) -> Moments:
    means, squares = column_means(rows, total_weight)
    require_finite(squares)
    variances = squares - means**2
    variances[: int(intercept)] = 0
    far = variances < _FAR_FROM_ZERO * squares
    far[: int(intercept)] = False
    if far.any():
        what = f"Centring {counted(int(far.sum()), 'column')} that are nearly constant"
        require(4 * far.sum() * len(far), what, "Subtract their means first.")
        vectors = units(far).T

        def spread(block: Block) -> Array:
            return np.asarray(block.weigh((block.X.times(vectors) - means[far, None]) ** 2).sum(1))

        variances[far] = rows.sum(spread) / total_weight
    variances[variances <= ALIASED**2 * squares] = 0
    return Moments(means, squares, variances, far & (variances > 0))
