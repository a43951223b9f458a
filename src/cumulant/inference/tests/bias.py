"""Tests and limits that allow for the bias which absorbed factors cause in some families.

Each level's effect is fitted to a few rows, however many levels there are. Its noise pushes the
coefficients of a binary or ordinal model away from zero, and makes a family's own spread too small.
The bias is estimated to first order, as by Hahn and Newey (2004).
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.base import Derivatives, Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.scoring import is_censored
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.json_numbers import decode, encode, packed
from cumulant.support.types import Array, Json

_SLIGHT = 0.1  # standard errors: a bias that changes a 95% interval's coverage by 0.1%
# The correction's own error, as a share of it, from simulations of 400,000 rows. It is enough for a
# probit of rare events. A logistic model's is less, and falls with the leverage of its rows.
_DOUBT, _DOUBT_BY_LEVERAGE = 1 / 3, 2 / 3
_DOUBT_WITHOUT_CLASSES = 1.0  # for other responses, about half of the bias is found
_MOST_CELLS = 40  # of the possible numbers of successes
_LEAST_ROWS = 2.5  # for each level. With two, the widened limits of a scale family cover 85 to 92%


@dataclass(frozen=True)
class Bias:
    """`shift` is the bias of the working parameters, and `doubt` its own error as a share of it.
    `widening` is a factor on the errors."""

    shift: Array
    doubt: float
    widening: float

    @classmethod
    def of(cls, fit: Fitted) -> Bias | None:
        """None if it is slight."""
        if not fit.model.shown.start or fit.firth:
            return None
        shift, leverage = np.zeros(fit.estimate.layout.size), 0.0
        is_moved = ~_in_hurdle(fit) & _is_worth_moving(fit)
        if is_moved[fit.parameters.coefficients].any():
            shift, leverage = _bias(fit)
        doubt = min(_DOUBT_BY_LEVERAGE * leverage, _DOUBT) if fit.family.is_canonical else _DOUBT
        doubt = doubt if _classes(fit) else _DOUBT_WITHOUT_CLASSES
        own = cls(np.where(is_moved, shift, 0), doubt, _widening(fit) * _flattening(fit))
        biases, factors = own.of_coefficients(fit)
        errors = fit.errors_at(fit.parameters.coefficients) if biases.any() else 0
        is_slight = not (np.abs(biases) > _SLIGHT * errors).any()
        return None if is_slight and (factors < 1.01).all() else own

    def widening_of(self, fit: Fitted, contrasts: Array) -> Array:
        """For linear functions of the working parameters, a column each."""
        return np.where(contrasts[~_in_hurdle(fit)].any(axis=0), self.widening, 1)

    def of_coefficients(self, fit: Fitted) -> tuple[Array, Array]:
        """The bias of each, and the factor on its error."""
        places = fit.parameters.coefficients
        is_free = np.isfinite(fit.coefficients) & ~np.isin(
            places, [column for own in fit.constraints for column in own.columns]
        )
        biases = np.where(is_free, fit.parameters.report(self.shift)[places], 0)
        return biases, np.where(_in_hurdle(fit)[places], 1, self.widening)

    def to_json(self) -> Json:
        return {"shift": packed(self.shift), "others": encode([self.doubt, self.widening])}

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Bias:
        return cls(decode(saved["shift"], size), *decode(saved["others"], 2).tolist())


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


def _has_hurdle(fit: Fitted) -> bool:
    return isinstance(fit.family, Composite) and fit.family.has_hurdle


def _in_hurdle(fit: Fitted) -> Array:
    """A mask of the parameters of a hurdle, whose likelihood does not involve the levels."""
    layout = fit.estimate.layout
    count = layout.widths[-1] if _has_hurdle(fit) else 0
    return np.asarray(np.arange(layout.size) >= layout.size - count)


def _is_worth_moving(fit: Fitted) -> Array:
    """A mask of the parameters. Those of a count's or a Tweedie's mean have less bias than the
    estimate of it would bring."""
    family = fit.family
    law = family.law.family if isinstance(family, Composite) else family
    is_unbounded = law.means[1] == math.inf and (family.is_count or law.has_mass_at_zero)
    is_prone = bool(_classes(fit)) or family.is_composite or _has_own_spread(fit)
    layout = fit.estimate.layout
    return layout.spread(np.full(layout.p, is_prone and not is_unbounded), is_prone)


def _widening(fit: Fitted) -> float:
    """The factor on the errors that restores the degrees of freedom which the levels take from the
    family's own spread. A censored row counts as half. It is NaN where too few are left."""
    is_too_small = _has_own_spread(fit)
    if isinstance(fit, FittedMarginal):  # REML has allowed for them
        is_too_small |= fit.dispersion_source == "maximum likelihood" and not fit.is_linear
        is_too_small &= not fit.reml
    if fit.robust or not (is_too_small or _is_diluted(fit)):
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


def _flattening(fit: Fitted) -> float:
    """The factor on errors that come from the expected curvature. A level's effect follows the
    noise in its rows' observed curvatures, and so takes a share of the information with it.

    For a gamma model with T rows a level, that share is Pearson's dispersion over T.
    """
    family, robust = fit.family, fit.robust
    is_expected = family.information == "expected" and not (robust and robust.is_bootstrap)
    if not (is_expected and family.mean_link) or family.is_canonical or _classes(fit):
        return 1.0
    measures, variances = fit.informed(), Symmetric.of_diagonal(_level_variances(fit))
    observed, expected = measures.rows_at("observed"), measures.rows_at("expected")

    def sums(block: Block) -> Array:
        v, c = block.sizes * block.X.quadratic(variances), expected(block).curvature[0, 0]
        noise = observed(block).curvature[0, 0] - c
        return np.array([np.nansum(block.weigh(own)) for own in (v * noise**2, c * (1 - v * c))])

    lost, left = measures.objective.rows.sum(sums)
    factor = float(left / (left - lost)) if lost < left else math.nan
    # Half of it comes of judging the spread by the residuals.
    is_pearson = fit.estimates_dispersion and fit.dispersion_source == "Pearson"
    return factor if robust or is_pearson else math.sqrt(factor)


def _bias(fit: Fitted) -> tuple[Array, float]:
    """The working parameters' bias, and the mean over the levels of one observation's leverage.

    The bias is -H^-1 times the sum over rows of v E[s (c - s0^2)] / 2. Here v is the variance of
    the row's absorbed effects, s has the slopes of its loss, and s0 and c are the slope and the
    curvature by the predictor. E is the mean over `_outcomes`.
    """
    measures, estimate, classes = fit.informed(), fit.estimate, _classes(fit)
    layout, family = estimate.layout, measures.objective.family
    variances = Symmetric.of_diagonal(_level_variances(fit))

    def sums(block: Block) -> tuple[Array, Any, Any]:
        eta, auxiliary = layout.predictors(block, estimate.parameters)
        pull = np.zeros((layout.n_predictors, len(block)))
        leverage, total = np.zeros((2, len(block)))
        for row, chance, size in _outcomes(family.at(auxiliary), block.y, eta, classes):
            s, c = row.slope, row.curvature[0, 0]
            pull += np.where(chance > 0, chance * size * s * (c - size * s[0] ** 2) / 2, 0)
            leverage, total = leverage + np.where(chance > 0, chance * c, 0), total + chance
        v = block.X.quadratic(variances)
        pull, leverage = (np.where(v * total > 0, v * own / total, 0) for own in (pull, leverage))
        weighted = block.weigh(leverage)
        return layout.gradient(block, block.weigh(pull)), weighted @ leverage, weighted.sum()

    pull, squares, total = measures.objective.rows.sum(sums)
    return -(Inverse(measures.information, ~estimate.held) @ pull), squares / total


def _outcomes(
    family: Family, y: Array, eta: Array, classes: Sequence[float]
) -> Iterator[tuple[Derivatives, Any, Any]]:
    """For each class or number of successes, or else for the rows' own responses: the derivatives,
    the chance, and the number of trials by which those derivatives have been divided."""
    if classes:
        for each in classes:
            row = family.derivatives(np.full(len(y), each), eta, "observed")
            yield row, np.exp(-row.loss), 1
    elif family.response == "binary":
        # Of many trials, one number of successes stands for its neighbours: fewer towards the ends.
        n = y[-1]
        angles = np.linspace(0, np.pi / 2, min(round(2 * n.max() + 2), _MOST_CELLS) + 1)
        for shares in pairwise(np.sin(angles) ** 2):
            low, high = np.rint(np.multiply.outer(shares, n + 1))
            if (high > low).any():
                y = np.stack([np.clip((low + high - 1) // 2 / n, 0, 1), n])
                chance = (high - low) * np.exp(family.log_density(y, eta, n, n, 1.0))
                yield family.derivatives(y, eta, "observed"), chance, n
    else:
        yield family.derivatives(y, eta, "observed"), 1, 1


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
