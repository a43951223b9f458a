"""How often each count occurs, beside how often the model expects it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.predictor_covariance import PredictorCovariance, slopes
from cumulant.fitting.scatter import is_whole
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd

_MOST = 60  # counts that are tabulated


def _rows(fit: Fitted) -> Measures:
    if not (fit.family.is_count and fit.family.has_density):
        raise ValueError(
            f"Frequencies of counts need a distribution of counts, which the {fit.family.name} "
            "family is not. Use one such as poisson or negative_binomial."
        )
    return fit.rows()


def _counts(family: Family, block: Block, is_weighted: bool) -> tuple[Array, Array, Array]:
    """Each row's count, its trials or time at risk, and how many observations it stands for."""
    sizes = block.sizes if is_weighted else np.ones(len(block))
    sizes = sizes if block.trials is None else block.trials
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
    """The variance of the gap allows for the estimates having followed the zeros (Pierce, 1982)."""
    import pandas as pd

    fit.require_likelihood("check of zeros")
    measures, predictor, layout = _rows(fit), fit.predictor, fit.estimate.layout
    is_weighted = measures.scatter.is_weighted
    with computing():
        covariance = PredictorCovariance(measures.covariance, layout, is_own=True)

        def totals(block: Block) -> tuple[Array, Array]:
            counts, sizes, weights = _counts(predictor.family, block, is_weighted)

            def chance(family: Family, eta: Array) -> Array:
                return np.asarray(family.distribution(eta, sizes, 1.0).pmf(0))

            own = predictor.at(block), predictor.eta(block)
            p, by = chance(*own), slopes(chance, *own, covariance(block.X, block.designs))
            return np.stack([counts == 0, p, p * (1 - p)]) @ weights, layout.gradient(
                block, by * weights
            )

        (actual, expected, variance), gradient = measures.objective.rows.sum(totals)
        left = variance - measures.covariance.variances(gradient[:, None]).item()
    is_testable = left > 1e-4 * variance > 0 and not fit.model.grouped("random")
    z = (actual - expected) / math.sqrt(left) if is_testable else math.nan
    values = (
        actual,
        expected,
        actual / expected if expected else math.nan,
        z,
        2 * special.ndtr(-abs(z)),
    )
    return pd.Series(values, ["actual", "expected", "ratio", "statistic", "pvalue"], name="zeros")
