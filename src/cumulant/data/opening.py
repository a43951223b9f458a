"""Whatever a user gives as `data`, as a source."""

from __future__ import annotations

import os
import sys
from pathlib import Path
from typing import Any

from cumulant.data.frames import Frame
from cumulant.data.source import Source

_LARGE_BYTES = 256 * 2**20


def open_source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, (str, os.PathLike)):
        from cumulant.data.files import read

        return read(data)
    dask = sys.modules.get("dask.dataframe")
    if dask is not None and isinstance(data, dask.DataFrame):
        from cumulant.data.cluster import DaskFrame

        return DaskFrame(data)
    return Frame(data)


def is_large(path: str | os.PathLike[str]) -> bool:
    """Whether the data at a path is better streamed than held in memory."""
    from cumulant.data.paths import is_gzip, is_parquet, list_files

    def unpacked_size(file: Path) -> int:
        return file.stat().st_size * (4 if is_gzip(file) or is_parquet(file) else 1)

    return sum(map(unpacked_size, list_files(path))) > _LARGE_BYTES
