"""The place of each row that was kept, and values held apart from the rows, such as clusters."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.data.frames import to_column
from cumulant.data.table import Column, Factor, row_name
from cumulant.engine.rows import Block
from cumulant.errors import DataError
from cumulant.model.base import Model, Training
from cumulant.model.by_arrays import ArrayModel
from cumulant.types import Array


def kept_positions(training: Training) -> Array:
    """Where each row that was kept stands in the data."""
    return np.concatenate(training.tables.gather(lambda t: np.asarray(t.positions, dtype=int)))


class Numbering:
    """Where a block stands among the rows kept."""

    def __init__(self, training: Training) -> None:
        parts = training.rows.parts.gather(lambda part: (part.first_row, len(part)))
        self._firsts, lengths = np.array([part for part in parts if part[1]]).T
        self._starts, self.n_rows = lengths.cumsum() - lengths, int(lengths.sum())

    def __call__(self, block: Block) -> slice:
        part = np.searchsorted(self._firsts, block.first_row, side="right") - 1
        start = self._starts[part] + block.first_row - self._firsts[part]
        return slice(start, start + len(block))


def cluster_codes(model: Model, training: Training, cluster: Any, option: str = "cluster") -> Array:
    """Each kept row's cluster, numbered in the order of appearance. Errors name the `option`."""
    import pandas as pd

    source, named = training.source, isinstance(cluster, str)
    if named and isinstance(model, ArrayModel):
        raise DataError(
            f"A fit to arrays has no column names. Give `{option}` a value for each row."
        )
    # A column of the fit is read too, which holds the clusters to its length.
    used = training.tables.fold(lambda table: list(table.columns)[:1], max)
    tables = source.read(list(dict.fromkeys([*used, cluster] if named else used)))
    if named:
        columns = tables.gather(lambda table: table.columns[cluster])
    else:
        if np.shape(cluster) != (n_rows := tables.fold(len),):
            raise DataError(
                f"`{option}` must name one column, or have a value for each of the {n_rows:,} "
                "rows. To use several columns, combine them into one."
            )
        columns = [to_column(option, cluster)]
    codes = _codes(columns)
    positions: Any = range(len(codes))
    if training.tables.fold(len) < len(codes):
        positions = kept_positions(training)
        codes = codes[positions]
    if (missing := codes < 0).any():
        raise DataError(
            f"The {option.rstrip('s')}{f' {cluster!r}' * named} is missing in "
            f"{row_name(int(positions[missing.argmax()]))}. Fill it in, or fit without such rows."
        )
    return np.asarray(pd.factorize(codes)[0], dtype=np.int32)


def _codes(columns: Sequence[Column]) -> Array:
    """One coding for a column's parts, each of which may have its own; -1 is missing."""
    import pandas as pd

    parts = [
        (c.codes, np.array(c.levels, dtype=object)) if isinstance(c, Factor) else pd.factorize(c)
        for c in columns
    ]
    levels = [own for _, own in parts]
    common = pd.factorize(np.concatenate([own for own in levels if len(own)] or levels))[0]
    recodings = np.split(common, np.cumsum(list(map(len, levels)))[:-1])
    return np.concatenate(
        [
            np.append(recoding, -1).astype(np.int32)[codes]
            for (codes, _), recoding in zip(parts, recodings, strict=True)
        ]
    )


def require_clusters(count: int) -> None:
    if count < 2:
        raise DataError(
            "All rows are in one cluster, so nothing shows how clusters differ. Choose a column "
            "with many values."
        )
