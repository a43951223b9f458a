"""Reports of progress, for whoever shows a progress bar. Without one, nothing happens."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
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


def share_of_work(done: int, count: int) -> AbstractContextManager[None]:
    """For one of several equal jobs, whose own progress becomes that of the whole."""
    if count == 1 or not (outer := _listener.get()):
        return nullcontext()
    return listening(lambda label, own: outer(label, (done + (own or 0)) / count))
