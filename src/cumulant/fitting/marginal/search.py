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

LEVEL = 1e-6  # a change in the log evidence that counts as none
_UNBALANCED, _MOST_BALANCINGS = 0.7, 8
_MOST_NARROWINGS = 6  # of the start, each to a third
_PATIENCE = 15  # steps, after which the curvature is found by differences
_STEP = 1e-4  # in standard errors


@dataclass(frozen=True, kw_only=True)
class Ascent(Solver):
    """A quasi-Newton method, in which BFGS learns only what the cheap curvature leaves out.

    While a variance is out by a large ratio, it is first set to what its coefficients show.
    """

    name = "average_information"
    finishes = anticipates = True
    tol: float = 1e-4

    def steps(self, objective: Marginal, x: Array) -> Iterator[Step]:
        point, size = objective.evaluate(x), 0.0
        if point.value == math.inf:
            yield Step(point, size, point.gradient, 0.0)
            return
        learnt, before, is_far, is_exact = np.zeros((len(x), len(x))), None, True, False
        # The value has the error of each mode's last step, where the slope has far less.
        noise = 1e6 * math.sqrt(objective.integrated.sum())
        for count in range(self.max_iter + 1):
            laplace = objective.at(point.x)
            assert laplace is not None
            cheap, reach = laplace.information, _reach(laplace)
            if is_exact or count % _PATIENCE == _PATIENCE - 1:
                learnt = differenced(laplace, np.ones(len(x), dtype=bool)).positive() - cheap
            elif before and not is_far:
                s = point.x - before[0].x
                y = point.gradient - before[0].gradient + (cheap - before[1]) @ s / 2
                learnt = _updated(cheap + learnt, s, y) - cheap
            correction = _limited(cheap + learnt, point.gradient, reach)
            if not point.gradient @ correction > 0:
                learnt, correction = 0 * learnt, _limited(cheap, point.gradient, reach)
            yield (step := Step(point, size, correction, noise))
            if is_far := is_far and count < _MOST_BALANCINGS:
                balanced, ratio = _balanced(laplace, correction)
                if is_far := bool(ratio > _UNBALANCED and point.gradient @ balanced > 0):
                    step = step._replace(correction=balanced)
            objective.last, before = laplace, (point, cheap)
            if reached := backtrack(objective, step):
                (point, size), is_exact = reached, False
            elif is_exact:
                return
            else:
                objective.last, before, is_exact, is_far = laplace, None, not is_far, False


def climb(ascent: Ascent, marginal: Marginal, x: Array) -> Solution:
    """Where the link bounds the predictor, widely spread effects can put a row's mean on the bound.
    So the start is narrowed until they do not, and a climb that runs into the bound ends there."""
    if marginal.likelihood.is_unbounded:
        return minimise(ascent, marginal, x)
    for _ in range(_MOST_NARROWINGS):
        if marginal.at(x):
            break
        x = x.copy()
        x[marginal.own] /= 3

    def is_stuck(step: Step) -> bool:
        return 0 < step.size < SHORT_STEP and is_blocked(marginal, step)

    return minimise(ascent, marginal, x, is_stuck=is_stuck)


def is_blocked(marginal: Marginal, step: Step) -> bool:
    """Whether the link's bound leaves no mode where this step leads."""
    return not (marginal.likelihood.is_unbounded or marginal.at(step.point.x - step.correction))


def _reach(laplace: Laplace) -> Array:
    """How far each of x may move in one step."""
    marginal = laplace.marginal
    reach = np.full(len(laplace.x), 2.0)
    reach[: int(marginal.outer[: marginal.likelihood.layout.p].sum())] = np.inf
    if marginal.likelihood.rows.shape.widths:  # other parts' slopes, too, have units of their own
        layout = marginal.likelihood.layout
        is_slope = ~np.isin(np.arange(layout.size), [place.start for place in layout.places])
        reach[: marginal.own.start][is_slope[marginal.outer]] = np.inf
    for place, theta, mask in zip(
        marginal.components.places, laplace.thetas, marginal.components.masks, strict=True
    ):
        reach[marginal.own][place] = np.broadcast_to(
            1 + np.abs(theta).max(axis=1, keepdims=True), mask.shape
        )[mask]
    return reach


def _limited(curvature: Array, gradient: Array, reach: Array) -> Array:
    """Newton's correction, damped by as much as keeps it within reach where the evidence is
    flat."""
    damped = curvature + np.diag(np.abs(gradient) / reach + 1e-12 / reach**2)
    scales = np.abs(damped.diagonal()) ** -0.5
    bends, axes = np.linalg.eigh(damped * np.outer(scales, scales))
    correction = scales * (axes @ ((scales * gradient) @ axes / np.maximum(np.abs(bends), 1e-10)))
    return np.asarray(correction / max(1, np.abs(correction / reach).max(initial=0)))


def _updated(curvature: Array, s: Array, y: Array) -> Array:
    guess = curvature @ s
    if not s @ y > 1e-2 * (s @ guess) > 0:
        return curvature
    return np.asarray(curvature + np.outer(y, y) / (s @ y) - np.outer(guess, guess) / (s @ guess))


def _balanced(laplace: Laplace, correction: Array) -> tuple[Array, float]:
    marginal, correction = laplace.marginal, correction.copy()
    targets, ratios = zip(*(each.balanced() for each in laplace.balances), strict=True)
    correction[marginal.own] = laplace.x[marginal.own] - np.concatenate(targets)
    if marginal.dispersion == "sought":
        correction[-1] = laplace.gradient[-1] / laplace.information[-1, -1]
    return correction, max(ratios)


class Curvature(NamedTuple):
    """The Hessian along some `ways`, the columns of a matrix, each about one standard error
    long."""

    ways: Array
    hessian: Array

    def positive(self) -> Array:
        """In x, with each eigenvalue's size. The ways must span it."""
        bends, axes = np.linalg.eigh(self.hessian)
        root = np.linalg.solve(self.ways.T, axes * np.sqrt(np.abs(bends)))
        return np.asarray(root @ root.T)

    def inverse(self) -> Array:
        """In x. Along a way that is flat, as on the boundary, nothing varies."""
        bends, axes = np.linalg.eigh(self.hessian)
        root = self.ways @ (axes[:, bends > 1e-4] / np.sqrt(bends[bends > 1e-4]))
        return np.asarray(root @ root.T)


def differenced(laplace: Laplace, moving: Array) -> Curvature:
    """By differences of the exact gradient, in the parameters of the mask."""
    marginal, cheap, reach = laplace.marginal, laplace.information, _reach(laplace)
    ways, outer = np.diag((np.abs(cheap.diagonal()) + reach**-2) ** -0.5), np.isinf(reach)
    if outer.any():
        scales = ways[outer, outer]
        bends, axes = np.linalg.eigh(cheap[np.ix_(outer, outer)] * np.outer(scales, scales))
        ways[np.ix_(outer, outer)] = scales[:, None] * axes / np.sqrt(np.abs(bends) + 1e-14)
    ways = (ways * np.where(laplace.x < 0, -1, 1))[:, moving]  # away from theta's floor

    def change(way: Array) -> Array:
        for step in _STEP, -_STEP:
            if other := marginal.at(laplace.x + step * way, near=laplace):
                return np.asarray((other.gradient - laplace.gradient) / step)
        return np.asarray(cheap @ way)

    hessian = np.reshape([change(way) for way in ways.T], ways.T.shape) @ ways
    marginal.last = laplace
    return Curvature(ways, (hessian + hessian.T) / 2)


def on_boundary(laplace: Laplace) -> Laplace:
    """With each variance that is nearly zero made exactly so, unless the evidence is then lower."""
    marginal, components = laplace.marginal, laplace.marginal.components
    for place, mask in zip(
        components.places[: len(components.spreads)], components.masks, strict=False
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
            if (
                other
                and other.value + other.rows.value <= laplace.value + laplace.rows.value + LEVEL
            ):
                laplace = other
                break
    marginal.last = laplace
    return laplace
