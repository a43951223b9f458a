"""Word of long work, for whoever shows a progress bar. Without one, nothing happens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, float | None], None]
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def advance(label: str, done: float | None = None) -> None:
    """Say what is going on and, where it is known, the share of it that is done."""
    if listener := _listener.get():
        listener(label, done)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
