"""How much each observation moves the fit.

With W a row's curvature and Q the covariance of its predictors at unit dispersion, its leverage is
the trace of WQ, and leaving it out moves the estimate as the score (I - WQ)^-1 s would
(Pregibon, 1981).
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cumulant.design.base import Design
from cumulant.engine.layout import Entries, Layout
from cumulant.engine.rows import Block
from cumulant.fitting.covariance import Covariance, Inverse
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.fitting.measures import Measures
from cumulant.fitting.predictor_covariance import PredictorCovariance, square
from cumulant.inference.pieces import pieces
from cumulant.inference.prediction import as_numbers, for_training
from cumulant.support.threads import computing
from cumulant.support.types import Array

_EXACT_FIT = 1 - 1e-8  # the leverage from which a row counts as fitted by a coefficient of its own
_SLIGHT = 0.1  # the leverage below which a power series is quicker than eigenvalues


class Inflated(NamedTuple):
    score: Array  # NaN for a row that is fitted exactly
    leverage: Array
    step: Array  # Q times the score: how far the row's own predictors move


class Leverage:
    """The leverages of any block of the fit's rows. It holds none, so workers can be sent it."""

    def __init__(self, measures: Measures) -> None:
        estimate = measures.estimate
        self.family, self.coefficients = measures.family, measures.coefficients
        self.derivatives = measures.rows_at(self.family.information)
        kind = _CutCovariance if self.family.has_thresholds else PredictorCovariance
        self.covariance = kind(Inverse(measures.information, ~estimate.held), estimate.layout, True)
        # As in R, theta is taken as known: the coefficients' information does not involve it.
        self.n_auxiliary = len(estimate.layout.widths) - self.family.n_held_in_tests

    def inflated(self, block: Block, power: float) -> Inflated:
        """(I - WQ)^-power s, for one observation of each row."""
        k = len(self.coefficients)
        width = (k + self.n_auxiliary) ** (1 if self.family.has_thresholds else 2)
        if len(runs := pieces(block.X, width)) == 1:
            return self._inflated(block, power)
        parts = (self._inflated(block.take(rows), power) for rows in runs)
        return Inflated(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))

    def _inflated(self, block: Block, power: float) -> Inflated:
        row, m = self.derivatives(block), len(self.coefficients) + self.n_auxiliary
        score = per_observation(block, row.slope)
        own: Any = slice(m)
        if isinstance(self.covariance, _CutCovariance):
            places = _own_cuts(block.y, m)
            own = places, np.arange(len(block))
            W, Q = _cut_curvature(row.curvature, places), self.covariance(block.X, places)
        else:
            W, Q = square(row.curvature, m), self.covariance(block.X, block.designs)[:m, :m]
        W = per_observation(block, W)
        leverage, step = np.einsum("ijn,ijn->n", W, Q), np.zeros((m, len(block)))
        score[own] = _inflate(score[own], W, Q, leverage, power, self.family.is_composite)
        step[own] = np.einsum("ijn,jn->in", Q, score[own])
        return Inflated(score, leverage, step)


def _own_cuts(y: Array, m: int) -> Array:
    """The places of the predictor and of the two cuts of each row's class, on which alone its
    loss depends. Where a class has fewer cuts that are fitted, others stand in."""
    count = min(m - 1, 2)
    first = np.clip(y.astype(int) - 1, 1, m - count)
    return np.stack([0 * first, *(first + j for j in range(count))])


def _cut_curvature(entries: Entries, places: Array) -> Array:
    W, rows = np.empty((len(places), *places.shape)), np.arange(places.shape[1])
    for a in range(len(places)):
        used, which = np.unique(places[a], return_inverse=True)
        for b in range(a + 1):
            band = np.stack([entries[i, i - (a - b) if b else 0] for i in used])
            W[a, b] = W[b, a] = band[which, rows]
    return W


class _CutCovariance:
    """The covariance of each row's predictor and its own cuts, without that of all the cuts."""

    def __init__(self, covariance: Covariance, layout: Layout, is_own: bool) -> None:
        matrix, p = covariance.for_own_rows() if is_own else covariance.for_rows(), layout.p
        self._own = matrix.select(np.arange(layout.size) < p)
        columns = matrix @ np.eye(layout.size, layout.n_auxiliary, -p)
        self._across, self._cuts = columns[:p].T, columns[p:]

    def __call__(self, X: Design, places: Array) -> Array:
        Q, cuts = np.empty((len(places), *places.shape)), places[1:] - 1
        Q[0, 0], Q[1:, 1:] = X.quadratic(self._own), self._cuts[cuts[:, None], cuts]
        Q[0, 1:] = Q[1:, 0] = np.take_along_axis(X.times(self._across), cuts, 0)
        return Q


def _inflate(
    score: Array, W: Array, Q: Array, leverage: Array, power: float, is_observed: bool
) -> Array:
    """(I - WQ)^-power times the score: by a power series where the leverage is slight, as in most
    rows, and otherwise by eigenvalues.

    No eigenvalue of WQ exceeds the leverage. An observed W can give negative ones, which the root
    of their summed squares bounds instead.
    """
    if len(score) == 1:
        return np.asarray(score * _inflation(leverage, power))
    if is_observed:
        product = np.einsum("ijn,jkn->ikn", W, Q)
        leverage = np.sqrt(np.abs(np.einsum("ijn,jin->n", product, product)))
    is_slight = np.abs(leverage) < _SLIGHT
    term, total = score * is_slight, score.copy()
    for n in range(int(-37 / np.log(np.abs(leverage[is_slight]).max(initial=1e-9)))):
        term = np.einsum("ijn,jn->in", W, np.einsum("ijn,jn->in", Q, term)) * (power + n) / (n + 1)
        total += term
    # With Q = RR', the matrix R'WR is symmetric and has the eigenvalues of WQ.
    W, Q, rest = (each.T[~is_slight] for each in (W, Q, score))
    variances, axes = np.linalg.eigh(Q)
    R = axes * np.sqrt(np.maximum(variances, 0))[:, None]
    h, axes = np.linalg.eigh(R.mT @ W @ R)
    R = R @ axes
    gain = np.where(np.abs(h) > 1e-8, (_inflation(h, power) - 1) / h, power)
    total.T[~is_slight] = rest + (W @ (R @ (gain[..., None] * (R.mT @ rest[..., None]))))[..., 0]
    return total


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
        others = fit.estimate.n_auxiliary - fit.family.n_held_in_tests
        rank = layout.k * (~fit.estimate.basis.aliased).sum() + others
        rank = measures.edf + others if isinstance(measures, MarginalMeasures) else rank
        # Responses with a covariance share one design, and each row has one leverage for them all.
        shared = layout.k if np.ndim(dispersion) else 1
        precision = np.linalg.pinv(dispersion) if np.ndim(dispersion) else np.divide(1, dispersion)

    is_survey = fit.model.survey is not None

    def columns(block: Block) -> Array:
        if is_survey:  # a row is one person, who would be left out with all of their weight
            block = replace(block, frequencies=None)
        score, leverage, step = rows.inflated(block, 1)
        cooks = (step * np.dot(precision, score[:m])).sum(axis=0) / rank
        return np.stack([leverage / shared, cooks])

    return for_training(fit, columns, as_numbers("influence", ["leverage", "cooks"]))
