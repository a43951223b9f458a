"""Learning, from the rows kept, what each atom of a formula stands for. After that it is frozen."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from cumulant.data.table import Factor, Table, as_factor, as_level, is_float
from cumulant.data.text import Use, doubts, refuse_values, uses
from cumulant.formula.column import Values, WholeColumn
from cumulant.formula.contrasts import Coding, coding, wants_largest
from cumulant.formula.evaluate import (
    LEARNT,
    OF_LEVELS,
    Evaluator,
    as_number,
    blaming,
    require_finite,
    shown,
)
from cumulant.formula.factors import learn_lump, members, places
from cumulant.formula.syntax import Atom, arguments
from cumulant.formula.transforms import TRANSFORMS, Columns
from cumulant.support.errors import DataError, DataWarning, unknown
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array, Level

# These usually show that every level is in use, which spares a count of all rows.
_FIRST_ROWS = 2**16


@dataclass(frozen=True)
class Variable:
    """A factor if it has `levels`. Otherwise one numeric column, or one for each of `labels`.

    A comparison is a factor of False and True, whose one column needs no label. Numeric columns
    that `add_to_one` are like a factor's: where the model has their sum, the last is left out.
    """

    atom: Atom
    levels: Sequence[Level] | None = None
    labels: Sequence[str] | None = None
    is_comparison: bool = False
    add_to_one: bool = False
    largest: str | None = None  # the reference level, if the formula asks for the largest

    @cached_property
    def level_names(self) -> list[str]:
        return [str(level) for level in self.levels or ()]

    @cached_property
    def reduced(self) -> Coding:
        """Its columns where the model already has their sum."""
        if self.add_to_one:
            return Coding((self.labels or ())[:-1])
        node = self.atom.node
        call = node if isinstance(node, ast.Call) and self.atom.function == "C" else None
        with blaming(node):
            return coding(call, self.level_names, self.largest)

    def numbers(self, evaluator: Evaluator, table: Table) -> Array:
        """The (m, n) values of a numeric variable."""
        node = self.atom.node
        if self.labels is None:
            return evaluator.finite(node, table)[None]
        value = evaluator.value(node, table)
        if not isinstance(value, Columns) or len(value.values) != len(self.labels):
            raise DataError(f"{self.atom.name} must give {len(self.labels)} columns for any rows.")
        require_finite(value.values, node, table)
        return value.values

    def codes(self, evaluator: Evaluator, table: Table) -> tuple[Factor, Array]:
        """A factor's values, and the place of each of their levels among ours (-1 if unseen)."""
        value = evaluator.value(self.atom.node, table)
        if not isinstance(value, (Factor, np.ndarray)):
            raise DataError(f"{self.atom.name} must give a level for each row.")
        if is_float(value):
            require_finite(value, self.atom.node, table)
        factor = as_factor(value)
        if factor.levels == self.levels:
            return factor, np.arange(len(factor.levels))
        names = [str(as_level(level)) for level in self.levels or ()]
        if all(isinstance(level, bool) for level in self.levels or ()):
            factor = Factor(factor.codes, [{0: False, 1: True}.get(x, x) for x in factor.levels])  # type: ignore[arg-type]
        return factor, places(factor, names)


class AtomSummary(NamedTuple):
    """What an atom gave on some rows: a factor's levels, or the labels of its numeric columns."""

    levels: Collection[Level] | None = None  # a dict of their uses, unless they were declared
    declared: Sequence[Level] = ()
    labels: Sequence[str] | None = None
    is_comparison: bool = False
    add_to_one: bool = False

    @property
    def uses(self) -> dict[Level, Use | None]:
        return self.levels if isinstance(self.levels, dict) else dict.fromkeys(self.levels or ())

    def merged(self, later: AtomSummary) -> AtomSummary:
        if self.levels is None or later.levels is None:
            return later if self == AtomSummary() else self
        levels = dict(self.uses)
        for level, use in later.uses.items():
            before = levels.get(level)
            levels[level] = Use(before.rows + use.rows, before.first) if before and use else use
        declared = list(dict.fromkeys([*self.declared, *later.declared]))
        # Partitions that each sorted their own levels, as Dask's do, have declared no other order.
        are_sorted = (list(x) == _sorted(x) for x in (self.declared, later.declared))
        if len(declared) > len(self.declared) and all(are_sorted):
            declared = _sorted(declared)
        elif set(self.declared) < set(later.declared):
            declared = list(later.declared)
        return AtomSummary(levels, declared)

    def sorted_levels(self) -> list[Level]:
        if self.levels is self.declared:
            return list(self.declared)
        levels = self.uses
        ordered = [level for level in self.declared if level in levels]
        return ordered + _sorted(levels.keys() - ordered)


def _sorted(levels: Iterable[Level]) -> list[Level]:
    return sorted(levels, key=lambda x: (isinstance(x, str), x))


def row_counts(table: Table, frequencies: str | None) -> Array:
    """How many observations each row stands for."""
    if not frequencies:
        return np.ones(len(table))
    return np.asarray(as_number(table.columns[frequencies], Atom.column(frequencies).node, table))


def _present(evaluator: Evaluator, node: ast.expr, table: Table) -> Table:
    """The rows where an expression has a value, which inside fill() need not be all."""
    return table.take(~lacks) if (lacks := evaluator.lacks(node, table)).any() else table


def learn_states(
    evaluator: Evaluator, atoms: Iterable[Atom], tables: Partitions[Table], frequencies: str | None
) -> None:
    """Fill in the evaluator's states, inner transforms first."""

    def values(node: ast.expr, table: Table) -> Values:
        table = _present(evaluator, node, table) if has_gaps else table
        return Values(evaluator.finite(node, table), row_counts(table, frequencies))

    def tally(node: ast.expr, table: Table) -> tuple[AtomSummary, Counter[Level]]:
        if not len(table := _present(evaluator, node, table)):
            return AtomSummary(), Counter()
        factor = as_factor(evaluator.value(node, table))
        rows = np.bincount(factor.codes, row_counts(table, frequencies), len(factor.levels))
        counts = Counter({level: n for level, n in zip(factor.levels, rows, strict=True) if n})
        return AtomSummary(list(counts), factor.levels if factor.declared else ()), counts

    calls = evaluator.calls(atoms)
    has_gaps = any(evaluator.fills(call) for _, call in calls)
    for name, call in calls:
        if name in LEARNT and (key := ast.unparse(call)) not in evaluator.states:
            with blaming(call):
                args, keywords = arguments(call, skip=1)
                if name in TRANSFORMS:
                    column = WholeColumn(tables, partial(values, call.args[0]))
                    evaluator.states[key] = TRANSFORMS[name].learn(column, *args, **keywords)
                    continue
                seen, rows = tables.fold(
                    partial(tally, call.args[0]), lambda a, b: (a[0].merged(b[0]), a[1] + b[1])
                )
                in_order = {level: rows[level] for level in seen.sorted_levels()}
                evaluator.states[key] = learn_lump(in_order, *args, **keywords)


def collect_levels(
    evaluator: Evaluator, atoms: Sequence[Atom], tables: Partitions[Table], classes: bool = False
) -> list[AtomSummary]:
    """What each atom gives on all rows. With `classes`, numbers count as levels too."""

    def summarise(atom: Atom, table: Table) -> AtomSummary:
        node = atom.node
        if not len(table):
            return AtomSummary()
        if not classes and evaluator.builtin(node) in TRANSFORMS.keys() - {"qcut"}:
            table = table.take(slice(1))  # only the labels are wanted
        value = evaluator.value(node, table)
        if classes and isinstance(value, np.ndarray):
            value = as_factor(value)
        if isinstance(value, Columns):
            is_cubic = evaluator.builtin(node) in ("cr", "cc")
            add_to_one = is_cubic and "means" not in evaluator.state(node)  # unless it is centred
            return AtomSummary(labels=value.labels, add_to_one=add_to_one)
        if not isinstance(value, Factor):
            is_comparison = np.ndim(value) == 1 and getattr(value, "dtype", None) == np.bool_
            return AtomSummary(is_comparison=is_comparison)
        if not value.declared:
            return AtomSummary(dict(uses(value, table)))
        return AtomSummary(_used_levels(value), value.levels)

    return tables.fold(
        lambda table: [summarise(atom, table) for atom in atoms],
        lambda before, after: list(map(AtomSummary.merged, before, after)),
    )


def _used_levels(factor: Factor) -> Sequence[Level]:
    """It looks at ever longer runs of rows, and stops once every level has been seen."""
    is_used = np.zeros(len(factor.levels) + 1, dtype=bool)  # the last is for missing values
    start = 0
    while start < len(factor) and not is_used[:-1].all():
        stop = 2 * start + _FIRST_ROWS
        is_used[factor.codes[start:stop].astype(np.intp)] = True
        start = stop
    return factor.levels if is_used[:-1].all() else list(compress(factor.levels, is_used.tolist()))


def checked_variable(
    atom: Atom, seen: AtomSummary, warnings: list[Warning], is_grouped: bool = False
) -> Variable:
    """The variable, unless it is text that was meant as numbers or dates."""
    if seen.is_comparison:
        return Variable(atom, [False, True], is_comparison=True)
    if seen.levels is None:
        return Variable(atom, labels=seen.labels, add_to_one=seen.add_to_one)
    if isinstance(seen.levels, dict) and any(seen.levels.values()):
        counted = {level: use for level, use in seen.levels.items() if use}
        if atom.function not in OF_LEVELS and any(isinstance(level, str) for level in counted):
            refuse_values(atom.name, counted)
        warnings += doubts(atom.name, counted, is_grouped)
    return Variable(atom, seen.sorted_levels())


def unmatched(
    evaluator: Evaluator, atoms: Iterable[Atom], tables: Partitions[Table]
) -> Iterator[DataWarning]:
    """A warning for each text that a factor is compared with or grouped by, and never holds, as
    if misspelt."""

    def levels_of(node: ast.expr, tables: Partitions[Table], classes: bool) -> list[str]:
        (seen,) = collect_levels(evaluator, [Atom(shown(node), False, node)], tables, classes)
        return list(map(str, seen.sorted_levels()))

    def never(place: str, node: ast.expr, text: str, levels: list[str]) -> DataWarning:
        choices = unknown("level", text, levels)
        return DataWarning(
            f"In {place}, {shown(node)} is never {text!r} in the rows kept. {choices}"
        )

    for node in (
        node for atom in atoms if not atom.is_column for node in evaluator.nodes(atom.node)
    ):
        if isinstance(node, ast.Call) and evaluator.builtin(node) == "group":
            inside, (args, keywords) = node.args[0], arguments(node, skip=1)
            levels = levels_of(inside, tables.map(partial(_present, evaluator, inside)), True)
            for text in (text for text in members(*args, **keywords) if text not in levels):
                yield never("group()", inside, text, levels)
        elif isinstance(node, ast.Compare):
            for side, texts in _compared_texts(node):
                levels = levels_of(side, tables, False)
                for text in (text for text in texts if levels and text not in levels):
                    yield never(shown(node), side, text, levels)


def _compared_texts(node: ast.Compare) -> Iterator[tuple[ast.expr, list[str]]]:
    """Each side of a comparison that is set against text, with that text."""
    for pair in pairwise([node.left, *node.comparators]):
        for side, other in pair, pair[::-1]:
            items = other.elts if isinstance(other, (ast.List, ast.Tuple)) else [other]
            values = (item.value for item in items if isinstance(item, ast.Constant))
            if texts := [value for value in values if isinstance(value, str)]:
                yield side, texts


def volumes(
    variable: Variable, evaluator: Evaluator, volume: Callable[[Table], Array], table: Table
) -> Array:
    """The total, for each of a factor's levels, of something that each row has."""
    factor, places = variable.codes(evaluator, table)
    totals = np.bincount(factor.codes, volume(table), len(places))
    return np.bincount(places[places >= 0], totals[places >= 0], len(variable.levels or ()))


def with_reference(
    variable: Variable,
    evaluator: Evaluator,
    volume: Callable[[Table], Array],
    tables: Partitions[Table],
) -> Variable:
    """The variable with its `largest` level, if that is asked for as the reference."""
    node = variable.atom.node
    if not (isinstance(node, ast.Call) and evaluator.builtin(node) == "C" and node.keywords):
        return variable
    with blaming(node):
        if not wants_largest(node, variable.level_names):
            return variable
    totals = tables.fold(partial(volumes, variable, evaluator, volume))
    first = np.argmax(totals >= totals.max() * (1 - 1e-12))  # so that row order breaks no tie
    return replace(variable, largest=variable.level_names[first])
