"""Wald's tests and limits, about corrected estimates or with wider errors than the fit's own."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.inference.tests.bias import Bias
from cumulant.inference.tests.few_groups import FewGroups
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

_MOVED = "corrected for the bias that the absorbed levels cause"
_WIDENED = "widened for the information that the absorbed levels take"
_FEW_GROUPS = "widened for the doubt in variances that rest on few groups"


@dataclass(frozen=True)
class Correction:
    """For the bias that absorbed levels cause, for having few groups, or for both."""

    bias: Bias | None
    groups: FewGroups | None

    @property
    def description(self) -> str:
        own = [_MOVED if self.moves else _WIDENED] * bool(self.bias)
        return ", and ".join(own + [_FEW_GROUPS] * bool(self.groups))

    @property
    def moves(self) -> bool:
        """Whether any estimate is changed. If none is, the limits are only wider."""
        return bool(self.bias and self.bias.shift.any())

    def of(self, fit: Fitted, contrasts: Array) -> Array:
        """For linear functions of the working parameters, a column each: their bias, the factor on
        their errors, and their degrees of freedom."""
        factors, dfs = np.ones(contrasts.shape[1]), np.full(contrasts.shape[1], fit.df)
        if self.groups:
            factors, dfs = self.groups.widening(fit, contrasts)
        if not self.bias:
            return np.stack([0 * factors, factors, dfs])
        factors = factors * self.bias.widening_of(fit, contrasts)
        return np.stack([self.bias.shift @ contrasts, factors, dfs])

    def errors(self, errors: Array, biases: Array, factors: Array) -> Array:
        """With the doubt about the bias."""
        doubt = self.bias.doubt if self.bias else 0
        return np.asarray(np.hypot(factors * errors, doubt * biases))

    def to_json(self) -> Json:
        bias, groups = self.bias, self.groups
        return {"bias": bias and bias.to_json(), "groups": groups and groups.to_json()}

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Correction:
        bias, groups = saved["bias"], saved["groups"]
        return cls(bias and Bias.from_json(bias, size), groups and FewGroups.from_json(groups))


def correction(fit: Fitted) -> Correction | None:
    """None where it would be slight."""
    if "correction" not in fit.memo:
        own = fit.saved_correction
        if fit.estimate.converged and isinstance(fit.measures, Measures):
            with computing():
                parts = Bias.of(fit), FewGroups.of(fit)
            own = Correction(*parts) if any(parts) else None
        fit.memo["correction"] = own
    result: Correction | None = fit.memo["correction"]
    return result


@dataclass(frozen=True)
class CorrectedTable:
    """It shows the centres, as `corrected`, if any has moved, and `df` for few groups."""

    fit: Fitted
    correction: Correction

    @property
    def description(self) -> str:
        return self.correction.description

    @cached_property
    def centres(self) -> Array:
        fit, bias = self.fit, self.correction.bias
        return fit.coefficients - bias.of_coefficients(fit)[0] if bias else fit.coefficients

    @cached_property
    def spread(self) -> tuple[Array, Array]:
        """Each coefficient's error and degrees of freedom."""
        fit, bias, groups = self.fit, self.correction.bias, self.correction.groups
        errors = fit.errors_at(fit.parameters.coefficients)
        biases, factors = bias.of_coefficients(fit) if bias else (0 * errors, 1.0)
        more, dfs = groups.of_coefficients(fit) if groups else (1.0, np.full(len(errors), fit.df))
        return self.correction.errors(errors, biases, np.multiply(factors, more)), dfs

    def columns(self, level: float) -> dict[str, Array]:
        columns = wald.columns(self.centres, *self.spread, level)
        del columns["estimate"], columns["se"]
        shown = {"corrected": self.centres} if self.correction.moves else {}
        return shown | ({"df": self.spread[1]} if self.correction.groups else {}) | columns

    @property
    def tests(self) -> dict[str, Array]:
        return self.columns(0.95)

    def limits(self, level: float, rows: Array) -> Array:
        """For these coefficients, (n, 2)."""
        columns = self.columns(level)
        return np.column_stack([columns["lower"], columns["upper"]])[rows]
