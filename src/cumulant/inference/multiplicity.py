"""Tests and limits that hold for several comparisons at once."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np
from scipy import special

from cumulant.support.types import Array

METHODS = ("tukey", "holm", "bonferroni")
_NORMAL_FROM = 99_999  # degrees of freedom


def adjusted(
    columns: Mapping[str, Array], dfs: Array, method: str, n_levels: int, level: float
) -> dict[str, Array]:
    """The columns that change, for the comparisons along the last axis. Holm's has no limits."""
    pvalues = columns["pvalue"]
    counts = np.isfinite(pvalues).sum(axis=-1, keepdims=True)
    if method == "holm":
        order = np.argsort(pvalues, axis=-1)
        steps = np.take_along_axis(pvalues, order, -1) * (counts - np.arange(order.shape[-1]))
        rising = np.minimum(np.maximum.accumulate(steps, axis=-1), 1)
        return {"pvalue": np.take_along_axis(rising, np.argsort(order, axis=-1), -1)}
    if method == "bonferroni":
        critical = -special.stdtrit(dfs, (1 - level) / 2 / np.maximum(counts, 1))
        pvalues = np.minimum(pvalues * counts, 1)
    else:
        from scipy.stats import studentized_range

        dfs = np.where(dfs > _NORMAL_FROM, np.inf, dfs)
        distinct, places = np.unique(dfs.round(6), return_inverse=True)
        ranges = studentized_range.ppf(level, n_levels, distinct)[places].reshape(dfs.shape)
        tails = studentized_range.sf(math.sqrt(2) * np.abs(columns["statistic"]), n_levels, dfs)
        # Far out the integral is mere rounding, so it is kept between the unadjusted p-value and
        # Bonferroni's.
        critical, most = ranges / math.sqrt(2), pvalues * math.comb(n_levels, 2)
        pvalues = np.where(most < 1e-9, most, np.clip(tails, pvalues, most))
    estimates, margins = columns["estimate"], critical * columns["se"]
    return {"pvalue": pvalues, "lower": estimates - margins, "upper": estimates + margins}
