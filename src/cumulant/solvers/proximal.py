"""Newton steps for an objective with absolute values in it, as the lasso has.

The step goes to the exact minimum of the quadratic model plus those absolute values. An active set
finds it: solve for the coefficients that are not zero, drop those that reach zero on the way, and
add those whose slope outweighs their penalty.
"""

from __future__ import annotations

import numpy as np

from cumulant.engine.objective import Point
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.driver import Step
from cumulant.solvers.secants import Secants
from cumulant.support.types import Array


class Proximal:
    """Steers by a positive semi-definite curvature, which BFGS updates overwrite if it is dense."""

    least_pivot = 1.0

    def __init__(self, matrix: Symmetric, l1_weights: Array, damping: float = 1e-13) -> None:
        self.matrix, self.l1_weights, self._damping = matrix, l1_weights, damping
        self._factored: tuple[Array, Cholesky, Secants] | None = None  # for the last active set

    def step(self, point: Point, size: float) -> Step:
        slope = smooth_slope(point, self.l1_weights)
        magnitude = float(np.abs(self.matrix.diag()) @ point.x**2)
        if not np.isfinite(point.value + magnitude):
            return Step(point, size, point.gradient, 0.0)
        return towards(self._minimum(point.x, slope), point, self.l1_weights, size, magnitude)

    def learn(self, before: Point, after: Point) -> None:
        s = after.x - before.x
        y = smooth_slope(after, self.l1_weights) - smooth_slope(before, self.l1_weights)
        guess = self.matrix @ s
        if self.matrix.is_dense and s @ y > 1e-3 * (s @ guess) > 0:
            left, right = np.stack([y / (s @ y), -guess / (s @ guess)]), np.stack([y, guess])
            self.matrix = self.matrix.updated(left, right)
            # A step within the active set updates its factor as it does the whole matrix.
            if self._factored is not None and not s[~self._factored[0]].any():
                self._factored[2].add(s[self._factored[0]], y[self._factored[0]])
            else:
                self._factored = None

    def is_delicate(self, point: Point, pivot: float, resolution: float) -> bool:
        active = (point.x != 0) | (self.l1_weights == 0)
        return not Cholesky(self.matrix.select(active), pivot, resolution).is_definite

    def _minimum(self, x: Array, slope: Array) -> Array:
        l1_weights, z, settled = self.l1_weights, x, False
        lengths = np.sqrt(np.abs(self.matrix.diag())) + 1e-150
        for _ in range(100 + 4 * len(x)):
            pull, active = least_slope(z, slope, l1_weights), (z != 0) | (l1_weights == 0)
            entering = ~active & (np.abs(pull) > 1e-10 * l1_weights)
            if settled and not entering.any():
                break
            # Letting in too many at once would only make the system singular.
            excess = np.where(entering, np.abs(pull) / lengths, 0)
            entering[np.argsort(-excess)[max(10, int(active.sum())) :]] = False
            move = self._solve(active | entering, -pull)
            while (backward := entering & (move * pull >= 0)).any():
                entering &= ~backward
                move = self._solve(active | entering, -pull)
            if settled and not entering.any():
                break
            target, settled = self._along(z, move, slope)
            z, slope = target, slope + self.matrix @ (target - z)
        return z

    def _along(self, z: Array, move: Array, slope: Array) -> tuple[Array, bool]:
        """A better point along the move, where none changes sign, and whether it is the end."""
        crossing = (self.l1_weights > 0) & (z * (z + move) < 0)
        if not crossing.any():
            return z + move, True
        reach = np.where(crossing, -z / np.where(crossing, move, 1), np.inf)

        def at(share: float) -> Array:
            return np.where(reach <= share, 0.0, z + share * move)

        def model(target: Array) -> float:
            d = target - z
            return float(
                d @ (slope + self.matrix @ d / 2) + self.l1_weights @ (abs(target) - abs(z))
            )

        shares = np.unique(np.quantile(reach[crossing], [0, 0.1, 0.5, 1], method="lower"))
        return min(map(at, [*shares, 1.0]), key=model), False

    def _solve(self, free: Array, values: Array) -> Array:
        result = np.zeros(len(free))
        if not free.any():
            return result
        if self._factored is None or (self._factored[0] != free).any():
            self._factored = free, self._factor(self.matrix.select(free)), Secants(1000)
        _, factor, secants = self._factored
        result[free] = secants.solve(values[free], factor.solve)
        return result

    def _factor(self, matrix: Symmetric) -> Cholesky:
        sizes, factor = np.maximum(np.abs(matrix.diag()), 1e-280), None
        while factor is None or (not factor.is_definite and self._damping < 1):
            self._damping *= 1 if factor is None else 30
            factor = Cholesky(matrix.plus_diagonal(self._damping * sizes))
        return factor


def smooth_slope(point: Point, l1_weights: Array) -> Array:
    """The gradient of all but the absolute values."""
    return np.asarray(point.gradient - l1_weights * np.sign(point.x))


def least_slope(x: Array, slope: Array, l1_weights: Array) -> Array:
    """The shortest subgradient, which is zero just at the optimum."""
    pulls = np.where(x != 0, -l1_weights * np.sign(x), np.clip(slope, -l1_weights, l1_weights))
    return np.asarray(slope - pulls)


def towards(z: Array, point: Point, l1_weights: Array, size: float, magnitude: float) -> Step:
    """The step to z. Its gradient has each absolute value's mean slope on the way, so that the line
    search and the test of convergence read it as they would a smooth function's."""
    x, slope = point.x, smooth_slope(point, l1_weights)
    signs = np.where(x * z < 0, (abs(z) - abs(x)) / np.where(z == x, 1, z - x), np.sign(x + z))
    gradient = np.where(z != x, slope + l1_weights * signs, least_slope(x, slope, l1_weights))
    return Step(point._replace(gradient=gradient), size, x - z, magnitude)
