"""Compiling a loop. Importing this takes half a second, which only large data repays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numba


def compile_loop(function: Callable[..., None], inputs: list[Any], *outs: Any) -> Any:
    """It lets other threads run. Its inputs may be read-only, as streamed rows are."""
    kinds = (
        kind.copy(readonly=True) if isinstance(kind, numba.types.Array) else kind for kind in inputs
    )
    signature = numba.void(*kinds, *outs)
    options = {"nogil": True, "fastmath": {"contract"}, "error_model": "numpy"}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except Exception:  # a cache that is unwritable, full or damaged; a real fault recurs below
        return numba.njit(signature, **options)(function)
