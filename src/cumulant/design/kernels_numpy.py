"""The loops over a coded block, for data too small to repay loading numba. Each adds to `out`."""

from __future__ import annotations

import numpy as np

from cumulant.support.types import Array


def _filled(codes: Array, values: Array) -> Array:
    """The value that each slot puts in each row."""
    return np.vstack([np.ones((len(codes) - len(values), codes.shape[1])), values])


def gather(codes: Array, values: Array, coefficients: Array, out: Array) -> None:
    """The slots' part of X b."""
    out += (coefficients[codes] * _filled(codes, values)).sum(axis=0)


def scatter(codes: Array, values: Array, residuals: Array, out: Array) -> None:
    """The slots' part of X'r."""
    out += np.bincount(codes.ravel(), (_filled(codes, values) * residuals).ravel(), len(out))


def scatter_four(codes: Array, values: Array, residuals: Array, out: Array) -> None:
    """For four rows of residuals, into four columns. Compiled, it takes the time of two."""
    for row, column in zip(residuals, out.T, strict=True):
        scatter(codes, values, row, column)


def crossed(codes: Array, values: Array, residuals: Array, rows: Array, out: Array) -> None:
    """As `scatter`, with each row of data going to its own row of `out`."""
    np.add.at(out, (rows, codes), _filled(codes, values) * residuals)


def pairs(
    codes: Array,
    values: Array,
    weights: Array,
    place: Array,
    order: Array,
    n_large: int,
    half: Array,
) -> None:
    """Each slot's part of X'WX with the slots that are later in `order`, and are not large."""
    filled = _filled(codes, values)
    for index, slot in enumerate(order):
        if len(later := order[max(index + 1, n_large) :]):
            cells = codes[slot].astype(np.intp) * half.shape[1] + place[codes[later]]
            np.add.at(
                half.reshape(-1), cells.ravel(), (weights * filled[slot] * filled[later]).ravel()
            )


def quadratic(
    codes: Array,
    values: Array,
    dense: Array,
    place: Array,
    order: Array,
    n_large: int,
    table: Array,
    squares: Array,
    cross: Array,
    out: Array,
) -> None:
    """The slots' parts of x'Mx, but for those between two large slots."""
    filled = _filled(codes, values)
    for index, slot in enumerate(order):
        column, value, later = codes[slot], filled[slot], order[max(index + 1, n_large) :]
        others = (table[column, place[codes[later]]] * filled[later]).sum(axis=0)
        out += value * (
            value * squares[column] + 2 * (others + (cross[column] * dense).sum(axis=1))
        )
