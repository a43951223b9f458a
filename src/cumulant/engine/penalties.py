"""What is added to the rows' loss to shrink some of the parameters."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from cumulant.linalg.symmetric import Symmetric
from cumulant.support.partitions import add
from cumulant.support.types import Array


@dataclass(frozen=True)
class Penalty:
    """(b - centre)' precision (b - centre) / 2, plus l1 . |b|. A vector is a diagonal precision.

    Its arrays run over all the parameters, with zeros at those that are not its own. If it has a
    `rank`, which is that of its precision, the evidence is to choose its strength.
    """

    precision: Array | Symmetric
    centre: Array
    l1: Array | None = None
    rank: int = 0

    def __mul__(self, strength: float) -> Penalty:
        l1 = None if self.l1 is None else self.l1 * strength
        return Penalty(self.precision * strength, self.centre, l1, self.rank)

    @property
    def diagonal(self) -> Array:
        return self.precision.diag() if isinstance(self.precision, Symmetric) else self.precision

    def value_and_gradient(self, parameters: Array) -> tuple[float, Array]:
        """The slope of an absolute value is given as zero at its kink."""
        if parameters[-1] == math.inf:  # an infinite theta bears no penalty
            parameters = np.append(parameters[:-1], 0.0)
        away, precision = parameters - self.centre, self.precision
        gradient = precision @ away if isinstance(precision, Symmetric) else precision * away
        value = float(away @ gradient) / 2
        if self.l1 is None:
            return value, gradient
        return value + float(self.l1 @ np.abs(parameters)), gradient + self.l1 * np.sign(parameters)

    def added_to(self, hessian: Symmetric) -> Symmetric:
        if isinstance(self.precision, Symmetric):
            return hessian + self.precision
        return hessian.plus_diagonal(self.precision)

    def select(self, keep: Array) -> Penalty:
        """The penalty on the parameters where the mask is true."""
        precision, l1 = self.precision, None if self.l1 is None else self.l1[keep]
        own = precision.select(keep) if isinstance(precision, Symmetric) else precision[keep]
        return Penalty(own, self.centre[keep], l1, self.rank)


def penalty_at(penalties: Iterable[Penalty], parameters: Array) -> tuple[float, Any]:
    """The total value and gradient."""
    total: tuple[float, Any] = reduce(
        add, (each.value_and_gradient(parameters) for each in penalties), (0.0, 0.0)
    )
    return total


def penalised(hessian: Symmetric, penalties: Iterable[Penalty]) -> Symmetric:
    for penalty in penalties:
        hessian = penalty.added_to(hessian)
    return hessian


def at_strengths(penalties: Iterable[Penalty], logs: Iterable[float]) -> tuple[Penalty, ...]:
    """With these log strengths for those that have a rank, in turn."""
    own = iter(logs)
    return tuple(each * math.exp(next(own)) if each.rank else each for each in penalties)
