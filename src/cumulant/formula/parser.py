"""The formula grammar: `response ~ terms`, with the operators + - : * / ** and %in%."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TypeAlias

from cumulant.formula.syntax import MOST_NESTING, ODD_NAME, QUOTED, Atom
from cumulant.support.errors import FormulaError
from cumulant.support.hints import advice_on_spelling

MOST_CHARACTERS = 100_000
MOST_TERMS = 20_000
_MOST_PRODUCTS = 300_000

Term: TypeAlias = tuple[Atom, ...]
_Terms: TypeAlias = dict[frozenset[Atom], Term]  # in order, and x:z is z:x

_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 2, ":": 3, "**": 4, "^": 4}
_TOKEN = re.compile(r"\s*(?:(`[^`]+`)|([\w.]+)|(\*\*|%in%|[-+*/:^~()])|(\S))")
_BRACKET = re.compile(rf"{QUOTED}|[][(){{}}]")
_STRAY_TOKENS = {
    r"\|": "There are no random effects: add the group as a factor, with a penalty or a prior.",
    "[=<>!]": "A comparison goes inside I(), as in I(x > 3) or I(g == 'a').",
    r"[\d.]+": f"Arithmetic goes inside I(), as in I(x / 10). {ODD_NAME}",
    "[,;&]": f"Terms are joined by +. {ODD_NAME}",
}


@dataclass(frozen=True)
class Formula:
    responses: tuple[Atom, ...]
    terms: tuple[Term, ...]  # by degree; the intercept is the empty term
    offsets: tuple[Atom, ...]
    absent: tuple[str, ...]  # columns that a minus sign removes, but were not among the terms


class _Token(NamedTuple):
    text: str
    position: int
    atom: Atom | None = None


def parse(text: str, others: Callable[[Sequence[Atom]], Iterable[str]]) -> Formula:
    """`others` gives the columns that `.` stands for, from the responses."""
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
    left = parser.expression()
    if not left or any(len(term) != 1 for term in left.values()) or parser.interacts:
        raise FormulaError(
            "The left of ~ must be a column or a function of columns, or several joined by +. Put "
            "arithmetic inside I(), as in I(claims / years)."
        )
    responses = tuple(term[0] for term in left.values())
    parser.expect("~")
    parser.everything = lambda: others(responses)
    right = parser.expression(start=_terms([()]))
    parser.expect("")
    offsets = [term for term in right.values() if any(a.function == "offset" for a in term)]
    if any(len(term) > 1 for term in offsets):
        raise FormulaError(
            "An offset cannot be part of an interaction. Add it as a term of its own."
        )
    for atom in responses:
        if frozenset([atom]) in right:
            raise FormulaError(f"The response {atom.name!r} is also on the right of ~. Remove it.")
    terms = sorted((term for term in right.values() if term not in offsets), key=len)
    if any(atom.function == "offset" for atom in parser.absent):
        raise FormulaError("To subtract an offset, put the sign inside it, as in + offset(-x).")
    absent = tuple(atom.name for atom in parser.absent if atom.is_column)
    return Formula(responses, tuple(terms), tuple(term[0] for term in offsets), absent)


def _tokens(text: str) -> Iterator[_Token]:
    end = 0
    while match := _TOKEN.match(text, end):
        quoted, word, operator, other = match.groups()
        start, end = match.start(match.lastindex or 0), match.end()
        if quoted:
            yield _Token(quoted, start, Atom.column(quoted[1:-1]))
        elif word and text[end:].lstrip()[:1] in ("(", "["):
            end = _closing(text, end)
            yield _Token(word, start, Atom.expression(text[start:end]))
        elif word and word != "." and not word.replace(".", "").isdecimal():
            yield _Token(word, start, Atom.column(word))
        elif other == "{":
            end = _closing(text, start)
            yield _Token(other, start, Atom.expression(text[start + 1 : end - 1]))
        else:
            yield _Token(word or operator or other, start)
    yield _Token("", len(text))


def _closing(text: str, start: int) -> int:
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "([{") - (match[0] in ")]}")
        if not depth:
            return match.end()
    raise FormulaError(f"The bracket at character {start + 1} of the formula is never closed.")


def _terms(terms: Iterable[Term]) -> _Terms:
    found: _Terms = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    return found


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.tokens, self.at = text, list(_tokens(text)), 0
        self.everything: Callable[[], Iterable[str]] | None = None
        self.absent: list[Atom] = []
        self.depth, self.products, self.interacts = 0, 0, False

    def fail(self, wanted: str) -> FormulaError:
        token = self.tokens[self.at]
        found = f"has {token.text!r} at character {token.position + 1}" if token.text else "ends"
        near = self.text[max(token.position - 30, 0) : token.position + 30]
        stray = (say for shape, say in _STRAY_TOKENS.items() if re.fullmatch(shape, token.text))
        around = self.text[max(token.position - 2, 0) : token.position + 2]
        advice = next(stray, None) or advice_on_spelling(around) or ODD_NAME * bool(token.text)
        return FormulaError(
            f"The formula {found}, where {wanted} should come: {near!r}. {advice}".rstrip()
        )

    def expect(self, text: str) -> None:
        if self.tokens[self.at].text != text:
            raise self.fail(f"an operator such as +{f' or {text}' if text else ''}")
        self.at += 1

    def expression(self, least: int = 1, start: _Terms | None = None) -> _Terms:
        """Operators of at least this precedence. A sum adds to `start`."""
        left = dict(start or {}) if least == 1 else self.operand()
        leading = least == 1
        while leading or _PRECEDENCE.get(self.tokens[self.at].text, 0) >= least:
            operator = self.tokens[self.at].text
            if leading and operator not in ("+", "-"):
                operator = "+"
            else:
                self.at += 1
            leading = False
            self.interacts |= operator != "+"
            left = self.apply(operator, left)
            if len(left) > MOST_TERMS:
                raise self.too_many()
        return left

    def apply(self, operator: str, left: _Terms) -> _Terms:
        if operator in ("**", "^"):
            order = self.tokens[self.at].text
            if not (order.isdecimal() and len(order) < 6 and int(order)):
                raise self.fail("a whole number")
            if len(left) == 1 and int(order) > 1:
                name = ":".join(atom.name for atom in next(iter(left.values())))
                raise FormulaError(
                    f"In a formula, {name}{operator}{order} is just {name}. For the power, write "
                    f"I({name} ** {order})."
                )
            self.at += 1
            result = left
            for _ in range(min(int(order), len(left)) - 1):
                result = self.cross(result, left)
            return result
        if operator in "+-" and self.tokens[self.at].text == "0":
            self.at += 1
            operator, right = "+" if operator == "-" else "-", _terms([()])
        else:
            right = self.expression(_PRECEDENCE[operator] + 1)
        if operator in "+-":
            for key, term in right.items():
                if operator == "+":
                    left.setdefault(key, term)
                elif left.pop(key, None) is None and len(term) == 1:
                    self.absent += term
            return left
        if operator == ":":
            return self.cross(left, right)
        if operator == "*":
            return _terms([*left.values(), *right.values(), *self.cross(left, right).values()])
        outer, inner = (left, right) if operator == "/" else (right, left)
        whole = _terms([tuple(dict.fromkeys(atom for term in outer.values() for atom in term))])
        return _terms([*outer.values(), *self.cross(whole, inner).values()])

    def cross(self, left: _Terms, right: _Terms) -> _Terms:
        self.products += len(left) * len(right) + sum(map(len, left)) // 4
        if self.products > _MOST_PRODUCTS:
            raise self.too_many()
        pairs = product(left.values(), right.values())
        return _terms(tuple(dict.fromkeys(a + b)) for a, b in pairs)

    def too_many(self) -> FormulaError:
        return FormulaError(
            f"The formula expands past the limit of {MOST_TERMS:,} terms. Use fewer interactions, "
            "or build the matrix and use cm.glm_arrays."
        )

    def operand(self) -> _Terms:
        token = self.tokens[self.at]
        if token.text == "(":
            if (depth := self.depth + 1) > MOST_NESTING:
                raise FormulaError(f"The formula's brackets are nested over {MOST_NESTING} deep.")
            self.at, self.depth = self.at + 1, depth
            inside = self.expression()
            self.expect(")")
            self.depth -= 1
            return inside
        if token.atom:
            terms: Iterable[Term] = [(token.atom,)]
        elif token.text == "1":
            terms = [()]
        elif token.text == "." and self.everything:
            terms = ((Atom.column(name),) for name in self.everything())
        else:
            raise self.fail("a column or a function of columns")
        self.at += 1
        return _terms(terms)
