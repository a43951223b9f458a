"""Finding the highest evidence, and its curvature there."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cumulant.fitting.marginal.components import triangular
from cumulant.fitting.marginal.objective import SHORT_STEP, Laplace, Marginal
from cumulant.solvers.driver import Solution, Solver, Step, minimise
from cumulant.solvers.line_search import backtrack
from cumulant.support.types import Array

NEGLIGIBLE = 1e-6  # a change in the log evidence that counts as none
_FAR_LOG_RATIO, _MOST_FIXED_POINT_STEPS = 0.7, 8
_MOST_NARROWINGS = 6  # of the start, each to a third
_MOST_WIDENING = 100  # of a coefficient's variance, from its prior to its posterior
_STEPS_PER_HESSIAN = 15  # after so many steps, the Hessian is found by differences
_STEP = 1e-4  # in standard errors


@dataclass(frozen=True, kw_only=True)
class AverageInformation(Solver):
    """A quasi-Newton method, in which BFGS learns only what `Laplace.information` leaves out.

    While a variance is out by a large ratio, it takes fixed-point steps (Wood and Fasiolo, 2017).
    """

    name = "average_information"
    finishes = anticipates = True
    tol: float = 1e-4

    def steps(self, objective: Marginal, x: Array) -> Iterator[Step]:
        point, size = objective.evaluate(x), 0.0
        if point.value == math.inf:
            yield Step(point, size, point.gradient, 0.0)
            return
        secant_part, before, is_far, is_exact = np.zeros((len(x), len(x))), None, True, False
        # The value keeps the error of the mode's last step, so the line search must allow for it.
        noise = 1e6 * math.sqrt(objective.integrated.sum())
        for count in range(self.max_iter + 1):
            laplace = objective.at(point.x)
            assert laplace is not None
            cheap, limits = laplace.information, _step_limits(laplace)
            if is_exact or count % _STEPS_PER_HESSIAN == _STEPS_PER_HESSIAN - 1:
                hessian = hessian_by_differences(laplace, np.ones(len(x), dtype=bool))
                secant_part = hessian.positive() - cheap
            elif before and not is_far:
                s = point.x - before[0].x
                y = point.gradient - before[0].gradient + (cheap - before[1]) @ s / 2
                secant_part = _bfgs_update(cheap + secant_part, s, y) - cheap
            correction = _damped_step(cheap + secant_part, point.gradient, limits)
            if not point.gradient @ correction > 0:
                secant_part = np.zeros_like(cheap)
                correction = _damped_step(cheap, point.gradient, limits)
            yield (step := Step(point, size, correction, noise))
            if is_far := is_far and count < _MOST_FIXED_POINT_STEPS:
                fixed_point, ratio = _fixed_point_step(laplace, correction)
                if is_far := bool(ratio > _FAR_LOG_RATIO and point.gradient @ fixed_point > 0):
                    step = step._replace(correction=fixed_point)
            objective.last, before = laplace, (point, cheap)
            if reached := backtrack(objective, step):
                (point, size), is_exact = reached, False
            elif is_exact:
                return
            else:
                objective.last, before, is_exact, is_far = laplace, None, not is_far, False


def climb(solver: AverageInformation, marginal: Marginal, x: Array) -> Solution:
    """Where the link bounds the predictor, widely spread effects can put a row's mean on the bound.
    So the start is narrowed until they do not, and a climb that runs into the bound ends there."""
    for _ in range(0 if marginal.likelihood.is_unbounded else _MOST_NARROWINGS):
        if marginal.at(x):
            break
        x = x.copy()
        x[marginal.own] /= 3

    def is_stuck(step: Step) -> bool:
        return is_singular(marginal, step) or (
            0 < step.size < SHORT_STEP and is_blocked(marginal, step)
        )

    return minimise(solver, marginal, x, is_stuck=is_stuck)


def is_singular(marginal: Marginal, step: Step) -> bool:
    """Whether the rows all but cancel some coefficient's prior curvature, as a mixture's can.
    Laplace's approximation rises without end there, but the evidence itself does not."""
    if not marginal.likelihood.family.is_composite or not (laplace := marginal.at(step.point.x)):
        return False
    widening = laplace.inverse.diag() * laplace.mode.objective.penalty_diagonal
    return bool(widening.max() > _MOST_WIDENING)


def is_blocked(marginal: Marginal, step: Step) -> bool:
    """Whether the link's bound leaves no mode where this step leads."""
    return not (marginal.likelihood.is_unbounded or marginal.at(step.point.x - step.correction))


def _step_limits(laplace: Laplace) -> Array:
    """How far each of x may move in one step."""
    marginal = laplace.marginal
    limits = np.full(len(laplace.x), 2.0)
    limits[: int(marginal.outer[: marginal.likelihood.layout.p].sum())] = np.inf
    if marginal.likelihood.rows.shape.widths:  # other parts' slopes, too, have units of their own
        layout = marginal.likelihood.layout
        is_slope = ~np.isin(np.arange(layout.size), [place.start for place in layout.places])
        limits[: marginal.own.start][is_slope[marginal.outer]] = np.inf
    for place, theta, mask in zip(
        marginal.components.places, laplace.thetas, marginal.components.masks, strict=True
    ):
        limits[marginal.own][place] = np.broadcast_to(
            1 + np.abs(theta).max(axis=1, keepdims=True), mask.shape
        )[mask]
    return limits


def _damped_step(curvature: Array, gradient: Array, limits: Array) -> Array:
    """Newton's correction, damped so that it keeps within the limits where the evidence is
    flat."""
    damped = curvature + np.diag(np.abs(gradient) / limits + 1e-12 / limits**2)
    scales = np.abs(damped.diagonal()) ** -0.5
    eigenvalues, axes = np.linalg.eigh(damped * np.outer(scales, scales))
    along_axes = (scales * gradient) @ axes / np.maximum(np.abs(eigenvalues), 1e-10)
    correction = scales * (axes @ along_axes)
    return np.asarray(correction / max(1, np.abs(correction / limits).max(initial=0)))


def _bfgs_update(curvature: Array, s: Array, y: Array) -> Array:
    guess = curvature @ s
    if not s @ y > 1e-2 * (s @ guess) > 0:
        return curvature
    return np.asarray(curvature + np.outer(y, y) / (s @ y) - np.outer(guess, guess) / (s @ guess))


def _fixed_point_step(laplace: Laplace, correction: Array) -> tuple[Array, float]:
    marginal, correction = laplace.marginal, correction.copy()
    targets, ratios = zip(*(each.fixed_point() for each in laplace.sums_of_squares), strict=True)
    correction[marginal.own] = laplace.x[marginal.own] - np.concatenate(targets)
    if marginal.dispersion == "sought":
        correction[-1] = laplace.gradient[-1] / laplace.information[-1, -1]
    return correction, max(ratios)


class Hessian(NamedTuple):
    """The Hessian along some `directions`, the columns of a matrix, each about one standard error
    long."""

    directions: Array
    hessian: Array

    def positive(self) -> Array:
        """The Hessian by x, with each eigenvalue made positive. The directions must span x."""
        eigenvalues, axes = np.linalg.eigh(self.hessian)
        root = np.linalg.solve(self.directions.T, axes * np.sqrt(np.abs(eigenvalues)))
        return np.asarray(root @ root.T)

    def inverse(self) -> Array:
        """The covariance of x. It is zero along a flat direction, as on the boundary."""
        eigenvalues, axes = np.linalg.eigh(self.hessian)
        is_curved = eigenvalues > 1e-4
        root = self.directions @ (axes[:, is_curved] / np.sqrt(eigenvalues[is_curved]))
        return np.asarray(root @ root.T)


def hessian_by_differences(laplace: Laplace, moving: Array) -> Hessian:
    """The Hessian in the `moving` parameters, by differences of the exact gradient."""
    marginal, cheap, limits = laplace.marginal, laplace.information, _step_limits(laplace)
    directions, outer = np.diag((np.abs(cheap.diagonal()) + limits**-2) ** -0.5), np.isinf(limits)
    if outer.any():
        scales = directions[outer, outer]
        eigenvalues, axes = np.linalg.eigh(cheap[np.ix_(outer, outer)] * np.outer(scales, scales))
        lengths = np.sqrt(np.abs(eigenvalues) + 1e-14)
        directions[np.ix_(outer, outer)] = scales[:, None] * axes / lengths
    directions = (directions * np.where(laplace.x < 0, -1, 1))[:, moving]  # away from theta's floor

    def change(direction: Array) -> Array:
        for step in _STEP, -_STEP:
            if other := marginal.at(laplace.x + step * direction, near=laplace):
                return np.asarray((other.gradient - laplace.gradient) / step)
        return np.asarray(cheap @ direction)

    hessian = np.reshape([change(each) for each in directions.T], directions.T.shape) @ directions
    marginal.last = laplace
    return Hessian(directions, (hessian + hessian.T) / 2)


def on_boundary(laplace: Laplace) -> Laplace:
    """With each variance that is nearly zero made exactly so, unless the evidence is then lower."""
    marginal, components = laplace.marginal, laplace.marginal.components
    for place, mask in zip(
        components.places[: len(components.random_terms)], components.masks, strict=False
    ):
        theta = np.zeros(mask.shape)
        theta[mask] = laplace.x[marginal.own][place]
        axes, sizes, _ = np.linalg.svd(theta)
        for rank in range(int((sizes > 0.05).sum()), len(sizes)):
            root = triangular(axes * sizes * (np.arange(len(sizes)) < rank))
            if not mask[-1, 0]:
                root = theta * (np.abs(theta) > sizes[rank] * (1 + 1e-12))
            x = laplace.x.copy()
            x[marginal.own][place] = np.where(np.abs(root) > 1e-9, root, 0.0)[mask]
            other = marginal.at(x, near=laplace)
            most = laplace.value + laplace.rows.value + NEGLIGIBLE
            if other and other.value + other.rows.value <= most:
                laplace = other
                break
    marginal.last = laplace
    return laplace
