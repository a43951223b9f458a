"""Whatever a user gives as `data`, as a source."""

from __future__ import annotations

import os
from typing import Any

from cumulant.data.frames import Frame
from cumulant.data.source import Source


def open_source(data: Any) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, (str, os.PathLike)):
        from cumulant.data.files import read

        return read(data)
    return Frame(data)
