"""A fit's methods for its smooths."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cumulant.results.methods.base import HasState

if TYPE_CHECKING:
    import pandas as pd


def curve(
    self: HasState,
    smooth: str,
    *,
    at: Any = None,
    reference: Any = None,
    exponentiate: bool = False,
    level: float = 0.95,
) -> pd.DataFrame:
    """One smooth's part in the predictor, with its band: about its mean, or a `reference`.

    `smooth` is a row's name in `smooths`, or its variable. `exponentiate` gives ratios.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ s(x)", {"x": range(8), "y": [1, 4, 8, 9, 9, 7, 4, 2]}, "poisson")
    >>> fit.curve("x", at=[3], reference=3, exponentiate=True)["estimate"].tolist()
    [1.0]
    """
    from cumulant.inference.curves import curve_table

    return curve_table(self._state, smooth, at, reference, exponentiate, level)


def check_smooths(self: HasState) -> pd.DataFrame:
    """For each curve: whether a larger `k` fits better, and which other curve is most like it.

    >>> import cumulant as cm
    >>> data = {"x": range(40), "y": [abs(x % 20 - 10) for x in range(40)]}
    >>> cm.glm("y ~ s(x, k=4)", data).check_smooths()["k_too_small"].tolist()
    [True]
    """
    from cumulant.inference.curves import check_smooths

    return check_smooths(self._state)
