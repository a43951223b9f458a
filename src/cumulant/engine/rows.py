"""The rows of a fit, as blocks, and the one pass that sums over them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np

from cumulant.design.base import Design
from cumulant.design.dense import Dense
from cumulant.families.elementary import with_compiled
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.partitions import InMemory, Partitions, add
from cumulant.support.threads import alone, fold
from cumulant.support.types import Array

R = TypeVar("R")

# What gets a task longer blocks: a "bulky" result, the size of X'WX, or "light" work, on a few
# numbers for each row.
Load: TypeAlias = Literal["bulky", "light"] | None

_FEW = 1024  # rows, which no design cuts into blocks


@dataclass(frozen=True)
class Block:
    """Consecutive rows. `weights` is the product of variance weights, trials and frequencies."""

    X: Design
    y: Array
    weights: Array | None = None
    offset: Array | None = None
    frequencies: Array | None = None
    trials: Array | None = None
    first_row: int = 0  # tells blocks apart, where each needs random numbers of its own
    designs: tuple[Design | None, ...] = ()  # of the auxiliary predictors; None is a column of ones
    shifts: tuple[Array | None, ...] = ()  # their offsets
    _pieces: dict[int, list[Block]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return self.X.n_rows

    def take(self, rows: slice | Array) -> Block:
        weights, offset, frequencies, trials = (
            None if values is None else values[..., rows]
            for values in (self.weights, self.offset, self.frequencies, self.trials)
        )
        first_row = self.first_row + (rows.start if isinstance(rows, slice) else 0)
        X, y = self.X.take(rows), self.y[..., rows]
        designs = tuple(Z and Z.take(rows) for Z in self.designs)
        shifts = tuple(None if each is None else each[rows] for each in self.shifts)
        return Block(X, y, weights, offset, frequencies, trials, first_row, designs, shifts)

    def pieces(self, size: int) -> list[Block]:
        """Blocks of about equal length, at most `size`, that share this one's memory."""
        if len(self) <= size:
            return [self]
        if size not in self._pieces:
            step = math.ceil(len(self) / _even(len(self) / size))
            starts = range(0, len(self), step)
            self._pieces[size] = [self.take(slice(start, start + step)) for start in starts]
        return self._pieces[size]

    @cached_property
    def idle(self) -> Array | None:
        """A mask of the rows of zero weight, if there are any."""
        return None if self.weights is None or self.weights.all() else self.weights == 0

    def weigh(self, values: Array) -> Array:
        """The values times the weights. Rows of zero weight give zero, whatever they hold."""
        if self.weights is None:
            return values
        weighted: Array = values * self.weights
        return weighted if self.idle is None else np.where(self.idle, 0.0, weighted)

    def count(self, values: Array) -> Array:
        """The values times the number of observations that each row stands for."""
        counted = values if self.frequencies is None else values * self.frequencies
        return counted if self.idle is None else np.where(self.idle, 0.0, counted)

    @property
    def sizes(self) -> Array:
        """The weight of a single observation: its variance weight times its trials."""
        if self.weights is None:
            return np.ones(len(self))
        return self.weights if self.frequencies is None else self.weights / self.frequencies

    def predictor(self, coefficients: Array) -> Array:
        eta = self.X.times(coefficients)
        if self.offset is not None:
            eta += self.offset
        return eta


class Shape(NamedTuple):
    """What is known of the model matrix without a pass."""

    n_rows: int
    n_columns: int
    row_size: float
    gram_size: int
    gram_cost: float
    n_large: int
    widths: tuple[int, ...]  # of the blocks' `designs`


def _same(block: Block) -> Block:
    return block


class Rows:
    """All rows. Each part is cut into blocks that fit the cache, and threads share the blocks.

    `view` is applied to each block as it is used, so that a changed design costs no memory.
    """

    pilot: tuple[Rows, int] | None = None  # a sample that resolves every column, with its stride

    def __init__(self, parts: Partitions[Block], view: Callable[[Block], Block] = _same) -> None:
        self.parts, self._view, self._only = parts, view, _only_block(parts)

    @cached_property
    def shape(self) -> Shape:
        if self._only is not None:
            return _shape(self._only)
        shapes = self.parts.gather(_shape)
        return max(shapes)._replace(n_rows=sum(shape.n_rows for shape in shapes))

    def viewed(self, change: Callable[[Block], Block]) -> Rows:
        view = self._view
        rows = Rows(self.parts, lambda block: change(view(block)))
        rows.shape = self.shape
        return rows

    def of(self, change: Callable[[Block], Block]) -> Rows:
        """As `viewed`, for a change that gives the model matrix other columns."""
        rows = self.viewed(change)
        narrow = self.parts.fold(lambda part: _shape(change(part.take(slice(0, 1)))), max)
        rows.shape = narrow._replace(n_rows=self.shape.n_rows)
        return rows

    def of_part(self, index: int) -> Rows:
        """With an auxiliary predictor's design as the model matrix."""

        def change(block: Block) -> Block:
            ones = Dense(np.empty((len(block), 0)), intercept=True)
            return replace(block, X=block.designs[index] or ones)

        return self.of(change)

    def select(self, keep: Array) -> Rows:
        """A copy with only the columns where the mask is true, kept where the rows lie."""
        view = self._view

        def narrowed(part: Block) -> Block:
            block = view(part)
            return replace(block, X=block.X.select(keep))

        return Rows(self.parts.map(narrowed))

    def reweighted(self, multipliers: Callable[[Block], Array]) -> Rows:
        """With each weight times a multiplier, which is worked out once."""
        view = self._view

        def change(part: Block) -> Block:
            return replace(part, weights=part.weigh(multipliers(view(part)))) if len(part) else part

        rows = Rows(self.parts.map(change), view)
        rows.shape = self.shape
        return rows

    def sum(
        self, task: Callable[[Block], R], combine: Callable[[R, R], R] = add, load: Load = None
    ) -> R:
        """The task's results for the blocks, combined in the order of the rows."""
        view = self._view
        if self._only is not None:
            return alone(task, view(self._only))

        def over(part: Block) -> R | None:
            if not len(part):
                return None
            blocks = part.pieces(_block_rows(part.X, load))
            return fold(lambda block: _run(task, view(block)), blocks, combine)

        def either(left: R | None, right: R | None) -> R | None:
            return add(left, right) if left is None or right is None else combine(left, right)

        return self.parts.fold(over, either)  # type: ignore[return-value]

    def gather(self, task: Callable[[Block], R]) -> list[R]:
        """The task's result for each block."""
        return self.sum(lambda block: [task(block)], operator.add)

    def gram(self, float32: bool = False) -> Symmetric:
        """X'WX with the rows' own weights."""
        return self.sum(lambda b: b.X.gram(b.weigh(np.ones(len(b))), float32), load="bulky")

    @cached_property
    def column_sums(self) -> tuple[Array, Array]:
        """The weighted sums of each column and of its square."""

        def sums(block: Block) -> tuple[Array, Array]:
            weights = block.weigh(np.ones(len(block)))
            return block.X.transposed_times(weights[None])[0], block.X.squares(weights)

        return self.sum(sums)

    def sample(self, stride: int) -> Rows | None:
        """One row in `stride`, the same each time, with that much more weight and in memory."""

        def draw(part: Block) -> list[Block]:
            starts = np.arange(0, len(part) - stride + 1, stride)
            rows = starts + np.random.default_rng(0).integers(stride, size=len(starts))
            chunks = np.array_split(rows, _even(len(rows) / _block_rows(part.X, "bulky")))
            return fold(lambda chunk: [part.take(chunk)], chunks, operator.add)

        blocks = [block for block in self.parts.fold(draw, operator.add) if len(block)]
        heavier = [replace(b, weights=b.weigh(np.full(len(b), float(stride)))) for b in blocks]
        return _Sample(heavier, self._view) if blocks else None

    def thinned(self, chances: Callable[[Block], Array]) -> Rows:
        """Each row with its own chance, and weighted to make up for it, copied into memory."""
        view = self._view

        def draw(part: Block) -> list[Block]:
            if not len(part):
                return []
            block = view(part)
            pieces = block.pieces(_block_rows(part.X, None))
            chance = np.concatenate(fold(lambda piece: [chances(piece)], pieces, operator.add))
            rows = np.flatnonzero(np.random.default_rng(part.first_row).random(len(part)) < chance)
            block, chance = block.take(rows), np.minimum(chance[rows], 1)
            if (chance < 1).any():
                block = replace(block, weights=block.weigh(1 / chance))
            return [block] if len(block) else []

        return Rows(InMemory(self.parts.fold(draw, operator.add)))


class _Sample(Rows):
    """Small parts in memory, whose blocks the threads share as if they were of one part."""

    def __init__(self, blocks: list[Block], view: Callable[[Block], Block]) -> None:
        self.blocks = [view(block) for block in blocks]
        super().__init__(InMemory(self.blocks))

    def viewed(self, change: Callable[[Block], Block]) -> Rows:
        return _Sample(self.blocks, change)

    def sum(
        self, task: Callable[[Block], R], combine: Callable[[R, R], R] = add, load: Load = None
    ) -> R:
        blocks = [piece for b in self.blocks for piece in b.pieces(_block_rows(b.X, load))]
        return fold(lambda block: _run(task, block), blocks, combine)


def _only_block(parts: Partitions[Block]) -> Block | None:
    """The rows, if they are so few that sharing them out would take as long as the sums."""
    if isinstance(parts, InMemory) and len(parts.parts) == 1 and 0 < len(parts.parts[0]) <= _FEW:
        return cast(Block, parts.parts[0])
    return None


def _run(task: Callable[[Block], R], block: Block) -> R:
    return with_compiled(task, block) if block.X.is_compiled else task(block)


def _even(count: float) -> int:
    """Threads come in pairs, and an odd block would keep one waiting."""
    return 2 * max(math.ceil(count / 2), 1)


def _block_rows(X: Design, load: Load) -> int:
    rows = X.block_rows
    if load == "bulky":  # enough to repay adding up the results
        enough, half = int(8 * X.gram_size / max(X.row_size, 1)), math.ceil(X.n_rows / 2)
        return max(rows, half if enough / 4 < half < enough else enough)
    if load == "light" and X.is_compiled:  # or threads would queue for the interpreter
        return min(max(rows, math.ceil(X.n_rows / 8)), 4 * rows)
    return rows


def _shape(part: Block) -> Shape:
    X, widths = part.X, tuple(Z.n_columns if Z else 1 for Z in part.designs)
    return Shape(X.n_rows, X.n_columns, X.row_size, X.gram_size, X.gram_cost, X.n_large, widths)
