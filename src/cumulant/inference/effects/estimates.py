"""Functions of the parameters with their gradients, and their errors by the delta method."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from cumulant.fitting.covariance import Covariance
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.inference.effects.shifts import ShiftGradients
from cumulant.inference.errors.sandwich import confined_covariance
from cumulant.inference.tests.corrected import correction
from cumulant.support.types import Array

_CHUNK = 2**21  # the most numbers in gradients that are formed at once


class Estimates(NamedTuple):
    """(r, m) values. `gradients` gives the (rows, m, size) slopes of some rows by the parameters.

    `unsupported` is not 0 for a row that compares coefficients which have no standard error. It is
    a sum of their `unsupported_marks`, so it cancels between rows that share them.
    """

    values: Array
    gradients: Callable[[Array], Array]
    unsupported: Array

    def against(self, reference: int) -> Estimates:
        """The other rows, less this one."""
        others = np.delete(np.arange(len(self.values)), reference)
        gaps = self.between(others, np.full(len(others), reference))
        if isinstance(self.gradients, ShiftGradients) and self.gradients.is_large:
            return gaps._replace(gradients=self.gradients.against(reference))
        return gaps

    def between(self, later: Array, earlier: Array) -> Estimates:
        """Some rows, less others. A difference that is only rounding is zero."""

        def gradients(rows: Array) -> Array:
            distinct, places = np.unique(earlier[rows], return_inverse=True)
            return np.asarray(self.gradients(later[rows]) - self.gradients(distinct)[places])

        gaps = self.values[later] - self.values[earlier]
        gaps[np.abs(gaps) < 1e-14 * np.abs(self.values[earlier])] = 0
        return Estimates(gaps, gradients, self.unsupported[later] - self.unsupported[earlier])

    def logged(self) -> Estimates:
        return Estimates(
            np.log(self.values),
            lambda rows: self.gradients(rows) / self.values[rows, :, None],
            self.unsupported,
        )


def unsupported_marks(fit: Fitted) -> Array:
    """A random number for each column with an estimate but no error, and 0 for the others."""
    lacking = np.isinf(fit.values)
    if fit.has_errors and fit.covariance.is_costly:  # too many errors to work out unasked
        lacking |= fit.estimate.layout.spread(fit.unsupported, False) & ~np.isnan(fit.values)
    elif fit.has_errors:
        lacking = ~np.isnan(fit.values) & np.isnan(fit.errors)
    columns = np.zeros(fit.estimate.layout.p, dtype=bool)
    columns[fit.model.shown] = fit.estimate.layout.split(lacking)[0][:, fit.model.shown].any(axis=0)
    columns[: fit.model.shown.start] = fit.unsupported[: fit.model.shown.start]
    return np.asarray(columns * np.random.default_rng(0).uniform(1, 2, columns.shape))


def standard_errors(fit: Fitted, estimates: Estimates) -> Array:
    """By the delta method. NaN where the fit has no errors, or they do not hold."""
    if not fit.has_errors:
        return np.full(estimates.values.shape, np.nan)
    errors, estimate = np.sqrt(np.maximum(_variances(fit, estimates), 0)), fit.estimate
    errors[estimates.unsupported != 0] = np.nan
    if estimate.direction is not None:  # rows that are predicted perfectly show no spread
        errors[errors <= 1e-12 * np.abs(estimates.values)] = np.nan
    return errors


def under_covariance(fit: Fitted, function: Callable[[Covariance], Array]) -> Array:
    """A function that is linear in the covariance. Unless the mean is the predictor, an effect
    moves with each cluster's own level, whose variance a clustered covariance leaves out."""
    family, result = fit.family, fit.variances(function)
    is_linear = family.link_name == "identity" and not family.is_composite
    confined = None if is_linear else confined_covariance(fit)
    return result if confined is None else result + function(confined)


def _variances(fit: Fitted, estimates: Estimates) -> Array:
    basis, shifts = fit.estimate.basis, estimates.gradients
    is_plain = isinstance(shifts, ShiftGradients) and not any(
        own.start in shifts.columns for own, _ in basis.roots
    )
    if isinstance(shifts, ShiftGradients) and shifts.is_large and is_plain:
        shifts = replace(shifts, shared=basis.by_roots(shifts.shared, transposed=True))
        return under_covariance(fit, partial(shifts.variances, basis=basis))
    return _by_gradients(
        fit, estimates, lambda by: under_covariance(fit, methodcaller("variances", by))
    )


def for_limits(fit: Fitted, estimates: Estimates, errors: Array, is_linear: bool) -> Array:
    """The centres, errors and degrees of freedom from which tests and limits follow.

    Only an estimate that `is_linear` in the coefficients shares their bias. In a mean, the levels'
    own noise largely undoes it. Estimates too many to form their gradients are left as they are.
    """
    values, dfs = estimates.values, np.full(errors.shape, fit.df)
    is_large = isinstance(estimates.gradients, ShiftGradients) and estimates.gradients.is_large
    if is_large or not values.size:
        return np.stack([values, errors, dfs])
    if own := correction(fit):
        biases, factors, dfs = _by_gradients(fit, estimates, partial(own.of, fit))
        biases *= is_linear
        return np.stack([values - biases, own.errors(errors, biases, factors), dfs])
    if isinstance(fit, FittedMarginal) and fit.is_linear:
        dfs = _by_gradients(fit, estimates, fit.dfs_of)
    return np.stack([values, errors, dfs])


def _by_gradients(fit: Fitted, estimates: Estimates, function: Callable[[Array], Array]) -> Array:
    """The function gives one value for each column of gradients, or several such rows."""
    if not (rows := chunks(estimates, fit.estimate.layout.size)):
        return np.empty(estimates.values.shape)
    parts = [function(as_working(fit, estimates.gradients(own))) for own in rows]
    return np.concatenate(parts, axis=-1).reshape(*parts[0].shape[:-1], *estimates.values.shape)


def as_working(fit: Fitted, gradients: Array) -> Array:
    """The gradients as columns, and in the working basis, where the covariance is accurate."""
    layout, basis = fit.estimate.layout, fit.estimate.basis
    gradients, (k, p) = basis.by_roots(gradients.reshape(-1, layout.size), True), layout[:2]
    for start in range(0, k * p, p):
        gradients[:, start + basis.replaced] = gradients[:, start : start + p] @ basis.vectors.T
    for part, at in zip(basis.parts, layout.places, strict=False):
        gradients[:, at.start + part.replaced] = gradients[:, at] @ part.vectors.T
    return gradients.T


def chunks(estimates: Estimates, size: int) -> list[Array]:
    """Sets of rows whose gradients, of this size each, fit in memory together."""
    rows, count = len(estimates.values), math.ceil(estimates.values.size * size / _CHUNK)
    return np.array_split(np.arange(rows), min(count, rows)) if rows else []
