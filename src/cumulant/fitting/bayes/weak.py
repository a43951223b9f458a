"""The weak prior, which takes its units from the data so that they do not matter."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.moments import moments
from cumulant.engine.penalties import Penalty
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.bayes.priors import AUXILIARY_SD, Prior
from cumulant.fitting.parameters import Parameters
from cumulant.linalg.symmetric import Symmetric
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
    log_root, gram = float(-np.log(sd).sum()), objective.gram
    is_plain = k == 1 and not (family.has_thresholds or len(parameters.basis.replaced))
    if not layout.intercept:
        return Prior.of(parameters, mean, 1 / sd, log_root)
    if is_plain and gram is not None and not centres[gram.eliminated].any():
        return Prior((Penalty(_structured(gram, centres, sd), mean),), log_root)

    require(4 * layout.size**2, "The weak prior", "Give a prior such as cm.Normal(0, 2.5).")
    centring = np.eye(layout.size)
    if family.has_thresholds:
        centring[parameters.auxiliary, 1:p] = -centres[1:]
        mean[parameters.auxiliary] = totals.typical_offset
    else:
        for first in intercepts:
            centring[first, first + 1 : first + p] = centres[1:]
    return Prior.of(parameters, mean, centring / sd[:, None], log_root)


def _structured(gram: Symmetric, centres: Array, sd: Array) -> Symmetric:
    """The precision in the shape of X'WX, so that a large factor's square is never formed."""
    row = np.concatenate([[1.0], centres[1:], np.zeros(len(sd) - len(centres))]) / sd[0]
    columns = np.outer(row, np.delete(row, gram.eliminated))
    of_centre = Symmetric.from_columns(columns, row[gram.eliminated], gram.eliminated)
    return of_centre.plus_diagonal(np.append(0.0, sd[1:] ** -2))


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
