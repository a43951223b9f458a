"""A user's function as Newton's method sees it: a residual to make zero, and a merit to lower."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cumulant.engine.objective import Point
from cumulant.families.base import Curvature
from cumulant.solvers.driver import EPSILON
from cumulant.support.types import Array

Given = Callable[[Any], Any]
Map = Callable[[Array], Array]

_MOST_REFINEMENTS, _SHRINK = 16, 7  # how often a difference's step is divided, and by what
_MIXTURES = 64  # directions between the axes, in which a peak is put to the test


class Target(ABC):
    """`residual` is what should vanish, and `jacobian` its derivative."""

    value: Map
    residual: Map
    jacobian: Map
    label: str  # of the residual

    @abstractmethod
    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        """The merit that the line search lowers, and its gradient."""

    def correction(self, x: Array, safeguarded: bool) -> Array | None:
        """What Newton's method subtracts from x, or None where the derivative is flat."""
        residual, jacobian = self.residual(x), self.jacobian(x)
        if not residual.any():
            return residual
        try:
            correction = np.linalg.solve(jacobian, residual)
        except np.linalg.LinAlgError:
            return None
        return correction if np.isfinite([*correction, *jacobian.flat]).all() else None

    @abstractmethod
    def verdict(self, x: Array, reach: float) -> str:
        """The outcome once steps are small, judged by the values a relative `reach` from x."""


class Zero(Target):
    label = "f(x)"

    def __init__(self, f: Given, derivative: Given | None, x0: Array) -> None:
        n = x0.size
        self.value = self.residual = _Checked(f, "f", x0, (n,))
        self.jacobian = _derivative(self.residual, derivative, "derivative", x0, (n, n))
        self._size = np.abs(self.residual(x0.ravel())).max() or 1.0  # keeps the squares in range

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        residual = self.residual(x) / self._size
        return _point(x, residual @ residual / 2, residual @ self.jacobian(x) / self._size)

    def verdict(self, x: Array, reach: float) -> str:
        """A pole or a wrong derivative also gives small steps. At a zero, |f| is larger nearby."""
        reach *= math.sqrt(2)  # a round distance might lead to another zero
        changes, here = np.diag(reach * np.maximum(np.abs(x), 1.0)), np.abs(self.residual(x))
        around = np.abs([self.residual(x + change) for change in (*changes, *-changes)])
        if not (here <= np.fmax.reduce(around, initial=0) / 2).all():
            return "stalled"
        is_tail = (around <= here).all(axis=1).any()  # no larger on some side
        return "flat" if is_tail else "converged"


class Peak(Target):
    label = "f'(x)"

    def __init__(self, f: Given, gradient: Given | None, hessian: Given | None, x0: Array) -> None:
        n = x0.size
        self.value = _Checked(f, "f", x0, ())
        self.residual = _derivative(self.value, gradient, "gradient", x0, (n,))
        self.jacobian = _derivative(self.residual, hessian, "hessian", x0, (n, n))

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        return _point(x, -self.value(x), -self.residual(x))

    def correction(self, x: Array, safeguarded: bool) -> Array | None:
        """If safeguarded, the Hessian's eigenvalues are all made negative, so the step goes uphill
        (Nocedal and Wright 2006, section 3.4)."""
        if not safeguarded:
            return super().correction(x, safeguarded)
        gradient, (curvatures, directions) = self.residual(x), self._axes(x)
        slopes = gradient @ directions
        # Where there is no curvature, go about as far as x is from zero.
        reach = np.abs(directions / np.maximum(np.abs(x), 1.0)[:, None]).max(axis=0)
        sizes = np.where(np.abs(curvatures) > 1e-14, np.abs(curvatures), np.abs(slopes) * reach)
        return np.asarray(-directions @ (slopes / np.where(sizes > 0, sizes, 1.0)))

    def verdict(self, x: Array, reach: float) -> str:
        """Compare values nearby, since a curvature near zero cannot tell a peak from a saddle.

        Without curvature, higher ground may lie between the axes, or on a ridge that bends away
        from one. So mixtures of the axes are tried too, and each axis is followed along its crest.
        """
        (curvatures, axes), here, n = self._axes(x), self.value(x), len(x)
        lengths = np.abs(axes / np.maximum(np.abs(x), 1.0)[:, None]).max(axis=0)
        axes, curvatures = axes / lengths, curvatures / lengths**2
        mixtures = np.random.default_rng(0).normal(size=(_MIXTURES * (n > 1), n))
        shares = np.vstack([np.eye(n), mixtures / np.linalg.norm(mixtures, axis=1)[:, None]])

        def rise(move: Array) -> float:
            point = crest = x + axes @ move
            if not move.all():  # Newton's step along the other axes, where it is a short one
                steps = -(self.residual(point) @ axes) / curvatures
                is_taken = (move == 0) & (curvatures < 0) & (np.abs(steps) < np.abs(move).max())
                crest = point + axes @ np.where(is_taken, steps, 0.0)
            return float(np.fmax(self.value(point), self.value(crest)) - here)

        slopes = []
        for away in reach / 1000, reach, 100 * reach:  # the farther may lie on another hill
            rises = np.array([rise(away * share) for share in (*shares, *-shares)])
            if not (rises >= -1e-13 * abs(here)).any():
                return "converged"
            higher = rises > 1e-13 * max(abs(here), -rises[np.isfinite(rises)].min(initial=0))
            slopes.append(rises[higher & (np.roll(rises, len(shares)) < 0)].max(initial=0) / away)
            if away >= reach and higher.any():
                if slopes[0] > slopes[-1] / 2:  # a steady slope, which the gradient denies
                    return "stalled"
                return "minimum" if higher.all() else "saddle"
        return "flat"

    def _axes(self, x: Array) -> tuple[Array, Array]:
        """The curvatures and their directions (columns), free of the units of x."""
        hessian = np.nan_to_num(self.jacobian(x), posinf=0, neginf=0)
        scales = np.sqrt(np.abs(hessian.diagonal()))
        scales[scales == 0] = 1.0
        scaled = (hessian + hessian.T) / 2 / scales / scales[:, None]
        curvatures, directions = np.linalg.eigh(scaled)
        return curvatures, directions / scales[:, None]


def _point(x: Array, value: Array | float, gradient: Array) -> Point:
    return Point(x, float(value) if np.isfinite(value + gradient.sum()) else math.inf, gradient)


class _Checked:
    """The user's function, made to map a vector to an array that is NaN outside its domain."""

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
        if np.iscomplexobj(result):  # as from (-1.0) ** 0.5
            return np.full(self._shape, math.nan)
        return np.array(result, dtype=float).reshape(self._shape)


def _derivative(of: Map, given: Given | None, name: str, x0: Array, shape: tuple[int, ...]) -> Map:
    if given is not None:
        return _Checked(given, name, x0, shape)
    return _Differences(of, 1e-2 if isinstance(of, _Differences) else 1e-3)


@dataclass(frozen=True)
class _Differences:
    """Central differences, by each member of x in turn on the last axis."""

    function: Map
    step: float

    def __call__(self, x: Array) -> Array:
        here = self.function(x)
        return np.stack([self._partial(x, here, j) for j in range(len(x))], axis=-1)

    def _partial(self, x: Array, here: Array, j: int) -> Array:
        """The step shrinks until two slopes agree; then Richardson's rule cancels their error."""
        step, least = self.step * max(abs(x[j]), 1.0), math.inf
        best = coarser = np.full(here.shape, math.nan)
        for count in range(_MOST_REFINEMENTS):
            change = ((x[j] + step) - x[j]) * (np.arange(len(x)) == j)
            above, below = self.function(x + change), self.function(x - change)
            slope = (above - below) / (2 * change[j])
            if count > 1 and not slope.any():  # rounding has swallowed the step
                break
            if (error := np.abs(slope - coarser).max()) < least:
                best, least = slope + (slope - coarser) / (_SHRINK**2 - 1), error
            elif least < np.abs(best).max() / 3:  # they had begun to agree, so this is rounding
                break
            allowed = (1e-3 * np.abs(above - here) + 4 * EPSILON * np.abs(here)).max()
            if error * step <= allowed < math.inf:
                break
            coarser, step = slope, step / _SHRINK
        return best
