"""The fit with Firth's correction, which is finite under separation and has less bias."""

from __future__ import annotations

from cumulant.engine.likelihood import Likelihood
from cumulant.families.base import Family
from cumulant.fitting.fitted import Fitted, Method
from cumulant.fitting.jeffreys import Jeffreys, firth_estimate
from cumulant.fitting.likelihood import given_start
from cumulant.fitting.measures import Measures
from cumulant.fitting.setup import build
from cumulant.model.base import Problem
from cumulant.solvers.driver import Solver
from cumulant.support.errors import DataError


class Firth(Method):
    is_invariant = True

    def objective(self, likelihood: Likelihood) -> Likelihood:
        return Jeffreys.of(likelihood, self.dispersion)

    def fit(self, problem: Problem) -> Fitted:
        solver, dispersion = self.solver, self.dispersion
        model, family = problem.model, problem.family
        _check(family, solver, dispersion)
        objective, basis = build(problem.training.rows, family, model.intercept, sampled=False)
        start = given_start(problem, objective, basis, solver)
        estimate = firth_estimate(objective, basis, solver, dispersion, start)
        if not estimate.converged and not objective.is_unbounded and solver.name == "auto":
            raise DataError(
                f"Firth's correction has no maximum here: with the {family.link_name} link the "
                "information grows without limit at the edge of the valid means. Use the family's "
                "default link."
            )
        measures = Measures(objective, estimate, problem.training, dispersion, model.has_constant)
        return Fitted.of(problem, self, measures, firth=True)


def _check(family: Family, solver: Solver, dispersion: float | None) -> None:
    if family.is_quadratic:
        raise ValueError(
            f"The {family.name} family's coefficients have no bias for `firth` to correct. Leave "
            "it out."
        )
    if family.estimates_dispersion and dispersion is None:
        raise ValueError(
            f"The size of Firth's correction depends on the dispersion, which the {family.name} "
            "family estimates. Fix it with `dispersion`, or use prior='weak'."
        )
    if family.n_held_in_tests:
        raise ValueError(
            "Firth's correction needs the expected information, which has no closed form for "
            "theta. Fix theta, as in cm.NegativeBinomial(2), or use prior='weak'."
        )
    if solver.name == "sgd":
        raise ValueError(
            "Firth's correction is not a sum over rows, so the solver 'sgd' cannot follow it. Use "
            "'auto'."
        )
