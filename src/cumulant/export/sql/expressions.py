"""A formula's numbers, conditions and levels in SQL. Each is NULL where it has no value."""

from __future__ import annotations

import ast
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np

from cumulant.data.table import as_level, in_single
from cumulant.export.sql.nodes import (
    Sql,
    all_of,
    any_of,
    call,
    case,
    exp,
    joined,
    level,
    negated,
    number,
)
from cumulant.formula import contrasts, factors
from cumulant.formula.evaluate import TESTS, shown
from cumulant.formula.syntax import Atom, arguments, literal
from cumulant.model.by_formula import FormulaModel
from cumulant.support.types import Level

_OPERATORS = {ast.Add: exp.Add, ast.Sub: exp.Sub, ast.Mult: exp.Mul}
_COMPARISONS = {
    ast.Eq: exp.EQ, ast.NotEq: exp.NEQ, ast.Lt: exp.LT, ast.LtE: exp.LTE, ast.Gt: exp.GT,
    ast.GtE: exp.GTE,
}  # fmt: skip
_PLAIN = {"exp": "EXP", "abs": "ABS", "absolute": "ABS", "floor": "FLOOR", "ceil": "CEIL"}
_PLAIN |= {"sin": "SIN", "cos": "COS", "tan": "TAN", "arctan": "ATAN", "sign": "SIGN"}
_BASES = {"log": math.e, "log2": 2, "log10": 10, "log1p": math.e}
_HOLD_NAN = ("duckdb", "postgres")


def refuse(what: str, remedy: str = "Compute it as a column, and fit with that.") -> NoReturn:
    raise ValueError(f"{what} cannot be written in SQL. {remedy}")


class Expressions:
    def __init__(self, model: FormulaModel, dialect: str) -> None:
        self.model, self.evaluator, self.dialect = model, model.encoder.evaluator, dialect

    def column(self, name: str) -> Sql:
        if self.model.kinds.get(name) == "date":
            refuse(f"The date {name!r}", "Fit with a column of days in its place.")
        identifier = exp.to_identifier(name, quoted=True)
        # SQLite silently reads a name in double quotes as text if no such column exists.
        return (
            exp.Var(this=identifier.sql("mysql"))
            if self.dialect == "sqlite"
            else exp.column(identifier)
        )

    def numbers(self, name: str) -> Sql:
        x = exp.cast(self.column(name), "double")
        nan = exp.cast(exp.Literal.string("NaN"), "double")
        return exp.Nullif(this=x, expression=nan) if self.dialect in _HOLD_NAN else x

    def is_missing(self, name: str) -> Sql:
        is_number = name not in self.model.kinds and name not in self._flag_columns()
        return joined(exp.Is, self.numbers(name) if is_number else self.column(name), exp.Null())

    def _flag_columns(self) -> set[str]:
        """The columns that may hold true and false, which not every database makes numbers of."""
        own = self.model.encoder.variables.items()
        flags = (
            a
            for a, v in own
            if not v.is_comparison and any(isinstance(x, bool) for x in v.levels or ())
        )
        return set(self.model.columns(flags))

    def lacks(self, node: ast.expr) -> Sql:
        return any_of(map(self.is_missing, dict.fromkeys(self.evaluator.needed(node))))

    def number(self, node: ast.expr) -> Sql:
        if (name := self.evaluator.column(node)) is not None:
            return self.numbers(name)
        if (value := self._constant(node)) is not None:
            return number(value) if math.isfinite(value) else refuse(shown(node))
        if self._is_condition(node):
            holds = self.condition(node)
            return case([(holds, number(1)), (negated(holds.copy()), number(0))])
        match node:
            case ast.UnaryOp(op, operand):
                return joined(exp.Mul, -1 if isinstance(op, ast.USub) else 1, self.number(operand))
            case ast.BinOp(left, op, right):
                return self._arithmetic(op, self.number(left), self.number(right), right)
        assert isinstance(node, ast.Call)
        return self._called(node)

    def _constant(self, node: ast.expr) -> Any:
        """The value of plain arithmetic on numbers, or None if it has a column or a function."""
        has_call = any(isinstance(inner, ast.Call) for inner in ast.walk(node))
        return None if has_call or self.evaluator.columns(node) else literal(node)

    def _arithmetic(self, op: ast.operator, x: Sql, y: Sql, right: ast.expr) -> Sql:
        if type(op) in _OPERATORS:
            return joined(_OPERATORS[type(op)], x, y)
        if isinstance(op, ast.Pow):
            power = self._constant(right)
            if power is not None and power >= 0 and power % 1 == 0:
                return call("POWER", x, y)
            is_whole = joined(exp.EQ, y, call("FLOOR", y))
            is_real = any_of([
                joined(exp.GT, x, 0),
                all_of([joined(exp.LT, x, 0), is_whole]),
                all_of([joined(exp.EQ, x, 0), joined(exp.GTE, y, 0)]),
            ])  # fmt: skip
            return case([(is_real, call("POWER", x, y))])
        ratio = divided(x, exp.Nullif(this=y.copy(), expression=number(0)))
        if isinstance(op, ast.Div):
            return ratio
        whole = call("FLOOR", ratio)
        return (
            whole if isinstance(op, ast.FloorDiv) else joined(exp.Sub, x, joined(exp.Mul, y, whole))
        )

    def _called(self, node: ast.Call) -> Sql:
        name, state = self.evaluator.builtin(node), self.evaluator.states.get(ast.unparse(node))
        if name is None or (state is None and node.keywords):
            refuse(f"The function in {shown(node)}")
        if name == "where":
            holds = self.condition(node.args[0])
            return case(
                zip([holds, negated(holds.copy())], map(self.number, node.args[1:]), strict=True)
            )
        x = self.number(node.args[0])
        if name in ("I", "offset"):
            return x
        if name in _PLAIN:
            return call(_PLAIN[name], x)
        if name in _BASES:
            x = joined(exp.Add, x, 1) if name == "log1p" else x
            log = case([(joined(exp.GT, x, 0), call("LN", x))])
            return log if _BASES[name] == math.e else divided(log, math.log(_BASES[name]))
        if name == "sqrt":
            return case([(joined(exp.GTE, x, 0), call("SQRT", x))])
        if name == "square":
            return call("POWER", x, 2)
        if name in ("minimum", "maximum", "clip"):
            ways = {"minimum": [True], "maximum": [False], "clip": [False, True]}[name]
            for is_least, y in zip(ways, map(self.number, node.args[1:]), strict=True):
                low, high = (x, y) if is_least else (y, x)
                x = case([(joined(exp.LTE, x, y), low.copy()), (joined(exp.GT, x, y), high.copy())])
            return x
        if name == "fill" and state:
            return case([(self.lacks(node.args[0]), number(state["value"]))], x)
        if name in ("center", "scale") and state:
            return divided(joined(exp.Sub, x, state["centre"]), state["scale"])
        refuse(f"The function {name}() in {shown(node)}")

    def _is_condition(self, node: ast.expr) -> bool:
        logic = ast.And | ast.Or | ast.Not | ast.BitAnd | ast.BitOr | ast.Invert
        is_logic = isinstance(getattr(node, "op", None), logic)
        return is_logic or isinstance(node, ast.Compare) or self.evaluator.builtin(node) in TESTS

    def condition(self, node: ast.expr) -> Sql:
        name, parts = self.evaluator.builtin(node), self.evaluator.children(node)
        if name == "I":
            return self.condition(parts[0])
        if not self._is_condition(node):
            return joined(exp.NEQ, self.number(node), 0)
        if name in TESTS:
            lacks = self.lacks(parts[0]) if self.evaluator.fills(node) else refuse(shown(node))
            return lacks if name == "isnan" else negated(lacks)
        self._require_current(node)
        if isinstance(node, ast.Compare):
            steps = zip(node.ops, pairwise([node.left, *node.comparators]), strict=True)
            return all_of(self._compared(op, *pair) for op, pair in steps)
        conditions = list(map(self.condition, parts))
        if isinstance(node, ast.UnaryOp):
            return negated(conditions[0])
        return (all_of if isinstance(node.op, ast.And | ast.BitAnd) else any_of)(conditions)  # type: ignore[attr-defined]

    def _require_current(self, node: ast.expr) -> None:
        if self.evaluator.as_numpy:
            remedy = "This model's file has version 1, whose rules for it differ. Fit it again."
            refuse(shown(node), remedy)

    def _compared(self, op: ast.cmpop, left: ast.expr, right: ast.expr) -> Sql:
        if isinstance(op, ast.In | ast.NotIn):
            listed = any_of(self._compared(ast.Eq(), left, item) for item in right.elts)  # type: ignore[attr-defined]
            return listed if isinstance(op, ast.In) else negated(listed)

        def side(node: ast.expr) -> Sql:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                return level(node.value)
            name = self.evaluator.column(node)
            return self.column(name) if name and name in self.model.kinds else self.number(node)

        return joined(_COMPARISONS[type(op)], side(left), side(right))

    def subject(self, node: ast.expr) -> Sql | None:
        """The column, if a factor's levels are just its values."""
        while self.evaluator.builtin(node) == "C" and not self.evaluator.fills(node):
            node = node.args[0]  # type: ignore[attr-defined]
        return None if (name := self.evaluator.column(node)) is None else self.column(name)

    def within_bounds(self, atom: Atom) -> list[Sql]:
        """The conditions for a value to lie within a factor's bands, or among its listed levels."""
        conditions = []
        for name, node in self.evaluator.calls([atom]):
            if name == "cut":
                self._require_current(node)
                args, keywords = arguments(node, skip=1)
                levels = factors.cut(np.empty(0), *args, **keywords).levels
            elif name == "C" and (listed := contrasts.settings(node).get("levels")):
                levels = list(map(as_level, literal(listed)))
            else:
                continue
            conditions.append(
                any_of([self.lacks(node), *(self.has_level(node, x) for x in levels)])
            )
        return conditions

    def has_level(self, node: ast.expr, wanted: Level) -> Sql:
        evaluator, name = self.evaluator, self.evaluator.builtin(node)
        if (column := evaluator.column(node)) is not None:
            is_text = self.model.kinds.get(column) == "text"
            if isinstance(wanted, str) and not is_text:
                return any_of([])
            return joined(exp.EQ, self.column(column), level(str(wanted) if is_text else wanted))
        if name not in ("C", "cut", "qcut", "group", "lump"):
            if name == "interaction":
                refuse(shown(node), "Write it as an ordinary interaction, a:b.")
            if isinstance(wanted, bool):
                return self.condition(node) if wanted else negated(self.condition(node))
            return joined(exp.EQ, self.number(node), level(wanted))
        assert isinstance(node, ast.Call)
        inside, state = node.args[0], evaluator.states.get(ast.unparse(node), {})
        if name == "C":
            missing = contrasts.settings(node).get("missing")
            holds = self.has_level(inside, wanted)
            is_missing = missing is not None and as_level(literal(missing)) == wanted
            return any_of([self.lacks(inside), holds]) if is_missing else holds
        if name == "lump":
            if wanted != state["other"]:
                return self.has_level(inside, wanted)
            kept = any_of(self.has_level(inside, own) for own in state["kept"])
            others = case([(kept, number(0))], number(1))
            return all_of([negated(self.lacks(inside)), joined(exp.EQ, others, 1)])
        args, keywords = arguments(node, skip=1)
        if name == "group":
            groups = [*args, *keywords.values()][0]
            own = [wanted] * (str(wanted) not in factors.members(groups))
            return any_of(
                self.has_level(inside, as_level(x)) for x in [*groups.get(wanted, ()), *own]
            )
        if name == "qcut":
            args, keywords = [[-math.inf, *state["edges"], math.inf]], {"labels": state["labels"]}
        return _in_band(self.number(inside), wanted, *args, **keywords)


def divided(x: Sql, y: Any) -> Sql:
    quotient = joined(exp.Div, x, y)
    quotient.this.set("typed", True)  # both are floats already
    return quotient


def _in_band(
    x: Sql, wanted: Level, edges: Sequence[float], right: bool = True, labels: Any = None
) -> Sql:
    """A value that is an edge in single precision counts as that edge."""
    levels = list(factors.cut(np.empty(0), list(edges), right, labels).levels)
    if wanted not in levels:
        return any_of([])
    j = levels.index(wanted)

    def within(edge: float, kind: Any, or_equal: Any, is_closed: bool) -> Sql:
        plain = joined(or_equal if is_closed else kind, x, edge)
        if not isinstance(edge, float) or (single := in_single(edge)) == edge:
            return plain
        rounded = joined(exp.EQ if is_closed else exp.NEQ, x, single)
        return (any_of if is_closed else all_of)([plain, rounded])

    low = edges[j], exp.GT, exp.GTE, not right or j == 0
    high = edges[j + 1], exp.LT, exp.LTE, right or j == len(levels) - 1
    ends = [within(*end) for end in (low, high) if math.isfinite(end[0])]
    return all_of(ends or [joined(exp.EQ, x, x)])
