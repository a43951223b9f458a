"""Numbers in strict JSON, which has no infinity or NaN: those are spelt "inf", "-inf" and "nan"."""

from __future__ import annotations

import base64
from typing import Any

import numpy as np

from cumulant.support.types import Array

_LONG = 100_000


def encode(values: Any) -> Any:
    """A number, an array of any shape, or None."""
    if values is None:
        return None
    array = np.asarray(values, dtype=float)
    odd, spelt = ~np.isfinite(array), array.astype(object)
    spelt[odd] = array[odd].astype(str)
    return spelt.tolist()


def packed(values: Array) -> Any:
    """A vector. A long one is the Base64 of its little-endian doubles."""
    if len(values) <= _LONG:
        return encode(values)
    return {"float64": base64.b64encode(values.astype("<f8").tobytes()).decode()}


def decode(values: Any, *shape: int) -> Array:
    """Raises a ValueError or a TypeError unless they fill the shape."""
    if isinstance(values, dict):
        values = np.frombuffer(base64.b64decode(values["float64"]), "<f8")
    return np.array(values, dtype=float).reshape(shape)
