"""The maximum of the conditional likelihood."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from cumulant.design.dense import Dense
from cumulant.engine.basis import Basis
from cumulant.engine.rows import Block, Rows
from cumulant.engine.totals import sum_up
from cumulant.families.base import NO_DRIFT
from cumulant.families.binomial import Binomial
from cumulant.fitting.estimate import Estimate, as_estimate, maximise
from cumulant.fitting.fitted import Fitted, Method
from cumulant.fitting.likelihood import given_start
from cumulant.fitting.matched.likelihood import ConditionalLikelihood, Sets
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import Numbering
from cumulant.fitting.scatter import Scatter
from cumulant.fitting.setup import build
from cumulant.model.base import Problem, Training
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import minimise
from cumulant.solvers.newton import Newton
from cumulant.support.errors import DataError
from cumulant.support.memory import require
from cumulant.support.partitions import InMemory


class Conditional(Method):
    def fit(self, problem: Problem) -> Fitted:
        rows = _within_sets(problem.training)
        plain, basis = build(rows, problem.family, intercept=False, sampled=False)
        if basis.aliased.all():
            raise DataError(
                "No term varies within a set that has both cases and controls, so there is nothing "
                "to estimate. What the sets were matched on has no effect of its own."
            )
        totals = plain.totals._replace(nobs=sum_up(problem.training.rows, problem.family).nobs)
        objective = ConditionalLikelihood(
            plain.rows,
            plain.family,
            plain.layout,
            totals,
            plain.gram,
            plain.free,
            plain.held_values,
            sets=Sets.of(plain.rows),
        )
        start = given_start(problem, objective, basis, self.solver)
        solution = minimise(
            self.solver, objective, np.zeros(objective.size) if start is None else start
        )
        estimate = as_estimate(objective, basis, solution)
        moves = objective.sets.X @ objective.parameters(solution.last.correction)
        if not (solution.converged and solution.last.least_pivot and np.abs(moves).max() < 1e-3):
            estimate = _limit(objective, basis) or estimate
        return Fitted.of(problem, self, ConditionalMeasures(objective, estimate, problem.training))


def _within_sets(training: Training) -> Rows:
    """Each row less the first of its set, so that a column which never varies within a set is zero.
    A set of cases alone, or of controls alone, tells nothing and has no weight."""
    shape, where = training.rows.shape, Numbering(training)
    require(
        4 * shape.n_rows * shape.n_columns,
        "A model with strata(), which is fitted in memory,",
        "Use fewer terms or rows.",
    )
    parts, identity = training.rows.parts.gather(lambda part: part), np.eye(shape.n_columns)
    parts = [part for part in parts if len(part)]
    X = np.concatenate([part.X.times(identity) for part in parts], axis=1).T
    share, codes = np.concatenate([part.y for part in parts], axis=1)
    counts = np.concatenate([part.weigh(np.ones(len(part))) for part in parts])
    people = np.array([share * counts, (1 - share) * counts])
    if (np.abs(people - np.rint(people)) > 1e-6).any():
        raise DataError(
            "With strata() the response is 0 or 1, or a whole number of cases out of `trials`."
        )
    _, firsts, sets = np.unique(codes, return_index=True, return_inverse=True)
    is_mixed = np.all([np.bincount(sets, own) > 0.5 for own in people], axis=0)
    if not is_mixed.any():
        raise DataError(
            "No set of strata() has both a case and a control, so there is nothing to compare. "
            "Check that its column numbers the matched sets, and not the people."
        )
    X, counts = X - X[firsts[sets]], counts * is_mixed[sets]
    own = (replace(b, X=Dense(X[where(b)], False), weights=counts[where(b)]) for b in parts)
    return Rows(InMemory(list(own)))


def _limit(objective: ConditionalLikelihood, basis: Basis) -> Estimate | None:
    """The sets are separated just when a logistic regression of their pairs' gaps is."""
    (X, offset), live = objective.sets.gaps(), objective.free
    rows = Rows(InMemory([Block(Dense(X[:, live], False), np.ones(len(X)), offset=offset)]))
    pairs = maximise(*build(rows, Binomial(), intercept=False, sampled=False), Auto())
    if pairs.direction is None or pairs.undetermined is None:
        return None
    parameters, direction, undetermined = (
        objective.parameters(pairs.basis.to_data(own))
        for own in (pairs.parameters, pairs.direction, pairs.undetermined)
    )
    rest = objective.holding(objective.parameters(1.0 * pairs.held) > 0, parameters)
    estimate = as_estimate(rest, basis, minimise(Newton(), rest, parameters[rest.free]))
    moves, starts = objective.sets.X @ direction, objective.sets.starts
    spans = np.maximum.reduceat(moves, starts[:-1]) - np.minimum.reduceat(moves, starts[:-1])
    rows_moved = float(np.diff(starts) @ (spans > NO_DRIFT))
    return replace(
        estimate, direction=direction, undetermined=undetermined, separated_rows=rows_moved
    )


@dataclass(frozen=True)
class ConditionalMeasures(Measures):
    """A perfect fit makes the cases certain, so the deviance is minus twice the log-likelihood."""

    @property
    def loglik(self) -> float:
        return -self.estimate.value

    @property
    def deviance(self) -> float:
        return 2 * self.estimate.value

    @cached_property
    def null_deviance(self) -> float:
        return 2 * self.objective.evaluate(np.zeros(self.objective.size)).value

    @property
    def scatter(self) -> Scatter:
        return Scatter(1.0, False)
