"""Smooth terms: s() and te(), whose columns are local basis functions times a frozen matrix.

The matrix centres each curve, and turns its basis so that every penalty is diagonal. The columns
that no penalty holds, such as a straight line, are then like those of any other term.
"""

from __future__ import annotations

import ast
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from cumulant.data.table import Table
from cumulant.formula import bases
from cumulant.formula.bases import Basis
from cumulant.formula.column import Values, WholeColumn
from cumulant.formula.evaluate import Evaluator, blaming
from cumulant.formula.pieces import COMPILED_FROM, Piece
from cumulant.formula.rows import TableEncoder
from cumulant.formula.syntax import Atom, literal
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable, row_counts
from cumulant.support.errors import DataWarning, FormulaError, unknown, warn
from cumulant.support.json_numbers import decode, packed
from cumulant.support.partitions import Partitions
from cumulant.support.threads import each, fold
from cumulant.support.types import Array, Json

_ROWS = 2**15  # evaluated at once
_MOST_COLUMNS = 5000


@dataclass(frozen=True, eq=False)
class Curve:
    """A smooth, or its part for one level of its `by` factor."""

    name: str
    columns: Array
    penalties: Array  # the diagonal of each


@dataclass(frozen=True)
class Smooth(Piece):
    """`term.atoms` are its variables, and then any `by`."""

    state: Json
    by: Variable | None

    @classmethod
    def of(cls, term: Term, start: int, state: Json, variables: dict[Atom, Variable]) -> Smooth:
        by = variables[term.atoms[-1]] if len(term.atoms) > len(state["bounds"]) else None
        size = len(state["penalties"][0]) * len((by and by.levels) or [0])
        return cls(term, range(start, start + size), state, by)

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return self.term.atoms[: len(self.state["bounds"])]

    @cached_property
    def curves(self) -> list[Curve]:
        function = Atom.expression(self.term.label).function
        name, by = f"{function}({', '.join(atom.name for atom in self.atoms)})", self.by
        names = [name] if by is None else [f"{name}:{by.atom.name}"]
        names = [f"{names[0]}[{level}]" for level in by.level_names] if by and by.levels else names
        columns = np.reshape(self.columns, (len(names), -1))
        penalties = np.array(self.state["penalties"], dtype=float)
        return [Curve(name, own, penalties) for name, own in zip(names, columns, strict=True)]

    def names(self) -> list[str]:
        return [f"{curve.name}.{j + 1}" for curve in self.curves for j in range(len(curve.columns))]

    @cached_property
    def bases(self) -> list[Basis]:
        return [bases.from_json(saved) for saved in self.state["bases"]]

    @property
    def sizes(self) -> list[int]:
        """Its `k`, or that of each margin."""
        return [basis.k for basis in self.bases]

    @property
    def n_valued(self) -> int:
        return math.prod(basis.width for basis in self.bases)

    @cached_property
    def mapping(self) -> Array:
        n_local = math.prod(basis.size for basis in self.bases)
        own = decode(self.state["matrix"], n_local, len(self.state["penalties"][0]))
        return np.asarray(block_diag(*[own] * len(self.curves)))

    @property
    def is_banded(self) -> bool:
        return isinstance(self.bases[-1], bases.BSplines)

    def fill(
        self, rows: TableEncoder, first: int, none: int, codes: Sequence[Array], values: Array
    ) -> None:
        def put(own: slice, starts: Array, bands: Array) -> None:
            values[:, own] = bands.reshape(len(bands), -1).T
            for out, (band, step) in zip(codes, np.ndindex(bands.shape[1:]), strict=True):
                out[own] = starts[:, band] + step

        self._evaluate(rows, first, put)

    def fill_bands(self, rows: TableEncoder, first: int, starts: Array, bands: Array) -> None:
        def put(own: slice, *evaluated: Array) -> None:
            starts[own], bands[own] = evaluated

        self._evaluate(rows, first, put)

    def _evaluate(
        self, rows: TableEncoder, first: int, put: Callable[[slice, Array, Array], None]
    ) -> None:
        """Hands `put` each run of rows, with the first columns of its bands and their values."""
        evaluator, table, by, n = rows.evaluator, rows.table, self.by, len(rows.table)
        xs = [evaluator.finite(atom.node, table) for atom in self.atoms]
        self._warn_beyond(xs)
        shifts, factors = np.broadcast_to(first, n), None
        if by and by.levels:
            own, places = rows.levels(by)
            shifts = (first + places * (len(self.mapping) // len(self.curves)))[own]
        elif by:
            factors = evaluator.finite(by.atom.node, table)

        def evaluate_run(own: slice) -> None:
            starts, bands = _local(self.bases, [x[own] for x in xs], n >= COMPILED_FROM)
            bands = bands if factors is None else bands * factors[own, None, None]
            put(own, starts + shifts[own, None], bands)

        each(evaluate_run, _runs(n))

    def _warn_beyond(self, xs: list[Array]) -> None:
        is_cyclic = [b.is_cyclic for b in self.bases for _ in range(b.n_variables)]
        for atom, x, (low, high), wraps in zip(
            self.atoms, xs, self.state["bounds"], is_cyclic, strict=True
        ):
            if len(x) and not wraps and (x.min() < low or x.max() > high):
                way = "as a straight line" if self.bases[0].n_variables == 1 else "much as a plane"
                warn(DataWarning(
                    f"Some values of {atom.name} lie beyond the fit's, which span {low:g} to "
                    f"{high:g}. The smooth {self.term.label} goes on there {way}."
                ))  # fmt: skip


def _runs(n: int) -> list[slice]:
    return [slice(start, start + _ROWS) for start in range(0, n, _ROWS)]


def _local(
    parts: Sequence[bases.Basis], xs: Sequence[Array], compiled: bool
) -> tuple[Array, Array]:
    """For a product of bases: where each row's bands of adjacent local columns start, (n, m), and
    their values, (n, m, width)."""
    starts, bands = (own[:, None] for own in parts[0].at(xs[: parts[0].n_variables], compiled))
    for basis, x in zip(parts[1:], xs[1:], strict=False):
        first, values = basis.at([x], compiled)
        columns = (starts[..., None] + np.arange(bands.shape[2])).reshape(len(x), -1)
        starts = columns * basis.size + first[:, None]
        bands = bands.reshape(len(x), -1, 1) * values[:, None]
    return starts, bands


def learn_smooth(
    term: Term,
    variables: dict[Atom, Variable],
    evaluator: Evaluator,
    tables: Partitions[Table],
    frequencies: str | None,
    **changed: Any,
) -> Json:
    """A smooth's state. Any settings that are `changed` take the place of the formula's."""
    smooth = Atom.expression(term.label)
    call = smooth.node
    assert isinstance(call, ast.Call)
    atoms, by = term.atoms[: len(call.args)], [variables[a] for a in term.atoms[len(call.args) :]]
    for variable in (variables[atom] for atom in term.atoms):
        if variable.labels or (variable.levels and variable not in by):
            raise FormulaError(
                f"{term.label} needs one column of numbers, and {variable.atom.name} is not. For a "
                "curve at each level of a factor write s(x, by=g), and for random effects (1 | g)."
            )

    def read(table: Table) -> list[Array]:
        return [evaluator.finite(atom.node, table) for atom in atoms]

    def values(atom: Atom, table: Table) -> Values:
        """The knots depend on the distinct values alone, so no frequencies are needed."""
        return Values(evaluator.finite(atom.node, table), np.empty(0))

    columns = [WholeColumn(tables, partial(values, atom)) for atom in atoms]
    with blaming(call):
        settings = {str(k.arg): literal(k.value) for k in call.keywords if k.arg != "by"} | changed
        for name in set(settings) - {"k", "bs", "knots"}:
            raise ValueError(unknown("setting", name, ["k", "bs", "by", "knots"]).rstrip("."))
        learnt = bases.learn(columns, tables, read, smooth.function == "te", **settings)
        parts, matrices, diagonals = zip(*learnt, strict=True)
        ones = [np.ones(len(own)) for own in diagonals]
        penalties = [  # one for each margin of a tensor product
            reduce(np.kron, [*ones[:j], own, *ones[j + 1 :]]) for j, own in enumerate(diagonals)
        ]
        if (size := len(penalties[0]) * len((by and by[0].levels) or [0])) > _MOST_COLUMNS:
            raise ValueError(
                f"it has {size:,} columns, and the limit is {_MOST_COLUMNS:,}. Lower `k`"
            )
    matrix = reduce(np.kron, matrices)

    def sums(table: Table) -> Array:
        counts = row_counts(table, frequencies) if frequencies else None
        return _column_sums(parts, read(table), counts)

    if not by or by[0].levels:  # the first column is constant, so it can centre the others
        totals = tables.fold(sums) @ matrix
        matrix = (matrix - np.outer(matrix[:, 0], totals / totals[0]))[:, 1:]
        penalties = [own[1:] for own in penalties]
    return {
        "bases": [basis.to_json() for basis in parts],
        "bounds": [list(column.range()[:2]) for column in columns],
        "matrix": packed(matrix.ravel()),
        "penalties": [own.tolist() for own in penalties],
    }


def _column_sums(parts: Sequence[Basis], xs: Sequence[Array], counts: Array | None) -> Array:
    """Each local column's sum over the rows, for a product of bases."""
    n, size = len(xs[0]), math.prod(basis.size for basis in parts)

    def of_run(own: slice) -> Array:
        starts, bands = _local(parts, [x[own] for x in xs], n >= COMPILED_FROM)
        bands = bands if counts is None else bands * counts[own, None, None]
        starts, by_step = starts.ravel().astype(np.intp), bands.reshape(starts.size, -1).T
        totals = (np.bincount(starts, values, size) for values in by_step)
        return np.asarray(sum(np.roll(total, step) for step, total in enumerate(totals)))

    return fold(of_run, _runs(n), operator.add) if n else np.zeros(size)
