"""The names that users give to terms: with any spacing, or by their variables."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Collection, Iterable

from cumulant.formula.encoder import Encoder
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.parser import parse
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term, products_of
from cumulant.support.errors import FormulaError

_MADE = ("cut", "qcut", "group", "lump")
_PREPARATIONS = (*_MADE, "C", "I", "fill")


def atoms_in(name: str) -> tuple[Atom, ...]:
    """The atoms of the one term that this text is. Any other text is a column's name."""
    try:
        (atoms,) = (own for own in products_of(parse(f"_ ~ {name}").right) if own)
    except (FormulaError, ValueError):
        return (Atom.column(name),)
    return atoms


def find_term(terms: Iterable[Term], evaluator: Evaluator, atoms: tuple[Atom, ...]) -> Term | None:
    """The term of these atoms, or else the only one that is made from these columns."""
    terms = [term for term in terms if len(term.atoms) == len(atoms)]
    exact = [term for term in terms if set(term) == set(atoms)]

    def matches(own: Atom) -> bool:
        return own in atoms or any(
            a.is_column and evaluator.read_by([own]) == [a.name] for a in atoms
        )

    def reads_the_same(term: Term) -> bool:
        return set(evaluator.read_by(term)) == set(evaluator.read_by(atoms))

    candidates = exact or [
        term for term in terms if all(map(matches, term)) and reads_the_same(term)
    ]
    return candidates[0] if len(candidates) == 1 else None


def made_factors(encoder: Encoder) -> dict[Atom, str]:
    """Bands and merged levels that can go by their column's name, as no other factor reads it."""
    evaluator = encoder.evaluator
    factors = {
        a: evaluator.read_by([a])
        for a, v in encoder.variables.items()
        if v.levels and not v.is_comparison
    }
    counts = Counter(name for names in factors.values() for name in names)
    return {
        atom: names[0]
        for atom, names in factors.items()
        if len(names) == counts[names[0]] == 1 and _is_made(evaluator, atom.node)
    }


def subject(
    evaluator: Evaluator, node: ast.expr, functions: Collection[str] = _PREPARATIONS
) -> ast.expr:
    """What the outer functions are applied to, such as `log(age)` in qcut(log(age), 4)."""
    while isinstance(node, ast.Call) and evaluator.builtin(node) in functions:
        node = node.args[0]
    return node


def short_name(evaluator: Evaluator, made: ast.expr) -> str:
    """That of the column, or of the expression, whose values a made factor's levels describe."""
    node = subject(evaluator, made)
    return evaluator.column(node) or ast.unparse(node)


def _is_made(evaluator: Evaluator, node: ast.expr) -> bool:
    fills = evaluator.builtin(node) == "C" and evaluator.fills(node)
    return fills or any(evaluator.builtin(inner) in _MADE for inner in evaluator.nodes(node))
