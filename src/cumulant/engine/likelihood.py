"""The sum of the rows' losses, plus any penalties: the objective of every fit."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from cumulant.engine.layout import Entries, Layout, RowLoss
from cumulant.engine.objective import Objective, Point
from cumulant.engine.penalties import Penalty, penalised, penalty_at
from cumulant.engine.rows import Block, Load, Rows
from cumulant.engine.totals import Totals
from cumulant.families.base import Curvature, Family
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array

_MOST_ENTRIES = 2500**2


@dataclass
class Tally:
    passes: float = 0.0


class First(NamedTuple):
    """The first step of IRLS: a factor of `gram` at the `live` columns, and X'Wz."""

    factor: Cholesky
    live: Array
    pull: Array
    mean_weight: float  # of W, over the rows' own


@dataclass(frozen=True)
class Likelihood(Objective):
    """Minus the log-likelihood at unit dispersion, as a function of the `free` parameters."""

    is_sum_over_rows: ClassVar[bool] = True

    rows: Rows
    family: Family
    layout: Layout
    totals: Totals
    gram: Symmetric | None  # X'WX or a stand-in, such as a sample's; None where it was not formed
    free: Array
    held_values: Array  # of the parameters that are not free
    penalties: tuple[Penalty, ...] = ()
    loss: RowLoss | None = None  # in place of the family's own
    first: First | None = None
    tally: Tally = field(default_factory=Tally)

    @cached_property
    def size(self) -> int:
        return int(np.count_nonzero(self.free))

    def parameters(self, x: Array) -> Array:
        """All parameters, given the free ones."""
        if self.size == len(self.free):
            return x
        parameters = self.held_values.copy()
        parameters[self.free] = x
        return parameters

    def holding(self, held: Array, parameters: Array) -> Self:
        """The objective with these parameters, too, fixed at the values given."""
        return replace(self, free=self.free & ~held, held_values=parameters)

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        if not curvature:
            return self.point(x, *self.sweep(x))
        return self.point(x, *self.sweep(x, curvature, self.layout.hessian, "bulky"))

    def sweep(
        self,
        x: Array,
        kind: Curvature = None,
        second: Callable[[Block, Entries], Any] | None = None,
        load: Load = None,
    ) -> tuple[float, Array, Any]:
        """The one pass: the loss, its gradient, and the sum of `second` of the rows' curvatures."""
        parameters, layout, loss = self.parameters(x), self.layout, self.loss or self.family

        def sums(block: Block) -> tuple[float, Array, Any]:
            row = layout.derivatives(loss, block, parameters, kind)
            entries = {place: block.weigh(entry) for place, entry in row.curvature.items()}
            gradient = layout.gradient(block, block.weigh(row.slope))
            total = second and second(block, entries)
            return block.weigh(row.loss).sum(), gradient, total

        self.tally.passes += 1
        return self.rows.sum(sums, load=load or ("light" if layout.k == 1 else None))

    def point(self, x: Array, value: float, gradient: Array, hessian: Symmetric | None) -> Point:
        """From the rows' sums: with the penalties, and for the free parameters alone."""
        if self.penalties:
            extra, pull = penalty_at(self.penalties, self.parameters(x))
            value, gradient = value + extra, gradient + pull
            hessian = None if hessian is None else penalised(hessian, self.penalties)
        if self.size < len(gradient):
            gradient = gradient[self.free]
            hessian = None if hessian is None else hessian.select(self.free)
        value = float(value) if math.isfinite(value + gradient.sum()) else math.inf
        return Point(x, value, gradient, hessian)

    def diagonal(self, x: Array) -> tuple[Array, Array]:
        """The expected curvature of every parameter with itself, and with its own intercept."""
        layout, parameters, loss = self.layout, self.parameters(x), self.loss or self.family

        def sums(block: Block) -> tuple[Array, Array]:
            entries = layout.derivatives(loss, block, parameters, "expected").curvature
            own = np.stack([block.weigh(entries[i, i]) for i in range(layout.n_predictors)])
            squares = [block.X.squares(weights) for weights in own[: layout.k]]
            totals = layout.gradient(block, own)
            return np.concatenate([*squares, layout.split(totals)[1]]), totals

        squares, totals = self.rows.sum(sums)
        self.tally.passes += 1
        return squares + self.penalty_diagonal, totals

    @cached_property
    def penalty_diagonal(self) -> Array:
        return sum((each.diagonal for each in self.penalties), np.zeros(len(self.free)))

    @cached_property
    def l1_weights(self) -> Array | None:
        weights = [each.l1[self.free] for each in self.penalties if each.l1 is not None]
        return np.sum(weights, axis=0) if weights else None

    @property
    def passes(self) -> float:
        return self.tally.passes

    @property
    def is_quadratic(self) -> bool:
        return self.family.is_quadratic

    @property
    def is_canonical(self) -> bool:
        return self.family.is_canonical

    @property
    def curvature_size(self) -> int:
        """How many numbers the curvature stores."""
        return self.rows.shape.gram_size * self.layout.k**2

    @property
    def curvature_cost(self) -> float:
        """The time that the curvature takes, in passes."""
        return self.rows.shape.gram_cost * self.layout.k

    @property
    def is_wide(self) -> bool:
        """Whether the curvature is too large to be worth forming."""
        return self.gram is None and self.curvature_size > _MOST_ENTRIES

    def unit(self, value: float) -> float:
        """Tolerances are shares of it, and so free of the scale of the response and weights."""
        totals, family = self.totals, self.family
        if family.is_composite:
            return (
                1.0
                if family.weights_are_precisions
                else min(1.0, totals.total_weight / totals.nobs)
            )
        if family.estimates_dispersion and family.response != "binary":
            return 2 * abs(value) / totals.nobs
        events = min(1.0, 1e4 * abs(totals.means.item(0)) or 1.0)
        return float(min(1.0, events * totals.total_weight / totals.nobs))

    @cached_property
    def is_unbounded(self) -> bool:
        return self.family.domain == (-math.inf, math.inf)
