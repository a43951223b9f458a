"""The functions that a formula applies row by row: NumPy's, and the user's own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cumulant.data.columns import to_column
from cumulant.data.table import Factor
from cumulant.formula.transforms import Columns, numbered
from cumulant.support.errors import counted


def _ufunc(function: Any) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        if keywords or len(args) != function.nin:  # NumPy would write its result into one more
            hint = ". For another base, write log2(x) or log10(x)" * (function is np.log)
            raise ValueError(f"it takes {counted(function.nin, 'argument')} and no settings{hint}")
        return function(*args)

    return call


def _where(condition: Any, x: Any, y: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition, x, y))


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: _ufunc(function)
        for name, function in vars(np).items()
        if isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
    },
    "exp10": lambda x: 10.0**x,
    "round": lambda x, decimals=0: np.round(x, int(decimals)),
    "clip": lambda x, a_min, a_max: np.clip(x, a_min, a_max),
    "where": _where,
    "sinc": lambda x: np.sinc(x),
}


def from_user(result: Any, n: int) -> Any:
    """What a user's function gave for n rows, as an array, a Factor or Columns."""
    if hasattr(result, "keys") and getattr(result, "ndim", 2) == 2:
        labels = list(result.keys())
        columns = np.array([result[label] for label in labels], dtype=float)
        value: Any = Columns(columns, list(map(str, labels)))
    elif np.ndim(result) == 2:
        value = numbered(np.asarray(result, dtype=float).T, first=0)
    else:
        value = to_column("The function's result", result)
    if (value.values.shape[1] if isinstance(value, Columns) else len(value)) != n:
        raise ValueError("the function must give a value, or a row of values, for each row of data")
    if isinstance(value, Factor) and (value.codes < 0).any():
        raise ValueError("the function gave a missing value")
    return value
