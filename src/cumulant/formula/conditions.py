"""Comparisons, and the logic that joins them.

A condition is a boolean array. If a side is NaN in some rows, as 0 / 0 is, the condition is
undecided there: the array is then of 0, 1 and NaN, and follows Kleene's logic, as in R and SQL.
"""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from cumulant.data import dates
from cumulant.data.table import Factor
from cumulant.formula.factors import snap_to_edges
from cumulant.formula.transforms import Columns

AND, OR, NOT = (ast.And, ast.BitAnd), (ast.Or, ast.BitOr), (ast.Not, ast.Invert)
LOGIC = (*AND, *OR, *NOT)
_COMPARISONS: dict[type, Any] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


def join(op: ast.AST, operands: Sequence[Any]) -> Any:
    """`and`, `or` or `not`. One false operand decides an `and`, and one true operand an `or`."""
    is_open = _any_nan(operands)
    if isinstance(op, NOT):
        return _undecided(np.logical_not(*operands), is_open)
    if isinstance(op, AND):
        holds = reduce(np.logical_and, operands, np.True_)
        return _undecided(holds, is_open & holds)
    holds = reduce(np.logical_or, ((x != 0) & ~np.isnan(x) for x in operands))
    return _undecided(holds, is_open & ~holds)


def compare(op: ast.cmpop, left: Any, right: Any, zone: str | None, as_numpy: bool) -> Any:
    """A date that is written as text is read in `zone`. `as_numpy`, numbers are compared exactly as
    they are, and NaN is just unequal to everything."""
    if isinstance(op, (ast.In, ast.NotIn)):
        if not isinstance(right, list) or not right:
            raise ValueError("`in` needs a list of values, such as ['a', 'b']")
        is_listed = join(ast.Or(), [compare(ast.Eq(), left, x, zone, as_numpy) for x in right])
        return is_listed if isinstance(op, ast.In) else join(ast.Not(), [is_listed])
    sides = [left, right]
    if not as_numpy:
        sides = [snap_to_edges(left, [right]), snap_to_edges(right, [left])]
    if any(isinstance(side, (list, dict, Columns)) or side is None for side in sides):
        raise ValueError("each side must be one column or one value; for a list, use `in`")
    if any(map(_is_date, sides)):
        sides = [_as_date(side, zone) for side in sides]
    elif any(map(_is_text, sides)):
        if not all(map(_is_text, sides)):
            raise ValueError("it compares text with a number")
        if not isinstance(op, (ast.Eq, ast.NotEq)):
            raise ValueError("text is compared only with ==, != and in")
        sides = _common_codes(sides)
    sides = [np.array(s.levels)[s.codes] if isinstance(s, Factor) else s for s in sides]
    holds = np.asarray(_COMPARISONS[type(op)](*sides))
    return holds if as_numpy else _undecided(holds, _any_nan(sides))


def _any_nan(values: Sequence[Any]) -> Any:
    masks = (np.isnan(x) for x in values if np.asarray(x).dtype.kind == "f")
    return reduce(np.logical_or, masks, np.False_)


def _undecided(holds: Any, rows: Any) -> Any:
    return np.where(rows, np.nan, holds) if rows.any() else holds


def _is_date(side: Any) -> bool:
    return isinstance(side, np.ndarray) and side.dtype.kind == "M"


def _as_date(side: Any, zone: str | None) -> Any:
    return side if _is_date(side) else dates.moment(side if isinstance(side, str) else "", zone)


def _is_text(side: Any) -> bool:
    return any(isinstance(level, str) for level in getattr(side, "levels", [side]))


def _common_codes(sides: Sequence[Factor | str]) -> list[Any]:
    """One integer for each text, since NumPy would pad every text to the length of the longest."""
    known: dict[object, int] = {}

    def coded(side: Factor | str) -> Any:
        levels, codes = (side.levels, side.codes) if isinstance(side, Factor) else ([side], 0)
        return np.array([known.setdefault(level, len(known)) for level in levels])[codes]

    return list(map(coded, sides))
