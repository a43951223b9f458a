"""A starting point at which every row's mean is valid."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.families.base import Curvature, Derivatives
from cumulant.families.gaussian import Gaussian
from cumulant.solvers.driver import minimise
from cumulant.solvers.newton import Newton
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_SAFE_OFFSET = 30  # too small to overflow an exponential


def find_start(objective: Likelihood) -> Array:
    """The intercept-only guess if it is valid, else the nearest valid point to it."""
    layout, family, totals = objective.layout, objective.family, objective.totals
    guess, parameters = family.start(totals.means), objective.held_values.copy()
    coefficients, target = layout.split(parameters)[0], guess[: layout.k]
    if layout.widths:  # the intercepts of their designs
        parameters[[place.start for place in layout.places]] = guess[layout.k :]
    if layout.intercept:
        coefficients[:, 0] = target - totals.typical_offset
    if holds_any := objective.size < len(parameters):
        parameters = np.where(objective.free, parameters, objective.held_values)
    if (first := objective.first) and not layout.split(objective.held_values)[0].any():
        coefficients = layout.split(parameters)[0]
        coefficients[0, first.live] = first.factor.solve(first.pull[first.live])
        return parameters[objective.free]
    bears_offsets = objective.is_unbounded and family.link_name in ("log", "logit")
    is_safe = totals.largest_offset <= (_SAFE_OFFSET if bears_offsets else 0)
    if layout.intercept and is_safe and not (holds_any and objective.held_values.any()):
        return parameters[objective.free]
    if layout.intercept and _is_valid(objective, parameters):
        return parameters[objective.free]
    low, high = family.domain
    room = min(target[0] - low, high - target[0])
    pulls = [_Pull(target, len(layout.widths))]
    if room < math.inf:
        pulls += [
            replace(pulls[0], low=low + s * room, high=high - s * room, spring=1e-3 * s**2)
            for s in (0.3, 1e-2, 1e-4)
        ]
    squares = replace(objective, family=Gaussian(), penalties=())
    squares = squares.holding(layout.spread(np.zeros(layout.p, dtype=bool), True), parameters)
    for pull in pulls:
        if objective.gram is not None:
            nearest = minimise(
                Newton(max_iter=50), replace(squares, loss=pull), parameters[squares.free]
            )
            parameters = squares.parameters(nearest.x)
        if _is_valid(objective, parameters):
            return parameters[objective.free]
    raise DataError(
        f"No coefficients were found that give every row a valid mean for the {family.name} "
        f"family with the {family.link_name} link. Add an intercept, check the offset, or use "
        "another link."
    )


def _is_valid(objective: Likelihood, parameters: Array) -> bool:
    return objective.evaluate(parameters[objective.free]).value < math.inf


@dataclass(frozen=True)
class _Pull:
    """A loss that draws each predictor to its target, and harder into [low, high]."""

    target: Array
    n_auxiliary: int
    low: float = -math.inf
    high: float = math.inf
    spring: float = 1.0

    def at(self, auxiliary: Array) -> _Pull:
        return self

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        away, outside = eta - self.target[:, None], eta - np.clip(eta, self.low, self.high)
        loss = (self.spring * away**2 + outside**2).sum(axis=0) / 2
        slope = np.pad(self.spring * away + outside, [(0, self.n_auxiliary), (0, 0)])
        entries = {(i, i): self.spring + (row != 0) for i, row in enumerate(outside)}
        return Derivatives(loss, slope, entries if curvature else {})
