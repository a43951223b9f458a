"""Terms to columns: their names, their order, and a design block for any rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.design.coded import Coded
from cumulant.design.dense import Dense
from cumulant.formula.contrasts import Coding
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import INTERCEPT, Term
from cumulant.formula.variables import Variable
from cumulant.support.errors import DataError, FormulaError, counted, unknown
from cumulant.support.memory import require
from cumulant.support.threads import each
from cumulant.support.types import Array

MOST_COLUMNS = 2_000_000
_MOST_CROSSED_FACTORS = 8
_LARGE_FACTOR = 200  # levels, from which its block of X'WX is worth keeping as a diagonal
_COMPILED_FROM = 100_000  # rows

# A product of atoms. True marks a reduced factor: one that leaves out its reference level, because
# the model already has the sum of its indicators.
_Product: TypeAlias = tuple[tuple[Atom, bool], ...]


class _Component(NamedTuple):
    """One variable in a product. Its columns lie `stride` apart in the model matrix."""

    variable: Variable
    coding: Coding
    stride: int

    @property
    def is_indicator(self) -> bool:
        return self.variable.levels is not None and self.coding.matrix is None

    def names(self) -> list[str]:
        variable, name = self.variable, self.variable.atom.name
        is_bare = variable.levels is None and variable.labels is None
        is_bare |= variable.is_comparison and self.coding.reference >= 0
        return [name] if is_bare else [f"{name}[{label}]" for label in self.coding.labels]


@dataclass(frozen=True)
class _Group:
    """The consecutive columns of one product."""

    term: Term
    parts: list[_Component]
    columns: range

    @property
    def is_coded(self) -> bool:
        return any(part.is_indicator for part in self.parts)

    @property
    def is_indicator(self) -> bool:
        return self.is_coded and all(part.is_indicator for part in self.parts)

    @property
    def width(self) -> int:
        """How many numbers it stores for each row. A factor's indicators share one code."""
        return math.prod(len(part.coding.labels) for part in self.parts if not part.is_indicator)

    def names(self) -> list[str]:
        """The first variable changes fastest, as in R."""
        by_variable = [part.names() for part in reversed(self.parts)]
        return [":".join(names[::-1]) for names in product(*by_variable)]


class Encoder:
    def __init__(
        self, terms: Sequence[Term], variables: Sequence[Variable], evaluator: Evaluator
    ) -> None:
        self.terms, self.evaluator = terms, evaluator
        self.variables = {variable.atom: variable for variable in variables}
        self.intercept = INTERCEPT in terms
        self._groups: list[_Group] = []
        self.n_columns = int(self.intercept)
        for term, atoms in self._products():
            parts, size = [], 1
            for atom, reduced in atoms:
                variable = self.variables[atom]
                labels = variable.level_names or variable.labels or [""]
                parts.append(
                    _Component(variable, variable.reduced if reduced else Coding(labels), size)
                )
                size *= len(parts[-1].coding.labels)
            if size and atoms:
                columns = range(self.n_columns, self.n_columns + size)
                self._groups.append(_Group(term, parts, columns))
                self.n_columns += size
            if self.n_columns > MOST_COLUMNS:
                raise DataError(
                    f"With the term {term_name(term)}, the model has {self.n_columns:,} columns, "
                    f"and the limit is {MOST_COLUMNS:,}. Use fewer interactions, or group levels."
                )

    def _products(self) -> Iterator[tuple[Term, _Product]]:
        """For each term, the products that add just what earlier terms do not span.

        This is patsy's algorithm: a factor spans the constant and its reduced coding, so a term
        spans each product in which every factor is either reduced or left out.
        """
        spanned: set[frozenset[tuple[Atom, bool]]] = set()
        for term in self.terms:
            factors = {atom for atom in term if self.variables[atom].levels is not None}
            if len(factors) > _MOST_CROSSED_FACTORS:
                raise FormulaError(
                    f"The term {term_name(term)} crosses {len(factors)} factors, and the limit "
                    f"is {_MOST_CROSSED_FACTORS}. Combine some of them into one column."
                )
            ways = [[((a, True),), ()] if a in factors else [((a, False),)] for a in term]
            new = [p for way in product(*ways) if frozenset(p := sum(way, ())) not in spanned]
            spanned.update(map(frozenset, new))
            yield from ((term, atoms) for atoms in _merged(new))

    def names(self) -> list[str]:
        return ["Intercept"] * self.intercept + [name for g in self._groups for name in g.names()]

    def term_columns(self) -> dict[str, range]:
        """The columns of each term but the intercept."""
        columns: dict[str, range] = {}
        for group in self._groups:
            name = term_name(group.term)
            columns[name] = range(columns.get(name, group.columns).start, group.columns.stop)
        return columns

    def design(self, table: Table, unseen_is_error: bool = True) -> tuple[Design, Array | None]:
        """The rows' block of the model matrix, and a mask of those with an unseen level, if any.

        Numeric columns are dense. A product of indicators is stored as one code for each row, the
        column that holds its 1. Indicators times a number are stored as that code and the number.
        """
        n, p = len(table), self.n_columns
        dense = [group for group in self._groups if not group.is_coded]
        indicators = [group for group in self._groups if group.is_indicator]
        indicators.sort(key=lambda group: -len(group.columns))
        weighted = [g for g in self._groups if g.is_coded and not g.is_indicator]
        n_dense, n_weighted = (sum(g.width for g in groups) for groups in (dense, weighted))
        require(
            n * (n_dense + 1.5 * n_weighted + len(indicators) / 2),
            f"The model matrix for {counted(n, 'row')}",
            "Use fewer terms, or stream the data with cm.scan.",
        )
        rows = _TableEncoder(self.evaluator, table, unseen_is_error)
        dense_columns = [0] * self.intercept

        def dense_values() -> Iterator[Array | float]:
            for column, values in (c for g in dense for c in rows.numeric(g)):
                dense_columns.append(column)
                yield values

        numeric = Dense(table.stacked(dense_values(), n_dense).T, self.intercept)
        if not indicators and not weighted:
            return numeric, rows.unseen
        width = np.uint16 if p < 2**15 else np.uint32  # the sum of two codes must fit
        codes, fill = np.empty((len(indicators) + n_weighted, n), width), np.empty((n_weighted, n))
        slots = ((g, *column) for g in indicators + weighted for column in rows.numeric(g))
        for slot, (group, column, values) in enumerate(slots):
            rows.code(group, column, p, out=codes[slot])
            if slot >= len(indicators):
                fill[slot - len(indicators)] = values
        largest = indicators[0].columns if indicators else range(0)
        eliminated = largest if _LARGE_FACTOR <= len(largest) < p else range(0)
        columns, is_compiled = np.array(dense_columns, dtype=int), n >= _COMPILED_FROM
        return Coded(numeric, columns, codes, fill, p, eliminated, is_compiled), rows.unseen


class _TableEncoder:
    """The variables' values on one table."""

    def __init__(self, evaluator: Evaluator, table: Table, unseen_is_error: bool) -> None:
        self.evaluator, self.table, self.unseen_is_error = evaluator, table, unseen_is_error
        self.unseen: Array | None = None
        self._codes: dict[Atom, tuple[Array, Array]] = {}

    def levels(self, variable: Variable) -> tuple[Array, Array]:
        """The rows' own codes, and the fit's code for each of those."""
        if variable.atom not in self._codes:
            factor, places = variable.codes(self.evaluator, self.table)
            if (places < 0).any() and (unseen := places[factor.codes] < 0).any():
                if self.unseen_is_error:
                    row = int(np.argmax(unseen))
                    level = str(factor.levels[factor.codes[row]])
                    raise DataError(
                        f"{variable.atom.name!r} has a level in {self.table.row(row)} that the fit "
                        f"never saw. {unknown('level', level, variable.level_names)} To get NaN "
                        "for such rows, give unseen='nan' (--unseen nan)."
                    )
                self.unseen = unseen if self.unseen is None else self.unseen | unseen
            self._codes[variable.atom] = factor.codes, np.maximum(places, 0)
        return self._codes[variable.atom]

    def numeric(self, group: _Group) -> Iterator[tuple[int, Array | float]]:
        """Each product of the group's numeric columns, with the first column that it goes to."""
        parts, columns = [part for part in group.parts if not part.is_indicator], []
        for part in parts:
            if part.coding.matrix is None:
                columns.append(part.variable.numbers(self.evaluator, self.table))
            else:
                codes, places = self.levels(part.variable)
                columns.append(part.coding.matrix[:, places][:, codes])
        for choice in product(*(range(len(values)) for values in columns[::-1])):
            chosen = [values[i] for values, i in zip(columns, choice[::-1], strict=True)]
            shift = sum(part.stride * i for part, i in zip(parts, choice[::-1], strict=True))
            values = math.prod(chosen[1:], start=chosen[0]) if chosen else 1.0
            yield group.columns.start + shift, values

    def code(self, group: _Group, first: int, none: int, out: Array) -> None:
        """The column that each row fills, or `none` where one of its levels is a reference."""
        for done, part in enumerate(part for part in group.parts if part.is_indicator):
            (codes, places), reference = self.levels(part.variable), part.coding.reference
            shifts = part.stride * (places - ((reference >= 0) & (places > reference)))
            shifts = np.where(places == reference, none, shifts + (0 if done else first))
            shifts = shifts.astype(out.dtype)
            if done:
                np.minimum(out + shifts[codes], none, out=out)
            else:
                _look_up(shifts, codes, out)


def _look_up(table: Array, codes: Array, out: Array) -> None:
    """table[codes], in pieces, since `take` first copies its codes to 64-bit integers."""
    pieces = [slice(start, start + 2**16) for start in range(0, len(codes), 2**16)]
    each(lambda rows: table.take(codes[rows], out=out[rows], mode="clip"), pieces)


def _merged(products: list[_Product]) -> list[_Product]:
    """Join x and x:g, where g is reduced, into the one product x:g with all the levels of g."""
    result: list[_Product] = []
    for atoms in sorted(products, key=len):
        for earlier in result:
            extra = set(atoms) - set(earlier)
            if len(atoms) == len(earlier) + 1 and len(extra) == 1 and next(iter(extra))[1]:
                full = tuple((a, reduced and (a, True) not in extra) for a, reduced in atoms)
                result = _merged([*(other for other in result if other != earlier), full])
                break
        else:
            result.append(atoms)
    return result


def term_name(term: Term) -> str:
    return ":".join(atom.name for atom in term)
