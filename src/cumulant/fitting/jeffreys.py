"""Firth's (1993) objective: the loss, less half the log determinant of the information."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.engine.rows import Block
from cumulant.families.base import Curvature, Family
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.estimate import Estimate, as_estimate, searches
from cumulant.fitting.peaks import higher, peaks
from cumulant.fitting.predictor_covariance import PredictorCovariance, slopes, square
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import EXACT, Cholesky
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver, minimise
from cumulant.solvers.newton import IRLS
from cumulant.support.types import Array


@dataclass(frozen=True)
class Jeffreys(Likelihood):
    """The loss is at unit dispersion, so the penalty is multiplied by the true one."""

    is_sum_over_rows = False

    dispersion: float = 1.0

    @classmethod
    def of(cls, objective: Likelihood, dispersion: float | None) -> Jeffreys:
        own = {field.name: getattr(objective, field.name) for field in fields(Likelihood)}
        return cls(**own, dispersion=dispersion or 1.0)

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        """One pass gives the information, and a second the penalty's gradient. The curvature is
        approximate: the information, with each row's weight raised by its leverage."""
        layout, dispersion = self.layout, self.dispersion
        coefficients, auxiliary = layout.split(self.parameters(x))
        family, m = self.family.at(auxiliary), layout.k + layout.n_auxiliary

        def likelihood(block: Block) -> tuple[Any, ...]:
            eta = block.predictor(coefficients)
            row, entries = family.derivatives(block.y, eta), _expected(family, block.y, eta)
            return (
                block.weigh(row.loss).sum(),
                layout.gradient(block, block.weigh(row.slope)),
                layout.hessian(block, {at: block.weigh(w) for at, w in entries.items()}),
            )

        loss, gradient, information = self.rows.sum(likelihood, load="bulky")
        self.tally.passes += 2
        information = information.select(self.free)
        factor = Cholesky(information, accuracy=EXACT)
        if not (math.isfinite(loss + gradient.sum()) and factor.is_definite):
            return Point(x, math.inf, gradient[self.free], information)
        covariance = PredictorCovariance(Inverse(factor, self.free), layout, is_own=True)

        def penalty(block: Block) -> tuple[Any, ...]:
            eta, Q = block.predictor(coefficients), covariance(block.X)

            def leverage(at: Family, z: Array) -> Array:
                return np.asarray(np.einsum("ijn,ijn->n", square(_expected(at, block.y, z), m), Q))

            pull = layout.gradient(block, block.weigh(slopes(leverage, family, eta, Q)))
            if not curvature:
                return pull, None
            added, entries = dispersion * leverage(family, eta), _expected(family, block.y, eta)
            return pull, layout.hessian(
                block, {at: block.weigh(added * w) for at, w in entries.items()}
            )

        pull, added = self.rows.sum(penalty, load="bulky" if curvature else None)
        value = loss - dispersion * factor.log_determinant() / 2
        gradient = (gradient - dispersion * pull / 2)[self.free]
        hessian = information + added.select(self.free) if curvature else None
        return Point(x, value if np.isfinite(gradient).all() else math.inf, gradient, hessian)


def _expected(family: Family, y: Array, eta: Array) -> dict[tuple[int, int], Array]:
    """The expected curvature. An ordinal family gives the observed one, so that is averaged."""
    if family.response != "ordered":
        return family.derivatives(y, eta, "expected").curvature
    total: dict[tuple[int, int], Any] = {}
    for code, share in enumerate(family.mean(eta)):
        for at, entry in family.derivatives(
            np.full_like(y, code), eta, "observed"
        ).curvature.items():
            total[at] = total.get(at, 0) + np.where(share > 0, share * entry, 0.0)
    return total


def firth_estimate(
    objective: Likelihood,
    basis: Basis,
    solver: Solver,
    dispersion: float | None,
    start: Array | None = None,
) -> Estimate:
    """The estimate's `value` leaves out the penalty, since the deviance follows from it."""
    is_searched, jeffreys = searches(solver), Jeffreys.of(objective, dispersion)
    if isinstance(solver, Auto):  # the curvature is approximate, so the last step gains few digits
        chosen = solver.choose(jeffreys)
        solver = IRLS(tol=chosen.tol / 100, max_iter=chosen.max_iter)
    start = find_start(objective) if start is None else start
    solution = minimise(solver, jeffreys, start)
    if is_searched and solution.converged and objective.is_unbounded:
        rivals = peaks(jeffreys, solution.x)[1:]
        if (better := higher(jeffreys, rivals, solution.value - 1e-6)) is not None:
            solution = minimise(solver, jeffreys, better)
    value = objective.evaluate(solution.x).value
    error = 1e-11 * abs(value) + 1e-8 * objective.unit(value)
    return replace(as_estimate(objective, basis, solution), value=value, value_error=error)
