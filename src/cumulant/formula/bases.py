"""The bases of smooths, with their roughness penalties (Wood, 2017, chapter 5).

Each is learnt as local functions, a matrix that combines them into columns whose penalty is
diagonal, and that diagonal. The first column is constant. A bad setting is a ValueError.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cumulant.formula.column import WholeColumn
from cumulant.support.errors import unknown
from cumulant.support.json_numbers import decode, packed
from cumulant.support.partitions import Partitions
from cumulant.support.types import Array, Json

_KINDS = ("cr", "ps", "cc", "tp")
_MOST_K, _MOST_CENTRES = 1000, 2000


@dataclass(frozen=True)
class BSplines:
    """Cubic B-splines. A row touches four. Beyond the ends they are straight, or wrap round."""

    knots: Array
    is_cyclic: bool
    width, n_variables = 4, 1

    @property
    def size(self) -> int:
        return len(self.knots) - 4

    @property
    def k(self) -> int:
        """The formula's `k`. For a P-spline, whose knots run on beyond its ends, that is the number
        of B-splines. For the others it is the number of knots, which is two fewer."""
        return self.size if self.knots[0] < self.knots[3] and not self.is_cyclic else self.size - 2

    def at(self, xs: Sequence[Array], compiled: bool = False) -> tuple[Array, Array]:
        """The first of the adjacent columns that each row touches, and their values, (n, 4)."""
        t, (x,) = self.knots, xs
        low, high = t[3], t[-4]
        if self.is_cyclic:
            x = np.where((x < low) | (x > high), low + (x - low) % (high - low), x)
        if compiled:
            from cumulant.formula.kernels import b_splines

            first: Array
            first, values = np.empty(len(x), dtype=np.uint32), np.empty((len(x), 4))
            b_splines(np.ascontiguousarray(x), t[3:-3].copy(), self._polynomials, first, values)
            return first, values
        inside = np.clip(x, low, high)
        first = np.searchsorted(t[4:-4], inside, side="right")
        (c0, c1, c2, c3), s = self._polynomials[first].T, inside - t[3:][first]
        values = c0 + s * (c1 + s * (c2 + s * c3)) + (x - inside) * (c1 + s * (2 * c2 + 3 * s * c3))
        return first, values.T

    @cached_property
    def _polynomials(self) -> Array:
        """(intervals, 4, 4): each interval's four splines, as cubics in the offset within it."""
        from scipy.interpolate import BSpline

        every, starts = BSpline(self.knots, np.eye(self.size), 3), self.knots[3:-4]
        own = np.arange(len(starts))[:, None]
        terms = [
            every(starts, nu)[own, own + np.arange(4)] / f for nu, f in enumerate((1, 1, 2, 6))
        ]
        return np.stack(terms, axis=-1)

    def to_json(self) -> Json:
        return {"knots": self.knots.tolist(), "cyclic": self.is_cyclic}


@dataclass(frozen=True)
class ThinPlate:
    """Polynomials, and then sums of radial functions about the `centres`, with these `weights`."""

    origin: Array
    unit: float
    centres: Array
    weights: Array
    is_cyclic = False

    @property
    def n_variables(self) -> int:
        return len(self.origin)

    @property
    def size(self) -> int:
        return int(_polynomials(self.centres[:1]).shape[1] + self.weights.shape[1])

    @property
    def width(self) -> int:
        return self.size

    k = width

    def at(self, xs: Sequence[Array], compiled: bool = False) -> tuple[Array, Array]:
        points = (np.transpose(xs) - self.origin) / self.unit
        parts = np.array_split(points, len(points) * len(self.centres) // 2**18 + 1)
        radial = np.vstack([_radial(part, self.centres) @ self.weights for part in parts])
        return np.zeros(len(points), dtype=int), np.hstack([_polynomials(points), radial])

    def to_json(self) -> Json:
        arrays = {"centres": packed(self.centres.ravel()), "weights": packed(self.weights.ravel())}
        return {"origin": self.origin.tolist(), "unit": self.unit, **arrays}


Basis: TypeAlias = BSplines | ThinPlate


def from_json(saved: Json) -> Basis:
    if "knots" in saved:
        knots = decode(saved["knots"], -1)
        if not (8 <= len(knots) <= _MOST_K + 8 and (np.diff(knots[3:-3]) > 0).all()):
            raise ValueError("a smooth's knots are not in order")
        return BSplines(knots, bool(saved["cyclic"]))
    origin = decode(saved["origin"], -1)
    centres = decode(saved["centres"], -1).reshape(-1, len(origin))
    return ThinPlate(
        origin,
        float(saved["unit"]),
        centres,
        decode(saved["weights"], -1).reshape(len(centres), -1),
    )


class Learnt(NamedTuple):
    """The columns are the basis times `matrix`, and `penalty` is the diagonal of theirs."""

    basis: Basis
    matrix: Array
    penalty: Array


def learn(
    columns: Sequence[WholeColumn],
    tables: Partitions[Any],
    read: Callable[[Any], list[Array]],
    is_product: bool,
    k: Any = None,
    bs: Any = None,
    knots: Any = None,
) -> list[Learnt]:
    """One basis, or one for each margin of a tensor product."""
    count = len(columns)
    if not 1 <= count <= 3:
        raise ValueError("it takes one, two or three variables")
    ks, kinds = (
        each if is_product and isinstance(each, list) else [each] * count for each in (k, bs)
    )
    if {len(ks), len(kinds)} != {count}:
        raise ValueError("give one `k` and one `bs`, or a list with one for each variable")
    kinds = [kind or ("cr" if is_product or count == 1 else "tp") for kind in kinds]
    for kind in (kind for kind in kinds if kind not in _KINDS):
        raise ValueError(unknown("basis", kind, _KINDS).rstrip("."))
    if knots is not None and (count > 1 or kinds[0] not in ("cr", "cc")):
        raise ValueError("`knots` are for one variable with bs='cr' or bs='cc'")
    if is_product and "tp" in kinds:
        raise ValueError("its margins take bs='cr', 'ps' or 'cc'")
    if kinds[0] == "tp":
        return [_thin_plate(tables, read, k, count)]
    if count > 1 and not is_product:
        raise ValueError(f"bs={bs!r} is for one variable. For several, write te()")
    return [_spline(*each, knots, is_product) for each in zip(columns, kinds, ks, strict=True)]


def _size(k: Any, usual: int, least: int, distinct: int) -> int:
    """The number of basis functions. Too few distinct values lower the usual number, but are an
    error if the user gave `k`."""
    if k is not None and (not isinstance(k, int | float) or k % 1 or not least <= k <= _MOST_K):
        shown = f"{k:g}" if isinstance(k, float) else repr(k)
        raise ValueError(f"`k` must be a whole number from {least} to {_MOST_K:,}, not {shown}")
    if distinct < (k or least):
        remedy = (
            f"Give k={distinct} or less" if distinct >= least else "Use a plain term or a factor"
        )
        raise ValueError(
            f"it needs {k or least:g} distinct values, and there are {distinct:,}. {remedy}"
        )
    return int(k or min(usual, distinct))


def _spline(column: WholeColumn, kind: str, k: Any, knots: Any, is_margin: bool) -> Learnt:
    from scipy.interpolate import BSpline, make_interp_spline

    distinct = column.values()
    if knots is not None:
        least = 3 if kind == "cr" else 2
        is_list = isinstance(knots, list) and all(isinstance(x, int | float) for x in knots)
        if not (is_list and np.isfinite(knots).all() and len({*knots}) == len(knots) >= least):
            raise ValueError(f"`knots` must be a list of {least} or more different numbers")
    if kind == "cc" and knots is not None and len(knots) == 2:
        if not min(knots) <= distinct[0] <= distinct[-1] <= max(knots):
            raise ValueError(
                f"the values, {distinct[0]:g} to {distinct[-1]:g}, must lie between the `knots`"
            )
        distinct = np.union1d(distinct, knots)
    elif knots is not None:
        if k not in (None, len(knots)):
            raise ValueError(f"`k` is the number of `knots`, here {len(knots)}. Leave it out")
        distinct, k = np.sort(np.array(knots, dtype=float)), len(knots)
    size = _size(k, 5 if is_margin else 10, 3 if kind == "cr" else 4, len(distinct))
    if kind == "ps":  # P-splines (Eilers and Marx, 1996)
        low, high = distinct[[0, -1]] + np.ptp(distinct) * np.array([-1e-3, 1e-3])
        basis = BSplines(low + (high - low) / (size - 3) * np.arange(-3, size + 1), False)
        matrix = np.eye(size)
        if is_margin:  # in a product, a margin's coefficients are its values at even steps
            matrix = np.linalg.inv(
                BSpline(basis.knots, matrix, 3)(np.linspace(distinct[0], distinct[-1], size))
            )
        return _diagonalised(basis, matrix, np.diff(matrix, 2, axis=0), 2)
    places = np.linspace(0, len(distinct) - 1, size)
    below = places.astype(int).clip(max=len(distinct) - 2)
    points = distinct[below] + (places - below) * (distinct[below + 1] - distinct[below])
    points[-1] = distinct[-1]
    heights = np.eye(size) if kind == "cr" else np.eye(size - 1)[np.arange(size) % (size - 1)]
    scaled = (points - points[0]) / np.ptp(points)
    spline = make_interp_spline(scaled, heights, bc_type="natural" if kind == "cr" else "periodic")
    # The second derivative is straight between knots, so Gauss's two points integrate its square.
    widths, middles = np.diff(scaled), (scaled[1:] + scaled[:-1]) / 2
    root = np.vstack(
        [
            spline(middles + side * widths / 12**0.5, 2) * np.sqrt(widths)[:, None]
            for side in (-1, 1)
        ]
    )
    knots = points[0] + np.ptp(points) * spline.t
    knots = np.r_[np.minimum(knots[:3], points[0]), points, np.maximum(knots[-3:], points[-1])]
    return _diagonalised(BSplines(knots, kind == "cc"), spline.c, root, 2 if kind == "cr" else 1)


def _diagonalised(basis: Basis, matrix: Array, root: Array, n_null: int) -> Learnt:
    """Rotate the columns so that the penalty root'root is diagonal. The `n_null` that it leaves
    free come first, led by the constant, whose coefficients before the rotation are all ones."""
    _, sizes, axes = np.linalg.svd(root)
    rank, ones = matrix.shape[1] - n_null, np.ones(matrix.shape[1])
    flat = axes[rank:].T @ np.linalg.qr((axes[rank:] @ ones)[:, None], "complete")[0]
    flat[:, 0] = ones / np.sqrt(len(ones))
    penalty = np.append(np.zeros(n_null), (sizes[:rank][::-1] / sizes[0]) ** 2)
    return Learnt(basis, matrix @ np.hstack([flat, axes[:rank][::-1].T]), penalty)


def _thin_plate(
    tables: Partitions[Any], read: Callable[[Any], list[Array]], k: Any, count: int
) -> Learnt:
    """A thin plate regression spline: the leading eigenvectors of the full spline (Wood, 2003),
    with a subsample of the distinct points as its centres."""
    from scipy.linalg import null_space
    from scipy.sparse.linalg import eigsh

    points = tables.fold(
        lambda t: _subsample(np.transpose(read(t))), lambda a, b: _subsample(np.vstack([a, b]))
    )
    origin, n_null = points.mean(axis=0), _polynomials(points[:1]).shape[1]
    size = _size(k, n_null + (8, 27, 100)[count - 1], n_null + 1, len(points))
    centres = (points - origin) / (unit := float(np.abs(points - origin).max()))
    E = _radial(centres, centres)
    if len(E) > max(300, 5 * size):
        sizes, axes = eigsh(E, size, v0=np.random.default_rng(0).normal(size=len(E)))
    else:
        sizes, axes = np.linalg.eigh(E)
        sizes, axes = (each[..., np.argsort(-np.abs(sizes))[:size]] for each in (sizes, axes))
    free = null_space(_polynomials(centres).T @ axes)
    if free.shape[1] != size - n_null:
        raise ValueError("its variables lie along a line, so one of them is enough")
    penalty, turn = np.linalg.eigh(free.T * sizes @ free)
    penalty = penalty.clip(min=1e-14 * penalty.max())
    weights = axes @ free @ turn / penalty
    basis = ThinPlate(origin, unit, centres, weights * np.sqrt(len(E)))
    return Learnt(basis, np.eye(size), np.append(np.zeros(n_null), penalty.min() / penalty))


def _subsample(points: Array) -> Array:
    """The distinct points or, of many, those with the lowest hashes. The choice is thus the same
    however the rows are ordered or divided."""
    keys = np.zeros(len(points), dtype=np.uint64)
    for column in points.T:
        keys ^= (column + 0.0).view(np.uint64)
        for _ in range(2):
            keys = (keys ^ keys >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    return points[np.unique(keys, return_index=True)[1][:_MOST_CENTRES]]


def _radial(points: Array, centres: Array) -> Array:
    from scipy.spatial.distance import cdist

    squares = cdist(points, centres, "sqeuclidean")
    return np.asarray(
        squares * (np.log(squares + 1e-300) if points.shape[1] == 2 else np.sqrt(squares))
    )


def _polynomials(points: Array) -> Array:
    """What the penalty leaves free: lines and planes or, in three dimensions, quadratics."""
    terms = combinations_with_replacement(
        [np.ones(len(points)), *points.T], 1 + (points.shape[1] > 2)
    )
    return np.transpose([np.prod(term, axis=0) for term in terms])
