"""Numbers in strict JSON, which has no infinity or NaN: those are spelt "inf", "-inf" and "nan"."""

from __future__ import annotations

from typing import Any

import numpy as np

from cumulant.types import Array


def encode(values: Any) -> Any:
    """A number, an array of any shape, or None."""
    if values is None:
        return None
    array = np.asarray(values, dtype=float)
    odd, spelt = ~np.isfinite(array), array.astype(object)
    spelt[odd] = array[odd].astype(str)
    return spelt.tolist()


def decode(values: Any, *shape: int) -> Array:
    """Raises a ValueError or a TypeError unless they fill the shape."""
    return np.array(values, dtype=float).reshape(shape)
