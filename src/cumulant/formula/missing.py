"""Which rows need a column's value, where the formula itself deals with missing ones."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from cumulant.data.table import Table
from cumulant.formula.evaluate import TESTS, Evaluator
from cumulant.formula.functions import ELEMENTWISE
from cumulant.formula.syntax import Atom

# For some columns, a mask of the rows that need a value there. All rows need one in the others.
Needs: TypeAlias = Callable[[Table], Mapping[str, Any]]

_SIGNS = (*TESTS, "fill(", "missing=")  # the text by which a formula deals with missing values


def needs(evaluator: Evaluator, atoms: Sequence[Atom], others: Iterable[str]) -> Needs | None:
    """None, unless the formula deals with missing values. Every row needs the columns `others`.

    For example, in `where(isnan(x), z, x)` no row needs x, and only the rows without x need z.
    """
    if not any(sign in atom.name for atom in atoms for sign in _SIGNS):
        return None
    always = dict.fromkeys(others, True)

    def uses(node: ast.expr, rows: Any, table: Table) -> Iterator[tuple[str, Any]]:
        function = evaluator.builtin(node)
        if (name := evaluator.column(node)) is not None:
            yield name, rows
        elif evaluator.fills(node):
            yield from ((name, False) for name in evaluator.columns(node))
        else:
            parts = evaluator.children(node)
            is_by_row = not isinstance(node, ast.Call) or function in ("I", *ELEMENTWISE)
            wanted = [rows if is_by_row else True] * len(parts)
            if function == "where" and len(parts) == 3 and evaluator.tests_for_missing(parts[0]):
                chosen = evaluator.value(parts[0], table)
                wanted[1:] = rows & chosen, rows & ~chosen
            for part, where in zip(parts, wanted, strict=True):
                yield from uses(part, where, table)

    def for_table(table: Table) -> Mapping[str, Any]:
        masks: dict[str, Any] = dict(always)
        for name, rows in (use for atom in atoms for use in uses(atom.node, True, table)):
            masks[name] = np.logical_or(masks.get(name, False), rows)
        return masks

    return for_table
