"""The columns of an ordinary term: products of numbers and of factors' codings."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import product
from typing import NamedTuple, TypeAlias

import numpy as np

from cumulant.formula.contrasts import Coding, Recoding
from cumulant.formula.pieces import LARGE_FACTOR, Numeric, Piece, look_up
from cumulant.formula.rows import TableEncoder
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable
from cumulant.support.errors import FormulaError
from cumulant.support.types import Array

_MOST_CROSSED_FACTORS = 8
_MOST_DENSE_CONTRASTS = 16  # beyond which the rows store their levels, and not their contrasts

# True marks a reduced factor: one that leaves out its reference level, because the model already
# has the sum of its indicators.
Atoms: TypeAlias = tuple[tuple[Atom, bool], ...]


class _Component(NamedTuple):
    """One variable in a product. Its columns lie `stride` apart in the model matrix."""

    variable: Variable
    coding: Coding
    stride: int

    @property
    def is_indicator(self) -> bool:
        return self.variable.levels is not None and not self.coding.is_contrast

    def names(self) -> list[str]:
        variable, name = self.variable, self.variable.atom.name
        is_bare = variable.levels is None and variable.labels is None
        is_bare |= variable.is_comparison and self.coding.reference >= 0
        return [name] if is_bare else [f"{name}[{label}]" for label in self.coding.labels]

    def shifts(self, places: Array, none: int) -> Array:
        """How far along each of these levels' columns lies, or `none` for the reference."""
        reference = self.coding.reference
        shifts = self.stride * (places - ((reference >= 0) & (places > reference)))
        return np.where(places == reference, none, shifts)


def _components(codings: Iterable[tuple[Variable, Coding]]) -> list[_Component]:
    parts, stride = [], 1
    for variable, coding in codings:
        parts.append(_Component(variable, coding, stride))
        stride *= len(coding.labels)
    return parts


@dataclass(frozen=True)
class Product(Piece):
    """Numeric columns are dense. A product of indicators is stored as one code for each row, the
    column that holds its 1. Indicators times a number are stored as that code and the number."""

    parts: list[_Component]

    @classmethod
    def of(
        cls, term: Term, start: int, atoms: Atoms, variables: Mapping[Atom, Variable]
    ) -> Product:
        def coding(variable: Variable, is_reduced: bool) -> tuple[Variable, Coding]:
            if is_reduced:
                return variable, variable.reduced
            return variable, Coding(variable.level_names or variable.labels or [""])

        parts = _components(coding(variables[atom], is_reduced) for atom, is_reduced in atoms)
        return cls(
            term, range(start, start + math.prod(len(p.coding.labels) for p in parts)), parts
        )

    @property
    def recoding(self) -> Recoding | None:
        """That of a large factor's contrast, if the product is nothing else."""
        variable = self.parts[0].variable
        is_large = len(self.parts) == 1 and len(self.columns) >= LARGE_FACTOR
        return variable.reduced.recoding if is_large and variable.levels else None

    def as_indicators(self) -> Product:
        """Under the same names, the indicators of all its factor's levels but the first."""
        (part,) = self.parts
        return replace(self, parts=[part._replace(coding=Coding(part.coding.labels, 0))])

    def names(self) -> list[str]:
        """The first variable changes fastest, as in R."""
        by_variable = [part.names() for part in reversed(self.parts)]
        return [":".join(names[::-1]) for names in product(*by_variable)]

    @cached_property
    def _stored(self) -> list[_Component]:
        """The parts as the rows store them: with indicators in place of many contrasts."""
        sizes = [len(p.coding.labels) for p in self.parts if p.coding.is_contrast]
        if math.prod(sizes) <= _MOST_DENSE_CONTRASTS:
            return self.parts
        return _components(
            (p.variable, p.coding if not p.coding.is_contrast else Coding(p.variable.level_names))
            for p in self.parts
        )

    @cached_property
    def mapping(self) -> Array | None:
        if self._stored is self.parts:
            return None
        matrices = (
            np.eye(len(p.coding.labels)) if not p.coding.is_contrast else p.coding.matrix.T
            for p in reversed(self.parts)
        )
        return np.asarray(reduce(np.kron, matrices))

    @cached_property
    def _counts(self) -> tuple[int, int, int]:
        """The numbers of dense columns, of plain slots and of valued slots."""
        indicators = [part.is_indicator for part in self._stored]
        if all(indicators):
            return 0, 1, 0
        width = math.prod(len(p.coding.labels) for p in self._stored if not p.is_indicator)
        return (0, 0, width) if any(indicators) else (width, 0, 0)

    @property
    def n_dense(self) -> int:
        return self._counts[0]

    @property
    def n_plain(self) -> int:
        return self._counts[1]

    @property
    def n_valued(self) -> int:
        return self._counts[2]

    def _choices(self) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Each product of the numeric parts' columns: how far along it lies, and which they are."""
        parts = [part for part in self._stored if not part.is_indicator]
        for choice in product(*(range(len(part.coding.labels)) for part in parts[::-1])):
            yield sum(p.stride * i for p, i in zip(parts, choice[::-1], strict=True)), choice[::-1]

    def numeric(self, rows: TableEncoder) -> Numeric:
        if len(self.parts) == 1 and (variable := self.parts[0].variable).levels is None:
            yield from zip(self.columns, variable.numbers(rows.evaluator, rows.table), strict=False)
            return
        columns = []
        for part in (part for part in self._stored if not part.is_indicator):
            if not part.coding.is_contrast:
                columns.append(part.variable.numbers(rows.evaluator, rows.table))
            else:
                codes, places = rows.levels(part.variable)
                columns.append(part.coding.matrix[:, places][:, codes])
        for shift, choice in self._choices():
            chosen = [values[i] for values, i in zip(columns, choice, strict=True)]
            yield (
                self.columns.start + shift,
                math.prod(chosen[1:], start=chosen[0]) if chosen else 1.0,
            )

    def fill(
        self, rows: TableEncoder, first: int, none: int, codes: Sequence[Array], values: Array
    ) -> None:
        for slot, (column, numbers) in enumerate(self.numeric(rows)):
            # A row's column is the sum of its levels' shifts. `none` exceeds every column, so
            # capping the sum leaves that code wherever one of the levels is a reference.
            out, start = codes[slot], first + column - self.columns.start
            for done, part in enumerate(part for part in self._stored if part.is_indicator):
                own, places = rows.levels(part.variable)
                shifts = np.minimum(part.shifts(places, none) + (0 if done else start), none)
                if done:
                    np.minimum(out + shifts.astype(out.dtype)[own], none, out=out)
                else:
                    look_up(shifts.astype(out.dtype), own, out)
            if len(values):
                values[slot] = numbers

    def by_level(self) -> tuple[object, Sequence[Array]]:
        parts = sorted(
            (p for p in self.parts if p.is_indicator), key=lambda p: p.variable.atom.name
        )
        none = -len(self.columns)
        grids = (part.shifts(np.arange(len(part.variable.level_names)), none) for part in parts)
        shifts = reduce(np.add.outer, grids).ravel()
        columns = [np.where(shifts < 0, -1, shifts + shift) for shift, _ in self._choices()]
        return frozenset(part.variable.atom for part in parts), columns


def spanning(
    terms: Iterable[Term], variables: Mapping[Atom, Variable]
) -> Iterator[tuple[Term, Atoms]]:
    """For each term, the products that add just what earlier terms do not span.

    This is patsy's algorithm: a factor spans the constant and its reduced coding, so a term
    spans each product in which every factor is either reduced or left out.
    """
    spanned: set[frozenset[tuple[Atom, bool]]] = set()
    for term in terms:
        factors = {a for a in term if variables[a].levels is not None or variables[a].add_to_one}
        if not factors:  # quickly, since there may be thousands
            if (only := frozenset(atoms := tuple((a, False) for a in term))) not in spanned:
                spanned.add(only)
                yield from [(term, atoms)] * bool(atoms)
            continue
        if len(factors) > _MOST_CROSSED_FACTORS:
            raise FormulaError(
                f"The term {term.name} crosses {len(factors)} factors, and the limit "
                f"is {_MOST_CROSSED_FACTORS}. Combine some of them into one column."
            )
        ways = [[((a, True),), ()] if a in factors else [((a, False),)] for a in term]
        new = [p for way in product(*ways) if frozenset(p := sum(way, ())) not in spanned]
        spanned.update(map(frozenset, new))
        yield from ((term, atoms) for atoms in _merged(new) if atoms)


def _merged(products: list[Atoms]) -> list[Atoms]:
    """Join x and x:g, where g is reduced, into the one product x:g with all the levels of g."""
    result: list[Atoms] = []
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
