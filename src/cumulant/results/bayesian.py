"""The result of fitting a model with a prior."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy import special

from cumulant.fitting import prediction
from cumulant.fitting.bayes.corrected import Corrected, credible
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.fitting.bayes.posterior import History, Posterior, PosteriorMeasures
from cumulant.fitting.bayes.predictive import Predictive
from cumulant.fitting.bayes.skew import FAR, refusal
from cumulant.fitting.covariance import Covariance
from cumulant.fitting.measures import Measures
from cumulant.fitting.prediction import Predictor, RowFunction
from cumulant.present import posterior_summary as summary
from cumulant.present.page import Page
from cumulant.results.fit import Fit
from cumulant.solvers.driver import require_count
from cumulant.support.errors import counted, listing, unknown
from cumulant.support.memory import require
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.inference.posterior.importance import LaplaceCheck
    from cumulant.present.posterior_plots import BayesianPlots


@dataclass(frozen=True, eq=False, repr=False)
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

    _kind: ClassVar[str] = "bayesian"

    _posterior: Posterior | PosteriorMeasures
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

        parameters = self._parameters
        with computing():
            reported = parameters.report(self._draws(n, seed))
            auxiliary = self._family.report(reported[:, parameters.auxiliary])[0]
        return pd.DataFrame(
            np.hstack([reported[:, parameters.coefficients], auxiliary]),
            columns=[*parameters.names, *self._family.auxiliary_names],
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
            return update(self, data, missing, allow_repeats)

    def check_laplace(self, n: int = 4000, seed: int = 0, level: float = 0.95) -> LaplaceCheck:
        """Whether the normal approximation can be trusted, by `n` draws weighed by the posterior.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [0, 0]}, "poisson", prior="weak").check_laplace().trusted
        False
        """
        from cumulant.inference.posterior.importance import check

        with computing():
            return check(self, n, seed, level)

    @property
    def plot(self) -> BayesianPlots:
        """The plots of any fit, and `posterior` and `predictive`."""
        from cumulant.present.posterior_plots import BayesianPlots

        return BayesianPlots(self)

    # For the package's own use

    def _require_likelihood(self, what: str) -> None:
        raise ValueError(
            f"This fit has a prior, so it has no {what}. Use `confint()`, `prob_positive` and "
            "`cm.compare`, or fit again without the prior."
        )

    @cached_property
    def _laplace(self) -> Gaussian:
        return Gaussian(self._estimate.parameters, self._posterior.precision)

    @property
    def _covariance(self) -> Covariance:
        return self._laplace.covariance

    @property
    def _df(self) -> float:
        return self._history.df

    @cached_property
    def _far(self) -> Array:
        """A mask of the coefficients whose posterior is far from normal."""
        if (skew := self._posterior.skew) is None or not skew.is_marked:
            return np.zeros(len(self._parameters.names), dtype=bool)
        with computing():
            skews = skew.of_each(self._parameters, self._laplace)
        return np.asarray(skews[self._parameters.coefficients] > FAR)

    @property
    def _weighted(self) -> tuple[Array, Array] | None:
        """The coefficients at each point of the sample, if there is one, and their weights."""
        if (skew := self._posterior.skew) is None or skew.sample is None:
            return None
        points, weights = skew.sample.weighted()
        return self._parameters.report(points)[:, self._parameters.coefficients], weights

    @property
    def _dispersion_source(self) -> str:
        return "chosen by the evidence" if self._history.chose_dispersion else "given"

    @property
    def _n_parameters(self) -> float:
        return math.nan  # AIC and BIC are for a maximum of the likelihood

    def _columns(self, level: float) -> dict[str, Array]:
        columns = super()._columns(level)
        del columns["pvalue"]
        scores, df = columns.pop("statistic"), self._df
        limits = np.stack([columns["lower"], columns["upper"]])
        if weighted := self._weighted:
            values, weights = weighted
            limits = credible(values, weights, level, df)
            scores = special.ndtri(np.clip(weights @ (values > 0), 1e-4, 1 - 1e-4))
        else:
            limits[:, self._far] = scores[self._far] = np.nan
        chances = special.ndtr(scores) if df == math.inf else special.stdtr(df, scores)
        return {**columns, "lower": limits[0], "upper": limits[1], "prob_positive": chances}

    def _page(self, level: float = 0.95, exponentiate: bool = False) -> Page:
        return summary.page(self, level, exponentiate)

    def _generator(self, n: int, seed: int) -> np.random.Generator:
        """For n draws."""
        require_count("n", n, 1)
        require_count("seed", seed)
        require(6 * n * self._estimate.layout.size, counted(n, "draw"), "Ask for fewer.")
        return np.random.default_rng(seed)

    def _draws(self, n: int, seed: int) -> Array:
        """Of the working parameters."""
        rng, skew, centre = self._generator(n, seed), self._posterior.skew, self._laplace.centre
        if skew and skew.sample:
            points, weights = skew.sample.weighted()
            centre = weights @ points
            deviations = rng.choice(points, n, p=weights / weights.sum()) - centre
        elif self._far.any():
            raise refusal(f"draws of {listing(compress(self._parameters.names, self._far))}")
        else:
            deviations = self._laplace.deviations(rng.standard_normal((n, len(centre))))
        if self._df < math.inf:
            deviations *= np.sqrt(self._df / rng.chisquare(self._df, (n, 1)))
        return np.asarray(centre + deviations)

    @cached_property
    def _predictive(self) -> Predictive | Corrected:
        layout, skew = self._estimate.layout, self._posterior.skew
        laplace, variational = Predictive(self._predictor, self._laplace.for_rows(layout)), None
        if skew is None or not skew.is_marked:
            return laplace
        if normal := self._posterior.variational:
            found = replace(self._estimate, parameters=normal.centre)
            family = self._family.at(layout.split(normal.centre)[1])
            variational = Predictive(Predictor(family, found), normal.for_rows(layout))
        stiffened = skew.stiffened(self._laplace).for_rows(layout)
        return Corrected(laplace, stiffened, skew.sample, variational)

    @property
    def _mean(self) -> RowFunction:
        return self._predictive.mean

    def _limits(self, normal: RowFunction, level: float, noise: Any) -> RowFunction:
        if not isinstance(found := self._predictive, Corrected):
            return normal
        if found.sample:
            return partial(found.limits, level, self._df, noise)
        return partial(found.if_normal, normal)

    def _variances(self, contrasts: Array) -> Array:
        own, skew = (contrasts * (self._covariance @ contrasts)).sum(axis=0), self._posterior.skew
        if skew is None or not skew.is_marked:
            return np.asarray(own)
        stiff = (contrasts * (skew.stiffened(self._laplace).covariance @ contrasts)).sum(axis=0)
        return np.where(own > (1 + FAR) * stiff, np.nan, own)

    def _prediction(self, kind: str) -> tuple[RowFunction, int, Callable[[Array, Any], Any]]:
        if kind not in (kinds := (*prediction.KINDS, "plugin")):
            raise ValueError(unknown("kind of prediction", kind, kinds))
        if kind != "plugin":
            return super()._prediction(kind)
        columns = self._family.outcomes
        return self._predictor.mean, len(columns or [kind]), prediction.as_numbers(kind, columns)

    def _rows(self) -> Measures:
        if self._history.updates:
            raise ValueError(
                "This needs the rows of data, which an updated model does not hold. Fit all the "
                "rows at once."
            )
        return super()._rows()

    def _own_json(self) -> Json:
        known = self._posterior
        posterior = Posterior(*(getattr(known, name) for name in Posterior._fields))
        return {"posterior": posterior.to_json(), "history": self._history.to_json()}

    @classmethod
    def _own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
        return {
            "_posterior": Posterior.from_json(saved["posterior"], size),
            "_history": History.from_json(saved["history"]),
        }
