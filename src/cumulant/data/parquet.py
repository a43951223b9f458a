"""Parquet files, read so that they give the columns of the frame that was saved."""

from __future__ import annotations

import importlib.util
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.data.sql import Reading, booleans, file_literal, literal, numbers, texts
from cumulant.data.table import Column, Factor, as_factor, integers
from cumulant.errors import DataError, DataWarning, warn

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

_KINDS = {
    "numbers": r"\w*INT|U?INTEGER|FLOAT|DOUBLE|DECIMAL\(.*\)",
    "booleans": "BOOLEAN",
    "dates": r"DATE|TIMESTAMP[\w ]*",
    "text": "VARCHAR|UUID|TIME",
    "nothing": '"NULL"',
}


@dataclass(frozen=True)
class Parquet:
    path: Path
    types: dict[str, str]  # DuckDB's, in the file's order
    folders: dict[str, str | None]  # what folders named like region=north say of all its rows
    pandas: dict[str, Any]  # what pandas noted of the frame
    has_arrow_schema: bool
    span: range | None = None  # the rows to read, if not all

    @classmethod
    def open(cls, db: Database, path: Path, folders: dict[str, str | None]) -> Parquet:
        file = file_literal(path)
        columns = db.execute(f"DESCRIBE FROM read_parquet({file}, hive_partitioning = false)")
        types = {name: kind for name, kind, *_ in columns.fetchall()}
        # DuckDB adds _1 to a name that differs from an earlier one only in case.
        saved = {
            name for (name,) in db.execute(f"SELECT name FROM parquet_schema({file})").fetchall()
        }
        types = {name if name in saved else name.rpartition("_")[0]: types[name] for name in types}
        notes = dict(db.execute(f"SELECT key, value FROM parquet_kv_metadata({file})").fetchall())
        pandas = json.loads(notes.get(b"pandas", "{}"))
        return cls(path, types, folders, pandas, b"ARROW:schema" in notes)

    @property
    def names(self) -> list[str]:
        index = self.pandas.get("index_columns", ())
        return [name for name in {**self.types, **self.folders} if name not in index]

    def rows(self, names: Sequence[str]) -> str:
        """SQL for the rows, with the named columns as c0, c1, ..."""

        def cell(name: str) -> str:
            if name in self.types:
                return f"#{list(self.types).index(name) + 1}"
            value = self.folders[name]
            return "NULL" if value is None else literal(value)

        chosen = ", ".join(f"{cell(name)} AS c{j}" for j, name in enumerate(names)) or "0"
        table = f"read_parquet({file_literal(self.path)}, hive_partitioning = false)"
        if self.span is not None:
            table += f" WHERE file_row_number BETWEEN {self.span.start} AND {self.span.stop - 1}"
        return f"(SELECT {chosen} FROM {table})"

    def split(self, db: Database, rows: int) -> list[Parquet]:
        """The file in pieces of at most so many rows."""
        [(n,)] = db.execute(f"SELECT count(*) FROM {self.rows([])}").fetchall()
        pieces = [replace(self, span=range(start, start + rows)) for start in range(0, n, rows)]
        return pieces if len(pieces) > 1 else [self]

    def kind(self, name: str) -> str:
        own = self.types.get(name, "VARCHAR")
        for kind, pattern in _KINDS.items():
            if re.fullmatch(pattern, own):
                return kind
        raise DataError(
            f"{name!r} must hold numbers, text, booleans or dates, but in {self.path} it is {own}."
        )

    def is_categorical(self, name: str) -> bool:
        return any(
            column["name"] == name and column["pandas_type"] == "categorical"
            for column in self.pandas.get("columns", ())
        )

    def arrow_field(self, name: str) -> Any:
        """What Arrow knows of a column that DuckDB does not: durations and declared levels."""
        if not (self.has_arrow_schema and name in self.types):
            return None
        if importlib.util.find_spec("pyarrow") is None:
            if self.is_categorical(name):
                warn(
                    DataWarning(
                        f"The levels of {name!r} in {self.path} are taken in sorted order. Install "
                        "pyarrow to read the order in which they were saved."
                    )
                )
            return None
        import pyarrow.parquet  # type: ignore[import-untyped]

        return pyarrow.parquet.read_schema(self.path).field(list(self.types).index(name))

    def declared_levels(self, name: str) -> list[str]:
        """The levels of a pandas categorical, Polars Enum or Arrow dictionary, in their order."""
        field = self.arrow_field(name)
        if field is None or not hasattr(field.type, "ordered"):
            return []
        if any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or ()):
            return []  # Polars lists these as they came
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(self.path) as file:
            first = next(file.iter_batches(batch_size=1, columns=[name]), None)
        return [] if first is None else list(first.column(0).dictionary.to_pylist())


def readings(db: Database, files: Sequence[Parquet], names: Sequence[str]) -> list[Reading]:
    return [_reading(db, files, names, j) for j in range(len(names))]


def _reading(db: Database, files: Sequence[Parquet], names: Sequence[str], j: int) -> Reading:
    name, cell = names[j], f"c{j}"
    typed = [file for file in files if file.kind(name) != "nothing"] or files
    first, kind = typed[0], typed[0].kind(name)
    for file in typed:
        if file.kind(name) != kind:
            raise DataError(
                f"{name!r} holds {file.kind(name)} in {file.path}, but {kind} in {first.path}. "
                "Save it as one type in every file."
            )
    if kind == "booleans":
        return booleans(cell)
    if kind == "dates":
        not_a_time = np.iinfo(np.int64).min
        select = f"coalesce(epoch_us({cell}::TIMESTAMPTZ), {not_a_time})::BIGINT"
        return Reading([select], lambda values: values.view("datetime64[us]"))
    if kind == "text":
        reading = texts(db, f"{cell}::VARCHAR", first.rows(names), str)
        declared = dict.fromkeys(level for file in typed for level in file.declared_levels(name))
        if not declared:
            return reading
        return Reading(reading.select, lambda *arrays: _in_order(reading.column(*arrays), declared))
    own = {file.types[name] for file in typed}
    if own == {"BIGINT"} and (field := first.arrow_field(name)) and hasattr(field.type, "unit"):
        return numbers(f"{cell} / {np.timedelta64(1, 'D') / np.timedelta64(1, field.type.unit)}")
    # Integers may be identifiers, which rounding to floats would merge.
    whole = all(re.fullmatch("(TINY|SMALL|U?BIG)INT|INTEGER", each) for each in own)
    reading = (
        Reading([f"coalesce({cell}, 0)", f"{cell} IS NULL"], integers) if whole else numbers(cell)
    )
    if first.is_categorical(name):
        return Reading(reading.select, lambda *arrays: as_factor(reading.column(*arrays)))
    return reading


def _in_order(column: Column, declared: dict[str, None]) -> Factor:
    factor = as_factor(column)
    place = {level: code for code, level in enumerate(declared | dict.fromkeys(factor.levels))}
    codes = [*(place[level] for level in factor.levels), -1]
    narrowest = np.min_scalar_type(-len(place) - 1)
    return Factor(np.array(codes, dtype=narrowest)[factor.codes], list(place), declared=True)
