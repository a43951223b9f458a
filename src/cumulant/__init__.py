"""Generalised linear models: name a distribution, and the model follows."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cumulant.support import __version__ as __version__

if TYPE_CHECKING:
    from cumulant._public import *  # noqa: F403
else:
    # NumPy and SciPy load with the first public name, so that `cumulant --help` is instant.

    def __getattr__(name: str) -> Any:
        public = None if name.startswith("_") and name != "__all__" else _public_module()
        if public is None or (name != "__all__" and name not in public.__all__):
            raise AttributeError(f"module 'cumulant' has no attribute {name!r}")
        globals()[name] = getattr(public, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return list(_public_module().__all__)

    def _public_module() -> Any:
        return import_module("cumulant._public")
