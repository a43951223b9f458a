"""The expressions inside a formula, as syntax trees that are checked and never run as Python."""

from __future__ import annotations

import ast
import keyword
import math
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from cumulant.support.errors import FormulaError
from cumulant.support.hints import advice_on_spelling

MOST_NESTING = 100
ODD_NAME = "A column with an odd name goes between backticks."
OWN_FUNCTION = "In Python, `functions` adds a function of your own."
BACKTICKED = "`(?:[^`]|``)*`"  # a backtick within the name is doubled
QUOTED = rf"""{BACKTICKED}|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
ARITHMETIC: dict[type, Any] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
CONSTANTS = {"pi": math.pi, "e": math.e, "inf": math.inf}
_ALLOWED = (
    *(ast.Call, ast.keyword, ast.Name, ast.Attribute, ast.Constant, ast.List, ast.Tuple, ast.Dict),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.Load, *ARITHMETIC),
    *(ast.BitAnd, ast.BitOr, ast.Invert, ast.And, ast.Or, ast.Not, ast.In, ast.NotIn),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)


@dataclass(frozen=True)
class Atom:
    """What formula operators combine: a column, or an expression such as `log(x)`."""

    name: str
    is_column: bool
    node: ast.expr = field(compare=False, repr=False)

    @classmethod
    def column(cls, name: str) -> Atom:
        return cls(name, True, ast.Name(f"`{name.replace('`', '``')}`"))

    @classmethod
    def expression(cls, text: str) -> Atom:
        node = _tree(text)
        if isinstance(node, ast.Name):
            return cls.column(dotted(node))
        return cls(ast.unparse(node), False, node)

    @classmethod
    def from_user(cls, text: str) -> Atom:
        """An expression with no setting given twice. In a saved model one may be, and the last
        counts."""
        atom = cls.expression(text)
        for call in (node for node in ast.walk(atom.node) if isinstance(node, ast.Call)):
            names = [item.arg for item in call.keywords]
            if function_name(call) == "C" and len(call.args) > 1 and "contrasts" in names:
                raise FormulaError(f"{text[:80]!r} gives more than one contrast. Keep one.")
            if len(set(names)) < len(names):
                raise FormulaError(f"{text[:80]!r} gives the same setting twice. Keep one.")
        return atom

    @property
    def written(self) -> str:
        """As it would stand in a formula."""
        if self.is_column:
            return self.name if re.fullmatch(r"(?!\d)\w+", self.name) else ast.unparse(self.node)
        return self.name if isinstance(self.node, ast.Call | ast.Name) else f"{{{self.name}}}"

    @property
    def function(self) -> str | None:
        return function_name(self.node) if isinstance(self.node, ast.Call) else None


def _tree(text: str) -> ast.expr:
    """Python's parser reads it, with a placeholder for each name that needs its backticks."""
    names: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        name = match[0][1:-1]
        if match[0][0] != "`":
            return match[0]
        if name.isascii() and name.isidentifier() and not keyword.iskeyword(name):
            return f" {name} "
        names[key := f"_quoted_{len(names)}_"] = match[0]
        return f" {key} "

    try:
        with warnings.catch_warnings(action="ignore", category=SyntaxWarning):
            tree = ast.parse(f"({re.sub(QUOTED, stand_in, text)})", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it is too complex"
        problem = f"Cannot read {text[:80]!r} in the formula: {re.split('[.;]', reason)[0]}."
        raise FormulaError(f"{problem} {advice_on_spelling(text) or ODD_NAME}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MOST_NESTING):
        for node in level:
            _check(node, text)
            if isinstance(node, ast.Name):
                node.id = names.get(node.id, node.id)
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise FormulaError(f"{text[:40]!r} is nested more than {MOST_NESTING} deep. Compute it first.")


def _check(node: ast.AST, text: str) -> None:
    if isinstance(node, ast.BitXor):
        raise FormulaError(
            f"Write powers with ** inside a function, as in I(x ** 2), not {text!r}."
        )
    if isinstance(node, ast.Compare) and any(
        isinstance(side, ast.BinOp) and isinstance(side.op, (ast.BitAnd, ast.BitOr))
        for side in (node.left, *node.comparators)
    ):
        raise FormulaError(
            f"In {text[:80]!r}, & or | would be worked out before the comparisons. Write `and` or "
            "`or`, or put each comparison in brackets, as in I((x > 1) & (z < 2))."
        )
    allowed = isinstance(node, _ALLOWED)
    if isinstance(node, ast.Attribute):
        allowed = isinstance(node.value, (ast.Name, ast.Attribute))
    elif isinstance(node, ast.Call):
        allowed = isinstance(node.func, (ast.Name, ast.Attribute))
    elif isinstance(node, ast.keyword):
        allowed = node.arg is not None
    elif isinstance(node, ast.Dict):
        allowed = None not in node.keys
    elif isinstance(node, ast.Constant) and not isinstance(node.value, str | float | None):
        allowed = isinstance(node.value, int) and node.value < 1e300
    if not allowed:
        advice = advice_on_spelling(text) or f"Compute it first. {OWN_FUNCTION}"
        raise FormulaError(
            f"{text[:80]!r} is not allowed in a formula, which holds only columns, numbers, "
            f"arithmetic, comparisons and the listed functions. {advice}"
        )


def dotted(node: ast.expr) -> str:
    """A name, which may have dots in it as R's often do."""
    if isinstance(node, ast.Attribute):
        return f"{dotted(node.value)}.{node.attr}"
    assert isinstance(node, ast.Name)
    return node.id[1:-1].replace("``", "`") if node.id.startswith("`") else node.id


def function_name(call: ast.Call) -> str:
    return dotted(call.func).removeprefix("np.").removeprefix("numpy.")


def named_constant(node: ast.expr) -> float | None:
    """The value of `np.pi` and the like."""
    if isinstance(node, ast.Attribute) and dotted(node.value) in ("np", "numpy"):
        return CONSTANTS.get(node.attr)
    return None


def literal(node: ast.expr) -> Any:
    """The value of a setting, such as a list of knots."""
    match node:
        case ast.Constant():
            return node.value
        case ast.List() | ast.Tuple():
            return [literal(item) for item in node.elts]
        case ast.Dict(keys, values):
            return {str(literal(k)): literal(v) for k, v in zip(keys, values, strict=True) if k}
        case ast.UnaryOp(op, operand) if type(op) in ARITHMETIC:
            return float(ARITHMETIC[type(op)](float(literal(operand))))
        case ast.BinOp(left, op, right) if type(op) in ARITHMETIC:
            return float(ARITHMETIC[type(op)](float(literal(left)), float(literal(right))))
        case ast.Name() | ast.Attribute() if dotted(node).rpartition(".")[2] in CONSTANTS:
            return CONSTANTS[dotted(node).rpartition(".")[2]]
    text = ast.unparse(node)
    advice = advice_on_spelling(text) or "Text goes in quotes"
    raise ValueError(f"{text} is not a number, a list or text. {advice.rstrip('.')}")


def arguments(call: ast.Call, skip: int = 0) -> tuple[list[Any], dict[str, Any]]:
    """A call's settings, after the arguments that are data."""
    named = {str(item.arg): literal(item.value) for item in call.keywords}
    return [literal(item) for item in call.args[skip:]], named
