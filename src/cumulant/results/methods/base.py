"""What the methods ask of a fit."""

from __future__ import annotations

from typing import Protocol

from cumulant.fitting.fitted import Fitted


class HasState(Protocol):
    """The type of `self`. It stands for `Fit`, which imports the methods."""

    @property
    def _state(self) -> Fitted: ...
