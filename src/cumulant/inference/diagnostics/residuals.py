"""Residuals. A row with a frequency has that of one of its observations."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.families.multinomial import Multinomial
from cumulant.families.parts.composite import Composite
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.predictor_covariance import square
from cumulant.fitting.scatter import Scatter, is_whole
from cumulant.inference.prediction import as_numbers, for_training
from cumulant.solvers.driver import require_count
from cumulant.support.errors import DataError, unknown
from cumulant.support.types import Array

_KINDS = ("deviance", "pearson", "response", "working", "quantile")


def residuals(fit: Fitted, kind: str | None, seed: int) -> Any:
    kind = ("quantile" if fit.family.is_composite else "deviance") if kind is None else kind
    if kind not in _KINDS:
        raise ValueError(unknown("kind of residual", kind, _KINDS))
    predictor, mean = fit.predictor, fit.mean
    family = predictor.family
    if kind == "quantile":
        return quantile_residuals(fit, seed)
    if kind == "deviance" and not family.has_deviance:
        raise ValueError(f"The {family.name} family has no deviance. Use residuals('pearson').")

    if kind == "working" and family.is_composite:
        raise ValueError("A model of several parts has no working residuals. Use 'quantile'.")

    def values(block: Block) -> Array:
        y, eta, family = block.y, predictor.eta(block), predictor.at(block)
        if kind == "response":
            return np.asarray(family.observed(y) - mean(block))
        if kind == "working":
            return _working(family, y, eta)
        unit = family.pearson(y, eta) if kind == "pearson" else _deviance(family, y, eta)
        return np.where(block.sizes > 0, np.sqrt(block.sizes) * unit, 0.0)

    columns = {"deviance": None, "working": family.predictors}.get(kind, family.outcomes)
    return for_training(fit, values, as_numbers(kind, columns))


def _deviance(family: Family, y: Array, eta: Array) -> Array:
    size: Array = np.sqrt(np.maximum(family.deviance(y, eta), 0))[None]
    if family.mean_link:
        return np.asarray(size * np.sign(y - family.mean(eta)))
    if family.predictors is not None:  # classes with no order are neither above nor below
        return size
    return np.asarray(np.copysign(size, -family.derivatives(y, eta).slope[0]))


def _working(family: Family, y: Array, eta: Array) -> Array:
    """The step that the row alone would have its predictors take."""
    if family.mean_link and not family.has_deviance:  # a beta's slope is in log y
        return np.asarray((y - family.mean(eta)) / family.mean_link.mean_jet(eta[0]).first)
    if isinstance(family, Multinomial):  # the inverse of a softmax's curvature is known
        ratios = np.where(shares := family.observed(y), shares / family.mean(eta), 0.0)
        return np.asarray(
            ratios - ratios.mean(axis=0) if family.symmetric else ratios[1:] - ratios[0]
        )
    _, slope, entries = family.derivatives(y, eta, "expected")
    if len(eta) == 1:
        return np.asarray(-slope[:1] / entries[0, 0])
    inverse = np.linalg.pinv(np.nan_to_num(square(entries, len(eta)).T), hermitian=True)
    return np.asarray(-np.einsum("nij,jn->in", inverse, slope[: len(eta)]))


def quantile_residuals(fit: Fitted, seed: int, rows: Array | None = None) -> Any:
    """Dunn and Smyth's (1996): the normal score of F(y), drawn within the jump where F has one.

    `rows` may list a row several times, for a draw each.
    """
    require_count("seed", seed)
    predictor, family = fit.predictor, fit.predictor.family
    if not family.has_density or not (
        family.mean_link or family.is_composite or family.response == "ordered"
    ):
        raise ValueError(
            f"Quantile residuals need the distribution function of one ordered response, which the "
            f"{family.name} family does not give. Use residuals('pearson')."
        )
    scatter = fit.rows().scatter

    def shares(block: Block) -> Array:
        """The probability below each response, at it, and above it."""
        y, eta = block.y, predictor.eta(block)
        if family.response == "ordered":
            sides = np.sign(np.arange(len(family.labels))[:, None] - y)
            mean = family.mean(eta)
            chances = np.stack([(mean * (sides == s)).sum(axis=0) for s in (-1, 0, 1)])
        else:
            chances = _shares(predictor.at(block), block, eta, scatter)
        return np.where(block.sizes > 0, chances, np.nan)

    def wrap(chances: Array, index: Any) -> Any:
        if rows is not None:
            chances, index = chances[:, rows], None
        below, at, above = chances
        u = np.random.default_rng(seed).random(len(at))
        below, above = below + u * at, above + (1 - u) * at
        scores = np.where(below < above, special.ndtri(below), -special.ndtri(above))
        return as_numbers("quantile", None)(scores[None], index)

    return for_training(fit, shares, wrap)


def denominators(block: Block, is_weighted: bool) -> Array:
    """What each response is an average over: its trials, the weight of a rate, or else 1."""
    if block.trials is not None:
        return block.trials
    return block.sizes if is_weighted else np.ones(len(block))


def _shares(family: Family, block: Block, eta: Array, scatter: Scatter) -> Array:
    y, sizes = family.observed(block.y)[0], denominators(block, scatter.is_weighted)
    if family.is_count:
        counts = np.stack([y * sizes, sizes]) if family.response == "binary" else (y * sizes)[None]
        y = np.rint(counts[0])
        if not is_whole(counts).all():
            raise DataError(
                f"Quantile residuals of the {family.name} family need whole counts, and this fit "
                "has rates or proportions that its weights do not turn into counts. Fit the "
                "counts, with `exposure` or `trials`, or use residuals('deviance')."
            )
    distribution = family.distribution(eta, sizes, scatter.dispersion)
    if family.is_count:
        return np.stack([distribution.cdf(y - 1), distribution.pmf(y), distribution.sf(y)])
    if isinstance(family, Composite) and family.wrappers.censored:  # the jump is between its ends
        below, above = distribution.cdf(block.y[0]), distribution.sf(block.y[1])
        below[(y == 0) & family.has_mass_at_zero] = 0
        by_tail = distribution.cdf(block.y[1]) - below, distribution.sf(block.y[0]) - above
        return np.stack([below, np.where((below < above) | (y == 0), *by_tail), above])
    up_to = distribution.cdf(y)
    at = np.where((y == 0) & family.has_mass_at_zero, up_to, 0.0)
    return np.stack([up_to - at, at, distribution.sf(y)])
