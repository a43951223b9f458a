"""What a penalised fit computes from its rows: above all, its effective degrees of freedom."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.penalties import Penalty
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.measures import Measures
from cumulant.fitting.penalised.strengths import Strengths
from cumulant.linalg.cholesky import Cholesky
from cumulant.model.base import Training
from cumulant.solvers.scales import centred_at, inverse_curvature
from cumulant.support.threads import computing
from cumulant.support.types import Array

_PROBES = 6


@dataclass(frozen=True, kw_only=True)
class PenalisedMeasures(Measures):
    """The objective here is the loss alone, in the data's own columns."""

    problem: Strengths
    alpha: float

    @classmethod
    def of(
        cls,
        problem: Strengths,
        alpha: float,
        estimate: Estimate,
        training: Training,
        dispersion: float | None,
    ) -> PenalisedMeasures:
        objective = replace(problem.objective, rows=training.rows)
        if len(
            problem.basis.replaced
        ):  # the data's own columns round differently from centred ones
            held = objective.holding(estimate.held, estimate.parameters)
            value = held.evaluate(estimate.parameters[held.free]).value
        else:
            value = (
                estimate.value - problem.penalty(alpha).value_and_gradient(estimate.parameters)[0]
            )
        estimate = replace(estimate, value=value)
        return cls(objective, estimate, training, dispersion, problem=problem, alpha=alpha)

    @cached_property
    def effective_df(self) -> tuple[float, bool]:
        """The figure, and whether it is exact: with too many coefficients it is estimated."""
        self.checked()
        with computing():
            return _effective_df(self.problem, self.alpha, self.estimate)

    @property
    def dispersion(self) -> Any:
        if self.known_dispersion or not self.family.estimates_dispersion:
            return super().dispersion
        df = self.nobs - self.effective_df[0] / self.family.n_predictors
        return self._totals[1] * (1 / df if df > 0 else math.nan)


def _effective_df(problem: Strengths, alpha: float, estimate: Estimate) -> tuple[float, bool]:
    """The trace of (H + P)^-1 H over the coefficients kept, for the curvature H of the loss and P
    of the squared penalty. For a lasso that is the number of coefficients kept (Zou, Hastie and
    Tibshirani, 2007)."""
    working = estimate.parameters.copy()
    coefficients = estimate.layout.split(working)[0]
    coefficients[:] = problem.basis.to_working(coefficients)
    active = ~estimate.held & ((working != 0) | (problem.absolute == 0))
    if not problem.squared[active].any():
        # Adding one number to a column's coefficient in every class changes no probability.
        redundant = (
            problem.objective.family.symmetric * estimate.layout.split(active)[0].all(axis=0).sum()
        )
        return float(active.sum() - redundant), True
    keep = problem.columns(active | (working != 0))
    narrow, inside = problem.narrowed(keep), estimate.layout.spread(keep, True)
    precision = alpha * narrow.squared
    objective = replace(narrow.objective, penalties=(Penalty(precision, np.zeros(len(precision))),))
    objective = objective.holding(~active[inside], working[inside])
    x, precision = working[inside][objective.free], precision[objective.free]
    if objective.is_wide:
        return len(x) - _shrinkage(objective, x, precision), False
    hessian = objective.evaluate(x, "expected").hessian
    assert hessian is not None
    factor = Cholesky(hessian)
    return float((~factor.dependent).sum() - precision @ factor.selected_inverse().diag()), True


def _shrinkage(objective: Likelihood, x: Array, precision: Array) -> float:
    """The trace of (H + P)^-1 P, estimated from random vectors (Hutchinson, 1989)."""
    inverse = inverse_curvature(objective, objective.evaluate(x), centred_at(objective, x), 300)
    probes = np.sqrt(precision) * np.random.default_rng(0).choice([-1, 1], (_PROBES, len(x)))
    return float(np.mean([z @ inverse(z) for z in probes]))
