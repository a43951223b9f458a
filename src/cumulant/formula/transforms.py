"""Functions that learn something from the data: centres, quantiles, polynomials and splines.

Each is a pair. `learn` takes the whole column and the user's settings and gives a state that is
JSON; `apply` takes any rows and that state. A bad setting is a ValueError.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.table import Factor
from cumulant.formula.column import WholeColumn
from cumulant.formula.factors import apply_qcut, learn_qcut
from cumulant.support.types import Array, Json

MOST_COLUMNS = 1000
_MOST_DEGREE = 30


class Columns(NamedTuple):
    """A term's several columns, (m, n), and the label that each has in its name."""

    values: Array
    labels: Sequence[str]


class Transform(NamedTuple):
    learn: Callable[..., Json]
    apply: Callable[[Array, Json], Array | Columns | Factor]


def numbered(values: Array, first: int = 1) -> Columns:
    return Columns(values, [str(first + i) for i in range(len(values))])


def _whole_number(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, (int, float)) or value % 1 or not least <= value <= most:
        raise ValueError(f"`{name}` must be a whole number from {least} to {most:,}, not {value!r}")
    return int(value)


def _learn_scale(x: WholeColumn, center: Any = True, scale: Any = True, ddof: float = 1) -> Json:
    centre = float(x.mean() if center is True else center)
    if scale is True:
        least, greatest, _ = x.range()
        if least == greatest:
            raise ValueError("the column is constant, so it has no scale")
        scale = np.sqrt(x.total(lambda v: (v - centre) ** 2) / (x.count - ddof))
    return {"centre": centre, "scale": float(scale or 1)}


def _apply_scale(x: Array, state: Json) -> Array:
    return np.asarray((x - state["centre"]) / state["scale"])


def _learn_poly(x: WholeColumn, degree: int = 1, raw: bool = False) -> Json:
    """R's orthonormal polynomials, by their three-term recurrence (Forsythe 1957)."""
    degree = _whole_number("degree", degree, 1, _MOST_DEGREE)
    if raw:
        return {"degree": degree}
    shifts: list[float] = []
    norms = [np.sqrt(x.count).item()]
    for _ in range(degree):
        shifts.append(float(x.total(lambda v: v * _recurrence(v, shifts, norms)[-1] ** 2)))
        norm = np.sqrt(x.total(lambda v: _recurrence(v, shifts, [*norms, 1.0])[-1] ** 2))
        if not norm > 1e-13 * abs(shifts[0]) + 1e-9 * max(norms[1:], default=0):
            raise ValueError("the degree must be less than the number of distinct values")
        norms.append(float(norm))
    return {"shifts": shifts, "norms": norms}


def _recurrence(x: Array, shifts: list[float], norms: list[float]) -> list[Array]:
    polynomials = [np.zeros(len(x)), np.full(len(x), 1 / norms[0])]
    for shift, before, norm in zip(shifts, norms, norms[1:], strict=False):
        polynomials.append(((x - shift) * polynomials[-1] - before * polynomials[-2]) / norm)
    return polynomials[1:]


def _apply_poly(x: Array, state: Json) -> Columns:
    if "degree" in state:
        degree = _whole_number("degree", state["degree"], 1, _MOST_DEGREE)
        return numbered(x ** np.arange(1, degree + 1)[:, None], first=0)
    return numbered(np.stack(_recurrence(x, state["shifts"], state["norms"])[1:]))


def _bounds(x: WholeColumn, lower: float | None, upper: float | None, knots: Any) -> list[float]:
    least, greatest, _ = x.range()
    bounds = [float(least if lower is None else lower), float(greatest if upper is None else upper)]
    if not bounds[0] < bounds[1]:
        raise ValueError("a spline needs more than one distinct value")
    if knots is not None and not all(bounds[0] < knot < bounds[1] for knot in knots):
        raise ValueError(f"the knots must lie between {bounds[0]:g} and {bounds[1]:g}")
    return bounds


def _learn_bs(
    x: WholeColumn,
    df: int | None = None,
    knots: list[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Json:
    degree = _whole_number("degree", degree, 0, _MOST_DEGREE)
    bounds = _bounds(x, lower_bound, upper_bound, knots)
    if df is not None:
        if knots is not None:
            raise ValueError("give `df` or `knots`, not both")
        least = degree + bool(include_intercept)
        count = _whole_number("df", df, max(least, 1), MOST_COLUMNS) - least
        knots = x.quantiles(np.linspace(0, 1, count + 2)[1:-1], *bounds).tolist()
    inner = sorted(map(float, knots or []))
    return {"knots": inner, "bounds": bounds, "degree": degree, "whole": bool(include_intercept)}


def _knots(state: Json) -> list[float]:
    if len(state["knots"]) > MOST_COLUMNS + 2:  # the two bounds may be among them
        raise ValueError(f"the limit is {MOST_COLUMNS:,} knots")
    return list(state["knots"])


def _b_splines(state: Json) -> Any:
    from scipy.interpolate import BSpline

    (low, high), degree = state["bounds"], _whole_number("degree", state["degree"], 0, _MOST_DEGREE)
    knots = np.array([low] * (degree + 1) + _knots(state) + [high] * (degree + 1))
    return BSpline(knots, np.eye(len(knots) - degree - 1), degree)


def _apply_bs(x: Array, state: Json) -> Columns:
    basis, (low, high) = _b_splines(state), state["bounds"]
    # A knot on the upper bound leaves an empty last interval, where SciPy's basis is zero.
    top = np.nextafter(high, low) if high in state["knots"] else high
    values = _extrapolated_linearly(basis, x, low, top)
    return numbered(values, first=0) if state["whole"] else numbered(values[1:])


def _extrapolated_linearly(basis: Any, x: Array, low: float, high: float) -> Array:
    inside = np.clip(x, low, high)
    values, outside = basis(inside), x != inside
    if outside.any():
        values[outside] += basis(inside[outside], nu=1) * (x - inside)[outside, None]
    return np.asarray(values.T)


def _learn_ns(
    x: WholeColumn,
    df: int | None = None,
    knots: list[float] | None = None,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
) -> Json:
    """R's knots: the quantiles of all the values, ties included, and none on a bound."""
    low, high = bounds = _bounds(x, lower_bound, upper_bound, knots)
    if df is not None:
        if knots is not None:
            raise ValueError("give `df` or `knots`, not both")
        least = 1 + bool(include_intercept)
        count = _whole_number("df", df, least, MOST_COLUMNS) - least
        inner = x.quantiles(np.linspace(0, 1, count + 2)[1:-1], low, high)
        if count and (inner.max() == low or inner.min() == high):
            raise ValueError("so many values lie at one end that every knot would. Give `knots`")
        # As in R, a knot on a bound moves an eighth of the way towards the nearest other knot.
        for bound, nearest in (low, np.min), (high, np.max):
            if (tied := inner == bound).any():
                inner[tied] += (nearest(inner[~tied]) - bound) / 8
        knots = inner.tolist()
    inside = sorted(map(float, knots or []))
    return {"knots": inside, "bounds": bounds, "degree": 3, "whole": bool(include_intercept)}


def _apply_ns(x: Array, state: Json) -> Columns:
    """The combinations of cubic B-splines that have no curvature at either bound."""
    curvatures = _b_splines(state)(state["bounds"], nu=2).T[0 if state["whole"] else 1 :]
    return numbered(np.linalg.qr(curvatures, "complete")[0][:, 2:].T @ _apply_bs(x, state).values)


def _cubic(cyclic: bool) -> Callable[..., Json]:
    def learn(
        x: WholeColumn,
        df: int | None = None,
        knots: list[float] | None = None,
        lower_bound: float | None = None,
        upper_bound: float | None = None,
        constraints: str | None = None,
    ) -> Json:
        if (df is None) == (knots is None):
            raise ValueError("give either `df` or `knots`")
        if constraints not in (None, "center"):
            raise ValueError("`constraints` can only be 'center'")
        bounds = _bounds(x, lower_bound, upper_bound, knots)
        if knots is None:
            spare = bool(constraints) + cyclic
            count = _whole_number("df", df, 2 - bool(constraints), MOST_COLUMNS) + spare - 2
            knots = np.quantile(x.distinct(*bounds)[0], np.linspace(0, 1, count + 2)[1:-1]).tolist()
        state: Json = {"knots": sorted({*map(float, knots), *bounds}), "cyclic": cyclic}
        if not cyclic:
            state["bounds"] = bounds
        if constraints:
            state["means"] = x.mean(lambda v: _apply_cubic(v, state).values).tolist()
        return state

    return learn


def _apply_cubic(x: Array, state: Json) -> Columns:
    """Each column is the cubic spline that is 1 at one knot and 0 at the others (Wood 2017)."""
    from scipy.interpolate import CubicSpline

    knots = _knots(state)
    if state["cyclic"]:
        heights = np.eye(len(knots) - 1)[np.arange(len(knots)) % (len(knots) - 1)]
        values = CubicSpline(knots, heights, bc_type="periodic")(x).T
    else:
        basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
        values = _extrapolated_linearly(basis, x, knots[0], knots[-1])
    if "means" in state:
        values = np.linalg.qr(np.array(state["means"])[:, None], "complete")[0][:, 1:].T @ values
    return numbered(values)


def _learn_fill(x: WholeColumn, value: Any = None) -> Json:
    if value in ("mean", "median"):
        if not x.count:
            raise ValueError(f"every value is missing, so there is no {value}")
        value = x.mean() if value == "mean" else x.quantiles(np.array([0.5]), -np.inf, np.inf)[0]
    if not isinstance(value, int | float) or not np.isfinite(value):
        raise ValueError(
            "give 'median', 'mean' or a number. For a factor, write C(g, missing='unknown')"
        )
    return {"value": float(value)}


TRANSFORMS = {
    "fill": Transform(_learn_fill, lambda x, state: np.where(np.isnan(x), state["value"], x)),
    "qcut": Transform(learn_qcut, apply_qcut),
    "center": Transform(lambda x: _learn_scale(x, scale=False), _apply_scale),
    "scale": Transform(_learn_scale, _apply_scale),
    "poly": Transform(_learn_poly, _apply_poly),
    "bs": Transform(_learn_bs, _apply_bs),
    "ns": Transform(_learn_ns, _apply_ns),
    "cr": Transform(_cubic(cyclic=False), _apply_cubic),
    "cc": Transform(_cubic(cyclic=True), _apply_cubic),
}
