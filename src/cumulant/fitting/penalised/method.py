"""The penalised fit of a problem."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from cumulant.engine.rows import Rows
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.findings import findings
from cumulant.fitting.likelihood import given_start
from cumulant.fitting.penalised.measures import PenalisedMeasures
from cumulant.fitting.penalised.path import Walk
from cumulant.fitting.penalised.penalties import ElasticNet
from cumulant.fitting.penalised.strengths import column_weights
from cumulant.fitting.penalised.validation import cross_validate
from cumulant.model.base import Problem
from cumulant.results.penalised import PenalisedFit
from cumulant.solvers.driver import Solver
from cumulant.support.errors import ConvergenceWarning, DataWarning, counted
from cumulant.support.progress import advance, listening


def fit_penalised(
    problem: Problem, penalty: ElasticNet, solver: Solver, dispersion: float | None
) -> PenalisedFit:
    if not isinstance(penalty, ElasticNet):
        raise TypeError(
            "`penalty` must be cm.Ridge(alpha), cm.Lasso(alpha) or cm.ElasticNet(alpha, l1_ratio), "
            f"not {repr(penalty)[:60]}."
        )
    problem = replace(problem, family=problem.family.for_penalty())
    model, family, training = problem.model, problem.family, problem.training
    weights = column_weights(model, penalty)
    walk = Walk.over(training.rows, family, model.intercept, penalty, weights)
    given = penalty.alphas if isinstance(penalty.alpha, str) else penalty.alpha
    asked = walk.alphas() if given is None else np.atleast_1d(given).tolist()
    alphas = sorted(set(asked), reverse=True)
    total = len(alphas) * (1 + penalty.folds * (penalty.alpha == "cv"))
    converged: list[bool] = []
    separated: list[bool] = []  # for each fold

    def followed(fits: Iterator[Estimate]) -> Iterator[Estimate]:
        for _ in alphas:
            advance(f"Fitting: {len(converged) + 1} of {total}", len(converged) / total)
            with listening(None):
                found = next(fits)
            converged.append(found.converged)
            yield found

    def in_fold(rows: Rows) -> Iterator[Estimate]:
        fold = Walk.over(rows, family, model.intercept, penalty, weights)
        separated.append(fold.null.direction is not None)
        return followed(fold.fits(alphas, solver))

    cv, alpha = None, asked[-1]
    if penalty.alpha == "cv":
        cv, asked = cross_validate(problem, penalty, alphas, in_fold), alphas
        alpha = getattr(cv, penalty.rule)
    start = given_start(problem, walk.problem.objective, walk.problem.basis, solver)
    fits = walk.fits(alphas, solver, start)
    by_alpha = dict(zip(alphas, followed(fits) if total > 1 else fits, strict=True))
    found = by_alpha[alpha]
    warnings = [*problem.warnings, *findings(model, family, found)]
    if found.converged and not all(converged):
        warnings.append(
            ConvergenceWarning(
                f"This fit converged, but {counted(converged.count(False), 'other')} on its path "
                "or in its folds did not. Leave out the smallest alphas, or raise `max_iter`."
            )
        )
    if any(separated) and found.direction is None:
        warnings.append(
            DataWarning(
                f"In {sum(separated)} of the {len(separated)} folds, the other rows lack a class "
                "or are separated by an unpenalised term. The held-out deviances and their "
                "standard errors are then too large: merge rare classes or levels."
            )
        )
    measures = PenalisedMeasures.of(walk.problem, alpha, found, training, dispersion)
    return PenalisedFit(
        *(model, family, measures.estimate, measures, dispersion, problem.dropped, tuple(warnings)),
        alpha=alpha,
        l1_ratio=float(penalty.l1_ratio),
        _standardized=bool(penalty.standardize),
        _alphas=np.array(asked),
        _estimates=np.array([by_alpha[alpha].parameters for alpha in asked]),
        _cv=cv,
        _saved_df=None,
    )
