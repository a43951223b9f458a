"""A model fitted with a prior. Where its posterior is skewed, results are corrected or refused."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress
from typing import Any

import numpy as np
from scipy import special

from cumulant.fitting.bayes.corrected import Corrected, credible
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.fitting.bayes.posterior import History, Posterior, PosteriorMeasures
from cumulant.fitting.bayes.predictive import Predictive
from cumulant.fitting.bayes.skew import FAR, refusal
from cumulant.fitting.covariance import Covariance
from cumulant.fitting.fitted import Fitted, Inference
from cumulant.fitting.measures import Measures
from cumulant.fitting.plug_in import PlugIn, RowFunction
from cumulant.solvers.driver import require_count
from cumulant.support.errors import counted, listing
from cumulant.support.memory import require
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedPosterior(Fitted):
    kind = "bayesian"
    kinds_of_prediction = (*Fitted.kinds_of_prediction, "plugin")

    posterior: Posterior | PosteriorMeasures
    history: History

    def require_likelihood(self, what: Inference) -> None:
        raise ValueError(
            f"This fit has a prior, so it has no {what}. Use `confint()`, `prob_positive` and "
            "`cm.compare`, or fit again without the prior."
        )

    @cached_property
    def laplace(self) -> Gaussian:
        return Gaussian(self.estimate.parameters, self.posterior.precision)

    @property
    def covariance(self) -> Covariance:
        return self.laplace.covariance

    @property
    def df(self) -> float:
        return self.history.df

    @cached_property
    def far(self) -> Array:
        """A mask of the coefficients whose posterior is far from normal."""
        if (skew := self.posterior.skew) is None or not skew.is_marked:
            return np.zeros(len(self.parameters.names), dtype=bool)
        with computing():
            skews = skew.of_each(self.parameters, self.laplace)
        return np.asarray(skews[self.parameters.coefficients] > FAR)

    @property
    def weighted(self) -> tuple[Array, Array] | None:
        """The coefficients at each point of the sample, if there is one, and their weights."""
        if (skew := self.posterior.skew) is None or skew.sample is None:
            return None
        points, weights = skew.sample.weighted()
        return self.parameters.report(points)[:, self.parameters.coefficients], weights

    @property
    def dispersion_source(self) -> str:
        return "chosen by the evidence" if self.history.chose_dispersion else "given"

    @property
    def n_parameters(self) -> float:
        return math.nan  # AIC and BIC are for a maximum of the likelihood

    def columns(self, level: float) -> dict[str, Array]:
        columns = super().columns(level)
        del columns["pvalue"]
        scores, df = columns.pop("statistic"), self.df
        limits = np.stack([columns["lower"], columns["upper"]])
        if weighted := self.weighted:
            values, weights = weighted
            limits = credible(values, weights, level, df)
            scores = special.ndtri(np.clip(weights @ (values > 0), 1e-4, 1 - 1e-4))
        else:
            limits[:, self.far] = scores[self.far] = np.nan
        chances = special.ndtr(scores) if df == math.inf else special.stdtr(df, scores)
        return {**columns, "lower": limits[0], "upper": limits[1], "prob_positive": chances}

    def generator(self, n: int, seed: int) -> np.random.Generator:
        """The random generator for n draws, once n and the seed are checked."""
        require_count("n", n, 1)
        require_count("seed", seed)
        require(6 * n * self.estimate.layout.size, counted(n, "draw"), "Ask for fewer.")
        return np.random.default_rng(seed)

    def draws(self, n: int, seed: int) -> Array:
        """n draws of the working parameters from the posterior, a row for each."""
        rng, skew, centre = self.generator(n, seed), self.posterior.skew, self.laplace.centre
        if skew and skew.sample:
            points, weights = skew.sample.weighted()
            centre = weights @ points
            deviations = rng.choice(points, n, p=weights / weights.sum()) - centre
        elif self.far.any():
            raise refusal(f"draws of {listing(compress(self.parameters.names, self.far))}")
        else:
            deviations = self.laplace.deviations(rng.standard_normal((n, len(centre))))
        if self.df < math.inf:
            deviations *= np.sqrt(self.df / rng.chisquare(self.df, (n, 1)))
        return np.asarray(centre + deviations)

    @cached_property
    def predictive(self) -> Predictive | Corrected:
        layout, skew = self.estimate.layout, self.posterior.skew
        laplace, variational = Predictive(self.predictor, self.laplace.for_rows(layout)), None
        if skew is None or not skew.is_marked:
            return laplace
        if normal := self.posterior.variational:
            shifted = replace(self.estimate, parameters=normal.centre)
            family = self.family.at(layout.split(normal.centre)[1])
            variational = Predictive(PlugIn(family, shifted), normal.for_rows(layout))
        stiffened = skew.stiffened(self.laplace).for_rows(layout)
        return Corrected(laplace, stiffened, skew.sample, variational)

    @property
    def mean(self) -> RowFunction:
        return self.predictive.mean

    def limits(self, normal: RowFunction, level: float, noise: Any) -> RowFunction:
        if not isinstance(predictive := self.predictive, Corrected):
            return normal
        if predictive.sample:
            return partial(predictive.limits, level, self.df, noise)
        return partial(predictive.if_normal, normal)

    def variances(self, under: Callable[[Covariance], Array]) -> Array:
        own, skew = under(self.covariance), self.posterior.skew
        if skew is None or not skew.is_marked:
            return np.asarray(own)
        stiff = under(skew.stiffened(self.laplace).covariance)
        return np.where(own > (1 + FAR) * stiff, np.nan, own)

    def rows(self) -> Measures:
        if self.history.updates:
            raise ValueError(
                "This needs the rows of data, which an updated model does not hold. Fit all the "
                "rows at once."
            )
        return super().rows()

    def detached_posterior(self) -> Posterior:
        """The posterior with all of it worked out, so that it no longer needs the rows."""
        return Posterior(*(getattr(self.posterior, name) for name in Posterior._fields))

    def own_json(self) -> Json:
        return {"posterior": self.detached_posterior().to_json(), "history": self.history.to_json()}

    @classmethod
    def own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
        return {
            "posterior": Posterior.from_json(saved["posterior"], size),
            "history": History.from_json(saved["history"]),
        }
