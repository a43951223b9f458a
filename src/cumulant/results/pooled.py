"""The result of fitting one model to several imputations."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.inference import pooling
from cumulant.inference.exponentials import ratio_name
from cumulant.present import summary
from cumulant.present.page import Page
from cumulant.results.fit import Fit, state_of

if TYPE_CHECKING:
    import pandas as pd


def pool(fits: Iterable[Fit]) -> PooledFit:
    """One model's fits to several imputations of the missing values, as one, by Rubin's rules.

    >>> import cumulant as cm
    >>> fits = [cm.glm("y ~ 1", {"y": [1, 2, 3, imputed]}) for imputed in (2, 6)]
    >>> cm.pool(fits).coef.round(4).tolist()
    [2.5]
    """
    own = tuple(fits) if isinstance(fits, Iterable) else ()
    if len(own) < 2 or not all(isinstance(fit, Fit) for fit in own):
        raise TypeError("Give a list of two or more fits, one to each imputation.")
    pooling.require_alike(list(map(state_of, own)))
    return PooledFit(own)


@dataclass(frozen=True, eq=False, repr=False)
class PooledFit:
    """Its errors allow for the imputation. `cm.table` and `cm.forest` take it as they do a fit.

    >>> import cumulant as cm
    >>> len(cm.pool([cm.glm("y ~ 1", {"y": [1, 2, 3, imputed]}) for imputed in (2, 6)]).fits)
    2
    """

    fits: tuple[Fit, ...]

    @property
    def _states(self) -> list[Fitted]:
        return list(map(state_of, self.fits))

    def _labelled(self, column: str, name: str) -> Any:
        values = pooling.coefficients(self._states, 0.95)[column]
        return self._states[0].parameters.labelled(values, name)

    @property
    def coef(self) -> Any:
        """The mean of the fits' coefficients."""
        return self._labelled("estimate", "coef")

    @property
    def se(self) -> Any:
        """The standard errors, from the variance within and between the imputations."""
        return self._labelled("se", "se")

    @property
    def pvalues(self) -> Any:
        """Two-sided, by t with Barnard and Rubin's degrees of freedom."""
        return self._labelled("pvalue", "pvalue")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' covariance matrix."""
        m, values = len(self.fits), np.array([state.coefficients for state in self._states])
        between = np.atleast_2d(np.cov(values.T))
        return sum(fit.cov for fit in self.fits) / m + (1 + 1 / m) * between

    def table(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """As a fit's, with the degrees of freedom, `df`, and the share of missing information,
        `fmi`.

        >>> import cumulant as cm
        >>> pooled = cm.pool([cm.glm("y ~ 1", {"y": [1, 2, 3, imputed]}) for imputed in (2, 6)])
        >>> pooled.table()["se"].round(3).tolist()
        [1.19]
        """
        import pandas as pd

        return pd.DataFrame(self._columns(level, exponentiate), self._states[0].parameters.names)

    def _columns(self, level: float, exponentiate: bool) -> dict[str, Any]:
        columns = pooling.coefficients(self._states, level)
        return (
            wald.exponentiated(columns) if exponentiate and ratio_name(self._states[0]) else columns
        )

    def confint(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """The table's `lower` and `upper`.

        >>> import cumulant as cm
        >>> cm.pool([cm.glm("y ~ 1", {"y": [1, 2, 3, x]}) for x in (2, 6)]).confint().shape
        (1, 2)
        """
        return self.table(level, exponentiate=exponentiate)[["lower", "upper"]]

    def test(self, *hypotheses: str) -> pd.Series:
        """A joint F test of equations or terms, written as for a fit's `test`.

        >>> import cumulant as cm
        >>> pooled = cm.pool([cm.glm("y ~ 1", {"y": [1, 2, 3, imputed]}) for imputed in (2, 6)])
        >>> float(pooled.test("Intercept = 2.5")["pvalue"].round(4))
        1.0
        """
        import pandas as pd

        return pd.Series(pooling.pooled_test(self._states, hypotheses), name=", ".join(hypotheses))

    def contrasts(
        self,
        variable: str,
        *,
        by: str | None = None,
        scale: str = "difference",
        pairs: bool = False,
        adjust: str | None = None,
        balanced: bool = False,
        exponentiate: bool = False,
        at: Any = None,
        given: Mapping[str, Any] | None = None,
        data: Any = None,
        level: float = 0.95,
        random: str = "fitted",
    ) -> pd.DataFrame:
        """As a fit's. They are found in each imputation, and pooled: a ratio on the log scale.

        >>> import cumulant as cm
        >>> fits = [cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, y]}) for y in (7, 9)]
        >>> cm.pool(fits).contrasts("g")["estimate"].round(4).to_dict()
        {'b - a': 4.5}
        """
        from cumulant.inference.effects.contrasts import Comparison, contrasts
        from cumulant.inference.effects.means import Question

        question = Question([variable], at, given, by, balanced, data)
        return contrasts(
            self._states, question, Comparison(scale, pairs, adjust, exponentiate, level, random)
        )

    def summary(self, level: float = 0.95, *, exponentiate: bool = False) -> Page:
        """What `print` shows, with the options of `table`.

        >>> import cumulant as cm
        >>> cm.pool([cm.glm("y ~ 1", {"y": [1, 2, 3, x]}) for x in (2, 6)]).summary().title
        'y ~ 1'
        """
        return summary.pooled_page(
            self._states, self._columns(level, exponentiate), level, exponentiate
        )

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()
