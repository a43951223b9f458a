"""Compiled loops over the pairs of entries in each row of a CSR array."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import b1, f8, i8, u4

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

_CSR = [i8[::1], u4[::1], f8[::1]]


def arrays(matrix: Any) -> tuple[Array, Array, Array]:
    """A CSR array as the loops take it."""
    columns = matrix.indices.astype(np.int32, copy=False).view(np.uint32)
    return matrix.indptr.astype(np.int64), columns, matrix.data


def _connect(
    starts: Array,
    columns: Array,
    values: Array,
    is_row: Array,
    is_column: Array,
    by_row: Array,
    roots: Array,
) -> None:
    """Connected components by union-find. Each column gets its root, and each row a column."""
    for row in range(len(is_row)):
        first: Any = -1
        for entry in range(starts[row], starts[row + 1] if is_row[row] else 0):
            if values[entry] and is_column[columns[entry]]:
                root: Any = np.int64(columns[entry])
                while roots[root] != root:
                    roots[root] = roots[roots[root]]
                    root = roots[root]
                first = root if first < 0 else first
                first, later = min(root, first), max(root, first)
                roots[later] = first
        by_row[row] = first
    for column in range(len(roots)):
        roots[column] = roots[roots[column]]


def _square(starts: Array, columns: Array, values: Array, out: Array) -> None:
    """Adds half of G'G: each pair once, and half of each square."""
    for row in range(len(starts) - 1):
        own, at = values[starts[row] : starts[row + 1]], columns[starts[row] : starts[row + 1]]
        for i in range(len(own)):
            value, target = own[i], out[at[i]]
            target[at[i]] += value * value / 2
            for j in range(i):
                target[at[j]] += value * own[j]


def _sampled(starts: Array, columns: Array, values: Array, V: Array, out: Array) -> None:
    """Adds G V at the entries that G stores, for a symmetric V."""
    for row in range(len(starts) - 1):
        own, at = values[starts[row] : starts[row + 1]], columns[starts[row] : starts[row + 1]]
        result = out[starts[row] : starts[row + 1]]
        for i in range(len(own)):
            value, entries = own[i], V[at[i]]
            total = value * entries[at[i]]
            for j in range(i):
                entry = entries[at[j]]
                total += entry * own[j]
                result[j] += entry * value
            result[i] += total


def _gram_product(starts: Array, columns: Array, values: Array, v: Array, out: Array) -> None:
    """Adds G'Gv."""
    for row in range(len(starts) - 1):
        entries, total = range(np.uint64(starts[row]), np.uint64(starts[row + 1])), 0.0
        for entry in entries:
            total += values[entry] * v[columns[entry]]
        for entry in entries:
            out[columns[entry]] += values[entry] * total


gram_product = compile_loop(_gram_product, [*_CSR, f8[::1]], f8[::1])
connect = compile_loop(_connect, [*_CSR, b1[::1], b1[::1]], i8[::1], i8[::1])
square = compile_loop(_square, _CSR, f8[:, ::1])
sampled = compile_loop(_sampled, [*_CSR, f8[:, ::1]], f8[::1])
