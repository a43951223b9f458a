"""The spread of the estimate over resamples of the rows, or of whole clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.engine.moments import column_means
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.covariance import Covariance, Inverse, Robust
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.numbering import Numbering, cluster_codes, require_clusters
from cumulant.fitting.stacks import Reweighted
from cumulant.inference.errors.sandwich import describe_clusters, reported_variances
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Model, Problem, Training
from cumulant.model.by_arrays import narrowed
from cumulant.solvers.driver import require_count
from cumulant.support.errors import DataError, DataWarning, counted, listing, warn
from cumulant.support.memory import require
from cumulant.support.progress import advance
from cumulant.support.threads import computing
from cumulant.support.types import Array

_REMEDY = "Merge rare levels, or use robust(); for separation, fit with firth=True."
_MOST_UNDEFINED = 0.02  # of the resamples; cutting off this much of a tail takes 2% from a spread


@dataclass(frozen=True)
class Resampled(Covariance):
    """D'D, for the draws' scaled `deviations` D. The model's `own` covariance says which entries
    rows need, where there is a large factor."""

    deviations: Array
    own: Covariance

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(self.deviations.T @ (self.deviations @ vectors))

    def diagonal(self) -> Array:
        return np.asarray(np.einsum("ij,ij->j", self.deviations, self.deviations))

    def dense(self) -> Array:
        size = self.deviations.shape[1]
        what = f"The covariance of {counted(size, 'coefficient')}"
        require(5 * size**2, what, "Use `se`, which needs no such matrix.")
        return np.asarray(self.deviations.T @ self.deviations)

    def as_diagonal_and_low_rank(self) -> tuple[Array, Array]:
        return np.zeros(self.deviations.shape[1]), self.deviations.T

    @property
    def suits_rows(self) -> bool:
        return self.own.suits_rows

    def for_rows(self) -> Symmetric:
        form = self.own.for_rows() * 0.0
        return form.plus_outer(self.deviations.T, self.deviations.T)


def bootstrap(fit: Fitted, n: int, seed: int, cluster: Any) -> Robust:
    fit.require_likelihood("bootstrap")
    require_count("n", n, 2)
    require_count("seed", seed)
    is_hidden = bool(fit.model.shown.start) or fit.family.is_composite
    if fit.separated or (fit.estimate.direction is not None and not is_hidden):
        remedy = "Leave those terms out" if fit.family.is_composite else "Fit with firth=True"
        raise ValueError(
            f"Infinite estimates ({listing(fit.separated)}) have no spread to resample. {remedy}, "
            "or merge the levels concerned."
        )
    measures = fit.rows()
    training, size = measures.training, fit.estimate.layout.size
    what = f"A bootstrap of {counted(size, 'coefficient')}"
    require(5 * size * n, what, "Use fewer resamples, or robust().")
    where, rng, draws = Numbering(training), np.random.default_rng(seed), np.full((n, size), np.nan)
    multipliers, drawn, df = _resampler(fit.model, training, cluster)
    with computing():
        live = ~fit.estimate.basis.aliased
        live[: fit.model.shown.start] = True  # each resample chooses its own reference levels
        problem = narrowed(fit.problem(training), live)
        rows = problem.training.rows
        lengths = np.sqrt(column_means(rows, measures.objective.totals.total_weight)[1])
        places = fit.estimate.layout.spread(live, True)
        stack = Reweighted(fit, measures) if Reweighted.suits(fit, measures) else None
        at_once = 8 * stack.at_once if stack else 1
        for first in range(0, n, at_once):
            advance(f"Bootstrap: resample {first + 1:,} of {n:,}")
            drawing = draws[first : first + at_once]
            batch = multipliers(rng, len(drawing))
            if stack:
                drawing[:, places] = fit.parameters.report(stack.parameters(batch))[:, places]
            for j in np.flatnonzero(np.isnan(drawing).all(axis=1)):
                drawing[j, places] = _refit(
                    fit, problem.on(_reweighted(rows, where, batch[j])), lengths
                )
        unsupported = _too_often_undefined(fit, draws)
        if fit.parameters.recodings and not problem.model.recodings:
            draws = fit.parameters.recoded(draws)
        draws[:, : fit.model.shown.start] = np.nan
        # A rare infinite value, such as a theta's, counts as the furthest one that is finite.
        finite, centre = np.isfinite(draws), fit.parameters.report(fit.estimate.parameters)
        centre = np.nan_to_num(centre, posinf=0)
        ends = (end(np.where(finite, draws, centre), axis=0) for end in (np.min, np.max))
        filled = np.clip(np.where(np.isnan(draws), centre, draws), *ends)
        working = fit.parameters.working(filled)
        own = Inverse(fit.rows().information, ~fit.estimate.held)
        covariance = Resampled((working - working.mean(axis=0)) / np.sqrt(n - 1), own)
        variances = reported_variances(fit, covariance)
    description = f"bootstrap ({n:,} resamples of {drawn}; seed {seed})"
    coefficients = draws[:, fit.parameters.coefficients]
    return Robust(description, df, unsupported, covariance, variances, coefficients)


def _too_often_undefined(fit: Fitted, draws: Array) -> list[int]:
    """The columns whose estimates are missing or infinite in too many resamples to have a spread.

    Leaving those resamples out would leave out the furthest, and make the errors too small.
    """
    layout, aliased, n = fit.estimate.layout, fit.estimate.basis.aliased, len(draws)
    counts = layout.split((~np.isfinite(draws)).sum(axis=0))[0].max(axis=0) * ~aliased
    others = np.zeros(layout.size, dtype=bool)
    others[fit.parameters.coefficients] = True
    others &= ~layout.spread(aliased | True, fit.estimate.basis.parts_aliased)
    counts = np.append(counts, layout.split((~np.isfinite(draws)).sum(axis=0) * others)[1])
    counts[: (hidden := fit.model.shown.start)] = 0
    columns = np.flatnonzero(counts > _MOST_UNDEFINED * n)
    if len(columns):
        names = (fit.model.names[j] if j < layout.p else fit.parameters.name_at(j) for j in columns)
        problem = (
            f"Up to {counts.max():,} of {n:,} resamples lack a level, are separated or do not "
            f"converge, so there is no bootstrap error for "
            f"{listing(names)}. {_REMEDY}"
        )
        if len(columns) == (~aliased[hidden:]).sum() + others.sum():
            raise DataError(problem)
        warn(DataWarning(problem))
    return [*range(hidden), *map(int, columns)]


def _resampler(
    model: Model, training: Training, cluster: Any
) -> tuple[Callable[[np.random.Generator, int], Array], str, int | None]:
    """A function that draws n resamples, each as multipliers of the rows' weights; the name of what
    is resampled; and the degrees of freedom, if clusters set them."""
    if cluster is None:
        counts = np.concatenate(training.rows.gather(lambda b: b.count(np.ones(len(b)))))
        total = round(counts.sum())
        return lambda rng, n: rng.multinomial(total, counts / total, n) / counts, "rows", None
    codes = cluster_codes(model, training, cluster)
    require_clusters(count := int(codes.max()) + 1)
    shares = np.full(count, 1 / count)
    return (
        lambda rng, n: rng.multinomial(count, shares, n)[:, codes],
        describe_clusters(cluster, count),
        count - 1,
    )


def _reweighted(rows: Rows, where: Numbering, multipliers: Array) -> Rows:
    def change(part: Block) -> Block:
        return (
            replace(part, weights=part.weigh(1.0 * multipliers[where(part)])) if len(part) else part
        )

    return Rows(rows.parts.map(change))


def _refit(fit: Fitted, problem: Problem, lengths: Array) -> Array | float:
    """The reported parameters: infinite where separated, NaN where these rows leave them open."""
    try:
        refit = fit.refit(problem)
    except DataError:
        return np.nan
    # Where a resample lacks the reference level, it measures the others from a different one.
    is_open = np.abs(refit.estimate.basis.probe) * lengths > 1e-7
    others = refit.estimate.basis.of_parts(
        lambda part: part.probe != 0, fit.family.has_thresholds and is_open[0]
    )
    is_open = refit.estimate.layout.spread(is_open, others)
    return np.where(is_open, np.nan, refit.values) if refit.estimate.converged else np.nan


def percentiles(fit: Fitted, level: float) -> Array:
    """The limits of each coefficient, (n, 2)."""
    if fit.robust is None or fit.robust.draws is None:
        raise ValueError(
            "Percentile limits need the resamples of a bootstrap, which are never saved. Use "
            "fit.bootstrap().confint(method='percentile')."
        )
    draws, far = fit.robust.draws, 1e300  # stands for infinity, which cannot be interpolated
    limits = np.full((draws.shape[1], 2), np.nan)
    defined = np.isnan(draws).mean(axis=0) <= _MOST_UNDEFINED
    tails = [(1 - level) / 2, (1 + level) / 2]
    limits[defined] = np.nanquantile(
        draws[:, defined].clip(-far, far), tails, 0, method="weibull"
    ).T
    return np.where(np.abs(limits) > far * 1e-20, np.copysign(np.inf, limits), limits)
