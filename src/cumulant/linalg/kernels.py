"""Compiled loops over the pairs of entries in each row of a CSR array."""

from __future__ import annotations

from numba import f8, i8, u4

from cumulant.support.compiling import compile_loop
from cumulant.support.types import Array

_CSR = [i8[::1], u4[::1], f8[::1]]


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


square = compile_loop(_square, _CSR, f8[:, ::1])
sampled = compile_loop(_sampled, [*_CSR, f8[:, ::1]], f8[::1])
