"""The result of fitting a model with a prior."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import special

from cumulant.bayes import summary
from cumulant.bayes.posterior import LEAST_PIVOT, AtMode, History, Posterior, draws
from cumulant.bayes.predictive import Predictive
from cumulant.design.cholesky import Cholesky
from cumulant.errors import counted, unknown
from cumulant.fit import Fit
from cumulant.inference import prediction
from cumulant.inference.covariance import Covariance, Inverse
from cumulant.inference.measures import FromRows
from cumulant.inference.prediction import RowFunction
from cumulant.inference.predictors import PredictorCovariance
from cumulant.memory import require
from cumulant.present.page import Page
from cumulant.solvers.driver import require_count
from cumulant.threads import computing
from cumulant.types import Array, Json

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.bayes.importance import LaplaceCheck
    from cumulant.bayes.plots import BayesianPlots


@dataclass(frozen=True, eq=False, repr=False)
class BayesianFit(Fit):
    """A normal approximation to the posterior: `coef` is its mode and `cov` its covariance.

    `confint` gives credible limits. `predict` averages the mean over the posterior, and with
    `kind="plugin"` gives the mean at the mode.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [-2, -1, 1, 2], "y": [0, 0, 1, 1]}, "binomial", prior="weak")
    >>> [fit.predict({"x": [3]}, kind).round(2).item() for kind in ("mean", "plugin")]
    [0.88, 0.99]
    """

    _kind: ClassVar[str] = "bayesian"

    _posterior: Posterior | AtMode
    _history: History

    @property
    def log_evidence(self) -> float:
        """The log density of the responses, averaged over the prior; NaN for a quasi family."""
        return self._posterior.log_evidence

    @property
    def prob_positive(self) -> Any:
        """The posterior probability that each coefficient is above zero."""
        return self._parameters.labelled(self._columns(0.95)["prob_positive"], "prob_positive")

    @property
    def prior_sd(self) -> float:
        """The prior's sd where the evidence chose it, and otherwise NaN."""
        return self._history.scale or math.nan

    @property
    def pvalues(self) -> Any:
        """Refused: `prob_positive` takes their place."""
        self._require_likelihood("p-values")

    def sample(self, n: int = 1000, seed: int = 0) -> pd.DataFrame:
        """A row for each draw from the posterior: the coefficients, then the family's parameters.

        >>> import cumulant as cm
        >>> cm.glm("y ~ x", {"x": [0, 1], "y": [1, 4]}, "poisson", prior="weak").sample(50).shape
        (50, 2)
        """
        import pandas as pd

        parameters, reported = self._parameters, self._parameters.report(self._draws(n, seed)[0])
        with computing():
            auxiliary = self._family.report(reported[:, parameters.auxiliary])[0]
        return pd.DataFrame(
            np.hstack([reported[:, parameters.coefficients], auxiliary]),
            columns=[*parameters.names, *self._family.auxiliary_names],
        )

    def update(self, data: Any, *, missing: str = "drop") -> BayesianFit:
        """A new fit to these rows, whose prior is this posterior. It needs none of the old rows.

        A model of arrays takes `(X, y)`, or `(X, y, {"weights": ..., "offset": ...})`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"y": [4]}, prior=cm.Normal(0, 1), dispersion=1)
        >>> fit.update({"y": [3, 5]}).coef.round(6).tolist()
        [3.0]
        """
        from cumulant.bayes.updating import update

        with computing():
            return update(self, data, missing)

    def check_laplace(self, n: int = 4000, seed: int = 0, level: float = 0.95) -> LaplaceCheck:
        """Whether the normal approximation can be trusted, by `n` draws weighed by the posterior.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [0, 0]}, "poisson", prior="weak").check_laplace().trusted
        False
        """
        from cumulant.bayes.importance import check

        with computing():
            return check(self, n, seed, level)

    @property
    def plot(self) -> BayesianPlots:
        """The plots of any fit, and `posterior` and `predictive`."""
        from cumulant.bayes.plots import BayesianPlots

        return BayesianPlots(self)

    # For the package's own use

    def _require_likelihood(self, what: str) -> None:
        raise ValueError(
            f"This fit has a prior, so it has no {what}. Use `confint()`, `prob_positive` and "
            "`cm.compare`, or fit again without the prior."
        )

    @cached_property
    def _factor(self) -> Cholesky:
        with computing():
            return Cholesky(self._posterior.precision, LEAST_PIVOT / 2)

    @property
    def _covariance(self) -> Covariance:
        return Inverse(self._factor, ~self._estimate.held)

    @property
    def _dispersion_source(self) -> str:
        return "chosen by the evidence" if self._history.chose_dispersion else "given"

    @property
    def _n_parameters(self) -> float:
        return math.nan  # AIC and BIC are for a maximum of the likelihood

    def _columns(self, level: float) -> dict[str, Array]:
        columns = super()._columns(level)
        del columns["pvalue"]
        chances = special.ndtr(columns.pop("statistic"))
        return {**columns, "prob_positive": chances}

    def _page(self, level: float = 0.95, exponentiate: bool = False) -> Page:
        return summary.page(self, level, exponentiate)

    def _draws(self, n: int, seed: int) -> tuple[Array, Array]:
        """Working parameters, and the standard normal noise that gave them."""
        require_count("n", n, 1)
        require_count("seed", seed)
        mode = self._estimate.parameters
        require(6 * n * len(mode), counted(n, "draw"), "Ask for fewer.")
        noise = np.random.default_rng(seed).standard_normal((n, len(mode)))
        with computing():
            return draws(mode, self._posterior.precision, noise), noise

    @cached_property
    def _mean(self) -> RowFunction:
        with computing():
            covariance = PredictorCovariance(self._covariance, self._estimate.layout)
        return Predictive(self._predictor, covariance).mean

    def _prediction(self, kind: str) -> tuple[RowFunction, int, Callable[[Array, Any], Any]]:
        if kind not in (kinds := (*prediction.KINDS, "plugin")):
            raise ValueError(unknown("kind of prediction", kind, kinds))
        if kind != "plugin":
            return super()._prediction(kind)
        columns = self._family.outcomes
        return self._predictor.mean, len(columns or [kind]), prediction.as_numbers(kind, columns)

    def _rows(self) -> FromRows:
        if self._history.updates:
            raise ValueError(
                "This needs the rows of data, which an updated model does not hold. Fit all the "
                "rows at once."
            )
        return super()._rows()

    def _own_json(self) -> Json:
        known = self._posterior
        posterior = Posterior(known.precision, known.log_evidence, known.rows)
        return {"posterior": posterior.to_json(), "history": self._history._asdict()}

    @classmethod
    def _own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
        return {
            "_posterior": Posterior.from_json(saved["posterior"], size),
            "_history": History.from_json(saved["history"]),
        }
