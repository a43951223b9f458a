"""A row's mean and limits where the posterior is skewed: corrected, or else refused."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from cumulant.engine.rows import Block
from cumulant.fitting.bayes.predictive import Predictive, has_mean
from cumulant.fitting.bayes.sampling import Sample, quantiles
from cumulant.fitting.bayes.skew import FAR, refusal
from cumulant.fitting.bayes.variational import WIDEST
from cumulant.fitting.plug_in import RowFunction
from cumulant.fitting.predictor_covariance import PredictorCovariance
from cumulant.fitting.wald import critical_value
from cumulant.support.types import Array

_ROWS = 256  # at once, each with a value at every point
_LEAST_EFFECTIVE_SIZE = 25  # the points that an average must rest on
_HARMLESS = 0.05  # how far averaging may move a probability, if it cannot be checked
_NODES = (np.arange(200) + 0.5) / 200


@dataclass(frozen=True)
class Corrected:
    """Predictions by the importance sample if there is one, or else by the variational normal.

    Its methods take a block in the working basis. `stiffened` is as in `Skew.stiffened`.
    """

    laplace: Predictive
    stiffened: PredictorCovariance
    sample: Sample | None
    variational: Predictive | None

    def mean(self, block: Block) -> Array:
        family = self.laplace.predictor.family
        result = (self.variational or self.laplace).mean(block)
        if not has_mean(family):
            return result
        is_share, unsure = family.means == (0, 1), self._is_far(block)
        if self.variational:
            unsure &= self._variances(self.variational.covariance, block).max(axis=1) > WIDEST**2
        if is_share:
            unsure &= np.abs(result - self.laplace.predictor.mean(block)).max(axis=0) > _HARMLESS
        for rows, points, weights, etas in self._pieces(block):
            terms = self._means(points, etas) * weights[:, None]
            mean = terms.sum(axis=1)
            # A mean that a few far points make is better left to a normal's closed form.
            is_spread_out = mean**2 > _LEAST_EFFECTIVE_SIZE * (terms**2).sum(axis=1)
            sound = is_share | is_spread_out.all(axis=0)
            result[:, rows] = np.where(sound, mean, result[:, rows])
            unsure[rows] &= ~sound
        if unsure.any():
            raise refusal("mean for some rows", " kind='plugin' predicts the mean at the mode.")
        return result

    def if_normal(self, limits: RowFunction, block: Block) -> Array:
        """The approximation's own limits, for rows where they hold."""
        if self._is_far(block).any():
            raise refusal("limits for some rows", " `predict` gives their means.")
        return limits(block)

    def limits(self, level: float, df: float, noise: float | None, block: Block) -> Array:
        """The mean and its limits by the sample; an observation's, if `noise` is its dispersion."""
        family, ends_by_piece = self.laplace.predictor.family, []
        for rows, points, weights, etas in self._pieces(block):
            if noise is not None:
                nodes = quantiles(etas[0], weights, _NODES)
                ends_by_piece.append(self._observation(nodes, block.sizes[rows], level, df, noise))
            elif family.outcomes is None:
                ends = family.inside(credible(etas[0], weights, level, df))
                ends_by_piece.append(np.sort([family.mean(end[None])[0] for end in ends], axis=0))
            else:
                each = [credible(part, weights, level, df) for part in self._means(points, etas)]
                ends_by_piece.append(np.concatenate(np.stack(each, axis=1)))
        return np.vstack([self.mean(block), np.hstack(ends_by_piece)])

    def _is_far(self, block: Block) -> Array:
        own = self._variances(self.laplace.covariance, block)
        return np.asarray((own > (1 + FAR) * self._variances(self.stiffened, block)).any(axis=1))

    @staticmethod
    def _variances(covariance: PredictorCovariance, block: Block) -> Array:
        """The variance of each row's predictors, (rows, k)."""
        return covariance(block.X).diagonal()[:, : covariance.layout.k]

    def _pieces(self, block: Block) -> Iterator[tuple[slice, Array, Array, Array]]:
        """A few rows at a time, with the points, their weights and (k, points, rows) predictors."""
        if self.sample is None:
            return
        (points, weights), (k, p, *_) = self.sample.weighted(), self.stiffened.layout
        coefficients = points[:, : k * p].reshape(-1, p)
        for start in range(0, len(block), _ROWS):
            rows = slice(start, start + _ROWS)
            etas = block.take(rows).predictor(coefficients).reshape(len(points), k, -1)
            yield rows, points, weights, self.laplace.predictor.family.inside(etas.swapaxes(0, 1))

    def _means(self, points: Array, etas: Array) -> Array:
        """The rows' means at each point of the sample, (outcomes, points, rows)."""
        family = self.laplace.predictor.family
        if family.response != "ordered":
            return family.mean(etas.reshape(len(etas), -1)).reshape(-1, *etas.shape[1:])
        assert family.link is not None
        cuts = np.pad(points[:, self.stiffened.layout.p :], [(0, 0), (1, 0)])
        return np.diff(family.link.mean(cuts.T[..., None] - etas), axis=0, prepend=0, append=1)

    def _observation(
        self, etas: Array, sizes: Array, level: float, df: float, noise: float
    ) -> Array:
        """The quantiles, by bisection, of an equal mixture over the (nodes, rows) predictors."""
        family = self.laplace.predictor.family
        mixed = family.distribution(etas.reshape(1, -1), np.tile(sizes, len(etas)), noise)
        outermost = [family.distribution(eta[None], sizes, noise) for eta in etas[[0, -1]]]
        ends = []
        for share in special.ndtr(np.array([-1, 1]) * critical_value(level, df)):
            low, high = np.arcsinh(np.sort([each.ppf(share) for each in outermost], axis=0))
            for _ in range(30):
                middle = (low + high) / 2
                below = mixed.cdf(np.tile(np.sinh(middle), len(etas))).reshape(etas.shape)
                short = below.mean(axis=0) < share
                low, high = np.where(short, middle, low), np.where(short, high, middle)
            ends.append(np.sinh(high))
        limits = np.rint(ends) if hasattr(mixed, "pmf") else np.array(ends)
        return limits / sizes if family.is_count else limits


def credible(values: Array, weights: Array, level: float, df: float) -> Array:
    """Each column's two limits. They move from the median as far as t's do from the normal's."""
    stretch = critical_value(level, df) / critical_value(level, np.inf)
    middle, *ends = quantiles(values, weights, np.array([1, 1 - level, 1 + level]) / 2)
    return np.asarray(middle + stretch * (ends - middle))
