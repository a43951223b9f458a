"""A fit's methods for checking its assumptions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cumulant.results.methods.base import HasState

if TYPE_CHECKING:
    import pandas as pd


def residuals(self: HasState, kind: str | None = None, *, seed: int = 0) -> Any:
    """Each row's "deviance", "pearson", "response", "working" or "quantile" residual.

    The default is "deviance" or, in a model of several parts, "quantile". Those of a discrete
    or a censored response are drawn at random, from `seed`.

    >>> import cumulant as cm
    >>> cm.glm("y ~ 1", {"y": [2, 6]}, "poisson").residuals("pearson").round(4).tolist()
    [-1.0, 1.0]
    """
    from cumulant.inference.diagnostics.residuals import residuals

    return residuals(self._state, kind, seed)


def influence(self: HasState) -> pd.DataFrame:
    """Each row's `leverage`, and its Cook's distance, `cooks`.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 2]}).influence().round(3).iloc[0].tolist()
    [0.833, 2.5]
    """
    from cumulant.inference.diagnostics.influence import influence

    return influence(self._state)


def vif(self: HasState) -> pd.DataFrame:
    """How much the other terms inflate each term's variance, and so its standard errors.

    >>> import cumulant as cm
    >>> data = {"a": [0, 1, 2, 3], "b": [0, 1, 3, 2], "y": [1, 3, 2, 5]}
    >>> cm.glm("y ~ a + b", data).vif()["vif"].round(3).tolist()
    [2.778, 2.778]
    """
    from cumulant.inference.diagnostics.collinearity import vif

    return vif(self._state)


def overdispersion(self: HasState) -> pd.Series:
    """Pearson's `ratio`, which is about 1 if the family's variance is right, and its test.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ 1", {"y": [0, 1, 3, 12]}, "poisson")
    >>> fit.overdispersion()[["ratio", "pvalue"]].round(4).tolist()
    [7.5, 0.0001]
    """
    from cumulant.inference.diagnostics.overdispersion import overdispersion

    return overdispersion(self._state)


def check_zeros(self: HasState) -> pd.Series:
    """The `actual` and the `expected` number of zero counts, and a test of the gap.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ 1", {"y": [0, 0, 0, 3, 4, 5]}, "poisson")
    >>> fit.check_zeros()[["actual", "expected"]].round(3).tolist()
    [3.0, 0.812]
    """
    from cumulant.inference.diagnostics.counts import check_zeros

    return check_zeros(self._state)
