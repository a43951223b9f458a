"""Newton's method by itself: a zero, or a maximum, of any smooth function."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cumulant.solvers.driver import Step, require_count, require_positive
from cumulant.solvers.line_search import backtrack
from cumulant.support.errors import ConvergenceWarning, counted, warn
from cumulant.support.types import Array
from cumulant.teaching import plots
from cumulant.teaching.functions import Given, Peak, Target, Zero

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes

_FAR = 1e30  # an iterate this many times the size of the start has diverged
_OUTCOMES = {
    "flat": "The derivative is flat, or too small for differences to show. Try another start.",
    "cycle": "The steps go round in a cycle. Try another start, or safeguard=True.",
    "saddle": "This is a saddle: level, but higher on some side. Try another start.",
    "minimum": "This is a minimum, not a maximum. Try another start.",
    "diverged": "The steps run off to infinity or out of the domain; there may be no answer.",
    "stalled": "No step improves on this point. Check the derivatives, or try another start.",
    "max_iter": "It is still moving. Raise max_iter, or try another start; there may be no answer.",
}


class _Iterate(NamedTuple):
    x: Array
    value: Array
    residual: float
    step: float
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class NewtonResult:
    """Where the search ended (`x`), the function there (`value`), and why (`outcome`).

    The outcome is "converged", "flat", "cycle", "saddle", "minimum", "diverged", "stalled" or
    "max_iter". All but the first come with a ConvergenceWarning.

    >>> import cumulant as cm
    >>> result = cm.newton_root(lambda x: 2 * x - 1, 0, lambda x: 2)
    >>> result.x, result.outcome, result.converged, result.n_iter
    (0.5, 'converged', True, 1)
    """

    x: Any
    value: Any
    outcome: str
    converged: bool
    n_iter: int
    _target: Target
    _iterates: list[_Iterate]

    @property
    def trace(self) -> pd.DataFrame:
        """A row for the start and each iteration; `step` is the share of Newton's step taken.

        >>> import cumulant as cm
        >>> cm.newton_root(lambda x: x**2 - 4, 1, lambda x: 2 * x).trace["x"].tolist()[:3]
        [1.0, 2.5, 2.05]
        """
        import pandas as pd

        xs, values, residuals, steps, seconds = map(np.array, zip(*self._iterates, strict=True))
        names = ["x"] if xs.shape[1] == 1 else [f"x{j}" for j in range(xs.shape[1])]
        columns = dict(zip(names, xs.T, strict=True))
        if values[0].size == 1:
            columns["value"] = values.ravel()
        columns["gradient_norm" if isinstance(self._target, Peak) else "residual_norm"] = residuals
        return pd.DataFrame({**columns, "step": steps, "seconds": seconds}).rename_axis("iteration")

    def plot(self, ax: Axes | None = None) -> Axes:
        """The tangent steps, in one dimension. For a maximum they are tangents to the derivative.
        In two dimensions, the path over the contours of the function, or of its length.

        >>> import cumulant as cm
        >>> cm.newton_root(lambda x: x**2 - 2, 4).plot().get_ylabel()
        'f(x)'
        """
        if np.size(self.x) > 2:
            raise ValueError(
                f"Steps are drawn in one dimension or two, not {self.x.size}. See `trace`."
            )
        target, xs = self._target, np.array([iterate.x for iterate in self._iterates])
        with np.errstate(all="ignore"):
            if np.size(self.x) == 2:
                height = np.sum if isinstance(target, Peak) else np.linalg.norm
                return plots.contours(lambda x: float(height(target.value(x))), xs, ax)
            slopes = np.array([target.jacobian(x).item() for x in xs])
            return plots.tangents(
                lambda x: target.residual(np.array([x])).item(), xs[:, 0], slopes, target.label, ax
            )

    def __repr__(self) -> str:
        x, value = (
            np.array2string(np.array(v) + 0.0, formatter={"all": "{:.10g}".format}, separator=", ")
            for v in (self.x, self.value)
        )
        where = f"after {counted(self.n_iter, 'iteration')} at x = {x}, where f(x) = {value}."
        if self.converged:
            return f"Converged {where}"
        return f"Not converged ({self.outcome}) {where} {_OUTCOMES[self.outcome]}"


def newton_root(
    f: Given,
    x0: Any,
    derivative: Given | None = None,
    *,
    tol: float = 1e-8,
    max_iter: int = 100,
    safeguard: bool = True,
) -> NewtonResult:
    """A zero of `f`, which maps a number to a number, or a vector to one of the same length.

    `derivative` gives the slope or the Jacobian matrix; without it, differences are used. `tol` is
    the relative step that counts as converged. `safeguard=False` takes every step in full.

    >>> import cumulant as cm
    >>> round(cm.newton_root(lambda x: x**2 - 2, 1).x, 12)
    1.414213562373
    """
    start = _checked_start(x0, tol, max_iter)
    with np.errstate(all="ignore"):
        return _search(Zero(f, derivative, start), start, tol, max_iter, safeguard)


def maximize(
    f: Given,
    x0: Any,
    gradient: Given | None = None,
    hessian: Given | None = None,
    *,
    tol: float = 1e-8,
    max_iter: int = 100,
    safeguard: bool = True,
) -> NewtonResult:
    """A local maximum of `f`, which maps a number or a vector to a number.

    Derivatives that are not given are found by differences. The options are `newton_root`'s.

    >>> import cumulant as cm
    >>> cm.maximize(lambda v: -((v[0] - 1) ** 2) - (v[0] + v[1]) ** 2, [0, 0]).x.round(6)
    array([ 1., -1.])
    """
    start = _checked_start(x0, tol, max_iter)
    with np.errstate(all="ignore"):
        return _search(Peak(f, gradient, hessian, start), start, tol, max_iter, safeguard)


def _checked_start(x0: Any, tol: float, max_iter: int) -> Array:
    require_positive("tol", 0 if tol is None else tol)
    require_count("max_iter", max_iter)
    start = np.asarray(x0)
    numeric = start.dtype.kind in "fiu" and start.ndim <= 1 and start.size
    if not (numeric and np.isfinite(start).all()):
        raise ValueError(f"`x0` must be a finite number, or a list of them, not {x0!r}.")
    return start.astype(float)


def _search(target: Target, x0: Array, tol: float, max_iter: int, safeguard: bool) -> NewtonResult:
    began, iterates = time.perf_counter(), list[_Iterate]()
    reach = max(1e-3, 10 * tol)

    def visit(x: Array, step: float) -> None:
        residual = math.hypot(*target.residual(x))
        iterates.append(_Iterate(x, target.value(x), residual, step, time.perf_counter() - began))

    visit(x0.ravel(), 0.0)
    while not (outcome := _ending(iterates, max_iter)):
        x = iterates[-1].x
        if (correction := target.correction(x, safeguard)) is None:
            outcome = "flat"
            break
        is_near = _is_near(iterates, correction, tol)
        point = target.evaluate(x)
        new, length = target.evaluate(x - correction), 1.0
        if safeguard and not is_near:
            if not (shorter := backtrack(target, Step(point, 0.0, correction, 0.0))):
                is_rounding = abs(float(point.gradient @ correction)) <= 1e-14 * abs(point.value)
                is_near = is_rounding or _is_near(iterates, correction, max(tol, 1e-5))
                outcome = target.verdict(x, reach) if is_near else _why_stuck(target, x, correction)
                break
            new, length = shorter
        if new.value < math.inf and correction.any():
            visit(new.x, length)
        if is_near or new.value == math.inf:
            outcome = target.verdict(iterates[-1].x, reach) if is_near else "diverged"
            break
    x, value = (v.copy() if v.ndim and x0.ndim else v.item() for v in iterates[-1][:2])
    converged = outcome == "converged"
    result = NewtonResult(x, value, outcome, converged, len(iterates) - 1, target, iterates)
    if not converged:
        warn(ConvergenceWarning(repr(result)))
    return result


def _is_near(iterates: list[_Iterate], correction: Array, tol: float) -> bool:
    """Near zero a small step proves nothing, as at a pole, unless the residual has shrunk too."""
    x, change = iterates[-1].x, np.abs(correction)
    if (change <= tol * np.abs(x)).all():
        return True
    return bool(
        len(iterates) > 1
        and (change <= tol * np.maximum(np.abs(x), 1.0)).all()
        and change.max() < np.abs(x - iterates[-2].x).max()
        and iterates[-1].residual <= math.sqrt(tol) * iterates[0].residual
    )


def _ending(iterates: list[_Iterate], max_iter: int) -> str | None:
    xs = np.array([iterate.x for iterate in iterates])
    gaps = np.abs(xs[:-1] - xs[-1]).max(axis=1)
    if np.abs(xs[-1]).max() > _FAR * max(np.abs(xs[0]).max(), 1.0):
        return "diverged"
    if len(gaps) > 1 and gaps[:-1].min() < 1e-8 * gaps[-1]:
        return "cycle"
    return "max_iter" if len(gaps) > max_iter - 1 and iterates[-1].residual else None


def _why_stuck(target: Target, x: Array, correction: Array) -> str:
    """A tangent that meets the axis very far away is as good as flat."""
    is_far = np.abs(correction).max() > 1e3 * max(np.abs(x).max(), 1.0)
    return "flat" if is_far and isinstance(target, Zero) else "stalled"
