"""Dask frames, and parts that stay on the workers of the user's own scheduler."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate
from typing import Any

import dask
import dask.dataframe as dd
import numpy as np

from cumulant.data.frames import Frame
from cumulant.data.source import Source
from cumulant.data.spill import pickled
from cumulant.data.table import PARTITION_SPAN, Column, Factor, Table, is_missing
from cumulant.support.errors import DataError
from cumulant.support.partitions import Partitions, R, T, add
from cumulant.support.types import Array

Delayed = Any
_BRANCHES = 8


@dataclass(frozen=True)
class Origin:
    """How to make parts lazily: `part` takes a partition of `frame`, and its first position."""

    frame: Any
    part: Callable[[Any, int], Any]


class OnWorkers(Partitions[T]):
    """Partitions that are computed when a fold first needs them, and are kept from then on."""

    def __init__(self, plan: Callable[[], Sequence[Delayed]], origin: Origin | None = None) -> None:
        self._plan, self.origin = plan, origin

    @cached_property
    def kept(self) -> Sequence[Delayed]:
        kept: Sequence[Delayed] = dask.persist(*self._plan(), optimize_graph=False)
        self._plan = lambda: kept  # lets the workers drop what these were made from
        self.origin = None
        return kept

    def map(self, function: Callable[[T], R]) -> OnWorkers[R]:
        if (origin := self.origin) is not None:
            part = origin.part
            origin = Origin(origin.frame, lambda partition, start: function(part(partition, start)))
        return OnWorkers(lambda: _each(function, self.kept), origin)

    def fold(self, function: Callable[[T], R], combine: Callable[[R, R], R] = add) -> R:
        results = _each(function, self.kept)
        combine_all = _shared(lambda *results: reduce(combine, results))
        while len(results) > 1:
            groups = (results[i : i + _BRANCHES] for i in range(0, len(results), _BRANCHES))
            results = [dask.delayed(_call)(combine_all, *group) for group in groups]
        result: R = results[0].compute(optimize_graph=False).get()
        return result


@dataclass(frozen=True)
class Part:
    """A task's result. An error in the data is one too, so that the earliest part's is raised."""

    value: Any
    error: ValueError | None = None

    def get(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value

    def __sizeof__(self) -> int:
        """Dask moves what it takes to be small from worker to worker."""
        return sum(map(len, pickled(self.value)))


def _call(function: Callable[..., Any], *arguments: Any) -> Part:
    try:
        return Part(function(*(a.get() if isinstance(a, Part) else a for a in arguments)))
    except ValueError as error:
        return Part(None, error)


def _shared(function: Callable[..., Any]) -> Delayed:
    """A function as one task's result, so that it travels once to a worker, not once a part."""
    return dask.delayed(lambda: function, pure=False)()


def _each(function: Callable[..., Any], parts: Sequence[Delayed]) -> list[Delayed]:
    shared = _shared(function)
    return [dask.delayed(_call)(shared, part) for part in parts]


def consecutive(function: Callable[[Any], Table], pieces: Sequence[Delayed]) -> list[Delayed]:
    """The table of each piece, with its positions counted on from those before it."""
    tables = OnWorkers[Table](lambda: _each(function, pieces))
    starts = accumulate(tables.gather(len), initial=0)
    return list(map(dask.delayed(_starting_at), tables.kept, starts))


def _starting_at(part: Part, start: int) -> Part:
    return Part(replace(part.value, positions=range(start, start + len(part.value))))


class DaskFrame(Source):
    is_repeatable = False

    def __init__(self, frame: Any) -> None:
        self._frame = frame

    @property
    def names(self) -> Sequence[str]:
        return [str(name) for name in self._frame.columns]

    def read(
        self, names: Sequence[str], text: Collection[str] = (), codes: Collection[str] = ()
    ) -> OnWorkers[Table]:
        own = set(map(self.resolve, names))
        chosen = self._frame[[label for label in self._frame.columns if str(label) in own]]
        examples = Frame(dd.utils.meta_nonempty(chosen._meta)).table(names).columns

        def table(partition: Any, start: int = 0) -> Table:
            columns = Frame(partition).table(names).columns
            for name, column in columns.items():
                if not isinstance(column, Factor) and _is_blank(column):
                    columns[name] = _all_missing(examples[name], len(column))
            return Table(columns, range(start, start + len(partition)), True, partition.index)

        return OnWorkers(lambda: consecutive(table, chosen.to_delayed()), Origin(chosen, table))

    def index(self) -> Any:
        return self._frame.index.compute()

    def labels(self, kept: Partitions[Table]) -> Any:
        first, *others = kept.gather(lambda table: table.labels)
        return first.append(others)

    def require_paired(self, name: str, values: Any) -> None:
        steps = (type(step).__name__ for step in self._frame.optimize(fuse=False).expr.walk())
        if dask.is_dask_collection(values) or any("Shuffle" in s or "P2P" in s for s in steps):
            raise DataError(
                f"{name} cannot be paired with this Dask frame by position, as its rows need not "
                "come in the same order twice. Make it a column of the frame, and give its name."
            )
        super().require_paired(name, values)

    def collect(self, results: Partitions[Array], wrap: Callable[[Array, Any], Any]) -> Any:
        """A lazy result, made partition by partition so that Dask can set it beside the frame.

        No partition waits for those before it, so here positions are not consecutive. That would
        not do for values given by position, but checking their number has computed the parts.
        """
        assert isinstance(results, OnWorkers)
        if results.origin is None:
            whole = super().collect(results, wrap)
            return dd.from_pandas(whole, npartitions=self._frame.npartitions, sort=False)
        frame, part = results.origin.frame, results.origin.part

        def labelled(partition: Any, partition_info: dict[str, Any]) -> Any:
            start = (partition_info["number"] + 1) * PARTITION_SPAN
            return wrap(part(partition, start), partition.index)

        meta = wrap(part(frame._meta, 0), frame._meta.index)
        return frame.map_partitions(labelled, meta=meta, enforce_metadata=False)


def _is_blank(column: Array) -> bool:
    return bool(is_missing(column[:1]).all() and is_missing(column).all())


def _all_missing(example: Column, n: int) -> Column:
    """A column of the example's type, which a partition without values cannot show by itself."""
    if isinstance(example, Factor):
        return Factor(np.full(n, -1, np.int8), (False, True) if example.is_boolean else ())
    return np.full(n, "NaT", example.dtype) if example.dtype.kind == "M" else np.full(n, np.nan)
