"""What a fit knows beyond its estimate: computed from the rows when asked, or read from a file."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from cumulant.design.dense import Dense
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.engine.rows import Block
from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.fitting.census import Census
from cumulant.fitting.covariance import Covariance, Explicit, Inverse
from cumulant.fitting.estimate import Estimate, maximise
from cumulant.fitting.scatter import Scatter, is_weighted
from cumulant.fitting.setup import build
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Training
from cumulant.solvers.auto import Auto
from cumulant.support.errors import DataError
from cumulant.support.threads import computing
from cumulant.support.types import Array

_ROUNDING = 1e-15  # of a predictor, as a share of it


@dataclass(frozen=True)
class Stored:
    """The measures of a saved model. `variances` has those of the reported parameters, for when
    the covariance was too large to save."""

    nobs: float
    dispersion: Any
    deviance: float
    null_deviance: float
    loglik: float
    covariance: Covariance | None
    variances: Array
    scatter: Scatter
    unsupported: Sequence[int] = ()
    events: int | None = None
    census: Census | None = None


def residual_df(nobs: float, family: Family, estimate: Estimate) -> float:
    rank = int((~estimate.basis.aliased).sum())
    if family.estimates_dispersion or family.n_held_in_tests:
        return nobs - rank
    return nobs - family.n_predictors * rank - estimate.n_auxiliary


def log_likelihood(likelihood: Likelihood, parameters: Array, dispersion: Any) -> float:
    """The full log density of the responses."""
    family, layout = likelihood.family, likelihood.layout

    def total(block: Block) -> float:
        eta, auxiliary = layout.predictors(block, parameters)
        logs = family.at(auxiliary).log_density(block.y, eta, block.sizes, block.trials, dispersion)
        return float(block.count(logs).sum())

    return likelihood.rows.sum(total)


@dataclass(frozen=True)
class Measures:
    """The measures of a fit that has its rows, each computed on first use. With several responses
    the dispersion is a matrix."""

    objective: Likelihood
    estimate: Estimate
    training: Training
    known_dispersion: float | None = None
    has_constant: bool = False  # whether absorbed factors stand for an intercept

    @property
    def nobs(self) -> float:
        return self.objective.totals.nobs

    @cached_property
    def family(self) -> Family:
        return self.objective.family.at(self.estimate.layout.split(self.estimate.parameters)[1])

    @property
    def coefficients(self) -> Array:
        return self.estimate.layout.split(self.estimate.parameters)[0]

    def rows_at(self, curvature: Curvature = None) -> Callable[[Block], Derivatives]:
        """A function that gives a block's derivatives at the estimate. It holds no rows, so it can
        be sent to Dask's workers."""
        estimate = self.estimate
        return partial(
            estimate.layout.derivatives,
            self.objective.family,
            parameters=estimate.parameters,
            kind=curvature,
        )

    def checked(self, curvature: Curvature = None) -> Point:
        """The objective at the estimate. The rows are not copied, so this raises if the user has
        changed them since the fit."""
        estimate = self.estimate
        objective = self.objective.holding(estimate.held, estimate.parameters)
        with computing():
            point = objective.evaluate(estimate.parameters[objective.free], curvature)
        if not abs(point.value - estimate.value) <= estimate.value_error:
            raise DataError(
                "The data has changed since the fit, so what needs its rows cannot be computed. "
                "Fit again, or give a copy of data that you mean to change."
            )
        return point

    @cached_property
    def information(self) -> Cholesky:
        """The factored information of the parameters that are not held, at unit dispersion. It
        includes the curvature of any penalty."""
        hessian = self.checked(self.family.information).hessian
        assert hessian is not None
        with computing():
            return Cholesky(hessian, 1e-15)

    @cached_property
    def covariance(self) -> Covariance:
        free, dispersion = ~self.estimate.held, self.dispersion
        if np.ndim(dispersion) == 0:
            return Inverse(self.information, free, dispersion)
        p = self.estimate.layout.p
        return Explicit(
            Symmetric.of(np.kron(dispersion, Inverse(self.information, free).dense()[:p, :p]))
        )

    @cached_property
    def _totals(self) -> tuple[float, Any]:
        """The deviance, and the weighted sum of the Pearson residuals' squares and products."""
        self.checked()
        family, coefficients = self.family, self.coefficients

        def totals(block: Block) -> tuple[float, Any, float]:
            eta, deviance, squares, noise = block.predictor(coefficients), math.nan, None, 0.0
            if family.has_deviance:
                deviance = block.weigh(family.deviance(block.y, eta)).sum()
            if family.estimates_dispersion:
                residuals = family.pearson(block.y, eta)
                squares = block.weigh(residuals) @ np.where(block.sizes > 0, residuals, 0).T
                rounding = family.pearson(block.y, eta * (1 + _ROUNDING)) - residuals
                noise = np.nansum(block.weigh(rounding**2))
            return deviance, squares, noise

        deviance, squares, noise = self.objective.rows.sum(totals)
        if squares is not None and not family.predictors:
            squares = squares.item() if squares.item() > noise else 0.0  # an exact fit
        return float(deviance), squares

    @property
    def deviance(self) -> float:
        return self._totals[0] if self.family.has_deviance else math.nan

    @property
    def dispersion(self) -> Any:
        if self.known_dispersion or not self.family.estimates_dispersion:
            return self.known_dispersion or 1.0
        df = residual_df(self.nobs, self.family, self.estimate)
        return self._totals[1] * (1 / df if df > 0 else math.nan)

    @cached_property
    def scatter(self) -> Scatter:
        self.checked()
        dispersion, family = self.dispersion, self.family
        with computing():
            if family.has_mass_at_zero and not self.known_dispersion and dispersion > 0:
                dispersion = self._likeliest_dispersion()
            return Scatter(dispersion, is_weighted(self.objective.rows, family))

    def _likeliest_dispersion(self) -> float:
        """By maximum likelihood, for a Tweedie model, where it also sets the share of zeros.

        Pearson's estimate follows a few large amounts, and can make zeros several times too common.
        """
        from scipy import optimize

        def loss(log: float) -> float:
            return -log_likelihood(self.objective, self.estimate.parameters, math.exp(log))

        bounds = math.log(self.dispersion) - 15, math.log(self.dispersion) + 10
        return math.exp(optimize.minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-7}).x)

    @cached_property
    def loglik(self) -> float:
        family, dispersion = self.family, self.known_dispersion or 1.0
        if not family.has_density:
            return math.nan
        if self.estimate.boundary == "precision":
            return math.inf
        self.checked()
        if family.estimates_dispersion and not self.known_dispersion:
            deviance, squares = self._totals
            dispersion = (deviance if family.has_deviance else squares) / self.nobs
            if np.all(dispersion == 0) or np.all(squares == 0):
                return math.inf
        return log_likelihood(self.objective, self.estimate.parameters, dispersion)

    @cached_property
    def null_deviance(self) -> float:
        family = self.family.for_comparison()
        intercept = self.estimate.layout.intercept or self.has_constant
        if not family.has_deviance:
            return math.nan
        self.checked()
        rows = self.training.rows.of(
            lambda b: replace(b, X=Dense(np.empty((len(b), 0)), intercept))
        )
        coefficients = np.zeros((family.n_predictors, 0))
        with computing():
            if intercept:
                try:
                    null = maximise(*build(rows, family, intercept, sampled=False), Auto())
                except DataError:  # with this offset, no intercept alone is valid
                    return math.nan
                coefficients, auxiliary = null.layout.split(null.parameters)
                family = family.at(auxiliary)
            return float(
                rows.sum(lambda b: b.weigh(family.deviance(b.y, b.predictor(coefficients))).sum())
            )
