"""A first curvature for models with several large factors, from means close to the responses.

Each factorisation is dear there, so one serves three ends. Its weights are positive, so it has the
rank of X'WX. One step of IRLS from it is R's start. And it is near enough to the last to steer by.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cumulant.engine.rows import Block, Rows
from cumulant.engine.totals import Totals
from cumulant.families.base import Family
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array

_MOST = 100  # a row's weight over the typical one, or under it


@dataclass(frozen=True)
class Tilt:
    """Each row's curvature at its response drawn a `share` of the way to the mean."""

    family: Family
    mean: float
    share: float

    @classmethod
    def of(cls, family: Family, totals: Totals) -> Tilt | None:
        if not family.mean_link or family.domain != (-np.inf, np.inf):
            return None
        mean, start = float(totals.means[0]), family.start(totals.means)
        share = 0.5 if family.means[1] == 1 else float(np.clip(0.5 / abs(mean or 1), 0.02, 0.5))
        return cls(family.at(start[1:]), float(family.mean(start[:1, None]).item()), share)

    def _working(self, block: Block) -> tuple[Array, Array]:
        """The rows' weights and working responses."""
        link, variance, y = self.family.mean_link, self.family.variance, block.y
        assert link is not None
        if self.family.is_quadratic:
            return block.weigh(np.ones(len(block))), y
        mu = np.append(y + self.share * (self.mean - y), self.mean)
        if self.family.means[0] < 0:
            mu = np.where(mu * self.mean > 0, mu, self.mean)
        eta = link.predictor(mu)
        slope = mu if link.name == "log" else link.mean_jet(eta).first
        weights = slope * slope / variance(mu)
        weights = np.clip(weights[:-1] / weights[-1], 1 / _MOST, _MOST)
        return block.weigh(weights), eta[:-1] + np.clip((y - mu[:-1]) / slope[:-1], -2, 2)

    def view(self, rows: Rows) -> Rows:
        return rows.viewed(lambda block: replace(block, weights=self._working(block)[0]))

    def sums(self, block: Block) -> tuple[Symmetric, Array, float]:
        """X'WX, X'Wz and the total weight."""
        weights, targets = self._working(block)
        targets = targets if block.offset is None else targets - block.offset
        pull = np.where(weights > 0, weights * targets, 0.0)
        return block.X.gram(weights), block.X.transposed_times(pull[None])[0], weights.sum()
