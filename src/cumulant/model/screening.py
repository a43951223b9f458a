"""Checking rows once, as they come in: missing and infinite values, weights, and the response."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.data.columns import to_column
from cumulant.data.table import Column, Factor, Table, as_level, is_float, is_missing
from cumulant.design.base import Design
from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.formula.evaluate import as_number
from cumulant.formula.missing import Needs
from cumulant.formula.syntax import Atom
from cumulant.model.base import Dropped
from cumulant.support.errors import DataError, listing
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array

_WEIGHTS = ("weights", "frequencies", "trials")


def has_gaps(table: Table) -> bool:
    """Whether any value may be missing or infinite."""
    return not all(map(_is_complete, table.columns.values()))


def _is_complete(column: Column) -> bool:
    if isinstance(column, Factor):
        return bool(column.codes.min(initial=0) >= 0)
    if column.dtype.kind == "f":
        return bool(np.isfinite(column.sum()))
    return column.dtype.kind in "iu" and not np.ma.isMA(column)


def gaps(table: Table, needs: Needs | None = None) -> dict[str, Array]:
    """A mask for each column that lacks values which are needed. An infinite value is refused."""
    masks, needed = {}, needs(table) if needs else {}
    for name, column in table.columns.items():
        if _is_complete(column):
            continue
        wanted = needed.get(name, True)
        if is_float(column):
            remedy = "Correct it, or make it missing."
            refuse(np.isinf(column) & wanted, repr(name), "finite", column, table, remedy)
        if (missing := is_missing(column) & wanted).any():
            masks[name] = missing
    return masks


def complete_rows(table: Table, needs: Needs | None = None) -> Array | None:
    """A mask of the rows with nothing missing, or None for all."""
    missing = list(gaps(table, needs).values())
    return ~np.logical_or.reduce(missing) if missing else None


def keep_rows(
    tables: Partitions[Table],
    roles: Mapping[str, str],
    response: str,
    missing: str,
    needs: Needs | None = None,
) -> tuple[Partitions[Table], Dropped, int]:
    """Leave out the rows that have no weight, whatever else they hold, and then incomplete ones.

    The last result is the number of rows read.
    """

    def with_weight(table: Table) -> Table:
        given = (role for role in (*_WEIGHTS, "sampling") if role in roles)
        zeros = {role: numbers(table, roles[role]) == 0 for role in given}
        # A row with successes but no trials is kept, so that the check of the response refuses it.
        if "trials" in zeros and response in table.columns:
            zeros["trials"] &= ~(numbers(table, response) > 0)
        weightless = [mask for mask in zeros.values() if mask.any()]
        return table.take(~np.logical_or.reduce(weightless)) if weightless else table

    def count(whole: Table) -> tuple[int, int, int, Counter[str]]:
        masks = gaps(table := with_weight(whole), needs)
        if masks and missing == "raise":
            name, mask = next(iter(masks.items()))
            raise DataError(
                f"{name!r} is missing in {table.row(int(mask.argmax()))}. Fill it in, or give "
                "missing='drop' (--missing drop) to leave such rows out."
            )
        dropped = int(np.logical_or.reduce(list(masks.values())).sum()) if masks else 0
        if "frequencies" in roles:
            _require_counts(table, roles["frequencies"])
        by_column = Counter({name: int(mask.sum()) for name, mask in masks.items()})
        return len(whole), len(table) - dropped, dropped, by_column

    def usable(whole: Table) -> Table:
        complete = complete_rows(table := with_weight(whole), needs)
        return table if complete is None else table.take(complete)

    total, kept, dropped, by_column = tables.fold(count)
    if not total:
        raise DataError("The data has no rows.")
    if not kept:
        where = listing(f"{name} in {count:,}" for name, count in by_column.most_common())
        reason = f"Values are missing: {where}." if dropped else "Every row has a weight of zero."
        raise DataError(f"None of the {total:,} rows can be used. {reason}")
    tables = tables.map(usable) if kept < total else tables
    return tables, Dropped(dropped, dict(by_column)), total


def _require_counts(table: Table, name: str) -> None:
    counts, remedy = numbers(table, name), "For weights that are not counts, use `weights`."
    wrong = (counts < 0) | (counts % 1 > 0)
    refuse(wrong, f"The frequencies {name!r}", "whole numbers, zero or more", counts, table, remedy)


def numbers(table: Table, name: str) -> Array:
    return np.asarray(as_number(table.columns[name], Atom.column(name).node, table))


def refuse(wrong: Array, what: str, should: str, values: Array, table: Table, remedy: str) -> None:
    """Raise for the first row where the mask `wrong` is true, and show its values."""
    if wrong.any():
        row = int(wrong.argmax())
        held = listing(map(as_level, np.atleast_1d(values[..., row])))
        raise DataError(f"{what} must be {should}, but {table.row(row)} has {held}. {remedy}")


def total_offset(
    table: Table, roles: Mapping[str, str], terms: list[Array], fitting: bool
) -> Array | None:
    parts = [*terms, numbers(table, roles["offset"])] if "offset" in roles else list(terms)
    if "exposure" in roles:
        exposure = numbers(table, roles["exposure"])
        if (wrong := exposure <= 0 if fitting else exposure < 0).any():
            row, name = int(wrong.argmax()), roles["exposure"]
            problem = f"must be above zero, but {table.row(row)} has {as_level(exposure[row])}"
            raise table.fault(wrong, f"The exposure {name!r} {problem}. Leave such rows out.")
        parts.append(np.log(exposure))
    return sum(parts[1:], parts[0]) if parts else None


def _row_weights(table: Table, roles: Mapping[str, str]) -> dict[str, Any]:
    """The block's weights, frequencies, trials and first row."""
    given = {role: numbers(table, roles[role]) for role in _WEIGHTS if role in roles}
    weights = None
    for role, values in given.items():
        what = f"The {role} {roles[role]!r}"
        refuse(values < 0, what, "zero or more", values, table, "Correct it.")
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
    facts, shown = _row_weights(table, roles), y
    if (own := family.trials_of(y)) is not None:
        weights = facts["weights"]
        facts |= {"trials": own, "weights": own * (1 if weights is None else weights)}
    if (trials := facts["trials"]) is not None:
        y = y / trials
    y = family.packed(y, trials, numbers(table, roles["weights"]) if "weights" in roles else None)
    what = f"For the {family.name} family the response {response!r}"
    remedy = _remedy(response, family, roles)
    refuse(~family.supports(y), what, family.support, shown, table, remedy)
    return Block(X, y, offset=total_offset(table, roles, offsets, fitting=True), **facts)


def sampled(block: Block, table: Table, name: str, mean: float) -> Block:
    """With a survey's weights, as shares of their mean: a row counts as that many observations."""
    weights = numbers(table, name)
    refuse(
        weights < 0, f"The survey's weights {name!r}", "zero or more", weights, table, "Correct it."
    )
    return replace(block, frequencies=weights / mean, weights=block.weigh(weights / mean))


def new_block(X: Design, table: Table, roles: Mapping[str, str], offsets: list[Array]) -> Block:
    """Rows to predict, which have no response."""
    offset = total_offset(table, roles, offsets, fitting=False)
    return Block(X, np.empty((0, len(table))), offset=offset, **_row_weights(table, roles))


def require_new_offset(table: Table, roles: Mapping[str, str]) -> None:
    """Refuse an offset that is given at prediction, and only repeats the exposure."""
    if "offset" in roles and "exposure" in roles:
        offset, exposure = (numbers(table, roles[role]) for role in ("offset", "exposure"))
        if len(np.unique(offset[:1000])) > 1 and np.allclose(np.exp(offset), exposure, 1e-6, 0):
            raise DataError(
                "The exposure is given twice, as `offset` is its log. Leave out `offset`, or give "
                "exposure=1."
            )


def _remedy(response: str, family: Family, roles: Mapping[str, str]) -> str:
    if family.response == "binary" and "trials" not in roles:
        return (
            "For counts of successes give `trials`. Two codes such as 1 and 2 are a factor: in a "
            f"formula, write C({response})."
        )
    if family.support == "above zero":
        return "For amounts that can be zero, use cm.Tweedie(1.5) or a hurdle; else try gaussian."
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
