"""Any column of values, in the one form that models read. Arrow converts all but NumPy's own."""

from __future__ import annotations

import datetime
import numbers
import sys
from typing import Any

import numpy as np

from cumulant.data import dates
from cumulant.data.table import EXACT, Column, Factor, as_factor, as_level, integers
from cumulant.support.errors import DataError
from cumulant.support.types import Array


def to_column(name: str, values: Any) -> Column:
    """Numbers are not copied where they need not be."""
    library, dtype = type(values).__module__.partition(".")[0], getattr(values, "dtype", None)
    if not isinstance(dtype, np.dtype) and str(dtype) == "category":
        codes = getattr(values, "array", values).codes
        categories = dtype.categories  # type: ignore[union-attr]
        is_plain = categories.inferred_type == "string" or categories.dtype.kind in "iu"
        levels = np.asarray(categories).tolist() if is_plain else map(as_level, categories.tolist())
        return Factor(codes, list(levels), declared=True)
    if library in ("polars", "pyarrow") or not isinstance(dtype, np.dtype | None):
        return _from_library(name, values, library)
    if np.ma.isMA(values):
        values, dtype = values.tolist(), None
    # NumPy would pad all text to the longest, and round long integers that stand beside a NaN.
    is_text = dtype is None and str in map(type, values if isinstance(values, list | tuple) else ())
    array = np.asarray(values, dtype=object if is_text else None)
    if dtype is None and array.dtype.kind == "f" and (np.abs(array) >= EXACT).any():
        array = np.asarray(values, dtype=object)
    if array.ndim != 1:
        raise DataError(f"{name!r} must be one column of values, but has the shape {array.shape}.")
    match array.dtype.kind:
        case "i" | "u" | "M":
            return array
        case "f":
            return array.astype(float, copy=False)
        case "b":
            return as_factor(array)
        case "m" if np.datetime_data(array.dtype)[0] in ("M", "Y"):
            raise _unusable(name, "durations in months or years, whose lengths differ")
        case "m":
            return np.asarray(array / np.timedelta64(1, "D"))
    return _from_objects(name, array.astype(object, copy=False))


def _from_library(name: str, values: Any, library: str) -> Column:
    import pyarrow as pa

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return from_arrow(name, values)
    try:
        array = pa.chunked_array(values) if library == "polars" else pa.array(values)
    except (pa.ArrowException, TypeError):
        return _from_objects(name, np.fromiter(values, object))
    # A Polars Categorical lists its levels as they came. An Enum declares them.
    return from_arrow(name, array, library != "polars" or getattr(array.type, "ordered", False))


def _from_objects(name: str, values: Array) -> Column:
    if "pandas" not in sys.modules and set(map(type, values)) == {str}:  # spares loading it
        levels = {text: code for code, text in enumerate(dict.fromkeys(values))}
        return Factor(np.array([levels[text] for text in values]), list(levels))
    import pandas as pd

    try:
        codes, distinct = pd.factorize(values)
    except TypeError:
        raise _unusable(name, "lists or the like") from None

    def are(kind: Any) -> bool:
        return all(isinstance(value, kind) and not isinstance(value, bool) for value in distinct)

    if len(distinct) and are(datetime.date):
        moments = pd.to_datetime(distinct, utc=True).tz_localize(None).to_numpy()
        zones = {getattr(value, "tzinfo", None) for value in distinct}
        if None in zones and len(zones) > 1:
            raise DataError(
                f"Only some of the times in {name!r} have a zone. Write them all alike."
            )
        zone = zones.pop() if len(zones) == 1 else dates.MIXED_ZONES
        return dates.spread(dates.in_zone(moments, zone), codes)
    if len(distinct) and are(np.timedelta64):
        return to_column(name, np.array([*distinct, np.timedelta64("NaT")])[codes])
    if len(distinct) and are(datetime.timedelta):
        distinct = pd.to_timedelta(distinct).to_numpy() / np.timedelta64(1, "D")
    if len(distinct) and are(numbers.Integral):
        for kind in (np.int64, np.uint64):
            if np.iinfo(kind).min <= min(distinct) and max(distinct) <= np.iinfo(kind).max:
                return integers(np.array([*distinct, 0], dtype=kind)[codes], codes < 0)
    if not are(numbers.Number):
        return Factor(codes, list(map(as_level, distinct)))
    if any(isinstance(value, complex) for value in distinct):
        raise _unusable(name, "complex numbers")
    try:
        return np.asarray(np.array([*distinct, np.nan], dtype=float)[codes])
    except OverflowError:
        raise DataError(f"{name!r} holds a number that is too large to compute with.") from None


def meaning(name: str, kind: Any) -> str:
    """What an Arrow type holds, as far as a model cares."""
    from pyarrow import types

    if types.is_nested(kind):
        raise _unusable(name, str(kind))
    tests = {
        "nothing": [types.is_null],
        "booleans": [types.is_boolean],
        "numbers": [types.is_integer, types.is_floating, types.is_decimal],
        "times with a zone": [lambda kind: types.is_timestamp(kind) and kind.tz],
        "dates": [types.is_timestamp, types.is_date],
        "durations": [types.is_duration],
    }
    return next((word for word, own in tests.items() if any(test(kind) for test in own)), "text")


def from_arrow(name: str, array: Any, declares: bool = True) -> Column:
    """A dictionary's levels are in their declared order, if it `declares` one."""
    import pyarrow as pa

    if isinstance(array, pa.ChunkedArray) and array.num_chunks != 1:
        if pa.types.is_dictionary(array.type) and array.type.value_type == pa.string_view():
            array = array.cast(pa.dictionary(pa.int32(), pa.large_string()))  # which can be joined
        array = array.combine_chunks()
    array = array.chunk(0) if isinstance(array, pa.ChunkedArray) else array
    kind, missing = array.type, is_null(array)
    match meaning(name, kind):
        case "nothing":
            return np.full(len(array), np.nan)
        case "booleans":
            return Factor(_filled(array.cast(pa.int8()), "i1", missing, -1), (False, True))
        case "numbers" if pa.types.is_integer(kind):
            whole = np.dtype("u8" if kind == pa.uint64() else "i8")
            values = _filled(array.cast(pa.from_numpy_dtype(whole)), whole, missing, 0)
            return integers(values, missing)
        case "numbers":
            exact = array.cast(pa.string()) if pa.types.is_decimal(kind) else array
            return _filled(exact.cast(pa.float64()), "f8", missing, np.nan)
        case "dates" | "times with a zone":
            zone = getattr(kind, "tz", None)
            ticks = array.cast(pa.timestamp("us", zone), safe=False)
            values = _filled(ticks, "M8[us]", missing, np.datetime64("NaT", "us"))
            return dates.in_zone(values, zone)
        case "durations":
            ticks = _filled(array, f"m8[{kind.unit}]", missing, np.timedelta64("NaT", kind.unit))
            return np.asarray(ticks / np.timedelta64(1, "D"))
    if isinstance(kind, pa.BaseExtensionType):  # such as periods, which pandas can name
        return _from_objects(name, np.asarray(array.to_pandas(), dtype=object))
    is_declared = declares and pa.types.is_dictionary(kind)
    coded = array if pa.types.is_dictionary(kind) else array.dictionary_encode()
    distinct, missing = coded.dictionary, is_null(coded.indices)
    if distinct.null_count:
        return from_arrow(name, coded.dictionary_decode())
    codes = _filled(coded.indices.cast(pa.int32()), "i4", missing, -1)
    is_extension = isinstance(distinct.type, pa.BaseExtensionType)
    levels = list(map(as_level, distinct.to_pandas() if is_extension else distinct.to_pylist()))
    return Factor(codes.astype(np.min_scalar_type(-len(levels) - 1)), levels, is_declared)


def is_null(array: Any) -> Array:
    return as_mask(array.is_null()) if array.null_count else np.zeros(len(array), dtype=bool)


def as_mask(flags: Any) -> Array:
    """Arrow's booleans as NumPy's, with False for a null."""
    return _filled(flags.cast("uint8"), "?", is_null(flags), False)


def _filled(array: Any, dtype: Any, missing: Array, fill: Any) -> Array:
    """From the array's buffer, since its own `to_numpy` would wait for pandas to load."""
    whole = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    values = whole[array.offset :]
    return np.where(missing, fill, values) if missing.any() else values


def _unusable(name: str, held: str) -> DataError:
    return DataError(f"{name!r} must hold real numbers, text, booleans or dates, not {held}.")
