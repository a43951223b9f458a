"""Files that have types of their own, as Arrow tables; and workbooks, as the text they show."""

from __future__ import annotations

import csv
import datetime
import importlib
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from cumulant.data import dates
from cumulant.data.columns import from_arrow, meaning
from cumulant.data.frames import undeclared
from cumulant.data.options import ReadOptions, give
from cumulant.data.paths import Stored
from cumulant.data.table import Column, Factor, as_factor, as_level, integers, is_missing, row_name
from cumulant.support.errors import DataError, listing, unknown
from cumulant.support.extras import extra

_ROWS = 2**16
_NAMES_LOST = (
    "{} holds categories of intervals or periods, such as pd.cut makes, which Feather cannot give "
    "back. Save them as text, with .cat.rename_categories(str)."
)


def _is_from_pandas(field: Any) -> bool:
    """Whether it holds periods or intervals, which Arrow knows only once pandas has told it."""
    return b"pandas." in (field.metadata or {}).get(b"ARROW:extension:name", b"")


@contextmanager
def naming(path: Path, *errors: type[Exception]) -> Iterator[None]:
    """A library's complaint about a file, as ours."""
    try:
        yield
    except (MemoryError, DataError):
        raise
    except (pa.ArrowException, OSError, *errors) as error:
        raise DataError(f"{path} cannot be read. {str(error).partition(chr(10))[0]}") from None


class Arrow:
    """Parquet or Feather. `folders` is what names like region=north say of all its rows."""

    def __init__(self, file: Stored, folders: Mapping[str, str | None]) -> None:
        self._file, self.path = file, file.path
        self.schema, self.n_groups = self._outline()
        if any(_is_from_pandas(f) and not pa.types.is_dictionary(f.type) for f in self.schema):
            importlib.import_module("pandas.core.arrays.arrow.extension_types")
            self.schema, self.n_groups = self._outline()
        noted = self.schema.pandas_metadata or {}
        self.pandas = {column["field_name"]: column for column in noted.get("columns", ())}
        self.folders = {name: folders[name] for name in folders if name not in self.schema.names}
        index = noted.get("index_columns", ())
        self.names = [name for name in [*self.schema.names, *self.folders] if name not in index]

    def _outline(self) -> tuple[Any, int]:
        """The schema, and the number of row groups."""
        with self._opened() as reader:
            if self._file.kind == "feather":
                return reader.schema, 0
            return reader.schema_arrow, reader.num_row_groups

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        content = self._file.content
        path = str(self.path)
        with naming(self.path), pa.BufferReader(content) if content else pa.OSFile(path) as source:
            if self._file.kind == "feather":
                options = pa.ipc.IpcReadOptions(use_threads=False)
                try:
                    file = pa.ipc.open_file(source, options=options)
                except TypeError:  # from pandas, as it rebuilds their type
                    raise DataError(_NAMES_LOST.format(path)) from None
                yield file
            else:
                from pyarrow.parquet import ParquetFile

                yield ParquetFile(
                    source, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True
                )

    def batches(self, names: Sequence[str], group: int | None = None) -> Iterator[Any]:
        """At least one table of these columns, from all rows or from one group of them."""
        own = [name for name in names if name not in self.folders]
        with self._opened() as reader:
            if self._file.kind == "feather":
                numbers = range(reader.num_record_batches)
                batches = (reader.get_batch(j).select(own) for j in numbers)
            else:
                groups = range(self.n_groups) if group is None else [group]
                batches = (b for g in groups for b in reader.iter_batches(_ROWS, [g], own, False))
            fields = list(map(self.schema.field, own))
            empty = pa.RecordBatch.from_arrays([pa.nulls(0, f.type) for f in fields], own)
            for batch in itertools.chain([next(batches, empty)], batches):
                for name in filter(self.folders.__contains__, names):
                    value = pa.scalar(self.folders[name], pa.string())
                    batch = batch.append_column(name, pa.repeat(value, len(batch)))
                yield pa.table(batch if names else {"": pa.nulls(len(batch))})


class Statistical:
    """A Stata, SPSS or SAS file. Value labels become levels, in the order of their codes."""

    def __init__(self, file: Stored, options: ReadOptions, encoding: str | None) -> None:
        self._file, self.path, self._options, self._encoding = file, file.path, options, encoding
        meta = self._read(metadataonly=True)[1]
        self.names, self.labels = list(meta.column_names), dict(meta.column_names_to_labels)

    def _read(self, **options: Any) -> tuple[Any, Any]:
        pyreadstat = extra("pyreadstat")
        read = getattr(pyreadstat, f"read_{self._file.kind}")
        errors = pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError
        with naming(self.path, *errors), self._file.open() as file:
            frame, meta = read(file, encoding=self._encoding, **options)
            # SAS keeps its labels in a catalogue beside the table.
            nearby = self.path.with_name("formats.sas7bcat"), self.path.with_suffix(".sas7bcat")
            for catalogue in filter(Path.is_file, nearby if self._file.kind == "sas7bdat" else ()):
                meta.value_labels |= pyreadstat.read_sas7bcat(catalogue)[1].value_labels
        return frame, meta

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        import pandas as pd

        frame, meta = self._read(usecols=list(names or self.names[:1]))
        na = ["", *self._options.na, *self._options.missing_numbers()]
        for name, values in frame.items():
            labels = meta.value_labels.get(meta.variable_to_label.get(name), {})
            absent = [code for code, label in labels.items() if label in self._options.na]
            values = values.mask(values.isin([*na, *absent]))
            used = set(values.dropna().unique()) if labels else set()
            # Labels on some values alone, such as 'refused' among ages, leave a number a number.
            if used and used <= labels.keys():
                codes = sorted(labels, key=lambda code: (isinstance(code, str), code))
                counts = Counter(labels.values())
                levels = [labels[c] + f" ({as_level(c)})" * (counts[labels[c]] > 1) for c in codes]
                values = pd.Categorical(values, codes).rename_categories(levels)
            elif meta.readstat_variable_types[name] == "float" and values.dtype.kind == "f":
                values = values.astype("float32")  # as it was stored
            frame[name] = values
        yield pa.Table.from_pandas(frame, preserve_index=False, nthreads=1)


class Typed:
    """Reads one column of files that have types of their own, less the values that `na` lists."""

    def __init__(self, name: str, options: ReadOptions, is_factor: bool = False) -> None:
        self._name, self._options, self._is_factor = name, options, is_factor
        self._field, self._where = pa.field(name, pa.null()), ""

    def require_one_type(self, field: Any, where: object, advice: str = "") -> None:
        """Refuse a part of the column that holds another kind of values than the earlier parts."""
        # Once pandas has told Arrow of periods, such a column's codes would be read as its values.
        is_extension = _is_from_pandas(field) or isinstance(field.type, pa.BaseExtensionType)
        if is_extension and self._is_factor:
            raise DataError(_NAMES_LOST.format(f"{self._name!r} in {where}"))
        earlier, held = meaning(self._name, self._field.type), meaning(self._name, field.type)
        if earlier == "nothing":
            self._field, self._where = field, str(where)
        elif held not in (earlier, "nothing"):
            raise DataError(
                f"{self._name!r} holds {held} in {where}, but {earlier} in {self._where}. Save it "
                f"as one type in every file.{advice}"
            )

    def __call__(self, array: Any, start: int) -> Column:
        if array.null_count < len(array):  # a Stata file's type shows only once it is read
            advice = " A column is text if all its values in that file have labels."
            self.require_one_type(self._field.with_type(array.type), row_name(start), advice)
        elif self._where:  # a file without values takes the type of the others
            array = pa.nulls(len(array), self._field.type)
        column = from_arrow(self._name, undeclared(self._field, array))
        if self._options.na:
            column = _without(self._options, column, array.type == pa.float32())
        return replace(as_factor(column), declared=True) if self._is_factor else column


def _without(options: ReadOptions, column: Column, is_single: bool) -> Column:
    if isinstance(column, Factor):
        return column.relabelled(None if str(x) in options.na else x for x in column.levels)
    if column.dtype.kind == "M":
        column = column.copy()
        for cell in filter(lambda cell: re.fullmatch(dates.ISO, cell), options.na):
            with suppress(ValueError):  # such as 0000-00-00, which no date equals
                column[column == dates.moment(cell, dates.zone_of(column))] = "NaT"
        return column
    codes = np.array(options.missing_numbers(), "float32" if is_single else float)
    gaps, values = np.isin(column, codes) | is_missing(column), np.asarray(column)
    return np.where(gaps, np.nan, values) if values.dtype.kind == "f" else integers(values, gaps)


def sheet_as_text(file: Stored, options: ReadOptions) -> Stored:
    """The sheet as CSV, so that its titles, notes and types are found as a text file's are."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheet = options.sheet
    with naming(file.path, CalamineError), file.open() as raw:
        book = CalamineWorkbook.from_filelike(raw)
        if sheet is not None and sheet not in book.sheet_names:
            raise DataError(f"In {file.path}: {unknown('sheet', sheet, book.sheet_names)}")
        shown = [each for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible]
        names = [sheet] if sheet else [each.name for each in shown if "Work" in str(each.typ)]
        sheets = {name: _cells(book.get_sheet_by_name(name)) for name in names}
    tables = [name for name, rows in sheets.items() if len(rows) > 1 and len(rows[0]) > 1]
    tables = tables or [name for name, rows in sheets.items() if rows]
    if len(tables) > 1:
        raise DataError(
            f"{file.path} has a table on each of the sheets {listing(map(repr, tables))}. To "
            f"choose one, {give('sheet', tables[0])}."
        )
    text, rows = io.StringIO(), sheets[tables[0]] if tables else []
    csv.writer(text).writerows([_shown(cell, options.point) for cell in row] for row in rows)
    return Stored(file.path, text.getvalue().encode(), is_sheet=True)


def _cells(sheet: Any) -> list[list[Any]]:
    """A cell that is merged over several rows belongs to each of them."""
    rows: list[list[Any]] = sheet.to_python()
    for (top, left), (bottom, _) in (rows and sheet.merged_cell_ranges) or ():
        first, column = top - sheet.start[0], left - sheet.start[1]
        if 0 <= first < len(rows) and 0 <= column < len(rows[0]):
            for row in rows[first + 1 : first + 1 + bottom - top]:
                row[column] = rows[first][column]
    return rows


def _shown(cell: Any, point: str) -> object:
    """A number takes the decimal mark that the text cells are said to have."""
    if isinstance(cell, datetime.timedelta):
        cell = cell / datetime.timedelta(days=1)
    if not isinstance(cell, float):
        return cell
    return int(cell) if cell.is_integer() and abs(cell) < 1e15 else str(cell).replace(".", point)
