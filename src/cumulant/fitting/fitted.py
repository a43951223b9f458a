"""A fitted model, and the method that makes one from a problem."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from itertools import compress
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.families.conditional import ConditionalBinomial
from cumulant.families.parts.composite import Composite
from cumulant.fitting import wald
from cumulant.fitting.census import Census, take_census
from cumulant.fitting.composite import require_valid_means
from cumulant.fitting.covariance import Covariance, Robust
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.findings import findings
from cumulant.fitting.measures import Measures, Stored, residual_df
from cumulant.fitting.parameters import Parameters
from cumulant.fitting.plug_in import PlugIn, RowFunction
from cumulant.fitting.scatter import is_whole
from cumulant.formula.grouped import Grouped
from cumulant.model.base import Dropped, Model, Problem, Training
from cumulant.model.unseen import RULES, Unseen
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver
from cumulant.support.errors import listing, unknown
from cumulant.support.json_numbers import decode, encode
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

# What a fit may be asked for, and refuse. Each completes the sentence "This fit has no ...".
Inference = Literal[
    "bootstrap",
    "check of zeros",
    "influence measures",
    "intervals",
    "likelihood-ratio test",
    "p-values",
    "pooled estimates",
    "profile-likelihood interval",
    "robust errors",
    "test of overdispersion",
    "tests",
    "variance inflation",
    "Wald test",
]
_NOT_FOR_STRATA: tuple[Inference, ...] = ("robust errors", "bootstrap")
_NOT_UNDER_CONSTRAINTS: tuple[Inference, ...] = (
    "bootstrap",
    "likelihood-ratio test",
    "profile-likelihood interval",
)
_NOT_FOR_SURVEYS: tuple[Inference, ...] = (
    "robust errors",
    "bootstrap",
    "likelihood-ratio test",
    "profile-likelihood interval",
    "test of overdispersion",
    "check of zeros",
)


@dataclass(frozen=True)
class Method(ABC):
    """A way to estimate. Whatever refits a model does so through the model's own method."""

    is_invariant: ClassVar[bool] = False  # whether only the span of the columns counts
    solver: Solver
    dispersion: float | None  # a known value, in place of an estimate

    @abstractmethod
    def fit(self, problem: Problem) -> Fitted: ...

    def require_terms(self, model: Model) -> None:
        """Refuse the kinds of term that this method cannot fit."""
        for factor in () if self.is_invariant else model.grouped("absorbed"):
            raise ValueError(
                "A penalty or a prior acts on each coefficient, and absorbed factors have none to "
                f"show. Write {factor.term.label} as an ordinary term, as in + C(...)."
            )

    def family_for(self, family: Family) -> Family:
        """The form in which it fits the family."""
        return family

    def objective(self, likelihood: Likelihood) -> Likelihood:
        """What this method minimises, and so what its profiles follow."""
        return likelihood


class Constraint(NamedTuple):
    name: str
    rule: str
    active: Sequence[str]  # where it binds
    columns: Sequence[int]  # whose estimates it holds back, so that they are not normal
    values: Sequence[float]  # their coefficients, which meet a bound or a tie to the last digit

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Constraint:
        columns = np.arange(size)[np.array(saved["columns"], dtype=int)].tolist()
        name, rule, active = str(saved["name"]), str(saved["rule"]), list(map(str, saved["active"]))
        return cls(name, rule, active, columns, decode(saved["values"], len(columns)).tolist())

    def text(self) -> str:
        state = f"active: {listing(self.active)}" if self.active else "not active"
        return f"{self.name} {self.rule}; {state}"


@dataclass(frozen=True, eq=False)
class Fitted:
    """It never changes. What costs a pass over the rows is computed on first use."""

    kind: ClassVar[str] = "likelihood"
    has_errors: ClassVar[bool] = True
    kinds_of_prediction: ClassVar[tuple[str, ...]] = ("mean", "link", "class", "terms")

    model: Model
    family: Family  # knows the response's classes, but not the estimate
    estimate: Estimate
    measures: Measures | Stored
    known_dispersion: float | None
    dropped: Dropped
    warnings: tuple[Warning, ...]
    _: KW_ONLY
    method: Method | None = None  # a saved model has none, as it has no rows to refit
    firth: bool = False
    robust: Robust | None = None
    saved_table: Mapping[str, Array] | None = None  # its tests and limits, if the profile's
    saved_correction: Any = None  # of Wald's tests and limits
    constraints: Sequence[Constraint] = ()
    call: Any = None  # what made it, for a model that has its rows and can be fitted again
    memo: dict[str, Any] = field(default_factory=dict, init=False)  # for slow results of inference

    @classmethod
    def of(cls, problem: Problem, method: Method, measures: Measures, **own: Any) -> Self:
        """With the problem's warnings, and then those that the estimate calls for."""
        model, family, estimate = problem.model, problem.family, measures.estimate
        require_valid_means(measures.objective, estimate.parameters, estimate.undetermined)
        warnings = (*problem.warnings, *findings(model, family, estimate))
        known = measures.known_dispersion if family.estimates_dispersion else None
        return cls(
            model,
            family,
            estimate,
            measures,
            known,
            problem.dropped,
            warnings,
            method=method,
            **own,
        )

    # Refitting

    def rows(self) -> Measures:
        """The fit's own rows, checked to be as they were."""
        if not isinstance(self.measures, Measures):
            raise ValueError(
                "This needs the rows of data, which a saved or pickled model does not hold. Fit "
                "the model again."
            )
        self.measures.checked()
        return self.measures

    def informed(self) -> Measures:
        """As `rows`, where the information is wanted too, whose own pass checks them."""
        if not isinstance(self.measures, Measures) or "information" in vars(self.measures):
            return self.rows()
        _ = self.measures.information
        return self.measures

    def problem(self, training: Training) -> Problem:
        """This model's, for the training rows that `rows` has checked."""
        return Problem(self.model, self.family, training, self.dropped)

    def refit(self, problem: Problem) -> Fitted:
        """The fit of a changed problem by the same method, with the default solver."""
        assert self.method is not None
        problem.require_inner_classes()
        return replace(self.method, solver=Auto()).fit(problem)

    def require_likelihood(self, what: Inference) -> None:
        """Called by all that rests on maximum-likelihood theory. Other kinds of fit raise here."""
        if what in _NOT_FOR_STRATA and self.model.strata:
            ConditionalBinomial.refuse()
        if self.constraints and what in _NOT_UNDER_CONSTRAINTS:
            raise ValueError(
                f"A fit with `monotone` or `bounds` has no {what}, which does not hold at a "
                "constraint. Compare fits by cross_validate(), or test without the constraints."
            )
        if self.model.survey and what in _NOT_FOR_SURVEYS:
            raise ValueError(
                f"A survey's fit has no {what}: that would ignore its design. Its own errors are "
                "the design's, as are the tests of test('term')."
            )

    # Estimates and their errors

    @cached_property
    def parameters(self) -> Parameters:
        return Parameters.of(self.model, self.family, self.estimate.layout, self.estimate.basis)

    @cached_property
    def values(self) -> Array:
        with np.errstate(all="ignore"):
            values = self.parameters.values(self.estimate)
        for own in self.constraints:
            columns = list(own.columns)
            values[columns] = np.where(np.isfinite(values[columns]), own.values, values[columns])
        return values

    @cached_property
    def errors(self) -> Array:
        """Of the coefficients that are shown and the family's own parameters. Others have NaN."""
        errors, places = np.full(len(self.values), np.nan), self.parameters.places
        errors[places] = self._errors_at(places)
        return errors

    def errors_at(self, places: Array) -> Array:
        return self._errors_at(places) if self._errors_are_costly else self.errors[places]

    @property
    def _errors_are_costly(self) -> bool:
        """Beside several large factors, a few errors cost far less than all of them."""
        is_open = self.kind == Fitted.kind and isinstance(self.measures, Measures)
        return is_open and "errors" not in vars(self) and self.covariance.is_costly

    def _errors_at(self, places: Array) -> Array:
        with computing():
            if isinstance(self.measures, Stored):
                variances = self.measures.variances[places]
            elif self.robust and self.robust.variances is not None:
                variances = self.robust.variances(places)
            else:
                variances = self._variances_at(places)
            columns = self.unsupported
            shared = columns.all() or (columns[0] and self.family.has_thresholds)
            shared |= self.unsupported_parts
            has_error = np.isfinite(self.values) & ~self.estimate.layout.spread(columns, shared)
            return np.where(has_error[places], np.sqrt(variances), np.nan)

    def _variances_at(self, places: Array) -> Array:
        return self.parameters.variances(self.covariance, places)

    @cached_property
    def unsupported(self) -> Array:
        """A mask of the columns for whose coefficients the covariance does not hold."""
        return self.lacks_error[: self.estimate.layout.p]

    @property
    def unsupported_parts(self) -> Array:
        """The same for the auxiliary parameters."""
        return self.lacks_error[self.estimate.layout.p :]

    @cached_property
    def lacks_error(self) -> Array:
        """The two together."""
        layout, robust = self.estimate.layout, self.robust
        mask = np.zeros(layout.p + layout.n_auxiliary, dtype=bool)
        if isinstance(self.measures, Stored):
            mask[list(self.measures.unsupported)] = True
        elif robust:
            mask[list(robust.unsupported)] = True
        mask[[column for own in self.constraints for column in own.columns]] = True
        is_own = isinstance(self.measures, Measures) and self.kind == Fitted.kind
        is_resampled = robust is not None and robust.is_bootstrap
        if is_own and not is_resampled and self.estimate.boundary in ("mean", "precision"):
            mask[: layout.p] = True
        return mask

    @property
    def covariance(self) -> Covariance:
        if self.robust and self.robust.covariance:
            return self.robust.covariance
        if (covariance := self.measures.covariance) is None:
            raise ValueError(
                "This model's file, of format version 1, kept `se` alone for so many coefficients. "
                "Fit it again for what needs the covariance."
            )
        return covariance

    def variances(self, under: Callable[[Covariance], Array]) -> Array:
        """Those that this function finds from a covariance; NaN if unsound."""
        return under(self.covariance)

    def columns(self, level: float) -> dict[str, Array]:
        """Those of the table of coefficients that need no refit: here, Wald's."""
        own = self.parameters.coefficients
        return wald.columns(self.values[own], self.errors[own], self.df, level)

    def columns_at(self, level: float, rows: Array) -> dict[str, Array]:
        """Some rows of `columns`, without the cost of the others."""
        if not self._errors_are_costly:
            return {key: values[rows] for key, values in self.columns(level).items()}
        places = self.parameters.coefficients[rows]
        return wald.columns(self.values[places], self.errors_at(places), self.df, level)

    @property
    def coefficients(self) -> Array:
        return self.values[self.parameters.coefficients]

    @property
    def separated(self) -> list[str]:
        return list(compress(self.parameters.names, np.isinf(self.coefficients)))

    @property
    def why_no_errors(self) -> str:
        """The reason that a finite estimate has no standard error."""
        robust = self.robust
        if any(own.active for own in self.constraints):
            return "An estimate that a constraint holds back has no normal distribution."
        if robust and robust.is_bootstrap:
            return "Too many resamples leave such an estimate infinite, undefined or unchanged."
        if self.estimate.boundary in ("mean", "precision"):
            return "The maximum is on the model's edge, where they do not hold. Use drop1()."
        if robust and robust.is_clustered:
            several = " Clustering in several ways can also give a negative variance." * (
                "; " in robust.description
            )
            one = "Such an estimate rests on one cluster, which cannot show how clusters vary."
            return one + several
        return "The rows behind such an estimate are fitted exactly, and so show no spread."

    # Measures of fit

    @property
    def nobs(self) -> int:
        return round(self.measures.nobs)

    @cached_property
    def census(self) -> Census:
        if isinstance(self.measures, Stored):
            return self.measures.census or Census({}, {})
        with computing():
            return take_census(self.model, self.family, self.measures.training)

    def n_levels(self, term: Grouped) -> int:
        """Those that have rows. A fit to one group of the data knows the other groups' too."""
        weights = self.census.weights.get(term.group.atom.name)
        return term.shape[1] if weights is None else int(np.count_nonzero(weights))

    @cached_property
    def events(self) -> int | None:
        """How many successes, counted events or uncensored times the rows hold, if that is
        known."""
        if isinstance(self.measures, Stored):
            return self.measures.events
        family, is_sampled = self.family, "sampling" in self.model.roles
        is_censored = isinstance(family, Composite) and family.wrappers.censored
        if not (is_censored or family.is_count or family.response == "binary"):
            return None

        def total(block: Block) -> float:
            own = 1.0 * (block.y[0] == block.y[1]) if is_censored else family.observed(block.y)[0]
            own = own if block.trials is None else own * block.trials
            own = own if is_sampled else block.count(own)
            return float(own.sum()) if is_whole(own).all() else math.nan

        count = self.measures.training.rows.sum(total)
        return None if math.isnan(count) else round(count)

    @property
    def df_resid(self) -> float:
        if self.model.survey and self.robust and self.robust.df:
            return round(self.robust.df)
        return round(residual_df(self.nobs, self.family, self.estimate))

    @property
    def dispersion(self) -> float:
        """NaN where it is a matrix, or has a formula."""
        if isinstance(family := self.family, Composite) and family.weights_are_precisions:
            if "dispersion" in family.auxiliary_names:
                return math.exp(self.values[self.parameters.auxiliary[0]])
            return math.nan if family.wrappers.varies else family.wrappers.known or 1.0
        return math.nan if np.ndim(self.measures.dispersion) else float(self.measures.dispersion)

    @property
    def loglik(self) -> float:
        """A survey's weighted sum is no likelihood."""
        return math.nan if self.model.survey else self.measures.loglik

    def criterion(self, cost: float) -> float:
        """AIC, where each parameter costs 2, or BIC."""
        return cost * self.n_parameters - 2 * self.loglik

    @property
    def estimates_dispersion(self) -> bool:
        return self.family.estimates_dispersion and self.known_dispersion is None

    @property
    def dispersion_source(self) -> str:
        return "Pearson" if self.estimates_dispersion else "given"

    @property
    def df(self) -> float:
        """Of the t distribution that tests and intervals use."""
        if self.robust and self.robust.df:
            return self.robust.df
        return self.df_resid if self.estimates_dispersion else math.inf

    def df_of(self, contrasts: Array) -> float:
        """For a joint test of these linear functions of the working parameters."""
        return self.df

    @property
    def n_parameters(self) -> float:
        k, rank = self.family.n_predictors, int((~self.estimate.basis.aliased).sum())
        return k * rank + self.estimate.n_auxiliary + self.estimates_dispersion * k * (k + 1) // 2

    # Predictions

    @cached_property
    def predictor(self) -> PlugIn:
        auxiliary = self.estimate.layout.split(self.estimate.parameters)[1]
        return PlugIn(self.family.at(auxiliary), self.estimate)

    @property
    def pruned(self) -> Fitted:
        """The same predictions, from no more of the data's columns than they need."""
        return self

    def in_data(self) -> list[Array]:
        """The coefficients of the data's own columns and any direction of separation, as (2, k, p):
        for the mean, and then for each other part."""
        estimate, layout = self.estimate, self.estimate.layout
        direction = (
            0 * np.nan_to_num(estimate.parameters)
            if estimate.direction is None
            else estimate.direction
        )
        both = np.stack([estimate.parameters, direction])
        mean = estimate.basis.to_data(both[:, : layout.k * layout.p].reshape(2, layout.k, -1))
        parts = zip(estimate.basis.parts, layout.places, strict=False)
        return [mean, *(basis.to_data(both[:, None, at]) for basis, at in parts)]

    def unseen(self, rule: str) -> Unseen:
        if rule not in RULES:
            raise ValueError(unknown("setting of `unseen`", rule, RULES))
        return (
            Unseen(rule, self.census.weights, self.in_data()) if rule == "average" else Unseen(rule)
        )

    @property
    def mean(self) -> RowFunction:
        """Row functions travel to where the rows are, so they hold no reference to the fit."""
        return self.predictor.mean

    def limits(self, normal: RowFunction, level: float, noise: Any) -> RowFunction:
        """What `predict_interval` computes, given its limits for a normal estimate."""
        return normal

    # The model file

    def own_json(self) -> Json:
        """What a kind of fit saves beyond what all do."""
        robust, profile = self.robust, self.saved_table
        return {
            "firth": self.firth,
            "errors": robust and robust.description,
            "errors_df": robust and robust.df,
            "profile": profile and {key: encode(values) for key, values in profile.items()},
            **(
                {"constraints": [own._asdict() for own in self.constraints]}
                if self.constraints
                else {}
            ),
        }

    @classmethod
    def own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
        """The inverse of `own_json`, for a model with this many parameters."""
        df, profile = saved["errors_df"], saved["profile"]
        return {
            "firth": bool(saved["firth"]),
            "constraints": tuple(
                Constraint.from_json(own, size) for own in saved.get("constraints", ())
            ),
            "robust": Robust(str(saved["errors"]), df and float(df)) if saved["errors"] else None,
            "saved_table": profile and {key: decode(v, -1) for key, v in profile.items()},
        }
