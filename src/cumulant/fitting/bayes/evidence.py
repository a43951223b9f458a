"""Choosing the dispersion and the prior's scale, by maximising the evidence in their logs."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cumulant.engine.objective import Point
from cumulant.fitting.bayes.normal import LEAST_PIVOT
from cumulant.fitting.bayes.posterior import Likelihood, PosteriorMeasures
from cumulant.fitting.bayes.priors import Prior
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import Cholesky
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver
from cumulant.solvers.newton import Newton
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_DISPERSION, _SCALE = 0, 1
_LEVEL = 1e-6  # a change in the log evidence that counts as none
_GRID = np.arange(30.0, -31.0, -1.0)

Function = Callable[[Array], float]


class Choice(NamedTuple):
    dispersion: float
    df: float
    scale: float
    scale_vanishes: bool
    near_mode: Array


@dataclass(frozen=True)
class _Expansion:
    """The loss to second order about a point, which gives an evidence with no pass over the rows.

    Up to a constant, it is exact for the Gaussian family with the identity link.
    """

    point: Point
    nobs: float
    prior_at: Callable[[float], Prior]

    def __call__(self, logs: Array) -> float:
        (dispersion, scale), (x, loss, gradient, hessian, _) = np.exp(logs), self.point
        assert hessian is not None
        prior = self.prior_at(scale)
        penalty = prior.times(dispersion)
        factor = Cholesky(penalty.added_to(hessian), LEAST_PIVOT)
        if not factor.is_definite:
            return -math.inf
        step = -factor.solve(gradient + penalty.value_and_gradient(x)[1])
        least = max(loss + float(step @ (gradient + hessian @ step / 2)), 1e-13 * loss)
        least += penalty.value_and_gradient(x + step)[0]
        log_width = ((len(x) - self.nobs) * logs[_DISPERSION] - factor.log_determinant()) / 2
        return float(prior.log_height - least / dispersion + log_width)


def choose(
    likelihood: Likelihood,
    prior_at: Callable[[float], Prior],
    dispersion: float | None,
    seeks_scale: bool,
) -> Choice:
    """A dispersion of None is sought."""
    objective = likelihood.objective
    nobs, is_exact = objective.totals.nobs, objective.family.is_quadratic
    sought = [_DISPERSION] * (dispersion is None) + [_SCALE] * seeks_scale
    x = find_start(objective)
    first = dispersion or 2 * objective.evaluate(x).value / nobs
    logs = np.log([first if 0 < first < math.inf else 1.0, 1.0])
    floor = logs[_DISPERSION] - 50

    def refitted(logs: Array, solver: Solver) -> PosteriorMeasures:
        nonlocal x
        prior = prior_at(math.exp(logs[_SCALE]))
        found = likelihood.mode(prior, math.exp(logs[_DISPERSION]), solver, x)
        x = found.estimate.parameters
        return found

    # The evidence can have several peaks, so the expansion is first searched far and wide.
    for attempt in range(5):
        refitted(logs, Auto())
        point = objective.evaluate(x, "expected", "pooled" if is_exact else "exact")
        expansion = _Expansion(point, nobs, prior_at)
        if dispersion is None and not attempt and point.value > 0:
            logs[_DISPERSION] = max(math.log(2 * point.value / nobs), floor)
        before = logs
        for axis in sought[::-1]:
            if axis == _SCALE or is_exact:
                logs = _scan(expansion, logs, axis)
        if np.abs(logs - before).max() <= 1 or logs[_DISPERSION] <= floor:
            break

    def by_refitting(logs: Array) -> float:
        found = refitted(logs, Newton())
        if dispersion is None:
            return found.log_evidence
        # Only differences matter, so the loss will do, which needs no log_base.
        loss = objective.evaluate(found.estimate.parameters).value
        return found.log_occam_factor - loss / dispersion

    evidence: Function = expansion if is_exact else by_refitting
    bends = [math.inf, math.inf]
    for _ in range(200):
        before = logs
        for axis in sought:
            if logs[_DISPERSION] > floor:
                logs, bends[axis] = _climb(evidence, logs, axis)
        if len(sought) == 1 or np.abs(logs - before).max() < 1e-5:
            break
    if logs[_DISPERSION] <= floor or not bends[_DISPERSION]:
        raise DataError(
            "The model can fit these rows exactly, so they do not determine the dispersion. Give "
            "`dispersion`, or more rows."
        )
    chosen, scale = np.exp(logs).tolist()
    return Choice(dispersion or chosen, _df(bends[_DISPERSION]), scale, not bends[_SCALE], x)


def _df(bend: float) -> float:
    """Of the inverse chi-square whose log density bends as much, in the log of the dispersion.

    For a Gaussian with a flat prior, that is the rows less the coefficients.
    """
    return 2 * bend


def choose_again(found: PosteriorMeasures, df: float) -> tuple[float, float, float]:
    """After an update: the dispersion's new value over its old, its df, and the rows' log evidence.

    The old rows' evidence is an inverse chi-square in the dispersion, and their precision goes as
    its inverse: the conjugate update of a Gaussian (Gelman and others, Bayesian Data Analysis).
    """
    conflict = found.prior.quadratic.value_and_gradient(found.estimate.parameters)[0]
    rest = found.log_evidence - found.loglik + conflict

    def evidence(logs: Array) -> float:
        ratio = math.exp(log := logs[_DISPERSION])
        loglik = replace(found, known_dispersion=found.dispersion * ratio).loglik
        return float(rest + loglik - conflict / ratio - df / 2 * (log + 1 / ratio - 1))

    logs, bend = _climb(evidence, np.zeros(2), _DISPERSION)
    if not bend:
        raise DataError(
            "The new rows lie too far from what the model expects for any dispersion to suit both "
            "them and the old ones. Check their units."
        )
    return math.exp(logs[_DISPERSION]), _df(bend), evidence(logs)


def _scan(function: Function, logs: Array, axis: int) -> Array:
    """The best point of a coarse grid along one axis; of several as good, the largest."""
    points = logs + np.outer(_GRID, np.eye(2)[axis])
    values = np.nan_to_num([function(point) for point in points], nan=-np.inf)
    return np.asarray(points[np.argmax(values >= values.max() - _LEVEL)])


def _climb(function: Function, logs: Array, axis: int) -> tuple[Array, float]:
    """Newton's method by differences along one axis, and the last curvature: 0 if it is level."""
    way, h = np.eye(2)[axis], 1e-2 if axis == _SCALE else 1e-3
    here = function(logs)
    for _ in range(40):
        below, above = function(logs - h * way), function(logs + h * way)
        slope, bend = (above - below) / (2 * h), (2 * here - above - below) / h**2
        if not math.isfinite(bend) or (abs(slope) < 10 * _LEVEL and bend < 1e-2):
            break
        step = slope / max(bend, abs(slope) / 2)
        while abs(step) >= h and not (there := function(logs + step * way)) > here:
            step /= 2
        logs = logs + step * way
        if abs(step) < h:
            return logs, bend
        here = there
    return logs, 0.0
