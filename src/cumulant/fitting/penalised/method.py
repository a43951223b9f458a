"""The penalised fit of a problem."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cumulant.engine.rows import Rows
from cumulant.families.base import Family
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.fitted import Method
from cumulant.fitting.likelihood import given_start
from cumulant.fitting.penalised.descent import with_tolerance
from cumulant.fitting.penalised.fitted import FittedPath
from cumulant.fitting.penalised.folds import Folds, whole_rows
from cumulant.fitting.penalised.measures import PenalisedMeasures
from cumulant.fitting.penalised.path import PathFitter
from cumulant.fitting.penalised.penalties import ElasticNet
from cumulant.fitting.penalised.spans import dense_rows
from cumulant.fitting.penalised.validation import cross_validate
from cumulant.model.base import Problem
from cumulant.support.errors import ConvergenceWarning, DataWarning, counted
from cumulant.support.progress import advance, listening, share_of_work
from cumulant.support.types import Array


@dataclass(frozen=True)
class Penalised(Method):
    penalty: ElasticNet

    def family_for(self, family: Family) -> Family:
        return family.for_penalty()

    def fit(self, problem: Problem) -> FittedPath:
        penalty, problem = self.penalty, replace(problem, family=self.family_for(problem.family))
        if not isinstance(penalty, ElasticNet):
            raise TypeError(
                "`penalty` must be cm.Ridge(alpha), cm.Lasso(alpha) or cm.ElasticNet(alpha, "
                f"l1_ratio), not {repr(penalty)[:60]}."
            )
        if isinstance(penalty.l1_ratio, tuple):
            return self._at_best_ratio(problem)
        fitter = PathFitter.over(problem, penalty)
        given = penalty.alphas if isinstance(penalty.alpha, str) else penalty.alpha
        asked = fitter.alphas() if given is None else np.atleast_1d(given).tolist()
        alphas, folds = sorted(set(asked), reverse=True), list[FittedPath]()
        n_paths, cv, alpha = 1, None, asked[-1]
        if penalty.alpha == "cv":
            how = Folds(penalty.folds, penalty.groups, penalty.seed)
            n_paths += len(whole_rows(problem, how)[1]) if how.are_given else penalty.folds
            plain = ElasticNet(
                alphas, penalty.l1_ratio, standardize=penalty.standardize, weights=penalty.weights
            )
            solver = with_tolerance(replace(self.solver, start=None), fitter.problem.objective)
            along_path = Penalised(solver, None, plain)

            def in_fold(rows: Rows) -> Array:
                with share_of_work(len(folds), n_paths):
                    folds.append(along_path.fit(problem.on(rows)))
                return folds[-1].estimates

            dense = problem.on(dense_rows(problem.training.rows, problem.model.intercept))
            cv, asked = cross_validate(dense, penalty, alphas, in_fold), alphas
            alpha = getattr(cv, penalty.rule)
        start = given_start(problem, fitter.problem.objective, fitter.problem.basis, self.solver)
        with share_of_work(len(folds), n_paths):
            path = None if start is not None else fitter.all_at_once(alphas, self.solver)
            if path is None:
                fits = _with_progress(fitter.fits(alphas, self.solver, start), len(alphas))
                by_alpha = dict(zip(alphas, fits, strict=True))
                rows = {alpha: each.parameters for alpha, each in by_alpha.items()}
            else:  # the stack gives only parameters, so the chosen alpha is fitted again from them
                start = path[alphas.index(alpha), fitter.problem.objective.free]
                by_alpha = {alpha: next(fitter.fits([alpha], self.solver, start))}
                rows = dict(zip(alphas, fitter.problem.basis.to_data(path), strict=True))
                rows[alpha] = by_alpha[alpha].parameters
        measures = PenalisedMeasures.of(
            fitter.problem, alpha, by_alpha[alpha], problem.training, self.dispersion
        )
        fit = FittedPath.of(
            problem,
            self,
            measures,
            alpha=alpha,
            l1_ratio=float(penalty.l1_ratio),
            standardized=bool(penalty.standardize),
            alphas=np.array(asked),
            estimates=np.array([rows[alpha] for alpha in asked]),
            cv=cv,
            n_unconverged=sum(not each.converged for each in by_alpha.values()),
        )
        return replace(fit, warnings=(*fit.warnings, *_warnings(fit, folds)))

    def _at_best_ratio(self, problem: Problem) -> FittedPath:
        """Each `l1_ratio` is cross-validated on the same folds."""
        ratios, fits = self.penalty.l1_ratio, []
        for done, ratio in enumerate(ratios):
            with share_of_work(done, len(ratios)):
                fits.append(
                    replace(self, penalty=replace(self.penalty, l1_ratio=ratio)).fit(problem)
                )
        return replace(min(fits, key=lambda fit: fit.cv._losses.min()), method=self)  # type: ignore[union-attr]


def _with_progress(estimates: Iterator[Estimate], count: int) -> Iterator[Estimate]:
    """The same estimates, with the progress of the path in place of each solver's."""
    if count == 1:
        yield from estimates
        return
    for done in range(count):
        advance(f"Fitting: alpha {done + 1} of {count}", done / count)
        with listening(None):
            estimate = next(estimates)
        yield estimate


def _warnings(fit: FittedPath, folds: Sequence[FittedPath]) -> Iterator[Warning]:
    if fit.estimate.converged and (count := sum(each.n_unconverged for each in (fit, *folds))):
        yield ConvergenceWarning(
            f"This fit converged, but {counted(count, 'other')} on its path or in its folds did "
            "not. Leave out the smallest alphas, or raise `max_iter`."
        )
    count = sum(fold.estimate.direction is not None for fold in folds)
    if count and fit.estimate.direction is None:
        yield DataWarning(
            f"In {count} of the {len(folds)} folds, the other rows lack a class or are separated "
            "by an unpenalised term. The held-out deviances and their standard errors are then "
            "too large: merge rare classes or levels."
        )
