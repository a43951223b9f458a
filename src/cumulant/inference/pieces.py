"""Shorter blocks, for work that holds a matrix for each row."""

from __future__ import annotations

from cumulant.design.base import Design

_FLOATS, _FEWEST_ROWS = 2**19, 512


def pieces(X: Design, width: int) -> list[slice]:
    """Runs of rows that are short enough to hold `width` numbers for each row, and yet long enough
    to repay the work that each run does for every column."""
    size = max(_FLOATS // width, _FEWEST_ROWS, int(X.n_columns / max(X.row_size, 1)))
    return [slice(start, start + size) for start in range(0, max(X.n_rows, 1), size)]
