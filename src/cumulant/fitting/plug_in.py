"""Predictors and means at an estimate, with no regard to its uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.base import Family, limit
from cumulant.fitting.estimate import Estimate
from cumulant.support.types import Array

RowFunction = Callable[[Block], Array]


@dataclass(frozen=True)
class PlugIn:
    """Its methods take a block in the working basis, and give (m, n) values."""

    family: Family  # at the estimate's auxiliary parameters
    estimate: Estimate

    def eta(self, block: Block) -> Array:
        """The engine's predictor, with no regard to separation."""
        return block.predictor(self.estimate.layout.split(self.estimate.parameters)[0])

    def link(self, block: Block) -> Array:
        estimate, eta = self.estimate, self.eta(block)
        drift = None if estimate.direction is None else estimate.layout.split(estimate.direction)[0]
        if self.family.has_thresholds:
            eta -= estimate.basis.to_data(estimate.parameters[: estimate.layout.p])[0]
        if drift is None:
            return eta
        absorbed = estimate.basis.to_data(drift)[0, 0] if self.family.has_thresholds else 0.0
        return limit(eta, block.X.times(drift) - absorbed)

    def mean(self, block: Block) -> Array:
        if self.estimate.direction is None:
            return self.family.mean(self.eta(block))
        drift, auxiliary_drift = self.estimate.layout.split(self.estimate.direction)
        return self.family.limiting_mean(self.eta(block), block.X.times(drift), auxiliary_drift)

    def is_outside(self, block: Block) -> bool:
        """Whether some row's predictor gives no valid mean."""
        low, high = self.family.domain
        if (low, high) == (-np.inf, np.inf):
            return False
        eta = self.eta(block)[0]
        return bool(((eta < low) | (eta > high)).any())
