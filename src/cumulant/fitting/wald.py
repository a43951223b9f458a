"""Tests and limits from an estimate and its standard error: by t, or by z where df is infinite."""

from __future__ import annotations

import math
from numbers import Real
from typing import Any

import numpy as np
from scipy import special

from cumulant.support.types import Array

_ON_THE_SCALE = ("estimate", "corrected", "lower", "upper")


def pvalues(statistics: Array, df: Any) -> Array:
    below = -np.abs(statistics)
    return np.asarray(
        2 * (special.ndtr(below) if np.all(df == math.inf) else special.stdtr(df, below))
    )


def critical_value(level: float, df: Any) -> Any:
    if not (isinstance(level, (float, Real)) and 0 < level < 1):
        raise ValueError(f"`level` must lie between 0 and 1, such as 0.95, not {level!r}.")
    tail = (1 - level) / 2
    if np.ndim(df):
        return -special.stdtrit(df, tail)
    return -float(special.ndtri(tail) if df == math.inf else special.stdtrit(df, tail))


def columns(estimates: Array, se: Array, df: Any, level: float) -> dict[str, Array]:
    """The columns of a table of coefficients."""
    with np.errstate(all="ignore"):
        statistics = np.where(se > 0, estimates / se, np.nan)  # an exact fit tests nothing
        margin = critical_value(level, df) * se
    return {
        "estimate": estimates,
        "se": se,
        "statistic": statistics,
        "pvalue": pvalues(statistics, df),
        "lower": estimates - margin,
        "upper": estimates + margin,
    }


def joint(chi_square: float, df: float, df_resid: float) -> tuple[float, float]:
    """The statistic and its p-value: chi-square where `df_resid` is infinite, and otherwise F."""
    if df_resid == math.inf:
        return chi_square, float(special.chdtrc(df, chi_square))
    return chi_square / df, float(special.fdtrc(df, df_resid, chi_square / df))


def exponentiated(columns: dict[str, Array]) -> dict[str, Array]:
    """The standard error follows by the delta method. The tests stay as they are."""
    with np.errstate(all="ignore"):
        ratios: dict[str, Array] = {
            key: np.exp(values) for key, values in columns.items() if key in _ON_THE_SCALE
        }
        if "se" in columns:
            ratios["se"] = ratios["estimate"] * columns["se"]
    return columns | ratios
