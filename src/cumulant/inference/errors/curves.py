"""What a clustered covariance must gain for the bands and tests of smooths to hold.

Smoothness is chosen as if the rows were independent, so a curve follows the noise of single
clusters. That shrinks their scores, and makes the penalty's allowance for bias too small.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import units
from cumulant.engine.rows import Block
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import Numbering
from cumulant.inference.errors.clusters import Scores
from cumulant.support.types import Array

_MOST_CLUSTERS, _MOST_NUMBERS, _MOST_LEVERAGE = 1000, 2e7, 0.99


class LowRank(NamedTuple):
    """The matrix F F', as a part of the meat."""

    root: Array

    def __matmul__(self, vectors: Array) -> Array:
        return np.asarray(self.root @ (self.root.T @ vectors))

    def at(self, i: Array, j: Array) -> Array:
        return np.asarray((self.root[i] * self.root[j]).sum(axis=-1))

    def squares(self, vectors: Array) -> Array:
        return np.asarray(((self.root.T @ vectors) ** 2).sum(axis=0))


def shortfall(measures: Measures, scores: Scores, codes: Array, columns: Array) -> LowRank:
    """How far the meat of one curve's `columns` falls short of two corrections. Each cluster's
    influence becomes that of leaving it out (Bell and McCaffrey, 2002), and the penalty is
    multiplied by the ratio of that variance to the model's own."""
    free, count = ~measures.estimate.held, int(codes.max()) + 1
    chosen = units(np.isin(np.arange(len(free)), columns) & free)
    directions = Inverse(measures.information, free) @ chosen
    if not directions.size or np.isnan(directions).any():
        return LowRank(chosen[free, :0])
    # In these coordinates the curve's information is the identity, net of the other terms.
    sizes, axes = np.linalg.eigh(chosen.T @ directions)
    is_real = sizes > 1e-14 * sizes.max()
    whitening = axes[:, is_real] / np.sqrt(sizes[is_real])
    directions, size = directions @ whitening, int(is_real.sum())
    penalty = directions.T @ (measures.objective.penalty_diagonal[:, None] * directions)
    plain = left_out = directions[free].T @ (scores @ directions[free]) * count / (count - 1)
    if count <= _MOST_CLUSTERS and count * size**2 <= _MOST_NUMBERS:
        leverages, axes = np.linalg.eigh(_informations(measures, codes, directions))
        influences = np.einsum("cij,ci->cj", axes, scores.along(directions[free]).T)
        influences /= 1 - leverages.clip(0, _MOST_LEVERAGE)
        influences = np.einsum("cij,cj->ci", axes, influences)
        left_out = influences.T @ influences * (count - 1) / count
    ratio = left_out.trace() / max(size - penalty.trace(), 1e-12)
    sizes, axes = np.linalg.eigh(left_out - plain + max(ratio - measures.dispersion, 0) * penalty)
    return LowRank(chosen[free] @ whitening @ (axes * np.sqrt(sizes.clip(min=0))))


def _informations(measures: Measures, codes: Array, directions: Array) -> Array:
    """Each cluster's information along these directions of the mean's coefficients."""
    where, derivatives = Numbering(measures.training), measures.rows_at(measures.family.information)
    count, directions = int(codes.max()) + 1, directions[: measures.estimate.layout.p].T

    def of_block(block: Block) -> Array:
        weights = block.weigh(derivatives(block).curvature[0, 0] * np.ones(len(block)))
        values, own = block.X.times(directions), codes[where(block)]
        order, result = own.argsort(), np.zeros((count, len(values), len(values)))
        for rows in np.split(order, np.flatnonzero(np.diff(own[order])) + 1):
            result[own[rows[0]]] = (values[:, rows] * weights[rows]) @ values[:, rows].T
        return result

    return np.asarray(measures.objective.rows.sum(of_block, load="bulky"))
