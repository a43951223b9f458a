"""Predictors and means at an estimate, with no regard to its uncertainty."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.base import NO_DRIFT, Family, limit
from cumulant.families.parts.composite import Composite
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

    def at(self, block: Block) -> Family:
        """The family for these rows, where its auxiliary predictors differ between them."""
        return self.estimate.layout.family_at(self.family, block, self.estimate.parameters)

    def part(self, name: str | None, block: Block) -> Array:
        """Of a family of several parts: the value of one, or for None the whole mean."""
        layout, direction = self.estimate.layout, self.estimate.direction
        family = self.at(block)
        assert isinstance(family, Composite)
        eta, own = self.eta(block), list(family.auxiliary)
        is_undetermined: Any = False
        if direction is not None:
            bare = replace(block, offset=None, shifts=())
            drift, others = layout.predictors(bare, direction)
            is_undetermined = self._is_undetermined(name, bare, [drift[0], *others])
            if name is None and family.wrappers.zero == "hurdle" and family.is_count:
                drift = np.maximum(drift, 0)  # the mean of counts above zero has a finite limit
            eta = limit(eta, drift)
            for j, part in enumerate(family.parts):
                own[j] = limit(own[j], others[j]) if part in (name, "zero") else own[j]
        family = family.at(own)
        values = family.mean(eta) if name is None else family.part(name, eta)
        return np.where(is_undetermined & (values != 0), np.nan, values)

    def _is_undetermined(self, name: str | None, bare: Block, drifts: list[Any]) -> Any:
        """A mask of the rows for which the data do not determine this part. For example, a level
        with only zeros says nothing of the mean beyond a hurdle."""
        assert isinstance(self.family, Composite)
        if self.estimate.undetermined is None:
            return False
        mean, others = self.estimate.layout.predictors(bare, self.estimate.undetermined)
        index = ("mean", *self.family.parts).index(name or "mean")
        null = [mean[0], *others][index]
        return (np.abs(null) > NO_DRIFT) & (np.abs(drifts[index]) <= NO_DRIFT)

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
        if self.family.is_composite:
            return self.part(None, block)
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
