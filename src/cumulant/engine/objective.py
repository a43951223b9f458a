"""What a solver asks of the function that it minimises."""

from __future__ import annotations

from typing import NamedTuple, Protocol

from cumulant.families.base import Curvature
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array


class Point(NamedTuple):
    """The value is infinite outside the domain."""

    x: Array
    value: float
    gradient: Array
    hessian: Symmetric | None = None
    eliminated: Array | None = None  # the curvature's diagonal, at a large factor's columns


class Objective(Protocol):
    """A function that names this as its base needs only `evaluate`."""

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point: ...

    def unit(self, value: float) -> float:
        """The rise in twice the objective that one standard error makes, or less."""
        return 1.0

    @property
    def passes(self) -> float:
        """How often the rows have been read so far."""
        return 0.0

    @property
    def l1_weights(self) -> Array | None:
        """The multiple of each |x| that is part of the value, if any is."""
        return None

    @property
    def is_unbounded(self) -> bool:
        """Whether the value is finite everywhere."""
        return True

    @property
    def is_quadratic(self) -> bool:
        return False

    @property
    def is_canonical(self) -> bool:
        """Whether the observed curvature is the expected one."""
        return True
