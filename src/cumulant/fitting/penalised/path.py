"""Fits along a path of alphas, from the model of the unpenalised terms alone downwards."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.fitting.estimate import Estimate, maximise
from cumulant.fitting.penalised.descent import descend, entry_alphas
from cumulant.fitting.penalised.penalties import ElasticNet
from cumulant.fitting.penalised.strengths import Strengths, column_weights, strengths
from cumulant.fitting.setup import build
from cumulant.fitting.stacks import Written, has_one_peak, least_pivots
from cumulant.model.base import Problem
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver
from cumulant.solvers.stacked import Stack, maximise_all
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_N_ALPHAS = 60
_FEW_COLUMNS, _FEW_NUMBERS = 30, 20_000  # up to which all the alphas are fitted as one stack


@dataclass(frozen=True)
class PathFitter:
    """`null` is the fit of the unpenalised terms alone. What is aliased or separated among those
    terms stays so under any penalty, so every fit on the path inherits it."""

    problem: Strengths
    null: Estimate

    @classmethod
    def over(cls, given: Problem, penalty: ElasticNet) -> PathFitter:
        intercept, weights = given.model.intercept, column_weights(given.model, penalty)
        problem = strengths(given.training.rows, given.family, intercept, penalty, weights)
        try:
            null = _null(problem)
        except DataError:
            if intercept or problem.objective.is_wide:
                raise
            null = _shrunk(problem)
        held = null.held & ~problem.penalised & np.isfinite(null.parameters)
        objective = problem.objective.holding(held, np.where(held, null.parameters, 0.0))
        return cls(replace(problem, objective=objective), null)

    def alphas(self) -> list[float]:
        """The default path: from an alpha that shrinks every penalised coefficient to zero, or
        nearly, down to one that has little effect."""
        problem, objective = self.problem, self.problem.objective
        ends, live = [], problem.penalised & objective.free
        if self.null.separated_rows >= objective.totals.nobs:  # no row is left to set a scale
            live[:] = False
        elif problem.absolute.any():
            ends.append(entry_alphas(problem, [self.null.parameters]).max() * (1 + 1e-6) or 1.0)
        if problem.squared.any() and live.any():
            curvatures = objective.diagonal(self.null.parameters[objective.free])[0]
            ends.append(100 * np.median(curvatures[live] / problem.squared[live]) or 1.0)
        decades = 4 if objective.totals.nobs > objective.layout.p else 2
        if int(np.argmin(ends or [1])) == 1 or not problem.absolute.any():
            decades += 3  # the ridge sets the scale, and it shrinks more gradually
        return list(map(float, min(ends or [1]) * np.logspace(0, -decades, _N_ALPHAS)))

    def fits(
        self, alphas: Sequence[float], solver: Solver, start: Array | None = None
    ) -> Iterator[Estimate]:
        """The estimate at each alpha, for the data's own columns. The alphas must be in falling
        order, and `start` has only the free parameters."""
        objective, null = self.problem.objective, self.null
        first = null.parameters if start is None else objective.parameters(start)
        probe = self.problem.basis.to_data(null.basis.probe)
        basis = replace(Basis.plain(len(probe)), aliased=null.basis.aliased, probe=probe)
        direction, undetermined = (
            None if vector is None else self._for_data(vector)
            for vector in (null.direction, null.undetermined)
        )
        for estimate in descend(self.problem, alphas, solver, first):
            yield replace(
                estimate,
                basis=basis,
                parameters=self._for_data(estimate.parameters),
                direction=direction,
                undetermined=undetermined,
                separated_rows=null.separated_rows,
            )

    def all_at_once(self, alphas: Sequence[float], solver: Solver) -> Array | None:
        """The working parameters at every alpha, fitted as one stack. None unless the model is
        small and regular."""
        problem, objective, null = self.problem, self.problem.objective, self.null
        n, p = objective.rows.shape.n_rows, objective.rows.shape.n_columns
        is_default = isinstance(solver, Auto) and solver.start is None and solver.max_iter is None
        is_small = p <= min(_FEW_COLUMNS, n / 2) and n * p <= _FEW_NUMBERS
        is_regular = has_one_peak(objective.family) and objective.is_unbounded
        if not (is_default and is_small and is_regular and 5 <= len(alphas) <= 200):
            return None
        if null.direction is not None:
            return None
        rows, strengths = Written.of(objective.rows), np.array(alphas)[:, None]
        stack = Stack(
            objective.family,
            np.ascontiguousarray(rows.X.T),
            rows.y,
            rows.weights,
            rows.offset,
            held=None if objective.free.all() else ~objective.free,
            ridge=strengths * problem.squared,
            lasso=strengths * problem.absolute if problem.absolute.any() else None,
        )
        units = np.full(len(alphas), objective.unit(null.value))
        points, converged = maximise_all(stack, np.tile(null.parameters, (len(alphas), 1)), units)
        is_sound = converged.all() and (least_pivots(points.hessians) > 1e-9).all()
        return points.x if is_sound else None

    def _for_data(self, working: Array) -> Array:
        """For the data's own columns. Unpenalised coefficients of a multinomial model are made to
        sum to zero over the classes."""
        objective, parameters = self.problem.objective, working.copy()
        coefficients = objective.layout.split(parameters)[0]
        coefficients[:] = self.problem.basis.to_data(coefficients)
        if objective.family.symmetric and self.null.direction is None:
            level = ~self.problem.penalised[: objective.layout.p]
            coefficients[:, level] -= coefficients[:, level].mean(axis=0)
        return parameters


def _shrunk(problem: Strengths) -> Estimate:
    """The fit at an alpha of 1. It replaces the null fit where coefficients of zero give no valid
    mean, as with the inverse link and no intercept."""
    objective = problem.at(1.0)
    return maximise(replace(objective, gram=objective.rows.gram()), problem.basis, Auto())


def _null(problem: Strengths) -> Estimate:
    """The fit with every penalised coefficient at zero."""
    layout, keep = problem.objective.layout, problem.columns(~problem.penalised)
    narrow = problem.narrowed(keep)
    whole = narrow.objective
    objective, basis = build(whole.rows, whole.family, layout.intercept, sampled=False)
    objective = objective.holding(narrow.penalised | ~whole.free, objective.held_values)
    estimate = maximise(objective, basis, Auto())

    def spread(working: Array) -> Array:
        coefficients, auxiliary = objective.layout.split(working)
        wide = np.zeros((layout.k, layout.p))
        wide[:, keep] = basis.to_data(coefficients)
        return np.append(wide, auxiliary)

    marks = Basis.plain(layout.p)
    marks.aliased[keep] = basis.aliased & ~narrow.penalised[: objective.layout.p]
    marks.probe[keep] = basis.probe * marks.aliased.any()
    return replace(
        problem.widened(keep, estimate),
        basis=marks,
        parameters=spread(estimate.parameters),
        direction=None if estimate.direction is None else spread(estimate.direction),
        undetermined=None if estimate.undetermined is None else spread(estimate.undetermined),
    )
