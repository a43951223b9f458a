"""Type names shared by every layer."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Level: TypeAlias = str | int | float | bool
Json: TypeAlias = dict[str, Any]
