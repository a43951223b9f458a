"""Files read onto a running Dask cluster, for the command's --scheduler."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from cumulant.data.cells import Spelling
from cumulant.data.files import File, Selection
from cumulant.data.scan import Scan
from cumulant.data.source import Source
from cumulant.data.sql import database
from cumulant.data.table import Table
from cumulant.parts import Parts

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection as Database

_CONNECT_SECONDS = 10


@contextmanager
def read_on_cluster(path: str | os.PathLike[str], address: str, **options: Any) -> Iterator[Source]:
    """The data at a path, held by the workers of the scheduler at an address while this is open.

    The options are those of `read`.
    """
    source = _Remote(path, Spelling(**options))
    if importlib.util.find_spec("distributed") is None:
        raise ValueError(
            "--scheduler needs Dask. Install it: pip install 'dask[dataframe,distributed]'"
        )
    from distributed import Client, KilledWorker

    try:
        client = Client(address, timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise ConnectionError(
            f"No Dask scheduler answers at {address!r} ({error}). An address is written like "
            "tcp://127.0.0.1:8786."
        ) from None
    with client:
        if not client.nthreads():
            raise ConnectionError(f"The Dask scheduler at {address!r} has no workers. Start some.")
        try:
            yield source
        except (CancelledError, KilledWorker) as error:
            raise ConnectionError(f"The cluster lost part of the data: {error}") from None


class _Remote(Scan):
    """Workers read Parquet themselves. Text cannot be split safely, so it is parsed here."""

    def _parts(self, db: Database, files: Sequence[File], selection: Selection) -> Parts[Table]:
        import dask
        from distributed import default_client

        from cumulant.data.cluster import OnWorkers, Part, consecutive

        if not self._parquets:
            chunks = self._chunks(db, files, selection)
            sent = [default_client().scatter(Part(chunk), hash=False) for chunk in chunks]
            return OnWorkers(lambda: [dask.delayed(future) for future in sent])

        def table(piece: File) -> Table:
            with database() as worker_db:
                return selection.whole(worker_db, piece)

        rows = self._rows_at_once(selection)
        pieces = [piece for file in self._parquets for piece in file.split(db, rows)]
        tables = consecutive(table, [dask.delayed(piece, traverse=False) for piece in pieces])
        return OnWorkers(lambda: tables)
