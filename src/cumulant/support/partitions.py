"""Data in consecutive parts, wherever they lie: in memory, on disk or on a cluster."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, Generic, TypeVar

T = TypeVar("T")
R = TypeVar("R")


def add(left: Any, right: Any) -> Any:
    """The sum of two partial results. Tuples add member by member, and None is nothing."""
    if left is None or right is None:
        return right if left is None else left
    if isinstance(left, tuple):
        return tuple(map(add, left, right))
    return left + right


class Partitions(ABC, Generic[T]):
    """At least one part, in a fixed order. The functions given may run in another process."""

    @abstractmethod
    def map(self, function: Callable[[T], R]) -> Partitions[R]:
        """The function of each part, computed once and kept where the part lies."""

    @abstractmethod
    def fold(self, function: Callable[[T], R], combine: Callable[[R, R], R] = add) -> R:
        """The function of each part, combined in order. Only the result comes back."""

    def gather(self, function: Callable[[T], R]) -> list[R]:
        """The function of each part, brought back as a list."""
        return self.fold(lambda part: [function(part)], operator.add)


class InMemory(Partitions[T]):
    def __init__(self, parts: Sequence[T]) -> None:
        self.parts = parts

    def map(self, function: Callable[[T], R]) -> InMemory[R]:
        return InMemory([function(part) for part in self.parts])

    def fold(self, function: Callable[[T], R], combine: Callable[[R, R], R] = add) -> R:
        return reduce(combine, map(function, self.parts))
