"""Checking rows once, as they come in: missing and infinite values, weights, and the response."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from cumulant.data.frames import to_column
from cumulant.data.table import Factor, Table, as_level, is_missing
from cumulant.design.base import Design
from cumulant.engine.rows import Block
from cumulant.errors import DataError, listing
from cumulant.families.base import Family
from cumulant.formula.evaluate import as_number
from cumulant.formula.syntax import Atom
from cumulant.model.base import Dropped
from cumulant.parts import Parts
from cumulant.types import Array


def gaps(table: Table) -> dict[str, Array]:
    """A mask for each column that has missing values. An infinite value is refused."""
    found = {}
    for name, column in table.columns.items():
        if isinstance(column, Factor):
            clean = column.codes.min(initial=0) >= 0
        else:
            clean = column.dtype.kind in "iu" or (
                column.dtype.kind == "f" and np.isfinite(column.sum())
            )
        if clean:
            continue
        if not isinstance(column, Factor):
            remedy = "Correct it, or make it missing."
            refuse(np.isinf(column), repr(name), "finite", column, table, remedy)
        if (missing := is_missing(column)).any():
            found[name] = missing
    return found


def complete_rows(table: Table) -> Array | None:
    """A mask of the rows with nothing missing, or None for all."""
    missing = list(gaps(table).values())
    return ~np.logical_or.reduce(missing) if missing else None


def keep_rows(
    tables: Parts[Table], frequencies: str | None, missing: str
) -> tuple[Parts[Table], Dropped]:
    """Leave out the rows that have a missing value, or that stand no times."""

    def count(table: Table) -> tuple[int, int, int, Counter[str]]:
        found = gaps(table)
        if found and missing == "raise":
            name, mask = next(iter(found.items()))
            raise DataError(
                f"{name!r} is missing in {table.row(int(mask.argmax()))}. Fill it in, or give "
                "missing='drop' (--missing drop) to leave such rows out."
            )
        dropped = int(np.logical_or.reduce(list(found.values())).sum()) if found else 0
        kept = len(_kept(table, frequencies)) if frequencies else len(table) - dropped
        return len(table), kept, dropped, Counter({name: int(m.sum()) for name, m in found.items()})

    total, kept, dropped, by_column = tables.fold(count)
    if not kept:
        where = listing(f"{name} in {count:,}" for name, count in by_column.most_common())
        reason = f"Values are missing: {where}." if dropped else "Every frequency is zero."
        raise DataError(
            f"None of the {total:,} rows can be used. {reason}"
            if total
            else "The data has no rows."
        )
    if kept < total:
        tables = tables.map(lambda table: _kept(table, frequencies))
    return tables, Dropped(dropped, dict(by_column))


def _kept(table: Table, frequencies: str | None) -> Table:
    if (complete := complete_rows(table)) is not None:
        table = table.take(complete)
    if frequencies:
        counts = numbers(table, frequencies)
        wrong = (counts < 0) | (counts % 1 != 0)
        remedy = "For weights that are not counts, use `weights`."
        what = f"The frequencies {frequencies!r}"
        refuse(wrong, what, "whole numbers, zero or more", counts, table, remedy)
        if not counts.all():
            table = table.take(counts > 0)
    return table


def numbers(table: Table, name: str) -> Array:
    return np.asarray(as_number(table.columns[name], Atom.column(name).node, table))


def refuse(wrong: Array, what: str, should: str, values: Array, table: Table, remedy: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        held = listing(map(as_level, np.atleast_1d(values[..., row])))
        raise DataError(f"{what} must be {should}, but {table.row(row)} has {held}. {remedy}")


def _total_offset(
    table: Table, roles: Mapping[str, str], terms: list[Array], fitting: bool
) -> Array | None:
    parts = [*terms, numbers(table, roles["offset"])] if "offset" in roles else list(terms)
    if "exposure" in roles:
        exposure = numbers(table, roles["exposure"])
        wrong, remedy = exposure <= 0 if fitting else exposure < 0, "Leave such rows out."
        refuse(wrong, f"The exposure {roles['exposure']!r}", "above zero", exposure, table, remedy)
        parts.append(np.log(exposure))
    return sum(parts[1:], parts[0]) if parts else None


def _row_facts(table: Table, roles: Mapping[str, str]) -> dict[str, Any]:
    """The block's weights, frequencies, trials and first row."""
    given = {
        role: numbers(table, roles[role])
        for role in ("weights", "frequencies", "trials")
        if role in roles
    }
    weights = None
    for role, values in given.items():
        refuse(
            values < 0, f"The {role} {roles[role]!r}", "zero or more", values, table, "Correct it."
        )
        weights = values if weights is None else weights * values
    first_row = int(table.positions[0]) if len(table) else 0
    return {"trials": None, **given, "weights": weights, "first_row": first_row}


def training_block(
    X: Design,
    y: Array,
    response: str,
    family: Family,
    table: Table,
    roles: Mapping[str, str],
    offsets: list[Array],
) -> Block:
    facts, shown = _row_facts(table, roles), y
    if (trials := facts["trials"]) is not None:
        y = np.where((trials == 0) & (y == 0), 0.0, y / trials)
    what = f"For the {family.name} family the response {response!r}"
    refuse(
        ~family.supports(y), what, family.support, shown, table, _remedy(response, family, roles)
    )
    return Block(X, y, offset=_total_offset(table, roles, offsets, fitting=True), **facts)


def new_block(X: Design, table: Table, roles: Mapping[str, str], offsets: list[Array]) -> Block:
    """Rows to predict, which have no response."""
    offset = _total_offset(table, roles, offsets, fitting=False)
    return Block(X, np.empty((0, len(table))), offset=offset, **_row_facts(table, roles))


def _remedy(response: str, family: Family, roles: Mapping[str, str]) -> str:
    if family.response == "binary" and "trials" not in roles:
        return (
            "For counts of successes give `trials`. Two codes such as 1 and 2 are a factor: in a "
            f"formula, write C({response})."
        )
    if family.support == "above zero":
        return "For amounts that can be zero, use cm.Tweedie(1.5); otherwise, try gaussian."
    return "Correct it, or choose another family."


def with_given(table: Table, given: Mapping[str, Any]) -> Table:
    """The table with a column for each number or array that the user gave."""
    columns = dict(table.columns)
    for name, values in given.items():
        if np.ndim(values) == 0:
            columns[name] = np.full(len(table), float(values))
        else:
            columns[name] = to_column(name, values)[np.asarray(table.positions, dtype=int)]
    return Table(columns, table.positions)


def require_lengths(given: Mapping[str, Any], n_rows: int) -> None:
    for name, values in given.items():
        if isinstance(values, str):
            raise TypeError(f"With arrays, `{name}` takes the values themselves, not {values!r}.")
        if np.ndim(values) and len(values) != n_rows:
            raise DataError(f"`{name}` has {len(values):,} values, but there are {n_rows:,} rows.")
