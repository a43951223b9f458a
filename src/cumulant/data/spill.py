"""Partitions that are kept on temporary disk, and are in memory only one at a time."""

from __future__ import annotations

import errno
import mmap
import pickle
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import reduce

import numpy as np

from cumulant.support.partitions import Partitions, R, T, add

_ALIGNMENT = 64


class OnDisk(Partitions[T]):
    """Pickled parts, whose arrays are used where they lie in a mapped file.

    The file has no name, so the system removes it however the process ends. An array that `map`
    passes through unchanged stays in its `earlier` file, and is not written a second time.
    """

    def __init__(
        self,
        parts: Iterable[T],
        before_pass: Callable[[], None],
        earlier: Collection[mmap.mmap] = (),
    ) -> None:
        self._before_pass, self._maps = before_pass, set[mmap.mmap]()

        def store(data: memoryview) -> memoryview | slice:
            """The bytes themselves if they are on disk already, or else where they are written."""
            if holders := [old for old in earlier if np.may_share_memory(data, old)]:
                self._maps.update(holders)
                return data
            file.write(bytes(-file.tell() % _ALIGNMENT))
            file.write(data)
            return slice(file.tell() - len(data), file.tell())

        try:
            with tempfile.TemporaryFile() as file:
                places = [list(map(store, pickled(part))) for part in parts]
                file.flush()
                self._maps.add(own := mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            advice = "No room to keep the streamed rows (set TMPDIR to a folder on a larger disk)"
            raise OSError(error.errno, advice, tempfile.gettempdir()) from None
        view = memoryview(own)
        self._parts = [[view[p] if isinstance(p, slice) else p for p in part] for part in places]

    def map(self, function: Callable[[T], R]) -> OnDisk[R]:
        return OnDisk(map(function, self), self._before_pass, self._maps)

    def fold(self, function: Callable[[T], R], combine: Callable[[R, R], R] = add) -> R:
        return reduce(combine, map(function, self))

    def __iter__(self) -> Iterator[T]:
        self._before_pass()
        for rest, *arrays in self._parts:
            yield pickle.loads(rest, buffers=arrays)
            # Stop what has been read from counting as this process's memory. Views stay valid.
            for mapped in self._maps if hasattr(mmap, "MADV_DONTNEED") else ():
                mapped.madvise(mmap.MADV_DONTNEED)


def pickled(value: object) -> list[memoryview]:
    """A pickle without its arrays, and then the bytes of each array, which are not copied."""
    arrays: list[pickle.PickleBuffer] = []
    rest = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    return [memoryview(rest), *(array.raw() for array in arrays)]
