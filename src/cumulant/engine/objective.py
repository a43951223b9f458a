"""The function that solvers minimise: a sum of the rows' losses, plus any penalty."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from cumulant.engine.layout import Layout
from cumulant.engine.rows import Block, Load, Rows
from cumulant.engine.totals import Totals
from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array

# How the curvature is summed. "rough" allows single precision. "pooled" gives every row the mean
# curvature, and so reuses X'WX.
Form: TypeAlias = Literal["exact", "rough", "pooled"]

_MOST_ENTRIES = 2500**2


class RowLoss(Protocol):
    """The part of a family that the pass uses."""

    def at(self, auxiliary: Array) -> RowLoss: ...

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives: ...


class Point(NamedTuple):
    """The value is infinite outside the domain."""

    x: Array
    value: float
    gradient: Array
    hessian: Symmetric | None = None
    inner: Array | None = None  # the curvature's diagonal, at a large factor's columns alone


@dataclass(frozen=True)
class Quadratic:
    """The penalty (b - centre)' precision (b - centre) / 2. A vector is a diagonal precision."""

    precision: Array
    centre: Array

    def value_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        away = _finite(parameters) - self.centre
        gradient = self.precision * away if self.precision.ndim == 1 else self.precision @ away
        return float(away @ gradient) / 2, gradient

    def leading(self, size: int) -> Quadratic:
        """The penalty on the first parameters alone."""
        return Quadratic(self.precision[(slice(size),) * self.precision.ndim], self.centre[:size])

    def added_to(self, hessian: Symmetric) -> Symmetric:
        if self.precision.ndim == 1:
            return hessian.plus_diagonal(self.precision)
        return Symmetric.of(hessian.dense() + self.precision)


@dataclass(frozen=True)
class Elastic(Quadratic):
    """Adds absolute . |b|, whose slope is given as zero at its kink."""

    absolute: Array

    def value_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        value, gradient = super().value_and_gradient(parameters)
        slope = self.absolute * np.sign(parameters)
        return value + float(slope @ _finite(parameters)), gradient + slope

    def leading(self, size: int) -> Elastic:
        return Elastic(self.precision[:size], self.centre[:size], self.absolute[:size])


def _finite(parameters: Array) -> Array:
    """An infinite theta, which stands last, bears no penalty."""
    return np.append(parameters[:-1], 0.0) if parameters[-1] == math.inf else parameters


class Sample(NamedTuple):
    """One row in `stride`: enough to determine every coefficient."""

    rows: Rows
    stride: int


@dataclass
class Tally:
    passes: float = 0.0


@dataclass(frozen=True)
class Objective:
    """A function of the `free` parameters. The others keep their values in `held_values`."""

    rows: Rows
    family: Family
    layout: Layout
    totals: Totals
    gram: Symmetric | None  # X'WX, perhaps from a sample; None where it was not formed
    free: Array
    held_values: Array
    penalty: Quadratic | None = None
    loss: RowLoss | None = None  # in place of the family's own
    sample: Sample | None = None
    stride: int = 1  # how many rows each of these stands for, if they are a sample
    follows_inner: bool = False  # whether a pass with no curvature still gives `Point.inner`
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

    def holding(self, held: Array, parameters: Array) -> Objective:
        """The objective with these parameters, too, fixed at the values given."""
        return replace(self, free=self.free & ~held, held_values=parameters)

    def evaluate(self, x: Array, curvature: Curvature = None, form: Form = "exact") -> Point:
        """One pass over the rows."""
        parameters, layout = self.parameters(x), self.layout
        coefficients, auxiliary = layout.split(parameters)
        loss = (self.loss or self.family).at(auxiliary)
        pooled = bool(curvature) and form == "pooled" and self.gram is not None
        kind = curvature or ("expected" if self.follows_inner else None)

        def sums(block: Block) -> tuple[Any, ...]:
            row = loss.derivatives(block.y, block.predictor(coefficients), kind)
            entries = {place: block.weigh(entry) for place, entry in row.curvature.items()}
            second: Any = None
            if pooled:
                second = _Entries(
                    {place: entry.sum(keepdims=True) for place, entry in entries.items()}
                )
            elif curvature:
                second = layout.hessian(block.X, entries, form == "rough")
            elif kind:
                second = block.X.inner_squares(entries[0, 0])
            gradient = layout.gradient(block.X, block.weigh(row.slope))
            return block.weigh(row.loss).sum(), gradient, second

        load: Load = "bulky" if curvature and not pooled else "light" if layout.k == 1 else None
        value, gradient, hessian = self.rows.sum(sums, load=load)
        self.tally.passes += 1 / self.stride
        if self.stride > 1:
            value, gradient = value * self.stride, gradient * self.stride
            hessian = None if hessian is None else hessian * self.stride
        inner = None
        if isinstance(hessian, _Entries):
            hessian = self._pooled(hessian)
        elif isinstance(hessian, np.ndarray):
            inner = np.pad(hessian, (0, layout.n_auxiliary)) + self.penalty_diagonal
            inner, hessian = inner[self.free], None
        if self.penalty is not None:
            extra, pull = self.penalty.value_and_gradient(parameters)
            value, gradient = value + extra, gradient + pull
            hessian = None if hessian is None else self.penalty.added_to(hessian)
        if self.size < len(parameters):
            gradient = gradient[self.free]
            hessian = None if hessian is None else hessian.select(self.free)
        value = float(value) if math.isfinite(value + gradient.sum()) else math.inf
        return Point(x, value, gradient, hessian, inner)

    @property
    def penalty_diagonal(self) -> Array | float:
        if self.penalty is None:
            return 0.0
        precision = self.penalty.precision
        return precision if precision.ndim == 1 else precision.diagonal()

    def _pooled(self, entries: _Entries) -> Symmetric:
        gram = self.gram
        assert gram is not None
        share = 1 / self.totals.total_weight
        return self.layout.assemble(entries, lambda total: gram * (total[0] * share), lambda _: 0.0)

    def diagonal(self, x: Array) -> tuple[Array, Array]:
        """The expected curvature of every parameter with itself, and with its own intercept."""
        layout = self.layout
        coefficients, auxiliary = layout.split(self.parameters(x))
        loss = (self.loss or self.family).at(auxiliary)

        def sums(block: Block) -> tuple[Array, Array]:
            entries = loss.derivatives(block.y, block.predictor(coefficients), "expected").curvature
            own = np.stack([block.weigh(entries[i, i]) for i in range(layout.k + len(auxiliary))])
            squares = [block.X.squares(weights) for weights in own[: layout.k]]
            totals = layout.gradient(block.X, own)
            return np.concatenate([*squares, layout.split(totals)[1]]), totals

        squares, totals = self.rows.sum(sums)
        self.tally.passes += 1
        return squares + self.penalty_diagonal, totals

    @cached_property
    def l1_weights(self) -> Array | None:
        """The weight of each free parameter's absolute value in the penalty, if any has one."""
        return self.penalty.absolute[self.free] if isinstance(self.penalty, Elastic) else None

    @property
    def curvature_size(self) -> int:
        """How many numbers the curvature stores."""
        return self.rows.shape.gram_size if self.layout.k == 1 else self.layout.size**2

    @property
    def curvature_cost(self) -> float:
        """The time that the curvature takes, in passes."""
        return self.rows.shape.gram_cost * self.layout.k

    @property
    def is_wide(self) -> bool:
        """Whether the curvature is too large to be worth forming."""
        return self.gram is None and self.curvature_size > _MOST_ENTRIES

    def unit(self, value: float) -> float:
        """The rise in twice the objective that one standard error makes, or less.

        Tolerances are shares of it, which frees them of the scale of the response and the weights.
        """
        totals, family = self.totals, self.family
        if family.estimates_dispersion and family.response != "binary":
            return 2 * abs(value) / totals.nobs
        events = min(1.0, 1e4 * abs(totals.means.item(0)) or 1.0)
        return float(min(1.0, events * totals.total_weight / totals.nobs))

    @cached_property
    def is_unbounded(self) -> bool:
        """Whether every predictor is valid."""
        return self.family.domain == (-math.inf, math.inf)


class _Entries(dict[tuple[int, int], Array]):
    """The totals of the rows' second derivatives."""

    def __add__(self, other: _Entries) -> _Entries:
        return _Entries({place: total + other[place] for place, total in self.items()})

    def __mul__(self, factor: float) -> _Entries:
        return _Entries({place: total * factor for place, total in self.items()})
