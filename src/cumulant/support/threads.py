"""Running blocks on all cores, with a result that does not depend on how many there are."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (its own BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_THREADS = "/proc/self/task"


def thread_count() -> int:
    """As the environment asks, or else all cores; and no more than threadpoolctl allows."""
    settings = (os.environ.get(name, "") for name in ("CUMULANT_NUM_THREADS", "OMP_NUM_THREADS"))
    asked = next((int(text) for text in settings if text.isdecimal() and int(text)), 0)
    cores, allowed = len(_cores()) or os.cpu_count() or 1, max(_shared.saved, default=0)
    # A limit from threadpoolctl shows only as BLAS's number of threads. That number is no such
    # limit if an environment variable set it, or if it is simply all the cores.
    variables = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    is_limit = 0 < allowed < cores and str(allowed) not in map(os.environ.get, variables)
    return min(asked or cores, allowed) if is_limit else asked or cores


def _cores() -> set[int]:
    """The cores that the process may use, or none where the system does not say.

    Under OMP_PROC_BIND, which some libraries set as they load, OpenMP ties the caller's thread to
    one core. The process's other threads then show what it was given.
    """
    if not hasattr(os, "sched_getaffinity"):
        return set()
    cores = os.sched_getaffinity(0)
    if "OMP_PROC_BIND" in os.environ and os.path.isdir(_THREADS):
        for thread in os.listdir(_THREADS):
            with suppress(OSError):  # it has just ended
                cores |= os.sched_getaffinity(int(thread))
    return cores


def _reset_affinity() -> None:
    """Let a new thread use all those cores, since it inherits any tie to a single one."""
    if cores := _cores():
        with suppress(OSError):
            os.sched_setaffinity(0, cores)


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


class _Shared:
    """What all fits in a process share. A forked child has none of its parent's threads."""

    def __init__(self) -> None:
        self.saved: list[int] = []
        self.reset()

    def reset(self) -> None:
        self.restore_blas()
        self.lock = threading.Lock()
        self.pool = ThreadPoolExecutor(1024, "cumulant", _reset_affinity)  # threads start on demand
        self.users = 0

    def restore_blas(self) -> None:
        if self.saved:
            for library, count in zip(_blas_libraries(), self.saved, strict=True):
                library.set_num_threads(count)
        self.saved = []


_shared = _Shared()
_is_computing = ContextVar("is_computing", default=False)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.reset)


@contextmanager
def computing() -> Iterator[None]:
    """Hold BLAS to one thread until the last user leaves, and silence floating-point warnings."""
    with _shared.lock:
        if not _shared.users:
            _shared.saved = [library.get_num_threads() for library in _blas_libraries()]
            for library in _blas_libraries():
                library.set_num_threads(1)
        _shared.users += 1
    token = _is_computing.set(True)
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        _is_computing.reset(token)
        with _shared.lock:
            _shared.users -= 1
            if not _shared.users:
                _shared.restore_blas()


def _fence_heap() -> object:
    """While this is held, the free memory below it stays with the process.

    Dask tells malloc to give memory back at once, and then the arrays of every block are paged in
    afresh, which doubles the time of a pass.
    """
    return "MALLOC_TRIM_THRESHOLD_" in os.environ and [np.empty(15_000) for _ in range(48)][-1]


def alone(task: Callable[[T], R], item: T) -> R:
    """The task's result for one item, in this thread."""
    if _is_computing.get():
        return task(item)
    with computing():
        return task(item)


def fold(task: Callable[[T], R], items: Sequence[T], combine: Callable[[R, R], R]) -> R:
    """The task's results for the items (one or more), combined in the items' order."""
    if len(items) == 1:
        return alone(task, items[0])
    waiting = list(enumerate(items))[::-1]
    ready: dict[int, R] = {}
    total: list[R] = []
    combined, lock = 0, threading.Lock()

    def work() -> None:
        nonlocal combined
        _fence = _fence_heap()
        try:
            with np.errstate(all="ignore"):
                while True:
                    with lock:
                        while combined in ready:
                            result = ready.pop(combined)
                            total[:] = [combine(total[0], result) if total else result]
                            combined += 1
                        if not waiting:
                            return
                        index, item = waiting.pop()
                    ready[index] = task(item)
        finally:
            with lock:
                waiting.clear()  # after an error or Ctrl-C the other threads stop too

    with computing():
        helpers = [_shared.pool.submit(work) for _ in range(min(thread_count(), len(items)) - 1)]
        work()
        for helper in helpers:
            if not helper.cancel():
                helper.result()
    return total[0]


def each(task: Callable[[T], object], items: Sequence[T]) -> None:
    """Run the task for all the items, in any order."""
    if items:
        fold(task, items, lambda *_: None)
