"""Covariances that hold even if the family's variance is wrong, or rows are not independent."""

from __future__ import annotations

from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.fitting.covariance import Covariance, Inverse, Robust, Sandwich
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import Numbering, cluster_codes, require_clusters
from cumulant.inference.diagnostics.influence import Leverage, per_observation
from cumulant.inference.errors import clusters
from cumulant.inference.errors.confined import confined_columns
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.errors import counted, unknown
from cumulant.support.threads import computing
from cumulant.support.types import Array

_POWERS = {"HC0": 0, "HC1": 0, "HC2": 0.5, "HC3": 1}  # of 1 / (1 - leverage), in each score
_NOISE = 1e-10  # of the model's own variance: the square of the solver's tolerance


def sandwich(fit: Fitted, kind: str | None, cluster: Any) -> Robust:
    fit.require_likelihood("robust errors")
    if kind is None:
        kind = "HC3" if cluster is None else "HC1"
    if not isinstance(kind, str) or kind not in _POWERS:
        hint = " For clusters, give `cluster=`." * (cluster is None)
        raise ValueError(unknown("kind of robust errors", kind, _POWERS) + hint)
    if cluster is not None and _POWERS[kind]:
        raise ValueError(
            f"{kind} corrects single rows for their leverage, so it does not go with `cluster`. "
            "Use HC1, or bootstrap(cluster=...)."
        )
    measures, n, free = fit.rows(), fit.nobs, ~fit.estimate.held
    if fit.df_resid <= 0:
        raise ValueError(
            "Robust errors come from residuals, so they need more rows than coefficients."
        )
    df, confined = None, []
    with computing():
        if cluster is None:
            meat = _by_row(measures, kind).select(free)
            diagonal, scale, name = meat.diag(), n / fit.df_resid if kind == "HC1" else 1.0, kind
        else:
            codes = cluster_codes(fit.model, measures.training, cluster)
            meat, count = _by_cluster(measures, codes)
            scale = count / (count - 1) * ((n - 1) / fit.df_resid if kind == "HC1" else 1.0)
            diagonal, name = meat.diagonal(), f"{kind}, {described(cluster, count)}"
            df, confined = count - 1, np.flatnonzero(confined_columns(measures, codes)).tolist()
        covariance = Sandwich(measures.information, free, scale, meat, diagonal)
        return Robust(f"robust ({name})", df, confined, covariance, above_noise(fit, covariance))


def above_noise(fit: Fitted, covariance: Covariance) -> Array:
    """The reported variances. Those of rows that are fitted exactly are only rounding, and NaN."""
    measures, variances = fit.rows(), fit.parameters.variances(covariance)
    if not np.any(measures.dispersion):
        return np.full_like(variances, np.nan)
    own = fit.parameters.variances(Inverse(measures.information, ~fit.estimate.held))
    unit: Any = measures.objective.unit(fit.estimate.value)
    if np.ndim(measures.dispersion):
        unit = np.repeat(measures.dispersion.diagonal(), fit.estimate.layout.p)
    return np.where(variances < _NOISE * unit * own, np.nan, variances)


def described(cluster: Any, count: int) -> str:
    by = f" by {cluster}" if isinstance(cluster, str) else ""
    return counted(count, "cluster") + by + ": too few to rely on" * (count < 20)


def _by_row(measures: Measures, kind: str) -> Symmetric:
    family, coefficients, layout = measures.family, measures.coefficients, measures.estimate.layout
    power = _POWERS[kind]
    leverage = Leverage(measures) if power else None

    def products(block: Block) -> tuple[Symmetric, int]:
        if leverage:
            score = leverage.inflated(block, power).score
        else:
            slope = family.derivatives(block.y, block.predictor(coefficients)).slope
            score = per_observation(block, slope)
        pairs = [(i, j) for i in range(len(score)) for j in range(i + 1)]
        entries = {(i, j): block.count(score[i] * score[j]) for i, j in pairs}
        return layout.hessian(block, entries), np.isnan(score[0]).sum()

    meat, exact = measures.objective.rows.sum(products, load="bulky")
    if exact:
        raise ValueError(
            f"{kind} divides by 1 - leverage, which is zero in {counted(exact, 'row')}, such as "
            "the only row of a level. Merge rare levels, or use HC1; influence() shows the rows."
        )
    return meat


def _by_cluster(measures: Measures, codes: Array) -> tuple[Any, int]:
    """The meat of the free parameters, and the number of clusters."""
    family, coefficients = measures.family, measures.coefficients
    where = Numbering(measures.training)

    def sums(block: Block) -> list[clusters.Sums]:
        slope = block.weigh(family.derivatives(block.y, block.predictor(coefficients)).slope)
        return [clusters.Sums.of_scores(block.X, slope, len(coefficients), codes[where(block)])]

    total = clusters.merged(measures.objective.rows.sum(sums, clusters.joined))
    require_clusters(len(total.clusters))
    free = total._replace(places=total.places[~measures.estimate.held])
    return free.products(), len(total.clusters)
