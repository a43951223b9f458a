"""Matching the rows of a fit to values that are not in its model matrix, such as clusters."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.data.columns import to_column
from cumulant.data.identity import positions
from cumulant.data.table import Column, Factor, Table, as_factor, require_exact, row_name
from cumulant.engine.rows import Block, Rows
from cumulant.model.base import Model, Training
from cumulant.model.by_arrays import ArrayModel
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_MOST_WAYS = 6


class Numbering:
    """Called with a block, it gives the slice that the block takes among the rows kept."""

    def __init__(self, training: Training) -> None:
        parts = training.rows.parts.gather(lambda part: (part.first_row, len(part)))
        self._firsts, lengths = np.array([part for part in parts if part[1]]).T
        self._starts, self.n_rows = lengths.cumsum() - lengths, int(lengths.sum())

    def __call__(self, block: Block) -> slice:
        part = np.searchsorted(self._firsts, block.first_row, side="right") - 1
        start = self._starts[part] + block.first_row - self._firsts[part]
        return slice(start, start + len(block))


def names_columns(training: Training, cluster: Any) -> bool:
    """Whether it is a list of columns' names, and not a value for each row."""
    if not (
        isinstance(cluster, list | tuple) and cluster and all(isinstance(x, str) for x in cluster)
    ):
        return False
    return len(cluster) <= _MOST_WAYS and (
        len(cluster) != training.n_read or set(cluster) <= set(training.source.names)
    )


def cluster_codes(model: Model, training: Training, cluster: Any, option: str = "cluster") -> Array:
    """Each kept row's cluster, numbered in the order of appearance. Errors name the `option`."""
    import pandas as pd

    if isinstance(cluster, str) and isinstance(model, ArrayModel):
        raise DataError(
            f"A fit to arrays has no column names. Give `{option}` a value for each row."
        )
    codes, places, _ = coded_column(training, cluster, option)
    return np.asarray(pd.factorize(codes[places])[0], dtype=np.int32)


def coded_column(training: Training, given: Any, option: str) -> tuple[Array, Array, Array]:
    """For a column's name or values: a code for every row of the source, the places of the rows
    kept, none of which may be missing, and the value that each code stands for."""
    source, named = training.source, isinstance(given, str)
    if named:
        tables, places = source.read_beside(training.tables, given)
        columns = [table.columns[given] for table in tables]
    else:
        source.require_paired(f"`{option}`", given)
        if np.shape(given) != (training.n_read,):
            raise DataError(
                f"`{option}` must name one column, or have a value for each of the "
                f"{training.n_read:,} rows. Only robust() takes a list of columns."
            )
        columns, places = [to_column(option, given)], positions(training.tables)
    for column in columns:
        require_exact(repr(given) if named else f"`{option}`", column)
    codes, values = _codes(columns)
    if (missing := codes[places] < 0).any():
        raise DataError(
            f"The {option.rstrip('s')}{f' {given!r}' * named} is missing in "
            f"{row_name(int(places[missing.argmax()]))}. Fill it in, or fit without such rows."
        )
    return codes, places, values


def _codes(columns: Sequence[Column]) -> tuple[Array, Array]:
    """One coding for a column's parts, each of which may have its own; -1 is missing."""
    import pandas as pd

    if len({getattr(column, "dtype", None) for column in columns}) > 1 or any(
        map(np.ma.isMA, columns)
    ):
        columns = list(map(as_factor, columns))  # or integers would be rounded to floats
    parts = [
        (c.codes, np.array(c.levels, dtype=object)) if isinstance(c, Factor) else pd.factorize(c)
        for c in columns
    ]
    levels = [own for _, own in parts]
    common, values = pd.factorize(np.concatenate([own for own in levels if len(own)] or levels))
    recodings = np.split(common, np.cumsum(list(map(len, levels)))[:-1])
    recoded = [
        np.append(recoding, -1).astype(np.int32)[codes]
        for (codes, _), recoding in zip(parts, recodings, strict=True)
    ]
    return np.concatenate(recoded), values


def require_clusters(count: int) -> None:
    if count < 2:
        raise DataError(
            "All rows are in one cluster, so nothing shows how clusters differ. Choose a column "
            "with many values."
        )


def among(training: Training, is_chosen: Array) -> Training:
    """The training rows that are chosen. The mask has an entry for each row that was kept."""
    parts = training.tables.gather(lambda t: (int(t.positions[0]) if len(t) else -1, len(t)))
    ends = np.cumsum([length for _, length in parts])
    masks = {first: is_chosen[end - n : end] for (first, n), end in zip(parts, ends, strict=True)}

    def table(own: Table) -> Table:
        return own.take(masks[int(own.positions[0])]) if len(own) else own

    def block(own: Block) -> Block:
        return own.take(np.flatnonzero(masks[own.first_row])) if len(own) else own

    rows = Rows(training.rows.parts.map(block))
    return replace(training, rows=rows, tables=training.tables.map(table))
