"""Files read onto a running Dask cluster, for the command's --scheduler."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager

from cumulant.data.files import Files, Selection
from cumulant.data.formats import Arrow
from cumulant.data.options import ReadOptions
from cumulant.data.table import Table
from cumulant.support.partitions import Partitions
from cumulant.support.types import Json

_CONNECT_SECONDS = 10


@contextmanager
def read_on_cluster(
    path: str | os.PathLike[str], address: str, given: ReadOptions, remembered: Json
) -> Iterator[Files]:
    """The data at a path, held by the workers of the scheduler at an address while this is open."""
    source = _Remote(path, given, remembered)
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


class _Remote(Files):
    """Workers read Parquet themselves, by groups of rows. Other files are parsed here, and sent."""

    def _parts(self, selection: Selection) -> Partitions[Table]:
        import dask
        import pyarrow as pa
        from distributed import default_client

        from cumulant.data.cluster import OnWorkers, Part, consecutive

        files = [file for file in self.files if isinstance(file, Arrow)]
        if not any(file.n_groups for file in files):
            chunks = self._tables(selection)
            sent = [default_client().scatter(Part(chunk), hash=False) for chunk in chunks]
            return OnWorkers(lambda: [dask.delayed(future) for future in sent])

        def table(piece: tuple[Arrow, int | None]) -> Table:
            file, group = piece
            return selection.table(
                pa.concat_tables(file.batches(list(selection.readers), group)), 0
            )

        pieces = [(file, group) for file in files for group in range(file.n_groups) or [None]]
        tables = consecutive(table, [dask.delayed(piece, traverse=False) for piece in pieces])
        return OnWorkers(lambda: tables)
