"""Files streamed in chunks, for data that does not fit in memory."""

from __future__ import annotations

import numbers
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from cumulant.data.cells import Spelling
from cumulant.data.files import File, Files, Selection
from cumulant.data.source import Source
from cumulant.data.spill import OnDisk
from cumulant.data.table import Table
from cumulant.parts import Parts
from cumulant.progress import advance

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

_CHUNK_CELLS = 2**22
_VECTOR_ROWS = 2048  # DuckDB hands over rows in multiples of this
_FRUGAL = {
    "disable_parquet_prefetching": "true",
    "read_ahead_depth": "0",
    "allocator_flush_threshold": "'16MB'",
    "allocator_bulk_deallocation_flush_threshold": "'16MB'",
}


def scan(
    path: str | os.PathLike[str],
    *,
    chunk_rows: int | None = None,
    decimal: str = ".",
    thousands: str | None = None,
    na: Sequence[str] = (),
    encoding: str = "utf-8",
    date_format: str | None = None,
) -> Source:
    """A CSV, TSV or Parquet file, or a folder or glob of them, to stream as `data`.

    The fit is the one that the same rows give in memory. The columns used are read once and kept
    on temporary disk, so memory does not grow with the rows.

    Args:
        chunk_rows: The most rows to hold at once; by default, about four million cells' worth.

    The other options are those of `read`.

    >>> import pathlib, tempfile
    >>> folder = tempfile.TemporaryDirectory()
    >>> for year in (2023, 2024):
    ...     _ = pathlib.Path(folder.name, f"{year}.csv").write_text("age,claims\\n40,1\\n")
    >>> scan(folder.name).names
    ['age', 'claims']
    >>> folder.cleanup()
    """
    if chunk_rows is not None and not (isinstance(chunk_rows, numbers.Integral) and chunk_rows > 0):
        raise ValueError(f"`chunk_rows` must be a whole number above 0, not {chunk_rows!r}.")
    return Scan(path, Spelling(decimal, thousands, na, encoding, date_format), chunk_rows)


class Scan(Files):
    def __init__(
        self, path: str | os.PathLike[str], spelling: Spelling, chunk_rows: int | None = None
    ) -> None:
        super().__init__(path, spelling)
        self._chunk_rows = chunk_rows

    def _parts(self, db: Database, files: Sequence[File], selection: Selection) -> Parts[Table]:
        return OnDisk(self._chunks(db, files, selection), self._stamps.check)

    def _chunks(self, db: Database, files: Sequence[File], selection: Selection) -> Iterator[Table]:
        """All the rows in order; a file that has none gives an empty table."""
        size, start = self._rows_at_once(selection), 0
        _save_memory(db, threads=2 if self._parquets else 4)
        for file in files:
            with selection.query(db, file) as result:
                file_start = start
                while len(batch := result.fetch_df_chunk(-(-size // _VECTOR_ROWS))):
                    arrays = [values.to_numpy() for _, values in batch.items()]
                    for first in range(0, len(batch), size):
                        chunk = [array[first : first + size] for array in arrays]
                        yield selection.table(chunk, start + first)
                    start += len(batch)
                    advance(f"Reading: {start:,} rows")
            if start == file_start:
                yield selection.whole(db, file, start)

    def _rows_at_once(self, selection: Selection) -> int:
        return self._chunk_rows or max(_CHUNK_CELLS // max(len(selection.names), 4), _VECTOR_ROWS)


def _save_memory(db: Database, threads: int) -> None:
    """Stop DuckDB holding whole row groups, as far as its version allows."""
    db.execute(f"SET threads = least({threads}, current_setting('threads'))")
    for (name,) in db.execute("SELECT name FROM duckdb_settings()").fetchall():
        if name in _FRUGAL:
            db.execute(f"SET {name} = {_FRUGAL[name]}")
