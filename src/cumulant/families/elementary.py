"""exp and log for the families' passes.

Without AVX-512, NumPy computes them one number at a time, which takes a third of a pass over
factors. Where compiled code is in use anyway, loops that the processor can vectorise stand in.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from cumulant.families.base import Curvature, Derivatives
from cumulant.support.types import Array

R = TypeVar("R")

is_compiled = ContextVar("is_compiled", default=False)


def with_compiled(function: Callable[..., R], *arguments: Any) -> R:
    """Call the function, with the compiled exp and log."""
    token = is_compiled.set(True)
    try:
        return function(*arguments)
    finally:
        is_compiled.reset(token)


def exp(x: Array) -> Array:
    return _compiled("exp", x) if is_compiled.get() else np.exp(x)


def log(x: Array) -> Array:
    return _compiled("log", x) if is_compiled.get() else np.log(x)


def _compiled(name: str, x: Array) -> Array:
    from cumulant.families import elementary_numba

    result = np.empty(np.shape(x))
    getattr(elementary_numba, name)(np.asarray(x, dtype=float).ravel(), result.ravel())
    return result


def compiled_rows(name: str, y: Array, eta: Array, curvature: Curvature) -> Derivatives:
    """The derivatives of one of the two commonest families, by a loop of its own."""
    from cumulant.families import elementary_numba

    loss, slope, entry = (np.empty(len(eta)) for _ in range(3))
    inputs = (np.ascontiguousarray(values, dtype=float) for values in (y, eta))
    getattr(elementary_numba, name)(*inputs, loss, slope, entry)
    return Derivatives(loss, slope[None], {(0, 0): entry} if curvature else {})
