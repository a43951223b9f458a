"""Data that is already in memory: a pandas or Polars frame, an Arrow table or a dict of columns."""

from __future__ import annotations

import datetime
import numbers
import sys
from collections.abc import Collection, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from cumulant.data.columns import to_column
from cumulant.data.identity import common_index, index_of, is_pandas
from cumulant.data.source import Source
from cumulant.data.table import Table
from cumulant.support.errors import DataError, listing
from cumulant.support.partitions import InMemory
from cumulant.support.types import Array

_FEW_COLUMNS = 256
_SINGLE = (str, numbers.Number, datetime.date, np.generic, type(None))
_INSTEAD = {
    "LazyFrame": "Collect it first.",
    "Series": "For one row of a frame, give data.iloc[[0]].",
    "list": "For a list of dicts, give pd.DataFrame(data). For a matrix, use cm.glm_arrays.",
    **dict.fromkeys(["ndarray", "csr_matrix", "csr_array"], "For a matrix, use cm.glm_arrays."),
}


class Frame(Source):
    def __init__(self, data: Any, index: Any = None) -> None:
        self._index, self.is_repeatable, self._frame = index, False, None
        if isinstance(data, Mapping):
            pairs = _filled_out(data)
        elif is_pandas(data) and data.ndim == 2:
            self._index, self._frame = data.index, data.copy(deep=False)
            pairs = list(zip(data.columns.tolist(), range(data.shape[1]), strict=True))
            # Since version 3, pandas copies a column that is held here before it changes it.
            self.is_repeatable = int(sys.modules["pandas"].__version__.split(".")[0]) >= 3
        else:
            pairs, self.is_repeatable = _other_columns(data), True
        self._is_dict = isinstance(data, Mapping)
        self._columns = {str(name): values for name, values in pairs}  # for pandas, their places
        self._names = [str(name) for name, _ in pairs]

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def read(
        self, names: Sequence[str], text: Collection[str] = (), codes: Collection[str] = ()
    ) -> InMemory[Table]:
        return InMemory([self.table(names)])

    def table(self, names: Sequence[str]) -> Table:
        given = {name: self._columns[self.resolve(name)] for name in names}
        if self._frame is not None:
            given = _pandas_columns(self._frame, given)
        columns = {name: to_column(name, values) for name, values in given.items()}
        if self._is_dict:
            indexes = {repr(name): index_of(values) for name, values in given.items()}
            self._index = common_index({"the data": self._index, **indexes})
        lengths = {len(column) for column in columns.values()}
        if len(lengths) > 1:
            counts = listing(f"{name} has {len(column):,}" for name, column in columns.items())
            raise DataError(f"The columns must be of one length, but {counts}.")
        own = self._columns.values() if self._frame is None else ()
        any_column = next(iter(own), () if self._index is None else self._index)
        n = lengths.pop() if lengths else len(any_column)
        table = Table(columns, range(n), self.is_repeatable)
        return table if table.is_fixed else table.detached()

    def index(self) -> Any:
        return self._index


def _filled_out(data: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    """A single value stands for every row, as in pandas. If all are single, there is one row."""
    single = {name for name, values in data.items() if isinstance(values, _SINGLE)}
    sized = (v for name, v in data.items() if name not in single and isinstance(v, Sized))
    n = len(next(sized, [None])) if single else 0
    return [(name, [values] * n if name in single else values) for name, values in data.items()]


def _pandas_columns(frame: Any, places: Mapping[str, int]) -> dict[str, Any]:
    """A Series is slow to make, so the floats of a wide table are taken as one matrix."""
    found: dict[int, Array] = {}
    if len(places) > max(len(frame), _FEW_COLUMNS):
        kinds = frame.dtypes.tolist()
        floats = [j for j in places.values() if kinds[j] is np.dtype(float)]
        found = dict(zip(floats, frame.iloc[:, floats].to_numpy().T, strict=True))
    return {name: found[j] if j in found else frame.iloc[:, j] for name, j in places.items()}


def _other_columns(data: Any) -> list[tuple[str, Any]]:
    kind = type(data).__name__
    if kind in _INSTEAD or not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(
            "`data` must be a pandas or Polars frame, an Arrow table, a dict of columns, a path, "
            f"cm.scan(path) or a Dask frame, not {kind}. {_INSTEAD.get(kind, '')}".rstrip()
        )
    if hasattr(data, "get_columns"):
        return [(column.name, column) for column in data.get_columns()]
    import pyarrow as pa

    table = pa.table(data)
    return [(field.name, undeclared(field, table[j])) for j, field in enumerate(table.schema)]


def undeclared(field: Any, column: Any) -> Any:
    """A Polars Categorical as plain text, since it lists its levels as they came."""
    import pyarrow as pa

    if not any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
        return column
    return column.cast(pa.dictionary(pa.uint32(), pa.large_string())).cast(pa.large_string())
