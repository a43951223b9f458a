"""Refusing at once what could never fit in memory."""

from __future__ import annotations

import os

from cumulant.errors import DataError

_ALWAYS_FITS = 2**27


def installed() -> int:
    if not hasattr(os, "sysconf"):
        return 2**34
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def require(floats: float, what: str, remedy: str) -> None:
    """Raise a DataError if this many float64 values exceed the machine's memory."""
    if 8 * floats > _ALWAYS_FITS and 8 * floats > installed():
        raise DataError(
            f"{what} would take {8 * floats / 1e9:,.1f} GB of memory, and this machine has "
            f"{installed() / 1e9:,.1f} GB. {remedy}"
        )
