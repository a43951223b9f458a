"""The DuckDB database that files are read through, and the columns that come out of it."""

from __future__ import annotations

import glob
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cumulant.data.table import Column, Factor
from cumulant.types import Array

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

SAMPLE_ROWS = 10_000


@contextmanager
def database() -> Iterator[Database]:
    """A connection for one read, so that no thread or forked process shares it."""
    import duckdb

    with duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
        }
    ) as db:
        db.execute(
            "SET enable_progress_bar = false; SET enable_external_file_cache = false;"
            "SET TimeZone = 'UTC'; SET Calendar = 'gregorian'"
        )
        # The search for these takes time that grows with the square of the columns.
        db.execute("SET disabled_optimizers = 'common_subexpressions'")
        try:
            yield db
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how DuckDB reports Ctrl-C
                raise KeyboardInterrupt from None
            raise


def literal(text: str) -> str:
    """Text as SQL. Binding it as a parameter instead would make DuckDB import pandas."""
    return "'" + text.replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """An absolute path, which cannot be a URL, such that DuckDB does not take it for a pattern."""
    return literal(glob.escape(str(path)))


@dataclass(frozen=True)
class Reading:
    """How to read a column: what to select, and the column that those arrays make.

    No number selected may be NULL, which DuckDB's ways of fetching do not all tell from NaN.
    """

    select: Sequence[str]
    column: Callable[..., Column]


def numbers(expression: str) -> Reading:
    return Reading([f"coalesce(({expression})::DOUBLE, 'nan')"], np.asarray)


def booleans(expression: str) -> Reading:
    select = f"coalesce(({expression})::TINYINT, -1)"
    return Reading([select], lambda codes: Factor(codes, (False, True)))


def texts(db: Database, cell: str, rows: str, tidy: Callable[[str], str | None]) -> Reading:
    """Text as a factor; `tidy` gives a cell's level, or None if it is missing.

    Making a Python string for each cell is slow, so DuckDB codes the cells that it has seen in
    the first of the `rows`, and only the others come out as text.
    """
    first = f"SELECT {cell} AS cell FROM {rows} LIMIT {SAMPLE_ROWS}"
    found = db.execute(f"SELECT DISTINCT cell FROM ({first})").fetchall()
    seen = sorted(text for (text,) in found if text is not None and "\0" not in text) or [""]
    enum = f"ENUM({', '.join(map(literal, seen))})"
    code = f"enum_code(try_cast({cell} AS {enum}))::INTEGER"

    def column(codes: Array, unseen: Array) -> Factor:
        codes, new = codes.copy(), codes == -2
        cells: dict[str, int] = defaultdict(itertools.count(len(seen)).__next__)
        codes[new] = np.fromiter(map(cells.__getitem__, unseen[new]), np.int32)
        levels: dict[str, int] = defaultdict(itertools.count().__next__)
        tidied = map(tidy, [*seen, *cells])
        merged = [-1 if level is None else levels[level] for level in tidied]
        narrowest = np.min_scalar_type(-len(merged) - 1)
        return Factor(np.array([*merged, -1], dtype=narrowest)[codes], list(levels))

    return Reading(
        [f"coalesce({code}, if({cell} IS NULL, -1, -2))", f"if({code} IS NULL, {cell}, NULL)"],
        column,
    )
