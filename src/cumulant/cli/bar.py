"""The progress bar: on standard error, if that is a terminal, once the work has proved long."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.live import Live
    from rich.table import Table

_DELAY_SECONDS = 1.5


class Bar:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._wanted = False
        self._live: Live | None = None
        self.update("Starting", None)

    def update(self, label: str, done: float | None) -> None:
        self._state = label, done

    @contextmanager
    def showing(self) -> Iterator[None]:
        self._wanted = sys.stderr.isatty()
        timer = threading.Timer(_DELAY_SECONDS, self._open)
        timer.daemon = True
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self.close()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Take the bar away while something else is printed."""
        with self._lock:
            if self._live:
                self._live.stop()
            yield
            if self._live:
                self._live.start()

    def close(self) -> None:
        with self._lock:
            if self._live:
                self._live.stop()
            self._wanted, self._live = False, None

    def _open(self) -> None:
        if not self._wanted:
            return
        from rich.console import Console
        from rich.live import Live

        live = Live(
            console=Console(stderr=True),
            get_renderable=self._picture,
            refresh_per_second=8,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        with self._lock:
            if self._wanted:
                self._live = live
                live.start()

    def _picture(self) -> Table:
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        label, done = self._state
        line = Table.grid(padding=(0, 1))
        line.add_row(
            ProgressBar(None if done is None else 1, done or 0, width=30),
            Text(label if done is None else f"{done:4.0%} {label}", no_wrap=True),
        )
        return line
