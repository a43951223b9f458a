"""Piecewise Chebyshev interpolation of a smooth function that is slow to evaluate."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev

from cumulant.support.types import Array

_NODES = chebyshev.chebpts2(14)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, len(_NODES) - 1))
_TOLERANCE = 1e-12


def interpolated(function: Callable[[Array], Array], points: Array) -> Array:
    """function at each column of points. It returns several values, a row for each."""
    order = np.lexsort(points)
    first = np.append(True, (np.diff(points[:, order]) != 0).any(axis=0))
    places = np.empty_like(order)
    places[order] = first.cumsum() - 1
    with np.errstate(all="ignore"):
        return _by_halves(function, points[:, order[first]])[:, places]


def _by_halves(function: Callable[[Array], Array], points: Array) -> Array:
    """Chebyshev interpolation over the points' box, which is halved until that is accurate."""
    if points.shape[1] <= 2 * len(_NODES) ** len(points):
        return np.column_stack([function(point) for point in points.T])
    low, span = points.min(axis=1)[:, None], np.ptp(points, axis=1)[:, None]
    nodes = itertools.product(*(low + span * (_NODES + 1) / 2))
    known = np.column_stack([function(np.array(node)) for node in nodes])
    scaled = 2 * (points - low) / np.where(span > 0, span, 1) - 1
    bases = chebyshev.chebvander(scaled, len(_NODES) - 1)
    rows = [_polynomial(values, bases) for values in known]
    if all(row is not None for row in rows):
        return np.array(rows)
    result = np.empty((len(known), points.shape[1]))
    for half in np.array_split(np.argsort(points[span.argmax()]), 2):
        result[:, half] = _by_halves(function, points[:, half])
    return result


def _polynomial(values: Array, bases: Array) -> Array | None:
    """From values at the nodes to values at the points, or None if they vary too fast."""
    if len(np.unique(values)) == 1:
        return np.full(bases.shape[1], values[0])
    sizes, signs = np.abs(values), np.sign(values)
    in_logs = sizes.max() > 100 * sizes.min() and signs.min() * signs.max() >= 0
    coefficients = (np.log(sizes) if in_logs else values).reshape([len(_NODES)] * len(bases))
    for _ in bases:
        coefficients = np.tensordot(coefficients, _TO_COEFFICIENTS, (0, 1))
    tail = np.abs(coefficients)[np.indices(coefficients.shape).max(axis=0) >= len(_NODES) - 2]
    if not (np.isfinite(tail).all() and tail.max() <= _TOLERANCE * (1 if in_logs else sizes.max())):
        return None
    result = np.tensordot(bases[0], coefficients, 1)
    for basis in bases[1:]:
        result = np.einsum("ni,ni...->n...", basis, result)
    return np.asarray(signs[0] * np.exp(result) if in_logs else result)
