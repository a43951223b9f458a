"""Choosing a prior's scale, and the dispersion, by Laplace's approximation to the evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Objective, Point
from cumulant.engine.penalties import Penalty
from cumulant.families.base import Curvature
from cumulant.fitting.estimate import find_mode
from cumulant.fitting.marginal.components import Components
from cumulant.fitting.marginal.expansion import Expanded
from cumulant.fitting.marginal.objective import Marginal
from cumulant.fitting.marginal.search import NEGLIGIBLE
from cumulant.fitting.start import find_start
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import minimise
from cumulant.solvers.newton import Newton
from cumulant.solvers.steering import Steering
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_GRID = np.arange(-30.0, 31.0)
_STEP = 1e-3


@dataclass
class _ByStrengths(Objective):
    """The evidence by the log strength of each penalty that has a rank, and then by any log
    dispersion. A prior stays as it is when that changes."""

    marginal: Marginal

    @property
    def _is_tuned(self) -> Array:
        return np.array([bool(each.rank) for each in self.marginal.components.penalties])

    def dispersion(self, x: Array) -> float:
        given = self.marginal.dispersion
        return math.exp(x[-1]) if isinstance(given, str) else given

    def relative(self, x: Array) -> Array:
        """The marginal's own arguments."""
        logs, count = np.zeros(len(self._is_tuned)), self._is_tuned.sum()
        logs[self._is_tuned] = x[:count]
        return np.append(np.exp(-logs / 2) / math.sqrt(self.dispersion(x)), x[count:])

    def value(self, x: Array) -> float:
        return laplace.value if (laplace := self.marginal.at(self.relative(x))) else math.inf

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        """The curvature is by differences of the gradient, and keeps Newton's steps short."""
        own, value, slopes, *_ = self.marginal.evaluate(self.relative(x))
        by_logs = -(slopes * own)[: (count := len(self._is_tuned))] / 2
        gradient = np.append(by_logs[self._is_tuned], slopes[count:] + by_logs.sum())
        if not curvature:
            return Point(x, value, gradient)
        if value == math.inf:
            return Point(x, value, gradient, Symmetric.of(np.eye(len(x))))
        eigenvalues, axes = np.linalg.eigh(self.curvature(x))
        eigenvalues = np.maximum(np.abs(eigenvalues), np.abs(gradient @ axes) / 4 + 1e-12)
        return Point(x, value, gradient, Symmetric.of((axes * eigenvalues) @ axes.T))

    def curvature(self, x: Array) -> Array:
        above, below = (
            np.array([self.evaluate(x + step).gradient for step in h * np.eye(len(x))])
            for h in (_STEP, -_STEP)
        )
        return np.asarray((above - below + (above - below).T) / (4 * _STEP))


class Choice(NamedTuple):
    """`df` is that of the inverse chi-square whose log density bends as the evidence does in the
    log dispersion. For a Gaussian with a flat prior, it is the rows less the coefficients."""

    log_strengths: Array
    is_unbounded: Array  # for each strength, whether the evidence only rises as it grows
    dispersion: float
    df: float
    mode: Array


def choose(
    likelihood: Likelihood, basis: Basis, penalties: Sequence[Penalty], dispersion: float | None
) -> Choice:
    """The strengths, and a dispersion that is None, at which the evidence is highest."""
    count, is_sought = sum(bool(each.rank) for each in penalties), dispersion is None
    components, free = Components(likelihood.size, (), penalties), likelihood.free
    start = find_start(likelihood)
    marginal = Marginal(
        likelihood, components, dispersion or "sought", ~free, free, start, allows_edge=True
    )
    x, floor = np.zeros(count + is_sought), -math.inf
    if is_sought:
        first = 2 * likelihood.evaluate(start).value / likelihood.totals.nobs
        x[-1] = math.log(first) if 0 < first < math.inf else 0.0
        floor = x[-1] - 50
    x, expanded = _highest_region(evidence := _ByStrengths(marginal), basis, x, floor)
    evidence = expanded if likelihood.is_quadratic else evidence
    solution = minimise(Newton(tol=1e-4), evidence, x, is_stuck=lambda at: at.point.x[-1] <= floor)
    x = solution.x
    second = evidence.curvature(x).diagonal()
    if is_sought and (x[-1] <= floor or second[-1] < 1e-2):
        raise DataError(
            "The model can fit these rows exactly, so they do not determine the dispersion. Give "
            "`dispersion`, or more rows."
        )
    if not solution.trace[-1].distance < 1e-2:
        raise DataError(
            "No maximum of the evidence was found. Give the prior's sd as a number and, if the "
            "family has a dispersion, give `dispersion`."
        )
    df, last = 2 * second[-1] if is_sought else math.inf, evidence.marginal.last
    assert last is not None
    return Choice(
        x[:count], second[:count] < 1e-5, evidence.dispersion(x), df, last.mode.parameters
    )


def _highest_region(
    evidence: _ByStrengths, basis: Basis, x: Array, floor: float
) -> tuple[Array, _ByStrengths]:
    """The evidence can have several peaks, so its expansion is first searched far and wide."""
    marginal, likelihood = evidence.marginal, evidence.marginal.likelihood
    is_sought = marginal.dispersion == "sought"
    steering = Steering(likelihood, "pooled" if likelihood.is_quadratic else "exact")
    for attempt in range(5):
        objective = marginal.penalised(marginal.components.thetas(evidence.relative(x)))
        marginal.start = find_mode(objective, basis, Auto(), marginal.start).parameters
        point = steering.evaluate(marginal.start, "expected")
        expanded = _ByStrengths(Expanded.of(marginal, point))
        if is_sought and not attempt and point.value > 0:
            x[-1] = max(math.log(2 * point.value / likelihood.totals.nobs), floor)
        before = x
        for direction in np.eye(len(x))[: len(x) - is_sought]:
            x = _best_along(expanded, x, 2 * direction)
        if is_sought and likelihood.is_quadratic:
            x = _best_along(expanded, x, -np.eye(len(x))[-1])
        if np.abs(x - before).max() <= 2 or x[-1] <= floor:
            break
    return x, expanded


def _best_along(evidence: _ByStrengths, x: Array, direction: Array) -> Array:
    """The best point of a coarse grid; of several as good, the first."""
    points = x + np.outer(_GRID, direction)
    values = np.array([evidence.value(point) for point in points])
    return np.asarray(points[np.argmax(values <= values.min() + NEGLIGIBLE)])
