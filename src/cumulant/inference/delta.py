"""Limits, by the delta method, for any function of a row's predictors in a model of several
parts."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cumulant.design.rebased import Rebased
from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.families.links import LINKS, Link
from cumulant.fitting.plug_in import PlugIn
from cumulant.fitting.predictor_covariance import PredictorCovariance, slopes
from cumulant.support.types import Array

Quantity = Callable[[Family, Array], Array]  # of the rows' family and mean predictor: (r, n)


class DeltaErrors(NamedTuple):
    """A quantity's (r, n) standard errors, and its (m, r, n) covariances with the predictors."""

    se: Array
    covariances: Array


def errors(
    quantity: Quantity,
    predictor: PlugIn,
    covariance: PredictorCovariance,
    block: Block,
    extra: Array | float = 0.0,
) -> DeltaErrors:
    """`extra` is added to the variance of the mean's predictor."""
    Q = covariance(block.X, block.designs)
    Q[0, 0] += extra
    by = slopes(quantity, predictor.at(block), predictor.eta(block), Q)
    covariances = np.einsum("ijn,jrn->irn", Q, by)
    return DeltaErrors(np.sqrt(np.maximum((by * covariances).sum(axis=0), 0)), covariances)


def scale_for(ends: tuple[float, float]) -> Link:
    """The link on whose scale limits stay between these ends."""
    return LINKS["identity" if ends[0] < 0 else "logit" if ends[1] == 1 else "log"]


def limits(values: Array, margins: Array, link: Link) -> Array:
    """The lower and the upper ones, on a new first axis, symmetric on the link's scale."""
    eta = link.predictor(values.ravel())
    spreads = margins.ravel() / link.mean_jet(eta).first
    ends = np.stack([link.mean(eta - spreads), link.mean(eta + spreads)])
    return np.where(np.isfinite(eta), ends, np.nan).reshape(2, *values.shape)


def rests_on(block: Block, mask: Array, predictor: PlugIn) -> Array:
    """A mask of the rows whose predictors use any of these parameters."""
    layout, uses = predictor.estimate.layout, np.zeros(len(block), dtype=bool)
    if not mask.any():
        return uses
    blend = np.random.default_rng(0).uniform(1, 2, len(mask))  # so that no columns cancel
    designs = block.X, *(block.designs or [None] * len(layout.widths))
    for X, at in zip(designs, (slice(layout.p), *layout.places), strict=True):
        X = X.base if isinstance(X, Rebased) else X
        uses |= X.times((mask * blend)[None, at])[0] != 0 if X else mask[at.start]
    return uses
