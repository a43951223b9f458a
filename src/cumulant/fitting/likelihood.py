"""The maximum-likelihood fit of a problem."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.fitting.estimate import maximise
from cumulant.fitting.fitted import Fitted, Method
from cumulant.fitting.measures import Measures
from cumulant.fitting.parameters import Parameters, by_name
from cumulant.fitting.setup import build, recondition
from cumulant.fitting.start import find_start
from cumulant.model.base import Problem
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver
from cumulant.support.errors import unknown
from cumulant.support.types import Array

_ILL_CONDITIONED = 1e-8


class MaximumLikelihood(Method):
    is_invariant = True

    def fit(self, problem: Problem) -> Fitted:
        family, rows, solver = problem.family, problem.training.rows, self.solver
        objective, basis = build(rows, family, problem.model.intercept, isinstance(solver, Auto))
        estimate = maximise(
            objective, basis, solver, given_start(problem, objective, basis, solver)
        )
        regular = estimate.direction is None and estimate.boundary in (None, "theta")
        regular &= not family.is_composite
        if estimate.least_pivot < _ILL_CONDITIONED and regular and family.n_predictors == 1:
            better, basis = recondition(rows, objective, estimate)
            if len(basis.replaced):
                start = given_start(problem, better, basis, solver)
                objective, estimate = better, maximise(better, basis, solver, start)
        if objective.first:  # the fit need not keep it
            objective = replace(objective, first=None)
        return Fitted.of(
            problem,
            self,
            Measures(
                objective, estimate, problem.training, self.dispersion, problem.model.has_constant
            ),
        )


def given_start(
    problem: Problem, objective: Likelihood, basis: Basis, solver: Solver
) -> Array | None:
    """The solver's `start` as free working parameters. Coefficients that it leaves out are zero."""
    if solver.start is None:
        return None
    parameters = Parameters.of(problem.model, problem.family, objective.layout, basis)
    names, start = parameters.names, solver.start
    if hasattr(start, "keys"):
        given = by_name(start)
        for name in set(given) - set(names):
            raise ValueError(f"In `start`: {unknown('coefficient', name, names)}")
        start = [given.get(name, 0.0) for name in names]
    values = np.asarray(start, dtype=float)
    if values.shape != (len(names),) or np.isinf(values).any():
        raise ValueError(
            f"`start` needs a finite number for each of the {len(names)} coefficients."
        )
    reported = np.zeros(objective.layout.size)
    if objective.layout.widths:
        reported = parameters.report(objective.parameters(find_start(objective)))
    reported[parameters.coefficients] = np.nan_to_num(values)
    return np.asarray(parameters.working(reported)[objective.free])
