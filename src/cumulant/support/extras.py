"""The libraries that only some features need."""

from __future__ import annotations

from importlib import import_module
from typing import Any

_PACKAGES = {"docx": "python-docx"}


def extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        package = _PACKAGES.get(module, module)
        raise ImportError(f"This needs {package}. Install it with: pip install {package}") from None
