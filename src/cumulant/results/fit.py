"""The result of fitting a model."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.fitting import prediction
from cumulant.fitting.covariance import Covariance, Robust
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.measures import Measures, Stored, residual_df
from cumulant.fitting.parameters import Parameters
from cumulant.fitting.prediction import Predictor, RowFunction
from cumulant.inference import wald
from cumulant.model.base import Dropped, Model, NewRows
from cumulant.present import summary
from cumulant.present.page import Page
from cumulant.solvers.driver import TraceRow
from cumulant.support.errors import unknown
from cumulant.support.json_numbers import decode, encode
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.inference.tests.limits import ProfileTable
    from cumulant.present.plots import Plots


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

    _kind: ClassVar[str] = "likelihood"
    _has_errors: ClassVar[bool] = True

    _model: Model
    _family: Family  # knows the response's classes, but not the estimate
    _estimate: Estimate
    _measures: Measures | Stored
    _known_dispersion: float | None
    _dropped: Dropped
    _warnings: tuple[Warning, ...]
    _firth: bool = field(default=False, kw_only=True)
    _robust: Robust | None = field(default=None, kw_only=True)
    _saved_profile: Mapping[str, Array] | None = field(default=None, kw_only=True)

    # Estimates

    @property
    def coef(self) -> Any:
        """The coefficients by name: NaN where aliased, and infinite where separated."""
        return self._parameters.labelled(self._values[self._parameters.coefficients], "coef")

    @property
    def se(self) -> Any:
        """The coefficients' standard errors."""
        return self._parameters.labelled(self._errors[self._parameters.coefficients], "se")

    @property
    def pvalues(self) -> Any:
        """Two-sided p-values: Wald's, or after Firth's correction the likelihood ratio's."""
        columns = self._profile.tests if self._profile else self._columns(0.95)
        return self._parameters.labelled(columns["pvalue"], "pvalue")

    @property
    def cov(self) -> pd.DataFrame:
        """The coefficients' covariance matrix."""
        import pandas as pd

        own, names = self._parameters.coefficients, self._parameters.names
        with computing():
            matrix = self._parameters.covariance(self._covariance)
        defined = ~np.isnan(self._errors)
        return pd.DataFrame(
            np.where(np.outer(defined, defined), matrix, np.nan)[own, own], names, names
        )

    def table(self, level: float = 0.95, *, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each coefficient, or its odds or rate ratio, with its test and interval.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.table(exponentiate=True).loc["x", ["estimate", "lower", "upper"]].round(2).tolist()
        [3.0, 0.97, 9.3]
        """
        import pandas as pd

        return pd.DataFrame(self._shown(level, exponentiate), self._parameters.names, copy=True)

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
    ) -> pd.DataFrame:
        """The columns `lower` and `upper`, for each coefficient or for those in `names`.

        `method` is "wald", "profile" (of the likelihood) or, after `bootstrap`, "percentile". By
        default the limits are the table's: Wald's, or after Firth's correction the profile's.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.confint(method="profile").loc["x"].round(2).tolist()
        [0.04, 2.37]
        """
        from cumulant.inference.tests.limits import confint

        return confint(self, level, method, names)

    @property
    def separated(self) -> list[str]:
        """The names of the coefficients that are infinite."""
        infinite = np.isinf(self._values[self._parameters.coefficients])
        return [self._parameters.names[j] for j in np.flatnonzero(infinite)]

    @property
    def family(self) -> Family:
        """The family, with its fitted `theta`, `thresholds`, `precision` or `covariance`."""
        family = self._predictor.family
        reported = family.report(self._values[self._parameters.auxiliary])[0]
        several = family.estimates_dispersion and family.predictors
        return family.fitted(reported, np.copy(self._measures.dispersion) if several else None)

    # Other errors, and tests

    def robust(self, kind: str | None = None, *, cluster: Any = None) -> Self:
        """The same fit with sandwich errors, "HC0" to "HC3": by default HC3, or HC1 with clusters.

        `cluster` names a column of the data, or has a value for each of its rows.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3, 5, 7]}, "poisson").robust("HC0").se.round(4).tolist()
        [0.2795]
        """
        from cumulant.inference.errors.sandwich import sandwich

        return replace(self, _robust=sandwich(self, kind, cluster))

    def bootstrap(self, n: int = 1000, seed: int = 0, *, cluster: Any = None) -> Self:
        """The same fit with the errors that `n` refits show, to resampled rows or clusters.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3, 5, 7]}).bootstrap(200).se.round().tolist()
        [1.0]
        """
        from cumulant.inference.errors.bootstrap import bootstrap

        return replace(self, _robust=bootstrap(self, n, seed, cluster))

    def test(self, *hypotheses: str) -> pd.Series:
        """A joint Wald test of linear equations in the coefficients, or that terms have no effect.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("abc"), "y": [10, 20, 40]}, "poisson")
        >>> fit.test("g[T.b] = g[T.c]")[["df", "pvalue"]].round(4).tolist()
        [1.0, 0.0114]
        """
        from cumulant.inference.tests.hypotheses import wald_test

        return wald_test(self, hypotheses)

    def drop1(self) -> pd.DataFrame:
        """A likelihood-ratio test (or F test) of each term that no other term contains.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.drop1()["pvalue"].round(4).to_dict()
        {'x': 0.0408}
        """
        from cumulant.inference.tests.ratios import drop1

        return drop1(self)

    # Diagnostics

    def residuals(self, kind: str = "deviance", *, seed: int = 0) -> Any:
        """Each row's "deviance", "pearson", "response", "working" or "quantile" residual.

        Quantile residuals of a discrete response are drawn at random, from `seed`.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [2, 6]}, "poisson").residuals("pearson").round(4).tolist()
        [-1.0, 1.0]
        """
        from cumulant.inference.diagnostics.residuals import residuals

        return residuals(self, kind, seed)

    def influence(self) -> pd.DataFrame:
        """Each row's `leverage`, and its Cook's distance, `cooks`.

        >>> import cumulant as cm
        >>> cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 2]}).influence().round(3).iloc[0].tolist()
        [0.833, 2.5]
        """
        from cumulant.inference.diagnostics.influence import influence

        return influence(self)

    def vif(self) -> pd.DataFrame:
        """How much the other terms inflate each term's variance, and so its standard errors.

        >>> import cumulant as cm
        >>> data = {"a": [0, 1, 2, 3], "b": [0, 1, 3, 2], "y": [1, 3, 2, 5]}
        >>> cm.glm("y ~ a + b", data).vif()["vif"].round(3).tolist()
        [2.778, 2.778]
        """
        from cumulant.inference.diagnostics.collinearity import vif

        return vif(self)

    def overdispersion(self) -> pd.Series:
        """Pearson's `ratio`, which is about 1 if the family's variance is right, and its test.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ 1", {"y": [0, 1, 3, 12]}, "poisson")
        >>> fit.overdispersion()[["ratio", "pvalue"]].round(4).tolist()
        [7.5, 0.0001]
        """
        from cumulant.inference.diagnostics.overdispersion import overdispersion

        return overdispersion(self)

    # Measures of fit

    @property
    def nobs(self) -> int:
        """The rows of positive weight, each counted by its frequency."""
        return round(self._measures.nobs)

    @property
    def df_resid(self) -> int:
        """The residual degrees of freedom."""
        return round(residual_df(self.nobs, self._family, self._estimate))

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from a perfect fit's, at unit dispersion."""
        return self._measures.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with the offset alone, and the intercept if there is one."""
        return self._measures.null_deviance

    @property
    def dispersion(self) -> float:
        """Pearson's estimate, the value that was given, or 1 where the family fixes it."""
        dispersion = self._measures.dispersion
        return math.nan if np.ndim(dispersion) else float(dispersion)

    @property
    def loglik(self) -> float:
        """The full log density of the response; NaN for a quasi family."""
        return self._measures.loglik

    @property
    def aic(self) -> float:
        """Akaike's criterion. An estimated dispersion or theta counts as a parameter."""
        return 2 * self._n_parameters - 2 * self.loglik

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return math.log(self.nobs) * self._n_parameters - 2 * self.loglik

    # How it was found

    @property
    def converged(self) -> bool:
        """Whether the estimate is within the solver's tolerance of the optimum."""
        return self._estimate.converged

    @property
    def solver(self) -> str:
        """The name of the method that ran."""
        return self._estimate.solver

    @property
    def n_iter(self) -> int:
        """The number of steps taken."""
        return len(self._estimate.trace) - 1

    @property
    def trace(self) -> pd.DataFrame:
        """A row for the start and for each iteration. `distance` is in standard errors."""
        import pandas as pd

        return pd.DataFrame(self._estimate.trace, columns=TraceRow._fields).rename_axis("iteration")

    # Rows, old and new

    @property
    def fitted(self) -> Any:
        """The mean of each row that was kept."""
        return self._for_training(
            self._mean, prediction.as_numbers("fitted", self._family.outcomes)
        )

    def predict(
        self,
        data: Any,
        kind: str = "mean",
        *,
        offset: Any = None,
        exposure: Any = None,
        unseen: str = "raise",
    ) -> Any:
        """Each row's "mean", "link" (its linear predictor) or "class"; NaN if an input is missing.

        `offset` and `exposure` replace the fit's own: each is a column's name, a number or an
        array. A level that the fit never saw is a DataError, or NaN with `unseen="nan"`.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.predict({"x": [0, 1, None]}).round(4).tolist()
        [2.0, 6.0, nan]
        """
        new = self._new_rows(data, unseen, offset=offset, exposure=exposure)
        function, width, wrap = self._prediction(kind)
        return new.source.collect(prediction.for_rows(new, self._predictor, function, width), wrap)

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
        return predict_interval(self, data, kind, level, unseen, given)

    def simulate(
        self,
        data: Any,
        seed: int = 0,
        *,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        weights: Any = None,
    ) -> Any:
        """A response drawn for each row, at the estimate. Keywords replace the fit's columns.

        A binomial draw is of one trial, unless the fit or this call has `trials`. A rate or a
        proportion that was fitted with `weights` is drawn over that weight.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> draws = fit.simulate({"x": [1] * 10_000}, seed=1)
        >>> round(draws.mean())
        6
        """
        from cumulant.inference.simulation import simulate

        given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
        return simulate(self, data, seed, given)

    # A study

    def margins(
        self, variables: str | Sequence[str] | None = None, *, level: float = 0.95
    ) -> pd.DataFrame:
        """Each variable's effect on the mean, through every term, averaged over the fit's rows.

        A number has a slope. A level has a difference from the reference, as has a comparison or a
        column of zeros and ones.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.margins()["effect"].round(4).to_dict()
        {'g[T.b]': 4.0}
        """
        from cumulant.inference.effects.margins import margins

        return margins(self, variables, level)

    def relativities(self, factor: str, *, level: float = 0.95) -> pd.DataFrame:
        """Each level of a factor as a multiple of the reference, with its interval and exposure.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.relativities("g")["relativity"].round(4).to_dict()
        {'a': 1.0, 'b': 3.0}
        """
        from cumulant.inference.effects.relativities import relativities

        return relativities(self, factor, level)

    def effect(
        self,
        variable: str,
        *,
        at: Any = None,
        given: Mapping[str, Any] | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """The mean, averaged over the fit's rows, if they all had each value of one variable.

        `at` lists the values: by default every level, or 50 across the range. `given` holds
        other variables at one value each.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> fit.effect("x", at=[0, 2])["mean"].round(4).tolist()
        [2.0, 18.0]
        """
        from cumulant.inference.effects.margins import effect

        return effect(self, variable, at, given, level)

    def score(self, data: Any = None) -> pd.Series:
        """How well the model predicts these rows, or its own, by measures that suit its family.

        For a fit to arrays, `data` is (X, y), or (X, y, {"exposure": ...}).

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> float(fit.score({"x": [0, 1], "y": [3, 9]})["actual_over_expected"].round(4))
        1.5
        """
        from cumulant.inference.effects.scores import score

        return score(self, data)

    @property
    def plot(self) -> Plots:
        """The plots, as methods that draw on a matplotlib axis and return it."""
        from cumulant.present.plots import Plots

        return Plots(self)

    def report(self, path: str | os.PathLike[str], *, name_rows: bool = False) -> None:
        """Write one self-contained HTML page: the model, its warnings, tables and plots.

        Influential rows are numbered. `name_rows` gives their index labels, which may name people.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3, 5, 7]}, "poisson").report("study.html")
        """
        from cumulant.present.report import write

        write(self, path, name_rows)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, with no rows and no code. `cm.load` opens it.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3]}).save("model.json")
        >>> cm.load("model.json").coef.round(4).tolist()
        [2.0]
        """
        from cumulant.storage import save

        save(self, path)

    def __repr__(self) -> str:
        with computing():
            return self._page().text()

    def _repr_html_(self) -> str:
        with computing():
            return self._page().html()

    def __reduce__(self) -> tuple[Any, ...]:
        from cumulant.storage import from_json, to_json

        return from_json, (to_json(self), dict(self._model.functions))

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    # For the package's own use

    def _require_likelihood(self, what: str) -> None:
        """Called by all that rests on maximum-likelihood theory. Other kinds of fit raise here."""

    @cached_property
    def _parameters(self) -> Parameters:
        return Parameters(
            self._model.names, self._family, self._estimate.layout, self._estimate.basis
        )

    @cached_property
    def _values(self) -> Array:
        with np.errstate(all="ignore"):
            return self._parameters.values(self._estimate)

    @cached_property
    def _errors(self) -> Array:
        measures = self._measures
        with computing():
            if isinstance(measures, Stored):
                variances = measures.variances
            elif self._robust and self._robust.variances is not None:
                variances = self._robust.variances
            else:
                variances = self._parameters.variances(self._covariance)
            columns = self._unsupported
            shared = columns.all() or (columns[0] and self._family.has_thresholds)
            has_error = np.isfinite(self._values) & ~self._estimate.layout.spread(columns, shared)
            return np.where(has_error, np.sqrt(variances), np.nan)

    @cached_property
    def _unsupported(self) -> Array:
        """A mask of the columns for whose coefficients the covariance does not hold."""
        mask, robust = np.zeros(self._estimate.layout.p, dtype=bool), self._robust
        if isinstance(self._measures, Stored):
            mask[list(self._measures.unsupported)] = True
        elif robust:
            mask[list(robust.unsupported)] = True
        is_own = isinstance(self._measures, Measures) and self._kind == "likelihood"
        is_resampled = robust is not None and robust.draws is not None
        if is_own and not is_resampled and self._estimate.boundary in ("mean", "precision"):
            mask[:] = True
        return mask

    @cached_property
    def _profile(self) -> ProfileTable | None:
        """What takes the place of Wald's tests and limits, where anything does."""
        has_profile = isinstance(self._measures, Measures) or self._saved_profile
        if not (self._firth and has_profile and self.converged) or self._robust:
            return None
        from cumulant.inference.tests.limits import ProfileTable

        return ProfileTable(self, self._saved_profile)

    @property
    def _covariance(self) -> Covariance:
        if self._robust and self._robust.covariance:
            return self._robust.covariance
        if (covariance := self._measures.covariance) is None:
            raise ValueError(
                "This model's file, of format version 1, kept `se` alone for so many coefficients. "
                "Fit it again for what needs the covariance."
            )
        return covariance

    @property
    def _estimates_dispersion(self) -> bool:
        return self._family.estimates_dispersion and self._known_dispersion is None

    @property
    def _dispersion_source(self) -> str:
        return "Pearson" if self._estimates_dispersion else "given"

    @property
    def _df(self) -> float:
        """Of the t distribution that tests and intervals use."""
        if self._robust and self._robust.df:
            return self._robust.df
        return self.df_resid if self._estimates_dispersion else math.inf

    @property
    def _n_parameters(self) -> float:
        k, rank = self._family.n_predictors, int((~self._estimate.basis.aliased).sum())
        return k * rank + self._family.n_auxiliary + self._estimates_dispersion * k * (k + 1) // 2

    def _wald(self, level: float) -> dict[str, Array]:
        own = self._parameters.coefficients
        return wald.columns(self._values[own], self._errors[own], self._df, level)

    def _columns(self, level: float) -> dict[str, Array]:
        columns = self._wald(level)
        return columns | self._profile.columns(level) if self._profile else columns

    def _shown(self, level: float, exponentiate: bool) -> dict[str, Array]:
        if not exponentiate:
            return self._columns(level)
        summary.ratio_name(self)
        return wald.exponentiated(self._columns(level))

    def _page(self, level: float = 0.95, exponentiate: bool = False) -> Page:
        return summary.likelihood_page(self, level, exponentiate)

    @cached_property
    def _predictor(self) -> Predictor:
        auxiliary = self._estimate.layout.split(self._estimate.parameters)[1]
        return Predictor(self._family.at(auxiliary), self._estimate)

    @property
    def _mean(self) -> RowFunction:
        """Row functions travel to where the rows are, so they hold no reference to the fit."""
        return self._predictor.mean

    def _limits(self, normal: RowFunction, level: float, noise: Any) -> RowFunction:
        """What `predict_interval` computes, given its limits for a normal estimate."""
        return normal

    def _variances(self, contrasts: Array) -> Array:
        """Of linear functions of the working parameters, a column each; NaN if unsound."""
        return np.asarray((contrasts * (self._covariance @ contrasts)).sum(axis=0))

    def _prediction(self, kind: str) -> tuple[RowFunction, int, Callable[[Array, Any], Any]]:
        family, mean = self._family, self._mean
        if kind not in prediction.KINDS:
            raise ValueError(unknown("kind of prediction", kind, prediction.KINDS))
        if kind == "class":
            if family.response not in ("binary", "classes", "ordered"):
                raise ValueError(f"The {family.name} family has no classes. Use kind='mean'.")
            wrap = prediction.as_classes(kind, family.labels or (0, 1))
            return lambda block: prediction.likeliest(mean(block)), 1, wrap
        columns = family.outcomes if kind == "mean" else family.predictors
        function = mean if kind == "mean" else self._predictor.link
        return function, len(columns or [kind]), prediction.as_numbers(kind, columns)

    def _new_rows(self, data: Any, unseen: str, **given: Any) -> NewRows:
        if unseen not in ("raise", "nan"):
            raise ValueError(unknown("setting of `unseen`", unseen, ["raise", "nan"]))
        if given.get("exposure") is not None and "exposure" not in self._model.roles:
            raise ValueError(
                "The fit had no exposure to replace. To replace an offset, give `offset`."
            )
        if given.get("offset") is not None and not self._family.takes_offset:
            raise ValueError(f"The {self._family.name} family takes no offset.")
        return self._model.new_rows(data, given, unseen == "raise")

    def _rows(self) -> Measures:
        """The fit's own rows, checked to be as they were."""
        if not isinstance(self._measures, Measures):
            raise ValueError(
                "This needs the rows of data, which a saved or pickled model does not hold. Fit "
                "the model again."
            )
        self._measures.checked()
        return self._measures

    def _for_training(
        self, function: Callable[[Block], Array], wrap: Callable[[Array, Any], Any]
    ) -> Any:
        rows = self._rows()
        values = np.concatenate(rows.objective.rows.gather(function), axis=-1)
        return wrap(values, rows.training.source.labels(rows.training.tables))

    def _own_json(self) -> Json:
        """What a kind of fit saves beyond the fields above."""
        robust, profile = self._robust, self._profile and self._profile.columns(0.95)
        return {
            "firth": self._firth,
            "errors": robust and robust.description,
            "errors_df": robust and robust.df,
            "profile": profile and {key: encode(values) for key, values in profile.items()},
        }

    @classmethod
    def _own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
        """The inverse of `_own_json`, for a model with this many parameters."""
        df, profile = saved["errors_df"], saved["profile"]
        return {
            "_firth": bool(saved["firth"]),
            "_robust": Robust(str(saved["errors"]), df and float(df)) if saved["errors"] else None,
            "_saved_profile": profile and {key: decode(v, -1) for key, v in profile.items()},
        }
