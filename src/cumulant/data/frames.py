"""Data that is already in memory: a frame of any kind that narwhals knows, or a dict of columns."""

from __future__ import annotations

import datetime
import numbers
import sys
from collections.abc import Collection, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from cumulant.data.identity import common_index, index_of, is_pandas
from cumulant.data.source import Source
from cumulant.data.table import EXACT, Column, Factor, Table, as_factor, as_level, integers
from cumulant.errors import DataError, listing
from cumulant.parts import InMemory

_SINGLE = (str, numbers.Number, datetime.date, np.generic, type(None))
_INSTEAD = {
    "LazyFrame": "Collect it first.",
    "Series": "For one row of a frame, give data.iloc[[0]].",
    "list": "For a list of dicts, give pd.DataFrame(data). For a matrix, use cm.glm_arrays.",
    **dict.fromkeys(["ndarray", "csr_matrix", "csr_array"], "For a matrix, use cm.glm_arrays."),
}


class Frame(Source):
    def __init__(self, data: Any, index: Any = None) -> None:
        self._index, self.is_repeatable = index, False
        if isinstance(data, Mapping):
            pairs = _filled_out(data)
        elif is_pandas(data) and data.ndim == 2:
            self._index, pairs = data.index, list(data.items())
            # Since version 3, pandas copies a column that is held here before it changes it.
            self.is_repeatable = int(sys.modules["pandas"].__version__.split(".")[0]) >= 3
        else:
            pairs, self.is_repeatable = _other_columns(data), True
        self._is_dict = isinstance(data, Mapping)
        self._columns = {str(name): values for name, values in pairs}
        self._names = [str(name) for name, _ in pairs]

    @property
    def names(self) -> Sequence[str]:
        return self._names

    def read(self, names: Sequence[str], text: Collection[str] = ()) -> InMemory[Table]:
        return InMemory([self.table(names)])

    def table(self, names: Sequence[str], first_position: int = 0) -> Table:
        given = {name: self._columns[self.resolve(name)] for name in names}
        columns = {name: to_column(name, values) for name, values in given.items()}
        if self._is_dict:
            indexes = {repr(name): index_of(values) for name, values in given.items()}
            self._index = common_index({"the data": self._index, **indexes})
        lengths = {len(column) for column in columns.values()}
        if len(lengths) > 1:
            found = listing(f"{name} has {len(column):,}" for name, column in columns.items())
            raise DataError(f"The columns must be of one length, but {found}.")
        any_column = next(iter(self._columns.values()), () if self._index is None else self._index)
        n = lengths.pop() if lengths else len(any_column)
        table = Table(columns, range(first_position, first_position + n), self.is_repeatable)
        return table if table.is_fixed else table.detached()

    def index(self) -> Any:
        return self._index


def _filled_out(data: Mapping[Any, Any]) -> list[tuple[str, Any]]:
    """A single value stands for every row, as in pandas. If all are single, there is one row."""
    single = {name for name, values in data.items() if isinstance(values, _SINGLE)}
    sized = (v for name, v in data.items() if name not in single and isinstance(v, Sized))
    n = len(next(sized, [None])) if single else 0
    return [(name, [values] * n if name in single else values) for name, values in data.items()]


def _other_columns(data: Any) -> list[tuple[str, Any]]:
    import narwhals as nw

    frame = nw.from_native(data, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        kind = type(data).__name__
        raise TypeError(
            "`data` must be a pandas or Polars frame, an Arrow table, a dict of columns, a path, "
            f"cm.scan(path) or a Dask frame, not {kind}. {_INSTEAD.get(kind, '')}".rstrip()
        )
    return [(name, frame[name]) for name in frame.columns]


def to_column(name: str, values: Any) -> Column:
    """Any one-dimensional values as a column. Numbers are not copied where they need not be."""
    if type(values).__module__.partition(".")[0] in ("narwhals", "polars", "pyarrow"):
        return _from_narwhals(name, values)
    dtype = getattr(values, "dtype", None)
    if dtype is not None and not isinstance(dtype, np.dtype):
        return _from_extension(name, values)
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    array = np.asarray(values)
    if dtype is None and array.dtype.kind == "f" and (np.abs(array) >= EXACT).any():
        array = np.asarray(values, dtype=object)  # NumPy rounds long integers beside a NaN
    if array.ndim != 1:
        raise DataError(f"{name!r} must be one column of values, but has the shape {array.shape}.")
    kind = array.dtype.kind
    if kind in "iuM":
        return array
    if kind == "f":
        return array.astype(float, copy=False)
    if kind == "b":
        return as_factor(array)
    if kind == "m":
        return np.asarray(array / np.timedelta64(1, "D"))
    if kind == "c":
        raise DataError(f"{name!r} holds complex numbers. Give their real parts, or their sizes.")
    return _from_objects(name, np.asarray(values, dtype=object))  # a NaN among text stays NaN


def _from_objects(name: str, values: Any) -> Column:
    import pandas as pd

    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        raise DataError(f"{name!r} must hold numbers, text, booleans or dates.") from None
    found = list(distinct)
    if found and all(isinstance(value, datetime.date) for value in found):
        dates = pd.to_datetime(found, utc=True).tz_localize(None).to_numpy()
        return np.asarray(np.append(dates, np.datetime64("NaT", "us"))[codes])
    if all(isinstance(value, numbers.Number) and not isinstance(value, bool) for value in found):
        if found and all(isinstance(value, numbers.Integral) for value in found):
            for kind in (np.int64, np.uint64):
                if np.iinfo(kind).min <= min(found) and max(found) <= np.iinfo(kind).max:
                    return integers(np.array([*found, 0], dtype=kind)[codes], codes < 0)
        return np.asarray(np.array([*found, np.nan], dtype=float)[codes])
    return Factor(codes, [as_level(value) for value in found])


def _from_extension(name: str, values: Any) -> Column:
    """A pandas column whose type is not NumPy's."""
    import pandas as pd

    series = pd.Series(values, copy=False)
    if isinstance(series.dtype, pd.CategoricalDtype):
        levels = [as_level(level) for level in series.dtype.categories.tolist()]
        return Factor(series.array.codes, levels, declared=True)
    if series.dtype.kind in "iu":
        return integers(
            series.to_numpy(f"{series.dtype.kind}8", na_value=0), series.isna().to_numpy()
        )
    if series.dtype.kind == "f":
        return np.asarray(series.to_numpy(dtype=float, na_value=np.nan))
    if series.dtype.kind == "m":
        return np.asarray((series / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan))
    return _from_objects(name, series)


def _from_narwhals(name: str, values: Any) -> Column:
    import narwhals as nw

    if hasattr(values, "buffers") and not hasattr(values, "chunks"):
        values = sys.modules["pyarrow"].chunked_array([values])
    series = nw.from_native(values, series_only=True)
    if series.dtype.is_integer() and series.null_count():
        return integers(series.fill_null(0).to_numpy(), series.is_null().to_numpy())
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return to_column(name, series.to_numpy())
    # A Polars Categorical lists levels as they came; an Enum or an Arrow dictionary declares them.
    declared = series.dtype == nw.Enum or (
        series.dtype == nw.Categorical and not series.implementation.is_polars()
    )
    if declared:
        levels = series.cat.get_categories().to_list()
        series = series.cast(nw.String)
        keys = nw.new_series("", levels, backend=series.implementation).cast(nw.String).to_list()
    else:
        series = series.cast(nw.String)
        levels = keys = series.drop_nulls().unique().to_list()
    if not levels:
        return np.full(len(series), np.nan)
    codes = series.replace_strict(keys, range(len(keys)), return_dtype=nw.Int32()).fill_null(-1)
    return Factor(codes.to_numpy(), [as_level(level) for level in levels], declared)
