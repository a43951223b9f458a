"""A fitted model with random effects or smooths."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import combinations
from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted, Inference, Method
from cumulant.fitting.marginal.curves import CurveFacts
from cumulant.fitting.marginal.measures import MarginalMeasures, StoredFacts, facts_json
from cumulant.fitting.marginal.satterthwaite import joint_df
from cumulant.model.base import Model, Problem
from cumulant.support.errors import BoundaryWarning, DataWarning
from cumulant.support.json_numbers import decode, packed
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

NOTABLE_BIAS, _SERIOUS_BIAS = 0.25, 1.0  # in standard errors
_MOST_NUMBERS = 2**21  # in the contrasts that are formed at once
# What rests on the likelihood of independent rows, and what to use in its place.
_INSTEAD: dict[Inference, str] = {
    "robust errors": "Its own errors allow for the groups; give any other cluster a random effect.",
    "bootstrap": "Resampling rows would break up the groups. Use `simulate`, and fit each draw.",
    "profile-likelihood interval": "Use confint(), or random[group].confint() for the variances.",
    "test of overdispersion": "Compare it by cm.anova with a model that has a random effect for "
    "each row, or by `aic` with the negative_binomial family.",
}
_NOT_FOR_SMOOTHS: tuple[Inference, ...] = ("bootstrap", "profile-likelihood interval")


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedMarginal(Fitted):
    kind = "marginal"

    facts: MarginalMeasures | StoredFacts
    reml: bool
    quadrature: int
    bias: float | None  # of Laplace's approximation, in standard errors, where it was measured
    saved_dfs: Array | None = None

    @classmethod
    def found(
        cls,
        problem: Problem,
        method: Method,
        measures: MarginalMeasures,
        reml: bool,
        quadrature: int,
        bias: float | None,
    ) -> FittedMarginal:
        warnings = [*problem.warnings, *_boundaries(problem.model, measures)]
        warnings += _identical_groupings(problem)
        if bias is not None and bias > _SERIOUS_BIAS:
            warnings.append(DataWarning(about_bias(bias)))
        own = {"facts": measures, "reml": reml, "quadrature": quadrature, "bias": bias}
        return cls.of(replace(problem, warnings=warnings), method, measures, **own)

    def require_likelihood(self, what: Inference) -> None:
        if what in _INSTEAD and self.model.grouped("random"):
            raise ValueError(f"A fit with random effects has no {what}. {_INSTEAD[what]}")
        if what in _NOT_FOR_SMOOTHS:
            raise ValueError(
                f"A fit with a smooth has no {what}: its own limits allow for the bias of "
                "smoothing, which that would leave out. Use confint(), or robust()."
            )

    def _variances_at(self, places: Array) -> Array:
        """Coefficients that were not integrated out need only the evidence's own curvature."""
        is_few = len(places) * self.estimate.layout.size <= _MOST_NUMBERS
        if isinstance(self.facts, MarginalMeasures) and is_few and not self.model.smooths:
            outer = self.facts.laplace.marginal.outer
            contrasts = self.parameters.contrasts_at(places)
            if outer.any() and not contrasts[~outer & ~self.estimate.held].any():
                own = self.facts.hyper_covariance[: outer.sum(), : outer.sum()]
                return np.asarray((contrasts[outer] * (own @ contrasts[outer])).sum(axis=0))
        return super()._variances_at(places)

    @cached_property
    def curves(self) -> list[CurveFacts]:
        """Their tests use any robust errors. A saved model holds the tests that it had."""
        if not (self.robust and isinstance(self.facts, MarginalMeasures)):
            return self.facts.curves
        return self.facts.curves_under(self.robust)

    @property
    def n_variances(self) -> int:
        """With the correlations."""
        terms = [(term.shape[0], term.term.is_correlated) for term in self.model.grouped("random")]
        return sum(q * (q + 1) // 2 if is_correlated else q for q, is_correlated in terms)

    @property
    def n_parameters(self) -> float:
        own = self.estimate.n_auxiliary + self.estimates_dispersion
        if self.model.smooths:
            return self.facts.edf + own
        return (
            int((~self.estimate.basis.aliased[: self.model.shown.stop]).sum())
            + self.n_variances
            + own
        )

    @property
    def df_resid(self) -> float:
        return self.nobs - (self.facts.edf if self.model.smooths else self.n_parameters)

    @property
    def dispersion_source(self) -> str:
        if not self.estimates_dispersion:
            return "given"
        if self.model.smooths and not (self.family.is_quadratic and self.reml):
            return "Pearson"
        return "REML" if self.reml else "maximum likelihood"

    @property
    def is_linear(self) -> bool:
        """Whether it is a linear mixed model, whose tests have Satterthwaite's degrees of
        freedom."""
        return self.family.is_quadratic and not self.model.smooths

    @property
    def df(self) -> float:
        """In a linear mixed model, the least of any coefficient's."""
        if self.is_linear:
            return float(np.nanmin(self.dfs, initial=math.inf))
        return super().df if self.model.smooths else math.inf

    @cached_property
    def dfs(self) -> Array:
        if self.saved_dfs is not None:
            return self.saved_dfs
        places, size = self.parameters.coefficients, self.estimate.layout.size
        chunks = np.array_split(places, len(places) * size // _MOST_NUMBERS + 1)
        dfs = np.concatenate([self.dfs_of(self.parameters.contrasts_at(own)) for own in chunks])
        return np.where(np.isfinite(self.coefficients), dfs, np.nan)

    def dfs_of(self, contrasts: Array) -> Array:
        """In a linear mixed model, for each of these functions of the working parameters."""
        assert self.facts.satterthwaite is not None
        with computing():
            return self.facts.satterthwaite.df(*self.by_terms(contrasts), self.dispersion)

    def by_terms(self, contrasts: Array) -> tuple[Array, list[Array]]:
        """Their variances, and their covariances with each random term's effects."""
        w, terms = self.covariance @ contrasts, self.model.grouped("random")
        by_term = [w[np.r_[t.columns]].reshape(*t.shape, w.shape[1]) for t in terms]
        return (contrasts * w).sum(0), by_term

    def df_of(self, contrasts: Array) -> float:
        if not self.is_linear:
            return self.df
        axes = np.linalg.eigh(contrasts.T @ (self.covariance @ contrasts))[1]
        return joint_df(self.dfs_of(contrasts @ axes))

    def columns(self, level: float) -> dict[str, Array]:
        if not self.is_linear:
            return super().columns(level)
        own = self.parameters.coefficients
        estimate, se, *rest = wald.columns(
            self.values[own], self.errors[own], self.dfs, level
        ).items()
        return dict([estimate, se, ("df", self.dfs), *rest])

    def own_json(self) -> Json:
        return super().own_json() | {
            "facts": facts_json(self.facts, self.curves),
            "reml": self.reml,
            "quadrature": self.quadrature,
            "bias": self.bias,
            "dfs": packed(self.dfs) if self.is_linear else None,
        }

    @classmethod
    def own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
        return {
            **super().own_fields(saved, size),
            "facts": StoredFacts.from_json(saved["facts"]),
            "reml": bool(saved["reml"]),
            "quadrature": int(saved["quadrature"]),
            "bias": saved["bias"] and float(saved["bias"]),
            "saved_dfs": None if saved["dfs"] is None else decode(saved["dfs"], -1),
        }


def about_bias(bias: float) -> str:
    return (
        "Each level has so little information that Laplace's approximation is biased here: exact "
        f"integration would move an estimate by about {bias:.2g} standard errors. Give "
        "quadrature=15."
    )


def _identical_groupings(problem: Problem) -> Iterator[Warning]:
    """Two groupings are the same if a row's level in one tells its level in the other."""
    terms = problem.model.grouped("random")
    slots = np.cumsum([0, *(term.shape[0] for term in terms)])
    for (i, a), (j, b) in combinations(enumerate(terms), 2):
        if a.shape[1] != b.shape[1] or not set(a.effects.names()) & set(b.effects.names()):
            continue
        pairs = problem.training.rows.gather(partial(_pairs, slots[[i, j]]))
        if len(np.unique(np.concatenate(pairs))) == a.shape[1]:
            yield DataWarning(
                f"The groupings {a.term.label} and {b.term.label} divide the rows alike, so only "
                "the sum of their variances is determined. Leave one out."
            )


def _pairs(slots: Array, block: Block) -> Array:
    first, second = block.X.random_slots()[0][slots].astype(np.int64)
    return np.unique(first * block.X.n_columns + second)


def _boundaries(model: Model, measures: MarginalMeasures) -> Iterator[Warning]:
    laplace = measures.laplace
    thetas = laplace.marginal.components.thetas(laplace.x[laplace.marginal.own], floored=False)
    for term, theta in zip(model.grouped("random"), thetas, strict=False):
        if theta.diagonal().all():
            continue
        if term.term.is_correlated and theta.any():
            what = "are perfectly correlated"
        else:
            what = "have a variance of zero" + " in one effect" * bool(theta.any())
        yield BoundaryWarning(
            f"The random effects by {term.term.label} {what} at the maximum: the data cannot tell "
            "them from a simpler term. The fit has converged and can be used as it is, or that "
            "term can be simplified."
        )
