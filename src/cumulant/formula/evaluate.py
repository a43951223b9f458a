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
from unicodedata import normalize

import numpy as np

from cumulant.data import dates
from cumulant.data.columns import to_column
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
from cumulant.formula.syntax import ARITHMETIC, OWN_FUNCTION, Atom, arguments, dotted, literal
from cumulant.formula.transforms import TRANSFORMS, Columns, numbered
from cumulant.support.errors import (
    DataError,
    DataWarning,
    FormulaError,
    counted,
    listing,
    unknown,
    warn,
)
from cumulant.support.hints import advice_on_name
from cumulant.support.types import Array, Json

Functions: TypeAlias = Mapping[str, Callable[..., Any]]

_LOGIC: dict[type, Any] = {
    **dict.fromkeys([ast.BitAnd, ast.And], np.logical_and),
    **dict.fromkeys([ast.BitOr, ast.Or], np.logical_or),
    **dict.fromkeys([ast.Invert, ast.Not], np.logical_not),
}
_COMPARISONS: dict[type, Any] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


def _ufunc(function: Any) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        if keywords or len(args) != function.nin:  # more would be taken as the result's place
            hint = ". For another base, write log2(x) or log10(x)" * (function is np.log)
            raise ValueError(f"it takes {counted(function.nin, 'argument')} and no settings{hint}")
        return function(*args)

    return call


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{
        name: _ufunc(function)
        for name, function in vars(np).items()
        if isinstance(function, np.ufunc) and function.nout == 1 and not function.signature
    },
    "exp10": lambda x: 10.0**x,
    "round": lambda x, decimals=0: np.round(x, int(decimals)),
    "clip": lambda x, a_min, a_max: np.clip(x, a_min, a_max),
    "where": lambda condition, x, y: np.where(condition, x, y),
    "sinc": lambda x: np.sinc(x),
}
LEARNT = ("lump", *TRANSFORMS)
OF_LEVELS = ("C", "group", "lump")  # their column's values are names, whatever they look like
TESTS = ("isnan", "isfinite")
_OF_ONE_COLUMN = ("cut", *OF_LEVELS, *TRANSFORMS)  # their other arguments are settings
_SPECIAL = ("I", "Q", "offset", "interaction", *_OF_ONE_COLUMN)


@dataclass(frozen=True)
class Evaluator:
    """`states` holds what each transform has learnt, under the text of its call."""

    functions: Functions
    states: dict[str, Json] = field(default_factory=dict)
    zones: dict[str, str] = field(default_factory=dict)  # of the fit's columns of dates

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
        if name == "C":
            return any(item.arg == "missing" for item in node.keywords)  # type: ignore[attr-defined]
        return name == "fill" or self.tests_for_missing(node)

    def tests_for_missing(self, node: ast.expr) -> bool:
        """Whether it only asks if columns have values, perhaps joined by `and`, `or` and `not`."""
        parts = self.children(node)
        if self.builtin(node) in TESTS:
            return len(parts) == 1 and self.column(parts[0]) is not None
        is_logic = type(getattr(node, "op", None)) in _LOGIC
        return is_logic and all(map(self.tests_for_missing, parts))

    def needed(self, node: ast.expr) -> list[str]:
        """The columns without which an expression never has a value."""
        if (name := self.column(node)) is not None:
            return [name]
        parts = self.children(node)
        chooses = self.builtin(node) == "where" and parts and self.tests_for_missing(parts[0])
        return [] if self.fills(node) or chooses else [x for own in parts for x in self.needed(own)]

    def lacks(self, node: ast.expr, table: Table) -> Array:
        """A mask of the rows in which one of those is missing."""
        masks = (is_missing(table.columns[name]) for name in self.needed(node))
        return reduce(np.logical_or, masks, np.zeros(len(table), dtype=bool))

    def validate(self, atoms: Iterable[Atom]) -> None:
        """Raise unless each function is known and each saved state can be applied."""
        for name, call in self.calls(atoms):
            if name == "lump":
                state = self.states[ast.unparse(call)]
                if not (isinstance(state["kept"], list) and isinstance(state["other"], str)):
                    raise ValueError("the levels of lump() are not a list")
            if name in TRANSFORMS:
                state = self.states[ast.unparse(call)]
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
        if name in _OF_ONE_COLUMN:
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
                case ast.BinOp(left, op, right):
                    return self._operate(op, [left, right], table)
                case ast.UnaryOp(op, operand):
                    return self._operate(op, [operand], table)
                case ast.BoolOp(op, operands):
                    return reduce(_LOGIC[type(op)], [self.number(item, table) for item in operands])
                case ast.Compare(left, ops, others):
                    zone = next(filter(None, map(self.zones.get, self.columns(node))), None)
                    sides = pairwise(self.value(item, table) for item in [left, *others])
                    holds = [_compare(op, *pair, zone) for op, pair in zip(ops, sides, strict=True)]
                    return reduce(np.logical_and, holds)
            return literal(node)

    def number(self, node: ast.expr, table: Table) -> Any:
        """One column of float64, or one such number."""
        return as_number(self.value(node, table), node, table)

    def _operate(self, op: ast.AST, operands: list[ast.expr], table: Table) -> Any:
        function = ARITHMETIC.get(type(op)) or _LOGIC[type(op)]
        values = [self.number(operand, table) for operand in operands]
        if isinstance(op, (ast.Mod, ast.FloorDiv)) and (np.abs(values[0]) >= EXACT).any():
            raise ValueError("its numbers have more digits than arithmetic keeps. Compute it first")
        return function(*values)

    def _call(self, call: ast.Call, table: Table) -> Any:
        name = self.builtin(call)
        if name is None or name in ELEMENTWISE:
            function = self.functions[dotted(call.func)] if name is None else ELEMENTWISE[name]
            evaluate = self._for_user if name is None else self.number
            args = [evaluate(item, table) for item in call.args]
            keywords = {str(item.arg): evaluate(item.value, table) for item in call.keywords}
            result = function(*args, **keywords)
            return _from_user(result, len(table)) if name is None else result
        if name == "fill":
            x = np.full(len(table), float(self.states[ast.unparse(call)]["value"]))
            has = ~self.lacks(call.args[0], table)
            x[has] = self.finite(call.args[0], rows := table.take(has))
            require_finite(x[has], call.args[0], rows)
            return x
        if name in TRANSFORMS:
            x, state = self.finite(call.args[0], table), self.states[ast.unparse(call)]
            low, high = state.get("bounds", (-np.inf, np.inf))
            if len(x) and (x.min() < low or x.max() > high):
                warn(DataWarning(
                    f"Some values lie outside the knots of {ast.unparse(call)}, which span {low:g} "
                    f"to {high:g}. The spline goes on there as a straight line."
                ))  # fmt: skip
            return TRANSFORMS[name].apply(x, state)
        if name == "cut":
            args, keywords = arguments(call, skip=1)
            x = self.finite(call.args[0], table)
            return _require_placed(factors.cut(x, *args, **keywords), x.__getitem__, call, table)
        if name == "C":
            return self._factor(call, table)
        if name == "group":
            args, keywords = arguments(call, skip=1)
            return factors.group(self._column(call.args[0], table), *args, **keywords)
        if name == "lump":
            state = self.states[ast.unparse(call)]
            codes = recode(self._column(call.args[0], table), list(map(str, state["kept"])))
            levels = [*state["kept"], state["other"]]
            return Factor(np.where(codes < 0, len(levels) - 1, codes), levels, declared=True)
        if name == "interaction":
            return reduce(_crossed, (_escaped(self._column(item, table)) for item in call.args))
        if len(call.args) != 1 or call.keywords or name == "Q":
            raise ValueError("it takes one argument")
        return self.value(call.args[0], table)

    def _column(self, node: ast.expr, table: Table) -> Factor:
        """An expression's distinct values as levels."""
        value = self.value(node, table)
        if not (isinstance(value, Factor) or (isinstance(value, np.ndarray) and value.ndim == 1)):
            raise ValueError("it takes a single column")
        if not isinstance(value, Factor) and value.dtype.kind == "f":
            require_finite(value, node, table)
            require_exact(shown(node), value)
        return as_factor(value)

    def _factor(self, call: ast.Call, table: Table) -> Factor:
        inside, settings = call.args[0], contrasts.settings(call)
        extra = [as_level(literal(settings["missing"]))] if "missing" in settings else []
        if extra:
            lacks = self.lacks(inside, table)
            factor = factors.with_level(self._column(inside, table.take(~lacks)), lacks, *extra)
        else:
            factor = self._column(inside, table)
        if "levels" not in settings:
            return factor
        levels = [as_level(level) for level in literal(settings["levels"])]
        levels += [level for level in extra if level not in levels]
        if len(set(map(str, levels))) < len(levels):
            raise ValueError("a level is listed twice")
        ordered = Factor(recode(factor, list(map(str, levels))), levels, declared=True)
        return _require_placed(ordered, lambda row: factor.levels[factor.codes[row]], call, table)

    def finite(self, node: ast.expr, table: Table) -> Array:
        """One column of finite numbers."""
        values: Array = self.number(node, table)
        if self.column(node) is None:  # the columns themselves were checked as they were read
            values = np.broadcast_to(values, len(table))
            require_finite(values, node, table)
        return values

    def _for_user(self, node: ast.expr, table: Table) -> Any:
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


def recode(factor: Factor, labels: list[str]) -> Array:
    """Each row's place among the labels, or -1."""
    return places(factor, labels)[factor.codes]


def places(factor: Factor, labels: list[str]) -> Array:
    """Each level's place among the labels, or -1."""
    known = {label: place for place, label in enumerate(labels)}
    codes = np.array([known.get(str(level), -1) for level in factor.levels], dtype=np.int32)
    unmatched = np.flatnonzero(codes < 0).tolist()
    # Unicode can store an accent as part of its letter or after it, and both mean the same level.
    if accented := [j for j in unmatched if not str(factor.levels[j]).isascii()]:
        known = {normalize("NFC", label): place for label, place in known.items()} | known
        codes[accented] = [known.get(normalize("NFC", str(factor.levels[j])), -1) for j in accented]
    return codes


def _escaped(factor: Factor) -> Factor:
    """With names that cannot be mistaken for one another when colons join them."""
    return Factor(factor.codes, [re.sub(r"[:\\]", r"\\\g<0>", str(x)) for x in factor.levels])


def _crossed(first: Factor, second: Factor) -> Factor:
    """The pairs of levels that occur."""
    pairs = as_factor(first.codes.astype(np.int64) * len(second.levels) + second.codes)
    places = (divmod(int(code), len(second.levels)) for code in pairs.levels)
    return Factor(pairs.codes, [f"{first.levels[i]}:{second.levels[j]}" for i, j in places])


def _require_placed(
    coded: Factor, value_in: Callable[[int], Any], call: ast.Call, table: Table
) -> Factor:
    if (coded.codes < 0).any():
        row = int(np.argmin(coded.codes))
        value = as_level(value_in(row))
        raise table.fault(
            coded.codes < 0,
            f"{shown(call)} has no place for the value {value!r} in {table.row(row)}. Extend its "
            "list, or leave such rows out.",
        )
    return coded


def _compare(op: ast.cmpop, left: Any, right: Any, zone: str | None) -> Any:
    if isinstance(op, (ast.In, ast.NotIn)):
        if not isinstance(right, list) or not right:
            raise ValueError("`in` needs a list of values, such as ['a', 'b']")
        is_listed = reduce(np.logical_or, [_compare(ast.Eq(), left, item, zone) for item in right])
        return is_listed if isinstance(op, ast.In) else ~is_listed
    sides = [factors.snap_to_edges(left, [right]), factors.snap_to_edges(right, [left])]
    if any(isinstance(side, (list, dict, Columns)) or side is None for side in sides):
        raise ValueError("each side must be one column or one value; for a list, use `in`")
    if any(isinstance(side, np.ndarray) and side.dtype.kind == "M" for side in sides):
        sides = [_as_date(side, zone) for side in sides]
    elif any(isinstance(side, (Factor, str)) for side in sides):
        words = [getattr(side, "levels", [side]) for side in sides]
        is_text, other_is_text = (any(isinstance(x, str) for x in own) for own in words)
        if is_text != other_is_text:
            raise ValueError("it compares text with a number")
        if is_text and not isinstance(op, (ast.Eq, ast.NotEq)):
            raise ValueError("text is compared only with ==, != and in")
        if is_text:  # compare codes, since NumPy would pad every text to the length of the longest
            known: dict[object, int] = {}
            coded = [np.array([known.setdefault(x, len(known)) for x in own]) for own in words]
            sides = [own[getattr(side, "codes", 0)] for own, side in zip(coded, sides, strict=True)]
        sides = [np.array(s.levels)[s.codes] if isinstance(s, Factor) else s for s in sides]
    return np.asarray(_COMPARISONS[type(op)](*sides))


def _as_date(side: Any, zone: str | None) -> Any:
    is_date = isinstance(side, np.ndarray) and side.dtype.kind == "M"
    return side if is_date else dates.moment(side if isinstance(side, str) else "", zone)


def _from_user(result: Any, n: int) -> Any:
    if hasattr(result, "keys") and getattr(result, "ndim", 2) == 2:
        labels = list(result.keys())
        columns = np.array([result[label] for label in labels], dtype=float)
        value: Any = Columns(columns, list(map(str, labels)))
    elif np.ndim(result) == 2:
        value = numbered(np.asarray(result, dtype=float).T, first=0)
    else:
        value = to_column("The function's result", result)
    if (value.values.shape[1] if isinstance(value, Columns) else len(value)) != n:
        raise ValueError("the function must give a value, or a row of values, for each row of data")
    if isinstance(value, Factor) and (value.codes < 0).any():
        raise ValueError("the function gave a missing value")
    return value
