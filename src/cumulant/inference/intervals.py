"""Intervals for the mean of a new row, and for the observation itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import special

from cumulant.design.base import Design
from cumulant.engine.rows import Block
from cumulant.families.base import NO_DRIFT, Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.marginal.satterthwaite import Satterthwaite
from cumulant.fitting.plug_in import PlugIn, RowFunction
from cumulant.fitting.predictor_covariance import PredictorCovariance, slopes
from cumulant.inference import delta, prediction
from cumulant.inference.pieces import pieces
from cumulant.inference.prediction import new_rows
from cumulant.model.unseen import Unseen
from cumulant.support.errors import unknown
from cumulant.support.threads import computing
from cumulant.support.types import Array, Level

_KINDS, _COLUMNS = ("mean", "observation"), ("mean", "lower", "upper")
_MOST_SIZE = 1000  # parameters, up to which each row has its own degrees of freedom
_SIDES = np.array([[-1.0], [1.0]])


def predict_interval(
    fit: Fitted,
    data: Any,
    kind: str,
    level: float,
    unseen: str = "raise",
    random: str = "fitted",
    **given: Any,
) -> Any:
    given = dict.fromkeys(["offset", "exposure", "trials", "weights"]) | given
    family = fit.family
    if not fit.has_errors:
        fit.require_likelihood("intervals")
    if kind not in _KINDS:
        raise ValueError(unknown("kind of interval", kind, _KINDS))
    if random == "average":
        raise ValueError("There is no interval for the average over random effects. Use `effect`.")
    observed = kind == "observation"
    if observed:
        _require_distribution(family)
    noise, is_weighted = fit.measures.scatter if observed else (None, False)
    for role, used in (
        ("trials", family.response == "binary"),
        ("weights", is_weighted and given["trials"] is None),
    ):
        if not (observed and used) and given.pop(role) is not None:
            raise ValueError(
                f"`{role}` does not change an interval for the {kind} in this {family.name} model. "
                "Leave it out."
            )
    with computing():
        covariance = PredictorCovariance(fit.covariance, fit.estimate.layout)
    rule = Unseen(unseen) if unseen == "average" else fit.unseen(unseen)  # for random effects alone
    is_new = rule.stands_in and random == "fitted"
    scale = fit.facts.scale if is_new and isinstance(fit, FittedMarginal) else 0.0
    critical = wald.critical_value(level, fit.df)
    limits = _Limits(fit.predictor, fit.mean, covariance, critical, noise, fit.lacks_error, scale)
    if isinstance(fit, FittedMarginal) and fit.is_linear and fit.estimate.layout.size <= _MOST_SIZE:
        limits = replace(limits, by_row=_RowCritical.of(fit, level))
    new = new_rows(fit, data, rule, random, **given)
    width = 3 * len(family.outcomes or [None])
    results = prediction.for_rows(new, fit.predictor, fit.limits(limits, level, noise), width)
    return new.source.collect(results, _as_table(family.outcomes))


def _require_distribution(family: Family) -> None:
    if not family.has_density:
        reason = "gives a mean and a variance, but no distribution"
    elif family.response in ("classes", "ordered"):
        reason = "has classes, whose probabilities `predict` gives"
    elif not (family.mean_link or family.is_quadratic or family.is_composite):
        reason = "has no quantile function"
    else:
        return
    raise ValueError(
        f"There is no interval for an observation: the {family.name} family {reason}. Use "
        "kind='mean'."
    )


@dataclass(frozen=True)
class _RowCritical:
    """Each row's critical value in a linear mixed model, by Satterthwaite's degrees of freedom."""

    satterthwaite: Satterthwaite
    covariances: Sequence[Array]  # of each random term's effects with all parameters, (q, L, p)
    dispersion: float
    level: float

    @classmethod
    def of(cls, fit: FittedMarginal, level: float) -> _RowCritical:
        with computing():
            whole = fit.covariance @ np.eye(fit.estimate.layout.size)
        terms = [whole[np.r_[t.columns]].reshape(*t.shape, -1) for t in fit.model.grouped("random")]
        assert fit.facts.satterthwaite is not None
        return cls(fit.facts.satterthwaite, terms, fit.dispersion, level)

    def __call__(self, X: Design, variances: Array, counts_new: bool) -> Array:
        dfs = [
            self._dfs(X.take(rows), variances[rows], counts_new) for rows in pieces(X, X.n_columns)
        ]
        return np.asarray(wald.critical_value(self.level, np.concatenate(dfs)))

    def _dfs(self, X: Design, variances: Array, counts_new: bool) -> Array:
        codes, values = X.random_slots()
        new, products = counts_new * self.dispersion * values * (codes >= X.n_columns), []
        for own in self.covariances:
            known = X.times(own.reshape(-1, X.n_columns)).reshape(*own.shape[:2], -1)
            products.append(np.concatenate([known, new[: len(own), None]], axis=1))
            new = new[len(own) :]
        return self.satterthwaite.df(variances, products, self.dispersion)


@dataclass(frozen=True)
class _Limits:
    """A function of a block: its rows' means, lower limits and upper limits, stacked."""

    predictor: PlugIn
    mean: RowFunction
    covariance: PredictorCovariance
    critical: Any
    dispersion: Any  # None for the mean's interval
    unsupported: Array  # as `Fitted.lacks_error`
    scale: float  # of the random effects' variances, if a new level's are to count
    by_row: _RowCritical | None = None

    def __call__(self, block: Block) -> Array:
        family, estimate = self.predictor.family, self.predictor.estimate
        if family.is_composite:
            return self._of_parts(block)
        eta = self.predictor.eta(block)
        if family.outcomes is not None:
            limits = self._of_outcomes(block, eta)
        else:
            se = np.sqrt(np.maximum(self.covariance(block.X)[0, 0], 0) + self._left_out(block))
            own, is_mean = self, self.dispersion is None
            if self.by_row:
                variances = se**2 + (self.dispersion or 0) / block.sizes
                own = replace(self, critical=self.by_row(block.X, variances, bool(self.scale)))
            limits = own._mean(eta, se) if is_mean else own._observation(block, eta, se)
        if estimate.direction is not None:  # a separated row's predictor has no standard error
            drift, auxiliary = estimate.layout.split(estimate.direction)
            moving = (np.abs(block.X.times(drift)) > NO_DRIFT).any(axis=0)
            limits[:, moving | (np.abs(auxiliary) > NO_DRIFT).any()] = np.nan
        limits[:, delta.rests_on(block, self.unsupported, self.predictor)] = np.nan
        return np.vstack([self.mean(block), limits])

    def _of_parts(self, block: Block) -> Array:
        """As `_mean` and `_observation`, for a model of several parts. For an observation, all the
        predictors are shifted by their regression on the estimated mean."""
        predictor, mean = self.predictor, self.mean(block)
        family, eta = predictor.at(block), predictor.eta(block)
        assert isinstance(family, Composite)
        se, covariances = delta.errors(
            lambda own, z: own.mean(z), predictor, self.covariance, block, self._left_out(block)
        )
        if self.dispersion is None:
            limits = delta.limits(mean[0], self.critical * se[0], delta.scale_for(family.means))
        else:
            sizes, shifts = block.sizes, np.nan_to_num(covariances[:, 0] / se, posinf=0, neginf=0)
            angle = np.nan_to_num(np.arctan2(se[0], np.sqrt(family.row_variance(eta, sizes))))
            shifts = shifts * self.critical * np.sin(angle)
            tail = special.ndtr(-self.critical * np.cos(angle))
            low, high = (
                family.moved(shift[1:]).distribution(family.inside(eta + shift[0]), sizes, 1.0)
                for shift in (-shifts, shifts)
            )
            limits = np.stack([low.ppf(tail), high.isf(tail)]) / (sizes if family.is_count else 1)
        at_limit = ~np.isclose(mean[0], family.mean(eta)[0], 1e-3, 0)
        limits[:, at_limit | delta.rests_on(block, self.unsupported, predictor)] = np.nan
        return np.vstack([mean, limits])

    def _left_out(self, block: Block) -> Array | float:
        """The variance of the random effects of any new levels."""
        return self.scale and prediction.left_out_variance(block, self.scale)

    def _mean(self, eta: Array, se: Array) -> Array:
        mean, inside = self.predictor.family.mean, self.predictor.family.inside
        ends = np.vstack([mean(inside(eta + side * self.critical * se)) for side in (-1, 1)])
        lower, upper = ends = np.sort(ends, axis=0)
        centre = mean(inside(eta))[0]
        across_a_pole = (centre < lower) | (centre > upper)
        return np.where(across_a_pole, _SIDES * np.inf, ends)

    def _observation(self, block: Block, eta: Array, se: Array) -> Array:
        """Quantiles of the row's distribution, widened for the error of its mean.

        The error and the row's own noise are taken as two normal scores. Of the pairs on a circle
        whose radius is the critical value, the furthest limit comes from the one that is in
        proportion to their sizes. That is exact for a Gaussian response with the identity link.
        """
        family, sizes = self.predictor.family, block.sizes
        assert family.mean_link
        mu = family.mean_link.mean_jet(eta[0])
        error, noise = mu.first * se, np.sqrt(self.dispersion * family.variance(mu.value) / sizes)
        angle = np.arctan2(error, noise)
        shift = se * self.critical * np.sin(angle)
        tail = special.ndtr(-self.critical * np.cos(angle))
        low, high = (
            family.distribution(family.inside(eta + side * shift), sizes, self.dispersion)
            for side in (-1, 1)
        )
        limits: Array = np.stack([low.ppf(tail), high.isf(tail)])
        return limits / sizes if family.is_count else limits

    def _of_outcomes(self, block: Block, eta: Array) -> Array:
        """By the delta method; for shares, on the scale of their log odds."""
        family = self.predictor.family
        mu = family.mean(eta)
        if family.has_thresholds and family.link:
            gaps = np.array([0.0, *family.auxiliary])[:, None] - eta
            variance = self.covariance.of_classes(
                block.X, densities := family.link.mean_jet(gaps).first
            )
            variance += np.diff(densities, axis=0, prepend=0, append=0) ** 2 * self._left_out(block)
        else:
            Q = self.covariance(block.X)
            by = slopes(lambda f, z: f.mean(z), family, eta, Q)
            variance = np.einsum("ion,ijn,jon->on", by, Q, by)
        if self.dispersion is not None:
            variance += np.diag(self.dispersion)[:, None] / block.sizes
        margin = _SIDES[..., None] * self.critical * np.sqrt(np.maximum(variance, 0))
        if family.means != (0, 1):
            return np.concatenate(mu + margin)
        rest = (1 - np.eye(len(mu))) @ mu  # 1 - mu, without the cancellation
        return np.concatenate(special.expit(np.log(mu / rest) + margin / (mu * rest)))


def _as_table(outcomes: Sequence[Level] | None) -> Callable[[Array, Any], Any]:
    def wrap(values: Array, index: Any) -> Any:
        import pandas as pd

        columns = _COLUMNS if outcomes is None else pd.MultiIndex.from_product([_COLUMNS, outcomes])
        return pd.DataFrame(values.T, index, columns, copy=False)

    return wrap
