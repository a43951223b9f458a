"""Newton's method for many small models at once, as stacks of small matrices.

Models are the first axis of every array. Each takes its own steps, and leaves the stack when it has
converged. One that shows any sign of trouble is given up, for the ordinary solvers to settle.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from cumulant.families.base import Curvature, Family
from cumulant.support.types import Array

_TOLERANCE = 1e-6  # in standard errors, before a last step that costs no pass
_MOST_STEPS, _MOST_ROUNDS = 25, 100
_MOVING = 1e-3  # a predictor that the last step moves so far may be on its way to infinity


class Points(NamedTuple):
    x: Array
    values: Array
    gradients: Array
    hessians: Array

    def take(self, models: Array) -> Points:
        return Points(*(part[models] for part in self))


@dataclass(frozen=True)
class Stack:
    """`X` is (models, p, n), or (p, n) if all share it. The others have a row for each model, or
    one for all. Each loss gains sum(ridge x^2 / 2 + lasso |x|). A coefficient that is `held` stays
    at its starting value."""

    family: Family
    X: Array
    y: Array
    weights: Array | None = None
    offset: Array | None = None
    held: Array | None = None
    ridge: Array | None = None
    lasso: Array | None = None

    def take(self, models: Array) -> Stack:
        names = "y", "weights", "offset", "held", "ridge", "lasso"
        own = {k: v[models] for k in names if (v := getattr(self, k)) is not None and v.ndim == 2}
        stack = replace(self, X=self.X[models] if self.X.ndim == 3 else self.X, **own)
        if self.X.ndim == 2:
            vars(stack)["_products"] = self._products
        return stack

    @cached_property
    def _products(self) -> Array:
        """The product of each pair of shared columns. One matrix product then gives every X'WX."""
        i, j, _ = _pairs(len(self.X))
        return np.asarray((self.X[i] * self.X[j]).T)

    def times(self, x: Array) -> Array:
        return np.asarray(x @ self.X if self.X.ndim == 2 else (x[:, None] @ self.X)[:, 0])

    def gram(self, weights: Array) -> Array:
        if self.X.ndim == 3:
            return np.asarray((self.X * weights[:, None]) @ self.X.swapaxes(1, 2))
        return np.asarray((weights @ self._products).take(_pairs(len(self.X))[2], axis=1))

    def predictors(self, x: Array) -> Array:
        eta = self.times(x)
        return eta if self.offset is None else eta + self.offset

    def evaluate(self, x: Array, kind: Curvature = "observed") -> Points:
        eta = self.predictors(x)
        y = self.y.ravel() if self.y.ndim == 2 else self.y[None].repeat(len(x), axis=0).ravel()
        row = self.family.derivatives(y, eta.reshape(1, -1), kind)
        loss, slope, curvature = (
            own.reshape(eta.shape) for own in (row.loss, row.slope, row.curvature[0, 0])
        )
        if self.weights is not None:
            loss, slope, curvature = (
                loss * self.weights,
                slope * self.weights,
                curvature * self.weights,
            )
        values, hessians = loss.sum(axis=1), self.gram(curvature)
        gradients = slope @ self.X.T if self.X.ndim == 2 else (self.X @ slope[..., None])[..., 0]
        if self.ridge is not None:
            values += (self.ridge * x**2).sum(axis=1) / 2
            gradients += self.ridge * x
            np.einsum("gii->gi", hessians)[:] += self.ridge
        if self.lasso is not None:
            values += (self.lasso * np.abs(x)).sum(axis=1)
        if self.held is not None:
            gradients, hessians = gradients * ~self.held, _among(hessians, ~self.held)
        return Points(x, values, gradients, hessians)


@cache
def _pairs(p: int) -> tuple[Array, Array, Array]:
    """The rows and columns of a lower triangle, and the place among them of each entry."""
    (i, j), places = np.tril_indices(p), np.empty((p, p), dtype=int)
    places[i, j] = places[j, i] = np.arange(len(i))
    return i, j, places


def maximise_all(
    stack: Stack, start: Array, units: Array | None, anticipates: bool = False
) -> tuple[Points, Array]:
    """The estimates, with their curvatures, and a mask of the models that converged plainly.

    `units` has each model's `Objective.unit`, or is None if the dispersion is estimated. A step
    that does not lower a model's loss enough is undone, and tried again at half the size.

    If it `anticipates`, a model stops once its last step should meet the tolerance, at the rate of
    the step before. That saves a pass, and leaves the curvature a step behind.
    """
    points, places = stack.evaluate(start), np.arange(len(start))
    found, converged = Points(*map(np.copy, points)), np.zeros(len(start), dtype=bool)
    sizes, is_open = np.ones(len(start)), np.ones(len(start), dtype=bool)
    previous = np.zeros(len(start))  # the decrement before a whole step, or else zero
    for _ in range(_MOST_STEPS):
        steps = _steps(points, stack.lasso)
        decrements = np.einsum("gi,gij,gj->g", steps, points.hessians, steps)
        unit = np.abs(points.values) / stack.X.shape[-1] if units is None else units[places]
        goal = _TOLERANCE**2 * unit
        is_near = (decrements**2 <= goal * previous) & anticipates
        is_done = is_open & (decrements <= goal)
        if (is_done | is_near).any():
            is_still = np.abs(stack.times(steps)).max(axis=1) < _MOVING
            is_done |= is_open & is_near & is_still
            own_places = places[is_done]
            for whole, own in zip(found, points._replace(x=points.x + steps), strict=True):
                whole[own_places] = own[is_done]
            converged[own_places] = is_still[is_done] | stack.family.is_quadratic
        is_open &= ~is_done & np.isfinite(decrements + points.values)
        if not is_open.any():
            break
        if np.count_nonzero(is_open) < 0.7 * len(is_open):
            stack, points = stack.take(is_open), points.take(is_open)
            places, steps, sizes = places[is_open], steps[is_open], sizes[is_open]
            decrements, is_open = decrements[is_open], is_open[is_open]
        trials = stack.evaluate(points.x + np.where(is_open[:, None], sizes[:, None] * steps, 0))
        noise = 1e-13 * np.abs(points.values)
        is_worse = ~(trials.values <= points.values - 0.1 * sizes * decrements + noise)
        if is_worse.any():
            for trial, before in zip(trials, points, strict=True):
                trial[is_worse] = before[is_worse]
        previous = np.where(is_worse | (sizes < 1), 0, decrements)
        points, sizes = trials, np.where(is_worse, sizes / 2, 1.0)
    return found, converged


def solved(matrices: Array, vectors: Array) -> Array:
    """NaN for the matrices that are singular."""
    try:
        return np.linalg.solve(matrices, vectors)
    except np.linalg.LinAlgError:
        is_regular, result = np.linalg.slogdet(matrices)[0] != 0, np.full(vectors.shape, np.nan)
        result[is_regular] = np.linalg.solve(matrices[is_regular], vectors[is_regular])
        return result


def _among(matrices: Array, is_free: Array) -> Array:
    """The matrices among the free coefficients, padded with the identity for the others."""
    is_kept = is_free[..., None] & is_free[..., None, :]
    return np.where(is_kept, matrices, np.eye(matrices.shape[-1]))


def _steps(points: Points, lasso: Array | None) -> Array:
    """The step to the minimum of each model's quadratic approximation, plus any lasso penalty.

    A lasso takes an active-set method, much like the feature-sign search of Lee, Battle, Raina and
    Ng (2007). It solves for the coefficients that are not zero, or whose slope exceeds their
    penalty, and goes as far as the first change of sign. The step is NaN if that does not settle.
    """
    x, _, slopes, H = points
    if lasso is None:
        return -solved(H, slopes[..., None])[..., 0]
    z, is_settled, lengths = x, np.zeros(len(x), dtype=bool), np.sqrt(np.einsum("gii->gi", H))
    is_cautious = np.zeros(len(x), dtype=bool)
    for _ in range(_MOST_ROUNDS):
        violations = np.where(
            (z == 0) & (lasso > 0), (np.abs(slopes) - lasso * (1 + 1e-10)) / lengths, 0
        )
        if (is_finished := is_settled & ~(violations > 0).any(axis=1)).all():
            break
        # If several entered together and one took the wrong sign, the worst violator enters alone.
        least = np.where(is_cautious, np.where(is_settled, violations.max(axis=1), np.inf), 0)
        enters = (violations > 0) & (violations >= least[:, None])
        signs = np.where(enters, -np.sign(slopes), np.sign(z))
        is_free = enters | (z != 0) | (lasso == 0)
        moves = -solved(_among(H, is_free), ((slopes + lasso * signs) * is_free)[..., None])[..., 0]
        crosses = (lasso > 0) & (signs * (z + moves) < 0)
        reach = np.where(crosses, -z / np.where(crosses, moves, 1), np.inf)
        share = np.minimum(reach.min(axis=1, keepdims=True), 1)
        target = np.where(reach <= share, 0.0, z + share * moves)
        is_cautious |= share[:, 0] == 0
        is_settled = np.where(share[:, 0] == 0, is_settled, ~crosses.any(axis=1))
        z, slopes = target, slopes + (H @ (target - z)[..., None])[..., 0]
    return np.where(is_finished[:, None], z - x, np.nan)
