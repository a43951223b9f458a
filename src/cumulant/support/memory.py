"""Refusing at once what could never fit in memory."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from cumulant.support.errors import DataError

_ALWAYS_FITS = 2**27
_GROUPS, _MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def limit() -> int:
    """The least of the machine's memory, its control groups' limits and the process's own."""
    if not hasattr(os, "sysconf"):
        return 2**34
    import resource

    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    limits += [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controller, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for folder in group, *group.parents:
            for name in "memory.max", "memory.limit_in_bytes":
                with suppress(OSError, ValueError):  # no such file, or no limit
                    limits.append(int((_GROUPS / controller / folder / name).read_text()))
    return min(size for size in limits if size > 0)


def require(floats: float, what: str, remedy: str) -> None:
    """Raise a DataError if this many float64 values exceed the memory that the process may use."""
    if 8 * floats > _ALWAYS_FITS and 8 * floats > limit():
        raise DataError(
            f"{what} would take {8 * floats / 1e9:,.1f} GB of memory, and this process may use "
            f"{limit() / 1e9:,.1f} GB. {remedy}"
        )
