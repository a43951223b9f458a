"""How well a model predicts. Ranking needs all rows at once, so a few numbers a row are kept."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
from cumulant.support.errors import DataError
from cumulant.support.types import Array

MEANINGS = {
    "deviance": "the weighted mean deviance",
    "log_loss": "minus the mean log probability, or density, of what happened",
    "brier": "the mean squared error of the probabilities",
    "accuracy": "how often the likeliest class was the actual one",
    "auc": "the chance that a row of a class is ranked above a row not of it",
    "gini": "how well the predictions rank the rows, where 0 is no better than chance",
    "rmse": "the root mean squared error",
    "mae": "the mean absolute error",
    "r2": "the share of the variance that is explained",
    "actual_over_expected": "the actual total over the predicted one",
    "calibration_error": "the mean gap between actual and predicted, over ten groups by prediction",
}


@dataclass(frozen=True)
class Outcomes:
    """What happened and what was predicted, (m, n), on the scale of the mean.

    `folds` may have a mask of the rows for each fold. Every total is then one for each fold.
    """

    actual: Array
    expected: Array
    weights: Array
    exposure: Array  # what a log link's offset multiplies the mean by, or else 1
    has_exposure: bool
    nobs: Any
    deviance: Any
    loglik: Any
    variances: Array  # of each row's weighted response, or else its squared error
    unscored: int = 0  # rows that have no prediction, and so no weight
    folds: Array | None = None

    @cached_property
    def total_weight(self) -> Any:
        return _within(self.folds, self.weights).sum(axis=-1)

    def mean(self, values: Array) -> Any:
        """The weighted mean of a value for each row."""
        weighted = np.where(self.weights > 0, self.weights * values, 0)
        return _within(self.folds, weighted).sum(axis=-1) / self.total_weight

    @cached_property
    def order(self) -> Array:
        """The rows from the lowest predicted rate to the highest, for each outcome."""
        return np.argsort(self.rates, axis=1)

    @cached_property
    def rates(self) -> Array:
        """Rounded, so that rows that differ only in exposure still tie."""
        if not self.has_exposure:
            return self.expected
        return np.asarray(np.exp(np.round(np.log(self.expected / self.exposure), 10)))

    def without_exposure(self) -> Outcomes:
        return replace(self, exposure=np.ones_like(self.exposure), has_exposure=False)

    def ranked(self, outcome: int) -> Array:
        """For each distinct predicted rate, lowest first: the exposure, the actual and the expected
        total, and the variance of the actual one."""
        order = self.order[outcome]
        rates = self.rates[outcome, order]
        starts = np.flatnonzero(np.append(True, rates[1:] != rates[:-1]))
        folds = None if self.folds is None else self.folds[:, order]
        parts = [_within(folds, part[order]) for part in self.totals(outcome)]
        if len(starts) < len(order):
            parts = [np.add.reduceat(part, starts, axis=-1) for part in parts]
        return np.array(parts)

    def totals(self, outcome: int) -> list[Array]:
        """The four quantities of `ranked`, for each row."""
        own = self.exposure, self.actual[outcome], self.expected[outcome]
        return [*(self.weights * part for part in own), self.variances[outcome]]


def binned(ranked: Array, bins: int) -> Array:
    """The totals for groups of about equal exposure. Rows that tie stay together."""
    groups = _bins(ranked[0], bins)
    totals = np.array([np.bincount(groups, part) for part in ranked])
    return totals[:, totals[0] > 0]


def _bins(exposure: Array, bins: int) -> Array:
    return np.asarray(np.fmin(_midranks(exposure) * bins, bins - 1), dtype=int)


def _midranks(amounts: Array) -> Array:
    """The share of the total that lies before each amount's middle."""
    running = amounts.cumsum(axis=-1)
    return np.asarray((running - amounts / 2) / running[..., -1:])


def _within(folds: Array | None, values: Array) -> Array:
    return values if folds is None else np.where(folds, values, 0.0)


class Predicted(NamedTuple):
    """For a block: the (m, n) means, NaN where there are none; the predictors that give them, which
    are infinite for a certainty; and the family for these rows."""

    means: Array
    eta: Array
    family: Family


def at_coefficients(family: Family, coefficients: Array, block: Block) -> Predicted:
    return Predicted(family.mean(eta := block.predictor(coefficients)), eta, family)


def is_censored(family: Family) -> bool:
    return isinstance(family, Composite) and family.wrappers.censored


def outcomes(
    rows: Rows,
    predict: Callable[[Block], Predicted],
    dispersion: Any,
    exposure: Array | None,
    folds: Array | None = None,
) -> Outcomes:
    """A `dispersion` of None is one that is not known. Rows in `folds` must be one part."""

    def values(block: Block) -> tuple[Any, ...]:
        (expected, eta, family), ones = predict(block), np.ones(len(block))
        deviance, logs = _losses(family, block, expected, eta, dispersion)
        is_unscored = np.isnan(expected).any(axis=0) & (block.weigh(ones) > 0)
        if is_unscored.any():
            block = replace(block, weights=block.weigh(1.0 * ~is_unscored))
        actual, weights = 1.0 * family.observed(block.y), block.weigh(ones)
        expected = np.where(weights > 0, expected, 1.0)  # the others may have no valid mean
        variances = block.weigh(block.sizes * (actual - expected) ** 2)
        if family.mean_link and dispersion is not None:
            variances = block.weigh(dispersion * family.variance(expected))
        elif family.response in ("classes", "ordered"):
            variances = weights * expected * (1 - expected)
        summed = block.count(ones), block.weigh(deviance), block.count(logs)
        sums = np.array([_within(folds, part).sum(axis=-1) for part in summed])
        return actual, expected, weights, variances, sums, np.count_nonzero(is_unscored)

    results = rows.gather(values) if folds is None else rows.parts.gather(values)
    *parts, sums, unscored = zip(*results, strict=True)
    nobs, deviance, loglik = np.sum(sums, axis=0)
    if not nobs.all():
        raise DataError("No row has both a prediction and a weight, so there is nothing to score.")
    actual, expected, weights, variances = (np.concatenate(part, axis=-1) for part in parts)
    sizes = np.ones(len(weights)) if exposure is None else exposure
    totals = nobs, deviance, loglik, variances, sum(unscored)
    return Outcomes(actual, expected, weights, sizes, exposure is not None, *totals, folds)


def exposures(rows: Rows, family: Family) -> Array | None:
    """What a log link's offset multiplies each mean by."""
    offsets: list[Any] = rows.gather(lambda b: b.offset) if family.link_name == "log" else [None]
    return None if offsets[0] is None else np.exp(np.concatenate(offsets))


def _losses(
    family: Family, block: Block, means: Array, eta: Array, dispersion: Any
) -> tuple[Array, Array]:
    """Each row's deviance and log density; NaN where the family has none."""
    deviance = logs = np.full(len(block), np.nan)
    if family.response in ("classes", "ordered"):
        logs = np.log(means[block.y, np.arange(len(block))])
        return -2 * logs, logs * block.sizes
    if family.has_deviance:
        deviance = family.deviance(block.y, eta)
    if family.has_density and dispersion is not None:
        logs = family.log_density(block.y, eta, block.sizes, block.trials, dispersion)
    if (certain := np.isinf(eta).any(axis=0)).any():
        loss = np.where((means == family.observed(block.y)).all(axis=0), 0, np.inf)
        deviance, logs = np.where(certain, loss, deviance), np.where(certain, -loss, logs)
    return deviance, logs


def measures(scored: Outcomes, family: Family) -> dict[str, Any]:
    """Each is a number, or has one for each fold."""
    errors = scored.actual - scored.expected
    scores = {"rows": scored.nobs} | ({"unscored": scored.unscored} if scored.unscored else {})
    if family.has_deviance:
        scores["deviance"] = scored.deviance / scored.total_weight
    if family.response in ("binary", "classes", "ordered") and not family.is_composite:
        return scores | _for_classes(scored, (errors**2).sum(axis=0))
    if family.has_density:
        scores["log_loss"] = -scored.loglik / scored.nobs
    if is_censored(family):
        return scores
    prefixes = [f"{outcome}:" for outcome in family.outcomes] if family.outcomes else [""]
    for prefix, own in zip(prefixes, errors, strict=True):
        scores[f"{prefix}rmse"] = np.sqrt(scored.mean(own**2))
        scores[f"{prefix}mae"] = scored.mean(np.abs(own))
    return scores if family.outcomes else scores | _for_amounts(scored, family, scores["rmse"])


def _for_classes(scored: Outcomes, squares: Array) -> dict[str, Any]:
    """Each trial counts as a row, so that grouped and single outcomes score alike."""
    from scipy.special import xlog1py, xlogy

    y, p = scored.actual, scored.expected
    ranked = [scored.ranked(j) for j in range(len(y))]
    if len(y) == 1:
        logs = xlogy(y, p) + xlog1py(1 - y, -p)
        right = np.where(p > 0.5 + 1e-7, y, 1 - y)  # rounding is not to decide an even chance
        squares = squares + (y * (1 - y))[0]
    else:
        logs, right = xlogy(y, p), np.take_along_axis(y, p.argmax(axis=0)[None], 0)
    by_probability = ranked if not scored.has_exposure else [scored.without_exposure().ranked(0)]
    areas = np.array(list(map(_auc, by_probability)))
    auc = np.fmax(areas, 0).sum(axis=0) / (areas >= 0).sum(axis=0)  # of the classes that have one
    scores = {
        "log_loss": -scored.mean(logs.sum(axis=0)),
        "brier": scored.mean(squares),
        "accuracy": scored.mean(right[0]),
        "auc": auc,
        "gini": 2 * auc - 1,
    }
    return scores | _calibration(ranked)


def _for_amounts(scored: Outcomes, family: Family, rmse: Any) -> dict[str, Any]:
    y, ranked = scored.actual[0], scored.ranked(0)
    if family.means[0] == 0:
        gini = 1 - 2 * (ranked[0] * _midranks(ranked[1])).sum(axis=-1) / ranked[0].sum(axis=-1)
        return {"gini": gini} | _calibration([ranked])
    centres = scored.mean(y) if scored.folds is None else scored.mean(y) @ scored.folds
    r2 = 1 - rmse**2 / scored.mean((y - centres) ** 2)
    return {"r2": r2, "calibration_error": _calibration([ranked])["calibration_error"]}


def _auc(ranked: Array) -> Any:
    """The chance that a success has a higher prediction than a failure. Ties count half."""
    successes, failures = ranked[1], ranked[0] - ranked[1]
    return (successes * _midranks(failures)).sum(axis=-1) / successes.sum(axis=-1)


def _calibration(ranked: list[Array]) -> dict[str, Any]:
    def error(own: Array) -> Any:
        tenths = np.atleast_2d(_bins(own[0], 10))
        cells = tenths + 10 * np.arange(len(tenths))[:, None]
        gaps = np.bincount(cells.ravel(), (own[1] - own[2]).ravel(), 10 * len(tenths))
        return np.abs(gaps).reshape(*own.shape[1:-1], 10).sum(axis=-1) / own[0].sum(axis=-1)

    actual, expected = ranked[0][1:3].sum(axis=-1)
    overall = {"actual_over_expected": actual / expected} if len(ranked) == 1 else {}
    return overall | {"calibration_error": sum(map(error, ranked)) / len(ranked)}
