"""The result of fitting a model."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from cumulant.families.base import Family
from cumulant.fitting.covariance import Robust
from cumulant.fitting.fitted import Fitted
from cumulant.inference.prediction import fitted_values, needed_columns, predict
from cumulant.inference.steps import steps
from cumulant.inference.tests.limits import confint, pvalues, table_columns
from cumulant.present import summary
from cumulant.present.page import Page
from cumulant.results.model_file import save, to_json
from cumulant.support.threads import computing

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.present.plots import Plots
    from cumulant.results.random import RandomEffects


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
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
        default the limits are the table's: Wald's, or after Firth's correction the profile's.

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

    def curve(
        self,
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

    def check_smooths(self) -> pd.DataFrame:
        """For each curve: whether a larger `k` fits better, and which other curve is most like it.

        >>> import cumulant as cm
        >>> data = {"x": range(40), "y": [abs(x % 20 - 10) for x in range(40)]}
        >>> cm.glm("y ~ s(x, k=4)", data).check_smooths()["k_too_small"].tolist()
        [True]
        """
        from cumulant.inference.curves import check_smooths

        return check_smooths(self._state)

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

    def test(self, *hypotheses: str) -> pd.Series:
        """A joint Wald test of linear equations in the coefficients, or that terms have no effect.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("abc"), "y": [10, 20, 40]}, "poisson")
        >>> fit.test("g[T.b] = g[T.c]")[["df", "pvalue"]].round(4).tolist()
        [1.0, 0.0114]
        """
        from cumulant.inference.tests.hypotheses import wald_test

        return wald_test(self._state, hypotheses)

    def drop1(self) -> pd.DataFrame:
        """A likelihood-ratio test (or F test) of each term that no other term contains.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.drop1()["pvalue"].round(4).to_dict()
        {'x': 0.0408}
        """
        from cumulant.inference.tests.ratios import drop1

        return drop1(self._state)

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

    def add1(
        self, terms: str | Sequence[str] | None = None, *, test: str | None = None
    ) -> pd.DataFrame:
        """A test of adding each of these terms: by default, every interaction of two of its own.

        `test` is "lr", the likelihood ratio, or "score", which needs no refit and is the default
        beyond 100,000 rows. A fit with robust errors has Wald's tests.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.add1(["x"])["pvalue"].round(4).to_dict()
        {'x': 0.0408}
        """
        from cumulant.inference.search.additions import add1

        return add1(self._state, terms, test)

    def cross_validate(
        self, folds: Any = 5, groups: Any = None, seed: int = 0, *, unseen: str | None = None
    ) -> pd.DataFrame:
        """The measures of `score` for each fold, by a fit to the others.

        `folds` is their number, or names a column. The rows of each of `groups` stay together. A
        level that one fold alone has is `unscored`, unless there is a rule for `unseen` ones.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"half": [1, 1, 2, 2], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.cross_validate("half")["mae"].round(4).to_dict()
        {1: 4.0, 2: 4.0}
        """
        from cumulant.inference.search.folds import cross_validate

        return cross_validate(self._state, folds, groups, seed, unseen)

    # Diagnostics

    def residuals(self, kind: str | None = None, *, seed: int = 0) -> Any:
        """Each row's "deviance", "pearson", "response", "working" or "quantile" residual.

        The default is "deviance" or, in a model of several parts, "quantile". Those of a discrete
        or a censored response are drawn at random, from `seed`.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [2, 6]}, "poisson").residuals("pearson").round(4).tolist()
        [-1.0, 1.0]
        """
        from cumulant.inference.diagnostics.residuals import residuals

        return residuals(self._state, kind, seed)

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage`, and its Cook's distance, `cooks`.

        >>> import cumulant as cm
        >>> cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 2]}).influence().round(3).iloc[0].tolist()
        [0.833, 2.5]
        """
        from cumulant.inference.diagnostics.influence import influence

        return influence(self._state)

    def vif(self) -> pd.DataFrame:
        """How much the other terms inflate each term's variance, and so its standard errors.

        >>> import cumulant as cm
        >>> data = {"a": [0, 1, 2, 3], "b": [0, 1, 3, 2], "y": [1, 3, 2, 5]}
        >>> cm.glm("y ~ a + b", data).vif()["vif"].round(3).tolist()
        [2.778, 2.778]
        """
        from cumulant.inference.diagnostics.collinearity import vif

        return vif(self._state)

    def overdispersion(self) -> pd.Series:
        """Pearson's `ratio`, which is about 1 if the family's variance is right, and its test.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"y": [0, 1, 3, 12]}, "poisson")
        >>> fit.overdispersion()[["ratio", "pvalue"]].round(4).tolist()
        [7.5, 0.0001]
        """
        from cumulant.inference.diagnostics.overdispersion import overdispersion

        return overdispersion(self._state)

    def check_zeros(self) -> pd.Series:
        """The `actual` and the `expected` number of zero counts, and a test of the gap.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"y": [0, 0, 0, 3, 4, 5]}, "poisson")
        >>> fit.check_zeros()[["actual", "expected"]].round(3).tolist()
        [3.0, 0.812]
        """
        from cumulant.inference.diagnostics.counts import check_zeros

        return check_zeros(self._state)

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

    def predict(
        self,
        data: Any,
        kind: str = "mean",
        *,
        offset: Any = None,
        exposure: Any = None,
        unseen: str = "raise",
        random: str = "fitted",
        part: str | None = None,
    ) -> Any:
        """Each row's "mean", "link" (its linear predictor), "class" or "terms" (each term's share
        of the predictor); NaN if an input is missing.

        `offset` and `exposure` replace the fit's own: each is a column's name, a number or an
        array. A level that the fit never saw is a DataError, unless `unseen` makes it "nan", the
        "reference" level, or the "average" of the levels by their weight in the fit. `random` takes
        each level's "fitted" effects, sets them to "zero", or gives the mean's "average" over them.
        In a model of several parts, `part` gives one: "zero", the family's own "mean", or its
        "dispersion", "theta", "precision" or "scale".

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.predict({"x": [0, 1, None]}).round(4).tolist()
        [2.0, 6.0, nan]
        """
        if kind == "terms" and part is None:
            from cumulant.inference.shares import term_shares

            return term_shares(self._state, data, unseen, random, offset=offset, exposure=exposure)
        return predict(
            self._state, data, kind, unseen, random, part, offset=offset, exposure=exposure
        )

    def design(self, data: Any = None) -> pd.DataFrame:
        """The model matrix, of these rows or of the fit's own: a column for each coefficient.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.design({"g": ["b"]}).to_dict("list")
        {'Intercept': [1.0], 'g[T.b]': [1.0]}
        """
        from cumulant.inference.shares import design

        with computing():
            return design(self._state, data)

    def to_sql(self, dialect: str = "duckdb", *, unseen: str = "nan") -> str:
        """One SQL expression for `predict`'s mean, and NULL where there is none.

        `dialect` is "duckdb", "postgres", "sqlite" or another of SQLGlot's. `unseen` is as in
        `predict`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> "WHEN 'b' THEN 1.0986" in fit.to_sql()
        True
        """
        from cumulant.export.sql.models import to_sql

        with computing():
            return to_sql([self._state], dialect, unseen)

    def predict_interval(
        self,
        data: Any,
        kind: str = "mean",
        level: float = 0.95,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        weights: Any = None,
        unseen: str = "raise",
        random: str = "fitted",
    ) -> Any:
        """Each row's `mean`, with `lower` and `upper` limits for that "mean" or an "observation".

        The keywords replace the fit's columns, as in `predict`. A binomial observation is of one
        trial, unless the fit or this call has `trials`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.predict_interval({"x": [1]}).round(2).iloc[0].tolist()
        [6.0, 3.41, 10.57]
        """
        from cumulant.inference.intervals import predict_interval

        given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
        return predict_interval(self._state, data, kind, level, unseen, random, **given)

    def simulate(
        self,
        data: Any,
        seed: int = 0,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        weights: Any = None,
        random: str | None = None,
        unseen: str = "raise",
    ) -> Any:
        """A response drawn for each row, at the estimate. Keywords replace the fit's columns.

        A binomial draw is of one trial, unless the fit or this call has `trials`. A rate or a
        proportion that was fitted with `weights` is drawn over that weight. Each level draws
        "new" `random` effects, unless they are to be the "fitted" ones, or "zero".

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> draws = fit.simulate({"x": [1] * 10_000}, seed=1)
        >>> round(draws.mean())
        6
        """
        from cumulant.inference.simulation import simulate

        given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
        return simulate(self._state, data, seed, given, random, unseen)

    def survival(
        self,
        data: Any,
        times: Any,
        *,
        level: float = 0.95,
        unseen: str = "raise",
        random: str = "fitted",
    ) -> Any:
        """Each row's chance of lasting beyond a time, or beyond each of several, with limits.

        >>> import cumulant as cm
        >>> data = {"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]}
        >>> fit = cm.glm("Surv(t, dead) ~ 1", data, "exponential")
        >>> fit.survival(data, 5).round(3).iloc[0].tolist()
        [0.368, 0.018, 0.779]
        """
        return self._of_times("survival", data, times, level, unseen, random)

    def quantile(
        self,
        data: Any,
        shares: Any = 0.5,
        *,
        level: float = 0.95,
        unseen: str = "raise",
        random: str = "fitted",
    ) -> Any:
        """Each row's time by which a share, or each of several, have had the event, with limits.

        >>> import cumulant as cm
        >>> data = {"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]}
        >>> fit = cm.glm("Surv(t, dead) ~ 1", data, "exponential")
        >>> fit.quantile(data).round(2).iloc[0].tolist()
        [3.47, 0.87, 13.86]
        """
        return self._of_times("quantile", data, shares, level, unseen, random)

    def restricted_mean(
        self,
        data: Any,
        times: Any,
        *,
        level: float = 0.95,
        unseen: str = "raise",
        random: str = "fitted",
    ) -> Any:
        """Each row's mean time without the event up to a time, or each of several, with limits.

        >>> import cumulant as cm
        >>> data = {"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]}
        >>> fit = cm.glm("Surv(t, dead) ~ 1", data, "exponential")
        >>> float(fit.restricted_mean(data, 5).round(3).iloc[0, 0])
        3.161
        """
        return self._of_times("restricted_mean", data, times, level, unseen, random)

    def _of_times(
        self, what: str, data: Any, at: Any, level: float, unseen: str, random: str
    ) -> Any:
        from cumulant.inference.survival import survival_table

        if "average" in (unseen, random):
            raise ValueError(f"`{what}` is for given random effects. Use random='zero'.")
        return survival_table(self._state, what, data, at, level, unseen=unseen, random=random)

    # A study

    def margins(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        random: str = "fitted",
    ) -> pd.DataFrame:
        """Each variable's effect on the mean, through every term, averaged over the fit's rows.

        A number has a slope. A level has a difference from the reference, as has a comparison or a
        column of zeros and ones. `random` is as in `predict`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.margins()["effect"].round(4).to_dict()
        {'g[T.b]': 4.0}
        """
        from cumulant.inference.effects.margins import margins

        return margins(self._state, variables, level, random)

    def relativities(self, factor: str, *, level: float = 0.95) -> pd.DataFrame:
        """Each level of a factor as a multiple of the reference, with its interval and exposure.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.relativities("g")["relativity"].round(4).to_dict()
        {'a': 1.0, 'b': 3.0}
        """
        from cumulant.inference.effects.relativities import relativities

        return relativities(self._state, factor, level)

    def effect(
        self,
        variable: str | Sequence[str],
        *,
        at: Any = None,
        given: Mapping[str, Any] | None = None,
        by: str | None = None,
        balanced: bool = False,
        data: Any = None,
        level: float = 0.95,
        random: str = "fitted",
    ) -> pd.DataFrame:
        """The mean, averaged over the fit's rows, if they all had each value of a variable or two.

        `at` lists the values: by default every level, or 50 across the range. `given` holds
        other variables at one value each. The average is within the rows of each level of `by`,
        over an even grid of the other factors if it is `balanced`, or over other `data`. `random`
        is as in `predict`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.effect("x", at=[0, 2])["mean"].round(4).tolist()
        [2.0, 18.0]
        """
        from cumulant.inference.effects.means import Question, effect

        names = [variable] if isinstance(variable, str) else list(variable)
        return effect(self._state, Question(names, at, given, by, balanced, data), level, random)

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
    ) -> pd.DataFrame:
        """The means of `effect` compared: each level with the reference, or else all `pairs`.

        `scale` is the "difference" or the "ratio" of the means, or "link" for the difference of
        the predictors, which `exponentiate` makes an odds or rate ratio. `adjust` is "tukey",
        "holm" or "bonferroni". With `by`, the column `interaction` is the p-value for a comparison
        being the same in every subgroup.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.contrasts("g", scale="ratio")["estimate"].round(4).to_dict()
        {'b / a': 3.0}
        """
        from cumulant.inference.effects.contrasts import Comparison, contrasts
        from cumulant.inference.effects.means import Question

        question = Question([variable], at, given, by, balanced, data)
        return contrasts(
            [self._state], question, Comparison(scale, pairs, adjust, exponentiate, level)
        )

    # How well it predicts

    def score(
        self, data: Any = None, *, where: str | None = None, unseen: str = "nan"
    ) -> pd.Series:
        """How well the model predicts these rows, or its own, by measures that suit its family.

        `where` chooses some of the rows. Those without a prediction are counted as `unscored`;
        `unseen` is as in `predict`. For a fit to arrays, `data` is (X, y), or (X, y, {"exposure":
        ...}).

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> float(fit.score({"x": [0, 1], "y": [3, 9]})["actual_over_expected"].round(4))
        1.5
        """
        from cumulant.inference.validation.scores import scored

        return scored(self._state, data, where, unseen).measures()

    def lift(
        self,
        data: Any = None,
        bins: int = 10,
        *,
        where: str | None = None,
        unseen: str = "nan",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """As `actual_expected`, in groups of equal exposure from the lowest prediction to the
        highest.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.lift()["lift"].tolist()
        [0.5, 1.5]
        """
        from cumulant.inference.validation import scores, tables

        return tables.lift(scores.scored(self._state, data, where, unseen), bins, level)

    def actual_expected(
        self,
        by: str,
        data: Any = None,
        *,
        bins: int = 10,
        where: str | None = None,
        unseen: str = "nan",
        level: float = 0.95,
    ) -> pd.DataFrame:
        """By level, or by band, of any column: the `exposure`, the `actual` and `expected` totals
        and their rates, and their `ratio` with its limits.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.actual_expected("g")["ratio"].round(4).to_dict()
        {'a': 0.5, 'b': 1.5}
        """
        from cumulant.inference.validation import scores, tables

        return tables.actual_expected(
            scores.scored(self._state, data, where, unseen), by, bins, level
        )

    def lorenz(
        self, data: Any = None, *, where: str | None = None, unseen: str = "nan"
    ) -> pd.DataFrame:
        """The running shares of `exposure`, `actual` and `expected`, from the lowest prediction up.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.lorenz()["actual"].tolist()
        [0.0, 0.25, 1.0]
        """
        from cumulant.inference.validation import scores, tables

        return tables.lorenz(scores.scored(self._state, data, where, unseen))

    def roc(
        self, data: Any = None, *, at: Any = None, where: str | None = None, unseen: str = "nan"
    ) -> pd.DataFrame:
        """If rows at or above a threshold are flagged: the `false_positive_rate`, `recall`,
        `precision` and share `flagged`. The thresholds are those `at`, or else every prediction.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}, "binomial")
        >>> fit.roc(at=0.3).round(2).iloc[0].tolist()
        [0.5, 1.0, 0.67, 0.75]
        """
        from cumulant.inference.validation import scores, tables

        return tables.roc(scores.scored(self._state, data, where, unseen), at)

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

        with computing():
            page = self._page()
        write(self._state, page, self.plot, path, name_rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows and no code. `cm.load` opens it.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3]}).save("model.json")
        >>> cm.load("model.json").coef.round(4).tolist()
        [2.0]
        """
        save(path, partial(to_json, self._state))

    def __repr__(self) -> str:
        with computing():
            return self._page().text()

    def _repr_html_(self) -> str:
        with computing():
            return self._page().html()

    def __reduce__(self) -> tuple[Any, ...]:
        # A pickle names the function that opens it, so that one stands where it will never move.
        return import_module("cumulant.storage").from_json, (
            to_json(self._state),
            dict(self._state.model.functions),
        )

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def _page(self, level: float = 0.95, exponentiate: bool = False) -> Page:
        return summary.likelihood_page(self._state, level, exponentiate)


def state_of(fit: Fit) -> Fitted:
    """What lies behind a fit, for the functions that take several or show one in their own way."""
    return fit._state
