"""The weak prior, which takes its units from the data so that they do not matter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.moments import moments
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.bayes.priors import AUXILIARY_SD, Prior
from cumulant.fitting.parameters import Parameters
from cumulant.support.memory import require
from cumulant.support.types import Array

SLOPE_SD, CENTRE_SD = 2.5, 5.0
_FREE_OF_UNITS = ("log", "logit", "probit", "cloglog", "cauchit", "softmax")


def weak_prior(rows: Rows, objective: Likelihood, parameters: Parameters) -> Prior:
    """Independent normals on the slopes and on the predictor at the columns' centres.

    `rows` have the data's own columns.
    """
    layout, family, totals = objective.layout, objective.family, objective.totals
    k, p = layout.k, layout.p
    guess = family.start(totals.means)[:k]
    centres, spreads = _centres_and_spreads(rows, totals.total_weight, layout.intercept)
    sd, mean = SLOPE_SD / spreads, np.zeros(layout.size)
    intercepts = np.arange(0, k * p * layout.intercept, p)
    if layout.intercept:
        sd[0] = CENTRE_SD
        mean[intercepts] = guess - totals.typical_offset
    auxiliary = CENTRE_SD if family.has_thresholds else AUXILIARY_SD
    sd = np.append(np.outer(_units(objective, guess), sd), [auxiliary] * layout.n_auxiliary)
    log_root = float(-np.log(sd).sum())
    if not layout.intercept:
        return Prior.of(parameters, mean, 1 / sd, log_root)
    from scipy import sparse

    # Each intercept or threshold is taken at the columns' centres.
    slopes, firsts, sign = np.flatnonzero(centres[1:]) + 1, intercepts, 1
    require(4 * len(slopes) ** 2, "The weak prior", "Give a prior such as cm.Normal(0, 2.5).")
    if family.has_thresholds:
        intercepts, firsts, sign = parameters.auxiliary, 0 * parameters.auxiliary, -1
        mean[intercepts] = totals.typical_offset
    i = np.append(np.repeat(intercepts, len(slopes)), every := np.arange(layout.size))
    j = np.append(np.add.outer(firsts, slopes), every)
    entries = np.append(np.tile(sign * centres[slopes], len(firsts)), np.ones(layout.size))
    return Prior.of(parameters, mean, sparse.csr_array((entries / sd[i], (i, j))), log_root)


def _centres_and_spreads(rows: Rows, total_weight: float, intercept: bool) -> tuple[Array, Array]:
    """Each column's centre and spread: 0 and 1 for an indicator, else its mean and deviation."""
    means, squares, variances, _ = moments(rows, total_weight, intercept)
    is_indicator = (np.abs(squares - means) <= 1e-12 * squares) & (means <= 1 + 1e-12)
    variances = np.where(intercept & (variances > 0), variances, squares)
    return np.where(is_indicator, 0.0, means), np.where(is_indicator, 1.0, np.sqrt(variances))


def _units(objective: Likelihood, guess: Array) -> Array | Sequence[float]:
    """For each predictor, the change that counts as large."""
    family, totals, k = objective.family, objective.totals, objective.layout.k
    if family.link_name in _FREE_OF_UNITS:
        return [1.0] * k
    null = family.at(family.start(totals.means)[k:])
    is_linear = family.is_quadratic
    level = guess - totals.typical_offset if is_linear else guess
    level = level * (objective.layout.intercept or not is_linear)

    def squared_residuals(block: Block) -> Array:
        eta = np.repeat(level[:, None], len(block), axis=1)
        if is_linear and block.offset is not None:
            eta += block.offset
        _, slope, entries = null.derivatives(block.y, eta, "expected")
        return np.array([block.weigh((slope[i] / entries[i, i]) ** 2).sum() for i in range(k)])

    spread = np.sqrt(objective.rows.sum(squared_residuals) / totals.total_weight)
    if not is_linear or spread[0] <= 1e-12 * abs(guess[0]):
        spread = np.fmax(spread, np.abs(guess))
    return np.where(spread > 0, spread, 1.0)
