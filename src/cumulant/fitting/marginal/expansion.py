"""The evidence with the loss taken to second order about a point, so that no rows are read.

It is exact for least squares. Otherwise it stands in between passes (Wood, Goude and Shaw, 2015),
and is taken again until the mode has all but stopped.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.engine.penalties import penalised, penalty_at
from cumulant.fitting.marginal.objective import (
    LEAST_PIVOT,
    Laplace,
    Marginal,
    Mode,
    RowTerms,
    log_det_slope,
)
from cumulant.linalg.cholesky import EXACT, ROUGH, Cholesky, is_iterative
from cumulant.solvers.driver import Solution, Solver, TraceRow, minimise
from cumulant.solvers.quasi_newton import QuasiNewton
from cumulant.support.progress import listening
from cumulant.support.types import Array

_SETTLED, _NEAR = 1e-4, 0.2  # the predictors' move, as a root mean square
_MOST_ROUNDS, _SWEEPS = 8, 5


@dataclass
class Expanded(Marginal):
    """`about` is a point of the loss alone, over all the parameters, with no effects scaled. The
    random terms' roots must be diagonal. `slope` is that of half the log determinant there."""

    about: Any = None
    slope: Array | None = None

    @classmethod
    def of(cls, exact: Marginal, about: Point) -> Expanded:
        """Any outer coefficients stay where they are."""
        likelihood, none = exact.likelihood.holding(exact.outer, about.x), exact.outer & False
        return cls(
            likelihood,
            exact.components,
            exact.dispersion,
            none,
            exact.integrated,
            about.x,
            about=about,
        )

    def find_mode(self, objective: Likelihood, start: Array, thetas: list[Array]) -> Mode | None:
        (x, loss, gradient, curvature, _), penalties = self.about, objective.penalties
        free = objective.free
        if self.components.random_terms:
            scales = self.scales(thetas)
            x, gradient, curvature = x / scales, gradient * scales, curvature.scaled(scales)
        hessian, mode = penalised(curvature, penalties), x.copy()
        factor = Cholesky(hessian.select(free), LEAST_PIVOT, accuracy=EXACT)
        # Under a very strong penalty the step starts from zero, since a difference would cancel.
        is_strong = objective.penalty_diagonal > 1e4 * curvature.diag()
        is_about_zero = ~np.any([each.centre for each in penalties], axis=0)
        mode[is_strong & is_about_zero & self.components.is_diagonal] = 0
        mode[free] -= factor.solve(
            (gradient + curvature @ (mode - x) + penalty_at(penalties, mode)[1])[free]
        )
        step = mode - x
        loss = max(loss + float(step @ (gradient + curvature @ step / 2)), 1e-13 * loss)
        return Mode(objective, mode, loss, gradient, hessian, factor)

    def scales(self, thetas: list[Array]) -> Array:
        scales = np.ones(len(self.start))
        for term, root in zip(
            self.components.random_terms, self.components.roots(thetas), strict=True
        ):
            scales[term.columns] = root.diagonal()[:, None]
        return scales

    def normaliser(self, mode: Mode, dispersion: float) -> float:
        is_known = not isinstance(self.dispersion, str)
        return 0.0 if is_known else -self.likelihood.totals.nobs * math.log(dispersion) / 2

    def row_terms(self, laplace: Laplace) -> RowTerms:
        mode = laplace.mode
        if self.slope is None:
            return RowTerms(np.zeros(len(mode.parameters)), mode.gradient)
        return RowTerms(
            self.slope, mode.gradient, float(self.slope @ (mode.parameters - self.about.x))
        )


def of_least_squares(exact: Marginal, x: Array) -> tuple[Expanded, Array]:
    """About a first mode, beside whose small residuals the sums of squares keep their digits."""
    likelihood = exact.likelihood

    def about(parameters: Array) -> Point:
        loss, gradient, _ = likelihood.sweep(parameters[likelihood.free])
        return Point(parameters, loss, gradient, likelihood.gram)

    expanded = Expanded.of(exact, start := about(exact.start))
    if start.hessian is not None and is_iterative(start.hessian) and not exact.components.penalties:
        x = backfitted(exact, start, x)
    if first := expanded.at(x):
        expanded.about = about(first.mode.parameters * expanded.scales(first.thetas))
        expanded.last = first if first.mode.loss >= 1e-3 * start.value else None
    return expanded, x


def between_passes(
    exact: Marginal, x: Array, solver: Solver
) -> tuple[Marginal, Array, Solution | None]:
    """For smooths on many rows: the evidence to go on with, its x, and the solution if that is
    final. Each round finds the mode from gradients alone, and the curvature there once."""
    likelihood, mode, x = exact.likelihood, exact.start, x.copy()
    is_whole = not exact.outer.any() and exact.dispersion != "sought"
    stand_in = exact if exact.dispersion != "sought" else replace(exact, dispersion="profiled")
    moved, trace = math.inf, list[TraceRow]()
    for _ in range(_MOST_ROUNDS):
        objective = exact.penalised(exact.components.thetas(x[exact.own])).holding(
            exact.outer, mode
        )
        with listening(None):
            if _NEAR < moved < math.inf:
                rough = minimise(
                    QuasiNewton(tol=math.sqrt(objective.size) * 3), objective, mode[objective.free]
                )
                mode = objective.parameters(rough.x)
            about = Point(
                mode,
                *likelihood.sweep(
                    mode[likelihood.free], "observed", likelihood.layout.hessian, "bulky"
                ),
            )
            expanded = Expanded.of(stand_in, about)
            if not (first := expanded.at(x[exact.own])):
                break
            if is_whole and moved < _NEAR:
                expanded.slope = log_det_slope(objective, mode, first.inverse) / 2
                expanded.last = None
            solution = minimise(solver, expanded, x[exact.own])
        if not (solution.converged and (laplace := expanded.at(solution.x))):
            break
        x[exact.own], step = solution.x, laplace.mode.parameters - mode
        trace += solution.trace
        assert likelihood.gram is not None
        own = step[: likelihood.layout.p]
        moved = math.sqrt(abs(own @ (likelihood.gram @ own)) / likelihood.totals.total_weight)
        if moved < _SETTLED and expanded.slope is not None:
            return expanded, solution.x, replace(solution, trace=trace)
        mode = laplace.mode.parameters
        if moved < _NEAR:
            mode = _after_one_step(laplace)
            if not is_whole:
                break
    exact.start = mode
    return exact, x, None


def _after_one_step(laplace: Laplace) -> Array:
    """The mode after one more step, by the exact gradient and the last curvature."""
    objective, mode = laplace.mode.objective, laplace.mode.parameters.copy()
    mode[objective.free] -= laplace.mode.factor.solve(
        objective.evaluate(mode[objective.free]).gradient
    )
    return mode


def backfitted(exact: Marginal, about: Point, x: Array) -> Array:
    """A start for x in least squares, with no factor of the whole curvature.

    Each term is fitted in turn to what the others leave, and its variance is set to what its
    effects show, as if the others were known.
    """
    components, gram, likelihood = exact.components, about.hessian, exact.likelihood
    assert gram is not None
    terms = [own for term in components.random_terms for own in term.columns]
    scales = np.concatenate([term.scale.diagonal() for term in components.random_terms])
    precisions, sizes, ordinary = (scales * x) ** -2, gram.diag(), likelihood.free.copy()
    ordinary[np.concatenate(terms)] = False
    factor = Cholesky(gram.select(ordinary), accuracy=ROUGH)
    b, gradient = about.x.copy(), about.gradient.copy()
    for _ in range(_SWEEPS):
        for own, precision in [(ordinary, 0.0), *zip(terms, precisions, strict=True)]:
            step, pull = np.zeros(len(b)), gradient[own] + precision * b[own]
            step[own] = pull / (sizes[own] + precision) if precision else factor.solve(pull)
            b, gradient = b - step, gradient - gram @ step
        squares = 2 * about.value + (about.gradient + gradient) @ (b - about.x)
        pairs = zip(terms, precisions, strict=True)
        dfs = np.array([(sizes[own] / (sizes[own] + precision)).sum() for own, precision in pairs])
        dispersion = squares / (likelihood.totals.nobs - dfs.sum() - ordinary.sum())
        if not isinstance(exact.dispersion, str):
            dispersion = exact.dispersion
        precisions = dispersion * dfs / np.array([b[own] @ b[own] for own in terms])
        if not np.all((precisions > 0) & (precisions < math.inf)):
            return x
    return np.asarray(np.clip(precisions**-0.5 / scales, 0.3, 1e3))
