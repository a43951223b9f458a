"""How well a model predicts. Ranking needs all rows at once, so a few numbers a row are kept."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting.fitted import Fitted
from cumulant.model.base import Training
from cumulant.support.errors import DataError, counted
from cumulant.support.threads import computing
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

    training: Training
    actual: Array
    expected: Array
    weights: Array
    exposure: Array  # what a log link's offset multiplies the mean by, or else 1
    has_exposure: bool
    nobs: float
    deviance: float
    loglik: float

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

    def ranked(self, outcome: int) -> Array:
        """Exposure, actual and expected totals for each distinct predicted rate, lowest first."""
        order = self.order[outcome]
        rates = self.rates[outcome, order]
        starts = np.flatnonzero(np.append(True, rates[1:] != rates[:-1]))
        parts = self.exposure, self.actual[outcome], self.expected[outcome]
        return np.array([np.add.reduceat((self.weights * part)[order], starts) for part in parts])


def binned(ranked: Array, bins: int) -> Array:
    """The totals for groups of about equal exposure. Rows that tie stay together."""
    middles = (ranked[0].cumsum() - ranked[0] / 2) / ranked[0].sum()
    groups = np.minimum(middles * bins, bins - 1).astype(int)
    totals = np.array([np.bincount(groups, part) for part in ranked])
    return totals[:, totals[0] > 0]


def outcomes(fit: Fitted, data: Any = None) -> Outcomes:
    """Of new rows, or else of the fit's own."""
    if _is_censored(fit.family):
        raise ValueError(
            "A censored response has no actual value to set beside its mean. Use plot.survival(), "
            "or plot.quantiles()."
        )
    return _outcomes(fit, data)


def _is_censored(family: Family) -> bool:
    return isinstance(family, Composite) and family.wrappers.censored


def _outcomes(fit: Fitted, data: Any) -> Outcomes:
    predictor, mean, family = fit.predictor, fit.mean, fit.predictor.family
    basis, is_new, multiplies = fit.estimate.basis, data is not None, family.link_name == "log"
    at_mode, dispersion = mean == predictor.mean, _dispersion(fit)
    is_separated = fit.estimate.direction is not None

    def values(block: Block) -> tuple[Any, ...]:
        aliased = is_new and basis.lacks(block)
        block = basis.block(block)
        expected, ones = mean(block), np.ones(len(block))
        if family.response in ("classes", "ordered"):
            logs = np.log(expected[block.y, np.arange(len(block))])
            deviance, logs = -2 * logs, logs * block.sizes
        elif family.is_composite:
            own, deviance = predictor.at(block), np.full(len(block), np.nan)
            logs = own.log_density(block.y, predictor.eta(block), block.sizes, block.trials, 1.0)
            logs[np.isnan(expected[0]) & (block.y[0] != 0)] = np.nan  # the data leave its mean open
        else:
            eta = predictor.link(block)
            if family.mean_link and not at_mode:
                eta = family.mean_link.predictor(expected)
            deviance, logs = _losses(family, block, eta, dispersion, is_separated)
        has_exposure = multiplies and block.offset is not None
        rows = 1.0 * family.observed(block.y), expected, block.weigh(ones), ones
        if has_exposure and block.offset is not None:
            rows = *rows[:3], np.exp(block.offset)
        sums = aliased, block.count(ones), block.weigh(deviance), block.count(logs)
        return *rows, has_exposure, [np.sum(part) for part in sums]

    with computing():
        training = fit.model.observe(data, fit.family).training if is_new else fit.rows().training
        *rows, has_exposure, sums = zip(*training.rows.gather(values), strict=True)
    aliased, nobs, deviance, loglik = np.sum(sums, axis=0)
    if aliased:
        raise DataError(
            f"The model cannot predict {counted(aliased, 'row')} here, for want of a coefficient "
            "that is aliased. Leave out the rows where `predict` gives NaN."
        )
    if not nobs:
        raise DataError("Every row has a weight of zero, so there is nothing to score.")
    actual, expected, weights, exposure = (np.concatenate(part, axis=-1) for part in rows)
    expected[:, weights == 0] = 1.0  # rows that do not count may have no valid mean
    return Outcomes(
        training, actual, expected, weights, exposure, has_exposure[0], nobs, deviance, loglik
    )


def _dispersion(fit: Fitted) -> Any:
    return fit.measures.dispersion if fit.family.estimates_dispersion else 1.0


def _losses(
    family: Family, block: Block, eta: Array, dispersion: Any, is_separated: bool
) -> tuple[Array, Array]:
    """Each row's deviance and log density; NaN where the family has none."""
    deviance = logs = np.full(len(block), np.nan)
    certain = np.isinf(eta).any(axis=0) if is_separated else np.zeros(len(block), dtype=bool)
    right = (family.mean(eta) == family.observed(block.y)).all(axis=0) if is_separated else False
    if family.has_deviance:
        deviance = np.where(certain, np.where(right, 0, np.inf), family.deviance(block.y, eta))
    if family.has_density:
        logs = family.log_density(block.y, eta, block.sizes, block.trials, dispersion)
        logs = np.where(certain, np.where(right, 0, -np.inf), logs)
    return deviance, logs


def score(fit: Fitted, data: Any) -> pd.Series:
    scored, family = _outcomes(fit, data), fit.family
    total, errors = scored.weights.sum(), scored.actual - scored.expected
    scores = {"rows": scored.nobs}
    with computing():
        if family.has_deviance:
            scores["deviance"] = scored.deviance / total
        squares = errors**2 @ scored.weights / total
        if family.response in ("binary", "classes", "ordered") and not family.is_composite:
            scores |= _for_classes(scored, float(squares.sum()))
        else:
            if family.has_density:
                scores["log_loss"] = -scored.loglik / scored.nobs
            if not _is_censored(family):
                scores |= _for_amounts(
                    scored, family, squares, np.abs(errors) @ scored.weights / total
                )
    return pd.Series(scores, dtype=float, name="score")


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
    by_probability = ranked if not scored.has_exposure else [_without_exposure(scored).ranked(0)]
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


def _without_exposure(scored: Outcomes) -> Outcomes:
    return replace(scored, exposure=np.ones_like(scored.exposure), has_exposure=False)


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
