"""The value of an expression on a table of rows that have all the values which it needs."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np

from cumulant.data.table import (
    EXACT,
    Factor,
    Table,
    as_factor,
    as_level,
    days,
    is_missing,
    require_exact,
)
from cumulant.data.text import not_numbers
from cumulant.formula import contrasts, factors, syntax
from cumulant.formula.conditions import LOGIC, compare, join
from cumulant.formula.functions import ELEMENTWISE, from_user
from cumulant.formula.syntax import ARITHMETIC, OWN_FUNCTION, Atom, arguments, dotted, literal
from cumulant.formula.transforms import TRANSFORMS, Columns
from cumulant.support.errors import DataError, DataWarning, FormulaError, listing, unknown, warn
from cumulant.support.hints import advice_on_name
from cumulant.support.types import Array, Json

Functions: TypeAlias = Mapping[str, Callable[..., Any]]

LEARNT = ("lump", *TRANSFORMS)  # the functions that have a state
OF_LEVELS = ("C", "group", "lump")  # their column's values are names, whatever they look like
TESTS = ("isnan", "isfinite")  # for missing values
OF_ONE_COLUMN = ("cut", *OF_LEVELS, *TRANSFORMS)  # their other arguments are settings
_SPECIAL = ("I", "Q", "offset", "interaction", *OF_ONE_COLUMN)


@dataclass(frozen=True)
class Evaluator:
    """Knows which parts of an expression are columns, and computes its value on a table.

    `states` holds what each transform has learnt, under the text of its call.

    A model from a file of version 1 was fitted `as_numpy` computes, and must go on so. There NaN
    leaves no condition undecided, numbers are compared, banded and taken as levels exactly as they
    are held, and isnan() does not keep a row whose value is missing.
    """

    functions: Functions
    states: dict[str, Json] = field(default_factory=dict)
    zones: dict[str, str] = field(default_factory=dict)  # of the fit's columns of dates
    as_numpy: bool = False

    def state(self, call: ast.expr) -> Json:
        return self.states[ast.unparse(call)]

    def nodes(self, node: ast.expr) -> Iterator[ast.expr]:
        """The nodes that stand for data, inner ones first."""
        for child in self.children(node):
            yield from self.nodes(child)
        yield node

    def calls(self, atoms: Iterable[Atom]) -> list[tuple[str | None, ast.Call]]:
        """The calls in the atoms, inner ones first, each with its `builtin` name."""
        nodes = (node for atom in atoms if not atom.is_column for node in self.nodes(atom.node))
        return [(self.builtin(node), node) for node in nodes if isinstance(node, ast.Call)]

    def columns(self, node: ast.expr) -> list[str]:
        """The columns that an expression reads. An unknown function is refused here."""
        if isinstance(node, ast.Name):
            return [dotted(node)]
        return [name for inner in self.nodes(node) if (name := self.column(inner)) is not None]

    def read_by(self, atoms: Iterable[Atom]) -> list[str]:
        return list(dict.fromkeys(name for atom in atoms for name in self.columns(atom.node)))

    def fills(self, node: ast.expr) -> bool:
        """Whether it has a value of its own where its columns are missing."""
        name = self.builtin(node)
        if name == "C" and isinstance(node, ast.Call):
            return any(item.arg == "missing" for item in node.keywords)
        return name == "fill" or self.tests_for_missing(node)

    def tests_for_missing(self, node: ast.expr) -> bool:
        """Whether it only asks if columns have values, perhaps joined by `and`, `or` and `not`."""
        parts = self.children(node)
        if self.builtin(node) in TESTS:
            return len(parts) == 1 and self.column(parts[0]) is not None and not self.as_numpy
        is_logic = isinstance(getattr(node, "op", None), LOGIC)
        return is_logic and all(map(self.tests_for_missing, parts))

    def needed(self, node: ast.expr) -> list[str]:
        """The columns without which an expression never has a value."""
        if (name := self.column(node)) is not None:
            return [name]
        parts = self.children(node)
        chooses = self.builtin(node) == "where" and parts and self.tests_for_missing(parts[0])
        return [] if self.fills(node) or chooses else [x for own in parts for x in self.needed(own)]

    def lacks(self, node: ast.expr, table: Table) -> Array:
        """A mask of the rows in which a `needed` column is missing."""
        masks = (is_missing(table.columns[name]) for name in self.needed(node))
        return reduce(np.logical_or, masks, np.zeros(len(table), dtype=bool))

    def validate(self, atoms: Iterable[Atom]) -> None:
        """Raise unless each function is known and each saved state can be applied."""
        for name, call in self.calls(atoms):
            if name == "lump":
                state = self.state(call)
                if not (isinstance(state["kept"], list) and isinstance(state["other"], str)):
                    raise ValueError("the levels of lump() are not a list")
            if name in TRANSFORMS:
                state = self.state(call)
                low, high = map(float, state.get("bounds", (0, 0)))
                with np.errstate(all="ignore"):
                    TRANSFORMS[name].apply(np.array([low, high]), state)

    def builtin(self, node: ast.expr) -> str | None:
        """The name of the function that the node calls, unless it is the user's."""
        if isinstance(node, ast.Call) and dotted(node.func) not in self.functions:
            return syntax.function_name(node)
        return None

    def column(self, node: ast.expr) -> str | None:
        """The name of the column that the node is, if it is one."""
        if isinstance(node, (ast.Name, ast.Attribute)) and syntax.named_constant(node) is None:
            return dotted(node)
        match node:
            case ast.Call(_, [ast.Constant(str(name))]) if self.builtin(node) == "Q":
                return name
        return None

    def children(self, node: ast.expr) -> list[ast.expr]:
        """The nodes just inside this one that stand for data, and not for settings."""
        if isinstance(node, (ast.Name, ast.Attribute)):
            return []
        if not isinstance(node, ast.Call):
            return [item for item in ast.iter_child_nodes(node) if isinstance(item, ast.expr)]
        name = self.builtin(node)
        if name is not None and name not in ELEMENTWISE and name not in _SPECIAL:
            if advice := advice_on_name("function in a formula", name):
                raise FormulaError(f"There is no function {name!r}. {advice}")
            usual = [*self.functions, *_SPECIAL, "log", "exp", "sqrt", "abs"]
            problem = unknown("function", name, [*usual, *ELEMENTWISE], most=len(usual))
            raise FormulaError(f"{problem} {OWN_FUNCTION}")
        if name in _SPECIAL and not node.args:
            hint = " To compare, write ==." * (name == "I")
            raise FormulaError(f"{ast.unparse(node)} needs a column as its first argument.{hint}")
        if name in OF_ONE_COLUMN:
            return node.args[:1]
        return [*node.args, *(item.value for item in node.keywords)]

    def value(self, node: ast.expr, table: Table) -> Any:
        """An array, a Factor, Columns, or a constant."""
        if (name := self.column(node)) is not None:
            return table.columns[name]
        with blaming(node):
            match node:
                case ast.Call():
                    return self._call(node, table)
                case ast.BinOp(op=op) | ast.UnaryOp(op=op) | ast.BoolOp(op=op):
                    return self._operate(op, self.children(node), table)
                case ast.Compare(left, ops, others):
                    zone = next(filter(None, map(self.zones.get, self.columns(node))), None)
                    sides = pairwise(self.value(item, table) for item in [left, *others])
                    steps = zip(ops, sides, strict=True)
                    holds = [compare(op, *pair, zone, self.as_numpy) for op, pair in steps]
                    return join(ast.And(), holds) if len(holds) > 1 else holds[0]
            return literal(node)

    def number(self, node: ast.expr, table: Table) -> Any:
        """One column of float64, or one such number."""
        return as_number(self.value(node, table), node, table)

    def _operate(self, op: ast.AST, operands: list[ast.expr], table: Table) -> Any:
        values = [self.number(operand, table) for operand in operands]
        if isinstance(op, LOGIC):
            return join(op, [x != 0 for x in values] if self.as_numpy else values)
        needs_digits = isinstance(op, (ast.Mod, ast.FloorDiv)) and not self.as_numpy
        if needs_digits and (np.abs(values[0]) >= EXACT).any():
            raise ValueError("its numbers have more digits than arithmetic keeps. Compute it first")
        return ARITHMETIC[type(op)](*values)

    def _call(self, call: ast.Call, table: Table) -> Any:
        def apply(function: Callable[..., Any], evaluate: Callable[[ast.expr, Table], Any]) -> Any:
            args = [evaluate(item, table) for item in call.args]
            return function(*args, **{str(k.arg): evaluate(k.value, table) for k in call.keywords})

        name = self.builtin(call)
        if name is None:
            return from_user(apply(self.functions[dotted(call.func)], self._for_user), len(table))
        if self.tests_for_missing(call) and call.args:
            column = self.value(call.args[0], table)
            if isinstance(column, Factor):
                return is_missing(column) == (name == "isnan")
        if name == "where" and self.as_numpy:
            return apply(lambda condition, x, y: np.where(condition, x, y), self.number)
        if name in ELEMENTWISE:
            return apply(ELEMENTWISE[name], self.number)
        inside = call.args[0]
        if name == "fill":
            return self._filled(call, table)
        if name in TRANSFORMS:
            x, state = self.finite(inside, table), self.state(call)
            _warn_beyond_knots(x, state, call)
            return TRANSFORMS[name].apply(x, state)
        if name == "cut":
            args, keywords = arguments(call, skip=1)
            x, cut = self.finite(inside, table), factors.bands if self.as_numpy else factors.cut
            return _require_placed(cut(x, *args, **keywords), x.__getitem__, call, table)
        if name == "C":
            return self._declared(call, table)
        if name == "group":
            args, keywords = arguments(call, skip=1)
            return factors.group(self._as_factor(inside, table), *args, **keywords)
        if name == "lump":
            return factors.apply_lump(self._as_factor(inside, table), self.state(call))
        if name == "interaction":
            return factors.interaction(self._as_factor(item, table) for item in call.args)
        if len(call.args) != 1 or call.keywords or name == "Q":
            raise ValueError("it takes one argument")
        return self.value(inside, table)  # of I() or offset()

    def _filled(self, call: ast.Call, table: Table) -> Array:
        x = np.full(len(table), float(self.state(call)["value"]))
        is_present = ~self.lacks(inside := call.args[0], table)
        x[is_present] = self.finite(inside, present := table.take(is_present))
        require_finite(x[is_present], inside, present)
        return x

    def _as_factor(self, node: ast.expr, table: Table) -> Factor:
        """An expression's distinct values as levels."""
        value = self.value(node, table)
        if not (isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.ndim == 1)):
            raise ValueError("it takes a single column")
        if not isinstance(value, Factor) and value.dtype.kind == "f":
            require_finite(value, node, table)
            if not self.as_numpy:
                require_exact(shown(node), value)
        return as_factor(value)

    def _declared(self, call: ast.Call, table: Table) -> Factor:
        """The value of C(), with any level for missing values, and in any order that it lists."""
        inside, settings = call.args[0], contrasts.settings(call)
        extra = [as_level(literal(settings["missing"]))] if "missing" in settings else []
        if extra:
            lacks = self.lacks(inside, table)
            factor = factors.with_level(self._as_factor(inside, table.take(~lacks)), lacks, *extra)
        else:
            factor = self._as_factor(inside, table)
        if "levels" not in settings:
            return factor
        levels = [as_level(level) for level in literal(settings["levels"])]
        levels += [level for level in extra if level not in levels]
        if len(set(map(str, levels))) < len(levels):
            raise ValueError("a level is listed twice")
        ordered = Factor(factors.recode(factor, list(map(str, levels))), levels, declared=True)
        return _require_placed(ordered, lambda row: factor.levels[factor.codes[row]], call, table)

    def finite(self, node: ast.expr, table: Table) -> Array:
        """One column of finite numbers."""
        values: Array = self.number(node, table)
        if self.column(node) is None:  # the columns themselves were checked as they were read
            values = np.broadcast_to(values, len(table))
            require_finite(values, node, table)
        return values

    def _for_user(self, node: ast.expr, table: Table) -> Any:
        """An argument of the user's function, which gets plain arrays."""
        value = self.value(node, table)
        if isinstance(value, Factor):
            return np.array(value.levels, dtype=bool if value.is_boolean else object)[value.codes]
        if isinstance(value, Columns):
            return value.values.T
        return np.array(as_number(value, node, table)) if isinstance(value, np.ndarray) else value


@contextmanager
def blaming(node: ast.expr) -> Iterator[None]:
    """Report a bad argument as a fault of this part of the formula."""
    try:
        yield
    except (DataError, FormulaError):
        raise
    except (TypeError, ValueError, IndexError, OverflowError) as error:
        reason = re.sub(r"^\S+\(\) ", "it ", str(error))
        raise FormulaError(f"Cannot compute {shown(node)}: {reason}.") from error


def shown(node: ast.expr) -> str:
    return repr(dotted(node)) if isinstance(node, ast.Name) else ast.unparse(node)


def as_number(value: Any, node: ast.expr, table: Table) -> Any:
    if isinstance(value, Factor):
        if not any(isinstance(level, str) for level in value.levels):
            return np.array([*value.levels, np.nan], dtype=float)[value.codes]
        raise not_numbers(shown(node), value, table)
    if isinstance(value, Columns):
        raise FormulaError(f"{shown(node)} gives several columns, where one is needed.")
    if value is None or isinstance(value, (str, list, dict)):
        raise FormulaError(f"{shown(node)} stands where a number or a column is needed.")
    array = np.ma.filled(value.astype(float), np.nan) if np.ma.isMA(value) else np.asarray(value)
    return days(array) if array.dtype.kind == "M" else array.astype(float, copy=False)


def require_finite(values: Array, node: ast.expr, table: Table) -> None:
    if not np.isfinite(values.sum()) and not (finite := np.isfinite(values)).all():
        is_wrong = np.asarray(~np.atleast_2d(finite).all(axis=0))
        row = int(np.argmax(is_wrong))
        names = [dotted(name) for name in ast.walk(node) if isinstance(name, ast.Name)]
        columns = {name: table.columns.get(name) for name in names}
        where = listing(f"{n} is {c[row]}" for n, c in columns.items() if isinstance(c, np.ndarray))
        raise table.fault(
            is_wrong,
            f"{shown(node)} is not a finite number in {table.row(row)}"
            f"{where and ', where '}{where}. Change the term, or leave such rows out.",
        )


def _warn_beyond_knots(x: Array, state: Json, call: ast.Call) -> None:
    low, high = state.get("bounds", (-np.inf, np.inf))
    if len(x) and (x.min() < low or x.max() > high):
        warn(DataWarning(
            f"Some values lie outside the knots of {ast.unparse(call)}, which span {low:g} "
            f"to {high:g}. The spline goes on there as a straight line."
        ))  # fmt: skip


def _require_placed(
    coded: Factor, value_in: Callable[[int], Any], call: ast.Call, table: Table
) -> Factor:
    """Refuse a row that is in none of the bands or levels that the call lists."""
    if (coded.codes < 0).any():
        row = int(np.argmin(coded.codes))
        value = as_level(value_in(row))
        raise table.fault(
            coded.codes < 0,
            f"{shown(call)} has no place for the value {value!r} in {table.row(row)}. Extend its "
            "list, or leave such rows out.",
        )
    return coded
