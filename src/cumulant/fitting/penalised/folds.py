"""Assigning observations to folds.

A row that stands for many observations is split among the folds, as separate rows would be.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.data.table import as_level
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.numbering import Numbering, cluster_codes, coded_column
from cumulant.fitting.scatter import is_weighted, is_whole
from cumulant.model.base import Problem
from cumulant.solvers.driver import require_count
from cumulant.support.errors import DataError, counted
from cumulant.support.types import Array

_MOST_FOLDS = 1000
_MOST_DEALT = 5_000_000  # observations; if grouped rows hold more, multinomial draws split them


@dataclass(frozen=True)
class Folds:
    """`folds` is their number, or a column's name, or a value for each row."""

    folds: Any
    groups: Any
    seed: int

    def __post_init__(self) -> None:
        require_count("seed", self.seed)
        if not self.are_given:
            require_count("folds", self.folds, least=2)
        elif self.groups is not None or self.seed:
            raise ValueError("Folds that are given need no `groups` or `seed`. Leave those out.")

    @property
    def are_given(self) -> bool:
        return isinstance(self.folds, str) or np.ndim(self.folds) > 0


def whole_rows(problem: Problem, how: Folds) -> tuple[Array, list[Any]]:
    """Each row's fold, with no row split among folds, and the folds' names."""
    if how.are_given:
        codes, places, values = coded_column(problem.training, how.folds, "folds")
        present, codes = np.unique(codes[places], return_inverse=True)
        if not 1 < len(present) <= _MOST_FOLDS:
            raise DataError(
                f"`folds` must number from 2 to {_MOST_FOLDS} folds, and has "
                f"{counted(len(present), 'value')}. To keep groups of rows together, give `groups`."
            )
        names = list(map(as_level, values[present]))
        order = sorted(range(len(names)), key=lambda j: (isinstance(names[j], str), names[j]))
        return np.argsort(order)[codes], [names[j] for j in order]
    in_fold = _deal(problem, how, np.ones((problem.training.rows.shape.n_rows, 1), dtype=np.int64))
    folds = sum(fold * in_fold(fold)[:, 0] for fold in range(how.folds))
    return np.asarray(folds), list(range(1, how.folds + 1))


def splits(problem: Problem, how: Folds) -> Iterator[tuple[Rows, Rows]]:
    """For each fold, the training rows and the held-out rows: both are all the rows, reweighted."""
    counts, place = _observations(problem), Numbering(problem.training)
    totals = counts.sum(axis=1)
    if how.are_given:
        codes, names = whole_rows(problem, how)
        held_out = (counts * (codes == fold)[:, None] for fold in range(len(names)))
    else:
        held_out = map(_deal(problem, how, counts), range(how.folds))  # type: ignore[assignment]

    def only(some: Array) -> Rows:
        def view(block: Block) -> Block:
            own = some[place(block)]
            kept = own.sum(axis=1)
            y = block.y if own.shape[1] == 1 else own[:, 1] / np.maximum(kept, 1)
            return replace(block, y=y, weights=block.weigh(kept / totals[place(block)]))

        return problem.training.rows.viewed(view)

    for held in held_out:
        yield only(counts - held), only(held)


def _column(problem: Problem, values: Callable[[Block], Array]) -> Array:
    return np.concatenate(problem.training.rows.gather(values), axis=-1)


def _observations(problem: Problem) -> Array:
    """How many observations each row stands for, as one column. Binomial trials have two columns:
    the failures and the successes."""
    family, roles = problem.family, problem.model.roles
    counts = _column(problem, lambda block: block.count(np.ones(len(block))))
    if family.estimates_dispersion or not ("trials" in roles or "weights" in roles):
        return counts.astype(np.int64)[:, None]
    sizes = _column(problem, lambda block: block.sizes if block.trials is None else block.trials)
    y = _column(problem, lambda block: block.y)
    if y.ndim == 1 and is_whole(sizes).all():
        has_trials = "trials" in roles or is_weighted(problem.training.rows, family)
        if family.response == "binary" and has_trials and is_whole(y * sizes).all():
            return np.asarray(np.rint(np.stack([1 - y, y]) * sizes * counts).T, np.int64)
        if not has_trials and _is_a_table_of_counts(problem, y):
            counts = np.rint(counts * sizes)
    return counts.astype(np.int64)[:, None]


def _is_a_table_of_counts(problem: Problem, y: Array) -> bool:
    """Whether the rows are the cells of a contingency table, so that their weights are counts.

    Many rows then share their predictors, and no two of those share a response. Other weights, such
    as a survey's, belong to single observations, which are not split.
    """
    # Rows with the same predictors agree, to rounding, on a random combination of the columns.
    blend = np.random.default_rng(0).uniform(1, 2, (1, problem.training.rows.shape.n_columns))
    fractions, powers = np.frexp(_column(problem, lambda block: block.X.times(blend)[0]))
    cells = np.unique(np.ldexp(fractions.round(11), powers), return_inverse=True)[1]
    is_distinct = len(np.unique(np.column_stack([cells, y]), axis=0)) == len(y)
    return bool(is_distinct and cells.max() < 0.75 * len(y))


def _deal(problem: Problem, how: Folds, counts: Array) -> Callable[[int], Array]:
    """A function that gives, for a fold, how many of each row's `counts` are in it.

    Folds are stratified if the response is a class, unless there are `groups`.
    """
    rng, k, family = np.random.default_rng(how.seed), how.folds, problem.family
    if how.groups is not None:
        groups = cluster_codes(problem.model, problem.training, how.groups, "groups")
        folds = _in_turn(rng.permutation(groups.max() + 1), k, "group")[groups]
        return lambda fold: counts * (folds == fold)[:, None]
    if counts.sum() > max(_MOST_DEALT, len(counts)):
        shares = rng.multinomial(counts, np.full(k, 1 / k))
        return lambda fold: shares[..., fold]
    cells = np.repeat(np.arange(counts.size), counts.ravel())
    order = rng.permutation(len(cells))
    if family.response in ("binary", "classes", "ordered") and not family.is_composite:
        is_split = counts.shape[1] == 2
        classes = cells % 2 if is_split else _column(problem, lambda b: np.rint(b.y))[cells]
        order = order[np.argsort(classes[order], kind="stable")]
    folds = _in_turn(order, k, "row")
    return lambda fold: np.bincount(cells[folds == fold], None, counts.size).reshape(counts.shape)


def _in_turn(order: Array, k: int, noun: str) -> Array:
    """Each item's fold, when they are dealt in this order to the k folds in turn."""
    if len(order) < k:
        raise DataError(f"There are {k} folds and only {counted(len(order), noun)}. Lower `folds`.")
    return np.asarray(np.argsort(order) % k, dtype=np.int32)
