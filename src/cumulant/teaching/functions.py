"""A user's function as Newton's method sees it: a residual to make zero, and a merit to lower."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.engine.objective import Form, Point
from cumulant.families.base import Curvature
from cumulant.solvers.driver import EPSILON
from cumulant.types import Array

Given = Callable[[Any], Any]
Map = Callable[[Array], Array]


class Target(ABC):
    """`residual` is what should vanish, and `jacobian` its derivative."""

    value: Map
    residual: Map
    jacobian: Map
    label: str  # of the residual

    @abstractmethod
    def evaluate(self, x: Array, curvature: Curvature = None, form: Form = "exact") -> Point:
        """The merit that the line search lowers, and its gradient."""

    def correction(self, x: Array, safeguarded: bool) -> Array | None:
        """What Newton's method takes from x; None where the derivative is flat."""
        residual, jacobian = self.residual(x), self.jacobian(x)
        if not residual.any():
            return residual
        try:
            correction = np.linalg.solve(jacobian, residual)
        except np.linalg.LinAlgError:
            return None
        return correction if np.isfinite([*correction, *jacobian.flat]).all() else None

    def verdict(self, x: Array) -> str:
        """The outcome at a point where the residual vanishes."""
        return "converged"


class Zero(Target):
    label = "f(x)"

    def __init__(self, f: Given, derivative: Given | None, x0: Array) -> None:
        n = x0.size
        self.value = self.residual = _Checked(f, "f", x0, (n,))
        self.jacobian = _derivative(self.residual, derivative, "derivative", x0, (n, n))
        self._size = np.abs(self.residual(x0.ravel())).max() or 1.0  # keeps the squares in range

    def evaluate(self, x: Array, curvature: Curvature = None, form: Form = "exact") -> Point:
        residual = self.residual(x) / self._size
        return _point(x, residual @ residual / 2, residual @ self.jacobian(x) / self._size)


class Peak(Target):
    label = "f'(x)"

    def __init__(self, f: Given, gradient: Given | None, hessian: Given | None, x0: Array) -> None:
        n = x0.size
        self.value = _Checked(f, "f", x0, ())
        self.residual = _derivative(self.value, gradient, "gradient", x0, (n,))
        self.jacobian = _derivative(self.residual, hessian, "hessian", x0, (n, n))

    def evaluate(self, x: Array, curvature: Curvature = None, form: Form = "exact") -> Point:
        return _point(x, -self.value(x), -self.residual(x))

    def correction(self, x: Array, safeguarded: bool) -> Array | None:
        """Safeguarded, it takes every curvature to be downward, and so always heads uphill."""
        if not safeguarded:
            return super().correction(x, safeguarded)
        gradient, (curvatures, directions) = self.residual(x), self._axes(x)
        slopes = gradient @ directions
        # Where there is no curvature, go about as far as x is from zero.
        reach = np.abs(directions / np.maximum(np.abs(x), 1.0)[:, None]).max(axis=0)
        sizes = np.where(np.abs(curvatures) > 1e-14, np.abs(curvatures), np.abs(slopes) * reach)
        return np.asarray(-directions @ (slopes / np.where(sizes > 0, sizes, 1.0)))

    def verdict(self, x: Array) -> str:
        """Values a little way off decide, since a curvature near zero cannot."""
        curvatures, directions = self._axes(x)
        directions *= 1e-3 / np.abs(directions / np.maximum(np.abs(x), 1.0)[:, None]).max(axis=0)
        here = self.value(x)
        rises = np.array([self.value(x + d) - here for d in (*directions.T, *-directions.T)])
        higher = rises > 1e-13 * abs(here)
        if higher.any():
            return "minimum" if higher.all() else "saddle"
        return "converged" if (rises < 0).any() or (curvatures < 0).all() else "flat"

    def _axes(self, x: Array) -> tuple[Array, Array]:
        """The curvatures and their directions (columns), free of the units of x."""
        hessian = np.nan_to_num(self.jacobian(x), posinf=0, neginf=0)
        scales = np.sqrt(np.abs(hessian.diagonal()))
        scales[scales == 0] = 1.0
        curvatures, directions = np.linalg.eigh(
            (hessian + hessian.T) / 2 / scales / scales[:, None]
        )
        return curvatures, directions / scales[:, None]


def _point(x: Array, value: Array | float, gradient: Array) -> Point:
    return Point(x, float(value) if np.isfinite(value + gradient.sum()) else math.inf, gradient)


class _Checked:
    """It takes a vector and gives an array of the right shape, which is NaN outside the domain."""

    def __init__(self, function: Given, name: str, x0: Array, shape: tuple[int, ...]) -> None:
        if not callable(function):
            raise TypeError(f"`{name}` must be a function, not {function!r}.")
        self._function, self._is_scalar, self._shape = function, not x0.ndim, shape
        first = np.asarray(self._raw(x0.ravel()))  # here an error is the user's to see
        if first.dtype.kind not in "fiuO" or first.size != math.prod(shape):
            wanted = "a number" if math.prod(shape) == 1 else f"an array of shape {shape}"
            raise ValueError(f"`{name}` must give {wanted}, but at `x0` it gave {first.tolist()}.")
        if not np.isfinite(first.astype(float)).all():
            raise ValueError(f"`{name}` is not finite at `x0`. Start where it is.")

    def _raw(self, x: Array) -> Any:
        return self._function(x[0] if self._is_scalar else x.copy())

    def __call__(self, x: Array) -> Array:
        try:
            result = self._raw(x)
        except (ValueError, ArithmeticError):  # as from math.log(-1)
            return np.full(self._shape, math.nan)
        return np.array(result, dtype=float).reshape(self._shape)


def _derivative(of: Map, given: Given | None, name: str, x0: Array, shape: tuple[int, ...]) -> Map:
    if given is not None:
        return _Checked(given, name, x0, shape)
    return _Differences(of, EPSILON ** (1 / 4 if isinstance(of, _Differences) else 1 / 3))


@dataclass(frozen=True)
class _Differences:
    """Central differences, by each member of x in turn on the last axis."""

    function: Map
    step: float

    def __call__(self, x: Array) -> Array:
        return np.stack([self._partial(x, j) for j in range(len(x))], axis=-1)

    def _partial(self, x: Array, j: int) -> Array:
        change = np.zeros(len(x))
        for scale in max(abs(x[j]), 1.0), abs(x[j]):  # the second is for a domain that ends at zero
            change[j] = self.step * scale
            slope = (self.function(x + change) - self.function(x - change)) / (2 * change[j])
            if np.isfinite(slope).all():
                break
        return np.asarray(slope)
