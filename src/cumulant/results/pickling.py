"""How a result is pickled and copied."""

from __future__ import annotations

from importlib import import_module
from typing import Any, Self

from cumulant.model.base import Model
from cumulant.support.types import Json


def as_pickle(content: Json, model: Model) -> tuple[Any, ...]:
    """What `__reduce__` gives: the model file's content, and the function that opens it.

    A pickle holds that function's name, so it lives in `storage`, where it will never move.
    """
    return import_module("cumulant.storage").from_json, (content, dict(model.functions))


class Immutable:
    """Its copy is itself. A copy by way of a pickle would lose the rows."""

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self
