"""A fit's methods for times to an event."""

from __future__ import annotations

from typing import Any

from cumulant.fitting.fitted import Fitted
from cumulant.results.methods.base import HasState


def survival(
    self: HasState,
    data: Any,
    times: Any,
    *,
    level: float = 0.95,
    unseen: str = "raise",
    random: str = "fitted",
) -> Any:
    """Each row's chance of lasting beyond a time, or beyond each of several, with limits.

    >>> import cumulant as cm
    >>> data = {"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]}
    >>> fit = cm.glm("Surv(t, dead) ~ 1", data, "exponential")
    >>> fit.survival(data, 5).round(3).iloc[0].tolist()
    [0.368, 0.018, 0.779]
    """
    return _of_times(self._state, "survival", data, times, level, unseen, random)


def quantile(
    self: HasState,
    data: Any,
    shares: Any = 0.5,
    *,
    level: float = 0.95,
    unseen: str = "raise",
    random: str = "fitted",
) -> Any:
    """Each row's time by which a share, or each of several, have had the event, with limits.

    >>> import cumulant as cm
    >>> data = {"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]}
    >>> fit = cm.glm("Surv(t, dead) ~ 1", data, "exponential")
    >>> fit.quantile(data).round(2).iloc[0].tolist()
    [3.47, 0.87, 13.86]
    """
    return _of_times(self._state, "quantile", data, shares, level, unseen, random)


def restricted_mean(
    self: HasState,
    data: Any,
    times: Any,
    *,
    level: float = 0.95,
    unseen: str = "raise",
    random: str = "fitted",
) -> Any:
    """Each row's mean time without the event up to a time, or each of several, with limits.

    >>> import cumulant as cm
    >>> data = {"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]}
    >>> fit = cm.glm("Surv(t, dead) ~ 1", data, "exponential")
    >>> float(fit.restricted_mean(data, 5).round(3).iloc[0, 0])
    3.161
    """
    return _of_times(self._state, "restricted_mean", data, times, level, unseen, random)


def _of_times(
    fit: Fitted, what: str, data: Any, at: Any, level: float, unseen: str, random: str
) -> Any:
    from cumulant.inference.survival import survival_table

    if "average" in (unseen, random):
        raise ValueError(f"`{what}` is for given random effects. Use random='zero'.")
    return survival_table(fit, what, data, at, level, unseen=unseen, random=random)
