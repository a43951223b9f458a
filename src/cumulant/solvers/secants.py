"""Limited-memory BFGS: what the latest steps say about the curvature."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from scipy.linalg.blas import daxpy

from cumulant.engine.objective import Point
from cumulant.support.types import Array


class Secants:
    """The BFGS corrections to an inverse curvature, from the latest steps."""

    def __init__(self, memory: int = 30) -> None:
        self.pairs: deque[tuple[Array, Array, float]] = deque(maxlen=memory)

    def learn(self, before: Point, after: Point) -> None:
        self.add(after.x - before.x, after.gradient - before.gradient)

    def add(self, s: Array, y: Array) -> None:
        """A step, and the change in the gradient over it."""
        if (curvature := float(s @ y)) > 0:
            self.pairs.append((s, y, 1 / curvature))

    def among(self, moving: Array) -> Secants:
        """What the steps say of these coordinates alone."""
        within = Secants(len(self.pairs))
        for s, y, rho in self.pairs:
            if (curvature := float((s * moving) @ y)) * rho > 1e-3:
                within.pairs.append((s * moving, y * moving, 1 / curvature))
        return within

    def solve(self, gradient: Array, inverse: Callable[[Array], Array]) -> Array:
        if not self.pairs:
            return inverse(gradient)
        q, alphas = gradient.copy(), []
        for s, y, rho in reversed(self.pairs):
            alphas.append(rho * (s @ q))
            q = daxpy(y, q, a=-alphas[-1])
        r = inverse(q)
        for (s, y, rho), alpha in zip(self.pairs, reversed(alphas), strict=True):
            r = daxpy(s, r, a=alpha - rho * (y @ r))
        return r
