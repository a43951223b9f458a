"""Partitions that are kept on temporary disk, and are in memory only one at a time."""

from __future__ import annotations

import errno
import mmap
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import IO, NamedTuple

import numpy as np

from cumulant.support.partitions import Partitions, R, T, add

_ALIGNMENT = 64


class OnDisk(Partitions[T]):
    """Pickled parts, whose arrays are used where they lie in a mapped file.

    An array that `map` passes through unchanged is not written a second time.
    """

    def __init__(
        self, parts: Iterable[T], before_pass: Callable[[], None], earlier: Sequence[_File] = ()
    ) -> None:
        self._before_pass = before_pass

        def store(data: memoryview) -> _Extent:
            return next(filter(None, (old.find(data) for old in earlier)), None) or file.add(data)

        def stored(part: T) -> list[_Extent]:
            arrays: list[pickle.PickleBuffer] = []
            rest = pickle.dumps(part, protocol=5, buffer_callback=arrays.append)
            return [file.add(memoryview(rest)), *(store(array.raw()) for array in arrays)]

        with _temporary_file() as handle:
            file = _File(handle)
            self._parts = list(map(stored, parts))
            file.seal()
        self._files = list({extent.file for part in self._parts for extent in part})

    def map(self, function: Callable[[T], R]) -> OnDisk[R]:
        return OnDisk(map(function, self), self._before_pass, self._files)

    def fold(self, function: Callable[[T], R], combine: Callable[[R, R], R] = add) -> R:
        return reduce(combine, map(function, self))

    def __iter__(self) -> Iterator[T]:
        self._before_pass()
        for part in self._parts:
            rest, *arrays = (file.view[start:stop] for file, start, stop in part)
            yield pickle.loads(rest, buffers=arrays)
            for file in self._files:
                file.release_pages()


@contextmanager
def _temporary_file() -> Iterator[IO[bytes]]:
    """A file without a name, which the system removes however the process ends."""
    try:
        with tempfile.TemporaryFile() as handle:
            yield handle
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        advice = "No room to keep the streamed rows (set TMPDIR to a folder on a larger disk)"
        raise OSError(error.errno, advice, tempfile.gettempdir()) from None


class _Extent(NamedTuple):
    file: _File
    start: int
    stop: int


class _File:
    """Bytes that are added, then sealed, and after that only read."""

    def __init__(self, handle: IO[bytes]) -> None:
        self._file = handle

    def add(self, data: memoryview) -> _Extent:
        self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
        start = self._file.tell()
        self._file.write(data)
        return _Extent(self, start, start + len(data))

    def seal(self) -> None:
        """Map what has been written. The map outlives the handle."""
        self._file.flush()
        self._map = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        self.view = memoryview(self._map)

    def find(self, data: memoryview) -> _Extent | None:
        """Where the data is in this file, if it is a view of it."""
        start = _address(data) - _address(self.view)
        return _Extent(self, start, start + len(data)) if 0 <= start < len(self.view) else None

    def release_pages(self) -> None:
        """Stop what has been read from counting as this process's memory. Views stay valid."""
        if hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)


def _address(data: memoryview) -> int:
    return np.frombuffer(data, np.uint8).ctypes.data
