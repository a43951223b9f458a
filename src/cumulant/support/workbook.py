"""A workbook in which users' text stays text."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cumulant.support.extras import extra
from cumulant.support.output import sign


@contextmanager
def workbook(path: Path) -> Iterator[Any]:
    options = {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}
    with extra("xlsxwriter").Workbook(str(path), options) as book:
        yield book
    sign(path, "workbook")
