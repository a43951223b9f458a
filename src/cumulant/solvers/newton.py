"""Newton's method, its twin IRLS, and the closed form that is one step of either."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Objective, Point
from cumulant.families.base import Curvature
from cumulant.linalg.cholesky import ROUGH, Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.driver import Solver, Step
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.proximal import Proximal
from cumulant.solvers.secants import Secants
from cumulant.solvers.steering import Steering
from cumulant.support.memory import require
from cumulant.support.types import Array


@dataclass(frozen=True, kw_only=True)
class Newton(Solver):
    """Newton's method: observed curvature where it is positive definite, and a line search.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.Newton(tol=1e-8, max_iter=20)).converged
    True
    """

    name = "newton"
    finishes = True
    curvature: ClassVar[Curvature] = "observed"

    def choose(self, objective: Objective) -> Solver:
        what = f"The solver {self.name!r} needs the whole curvature, which"
        if isinstance(objective, Likelihood):
            require(6 * objective.curvature_size, what, "Use the solver 'auto'.")
        return self

    def steps(self, objective: Objective, x: Array) -> Iterator[Step]:
        point, size = objective.evaluate(x, self.curvature), 0.0
        while True:
            step = step_model(objective, point, self.curvature).step(point, size)
            yield step
            if is_spent(step) or not (reached := backtrack(objective, step, self.curvature)):
                return
            point, size = reached


@dataclass(frozen=True, kw_only=True)
class IRLS(Newton):
    """Iteratively reweighted least squares, or Fisher scoring: Newton with expected curvature.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.IRLS(max_iter=20)).converged
    True
    """

    name = "irls"
    curvature = "expected"


@dataclass(frozen=True, kw_only=True)
class ClosedForm(Newton):
    """The normal equations, refined once from the residuals. For Gaussian, identity-link models.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [1, 2, 3], "y": [1, 3, 2]}, solver=cm.ClosedForm()).n_iter
    1
    """

    name = "closed_form"

    def choose(self, objective: Any) -> Solver:
        family = objective.family
        if objective.l1_weights is not None:
            raise ValueError("A lasso or an elastic net has no closed form. Use the solver 'auto'.")
        if not family.is_quadratic:
            raise ValueError(
                "There is a closed form only where the likelihood equations are linear: the "
                f"gaussian family with the identity link, not {family.name} with "
                f"{family.link_name}. Use the solver 'newton' or 'auto'."
            )
        return super().choose(objective)

    def steps(self, objective: Any, x: Array) -> Iterator[Step]:
        point, size = Steering(objective, "pooled").evaluate(x, "expected"), 0.0
        factor, least_pivot = positive_factor(objective, point, "expected")
        while True:
            step = newton_step(point, size, factor, least_pivot)
            yield step
            if not (reached := backtrack(objective, step)):
                return
            point, size = reached


class Factored:
    """Steers by `scale` times a factored curvature, which BFGS updates correct."""

    def __init__(self, factor: Cholesky, least_pivot: float, scale: float = 1.0) -> None:
        self.factor, self.least_pivot, self.matrix = factor, least_pivot, factor.matrix
        self._scale = scale
        self._secants = Secants()
        self.learn = self._secants.learn

    def step(self, point: Point, size: float) -> Step:
        if point.eliminated is not None and self.matrix.has_one_factor:
            self.factor.reweigh(point.eliminated / self._scale)
        correction = self._secants.solve(point.gradient, self._solve)
        magnitude = self._scale * float(np.abs(self.matrix.diag()).dot(point.x * point.x))
        return Step(point, size, correction, magnitude, self.least_pivot)

    def _solve(self, gradient: Array) -> Array:
        return self.factor.solve(gradient if self._scale == 1 else gradient / self._scale)

    def is_delicate(self, point: Point, pivot: float, resolution: float) -> bool:
        return self.least_pivot < pivot or not self.factor.resolves(resolution)


def step_model(objective: Objective, point: Point, kind: Curvature) -> Factored | Proximal:
    """What steers by the point's curvature, which is of this kind."""
    if objective.l1_weights is None:
        return Factored(*positive_factor(objective, point, kind))
    assert point.hessian is not None
    if not (isinstance(objective, Likelihood) and objective.family.is_concave):
        return Proximal(positive_factor(objective, point, kind)[0].matrix, objective.l1_weights)
    return Proximal(point.hessian, objective.l1_weights)


def newton_step(point: Point, size: float, factor: Cholesky, least_pivot: float) -> Step:
    return Factored(factor, least_pivot).step(point, size)


def is_spent(step: Step) -> bool:
    """Whether all that is left to gain lies along a direction too flat to resolve."""
    return not step.least_pivot and step.decrement <= 1e-12 * abs(step.point.value)


def positive_factor(objective: Objective, point: Point, kind: Curvature) -> tuple[Cholesky, float]:
    """A factor of the point's curvature, or else of the expected one, damped if it must be."""
    hessian = point.hessian
    assert hessian is not None
    factor = Cholesky(hessian, accuracy=ROUGH)
    if not factor.is_definite and kind == "observed" and not objective.is_canonical:
        hessian = objective.evaluate(point.x, "expected").hessian
        assert hessian is not None
        factor = Cholesky(hessian, accuracy=ROUGH)
    if factor.is_definite:
        return factor, factor.least_pivot
    sizes = np.abs(hessian.diag())
    sizes = np.where(sizes > 0, sizes, np.maximum(np.abs(point.gradient), 1e-280))
    damping = 1e-13
    while not factor.is_definite and damping < 1e6 and math.isfinite(sizes.sum()):
        factor = Cholesky(hessian.plus_diagonal(damping * sizes), accuracy=ROUGH)
        damping *= 30
    if not factor.is_definite:  # it overflowed, so only the gradient is left to steer by
        factor = Cholesky(Symmetric.of_diagonal(np.abs(point.gradient) + 1e-280))
    return factor, 0.0
