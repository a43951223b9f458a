"""Telling whether values that came apart belong to the same rows: by index, or by content."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from cumulant.data.table import EXACT, Factor, Table
from cumulant.support.errors import DataError
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, (pandas.DataFrame, pandas.Series))


def index_of(values: object) -> Any:
    return values.index if is_pandas(values) else None  # type: ignore[attr-defined]


def common_index(indexes: Mapping[str, Any]) -> Any:
    """The first of these pandas indexes, once it is sure that no other orders the rows otherwise.

    Where labels and positions disagree, either may be meant, so neither is chosen. An index that
    merely counts the rows says nothing against one with other labels.
    """
    known = [(name, index) for name, index in indexes.items() if index is not None]
    distinct = known[:1]
    for name, index in known[1:]:
        if any(index.equals(theirs) or len(index) != len(theirs) for _, theirs in distinct):
            continue
        for other, theirs in distinct:
            is_reordered = index.nlevels == theirs.nlevels and set(index) == set(theirs)
            if is_reordered or not (_counts(index) or _counts(theirs)):
                raise DataError(
                    f"The index of {name} is not that of {other}, in the same order, so their rows "
                    "may not belong together. Pair them by label with .loc[index], or by position "
                    "with .to_numpy()."
                )
        distinct.append((name, index))
    return known[0][1] if known else None


def _counts(index: Any) -> bool:
    return bool(index.equals(sys.modules["pandas"].RangeIndex(len(index))))


def positions(tables: Partitions[Table]) -> Array:
    """Where each of these rows stands in its source."""

    def own(table: Table) -> Array:
        rows = table.positions
        return np.arange(rows.start, rows.stop, rows.step) if isinstance(rows, range) else rows

    return np.concatenate(tables.gather(own), dtype=int)


def places_among(kept: Partitions[Table], again: Partitions[Table], names: Sequence[str]) -> Array:
    """Where each kept row stands in a second reading, whose order may differ.

    Rows are known by their values in the named columns. Those that agree in all of them are alike
    to the model, so it does not matter which is taken for which.
    """
    old = np.concatenate(kept.gather(lambda table: _hashes(table, names)))
    new = np.concatenate(again.gather(lambda table: _hashes(table, names)))
    places = positions(kept)
    if places[-1] >= len(new) or not np.array_equal(new[places], old):
        same = np.flatnonzero(np.isin(new, old))
        if not np.array_equal(np.sort(new[same]), np.sort(old)):
            raise DataError(
                "The data has changed since the fit, so its other columns no longer belong to the "
                "fit's rows. Fit again."
            )
        places[np.argsort(old)] = same[np.argsort(new[same])]
    return places


def _hashes(table: Table, names: Sequence[str]) -> Array:
    from pandas.util import hash_array

    hashes = np.zeros(len(table), dtype=np.uint64)
    for column in map(table.columns.__getitem__, names):
        if isinstance(column, Factor):
            own = hash_array(np.array([*map(repr, column.levels), ""], dtype=object))[column.codes]
        else:  # a part with gaps holds as floats what another holds as integers
            own = hash_array(np.ma.filled(column.astype(float), np.nan))
            if column.dtype.kind in "iu":
                whole = np.ma.filled(column, 0)
                own += np.where(np.abs(whole) < EXACT, 0, whole).astype(np.uint64)
        hashes = hash_array(hashes + own)
    return hashes
