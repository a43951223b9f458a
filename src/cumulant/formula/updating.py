"""One formula changed by another, in which `.` stands for what the first has there."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from cumulant.formula.encoder import Encoder
from cumulant.formula.naming import find_term
from cumulant.formula.parser import ONE, ZERO, Chain, Node, parse
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Expander, Term, products_of
from cumulant.support.errors import FormulaError, unknown

Product = tuple[Atom, ...]


def updated(old: str, change: str, encoder: Encoder) -> str:
    """`encoder` is the old formula's. Absorbed factors stay, unless the change has a bar."""
    if not isinstance(change, str) or "~" not in change:
        raise FormulaError("A change of formula is text such as '. ~ . + a:b' or '. ~ . - x'.")
    same_left = re.match(r"\s*\.?\s*(?=~)", change)
    first, second = parse(old), parse(f"_{change[same_left.end() :]}" if same_left else change)
    before = _as_fitted(first.right, encoder)
    assert isinstance(second.right, Chain)
    right = Chain(ONE if () in before else ZERO, second.right.steps)
    after = _changed(right, [atoms for atoms in before if atoms], encoder)
    absorbed = products_of(first.absorbed)
    if second.absorbed != ZERO:
        absorbed = _changed(second.absorbed, absorbed, encoder)
    left = _written(products_of((first if same_left else second).left))
    terms = _written(after)
    text = (terms or "1") if () in after else " + ".join(filter(None, ["0", terms]))
    return f"{left} ~ {text}" + (f" | {_written(absorbed)}" if absorbed else "")


def _as_fitted(right: Node, encoder: Encoder) -> list[Product]:
    """The old formula's right side. Its ordinary terms come from the fit, which alone knows what a
    `.` stood for. The intercept, offsets, smooths, random terms and strata come from the text."""
    products = [term.atoms for term in encoder.terms if term.role == "fixed" and term.atoms]
    columns = [(atom,) for atom in encoder.variables if atom.is_column]
    for place, atoms in enumerate(sorted(products_of(right, columns), key=len)):
        if not any(atom.is_column or atom in encoder.variables for atom in atoms):
            products.insert(place, atoms)
    return products


def _changed(node: Node, terms: Sequence[Product], encoder: Encoder) -> list[Product]:
    """A term to leave out may be named by its variables. One that is not there is a mistake."""
    expander = Expander(lambda: terms)
    kept = list(expander.expand(node).values())
    for atoms in expander.not_found:
        term = find_term(map(Term, kept), encoder.evaluator, atoms)
        if term is None:
            names = [Term(own).name for own in terms]
            raise FormulaError(f"To leave out: {unknown('term', Term(atoms).name, names)}")
        kept.remove(term.atoms)
    return kept


def _written(terms: Iterable[Product]) -> str:
    return " + ".join(
        ":".join(atom.written for atom in atoms) for atoms in sorted(terms, key=len) if atoms
    )
