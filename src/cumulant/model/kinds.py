"""What kind of values each column held in the fit, and holding new rows to the same."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from cumulant.data.dates import MIXED_ZONES, zone_of
from cumulant.data.table import Column, Factor, Table, is_missing
from cumulant.data.text import as_dates
from cumulant.formula.evaluate import OF_LEVELS, Evaluator
from cumulant.formula.syntax import Atom
from cumulant.support.errors import DataError
from cumulant.support.partitions import Partitions


def codes(evaluator: Evaluator, atoms: Iterable[Atom]) -> set[str]:
    """The columns that stand by themselves inside C(), group() or lump()."""
    inside = (call.args[0] for name, call in evaluator.calls(atoms) if name in OF_LEVELS)
    return {name for name in map(evaluator.column, inside) if name is not None}


def learn(
    evaluator: Evaluator, atoms: Iterable[Atom], tables: Partitions[Table]
) -> tuple[Partitions[Table], dict[str, str]]:
    """The tables, and "text" or "date" for each column that is not of numbers.

    Text written like 2024-01-31 becomes dates, unless C() or the user's function is to have it.
    The evaluator is told the zone of any dates that have one.
    """
    calls = (call for name, call in evaluator.calls(atoms) if name in (*OF_LEVELS, None))
    as_written = {evaluator.column(part) for call in calls for part in evaluator.children(call)}

    def column_traits(table: Table) -> set[tuple[str, str, str | None, bool]]:
        """Each column's name, kind and zone, and whether it is text that was tried as dates."""
        traits = set()
        for name, column in table.columns.items():
            if (kind := _kind(column)) == "text" and name not in as_written:
                dates = as_dates(column)  # type: ignore[arg-type]
                traits.add((name, "text" if dates is None else "date", zone_of(dates), True))
            elif kind:
                traits.add((name, kind, zone_of(column), False))
        return traits

    traits = tables.fold(column_traits, lambda before, after: before | after)
    kinds = {name: kind for name, kind, *_ in sorted(traits, key=lambda trait: trait[:2])}
    for name, _, zone, _ in traits:
        if zone and kinds[name] == "date":
            evaluator.zones[name] = zone if evaluator.zones.get(name, zone) == zone else MIXED_ZONES
    if any(is_text and kinds[name] == "date" for name, _, _, is_text in traits):
        tables = tables.map(lambda table: conformed(table, kinds, {}))
    return tables, kinds


def conformed(table: Table, kinds: Mapping[str, str], zones: Mapping[str, str]) -> Table:
    """New rows with dates where the fit had dates, and nowhere else."""
    columns = dict(table.columns)
    for name, column in table.columns.items():
        was = kinds.get(name, "number")
        if was != "number" and _kind(column) != was and is_missing(column).all():
            columns[name] = _gaps(was, len(table))  # a column without values shows no kind
            continue
        if was == "date" and isinstance(column, Factor) and (dates := as_dates(column)) is not None:
            columns[name] = column = dates
        if len(table) and (_kind(column) == "date") != (was == "date"):
            hint = " Write them like 2024-01-31 or, for a file, give `date_format`."
            problem = f"{name!r} held {was} values in the fit, and must here too."
            raise DataError(problem + hint if was == "date" else problem)
        if len(table) and zones.get(name, "UTC") != "UTC" and not zone_of(column):
            raise DataError(
                f"The times in {name!r} had a zone in the fit ({zones[name]}), and have none here. "
                "Give them their zone, or an offset such as +01:00."
            )
    return replace(table, columns=columns)


def _gaps(kind: str, n: int) -> Column:
    return np.full(n, "NaT", "M8[us]") if kind == "date" else Factor(np.full(n, -1), [""])


def _kind(column: Column) -> str | None:
    if isinstance(column, Factor):
        return "text" if any(isinstance(level, str) for level in column.levels) else None
    return "date" if column.dtype.kind == "M" else None
