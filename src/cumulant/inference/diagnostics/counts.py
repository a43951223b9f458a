"""How often each count occurs, beside how often the model expects it."""

from __future__ import annotations

import math
from dataclasses import replace
from operator import mul
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.scatter import is_whole
from cumulant.inference.diagnostics.residuals import denominators
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd

_MOST = 60  # counts that are tabulated
_MOST_BIAS = 0.5  # of the expected number of zeros, in standard errors of the gap


def _rows(fit: Fitted) -> Measures:
    if not (fit.family.is_count and fit.family.has_density):
        raise ValueError(
            f"Frequencies of counts need a distribution of counts, which the {fit.family.name} "
            "family is not. Use one such as poisson or negative_binomial."
        )
    return fit.rows()


def _counts(family: Family, block: Block, is_weighted: bool) -> tuple[Array, Array, Array]:
    """Each row's count, its trials or time at risk, and how many observations it stands for."""
    sizes = denominators(block, is_weighted)
    counts = family.observed(block.y)[0] * sizes
    if not is_whole(counts).all():
        raise ValueError("Some responses are not whole counts, so they have no frequencies.")
    return np.rint(counts), sizes, block.weigh(1 / sizes)


def frequencies(fit: Fitted) -> tuple[Array, Array]:
    """The actual and the expected ones, of the counts from 0 on."""
    measures, predictor = _rows(fit), fit.predictor
    rows, is_weighted = measures.objective.rows, measures.scatter.is_weighted
    with computing():
        most = rows.sum(lambda block: _counts(predictor.family, block, is_weighted)[0].max(), max)
        values = np.arange(min(int(most) + 1, _MOST))

        def totals(block: Block) -> Array:
            counts, sizes, weights = _counts(predictor.family, block, is_weighted)
            own = predictor.at(block).distribution(predictor.eta(block), sizes, 1.0)
            return np.array([[(counts == k) @ weights, own.pmf(k) @ weights] for k in values]).T

        actual, expected = rows.sum(totals)
    return actual, expected


def check_zeros(fit: Fitted) -> pd.Series:
    """A z test of the gap between the actual and the expected number of zeros.

    The estimates adapt to the zeros, so the gap's variance is only the part that the rows' scores
    do not explain (Pierce, 1982). A zero's term in that variance is exact, and the terms of other
    counts are as observed. Each estimate also biases the expected number, so there is no test where
    the coefficients are many beside the rows.
    """
    import pandas as pd

    fit.require_likelihood("check of zeros")
    measures, predictor, layout = _rows(fit), fit.predictor, fit.estimate.layout
    rows, is_weighted = measures.objective.rows, measures.scatter.is_weighted

    def chances(block: Block, family: Family, eta: Array) -> Array:
        sizes = _counts(family, block, is_weighted)[1]
        return np.asarray(family.distribution(eta, sizes, 1.0).pmf(0))

    def scores(block: Block) -> tuple[Array, Array]:
        """Of each row's count, and of a zero in its place."""
        family, eta, zeros = predictor.at(block), predictor.eta(block), block.y.copy()
        np.atleast_2d(zeros)[0] = 0
        sizes = _counts(family, block, is_weighted)[1]
        own, of_zero = (-sizes * family.derivatives(y, eta).slope for y in (block.y, zeros))
        return own, np.nan_to_num(of_zero)

    def totals(block: Block) -> tuple[Array, Array]:
        counts, _, weights = _counts(predictor.family, block, is_weighted)
        p = chances(block, predictor.at(block), predictor.eta(block))
        own, of_zero = scores(block)
        sums = np.stack([counts == 0, p, p * (1 - p), p * of_zero[0] ** 2, own[0] ** 2]) @ weights
        return sums, layout.gradient(block, of_zero * p * weights)

    def unexplained(block: Block) -> float:
        counts, _, weights = _counts(predictor.family, block, is_weighted)
        p = chances(block, predictor.at(block), predictor.eta(block))
        eta, others = layout.predictors(replace(block, offset=None, shifts=()), direction)
        own, of_zero = (sum(map(mul, each, [*eta, *others])) for each in scores(block))
        return float((p * (1 - p - of_zero) ** 2 + (counts > 0) * (p + own) ** 2) @ weights)

    with computing():
        (actual, expected, variance, of_zeros, information), gradient = rows.sum(totals)
        direction = np.nan_to_num(measures.covariance @ gradient[:, None])[:, 0]
        left = rows.sum(unexplained)
    has_own_part = isinstance(fit.family, Composite) and fit.family.wrappers.zero
    is_testable = left > 1e-4 * variance > 0 and not (fit.model.grouped("random") or has_own_part)
    # The bias is about half the parameters, times the zeros' share of the information.
    is_testable &= fit.n_parameters * of_zeros / 2 < _MOST_BIAS * math.sqrt(left) * information
    z = (actual - expected) / math.sqrt(left) if is_testable else math.nan
    values = (
        actual,
        expected,
        actual / expected if expected else math.nan,
        z,
        2 * special.ndtr(-abs(z)),
    )
    return pd.Series(values, ["actual", "expected", "ratio", "statistic", "pvalue"], name="zeros")
