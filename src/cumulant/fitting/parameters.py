"""The engine's working parameters, as the named coefficients that users see."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis, units
from cumulant.engine.layout import Layout
from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting.covariance import Covariance
from cumulant.fitting.estimate import Estimate
from cumulant.formula.contrasts import Recoding
from cumulant.model.base import Model, Part
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.types import Array

_FEW = 256  # parameters, whose variances are quicker to find one by one than with all the rest


@dataclass(frozen=True)
class Parameters:
    """The map between *working* parameters, which the solver sees, and *reported* ones.

    Both have the same layout. The reported are for the data's own columns and contrasts.
    """

    columns: Sequence[str]  # the names of those that are `shown`
    family: Family
    layout: Layout
    basis: Basis
    shown: slice = field(default_factory=lambda: slice(0, None))
    recodings: Sequence[tuple[range, Recoding]] = ()
    parts: Sequence[Part | None] = ()

    @classmethod
    def of(cls, model: Model, family: Family, layout: Layout, basis: Basis) -> Parameters:
        return cls(
            model.shown_names, family, layout, basis, model.shown, model.recodings, model.parts
        )

    @property
    def _first(self) -> int:
        """The first column with a coefficient. An ordinal model's intercept is a threshold."""
        return int(self.family.has_thresholds)

    @cached_property
    def coefficients(self) -> Array:
        """Where the coefficients of the table stand in a reported vector."""
        (start, stop, _), layout = self.shown.indices(self.layout.p), self.layout
        own = np.arange(max(start, self._first), stop + (layout.k - 1) * layout.p)
        return np.r_[own, *self.modelled.values()] if self.modelled else own

    @cached_property
    def modelled(self) -> dict[str, slice]:
        """Where the coefficients stand of each other part that has a formula."""
        if not isinstance(family := self.family, Composite):
            return {}
        own = zip(family.parts, self.layout.places, strict=True)
        return {name: place for name, place in own if name in family.modelled}

    @cached_property
    def terms(self) -> dict[str, Array]:
        """The places of the other parts' terms, by names such as `zero~x`."""
        own = (part for part in self.parts if part)
        return {
            f"{part.name}~{term}": self.modelled[part.name].start + np.array(columns)
            for part in own
            for term, columns in part.encoder.term_columns().items()
        }

    @property
    def intercepts(self) -> list[str]:
        """The names of the intercepts that the table shows."""
        is_shown = self.layout.intercept and not self.family.has_thresholds
        own = (
            self.names[: self.layout.k * len(self.columns) : len(self.columns) or 1]
            if is_shown
            else []
        )
        return own + [
            f"{part.name}~Intercept" for part in self.parts if part and part.encoder.intercept
        ]

    def name_at(self, place: Any) -> str:
        return self.names[int(np.searchsorted(self.coefficients, place))]

    @property
    def auxiliary(self) -> Array:
        """Where the family's own parameters stand in a reported vector."""
        own = np.arange(self.layout.k * self.layout.p, self.layout.size)
        own = np.setdiff1d(own, self.coefficients) if self.modelled else own
        return np.append(np.arange(self._first), own)

    @property
    def places(self) -> Array:
        """Those of the coefficients, and then those of the family's own parameters."""
        return np.append(self.coefficients, self.auxiliary)

    @cached_property
    def names(self) -> list[str]:
        """Of the coefficients, as `class:term` where there are several columns of them."""
        if self.family.predictors is None:
            given = {part.name: part.encoder.names() for part in self.parts if part}
            others = (
                f"{part}~{name}"
                for part, at in self.modelled.items()
                for name in given.get(part) or range(at.stop - at.start)
            )
            return [*self.columns[self._first * (not self.shown.start) :], *others]
        return [f"{label}:{name}" for label in self.family.predictors for name in self.columns]

    def report(self, working: Array) -> Array:
        """The reported parameters for these working ones. It is linear, on the last axis."""
        k, p, leading = self.layout.k, self.layout.p, working.shape[:-1]
        reported = working.copy()
        coefficients = self.basis.to_data(working[..., : k * p].reshape(*leading, k, p))
        reported[..., : k * p] = coefficients.reshape(*leading, k * p)
        for part, at in zip(self.basis.parts, self.layout.places, strict=False):
            reported[..., at] = part.to_data(working[..., at])
        if self.family.has_thresholds:
            reported[..., k * p :] -= reported[..., :1]
            reported[..., 0] *= -1
        return self.recoded(reported) if self.recodings else reported

    def _recoded_parts(self) -> Iterator[tuple[int, slice, Recoding]]:
        """For each predictor and contrast: the place of the intercept, and those of the levels."""
        for first in range(0, self.layout.k * self.layout.p, self.layout.p):
            for columns, recoding in self.recodings:
                yield first, slice(first + columns.start, first + columns.stop), recoding

    def recoded(self, values: Array) -> Array:
        """Contrasts' coefficients in place of indicators', on the last axis."""
        values = values.copy()
        for first, own, recoding in self._recoded_parts():
            effects = np.insert(values[..., own], 0, 0.0, axis=-1)
            values[..., first] += effects.mean(axis=-1)
            values[..., own] = recoding.coefficients(effects)
        return values

    def working(self, reported: Array) -> Array:
        """The inverse of `report`."""
        working, (k, p) = reported.copy(), self.layout[:2]
        for first, own, recoding in self._recoded_parts():
            effects = recoding.effects(working[..., own])
            working[..., first] += effects[..., 0]
            working[..., own] = effects[..., 1:] - effects[..., :1]
        if self.family.has_thresholds:
            working[..., k * p :] -= reported[..., :1]
            working[..., 0] *= -1
        coefficients = self.basis.to_working(working[..., : k * p].reshape(-1, p))
        working[..., : k * p] = coefficients.reshape(*working.shape[:-1], k * p)
        for part, at in zip(self.basis.parts, self.layout.places, strict=False):
            working[..., at] = part.to_working(working[..., at])
        return working

    def values(self, estimate: Estimate) -> Array:
        """The reported estimates: NaN where aliased, and infinite where separated."""
        values = self.report(estimate.parameters)
        if estimate.direction is not None and estimate.undetermined is not None:
            null, direction = (
                self._report_without_noise(v) for v in (estimate.undetermined, estimate.direction)
            )
            values = np.where(null != 0, np.where(direction < 0, -np.inf, np.inf), values)
            if self.family.is_composite:  # such as the mean's, of a level that has only zeros
                values[(null != 0) & (direction == 0)] = np.nan
        if estimate.boundary == "precision":
            values[-1] = np.inf
        is_aliased = self.layout.spread(self.basis.aliased, self.basis.parts_aliased)
        if self.recodings and is_aliased.any():  # all contrasts that the data leaves open
            probe = self.layout.spread(self.basis.probe, 0.0)
            for _, own, _ in self._recoded_parts():
                if is_aliased[own].any():
                    is_aliased |= np.abs(self.recoded(probe)) > 1e-9 * np.abs(probe[own]).max()
        values[is_aliased] = np.nan
        return values

    def _report_without_noise(self, working: Array) -> Array:
        """As `report`, with exact zeros where only rounding is left of terms that cancel."""
        terms = np.abs(self.report(units(self._mixed).T)).T @ np.abs(working[self._mixed])
        reported = self.report(working)
        for _, own, _ in self._recoded_parts():
            terms[own] += 1e-3 * np.abs(working[own]).max()
        return np.where(np.abs(reported) > 1e-7 * terms, reported, 0.0)

    @property
    def _mixed(self) -> Array:
        """A mask of the working parameters that also enter other reported ones than their own."""
        by_column = np.zeros(self.layout.p, dtype=bool)
        by_column[self.basis.replaced] = True
        by_column[: self._first] = True
        own = self.basis.of_parts(lambda b: np.isin(np.arange(len(b.aliased)), b.replaced), False)
        return self.layout.spread(by_column, own)

    def reporting(self) -> Any:
        """The matrix of `report`, as a sparse array."""
        from scipy import sparse

        mixed, identity = self._mixed, sparse.eye_array(self.layout.size, format="csr")
        changes = self.report(units(mixed).T).T - units(mixed)
        return (identity + sparse.csr_array(changes) @ identity[mixed]).tocsr()

    def contrasts(self, reported: Array) -> Array:
        """Linear functions of the reported parameters, a column each, as ones of the working."""
        working = reported.copy()
        for first, own, recoding in self._recoded_parts():
            shares = recoding.transposed(reported[own].T).T
            working[own] = shares[1:] + reported[first] / len(shares)
        working[self._mixed] = self.report(units(self._mixed).T) @ reported
        return working

    def of_columns(self, columns: Sequence[int]) -> Array:
        """Where these columns' coefficients stand in a reported vector, for every predictor."""
        return np.flatnonzero(self.layout.spread(np.isin(np.arange(self.layout.p), columns), False))

    def variances(self, covariance: Covariance, places: Array | None = None) -> Array:
        """The reported parameters' variances, all or some, without forming the whole matrix."""
        size, mixed = self.layout.size, self._mixed
        if places is not None and len(places) <= _FEW and len(places) < size / 4:
            return self._one_by_one(covariance, places)
        if self.recodings:
            return self._recoded_variances(covariance)[slice(None) if places is None else places]
        variances = covariance.diagonal()
        if mixed.any():
            own = units(mixed)
            spread, columns = self.report(own.T).T - own, covariance @ own
            variances = variances + (spread * (2 * columns + spread @ columns[mixed])).sum(axis=1)
        return variances if places is None else variances[places]

    def _one_by_one(self, covariance: Covariance, places: Array) -> Array:
        chunks = np.array_split(places, len(places) * self.layout.size // 2**20 + 1)
        return np.concatenate([covariance.variances(self.contrasts_at(c)) for c in chunks])

    def _recoded_variances(self, covariance: Covariance) -> Array:
        """The variances where a large factor has contrasts, which would be slow one by one.

        If the covariance is diagonal plus low rank, running sums give those of any contrast. If
        not, sum contrasts still need only each level's covariance with the levels' mean.
        """
        plain, form = replace(self, recodings=()), covariance.as_diagonal_and_low_rank()
        variances, is_left = plain.variances(covariance), np.zeros(self.layout.size, dtype=bool)
        for first, own, recoding in self._recoded_parts():
            is_left[first] = True
            if form:
                variances[own] = recoding.variances(np.append(0.0, form[0][own]))
                variances[own] += (self.report(form[1].T)[:, own] ** 2).sum(axis=0)
            elif recoding.total:
                total = np.zeros((self.layout.size, 1))
                total[own] = recoding.total
                shared = plain.report((covariance @ plain.contrasts(total))[:, 0])[own]
                variances[own] = np.append(0.0, (variances[own] + 2 * shared)[:-1])
                variances[own] += recoding.total * shared.sum()
            else:
                is_left[own] = True
        variances[is_left] = self._one_by_one(covariance, np.flatnonzero(is_left))
        return variances

    def contrasts_at(self, places: Array) -> Array:
        """The reported parameters at these places, as linear functions of the working ones."""
        return self.contrasts(np.equal.outer(np.arange(self.layout.size), places).astype(float))

    def covariance(self, covariance: Covariance, places: Array) -> Array:
        """The reported matrix, at these places."""
        if len(places) > self.layout.size / 2:
            return np.asarray(
                self.report(self.report(covariance.dense()).T)[np.ix_(places, places)]
            )
        what = f"The covariance of {counted(len(places), 'coefficient')}"
        require(5 * self.layout.size * len(places), what, "Use `se`, which needs no such matrix.")
        contrasts = self.contrasts_at(places)
        matrix = contrasts.T @ (covariance @ contrasts)
        return np.asarray((matrix + matrix.T) / 2)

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
