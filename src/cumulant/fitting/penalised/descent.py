"""Fits for falling alphas, each begun where the one before ended.

Most of a lasso's coefficients stay at zero, so the solver is given a working set of columns. One
pass over all the columns then checks a whole stretch of alphas, and names any that were missed.
The set has the columns that are expected to leave zero, much as in the strong rule (Tibshirani and
others, 2012).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Block, Shape
from cumulant.fitting.estimate import Estimate, maximise, searches
from cumulant.fitting.peaks import peaks
from cumulant.fitting.penalised.spans import RowSpace, as_dense
from cumulant.fitting.penalised.strengths import Strengths
from cumulant.solvers.auto import Auto, is_large
from cumulant.solvers.driver import Solver
from cumulant.solvers.quasi_newton import QuasiNewton
from cumulant.support.types import Array

_STRETCH = 0.6  # the least alpha that one working set serves, over the alpha before them
_NEAR = 0.85  # a column joins the set if it is expected to come this near to leaving zero
_CROWDED = 0.25  # with this share in use, working sets cost more than they save
_MOST_IN_STRETCH, _FEW_COLUMNS = 16, 64
_LARGE_TOLERANCE = 1e-3


def descend(
    problem: Strengths, alphas: Sequence[float], solver: Solver, start: Array
) -> Iterator[Estimate]:
    """The estimate at each of these alphas, which fall. `start` has all the parameters."""
    objective = problem.objective
    solver = with_tolerance(solver, objective)
    if isinstance(solver, Auto) and (space := RowSpace.of(problem, start)):
        yield from map(space.widened, _in_turn(space.problem, alphas, solver, space.start))
        return
    problem = as_dense(problem) if len(alphas) > 1 else problem
    if not problem.absolute.any() or objective.layout.p <= _FEW_COLUMNS:
        yield from _in_turn(problem, alphas, solver, start)
        return
    # The alpha at which each parameter would enter the model, and its slope along the path.
    entries, waiting = entry_alphas(problem, [start])[0], list(alphas)
    previous, trend = float(entries.max()), np.zeros(len(entries))
    needed = problem.absolute == 0
    while waiting:
        # An alpha far below the last is reached by stages, each with a working set of its size.
        is_stage = waiting[0] < _STRETCH**3 * previous
        needed |= start != 0
        if not (is_stage or objective.is_wide) and needed.mean() > _CROWDED:
            yield from _in_turn(problem, waiting, solver, start)
            return
        ahead = np.array([_STRETCH**3 * previous] if is_stage else waiting[:_MOST_IN_STRETCH])
        expected = np.where(needed, np.inf, entries + trend * (ahead[:, None] - previous))
        count, wanted = _plan(expected, ahead, previous)
        stretch, keep = ahead[:count].tolist(), problem.columns(wanted)
        inside = objective.layout.spread(keep, True)
        narrow = as_dense(problem.narrowed(keep))
        stays_wide = objective.is_wide and _is_large_and_sparse(narrow.objective.rows.shape)
        method = solver.choose(problem.at(stretch[0])) if stays_wide else solver
        estimates = _in_turn(narrow, stretch, method, start[inside])
        fits = [problem.widened(keep, fit) for fit in estimates]
        table = entry_alphas(problem, [fit.parameters for fit in fits])
        missed = (table > (1 + 1e-7) * np.array(stretch)[:, None]) & ~inside
        good = int(np.append(missed.any(axis=1), True).argmax())
        needed = missed.any(axis=0) | (inside if not good else problem.absolute == 0)
        last = max(good - 1, 0)
        start = fits[last].parameters
        if good:
            if stretch[last] < previous:
                trend = np.clip((entries - table[last]) / (previous - stretch[last]), -1, 1)
            entries, previous = table[last], min(previous, stretch[last])
        if not is_stage:
            del waiting[:good]
            yield from fits[:good]


def with_tolerance(solver: Solver, objective: Likelihood) -> Solver:
    """Settled by the problem as it was given, whatever columns it is then solved in."""
    if isinstance(solver, Auto) and solver.tol is None:
        return replace(solver, tol=_LARGE_TOLERANCE if is_large(objective) else Solver.tol)
    return solver


def _plan(expected: Array, alphas: Array, previous: float) -> tuple[int, Array]:
    """How many of these alphas the next working set is to serve, and a mask of its parameters.

    `expected` has their entry alphas as forecast at each alpha, and infinity for those that must be
    in the set.
    """
    sizes = (expected > _NEAR * alphas[:, None]).sum(axis=1)
    least = min(expected.shape[1] // 16, _FEW_COLUMNS)  # these cost little beside the check of all
    served = (alphas >= _STRETCH * previous) | (sizes <= least)
    count = max(int(np.append(served, False).argmin()), 1)
    # Columns that go together all press to enter, until one of them has.
    most = 3 * np.isinf(expected[0]).sum() + 2 * least
    ranks = np.argsort(np.argsort(-expected[count - 1]))
    return count, ranks < np.clip(sizes[count - 1], least, most)


def _is_large_and_sparse(shape: Shape) -> bool:
    """Whether the curvature would cost more than all the passes that it saves."""
    return shape.gram_size > 1000**2 and 16 * shape.row_size < shape.n_columns


def _in_turn(
    problem: Strengths, alphas: Sequence[float], solver: Solver, start: Array
) -> Iterator[Estimate]:
    objective = problem.objective
    if not (problem.absolute.any() or objective.is_wide):
        problem = replace(problem, objective=replace(objective, gram=objective.rows.gram()))
    rivals = None
    if searches(solver):  # the peaks at a few alphas are the starts for all of them
        some = alphas[:: -max(len(alphas) // 3, 1)]
        rivals = [x for alpha in some for x in peaks(problem.at(alpha), start[objective.free])]
    chosen = solver.choose(problem.at(alphas[0]))
    if isinstance(chosen, QuasiNewton):
        solver = chosen  # one serves every alpha, as it remembers its curvature
    for alpha in alphas:
        given = start[objective.free] if np.isfinite(start).all() else None
        estimate = maximise(problem.at(alpha), problem.basis, solver, given, rivals)
        start = estimate.parameters
        yield estimate


def entry_alphas(problem: Strengths, fits: Sequence[Array]) -> Array:
    """For each fit and parameter, the alpha below which it would leave zero. One pass."""
    objective, layout = problem.objective, problem.objective.layout
    coefficients = np.concatenate([layout.split(parameters)[0] for parameters in fits])
    families = [objective.family.at(layout.split(parameters)[1]) for parameters in fits]

    def slopes(block: Block) -> Array:
        etas = zip(families, np.split(block.predictor(coefficients), len(families)), strict=True)
        rows = [family.derivatives(block.y, eta).slope[: layout.k] for family, eta in etas]
        return block.X.transposed_times(block.weigh(np.concatenate(rows)))

    gradients = np.abs(objective.rows.sum(slopes)).reshape(len(fits), -1)
    gradients = np.pad(gradients, [(0, 0), (0, layout.n_auxiliary)])
    counts = objective.free & (problem.absolute > 0)
    return np.divide(gradients, problem.absolute, out=np.zeros(gradients.shape), where=counts)
