"""The random effects of one grouping."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cumulant.inference.variances import Grouping
from cumulant.support.types import Array


@dataclass(frozen=True, repr=False)
class RandomEffects:
    """An entry of `fit.random`. All of it is on the scale of the linear predictor.

    >>> import cumulant as cm
    >>> data = {"g": list("aabbcc"), "y": [1, 3, 4, 6, 10, 12]}
    >>> cm.glm("y ~ (1 | g)", data).random["g"].sd.round(3).to_dict()
    {'Intercept': 4.472}
    """

    _grouping: Grouping

    @property
    def sd(self) -> pd.Series:
        """Each effect's standard deviation among the levels."""
        own = self._grouping
        return pd.Series(np.sqrt(own.covariance().diagonal()), own.names, name="sd")

    @property
    def correlation(self) -> pd.DataFrame:
        """Between the effects; NaN for one that does not vary."""
        return pd.DataFrame(
            self._grouping.correlation(), self._grouping.names, self._grouping.names
        )

    @property
    def effects(self) -> pd.DataFrame:
        """Each level's conditional modes."""
        return self._by_level(self._grouping.effects())

    @property
    def se(self) -> pd.DataFrame:
        """Their conditional standard deviations, given the coefficients and the variances."""
        return self._by_level(self._grouping.conditional_sds())

    @property
    def icc(self) -> float:
        """The intraclass correlation: this grouping's share of the variance that is left."""
        return self._grouping.icc()

    def confint(self, level: float = 0.95) -> pd.DataFrame:
        """Profile limits for the standard deviations and the correlations.

        >>> import cumulant as cm
        >>> data = {"g": list("aabbcc"), "y": [1, 3, 4, 6, 10, 12]}
        >>> cm.glm("y ~ (1 | g)", data).random["g"].confint().round(1).iloc[0].tolist()
        [1.7, 19.2]
        """
        return pd.DataFrame(self._grouping.limits(level), ["lower", "upper"]).T

    def _by_level(self, values: Array) -> pd.DataFrame:
        term = self._grouping.terms[0]
        index = pd.Index(term.group.levels, name=term.term.label)
        return pd.DataFrame(values.T, index, self._grouping.names)

    def __repr__(self) -> str:
        term, sds = self._grouping.terms[0], ", ".join(f"{k} {v:.4g}" for k, v in self.sd.items())
        count = self._grouping.fit.n_levels(term)
        return f"<random effects of {count:,} levels of {term.term.label}; sd: {sds}>"
