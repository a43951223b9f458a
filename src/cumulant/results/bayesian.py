"""The result of fitting a model with a prior."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.present import posterior_summary as summary
from cumulant.present.page import Page
from cumulant.results.fit import Fit
from cumulant.support.threads import computing

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.present.posterior_plots import BayesianPlots
    from cumulant.results.laplace_check import LaplaceCheck


class BayesianFit(Fit):
    """A normal approximation to the posterior: `coef` is its mode and `cov` its covariance.

    `confint` gives credible limits. `predict` averages the mean over the posterior, and with
    `kind="plugin"` gives the mean at the mode. Where the posterior is skewed, means, limits and
    draws are corrected, or else refused.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, "binomial", prior="weak")
    >>> [fit.predict({"x": [3]}, kind).round(2).item() for kind in ("mean", "plugin")]
    [0.95, 0.99]
    """

    _state: FittedPosterior

    @property
    def log_evidence(self) -> float:
        """The log density of the responses, averaged over the prior; NaN for a quasi family."""
        return self._state.posterior.log_evidence

    @property
    def prob_positive(self) -> Any:
        """The posterior probability that each coefficient is above zero."""
        return self._state.parameters.labelled(
            self._state.columns(0.95)["prob_positive"], "prob_positive"
        )

    @property
    def prior_sd(self) -> float:
        """The prior's sd where the evidence chose it, and otherwise NaN."""
        return self._state.history.scale or math.nan

    @property
    def pvalues(self) -> Any:
        """Refused: `prob_positive` takes their place."""
        self._state.require_likelihood("p-values")

    def sample(self, n: int = 1000, seed: int = 0) -> pd.DataFrame:
        """A row for each draw from the posterior: the coefficients, then the family's parameters.

        >>> import cumulant as cm
        >>> cm.glm("y ~ x", {"x": [0, 1], "y": [1, 4]}, "poisson", prior="weak").sample(50).shape
        (50, 2)
        """
        import pandas as pd

        parameters = self._state.parameters
        with computing():
            reported = parameters.report(self._state.draws(n, seed))
            auxiliary = self._state.family.report(reported[:, parameters.auxiliary])[0]
        return pd.DataFrame(
            np.hstack([reported[:, parameters.coefficients], auxiliary]),
            columns=[*parameters.names, *self._state.family.auxiliary_names],
        )

    def update(
        self, data: Any, *, missing: str = "drop", allow_repeats: bool = False
    ) -> BayesianFit:
        """A new fit to these rows, whose prior is this posterior. It needs none of the old rows.

        A model of arrays takes `(X, y)`, or `(X, y, {"weights": ..., "offset": ...})`. Rows
        that the model has already seen are refused, unless `allow_repeats` says that they are new.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"y": [4]}, prior=cm.Normal(0, 1), dispersion=1)
        >>> fit.update({"y": [3, 5]}).coef.round(6).tolist()
        [3.0]
        """
        from cumulant.fitting.bayes.updating import update

        with computing():
            return BayesianFit(update(self._state, data, missing, allow_repeats))

    def check_laplace(self, n: int = 4000, seed: int = 0, level: float = 0.95) -> LaplaceCheck:
        """Whether the normal approximation can be trusted, by `n` draws weighed by the posterior.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [0, 0]}, "poisson", prior="weak").check_laplace().trusted
        False
        """
        from cumulant.results.laplace_check import laplace_check

        with computing():
            return laplace_check(self._state, n, seed, level, BayesianFit)

    @property
    def plot(self) -> BayesianPlots:
        """The plots of any fit, and `posterior` and `predictive`."""
        from cumulant.present.posterior_plots import BayesianPlots

        return BayesianPlots(self._state)

    def _page(self, level: float, exponentiate: bool) -> Page:
        return summary.page(self._state, level, exponentiate)
