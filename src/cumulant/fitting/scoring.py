"""How well a model predicts. Ranking needs all rows at once, so a few numbers a row are kept."""

from __future__ import annotations

import math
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
    """What happened and what was predicted, (m, n), on the scale of the mean."""

    actual: Array
    expected: Array
    weights: Array
    exposure: Array  # what a log link's offset multiplies the mean by, or else 1
    has_exposure: bool
    nobs: float
    deviance: float
    loglik: float
    variances: Array  # of each row's weighted response, or else its squared error
    unscored: int = 0  # rows that have no prediction, and so no weight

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
        return np.array([np.add.reduceat(part[order], starts) for part in self.totals(outcome)])

    def totals(self, outcome: int) -> list[Array]:
        """The four quantities of `ranked`, for each row."""
        own = self.exposure, self.actual[outcome], self.expected[outcome]
        return [*(self.weights * part for part in own), self.variances[outcome]]


def binned(ranked: Array, bins: int) -> Array:
    """The totals for groups of about equal exposure. Rows that tie stay together."""
    middles = (ranked[0].cumsum() - ranked[0] / 2) / ranked[0].sum()
    groups = np.minimum(middles * bins, bins - 1).astype(int)
    totals = np.array([np.bincount(groups, part) for part in ranked])
    return totals[:, totals[0] > 0]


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
    rows: Rows, predict: Callable[[Block], Predicted], dispersion: Any, exposure: Array | None
) -> Outcomes:
    """A `dispersion` of None is one that is not known."""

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
        sums = block.count(ones), block.weigh(deviance), block.count(logs), is_unscored
        return actual, expected, weights, variances, [np.sum(part) for part in sums]

    *parts, sums = zip(*rows.gather(values), strict=True)
    nobs, deviance, loglik, unscored = np.sum(sums, axis=0)
    if not nobs:
        raise DataError("No row has both a prediction and a weight, so there is nothing to score.")
    actual, expected, weights, variances = (np.concatenate(part, axis=-1) for part in parts)
    sizes = np.ones(len(weights)) if exposure is None else exposure
    totals = nobs, deviance, loglik
    return Outcomes(
        actual, expected, weights, sizes, exposure is not None, *totals, variances, int(unscored)
    )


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


def measures(scored: Outcomes, family: Family) -> dict[str, float]:
    total, errors = scored.weights.sum(), scored.actual - scored.expected
    scores = {"rows": scored.nobs} | ({"unscored": scored.unscored} if scored.unscored else {})
    if family.has_deviance:
        scores["deviance"] = scored.deviance / total
    squares = errors**2 @ scored.weights / total
    if family.response in ("binary", "classes", "ordered") and not family.is_composite:
        return scores | _for_classes(scored, float(squares.sum()))
    if family.has_density:
        scores["log_loss"] = -scored.loglik / scored.nobs
    if is_censored(family):
        return scores
    return scores | _for_amounts(scored, family, squares, np.abs(errors) @ scored.weights / total)


def _for_classes(scored: Outcomes, brier: float) -> dict[str, float]:
    """Each trial counts as a row, so that grouped and single outcomes score alike."""
    from scipy.special import xlog1py, xlogy

    y, p, share = scored.actual, scored.expected, scored.weights / scored.weights.sum()
    ranked = [scored.ranked(j) for j in range(len(y))]
    if len(y) == 1:
        logs, right = xlogy(y, p) + xlog1py(1 - y, -p), np.where(p > 0.5, y, 1 - y)
        brier += float((y * (1 - y))[0] @ share)
    else:
        logs, right = xlogy(y, p).sum(axis=0), np.take_along_axis(y, p.argmax(axis=0)[None], 0)
    by_probability = ranked if not scored.has_exposure else [scored.without_exposure().ranked(0)]
    areas = [area for part in by_probability if not math.isnan(area := _auc(part))]
    auc = float(np.mean(areas)) if areas else math.nan
    scores = {
        "log_loss": -float(np.where(share > 0, logs, 0).ravel() @ share),
        "brier": brier,
        "accuracy": float(right.ravel() @ share),
        "auc": auc,
        "gini": 2 * auc - 1,
    }
    return scores | _calibration(scored, ranked)


def _for_amounts(
    scored: Outcomes, family: Family, squares: Array, sizes: Array
) -> dict[str, float]:
    if family.outcomes is not None:
        return {
            f"{outcome}:{measure}": value
            for outcome, square, size in zip(family.outcomes, squares, sizes, strict=True)
            for measure, value in (("rmse", math.sqrt(square)), ("mae", size))
        }
    y, ranked = scored.actual[0], scored.ranked(0)
    spread = np.average((y - np.average(y, weights=scored.weights)) ** 2, weights=scored.weights)
    scores = {"rmse": math.sqrt(squares[0]), "mae": sizes[0]}
    if family.means[0] != 0:
        calibration = _calibration(scored, [ranked])["calibration_error"]
        return scores | {"r2": 1 - squares[0] / spread, "calibration_error": calibration}
    exposure, actual = ranked[:2] / ranked[:2].sum(axis=1, keepdims=True)
    scores["gini"] = 1 - 2 * exposure @ (actual.cumsum() - actual / 2)
    return scores | _calibration(scored, [ranked])


def _auc(ranked: Array) -> float:
    """The chance that a success has a higher prediction than a failure. Ties count half."""
    successes, failures = ranked[1], ranked[0] - ranked[1]
    return float(successes @ (failures.cumsum() - failures / 2) / successes.sum() / failures.sum())


def _calibration(scored: Outcomes, ranked: list[Array]) -> dict[str, float]:
    tenths = [binned(part, 10) for part in ranked]
    error = np.mean([np.abs(part[1] - part[2]).sum() / part[0].sum() for part in tenths])
    overall = {"actual_over_expected": ranked[0][1].sum() / ranked[0][2].sum()}
    return (overall if len(scored.actual) == 1 else {}) | {"calibration_error": float(error)}
