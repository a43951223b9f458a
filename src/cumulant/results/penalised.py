"""The result of fitting a model with a penalty."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from cumulant.fitting.penalised.fitted import FittedPath
from cumulant.fitting.penalised.validation import CrossValidation
from cumulant.present import penalised_summary
from cumulant.present.page import Page
from cumulant.results.fit import Fit
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.present.penalised_plots import PenalisedPlots


@dataclass(frozen=True)
class Path:
    """The fits along a sequence of alphas.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Ridge([3, 1])).path.coef.round(6)
           Intercept    x
    alpha
    3.0          2.0  0.5
    1.0          2.0  1.0
    """

    _fit: FittedPath

    @property
    def alphas(self) -> Array:
        """The alphas, in the order in which they were given."""
        return self._fit.alphas.copy()

    @property
    def coef(self) -> pd.DataFrame:
        """A row of coefficients for each alpha."""
        return self._fit.path_table()

    def __repr__(self) -> str:
        alphas = self.alphas
        return f"<path: {len(alphas)} alphas, from {alphas[0]:.4g} to {alphas[-1]:.4g}>"


class PenalisedFit(Fit):
    """A fit at the penalty `alpha`. It has no standard errors or tests.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Lasso([3, 1.5, 1]))
    >>> fit.alpha, fit.path.coef["x"].round(6).tolist()
    (1.0, [0.0, 0.5, 1.0])
    """

    _state: FittedPath

    @property
    def alpha(self) -> float:
        """The strength of the penalty: as given, or as cross-validation chose it."""
        return self._state.alpha

    @property
    def l1_ratio(self) -> float:
        """The share of the penalty that is on absolute values."""
        return self._state.l1_ratio

    @property
    def path(self) -> Path:
        """The `alphas` that were fitted, and `coef`, with a row for each."""
        return Path(self._state)

    @property
    def cv(self) -> CrossValidation:
        """The `best` alpha, the `one_se` alpha, and the `table` of held-out deviances."""
        if self._state.cv is None:
            raise AttributeError("This fit was not cross-validated. Give its penalty alpha='cv'.")
        return self._state.cv

    @property
    def effective_df(self) -> float:
        """The number of parameters that the fit is worth. For a lasso, the number that it keeps."""
        return self._state.effective_df[0]

    @property
    def df_resid(self) -> float:
        """The rows, less the effective degrees of freedom."""
        return self._state.df_resid

    @property
    def pvalues(self) -> NoReturn:
        """Refused, with the reason."""
        self._state.require_likelihood("p-values")

    def confint(self, *options: Any, **keywords: Any) -> NoReturn:
        """Refused, with the reason.

        >>> import cumulant as cm
        >>> cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Ridge(1)).confint()
        Traceback (most recent call last):
        ValueError: A penalised fit has no intervals. ...
        """
        self._state.require_likelihood("intervals")

    @property
    def plot(self) -> PenalisedPlots:
        """The plots of any fit, and `path` and `cv`."""
        from cumulant.present.penalised_plots import PenalisedPlots

        return PenalisedPlots(self._state)

    def _page(self, level: float, exponentiate: bool) -> Page:
        return penalised_summary.page(self._state, level, exponentiate)
