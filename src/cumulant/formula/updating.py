"""One formula changed by another, in which `.` stands for what the first has there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from cumulant.formula.encoder import Encoder
from cumulant.formula.naming import find_term
from cumulant.formula.parser import ZERO, Chain, Node, parse
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Expander, Term, products_of
from cumulant.support.errors import FormulaError, unknown

Product = tuple[Atom, ...]


def updated(old: str, change: str, encoder: Encoder) -> str:
    """`encoder` is the old formula's. Absorbed factors stay, unless the change has a bar."""
    if not isinstance(change, str) or "~" not in change:
        raise FormulaError("A change of formula is text such as '. ~ . + a:b' or '. ~ . - x'.")
    first, is_same_left = parse(old), re.match(r"\s*\.?\s*(?=~)", change)
    second = parse(f"_{change[is_same_left.end() :]}" if is_same_left else change)
    columns = [
        term.atoms for term in encoder.terms if len(term.atoms) == 1 and term.role == "fixed"
    ]
    before = products_of(first.right, [atoms for atoms in columns if atoms[0].is_column])
    terms = [atoms for atoms in before if atoms]
    right = second.right
    assert isinstance(right, Chain)
    after = _changed(right if () in before else Chain(ZERO, right.steps), terms, encoder)
    absorbed = products_of(first.absorbed)
    if second.absorbed != ZERO:
        absorbed = _changed(second.absorbed, absorbed, encoder)
    left = _written(products_of((first if is_same_left else second).left))
    text = _written(after)
    text = (text or "1") if () in after else f"0 + {text}" if text else "0"
    return f"{left} ~ {text}" + f" | {_written(absorbed)}" * bool(absorbed)


def _changed(node: Node, terms: Sequence[Product], encoder: Encoder) -> list[Product]:
    """A term to leave out may be named by its variables. One that is not there is a mistake."""
    expander = Expander(lambda: terms)
    found = list(expander.expand(node).values())
    for atoms in expander.not_found:
        term = find_term(map(Term, found), encoder.evaluator, atoms)
        if term is None:
            names = [Term(own).name for own in terms]
            raise FormulaError(f"To leave out: {unknown('term', Term(atoms).name, names)}")
        found.remove(term.atoms)
    return found


def _written(terms: Iterable[Product]) -> str:
    return " + ".join(
        ":".join(atom.written for atom in atoms) for atoms in sorted(terms, key=len) if atoms
    )
