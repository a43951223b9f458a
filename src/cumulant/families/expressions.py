"""From the text that defines a family to SymPy expressions, without running any of it."""

from __future__ import annotations

import ast
import math
import operator
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple, NoReturn

import numpy as np
import sympy

from cumulant.families.compiled import Abs, Compiled, Constant, Expression
from cumulant.support.errors import FormulaError, unknown

MOST_CHARACTERS = 1000
MOST_OPERATIONS = 100
MOST_NESTING = 16
LARGEST_EXPONENT = 100
LARGEST_NUMBER = 1e100
_LARGEST_EXACT = 10_000  # SymPy's exact arithmetic on larger integers can take for ever

FUNCTIONS: dict[str, Callable[..., Expression]] = {
    **{name: getattr(sympy, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tan")},
    **{name: getattr(sympy, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    **{name: getattr(sympy, name) for name in ("erf", "erfc", "gamma", "loggamma", "besseli")},
    # SymPy's own hyperbolic functions expand their argument as a complex number, which is slow.
    "sinh": lambda x: (sympy.exp(x) - sympy.exp(-x)) / 2,
    "cosh": lambda x: (sympy.exp(x) + sympy.exp(-x)) / 2,
    "tanh": lambda x: 1 - 2 / (sympy.exp(2 * x) + 1),
    "abs": Abs,
    "expm1": lambda x: sympy.exp(x) - 1,
    "log1p": lambda x: sympy.log(1 + x),
    "log2": lambda x: sympy.log(x) / sympy.log(2),
    "log10": lambda x: sympy.log(x) / sympy.log(10),
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}


class Comparison(NamedTuple):
    left: Expression
    holds: Callable[..., Any]
    right: Expression


def numbered(name: str, count: int) -> list[str]:
    """'eta' alone, or 'eta1', 'eta2', ..."""
    return [name] if count == 1 else [f"{name}{i + 1}" for i in range(count)]


class Parser:
    """For one argument of a family, in which the given variables may appear."""

    def __init__(self, argument: str, text: str, variables: Sequence[str]) -> None:
        self.argument, self.text = argument, text
        self.names = {name: sympy.Symbol(name) for name in variables}
        self.names |= {"pi": sympy.pi, "e": sympy.E}

    def expression(self) -> Expression:
        return self._convert(self._tree(), 0)

    def comparisons(self) -> list[Comparison]:
        """The simple comparisons in a text such as 'a < b <= c and d > e'."""
        comparisons: list[Comparison] = []
        pending = [self._tree()]
        for node in pending:
            if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.And):
                pending += node.values
            elif isinstance(node, ast.Compare) and set(map(type, node.ops)) <= set(_COMPARISONS):
                sides = [self._convert(side, 0) for side in (node.left, *node.comparators)]
                tests = [_COMPARISONS[type(test)] for test in node.ops]
                comparisons += map(Comparison, sides, tests, sides[1:])
            else:
                example = f"{next(iter(self.names))} > 0"
                self._refuse(f"It must be comparisons joined by 'and', such as {example!r}.")
        return comparisons

    def _refuse(self, reason: str) -> NoReturn:
        shown = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        raise FormulaError(f"{self.argument}={shown!r} cannot be used. {reason}") from None

    def _limit(self, what: str, size: float, most: float) -> None:
        if size > most:
            self._refuse(f"Its {what} is {size:,g}, and the limit is {most:,g}. Simplify it.")

    def _tree(self) -> ast.expr:
        self._limit("length", len(self.text), MOST_CHARACTERS)
        if odd := re.search(r"[^\w\s.,+\-*/^()<>=!]", self.text, re.ASCII):
            self._refuse(f"The character {odd[0]!r} has no meaning here.")
        if joined := re.search(r"(?<![\w.])[\d.]+(e[-+]?\d+|(?!e[-+]?\d))[a-zA-Z_]\w*", self.text):
            self._refuse(f"{joined[0]!r} is not a number. A product needs its '*'.")
        try:
            tree = ast.parse(" ".join(self.text.replace("^", "**").split()), mode="eval").body
        except (SyntaxError, RecursionError, MemoryError):
            self._refuse("It is not a complete expression: check the brackets and the operators.")
        kinds = ast.BinOp, ast.UnaryOp, ast.Call, ast.cmpop
        operations = sum(isinstance(node, kinds) for node in ast.walk(tree))
        self._limit("number of operations", operations, MOST_OPERATIONS)
        return tree

    def _convert(self, node: ast.expr, depth: int) -> Expression:
        self._limit("depth of nesting", depth, MOST_NESTING)
        match node:
            case ast.Name(name):
                if name not in self.names:
                    self._refuse(unknown("symbol", name, self.names))
                return self.names[name]
            case ast.Constant(int() | float() as value) if not isinstance(value, bool):
                if value > LARGEST_NUMBER:
                    self._refuse(f"Numbers may be no larger than {LARGEST_NUMBER:g}.")
                result = sympy.Rational(*Fraction(repr(value)).as_integer_ratio())
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                result = _OPERATORS[type(op)](self._convert(operand, depth + 1))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                chained = isinstance(left, ast.BinOp) and _is_sum(left) and _is_sum(node)
                sides = self._convert(left, depth + (not chained)), self._convert(right, depth + 1)
                if isinstance(op, ast.Pow):
                    self._limit("exponent", self._size(sides[1]), LARGEST_EXPONENT)
                result = _OPERATORS[type(op)](*sides)
            case ast.Call(ast.Name(name), arguments, []):
                result = self._call(name, [self._convert(each, depth + 1) for each in arguments])
            case _:
                self._refuse(f"{ast.unparse(node)[:40]!r} is not arithmetic or a known function.")
        return self._checked(result)

    def _call(self, name: str, arguments: list[Expression]) -> Expression:
        function = FUNCTIONS.get(re.sub("^arc", "a", name))
        if function is None:
            self._refuse(unknown("function", name, FUNCTIONS))
        if name != "besseli":
            if len(arguments) != 1:
                self._refuse(f"{name} takes one argument.")
        elif len(arguments) != 2 or not _is_constant(arguments[0]):
            self._refuse("besseli takes a constant order and an argument, as in besseli(0, x).")
        else:
            self._limit("order", self._size(arguments[0]), LARGEST_EXPONENT)
        return function(*arguments)

    def _checked(self, result: Expression) -> Expression:
        """Refuse a step unless what SymPy has made of it is small, finite and real."""
        if result.has(sympy.I, sympy.zoo, sympy.nan, sympy.oo, -sympy.oo):
            self._refuse("A part of it is infinite or not a real number.")
        large = [n for n in result.atoms(sympy.Rational) if max(abs(n.p), n.q) > _LARGEST_EXACT]
        if any(abs(n) > LARGEST_NUMBER for n in large):
            self._refuse(f"Numbers may be no larger than {LARGEST_NUMBER:g}.")
        result = result.xreplace({n: sympy.sign(n) * Constant(repr(float(abs(n)))) for n in large})
        for power in result.atoms(sympy.Pow):
            self._limit("exponent", self._size(power.exp), LARGEST_EXPONENT)
        self._limit("largest number", self._size(result), LARGEST_NUMBER)
        return result

    def _size(self, value: Expression) -> float:
        """The magnitude of a constant, and zero for anything else."""
        if not _is_constant(value):
            return 0.0
        size = abs(float(Compiled([value], []).in_double(np.empty((0, 1)))[0][0][0]))
        if not math.isfinite(size):
            self._refuse("A part of it is infinite or not a real number.")
        return size


def _is_sum(node: ast.BinOp) -> bool:
    return isinstance(node.op, ast.Add | ast.Sub)


def _is_constant(value: Expression) -> bool:
    return all(isinstance(symbol, Constant) for symbol in value.free_symbols)
