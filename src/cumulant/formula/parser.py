"""From a formula's text to its syntax tree, by precedence climbing. `terms` gives it meaning."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from cumulant.formula.syntax import BACKTICKED, MOST_NESTING, ODD_NAME, QUOTED, Atom, dotted
from cumulant.support.errors import FormulaError
from cumulant.support.hints import advice_on_spelling

MOST_CHARACTERS = 100_000

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 2, ":": 3, "**": 4, "^": 4}
# A name in backticks; a word that opens a call; any other word; an operator or a stray character.
_TOKEN = re.compile(rf"\s*(?:({BACKTICKED})|([\w.]+)(?=\s*[(\[])|([\w.]+)|(\*\*|\|\||%in%|\S))")
_BRACKET = re.compile(rf"{QUOTED}|[][(){{}}]")
_STRAY_TOKENS = {
    r"\|\|?": "Absorbed factors follow one bar, as in y ~ x | firm + year. A random effect has "
    "brackets, as in (1 | g).",
    "[=<>!]": "A comparison goes inside I(), as in I(x > 3) or I(g == 'a').",
    r"[\d.]+": f"Arithmetic goes inside I(), as in I(x / 10). {ODD_NAME}",
    "[,;&]": f"Terms are joined by +. {ODD_NAME}",
}


@dataclass(frozen=True)
class Number:
    """The intercept 1, its absence 0, or the order of a power."""

    text: str


class Dot:
    """All the columns that have no other part in the model."""


@dataclass(frozen=True)
class Chain:
    """Operators, each with its right operand, to be applied to `first` from left to right.

    They are a list and not nested pairs, so that a long sum does not make a deep tree.
    """

    first: Node
    steps: list[tuple[str, Node]]


@dataclass(frozen=True)
class Bar(Atom):
    """A random term, `(effects | groups)`. With two bars, its effects are not correlated.

    Random terms are compared by their `tokens`, so that spacing makes no difference.
    """

    name: str = field(compare=False)
    tokens: tuple[Atom | str, ...]
    effects: Node = field(compare=False)
    groups: Node = field(compare=False)
    is_correlated: bool


@dataclass(frozen=True)
class Sloped(Atom):
    """An absorbed factor with a slope for each level, `group[slopes]`."""

    group: Atom
    slopes: tuple[Atom, ...]

    @property
    def written(self) -> str:
        return self.name


Node: TypeAlias = Atom | Number | Dot | Chain
ZERO, ONE = Number("0"), Number("1")


class Tilde(NamedTuple):
    """A whole formula, `left ~ right | absorbed`."""

    left: Node
    right: Node
    absorbed: Node


class _Token(NamedTuple):
    text: str
    position: int
    atom: Atom | None = None


def parse(text: str) -> Tilde:
    if len(text) > MOST_CHARACTERS:
        raise FormulaError(
            f"The formula has {len(text):,} characters, and the limit is {MOST_CHARACTERS:,}. Use "
            "`y ~ .` for all columns, or cm.glm_arrays."
        )
    parser = _Parser(text)
    if not any(token.text == "~" for token in parser.tokens[1:]):
        raise FormulaError(
            f"The formula {text[:80]!r} needs a response, a ~ and terms, as in 'y ~ x'."
        )
    left = parser.sum(ZERO, depth=0)
    parser.expect("~")
    right = parser.sum(ONE, depth=0)  # there is an intercept unless the formula removes it
    absorbed = parser.sum(ZERO, depth=0) if parser.take("|") else ZERO
    parser.expect("")
    return Tilde(left, right, absorbed)


def _tokens(text: str) -> Iterator[_Token]:
    end, depth, is_absorbed = 0, 0, False
    while match := _TOKEN.match(text, end):
        quoted, function, word, symbol = match.groups()
        start, end = match.start(match.lastindex or 0), match.end()
        depth += (symbol == "(") - (symbol == ")")
        is_absorbed |= symbol == "|" and not depth
        if function and is_absorbed and text[end:].lstrip()[0] == "[":
            function, word = None, function
        if quoted:
            yield _Token(quoted, start, Atom.column(dotted(ast.Name(quoted))))
        elif function:
            end = _closing(text, end)
            yield _Token(function, start, Atom.from_user(text[start:end]))
        elif word and word != "." and not word.replace(".", "").isdecimal():
            yield _Token(word, start, Atom.column(word))
        elif symbol == "{":
            end = _closing(text, start)
            yield _Token(symbol, start, Atom.from_user(text[start + 1 : end - 1]))
        else:
            yield _Token(word or symbol, start)
    yield _Token("", len(text))


def _closing(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if not depth:
            return match.end()
    raise FormulaError(f"The bracket at character {start + 1} of the formula is never closed.")


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.tokens = text, list(_tokens(text))
        self.at = 0  # the index of the next token
        self.tilde = next((i for i, token in enumerate(self.tokens) if token.text == "~"), 0)

    def take(self, *choices: str) -> str | None:
        """Move past the next token and return its text, if that is one of the choices."""
        if (text := self.tokens[self.at].text) not in choices:
            return None
        self.at += 1
        return text

    def expect(self, text: str) -> None:
        if self.take(text) is None:
            raise self.error(f"an operator such as +{f' or {text}' if text else ''}")

    def error(self, wanted: str) -> FormulaError:
        text, position, _ = self.tokens[self.at]
        fault = f"has {text!r} at character {position + 1}" if text else "ends"
        near = self.text[max(position - 30, 0) : position + 30]
        stray = (advice for shape, advice in _STRAY_TOKENS.items() if re.fullmatch(shape, text))
        around = self.text[max(position - 2, 0) : position + 2]
        advice = next(stray, None) or advice_on_spelling(around) or ODD_NAME * bool(text)
        message = f"The formula {fault}, where {wanted} should come: {near!r}. {advice}"
        return FormulaError(message.rstrip())

    def sum(self, start: Number, depth: int) -> Chain:
        """One side of the formula, or what is inside `depth` brackets. It may open with a sign."""
        if depth > MOST_NESTING:
            raise FormulaError(f"The formula's brackets are nested over {MOST_NESTING} deep.")
        sign = self.take("+", "-") or "+"
        return Chain(start, [(sign, self.right_operand(sign, depth)), *self.steps(1, depth)])

    def steps(self, least: int, depth: int) -> list[tuple[str, Node]]:
        """The operators ahead that have at least this precedence, with their right operands."""
        steps = []
        while _PRECEDENCE.get(operator := self.tokens[self.at].text, 0) >= least:
            self.at += 1
            steps.append((operator, self.right_operand(operator, depth)))
        return steps

    def right_operand(self, operator: str, depth: int) -> Node:
        if operator in ("**", "^"):
            order = self.tokens[self.at].text
            if not (order.isdecimal() and len(order) < 6 and int(order)):
                raise self.error("a whole number (for an interaction, write a:b)")
            self.at += 1
            return Number(order)
        if operator in ("+", "-") and self.take("0"):
            if _PRECEDENCE.get(self.tokens[self.at].text, 0) > _PRECEDENCE[operator]:
                raise FormulaError(
                    "0 removes the intercept, and cannot be part of a term. Add it by itself, as "
                    "in y ~ 0 + x."
                )
            return ZERO
        first = self.primary(depth)
        steps = self.steps(_PRECEDENCE[operator] + 1, depth)
        return Chain(first, steps) if steps else first

    def primary(self, depth: int) -> Node:
        if atom := self.tokens[self.at].atom:
            self.at += 1
            return self.sloped(atom) if self.take("[") else atom
        if self.take("1"):
            return ONE
        if self.at > self.tilde and self.take("."):
            return Dot()
        if not self.take("("):
            raise self.error("a column or a function of columns")
        opening, inside = self.at - 1, self.sum(ZERO, depth + 1)
        if not (bar := self.at > self.tilde and self.take("|", "||")):
            self.expect(")")
            return inside
        groups = self.sum(ZERO, depth + 1)
        self.expect(")")
        span = self.tokens[opening : self.at]
        name = self.text[span[0].position : span[-1].position + 1]
        tokens = tuple(token.atom or token.text for token in span)
        effects = Chain(ONE, inside.steps)  # with an intercept, unless the term removes it
        return Bar(name, False, ast.Name(name), tokens, effects, groups, bar == "|")

    def sloped(self, group: Atom) -> Sloped:
        slopes: list[Atom] = []
        while not slopes or self.take(",", "+"):
            if not (atom := self.tokens[self.at].atom):
                raise self.error("a column for the slopes")
            slopes.append(atom)
            self.at += 1
        self.expect("]")
        name = f"{group.written}[{', '.join(atom.written for atom in slopes)}]"
        return Sloped(name, False, group.node, group, tuple(slopes))
