"""The spread of the estimate over resamples of the rows, or of whole clusters."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.errors import DataError, DataWarning, counted, listing, warn
from cumulant.estimation.estimate import estimate
from cumulant.estimation.setup import build
from cumulant.inference.covariance import Explicit, Robust
from cumulant.inference.jeffreys import firth_estimate
from cumulant.inference.numbering import Numbering, cluster_codes, require_clusters
from cumulant.inference.sandwich import described
from cumulant.memory import require
from cumulant.model.base import Model, Training
from cumulant.progress import advance
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import require_count
from cumulant.threads import computing
from cumulant.types import Array

if TYPE_CHECKING:
    from cumulant.fit import Fit

_REMEDY = "Merge rare levels, or use robust(); for separation, fit with firth=True."


def bootstrap(fit: Fit, n: int, seed: int, cluster: Any) -> Robust:
    fit._require_likelihood("bootstrap")
    require_count("n", n, 2)
    require_count("seed", seed)
    if fit._estimate.direction is not None:
        raise ValueError(
            f"Infinite estimates ({listing(fit.separated)}) have no spread to resample. Fit with "
            "firth=True, or merge the levels concerned."
        )
    training, size = fit._rows().training, fit._estimate.layout.size
    what = f"A bootstrap of {counted(size, 'coefficient')}"
    require(3 * size * (size + n), what, "Use robust(), which needs no such matrix.")
    where, rng, draws = Numbering(training), np.random.default_rng(seed), []
    multipliers, units = _resampler(fit._model, training, cluster)
    with computing():
        for done in range(n):
            advance(f"Bootstrap: resample {done + 1:,} of {n:,}")
            rows = _reweighted(training.rows, where, multipliers(rng))
            if (draw := _refit(fit, rows)) is not None:
                draws.append(draw)
    why = "lack a level, are separated or do not converge"
    if len(draws) < max(n / 2, 2):
        raise DataError(f"{n - len(draws):,} of {n:,} resamples {why}. {_REMEDY}")
    if len(draws) < n:
        left_out = f"{n - len(draws):,} of {n:,} resamples are left out, as they {why}"
        warn(DataWarning(f"{left_out}, so the errors may be too small. {_REMEDY}"))
    reported = np.array(draws)
    # A resample's theta may be infinite. It counts as the largest that is not.
    largest = reported.max(axis=0, where=np.isfinite(reported), initial=0)
    working = list(map(fit._parameters.working, np.where(np.isinf(reported), largest, reported)))
    covariance = Explicit(np.atleast_2d(np.cov(working, rowvar=False)))
    used = f"only {len(draws):,} usable of " * (len(draws) < n)
    description = f"bootstrap ({used}{n:,} resamples of {units}; seed {seed})"
    return Robust(description, covariance, reported[:, fit._parameters.coefficients])


def _resampler(
    model: Model, training: Training, cluster: Any
) -> tuple[Callable[[np.random.Generator], Array], str]:
    """What draws a multiplier for each row's weight, and what it draws."""
    counts = np.concatenate(training.rows.gather(lambda block: block.count(np.ones(len(block)))))
    if cluster is None:
        total = round(counts.sum())
        return lambda rng: rng.multinomial(total, counts / total) / np.maximum(counts, 1), "rows"
    codes = cluster_codes(model, training, cluster)
    present = np.bincount(codes, counts) > 0
    count = int(present.sum())
    require_clusters(count)
    return lambda rng: rng.multinomial(count, present / count)[codes], described(cluster, count)


def _reweighted(rows: Rows, where: Numbering, multipliers: Array) -> Rows:
    def change(part: Block) -> Block:
        return (
            replace(part, weights=part.weigh(1.0 * multipliers[where(part)])) if len(part) else part
        )

    return Rows(rows.parts.map(change))


def _refit(fit: Fit, rows: Rows) -> Array | None:
    """The reported parameters, unless they would not mean what the fit's own do."""
    try:
        objective, basis = build(rows, fit._family, fit._model.intercept, sampled=not fit._firth)
        if (basis.aliased != fit._estimate.basis.aliased).any():
            return None
        if fit._firth:
            found = firth_estimate(objective, basis, Auto(), fit._known_dispersion)
        else:
            found = estimate(objective, basis, Auto())
    except DataError:
        return None
    if found.direction is not None or not found.converged:
        return None
    return replace(fit._parameters, basis=basis).report(found.parameters)


def percentiles(fit: Fit, level: float) -> Array:
    """The limits of each coefficient, (n, 2)."""
    if fit._robust is None or fit._robust.draws is None:
        raise ValueError(
            "Percentile limits need the resamples of a bootstrap, which are never saved. Use "
            "fit.bootstrap().confint(method='percentile')."
        )
    limits = np.quantile(
        fit._robust.draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull"
    )
    return np.where(np.isnan(fit._values[fit._parameters.coefficients]), np.nan, limits).T
