"""The result of fitting a model. Its methods only pass calls on; most are written in `methods/`."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from cumulant.families.base import Family
from cumulant.fitting.covariance import Robust
from cumulant.fitting.fitted import Fitted
from cumulant.inference.prediction import fitted_values, needed_columns
from cumulant.inference.steps import steps
from cumulant.inference.tests.limits import confint, pvalues, table_columns
from cumulant.present import summary
from cumulant.present.page import Page
from cumulant.results.methods import (
    curves,
    diagnostics,
    effects,
    prediction,
    selection,
    times,
    validation,
)
from cumulant.results.model_file import save, to_json
from cumulant.results.pickling import Immutable, as_pickle
from cumulant.support.threads import computing

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.present.plots import Plots
    from cumulant.results.random import RandomEffects


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Immutable):
    """A fitted model. It never changes; what costs a pass over the rows is computed on first use.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.coef.round(4).to_dict()
    {'Intercept': 0.6931, 'x': 1.0986}
    >>> fit.predict({"x": [1]}).round(4).tolist()
    [6.0]
    """

    _state: Fitted

    # Estimates

    @property
    def coef(self) -> Any:
        """The coefficients by name: NaN where aliased, and infinite where separated."""
        return self._state.parameters.labelled(self._state.coefficients, "coef")

    @property
    def se(self) -> Any:
        """The coefficients' standard errors."""
        return self._state.parameters.labelled(
            self._state.errors[self._state.parameters.coefficients], "se"
        )

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values: Wald's, or after Firth's correction the likelihood ratio's."""
        return self._state.parameters.labelled(pvalues(self._state), "pvalue")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' covariance matrix."""
        import pandas as pd

        own, names = self._state.parameters.coefficients, self._state.parameters.names
        with computing():
            matrix = self._state.parameters.covariance(self._state.covariance, own)
        defined = ~np.isnan(self._state.errors[own])
        return pd.DataFrame(np.where(np.outer(defined, defined), matrix, np.nan), names, names)

    def table(
        self, level: float = 0.95, *, exponentiate: bool = False, method: str | None = None
    ) -> pd.DataFrame:
        """A row for each coefficient, or its odds or rate ratio, with its test and interval.

        `method` chooses the limits, as in `confint`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.table(exponentiate=True).loc["x", ["estimate", "lower", "upper"]].round(2).tolist()
        [3.0, 0.97, 9.3]
        """
        import pandas as pd

        return pd.DataFrame(
            table_columns(self._state, level, exponentiate, method=method),
            self._state.parameters.names,
            copy=True,
        )

    def summary(self, level: float = 0.95, *, exponentiate: bool = False) -> Page:
        """What `print(fit)` shows, with the options of `table`.

        >>> import cumulant as cm
        >>> "rate ratio" in str(cm.glm("y ~ 1", {"y": [2]}, "poisson").summary(exponentiate=True))
        True
        """
        with computing():
            return self._page(level, exponentiate)

    def confint(
        self,
        level: float = 0.95,
        method: str | None = None,
        *,
        names: str | Sequence[str] | None = None,
        exponentiate: bool = False,
    ) -> pd.DataFrame:
        """The columns `lower` and `upper`, for each coefficient or for those in `names`.

        `method` is "wald", "profile" (of the likelihood) or, after `bootstrap`, "percentile". By
        default the limits are the table's: Wald's; after Firth's correction, the profile's; and
        corrected ones where absorbed levels have few rows, or random effects few groups.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.confint(method="profile").loc["x"].round(2).tolist()
        [0.04, 2.37]
        """
        return confint(self._state, level, method, names, exponentiate)

    @property
    def formula(self) -> str:
        """The model's formula, as text."""
        return self._state.model.description

    @property
    def columns(self) -> list[str]:
        """The columns that `predict` needs. A lasso needs none of the terms that it dropped."""
        return needed_columns(self._state.pruned)

    @property
    def constraints(self) -> pd.DataFrame:
        """For each of `monotone` and `bounds`: its `rule`, whether it is `active`, and `where`."""
        import pandas as pd

        own = self._state.constraints
        rows = [(each.rule, bool(each.active), ", ".join(each.active)) for each in own]
        return pd.DataFrame(rows, [each.name for each in own], ["rule", "active", "where"])

    @property
    def separated(self) -> list[str]:
        """The names of the coefficients that are infinite."""
        return self._state.separated

    @property
    def absorbed(self) -> dict[str, Any]:
        """For each factor after the formula's bar, its levels' effects on the predictor.

        They are a Series or, where the levels have slopes, a DataFrame. Only differences within a
        factor have a meaning, and only between levels that the rows connect.

        >>> import cumulant as cm
        >>> data = {"firm": list("aabb"), "x": [0, 1, 0, 1], "y": [1, 3, 5, 7]}
        >>> cm.glm("y ~ x | firm", data).absorbed["firm"].round(6).to_dict()
        {'a': 1.0, 'b': 5.0}
        """
        from cumulant.inference.absorbed import absorbed_effects

        return absorbed_effects(self._state)

    @property
    def random(self) -> dict[str, RandomEffects]:
        """For each grouping of random effects: their `sd`, `correlation`, `effects`, `se`, `icc`
        and `confint`."""
        from cumulant.inference.variances import groupings
        from cumulant.results.random import RandomEffects

        return {name: RandomEffects(own) for name, own in groupings(self._state).items()}

    @property
    def smooths(self) -> pd.DataFrame:
        """For each curve: its effective degrees of freedom, `edf`, and a test that it is zero."""
        from cumulant.inference.curves import smooth_table

        return smooth_table(self._state)

    curve = curves.curve
    check_smooths = curves.check_smooths

    @property
    def family(self) -> Family:
        """The family, with its fitted `theta`, `precision`, `scale`, `power` and the like."""
        family = self._state.predictor.family
        reported = family.report(self._state.values[self._state.parameters.auxiliary])[0]
        several = family.estimates_dispersion and family.predictors
        return family.fitted(
            reported, np.copy(self._state.measures.dispersion) if several else None
        )

    # Other errors, and tests

    def robust(self, kind: str | None = None, *, cluster: Any = None) -> Self:
        """The same fit with sandwich errors, "HC0" to "HC3": by default HC3.

        With clusters or absorbed factors the default is HC1.
        `cluster` names a column of the data, or has a value for each of its rows. A list of names
        clusters in several ways at once.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3, 5, 7]}, "poisson").robust("HC0").se.round(4).tolist()
        [0.2795]
        """
        from cumulant.inference.errors.sandwich import sandwich

        return self._with_errors(partial(sandwich, kind=kind, cluster=cluster))

    def bootstrap(self, n: int = 1000, seed: int = 0, *, cluster: Any = None) -> Self:
        """The same fit with the errors that `n` refits show, to resampled rows or clusters.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3, 5, 7]}).bootstrap(200).se.round().tolist()
        [1.0]
        """
        from cumulant.inference.errors.bootstrap import bootstrap

        return self._with_errors(partial(bootstrap, n=n, seed=seed, cluster=cluster))

    def _with_errors(self, errors: Callable[[Fitted], Robust]) -> Self:
        call = self._state.call and replace(self._state.call, errors=errors)
        return type(self)(replace(self._state, robust=errors(self._state), call=call))

    test = selection.test
    drop1 = selection.drop1

    # Other models

    def refit(self, formula: str | None = None, **options: Any) -> Fit:
        """The model with a change of formula, in which `.` is what was there, or of `glm`'s
        options.

        It keeps any robust errors, and has the same rows unless a new column lacks some of them.

        >>> import cumulant as cm
        >>> data = {"x": [0, 0, 1, 1], "z": [0, 1, 0, 1], "y": [1, 3, 5, 7]}
        >>> cm.glm("y ~ x", data, "poisson").refit(". ~ . + z").formula
        'y ~ x + z'
        """
        from cumulant.inference.search.call import changed

        call = changed(self._state, formula, options)
        assert call.announce is not None
        return cast(Fit, call.announce(call.fitted(None if "data" in options else self._state)))

    add1 = selection.add1
    cross_validate = selection.cross_validate

    # Diagnostics

    residuals = diagnostics.residuals
    influence = diagnostics.influence
    vif = diagnostics.vif
    overdispersion = diagnostics.overdispersion
    check_zeros = diagnostics.check_zeros

    # Measures of fit

    @property
    def nobs(self) -> int:
        """The rows of positive weight, each counted by its frequency."""
        return self._state.nobs

    @property
    def df_resid(self) -> float:
        """The residual degrees of freedom. A smooth takes its effective ones."""
        return self._state.df_resid

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit's, at unit dispersion."""
        return self._state.measures.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with the offset alone, and the intercept if there is one."""
        return self._state.measures.null_deviance

    @property
    def dispersion(self) -> float:
        """Pearson's estimate, the value that was given, or 1 where the family fixes it."""
        return self._state.dispersion

    @property
    def loglik(self) -> float:
        """The full log density of the response; NaN for a quasi family or a survey."""
        return self._state.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion or theta counts as a parameter."""
        return self._state.criterion(2)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return self._state.criterion(math.log(self.nobs))

    # How it was found

    @property
    def converged(self) -> bool:
        """Whether the estimate is within the solver's tolerance of the optimum."""
        return self._state.estimate.converged

    @property
    def solver(self) -> str:
        """The name of the method that ran."""
        return self._state.estimate.solver

    @property
    def n_iter(self) -> int:
        """The number of steps taken."""
        return len(self._state.estimate.trace) - 1

    @property
    def trace(self) -> pd.DataFrame:
        """A row for the start and for each iteration, with a small model's coefficients.
        `distance` is in standard errors."""
        return steps(self._state)

    # Rows, old and new

    @property
    def fitted(self) -> Any:
        """The mean of each row that was kept."""
        return fitted_values(self._state)

    predict = prediction.predict
    design = prediction.design
    to_sql = prediction.to_sql
    predict_interval = prediction.predict_interval
    simulate = prediction.simulate
    survival = times.survival
    quantile = times.quantile
    restricted_mean = times.restricted_mean

    # Effects of variables

    margins = effects.margins
    relativities = effects.relativities
    effect = effects.effect
    contrasts = effects.contrasts

    # How well it predicts

    score = validation.score
    lift = validation.lift
    actual_expected = validation.actual_expected
    lorenz = validation.lorenz
    roc = validation.roc

    # Showing and saving

    @property
    def plot(self) -> Plots:
        """The plots, as methods that draw on a matplotlib axis and return it."""
        from cumulant.present.plots import Plots

        return Plots(self._state)

    def report(self, path: str | os.PathLike[str], *, name_rows: bool = False) -> None:
        """Write one self-contained HTML page: the model, its warnings, tables and plots.

        Influential rows are numbered. `name_rows` gives their index labels, which may name people.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3, 5, 7]}, "poisson").report("study.html")
        """
        from cumulant.present.report import write

        write(self._state, self.summary(), self.plot, path, name_rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows and no code. `cm.load` opens it.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3]}).save("model.json")
        >>> cm.load("model.json").coef.round(4).tolist()
        [2.0]
        """
        save(path, partial(to_json, self._state))

    def __repr__(self) -> str:
        return self.summary().text()

    def _repr_html_(self) -> str:
        return self.summary().html()

    def __reduce__(self) -> tuple[Any, ...]:
        return as_pickle(to_json(self._state), self._state.model)

    def _page(self, level: float, exponentiate: bool) -> Page:
        return summary.likelihood_page(self._state, level, exponentiate)


def state_of(fit: Fit) -> Fitted:
    """What lies behind a fit, for the functions that take several or show one in their own way."""
    return fit._state
