"""Many small maximum-likelihood fits at once: to groups of rows, or to the same rows under many
sets of weights. `solvers/stacked.py` takes the steps."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from operator import add
from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import ALIASED, WELL_CONDITIONED
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.elementary import with_compiled
from cumulant.fitting.fitted import Fitted, Method
from cumulant.fitting.likelihood import MaximumLikelihood
from cumulant.fitting.measures import Measures
from cumulant.solvers.auto import Auto
from cumulant.solvers.stacked import Stack, maximise_all, solved
from cumulant.support.threads import each, fold
from cumulant.support.types import Array

MOST_COLUMNS = 50
MOST_NUMBERS = 100_000  # in one model's matrix; a larger model is as quick to fit alone
_ROWS_A_TASK, _COMPILED_FROM = 32_768, 500_000
_LEAST_PIVOT = 1e-7  # of a curvature, below which the model is left to the ordinary fit


def can_stack(family: Family, method: Method | None) -> bool:
    """Whether the likelihood has one predictor and one peak, and the method is the default one."""
    is_plain = (
        type(method) is MaximumLikelihood
        and method.solver == Auto()
        and method.solver.start is None
    )
    return is_plain and has_one_peak(family)


def has_one_peak(family: Family) -> bool:
    return family.mean_link is not None and not family.n_auxiliary and family.is_concave


class Written(NamedTuple):
    """Rows in memory, with their model matrix written out as (n, p)."""

    X: Array
    y: Array
    weights: Array | None
    offset: Array | None
    counts: Array

    @classmethod
    def of(cls, rows: Rows) -> Written:
        def parts(block: Block) -> tuple[Array | None, ...]:
            X = block.X.written()
            return X, block.y, block.weights, block.offset, block.count(np.ones(len(block)))

        columns = zip(*rows.gather(parts), strict=True)
        return cls(*(None if own[0] is None else np.concatenate(own) for own in columns))  # type: ignore[arg-type]


class StackedFits(NamedTuple):
    """A row for each model. One that is not `regular` is left to the ordinary fit. An aliased
    coefficient is zero, and has a variance of NaN. Variances are at unit dispersion."""

    regular: Array
    coefficients: Array
    variances: Array
    squares: Array  # the weighted sum of Pearson's residuals, squared


def fit_groups(
    rows: Written, family: Family, intercept: bool, order: Array, sizes: Array
) -> StackedFits:
    """`order` has the rows of the first group, then those of the second, and so on."""
    count, p, starts = len(sizes), rows.X.shape[1], sizes.cumsum() - sizes
    found = StackedFits(
        np.zeros(count, bool), np.zeros((count, p)), np.zeros((count, p)), np.zeros(count)
    )

    def fit(groups: Array) -> None:
        """Shorter groups repeat their last row, with no weight."""
        steps, ends = np.arange(sizes[groups].max()), sizes[groups, None]
        places = order[starts[groups, None] + np.minimum(steps, ends - 1)]
        weights = None if rows.weights is None else rows.weights[places]
        if ends.min() < len(steps):
            weights = (steps < ends) * (1.0 if weights is None else weights)
        X = np.ascontiguousarray(rows.X.take(places, axis=0).swapaxes(1, 2))
        offset = None if rows.offset is None else rows.offset[places]
        stack = Stack(family, X, rows.y[places], weights, offset)
        for whole, own in zip(found, _fit(stack, intercept), strict=True):
            whole[groups] = own

    is_small = (sizes * p <= MOST_NUMBERS) & (sizes > 0)
    small = np.flatnonzero(is_small)[np.argsort(sizes[is_small], kind="stable")]
    is_large = sizes.sum() >= _COMPILED_FROM
    each(partial(with_compiled, fit) if is_large else fit, list(_tasks(small, sizes, p)))
    return found


def _tasks(groups: Array, sizes: Array, p: int) -> Iterator[Array]:
    """The groups, which are in order of size, in batches that fit the cache. Those in a batch are
    of much the same size, so they need little padding."""
    first, ordered = 0, sizes[groups]
    while first < len(groups):
        longest = 1.25 * ordered[first] + 8
        most = max(int(min(_ROWS_A_TASK, 8 * _ROWS_A_TASK / p) / max(longest, p)), 1)
        last = min(int(np.searchsorted(ordered, longest, "right")), first + most)
        yield groups[first:last]
        first = last


def _fit(stack: Stack, intercept: bool) -> StackedFits:
    family, (count, p, n) = stack.family, stack.X.shape
    weights = np.ones((count, n)) if stack.weights is None else stack.weights
    basis, aliased = np.broadcast_to(np.eye(p), (count, p, p)), np.zeros((count, p), dtype=bool)
    if not (least_pivots(stack.gram(weights)) > WELL_CONDITIONED).all():
        X, basis, aliased = _orthogonal(stack.X, weights)
        stack = replace(stack, X=X, held=aliased)
    totals, start = weights.sum(axis=1), np.zeros((count, p))
    means = (weights * stack.y).sum(axis=1) / totals
    if intercept:
        offset = 0.0 if stack.offset is None else (weights * stack.offset).sum(axis=1) / totals
        assert family.mean_link is not None
        start[:, 0] = family.mean_link.predictor(means) - offset
    points, regular = maximise_all(stack, start, _units(family, means, weights))
    hessians = points.hessians
    if not family.is_canonical:
        hessians = stack.evaluate(points.x, "expected").hessians
    covariances = solved(hessians, np.broadcast_to(np.eye(p), hessians.shape))
    kept = basis * ~aliased[..., None]
    variances = np.where(aliased, np.nan, ((covariances @ kept) * kept).sum(axis=1))
    regular &= least_pivots(hessians) > _LEAST_PIVOT
    squares, eta = np.zeros(count), stack.predictors(points.x)
    if family.estimates_dispersion:
        residuals = family.pearson(stack.y.ravel(), eta.reshape(1, -1)).reshape(count, n)
        squares = (weights * residuals**2).sum(axis=1)
        nudged = family.pearson(stack.y.ravel(), eta.reshape(1, -1) * (1 + 1e-9))
        rounding = (weights * (nudged.reshape(count, n) - residuals) ** 2).sum(axis=1)
        regular &= squares > rounding  # a fit that may be exact is left to the ordinary one
    return StackedFits(
        regular & _is_inside(family, eta), (points.x[:, None] @ kept)[:, 0], variances, squares
    )


def _units(family: Family, means: Array, weights: Array) -> Array | None:
    """Each model's `Objective.unit`, by which convergence is judged. It is None where it follows
    from the loss, as the dispersion is estimated."""
    if family.estimates_dispersion and family.response != "binary":
        return None
    events = np.where(means == 0, 1, np.minimum(1e4 * np.abs(means), 1))
    return np.asarray(np.minimum(events * weights.sum(axis=1) / (weights > 0).sum(axis=1), 1))


def _is_inside(family: Family, eta: Array) -> Array:
    """Whether the predictors are all well clear of the edge of what the link allows."""
    (low, high), room = family.domain, 1e-4 * np.abs(eta).max(axis=1)
    return np.asarray((eta.min(axis=1) - low > room) & (high - eta.max(axis=1) > room))


def least_pivots(matrices: Array) -> Array:
    """For each matrix, the least share of a column that earlier ones leave unexplained."""
    try:
        roots = np.einsum("gii->gi", np.linalg.cholesky(matrices))
    except np.linalg.LinAlgError:
        if len(matrices) == 1:
            return np.zeros(1)
        return np.concatenate(list(map(least_pivots, np.array_split(matrices, 2))))
    return np.asarray((roots**2 / np.einsum("gii->gi", matrices)).min(axis=1))


def _orthogonal(X: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Orthogonal columns, by Gram and Schmidt's method done twice.

    Also returns the coefficients that give them from the old columns, and a mask of the aliased.
    """
    count, p, _ = X.shape
    X, basis = X.copy(), np.tile(np.eye(p), (count, 1, 1))
    squares, aliased = np.einsum("gpn,gpn,gn->gp", X, X, weights), np.zeros((count, p), dtype=bool)
    lengths = np.sqrt(squares)
    for j in range(p):
        for _ in range(2 * bool(j)):
            shares = (X[:, :j] @ (X[:, j] * weights)[..., None])[..., 0] / squares[:, :j]
            X[:, j] -= (shares[:, None] @ X[:, :j])[:, 0]
            basis[:, j] -= (shares[:, None] @ basis[:, :j])[:, 0]
        squares[:, j] = np.einsum("gn,gn,gn->g", X[:, j], X[:, j], weights)
        rounding = 8 * np.finfo(float).eps * (np.abs(basis[:, j]) * lengths).sum(axis=1)
        aliased[:, j] = np.sqrt(squares[:, j]) <= np.maximum(ALIASED * lengths[:, j], rounding)
        X[aliased[:, j], j], squares[aliased[:, j], j] = 0, 1
    return X, basis, aliased


class Reweighted:
    """A small fit's own rows, to be refitted under many sets of weights."""

    def __init__(self, fit: Fitted, measures: Measures) -> None:
        self.fit, self.live = fit, ~fit.estimate.basis.aliased
        self.rows = Written.of(measures.objective.rows)
        self.at_once = max(2 * _ROWS_A_TASK // len(self.rows.y), 1)

    @staticmethod
    def suits(fit: Fitted, measures: Measures) -> bool:
        shape, estimate = measures.objective.rows.shape, fit.estimate
        is_small = (
            shape.n_columns <= MOST_COLUMNS and shape.n_rows * shape.n_columns <= MOST_NUMBERS
        )
        is_regular = estimate.converged and estimate.direction is None and not estimate.boundary
        return (
            is_small
            and is_regular
            and can_stack(fit.family, fit.method)
            and not fit.model.shown.start
        )

    def parameters(self, multipliers: Array) -> Array:
        """The working parameters for each row of multipliers; NaN where the fit is not regular."""
        rows, family, start = self.rows, self.fit.family, self.fit.estimate.parameters[self.live]
        shared = Stack(
            family, np.ascontiguousarray(rows.X[:, self.live].T), rows.y, None, rows.offset
        )

        def fit(own: Array) -> list[Array]:
            weights = own * (1.0 if rows.weights is None else rows.weights)
            units = _units(family, weights @ rows.y / weights.sum(axis=1), weights)
            stack = replace(shared, weights=weights)
            starts = np.tile(start, (len(own), 1))
            points, regular = maximise_all(stack, starts, units, anticipates=True)
            regular &= least_pivots(points.hessians) > _LEAST_PIVOT
            regular &= _is_inside(family, stack.predictors(points.x))
            whole = np.zeros((len(own), len(self.live)))
            whole[:, self.live] = points.x
            return [np.where(regular[:, None], whole, np.nan)]

        tasks = np.split(multipliers, range(self.at_once, len(multipliers), self.at_once))
        return np.concatenate(fold(fit, tasks, add))
