"""The pieces of SQL that a model is made of. SQLGlot writes them out, and quotes names and text."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

from cumulant.support.extras import extra
from cumulant.support.types import Level

exp = extra("sqlglot").exp
Sql: TypeAlias = Any


def number(value: float) -> Sql:
    """With an exponent, since most databases would otherwise take it for a decimal."""
    text = repr(abs(float(value)))
    literal = exp.Literal.number(text if "e" in text else f"{text}e0")
    return exp.Paren(this=exp.Neg(this=literal)) if value < 0 else literal


def level(value: Level) -> Sql:
    return exp.convert(value) if isinstance(value, str | int) else number(value)


def joined(kind: Any, left: Sql, right: Sql) -> Sql:
    """Two operands, each a number or an expression, with an operator between them."""
    left, right = (number(x) if isinstance(x, float | int) else x.copy() for x in (left, right))
    return exp.Paren(this=kind(this=left, expression=right))


def folded(kind: Any, items: Sequence[Sql], empty: Sql) -> Sql:
    """As a balanced tree, since databases limit an expression's depth."""
    if len(items) < 2:
        return items[0] if items else empty
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    left, right = (folded(kind, half, empty) for half in halves)
    return exp.Paren(this=kind(this=left, expression=right))


def total(items: Iterable[Sql]) -> Sql:
    return folded(exp.Add, list(items), number(0))


def any_of(conditions: Iterable[Sql]) -> Sql:
    return folded(exp.Or, list(conditions), joined(exp.EQ, 0, 1))


def all_of(conditions: Iterable[Sql]) -> Sql:
    return folded(exp.And, list(conditions), joined(exp.EQ, 1, 1))


def negated(condition: Sql) -> Sql:
    return exp.Paren(this=exp.Not(this=condition))


def case(branches: Iterable[tuple[Sql, Sql]], otherwise: Sql = None, subject: Sql = None) -> Sql:
    ifs = [exp.If(this=condition, true=value) for condition, value in branches]
    if not ifs:
        return otherwise or exp.Null()
    return exp.Case(this=subject, ifs=ifs, default=otherwise)


def call(name: str, *arguments: Sql) -> Sql:
    return exp.func(name, *(number(x) if isinstance(x, float | int) else x for x in arguments))


def clipped(x: Sql, low: float, high: float) -> Sql:
    ends = (exp.LT, low), (exp.GT, high)
    beyond = [(joined(kind, x, end), number(end)) for kind, end in ends if math.isfinite(end)]
    return case(beyond, x.copy())
