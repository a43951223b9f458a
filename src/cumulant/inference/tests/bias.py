"""Tests and limits that allow for the bias which absorbed factors cause in some families.

Each level's effect is fitted to a few rows, however many levels there are. Its noise pushes the
coefficients of a binary or ordinal model away from zero, and makes a family's own spread too small.
The bias is estimated to first order, as by Hahn and Newey (2004).
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.parts.composite import Composite
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.scoring import is_censored
from cumulant.inference.tests.corrected import CorrectedTable
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.threads import computing
from cumulant.support.types import Array

_DESCRIPTION = "corrected for the bias that the absorbed levels cause"
_SLIGHT = 0.1  # standard errors: a bias that changes a 95% interval's coverage by 0.1%
# The correction's own error, as a share of it, from simulations of 400,000 rows. It is enough for a
# probit of rare events. A logistic model's is less, and falls with the leverage of its rows.
_DOUBT, _DOUBT_BY_LEVERAGE = 1 / 3, 2 / 3
_DOUBT_WITHOUT_CLASSES = 1.0  # from the rows' own responses, about half of the bias is found
_LEAST_ROWS = 2.5  # for each level. With two, the widened limits of a scale family cover 85 to 92%


def may_be_biased(fit: Fitted) -> bool:
    is_plain = fit.kind == Fitted.kind and not (fit.firth or fit.constraints)
    is_prone = _classes(fit) or _has_own_spread(fit) or _is_diluted(fit)
    return is_plain and bool(fit.model.shown.start and is_prone)


def _classes(fit: Fitted) -> Sequence[float]:
    """The responses that one observation may have, if they are few."""
    if (family := fit.family).has_thresholds:
        return range(len(family.labels))
    return (0.0, 1.0) if family.response == "binary" and not family.is_composite else ()


def _has_own_spread(fit: Fitted) -> bool:
    """As theta or a scale is, which is fitted with no allowance for degrees of freedom."""
    return bool(fit.estimate.layout.widths) and not fit.family.has_thresholds


def _is_diluted(fit: Fitted) -> bool:
    """Whether the dispersion is an average over rows of which some are predicted perfectly."""
    is_estimated = fit.family.estimates_dispersion and not fit.known_dispersion
    return bool(is_estimated and fit.estimate.separated_rows and not _has_own_spread(fit))


def bias_table(fit: Fitted) -> CorrectedTable | None:
    """The coefficients less their bias, with errors that include doubt about it. None if slight."""
    if fit.saved_table:
        return CorrectedTable.saved(_DESCRIPTION, fit)
    places = fit.parameters.coefficients
    is_exposed = ~_in_hurdle(fit)
    widening = np.where(is_exposed, _widening(fit), 1)
    bias, leverage, errors = np.zeros(len(places)), 0.0, fit.errors_at(places)
    if (is_moved := is_exposed & _is_worth_moving(fit)).any():
        with computing():
            working, leverage = _bias(fit)
        bias = np.where(is_moved, fit.parameters.report(working)[places], 0)
    if not (np.abs(bias) > _SLIGHT * errors).any() and (widening < 1.01).all():
        return None
    bias = np.where(np.isfinite(fit.coefficients), bias, 0)
    doubt = min(_DOUBT_BY_LEVERAGE * leverage, _DOUBT) if fit.family.is_canonical else _DOUBT
    doubt = doubt if _classes(fit) else _DOUBT_WITHOUT_CLASSES
    return CorrectedTable(
        _DESCRIPTION, fit.coefficients - bias, np.hypot(widening * errors, doubt * bias), fit.df
    )


def _has_hurdle(fit: Fitted) -> bool:
    return isinstance(fit.family, Composite) and fit.family.has_hurdle


def _in_hurdle(fit: Fitted) -> Array:
    """A mask of the coefficients of a hurdle, whose likelihood does not involve the levels."""
    layout = fit.estimate.layout
    return fit.parameters.coefficients >= layout.size - (
        layout.widths[-1] if _has_hurdle(fit) else 0
    )


def _is_worth_moving(fit: Fitted) -> Array:
    """A mask of the coefficients. Those of a count's or a Tweedie's mean have less bias than the
    estimate of it would bring."""
    family = fit.family
    law = family.law.family if isinstance(family, Composite) else family
    is_slight = not _classes(fit) and (family.is_count or law.has_mass_at_zero or _is_diluted(fit))
    return fit.parameters.coefficients >= fit.estimate.layout.p * is_slight


def _widening(fit: Fitted) -> float:
    """The factor on the errors that restores the degrees of freedom which the levels take from the
    family's own spread. A censored row counts as half. It is NaN where too few are left."""
    if fit.robust or not (_has_own_spread(fit) or _is_diluted(fit)):
        return 1.0
    rows = fit.nobs - fit.estimate.separated_rows
    if _is_diluted(fit):
        left = rows - np.count_nonzero(~fit.estimate.held)
        return math.sqrt(fit.df_resid / left) if left > 0 else math.nan
    if _has_hurdle(fit) and len(fit.estimate.layout.widths) > 1:  # zeros say nothing of the spread
        rows = fit.informed().objective.rows.sum(
            lambda block: block.count(1.0 * (block.y[-2] != 0)).sum()
        )
    rows = (rows + (fit.events or 0)) / 2 if is_censored(fit.family) else rows
    levels = np.count_nonzero(~fit.estimate.held[: fit.model.shown.start])
    is_enough = rows > levels * (1 if fit.family.is_count else _LEAST_ROWS)
    return math.sqrt(rows / (rows - levels)) if is_enough else math.nan


def _bias(fit: Fitted) -> tuple[Array, float]:
    """The working parameters' bias, and the mean over the levels of one observation's leverage.

    The bias is -H^-1 times the sum over rows of v E[s (c - s0^2)] / 2. Here v is the variance of
    the row's absorbed effects, s has the slopes of its loss, and s0 and c are the slope and the
    curvature by the predictor. E is the mean over the row's classes, or else its own response.
    """
    measures, estimate, classes = fit.informed(), fit.estimate, _classes(fit)
    layout, derivatives = estimate.layout, measures.rows_at("observed")
    variances = Symmetric.of_diagonal(_level_variances(fit))

    def sums(block: Block) -> tuple[Array, Any, Any]:
        v = block.X.quadratic(variances)
        pull, leverage = np.zeros((layout.n_predictors, len(block))), np.zeros(len(block))
        for y in [np.full(len(block), y) for y in classes] or [block.y]:
            row = derivatives(replace(block, y=y))
            share, s, c = v * np.exp(-row.loss) if classes else v, row.slope, row.curvature[0, 0]
            pull += np.where(share > 0, share * s * (c - s[0] ** 2) / 2, 0)
            leverage += np.where(share > 0, share * c, 0)
        weighted = block.weigh(leverage)
        return layout.gradient(block, block.weigh(pull)), weighted @ leverage, weighted.sum()

    pull, squares, total = measures.objective.rows.sum(sums)
    return -(Inverse(measures.information, ~estimate.held) @ pull), squares / total


def _level_variances(fit: Fitted) -> Array:
    """For each absorbed column, given all the others; zero for any other column.

    Where the variance of classes may not hold, as of shares, they follow the rows' own slopes.
    """
    measures, p = fit.informed(), fit.estimate.layout.p
    curvatures = np.zeros(len(fit.estimate.held))
    curvatures[~fit.estimate.held] = measures.information.matrix.diag()
    curvatures = squares = curvatures[:p]
    rows = measures.objective.rows
    if _classes(fit) and (
        fit.robust or fit.family.is_quasi or rows.sum(lambda block: bool((block.y % 1).any()), max)
    ):
        derivatives = measures.rows_at()
        squares = rows.sum(
            lambda block: block.X.squares(
                block.weigh(block.sizes * derivatives(block).slope[0] ** 2)
            )
        )
    is_level = (np.arange(p) < fit.model.shown.start) & (curvatures**2 > 0)
    return np.divide(squares, curvatures**2, out=np.zeros(p), where=is_level)
