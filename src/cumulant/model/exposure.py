"""A row's exposure, which must count once, under whatever names it comes."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from itertools import combinations
from typing import TypeAlias

import numpy as np

from cumulant.data.table import Table
from cumulant.families.base import Family
from cumulant.model.screening import numbers
from cumulant.support.errors import DataError
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array

Shift: TypeAlias = Callable[[Table], Array]  # what one part of a model adds to the predictor

_ROUNDING = 0.01  # the rounding allowed in a column of logs from a file, as a share of its range


def require_once(
    tables: Partitions[Table],
    family: Family,
    roles: Mapping[str, str],
    terms: Mapping[str, Shift],
    divisor: Shift | None = None,
) -> None:
    """`terms` are the formula's offsets. `divisor` is what the response was divided by, if any."""
    if not (terms or "offset" in roles or "exposure" in roles):
        return
    shifts = dict(terms)
    for role in ("offset", "exposure"):
        if role in roles:
            shifts[f"`{role}`"] = _column(roles[role], logged=role == "exposure")
    pairs = list(combinations(shifts.items(), 2))
    if "exposure" in roles:  # its log is the offset, but it may have been added as it is
        unlogged = "`exposure`", _column(roles["exposure"], logged=False)
        pairs += [(shift, unlogged) for shift in list(shifts.items())[:-1]]
    if family.link_name == "log":
        others = {"the response's divisor": lambda t: np.log(divisor(t))} if divisor else {}
        if "weights" in roles and family.counts_events:
            others["`weights`"] = _column(roles["weights"], logged=True)
        pairs += [(shift, other) for shift in shifts.items() for other in others.items()]
    for (name, first), (other, second) in pairs:
        if _move_together(tables, first, second):
            raise DataError(
                f"The exposure is given twice, by {name} and by {other}, so it would count twice. "
                "Keep one: counts go with an exposure, and rates with weights."
            )


def _column(name: str, logged: bool) -> Shift:
    return lambda table: np.log(numbers(table, name)) if logged else numbers(table, name)


def _move_together(tables: Partitions[Table], first: Shift, second: Shift) -> bool:
    """Whether two shifts differ by a constant, as the logs of years and of days do."""

    def ends(table: Table) -> Array:
        """The maximum and minus the minimum, of the first shift and of the difference."""
        values = np.stack([own := first(table), own - second(table)])
        return np.stack([values.max(axis=1, initial=-np.inf), -values.min(axis=1, initial=np.inf)])

    highest = np.max(tables.gather(ends), axis=0)
    spread, gap = highest.sum(axis=0)
    if not spread:  # constant shifts count twice only if they are equal and not zero
        return bool(highest[0, 0] and not highest[:, 1].any())
    return bool(gap <= _ROUNDING * spread < np.inf)


def volume(
    family: Family, roles: Mapping[str, str], offsets: Sequence[Shift], table: Table
) -> Array:
    """Each row's exposure, times any weights, trials and frequencies. Under a log link, and where
    there is no other, the offset is the log of the exposure."""
    given = {role: numbers(table, name) for role, name in roles.items()}
    offset, total = (
        given.pop("offset", 0.0),
        reduce(np.multiply, given.values(), np.ones(len(table))),
    )
    if family.link_name == "log" and "exposure" not in roles:
        total = total * np.exp(sum((shift(table) for shift in offsets), offset))
    return total
