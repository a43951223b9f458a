"""Choosing penalties' strengths, and the dispersion, by Laplace's approximation to the evidence.

The coefficients are integrated out, and those that no penalty holds have a flat prior, as in REML.
The gradient follows the mode by implicit differentiation (Wood, 2011).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Objective, Point
from cumulant.engine.penalties import Penalty, at_strengths, penalised, penalty_at
from cumulant.engine.rows import Block
from cumulant.families.base import Curvature, Family
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.estimate import find_mode
from cumulant.fitting.measures import log_likelihood
from cumulant.fitting.predictor_covariance import PredictorCovariance, slopes, square
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import minimise
from cumulant.solvers.newton import Newton
from cumulant.solvers.steering import Steering
from cumulant.support.errors import DataError
from cumulant.support.types import Array

LEAST_PIVOT = 1e-13  # of a posterior's precision
_LEVEL = 1e-6  # a change in the log evidence that counts as none
_GRID = np.arange(-30.0, 31.0)
_STEP = 1e-3


@dataclass
class Marginal(Objective):
    """Minus the log evidence, up to a constant.

    Its arguments are the log strength of each penalty that has a rank, and then the log dispersion
    if that is not given. `mode` is the last one found, from which the next is sought.
    """

    likelihood: Likelihood
    basis: Basis
    penalties: Sequence[Penalty]
    dispersion: float | None
    mode: Array

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        """The curvature is by differences of the gradient, and keeps Newton's steps short."""
        value, gradient = self._value_and_gradient(x)
        if not curvature:
            return Point(x, value, gradient)
        if value == math.inf:
            return Point(x, value, gradient, Symmetric.of(np.eye(len(x))))
        bends, axes = np.linalg.eigh(self.curvature(x))
        bends = np.maximum(np.abs(bends), np.abs(gradient @ axes) / 4 + 1e-12)
        return Point(x, value, gradient, Symmetric.of((axes * bends) @ axes.T))

    def curvature(self, x: Array) -> Array:
        above, below = (
            np.array([self._value_and_gradient(x + step)[1] for step in h * np.eye(len(x))])
            for h in (_STEP, -_STEP)
        )
        return np.asarray((above - below + (above - below).T) / (4 * _STEP))

    def scaled(self, x: Array) -> tuple[tuple[Penalty, ...], float]:
        """The penalties on the loss, which is at unit dispersion, and the dispersion."""
        dispersion = self.dispersion or math.exp(x[-1])
        return tuple(each * dispersion for each in at_strengths(self.penalties, x)), dispersion

    def laplace(self, x: Array) -> tuple[float, Cholesky, float]:
        """The value, the factor of the curvature at the mode, and the rows' loss there."""
        penalties, dispersion = self.scaled(x)
        loss, factor = self._find_mode(penalties)
        ranks = [each.rank for each in penalties if each.rank]
        log_prior = (
            np.dot(ranks, x[: len(ranks)]) / 2 - penalty_at(penalties, self.mode)[0] / dispersion
        )
        log_width = (len(self.mode) * math.log(dispersion) - factor.log_determinant()) / 2
        value = -(self._loglik(loss, dispersion) + log_prior + log_width)
        return (value if factor.is_definite and math.isfinite(value) else math.inf), factor, loss

    def _value_and_gradient(self, x: Array) -> tuple[float, Array]:
        (value, factor, loss), (penalties, dispersion) = self.laplace(x), self.scaled(x)
        if value == math.inf:
            return value, np.zeros(len(x))
        inverse, pull = factor.selected_inverse(), factor.solve(self._log_det_slope(factor))
        gradient, by_dispersion = [], -len(self.mode) / 2
        for penalty in penalties:
            size, slope = penalty.value_and_gradient(self.mode)
            # A stronger penalty adds to the curvature, and also moves the mode to another one.
            by_curvature = (_trace(inverse, penalty) - pull @ slope) / 2
            by_dispersion += by_curvature
            if penalty.rank:
                gradient.append(size / dispersion - penalty.rank / 2 + by_curvature)
        if self.dispersion is None:
            above, below = (self._loglik(loss, dispersion * math.exp(h)) for h in (1e-4, -1e-4))
            gradient.append(by_dispersion - (above - below) / 2e-4)
        return value, np.array(gradient)

    def _find_mode(self, penalties: tuple[Penalty, ...]) -> tuple[float, Cholesky]:
        objective = replace(self.likelihood, penalties=penalties)
        self.mode = find_mode(objective, self.basis, Newton(), self.mode).parameters
        for kind in "observed", "expected":
            loss, _, hessian = self.likelihood.sweep(
                self.mode, kind, objective.layout.hessian, "bulky"
            )
            if (factor := Cholesky(penalised(hessian, penalties), LEAST_PIVOT)).is_definite:
                break
        return loss, factor

    def _loglik(self, loss: float, dispersion: float) -> float:
        """With the dispersion given, the loss will do, which needs no `log_base`."""
        if self.dispersion:
            return -loss / dispersion
        return log_likelihood(self.likelihood, self.mode, dispersion)

    def _log_det_slope(self, factor: Cholesky) -> Array:
        """The gradient of the curvature's log determinant by the coefficients."""
        layout, family, mode = self.likelihood.layout, self.likelihood.family, self.mode
        covariance = PredictorCovariance(Inverse(factor, self.likelihood.free), layout)

        def total(block: Block) -> Array:
            (eta, auxiliary), Q = layout.predictors(block, mode), covariance(block.X)

            def leverage(at: Family, z: Array) -> Array:
                W = square(at.derivatives(block.y, z, "observed").curvature, len(Q))
                return np.asarray(np.einsum("ijn,ijn->n", W, Q))

            return layout.gradient(
                block, block.weigh(slopes(leverage, family.at(auxiliary), eta, Q))
            )

        return self.likelihood.rows.sum(total)


@dataclass
class _Expanded(Marginal):
    """With the loss taken to second order about a point, so that no rows are read.

    It is exact for the Gaussian family with the identity link.
    """

    about: Point

    def _find_mode(self, penalties: tuple[Penalty, ...]) -> tuple[float, Cholesky]:
        x, loss, gradient, hessian, _ = self.about
        assert hessian is not None
        factor = Cholesky(penalised(hessian, penalties), LEAST_PIVOT)
        step = -factor.solve(gradient + penalty_at(penalties, x)[1])
        self.mode = x + step
        return max(loss + float(step @ (gradient + hessian @ step / 2)), 1e-13 * loss), factor

    def _loglik(self, loss: float, dispersion: float) -> float:
        return -loss / dispersion - self.likelihood.totals.nobs * math.log(dispersion) / 2

    def _log_det_slope(self, factor: Cholesky) -> Array:
        return np.zeros(len(self.mode))


def _trace(inverse: Symmetric, penalty: Penalty) -> float:
    """Of the inverse curvature times the penalty's precision."""
    if isinstance(penalty.precision, Symmetric):
        return inverse.trace_with(penalty.precision)
    return float(inverse.diag() @ penalty.precision)


class Choice(NamedTuple):
    """`df` is that of the inverse chi-square whose log density bends as the evidence does in the
    log dispersion. For a Gaussian with a flat prior, it is the rows less the coefficients."""

    log_strengths: Array
    is_level: Array  # for each strength, whether the evidence only rises as it grows
    dispersion: float
    df: float
    mode: Array


def choose(
    likelihood: Likelihood, basis: Basis, penalties: Sequence[Penalty], dispersion: float | None
) -> Choice:
    """The strengths, and a dispersion that is None, at which the evidence is highest."""
    count, is_sought = sum(bool(each.rank) for each in penalties), dispersion is None
    marginal = Marginal(likelihood, basis, penalties, dispersion, find_start(likelihood))
    x, floor = np.zeros(count + is_sought), -math.inf
    if is_sought:
        first = 2 * likelihood.evaluate(marginal.mode).value / likelihood.totals.nobs
        x[-1] = math.log(first) if 0 < first < math.inf else 0.0
        floor = x[-1] - 50
    x, expanded = _highest_region(marginal, x, floor)
    marginal = expanded if likelihood.is_quadratic else marginal
    solution = minimise(Newton(tol=1e-4), marginal, x, is_stuck=lambda at: at.point.x[-1] <= floor)
    x = solution.x
    bends = marginal.curvature(x).diagonal()
    if is_sought and (x[-1] <= floor or bends[-1] < 1e-2):
        raise DataError(
            "The model can fit these rows exactly, so they do not determine the dispersion. Give "
            "`dispersion`, or more rows."
        )
    if not solution.trace[-1].distance < 1e-2:
        raise DataError(
            "No maximum of the evidence was found. Give the prior's sd as a number and, if the "
            "family has a dispersion, give `dispersion`."
        )
    df = 2 * bends[-1] if is_sought else math.inf
    return Choice(x[:count], bends[:count] < 1e-5, marginal.scaled(x)[1], df, marginal.mode)


def _highest_region(marginal: Marginal, x: Array, floor: float) -> tuple[Array, _Expanded]:
    """The evidence can have several peaks, so its expansion is first searched far and wide."""
    likelihood, is_sought = marginal.likelihood, marginal.dispersion is None
    steering = Steering(likelihood, "pooled" if likelihood.is_quadratic else "exact")
    for attempt in range(5):
        objective = replace(likelihood, penalties=marginal.scaled(x)[0])
        marginal.mode = find_mode(objective, marginal.basis, Auto(), marginal.mode).parameters
        point = steering.evaluate(marginal.mode, "expected")
        expanded = _Expanded(**vars(marginal), about=point)
        if is_sought and not attempt and point.value > 0:
            x[-1] = max(math.log(2 * point.value / likelihood.totals.nobs), floor)
        before = x
        for way in np.eye(len(x))[: len(x) - is_sought]:
            x = _best_along(expanded, x, 2 * way)
        if is_sought and likelihood.is_quadratic:
            x = _best_along(expanded, x, -np.eye(len(x))[-1])
        if np.abs(x - before).max() <= 2 or x[-1] <= floor:
            break
    return x, expanded


def _best_along(marginal: Marginal, x: Array, way: Array) -> Array:
    """The best point of a coarse grid; of several as good, the first."""
    points = x + np.outer(_GRID, way)
    values = np.array([marginal.laplace(point)[0] for point in points])
    return np.asarray(points[np.argmax(values <= values.min() + _LEVEL)])
