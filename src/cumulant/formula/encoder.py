"""Terms to columns: their names, their order, and a design block for any rows."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.formula.contrasts import Recoding
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.grouped import Grouped
from cumulant.formula.pieces import Piece, assemble
from cumulant.formula.products import Product, spanning
from cumulant.formula.rows import TableEncoder
from cumulant.formula.smooths import Smooth
from cumulant.formula.terms import INTERCEPT, Term
from cumulant.formula.variables import Variable
from cumulant.support.errors import DataError

MOST_COLUMNS = 2_000_000  # of the ordinary terms


class Encoder:
    """The columns are the intercept, the absorbed factors, the ordinary terms (which are `shown`),
    the random effects and the smooths. Of dependent columns the last is aliased, so an ordinary
    column gives way to the absorbed factors that explain it.

    If it `recodes`, a large factor that asks for a contrast gets indicators instead. They span the
    same columns beside an intercept, and the `recodings` give the contrast's coefficients.
    """

    def __init__(
        self,
        terms: Sequence[Term],
        variables: Sequence[Variable],
        evaluator: Evaluator,
        recodes: bool = False,
    ) -> None:
        self.terms, self.evaluator = terms, evaluator
        self.variables = {variable.atom: variable for variable in variables}
        self.intercept = INTERCEPT in terms
        self.pieces: list[Piece] = []
        self.recodings: list[tuple[range, Recoding]] = []
        self.n_columns = int(self.intercept)
        self._add_grouped("absorbed")
        first = self.n_columns if self.pieces else 0
        has_constant = bool(first) or any(term.role == "strata" for term in terms)
        fixed = [INTERCEPT] * has_constant + [term for term in terms if term.role == "fixed"]
        for term, atoms in spanning(fixed, self.variables):
            product = Product.of(term, self.n_columns, atoms, self.variables)
            if recodes and self.intercept and not first and (recoding := product.recoding):
                self.recodings.append((product.columns, recoding))
                product = product.as_indicators()
            self._add(product)
            if self.n_columns - first > MOST_COLUMNS:
                raise DataError(
                    f"With the term {term.name}, the model has {self.n_columns - first:,} columns, "
                    f"and the limit is {MOST_COLUMNS:,}. Use fewer interactions, or group levels."
                )
        self.shown = slice(first, self.n_columns)
        self._add_grouped("random")
        for term in (term for term in terms if term.role == "smooth"):
            self._add(Smooth.of(term, self.n_columns, evaluator.states[term.label], self.variables))

    def _add(self, piece: Piece) -> None:
        if piece.columns:
            self.pieces.append(piece)
            self.n_columns = piece.columns.stop

    def _add_grouped(self, role: str) -> None:
        for term in (term for term in self.terms if term.role == role):
            group, variables = self.variables[term.atoms[0]], list(self.variables.values())
            effects = Encoder(term.effects, variables, self.evaluator)
            size = effects.n_columns * len(group.levels or ())
            self._add(Grouped(term, range(self.n_columns, self.n_columns + size), group, effects))

    def grouped(self, role: str) -> list[Grouped]:
        return [p for p in self.pieces if isinstance(p, Grouped) and p.term.role == role]

    def names(self, only_shown: bool = False) -> list[str]:
        pieces = (p for p in self.pieces if p.term.role == "fixed" or not only_shown)
        has_intercept = self.intercept and not (only_shown and self.shown.start)
        return ["Intercept"] * has_intercept + [name for piece in pieces for name in piece.names()]

    def term_columns(self) -> dict[str, range]:
        """The columns of each ordinary term but the intercept."""
        columns: dict[str, range] = {}
        for piece in (piece for piece in self.pieces if piece.term.role == "fixed"):
            name = piece.term.name
            columns[name] = range(columns.get(name, piece.columns).start, piece.columns.stop)
        return columns

    def part(
        self, is_wanted: Callable[[Term], bool], evaluator: Evaluator, intercept: bool = False
    ) -> tuple[Encoder, list[int]]:
        """An encoder of some terms' columns alone, and their places in the whole matrix."""
        part, columns = copy.copy(self), [0] * intercept
        part.evaluator, part.intercept, part.pieces = evaluator, intercept, []
        part.n_columns = len(columns)
        for piece in (piece for piece in self.pieces if is_wanted(piece.term)):
            part._add(
                replace(piece, columns=range(len(columns), len(columns) + len(piece.columns)))
            )
            columns += piece.columns
        return part, columns

    def keeping(self, terms: Sequence[Term]) -> tuple[Encoder, list[int]]:
        """As `part`, with any intercept, and with no variables but those of these terms."""
        kept, columns = self.part(set(terms).__contains__, self.evaluator, self.intercept)
        kept.terms, atoms = list(terms), {atom for term in terms for atom in term}
        kept.variables = {atom: own for atom, own in self.variables.items() if atom in atoms}
        kept.shown = slice(0, kept.n_columns)
        return kept, columns

    def design(self, table: Table) -> Design:
        """The rows' block of the model matrix."""
        return self.encode(TableEncoder(self.evaluator, table))

    def encode(self, rows: TableEncoder) -> Design:
        return assemble(self.pieces, rows, self.n_columns, self.intercept)
