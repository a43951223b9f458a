"""How much each observation moves the fit.

With W a row's curvature and Q the covariance of its predictors at unit dispersion, its leverage is
the trace of WQ, and leaving it out moves the estimate as the score (I - WQ)^-1 s would.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.rows import Block
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.predictor_covariance import PredictorCovariance, square
from cumulant.inference.prediction import as_numbers, for_training
from cumulant.support.threads import computing
from cumulant.support.types import Array

_EXACT_FIT = 1 - 1e-8  # the leverage from which a row counts as fitted by a coefficient of its own


class Inflated(NamedTuple):
    score: Array  # NaN for a row that is fitted exactly
    leverage: Array
    covariance: Array


class Leverage:
    """It travels to where the rows are, so it holds none."""

    def __init__(self, measures: Measures) -> None:
        estimate = measures.estimate
        self.family, self.coefficients = measures.family, measures.coefficients
        self.covariance = PredictorCovariance(
            Inverse(measures.information, ~estimate.held), estimate.layout
        )
        # As in R, theta is taken as known: the coefficients' information does not involve it.
        self.n_auxiliary = estimate.layout.n_auxiliary - self.family.n_held_in_tests

    def inflated(self, block: Block, power: float) -> Inflated:
        """(I - WQ)^-power s, for one observation of each row."""
        eta = block.predictor(self.coefficients)
        row, m = self.family.derivatives(block.y, eta, "expected"), len(eta) + self.n_auxiliary
        score = per_observation(block, row.slope)
        W = per_observation(block, square(row.curvature, m))
        Q = self.covariance(block.X)[:m, :m]
        leverage = np.einsum("ijn,ijn->n", W, Q)
        if m == 1:
            score[0] *= _inflation(leverage, power)
            return Inflated(score, leverage, Q)
        # With Q = RR', the matrix R'WR is symmetric and has the eigenvalues of WQ.
        variances, axes = np.linalg.eigh(Q.T)
        R = axes * np.sqrt(np.maximum(variances, 0))[:, None]
        h, axes = np.linalg.eigh(R.mT @ W.T @ R)
        R = R @ axes
        gain = np.where(np.abs(h) > 1e-8, (_inflation(h, power) - 1) / h, power)
        score[:m] += (W.T @ (R @ (gain[..., None] * (R.mT @ score[:m].T[..., None]))))[..., 0].T
        return Inflated(score, leverage, Q)


def _inflation(leverage: Array, power: float) -> Array:
    return np.where(leverage < _EXACT_FIT, (1 - leverage) ** -power, np.nan)


def per_observation(block: Block, values: Array) -> Array:
    """The values at the weight of one of the observations that each row stands for."""
    weighted = block.weigh(values)
    return weighted if block.frequencies is None else weighted / block.frequencies


def influence(fit: Fitted) -> Any:
    fit.require_likelihood("influence measures")
    measures, layout = fit.rows(), fit.estimate.layout
    with computing():
        rows, dispersion = Leverage(measures), measures.dispersion
        m = layout.k + rows.n_auxiliary
        rank = layout.k * (~fit.estimate.basis.aliased).sum() + rows.n_auxiliary
        # Responses with a covariance share one design, and each row has one leverage for them all.
        shared = layout.k if np.ndim(dispersion) else 1
        precision = np.linalg.pinv(dispersion) if np.ndim(dispersion) else np.eye(m) / dispersion

    def columns(block: Block) -> Array:
        score, leverage, Q = rows.inflated(block, 1)
        cooks = np.einsum("in,ijn,jn->n", score[:m], Q, precision @ score[:m]) / rank
        return np.stack([leverage / shared, cooks])

    return for_training(fit, columns, as_numbers("influence", ["leverage", "cooks"]))
