"""Wald's tests and limits, about corrected estimates or with wider errors than the fit's own."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.support.types import Array


@dataclass(frozen=True)
class CorrectedTable:
    """It shows `df` if each coefficient has its own, and otherwise the centres, as `corrected`."""

    description: str
    centres: Array
    errors: Array
    df: Array | float

    @classmethod
    def saved(cls, description: str, fit: Fitted) -> CorrectedTable:
        """From the columns that a saved fit holds, which are at the level of 95%."""
        columns = fit.saved_table
        assert columns is not None
        centres, df = columns.get("corrected", fit.coefficients), columns.get("df", fit.df)
        with np.errstate(invalid="ignore"):
            errors = (columns["upper"] - centres) / wald.critical_value(0.95, df)
        return cls(description, centres, errors, df)

    def moves(self, fit: Fitted) -> bool:
        """Whether any estimate is changed. If none is, the limits are only wider."""
        return not np.array_equal(self.centres, fit.coefficients, equal_nan=True)

    def columns(self, level: float) -> dict[str, Array]:
        columns = wald.columns(self.centres, self.errors, self.df, level)
        del columns["estimate"], columns["se"]
        shown = {"df": self.df} if isinstance(self.df, np.ndarray) else {"corrected": self.centres}
        return shown | columns

    @property
    def tests(self) -> dict[str, Array]:
        return self.columns(0.95)

    def limits(self, level: float, rows: Array) -> Array:
        """For these coefficients, (n, 2)."""
        columns = self.columns(level)
        return np.column_stack([columns["lower"], columns["upper"]])[rows]
