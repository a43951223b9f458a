"""Values for new rows, from an estimate."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family, limit
from cumulant.fitting.estimate import Estimate
from cumulant.model.base import NewRows
from cumulant.support.errors import DataWarning, RankWarning, warn
from cumulant.support.partitions import InMemory, Partitions
from cumulant.support.threads import computing
from cumulant.support.types import Array, Level

KINDS = ("mean", "link", "class")
_NEEDS_ALIASED = 1e-8

RowFunction = Callable[[Block], Array]


@dataclass(frozen=True)
class Predictor:
    """Its methods take a block in the working basis, and give (m, n) values."""

    family: Family  # at the estimate's auxiliary parameters
    estimate: Estimate

    def eta(self, block: Block) -> Array:
        """The engine's predictor, with no regard to separation."""
        return block.predictor(self.estimate.layout.split(self.estimate.parameters)[0])

    def link(self, block: Block) -> Array:
        found, eta = self.estimate, self.eta(block)
        drift = None if found.direction is None else found.layout.split(found.direction)[0]
        if self.family.has_thresholds:
            eta -= found.basis.to_data(found.parameters[: found.layout.p])[0]
        if drift is None:
            return eta
        absorbed = found.basis.to_data(drift)[0, 0] if self.family.has_thresholds else 0.0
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


def likeliest(means: Array) -> Array:
    """The code of each row's most probable class."""
    codes = means[0] > 0.5 if len(means) == 1 else means.argmax(axis=0)
    return np.where(np.isnan(means[0]), np.nan, codes)[None]


def for_rows(
    new: NewRows, predictor: Predictor, function: RowFunction, width: int
) -> Partitions[Array]:
    """The function's (width, n) values for each part of the new rows, NaN where there are none."""
    encode, basis = new.encode, predictor.estimate.basis

    def for_block(block: Block) -> tuple[Array, bool, bool]:
        block, raw = replace(block, X=basis.design(block.X)), block.X
        values = np.array(function(block), dtype=float)
        needs = (
            np.abs(raw.times(basis.probe[None])[0]) > _NEEDS_ALIASED
            if basis.aliased.any()
            else False
        )
        values[:, needs] = np.nan
        return values, bool(np.any(needs)), predictor.is_outside(block)

    def for_table(table: Table) -> Array:
        result = np.full((width, len(table)), np.nan)
        with computing():
            block, usable = encode(table)
            if not len(block):
                return result
            values, needs, outside = zip(*Rows(InMemory([block])).gather(for_block), strict=True)
        result[:, slice(None) if usable is None else usable] = np.concatenate(values, axis=1)
        if any(needs):
            warn(RankWarning(
                "Some rows need a coefficient that is aliased, since the fit's data had no rows "
                "like them. Their predictions are NaN."
            ))  # fmt: skip
        if any(outside):
            warn(DataWarning(
                f"Some rows lie where the {predictor.family.link_name} link gives a mean that the "
                f"{predictor.family.name} family cannot have. Do not rely on their predictions."
            ))  # fmt: skip
        return result

    return new.tables.map(for_table)


def as_numbers(name: str, columns: Sequence[Level] | None) -> Callable[[Array, Any], Any]:
    """Makes a Series of one row of values, or a DataFrame with these columns."""

    def wrap(values: Array, index: Any) -> Any:
        import pandas as pd

        if columns is None:
            return pd.Series(values[0], index, name=name, copy=False)
        return pd.DataFrame(values.T, index, list(columns), copy=False)

    return wrap


def as_classes(name: str, labels: Sequence[Level]) -> Callable[[Array, Any], Any]:
    """Makes a Series of labels from codes."""

    def wrap(codes: Array, index: Any) -> Any:
        import pandas as pd

        known = pd.Series(labels).reindex(np.nan_to_num(codes[0], nan=-1).astype(int))
        return pd.Series(known.array, index, name=name)

    return wrap
