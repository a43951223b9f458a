"""The engine's working parameters, as the named coefficients that users see."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis, units
from cumulant.engine.layout import Layout
from cumulant.families.base import Family
from cumulant.fitting.covariance import Covariance
from cumulant.fitting.estimate import Estimate
from cumulant.support.types import Array


@dataclass(frozen=True)
class Parameters:
    """A *reported* vector has the working one's layout, and the scale of the data."""

    columns: Sequence[str]
    family: Family
    layout: Layout
    basis: Basis

    @property
    def _first(self) -> int:
        return int(self.family.has_thresholds)

    @property
    def coefficients(self) -> slice:
        """Where the coefficients stand in a reported vector."""
        return slice(self._first, self.layout.k * self.layout.p)

    @property
    def auxiliary(self) -> Array:
        """Where the family's own parameters stand in a reported vector."""
        return np.delete(np.arange(self.layout.size), self.coefficients)

    @cached_property
    def names(self) -> list[str]:
        """Of the coefficients, as `class:term` where there are several columns of them."""
        if self.family.predictors is None:
            return list(self.columns[self._first :])
        return [f"{label}:{name}" for label in self.family.predictors for name in self.columns]

    def report(self, working: Array) -> Array:
        """A linear map, on the last axis."""
        k, p, leading = self.layout.k, self.layout.p, working.shape[:-1]
        reported = working.copy()
        coefficients = self.basis.to_data(working[..., : k * p].reshape(*leading, k, p))
        reported[..., : k * p] = coefficients.reshape(*leading, k * p)
        if self.family.has_thresholds:
            reported[..., k * p :] -= reported[..., :1]
            reported[..., 0] *= -1
        return reported

    def working(self, reported: Array) -> Array:
        """The inverse of `report`, for one vector."""
        working = reported.copy()
        coefficients, auxiliary = self.layout.split(working)
        if self.family.has_thresholds:
            auxiliary -= reported[0]
            working[0] *= -1
        coefficients[:] = self.basis.to_working(coefficients)
        return working

    def values(self, estimate: Estimate) -> Array:
        """Reported: NaN where aliased, and infinite where separated."""
        values = self.report(estimate.parameters)
        if estimate.direction is not None and estimate.undetermined is not None:
            null, direction = (
                self._cleanly(v) for v in (estimate.undetermined, estimate.direction)
            )
            values = np.where(null != 0, np.where(direction < 0, -np.inf, np.inf), values)
        if estimate.boundary == "precision":
            values[-1] = np.inf
        values[self.layout.spread(self.basis.aliased, False)] = np.nan
        return values

    def _cleanly(self, working: Array) -> Array:
        """Reported, with zeros where the terms of the map cancel."""
        terms = np.abs(self.report(units(self._mixed).T)).T @ np.abs(working[self._mixed])
        reported = self.report(working)
        return np.where(np.abs(reported) > 1e-7 * terms, reported, 0.0)

    @property
    def _mixed(self) -> Array:
        """A mask of the working parameters that reach other reported ones than their own."""
        by_column = np.zeros(self.layout.p, dtype=bool)
        by_column[self.basis.replaced] = True
        by_column[: self._first] = True
        return self.layout.spread(by_column, False)

    def contrasts(self, reported: Array) -> Array:
        """Linear functions of the reported parameters, a column each, as ones of the working."""
        working = reported.copy()
        working[self._mixed] = self.report(units(self._mixed).T) @ reported
        return working

    def of_columns(self, columns: Sequence[int]) -> Array:
        """Where these columns' coefficients stand in a reported vector, for every predictor."""
        return np.flatnonzero(self.layout.spread(np.isin(np.arange(self.layout.p), columns), False))

    def variances(self, covariance: Covariance) -> Array:
        """Reported, without forming the whole matrix."""
        variances, mixed = covariance.diagonal(), self._mixed
        if not mixed.any():
            return variances
        own = units(mixed)
        spread, columns = self.report(own.T).T - own, covariance @ own
        return np.asarray(
            variances + (spread * (2 * columns + spread @ columns[mixed])).sum(axis=1)
        )

    def covariance(self, covariance: Covariance) -> Array:
        """The whole reported matrix."""
        return self.report(self.report(covariance.dense()).T)

    def labelled(self, values: Array, name: str) -> Any:
        """A value for each coefficient: a Series, or a DataFrame with a column for each class."""
        import pandas as pd

        if self.family.predictors is None:
            return pd.Series(values, self.names, name=name, copy=True)
        table = values.reshape(self.layout.k, self.layout.p).T
        return pd.DataFrame(table, list(self.columns), list(self.family.predictors), copy=True)


def by_name(values: Any) -> dict[str, Any]:
    """The inverse of `Parameters.labelled`. It also takes a dict."""
    if hasattr(values, "columns"):
        return {f"{c}:{name}": value for c in values.columns for name, value in values[c].items()}
    return {str(name): value for name, value in values.items()}
