"""Tests and limits from an estimate and its standard error: by t, or by z where df is infinite."""

from __future__ import annotations

import math

import numpy as np
from scipy import special

from cumulant.types import Array


def pvalues(statistics: Array, df: float) -> Array:
    tail = (
        special.ndtr(-np.abs(statistics))
        if df == math.inf
        else special.stdtr(df, -np.abs(statistics))
    )
    return np.asarray(2 * tail)


def critical_value(level: float, df: float) -> float:
    if not 0 < level < 1:
        raise ValueError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 - level) / 2
    return -float(special.ndtri(tail) if df == math.inf else special.stdtrit(df, tail))


def columns(estimates: Array, se: Array, df: float, level: float) -> dict[str, Array]:
    """The columns of a table of coefficients."""
    with np.errstate(all="ignore"):
        statistics, margin = estimates / se, critical_value(level, df) * se
    return {
        "estimate": estimates,
        "se": se,
        "statistic": statistics,
        "pvalue": pvalues(statistics, df),
        "lower": estimates - margin,
        "upper": estimates + margin,
    }
