"""The formulas of a model's other parts: its zeros, and its spread."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite, Wrappers
from cumulant.formula.encoder import Encoder
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.parser import Tilde, parse
from cumulant.formula.saving import atom_from, atom_json, term_from, term_json
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Formula, Term
from cumulant.formula.variables import Variable
from cumulant.model.base import Part
from cumulant.support.errors import FormulaError
from cumulant.support.types import Json


class PartOptions(NamedTuple):
    """As the user gave them. `dispersion` is a formula, a known number or None."""

    zero_inflation: str | None = None
    hurdle: str | None = None
    dispersion: Any = None

    def family(self, family: Family, is_censored: bool = False) -> Family:
        is_plain = self.zero_inflation is None and self.hurdle is None and self.dispersion is None
        if is_plain and not (is_censored or family.is_composite):
            return family
        if self.zero_inflation is not None and self.hurdle is not None:
            raise ValueError("`zero_inflation` and `hurdle` both model the zeros. Choose one.")
        given = (name for name in ("zero_inflation", "hurdle") if getattr(self, name) is not None)
        zero: Any = next(given, None)
        if zero and not isinstance(getattr(self, zero), str):
            raise ValueError(f"`{zero}` is a formula such as '~ z', or '~ 1' for a constant.")
        varies = isinstance(self.dispersion, str)
        known = None if varies else self.dispersion
        return Composite.of(family, Wrappers(zero, varies, is_censored, known))

    def formulas(self, family: Family) -> dict[str, tuple[str, str]]:
        """For each part that is modelled: its option, and its text."""
        if not isinstance(family, Composite):
            return {}
        options = dict.fromkeys(family.modelled, "dispersion") | {"zero": family.wrappers.zero}
        return {name: (own := str(options[name]), getattr(self, own)) for name in family.modelled}


def terms_of(
    option: str, text: str, response: Sequence[Atom], expand: Callable[[Tilde], Formula]
) -> list[Term]:
    """The terms of the formula that an option such as `zero_inflation` holds."""
    left, tilde, right = text.partition("~")
    if left.strip() or not tilde:
        raise FormulaError(
            f"`{option}` is a formula with nothing on its left, such as '~ z', not {text!r}."
        )
    try:
        formula = expand(parse(f"`{option}=` ~{right}"))
    except FormulaError as error:
        raise FormulaError(f"In `{option}`: {error}") from None
    for term in formula.terms:
        if term.role not in ("fixed", "offset"):
            raise FormulaError(
                f"`{option}` takes factors, splines and offsets, and not the {term.role} term "
                f"{term.name}. Write it as an ordinary term, such as C(g) or ns(x, df=3)."
            )
        if set(term) & set(response):
            raise FormulaError(f"`{option}` cannot depend on the response, {term.name}. Remove it.")
    if not any(term.role == "fixed" for term in formula.terms):
        raise FormulaError(f"`{option}` leaves nothing to estimate. Add a term, or the intercept.")
    return formula.terms


def part_json(part: Part, place: Mapping[Atom, int]) -> Json:
    terms = [term_json(term, place) for term in part.encoder.terms]
    own = {"name": part.name, "option": part.option, "formula": part.text}
    return {**own, "terms": terms, "offsets": list(map(atom_json, part.offsets))}


def part_from(saved: Json, variables: Sequence[Variable], evaluator: Evaluator) -> Part:
    encoder = Encoder(
        [term_from(list(own), variables) for own in saved["terms"]], variables, evaluator
    )
    name, option, text = (str(saved[key]) for key in ("name", "option", "formula"))
    return Part(name, option, text, encoder, list(map(atom_from, saved["offsets"])))
