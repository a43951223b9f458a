"""Covariances that hold even if the family's variance is wrong, or rows are not independent."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import reduce
from itertools import combinations
from typing import Any, cast

import numpy as np

from cumulant.engine.rows import Block
from cumulant.fitting.covariance import Covariance, Inverse, Robust, Sandwich
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import cluster_codes, names_columns, require_clusters
from cumulant.inference.diagnostics.influence import Leverage, per_observation
from cumulant.inference.errors import clusters
from cumulant.inference.errors.confined import absorbed_nesting, confined_parameters
from cumulant.inference.errors.curves import shortfall
from cumulant.linalg.cholesky import ROUGH, Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.errors import counted, unknown
from cumulant.support.threads import computing, fold
from cumulant.support.types import Array

_POWERS = {"HC0": 0, "HC1": 0, "HC2": 0.5, "HC3": 1}  # of 1 / (1 - leverage), in each score
_NOISE = 1e-10  # of the model's own variance: the square of the solver's tolerance


def sandwich(fit: Fitted, kind: str | None, cluster: Any) -> Robust:
    """White's (1980) covariance, with the corrections of MacKinnon and White (1985)."""
    fit.require_likelihood("robust errors")
    if kind is None:
        kind = "HC3" if cluster is None and not fit.model.shown.start else "HC1"
    if not isinstance(kind, str) or kind not in _POWERS:
        hint = " For clusters, give `cluster=`." * (cluster is None)
        raise ValueError(unknown("kind of robust errors", kind, _POWERS) + hint)
    if cluster is not None and _POWERS[kind]:
        raise ValueError(
            f"{kind} corrects single rows for their leverage, so it does not go with `cluster`. "
            "Use HC1, or bootstrap(cluster=...)."
        )
    n, free = fit.nobs, ~fit.estimate.held
    if fit.df_resid <= 0:
        raise ValueError(
            "Robust errors come from residuals, so they need more rows than coefficients."
        )
    with computing():
        if cluster is not None:
            return _clustered(fit, kind, cluster)
        measures, scale = fit.informed(), n / fit.df_resid if kind == "HC1" else 1.0
        covariance = _covariance(fit, measures, _by_row(measures, kind).select(free), scale)
        return Robust(f"robust ({kind})", None, [], covariance, reported_variances(fit, covariance))


def _clustered(fit: Fitted, kind: str, cluster: Any) -> Robust:
    """Several ways are added, less their intersections (Cameron, Gelbach and Miller, 2011).

    Each has its own factor G / (G - 1). With absorbed factors all take the least G, as in fixest.
    """
    measures = fit.measures if isinstance(fit.measures, Measures) else fit.rows()
    ways = list(dict.fromkeys(cluster)) if names_columns(measures.training, cluster) else [cluster]

    def screen() -> list[Any]:
        codes = [cluster_codes(fit.model, measures.training, way) for way in ways]
        require_clusters(min(counts := [int(own.max()) + 1 for own in codes]))
        masks = (confined_parameters(measures, own, fit.model) for own in codes)
        return [codes, counts, reduce(np.logical_or, masks)]

    tasks: list[Callable[[], list[Any]]] = [screen, lambda: [fit.informed()]]
    if measures.objective.rows.shape.n_large > 1:  # each is then mostly the work of one thread
        codes, counts, confined, _ = fold(operator.call, tasks, operator.add)
    else:
        _, codes, counts, confined = tasks[1]() + screen()
    is_absorbing, parts = bool(fit.model.shown.start), []
    for chosen in (c for size in range(len(ways)) for c in combinations(codes, size + 1)):
        crossed, sign = reduce(_crossed, chosen), 1 if len(chosen) % 2 else -1
        count = min(counts) if is_absorbing else int(crossed.max()) + 1
        scores = clusters.Scores(measures, crossed, is_lazy=is_absorbing)
        parts.append((sign * count / (count - 1), scores))
    names = [way for way in ways if isinstance(way, str)]
    nesting, scale = absorbed_nesting(measures, codes, fit.model, names), 1.0
    if kind == "HC1":
        scale = (fit.nobs - 1) / (fit.df_resid + _nested_levels(fit, measures, nesting.factors))
    fewest, added = counts.index(min(counts)), []
    for curve in (curve for smooth in fit.model.smooths for curve in smooth.curves):
        if not confined[curve.columns].any():
            added.append((1.0, shortfall(measures, parts[fewest][1], codes[fewest], curve.columns)))
    covariance = _covariance(fit, measures, clusters.Meat([*parts, *added]), scale)
    name = f"robust ({kind}, {'; '.join(map(describe_clusters, ways, counts))})"
    unsupported = nesting.confined + np.flatnonzero(confined).tolist()
    variances = reported_variances(fit, covariance)
    if is_absorbing:  # the few that are shown take one pass, while the rows are known
        known, places = np.full(fit.estimate.layout.size, np.nan), fit.parameters.places
        known[places] = variances(places)
        variances = known.__getitem__
    for _, scores in parts:
        scores.is_checked = False
    return Robust(name, min(counts) - 1, unsupported, covariance, variances)


def _covariance(fit: Fitted, measures: Measures, meat: Any, scale: float) -> Sandwich:
    """A smooth's penalty joins the meat, so that limits allow for the bias of smoothing as the
    model's own do. The small-sample `scale` is for the scores alone, as in mgcv."""
    free = ~fit.estimate.held
    if fit.model.smooths:
        penalty = measures.objective.penalty_diagonal[free] * measures.dispersion / scale
        meat = clusters.Meat([(1.0, meat), (1.0, Symmetric.of_diagonal(penalty))])
    return Sandwich(measures.information, free, scale, meat)


def confined_covariance(fit: Fitted) -> Covariance | None:
    """That of the coefficients which rest on one cluster, with the others held fixed.

    Their scores sum to zero in each cluster, so a clustered covariance has only what they inherit
    from the other coefficients. This is the rest, from the scores of single rows.
    """
    robust, layout = fit.robust, fit.estimate.layout
    if not (robust and len(robust.unsupported) and isinstance(robust.covariance, Sandwich)):
        return None
    if "confined" not in fit.memo:
        mask, free = (
            np.isin(np.arange(len(fit.lacks_error)), robust.unsupported),
            ~fit.estimate.held,
        )
        own, measures = layout.spread(mask[: layout.p], mask[layout.p :]) & free, fit.informed()
        if not own.any():
            return None
        factor = Cholesky(measures.information.matrix.select(own[free]), 1e-15)
        meat = _by_row(measures, "HC1").select(own)
        fit.memo["confined"] = Sandwich(factor, own, fit.nobs / max(fit.df_resid, 1), meat)
    return cast(Covariance, fit.memo["confined"])


def _crossed(first: Array, second: Array) -> Array:
    """The codes of the intersections of two clusterings."""
    import pandas as pd

    return np.asarray(
        pd.factorize(first.astype(np.int64) * (second.max() + 1) + second)[0], np.int32
    )


def _nested_levels(fit: Fitted, measures: Measures, nested: list[range]) -> int:
    """How many parameters are not counted: all but one level of each absorbed factor whose levels
    lie within clusters, since clustering has already allowed for them."""
    if len(nested) < 2:
        return sum(len(each) - 1 for each in nested)
    aliased, absorbed = fit.estimate.basis.aliased, fit.model.grouped("absorbed")
    if sum(map(len, nested)) == sum(len(factor.columns) for factor in absorbed):
        return int((~aliased[: fit.model.shown.start]).sum()) - 1
    # Nested factors may explain each other, as firms do their industries.
    is_nested = np.isin(np.arange(len(aliased)), np.concatenate(nested))
    gram = measures.training.rows.gram().select(is_nested)
    return int((~Cholesky(gram, 1e-10, accuracy=ROUGH).dependent).sum()) - 1


def reported_variances(fit: Fitted, covariance: Covariance) -> Callable[[Array], Array]:
    """A function that gives the variances of the reported parameters at some places. One that is
    only rounding, as where the rows behind it are fitted exactly, is NaN."""
    measures, parameters, layout = fit.measures, fit.parameters, fit.estimate.layout
    assert isinstance(measures, Measures)
    own = Inverse(measures.information, ~fit.estimate.held)
    is_exact = not np.any(measures.dispersion) if fit.estimates_dispersion else False
    unit = np.full(layout.size, np.inf if is_exact else measures.objective.unit(fit.estimate.value))
    if fit.family.predictors and np.ndim(measures.dispersion) and not is_exact:
        unit = np.repeat(measures.dispersion.diagonal(), layout.p)

    def at(places: Array) -> Array:
        variances = parameters.variances(covariance, places)
        noise = _NOISE * unit[places] * parameters.variances(own, places)
        return np.where(variances < noise, np.nan, variances)

    return at


def describe_clusters(cluster: Any, count: int) -> str:
    by = f" by {cluster}" if isinstance(cluster, str) else ""
    return counted(count, "cluster") + by + ": too few to rely on" * (count < 20)


def _by_row(measures: Measures, kind: str) -> Symmetric:
    """The meat, where each observation is a cluster of its own."""
    family, derivatives, layout = measures.family, measures.rows_at(), measures.estimate.layout
    power = _POWERS[kind]
    leverage = Leverage(measures) if power else None

    def products(block: Block) -> tuple[Symmetric, int]:
        if leverage:
            score = leverage.inflated(block, power).score
        else:
            score = per_observation(block, derivatives(block).slope)
        pairs = [(i, j) for i in range(len(score)) for j in range(i + 1)]
        if family.has_thresholds:  # a row has the predictor and two adjacent cuts
            pairs = [(i, j) for i, j in pairs if j in (0, i - 1, i)]
        entries = {(i, j): block.count(score[i] * score[j]) for i, j in pairs}
        return layout.hessian(block, entries), np.isnan(score[0]).sum()

    meat, exact = measures.objective.rows.sum(products, load="bulky")
    if exact:
        raise ValueError(
            f"{kind} divides by 1 - leverage, which is zero in {counted(exact, 'row')}, such as "
            "the only row of a level. Merge rare levels, or use HC1; influence() shows the rows."
        )
    return meat
