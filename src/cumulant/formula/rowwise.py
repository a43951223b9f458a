"""The check that a user's function gives each row a value of its own, as prediction needs."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from functools import partial

import numpy as np

from cumulant.data.table import Factor, Table
from cumulant.formula.evaluate import Evaluator, shown
from cumulant.formula.syntax import Atom
from cumulant.formula.transforms import Columns
from cumulant.support.errors import DataError, FormulaError
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array

_SPREAD_ROWS = 64


def require_by_row(evaluator: Evaluator, atoms: Iterable[Atom], tables: Partitions[Table]) -> None:
    for builtin, call in evaluator.calls(atoms):
        if builtin is None:
            tables.gather(partial(_check, evaluator, call))


def _check(evaluator: Evaluator, call: ast.Call, table: Table) -> None:
    """Call the function again on a sample of rows, and on each extreme row by itself."""
    if len(table) < 2:
        return
    whole = _values(evaluator, call, table)
    size = 0.0 if whole.dtype == object else np.abs(whole).max(initial=0, where=np.isfinite(whole))
    columns = (table.columns[name] for name in evaluator.columns(call))
    ordered = (c.codes if isinstance(c, Factor) else c for c in columns)
    alone = {0, len(table) - 1, *(int(end) for c in ordered for end in (c.argmin(), c.argmax()))}
    spread = slice(1, None, max(len(table) // _SPREAD_ROWS, 2))
    for rows in spread, *(slice(row, row + 1) for row in alone):
        try:
            is_same = _agree(_values(evaluator, call, table.take(rows)), whole[:, rows], size)
        except (DataError, FormulaError):
            is_same = False
        if not is_same:
            raise FormulaError(
                f"The value of {shown(call)} in a row depends on the other rows, so new rows would "
                "be predicted wrongly. Use center(), scale() or a spline, which remember what they "
                "learn; write the numbers into your function; or compute the column first."
            )


def _values(evaluator: Evaluator, call: ast.Call, table: Table) -> Array:
    value = evaluator.value(call, table)
    if isinstance(value, Factor):
        return np.array(value.levels, dtype=object)[value.codes][None]
    return np.atleast_2d(value.values if isinstance(value, Columns) else value).astype(float)


def _agree(again: Array, before: Array, size: float) -> bool:
    if object in (again.dtype, before.dtype) or again.shape != before.shape:
        return np.array_equal(again, before)
    return np.allclose(again, before, rtol=1e-6, atol=1e-13 * size, equal_nan=True)
