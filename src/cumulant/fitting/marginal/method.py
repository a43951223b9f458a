"""The fit of a model with random effects or smooths."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.families.parts.composite import Composite
from cumulant.fitting.composite import Parts, require_spread
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.fitted import Method
from cumulant.fitting.marginal.expansion import between_passes, of_least_squares
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.marginal.levelwise import Levelwise
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.fitting.marginal.objective import Laplace, Marginal
from cumulant.fitting.marginal.peaks import higher_start
from cumulant.fitting.marginal.quadrature import Quadrature
from cumulant.fitting.marginal.refusals import on_the_edge, require_determined, require_sensible
from cumulant.fitting.marginal.search import (
    NEGLIGIBLE,
    AverageInformation,
    climb,
    is_blocked,
    is_singular,
    on_boundary,
)
from cumulant.fitting.marginal.start import inner_starts, set_up, shrunk_columns
from cumulant.fitting.setup import build
from cumulant.model.base import Model, Problem
from cumulant.solvers.auto import is_large
from cumulant.solvers.driver import Solution, minimise
from cumulant.support.errors import BoundaryWarning, DataError
from cumulant.support.progress import listening
from cumulant.support.types import Array

_FEW_LEVELS, _FEW_ROWS = 60, 5000  # up to which the evidence is searched for other peaks
_OTHER_STARTS = (0.1, 8.0)  # multiples of the first
_MOST_MOVES = 3  # from one peak in the smoothness to a higher one
_LEAST_SPREAD = 1e-12  # of some rows' variance, as a share of the response's
_BIAS_NODES = 9
_HUGE = 50  # a standard deviation of the predictor
_UNBOUNDED = BoundaryWarning(
    "Within some levels the random effects predict the response perfectly, so the likelihood only "
    "rises as their variance grows, and the estimates have no finite limit. Leave out a random "
    "slope, or merge small levels."
)


@dataclass(frozen=True)
class Evidence(Method):
    """Maximises the marginal likelihood. With `reml`, the ordinary coefficients are integrated
    out too. None chooses it for a linear model or a model with smooths."""

    is_invariant = True

    reml: bool | None = None
    quadrature: int = 1

    def fit(self, problem: Problem) -> FittedMarginal:
        model, family = problem.model, problem.family
        reml = family.is_quadratic or bool(model.smooths) if self.reml is None else self.reml
        shrunk = shrunk_columns(model, problem.training.rows.shape.n_columns)
        likelihood, basis = build(
            problem.training.rows, family, model.intercept, False, shrunk=shrunk
        )
        require_sensible(problem, likelihood, shrunk, reml, self.quadrature, self.dispersion)
        marginal, x, first = set_up(model, likelihood, basis, shrunk, reml, self.dispersion)
        if self.quadrature > 1 and not family.is_quadratic:
            marginal = marginal.recast(Quadrature, n_nodes=self.quadrature)
        marginal, solution = self._at_limit(*self._highest(model, marginal, x))
        if family.is_composite:
            marginal, solution, first = self._parts_at_limit(marginal, solution, first)
        stepped, searched = marginal.last, marginal.at(solution.x)
        if searched is None:  # the peak is so near the edge that its mode cannot be found again
            raise on_the_edge(family)
        # The search's last point serves for this check, if its sums are already worked out.
        is_last = stepped and stepped.x is solution.last.point.x
        is_ready = is_last and "sums_of_squares" in vars(stepped)
        if isinstance(family, Composite) and family.wrappers.varies:
            require_spread(Parts(likelihood), searched.mode.parameters, _LEAST_SPREAD)
        require_determined(model, stepped if stepped and is_ready else searched)
        if not solution.converged and _variance_diverges(searched):
            solution = replace(solution, converged=True)
            problem = replace(problem, warnings=[*problem.warnings, _UNBOUNDED])
        searched = on_boundary(searched)
        laplace = marginal.whole(searched)
        objective, estimate = _estimate(laplace, basis, first, solution)
        measures = MarginalMeasures(
            objective,
            estimate,
            problem.training,
            self.dispersion,
            model.has_constant,
            model=model,
            laplace=laplace,
            searched=searched,
        )
        bias = (
            _laplace_bias(laplace) if self.quadrature == 1 and not (reml or model.smooths) else None
        )
        return FittedMarginal.found(problem, self, measures, reml, self.quadrature, bias)

    @property
    def _solver(self) -> AverageInformation:
        given: dict[str, Any] = {"tol": self.solver.tol, "max_iter": self.solver.max_iter}
        return AverageInformation(**{key: each for key, each in given.items() if each is not None})

    def _highest(self, model: Model, marginal: Marginal, x: Array) -> tuple[Marginal, Solution]:
        """As `_peak`, and then from any smoothness that promises a higher one."""
        form, best = self._peak(model, marginal, x)
        for _ in range(_MOST_MOVES):
            if not best.converged or (start := higher_start(form, best.x, x)) is None:
                break
            try:
                with listening(None):
                    other, rival = self._peak(model, replace(marginal, last=None), start)
            except DataError:
                break
            if not (rival.converged and rival.value < best.value - NEGLIGIBLE):
                break
            form, best = other, rival
        return form, best

    def _peak(self, model: Model, marginal: Marginal, x: Array) -> tuple[Marginal, Solution]:
        """The cheapest form of the evidence that suits the model, and its peak from x. With few
        levels there can be a second peak, often on the boundary."""
        likelihood, random_terms = marginal.likelihood, marginal.components.random_terms
        if likelihood.is_quadratic and all(
            term.free.sum() == len(term.free) for term in random_terms
        ):
            marginal, x = of_least_squares(marginal, x)
        elif (
            not (random_terms or likelihood.family.is_composite)
            and is_large(likelihood)
            and likelihood.is_unbounded
        ):
            marginal, x, solution = between_passes(marginal, x, self._solver)
            if solution:
                return marginal, solution
        elif self.quadrature == 1:
            marginal = Levelwise.of(marginal) or marginal
        best = climb(self._solver, marginal, x)
        if is_large(likelihood) and best.trace[-1].distance <= best.tolerance:
            best = replace(best, x=best.last.point.x)  # one more step is not worth its factor
        is_false = not best.converged and is_singular(marginal, best.last)
        has_own_limit = self._solver.max_iter != AverageInformation.max_iter
        others = list(_other_starts(model, marginal, x))
        if not (best.converged or likelihood.is_unbounded):
            others += inner_starts(marginal, x)
        for other in () if has_own_limit else others:
            with listening(None):
                rival = climb(self._solver, marginal, other)
            if not rival.converged and is_singular(marginal, rival.last):
                continue
            margin = NEGLIGIBLE if rival.converged > best.converged else -NEGLIGIBLE
            if is_false or rival.value < best.value + margin:
                best, is_false = rival, False
        if is_false:
            raise DataError(
                "Laplace's approximation breaks down here: in some levels or stretches of a curve "
                "the rows fit two different effects about equally, as when their zeros may or may "
                "not be extra ones. Use `hurdle`, or fewer random effects and smooths."
            )
        is_cut_short = len(best.trace) > self._solver.max_iter and best.value < math.inf
        if not (best.converged or is_cut_short) and is_blocked(marginal, best.last):
            raise on_the_edge(likelihood.family)
        if best.value == math.inf:
            raise DataError(
                "The evidence cannot be computed at the starting point. Look for extreme values in "
                "the response, the weights and the offset."
            )
        return marginal, best

    def _holding(
        self, marginal: Marginal, x: Array, held: Array, parameters: Array
    ) -> tuple[Marginal, Solution]:
        """The evidence with some outer parameters held at these values, and its peak from x."""
        rest = marginal.holding(held, parameters)
        with listening(None):
            start = np.delete(x, np.flatnonzero(held[marginal.outer]))
            return rest, minimise(self._solver, rest, start)

    def _at_limit(self, marginal: Marginal, solution: Solution) -> tuple[Marginal, Solution]:
        """The fit with an infinite theta, if the counts vary no more than the effects explain."""
        likelihood, last = marginal.likelihood, marginal.own.start - 1
        if not (likelihood.family.limit() and marginal.outer[-1]):
            return marginal, solution
        if solution.x[last] < math.log(20 * likelihood.totals.means[0]) and solution.converged:
            return marginal, solution
        is_last = np.arange(len(marginal.outer)) == len(marginal.outer) - 1
        start = marginal.start.copy()
        start[-1] = math.inf
        limit, other = self._holding(marginal, solution.x, is_last, start)
        is_as_good = other.value <= solution.value + NEGLIGIBLE
        return (limit, other) if is_as_good else (marginal, solution)

    def _parts_at_limit(
        self, marginal: Marginal, solution: Solution, first: Estimate | None
    ) -> tuple[Marginal, Solution, Estimate | None]:
        """The fit with those coefficients of the other parts held that have run off to infinity."""
        laplace, limit = marginal.at(solution.x), None
        assert laplace is not None
        assert first is not None
        objective, mode = laplace.mode.objective, laplace.mode.parameters
        is_other = marginal.outer & (np.arange(len(mode)) >= objective.layout.p)
        with suppress(DataError):
            parts = Parts(replace(objective, free=is_other, held_values=mode))
            if is_other.any():
                point = parts.objective.evaluate(mode[is_other], "observed")
                limit = parts.limit(point, np.zeros(len(mode)), 1e-5)
        if limit is None:
            return marginal, solution, first
        rest, other = self._holding(marginal, solution.x, limit.held, limit.parameters)
        if not other.value <= solution.value + 10 * NEGLIGIBLE:
            return marginal, solution, first
        direction, undetermined = (
            getattr(limit, name) + (0 if getattr(first, name) is None else getattr(first, name))
            for name in ("direction", "undetermined")
        )
        other = replace(other, trace=solution.trace + other.trace[1:])
        return rest, other, replace(first, direction=direction, undetermined=undetermined)


def _other_starts(model: Model, marginal: Marginal, x: Array) -> Iterator[Array]:
    levels = [term.shape[1] for term in model.grouped("random")]
    if not levels or min(levels) > _FEW_LEVELS or marginal.likelihood.rows.shape.n_rows > _FEW_ROWS:
        return
    end = marginal.own.start + marginal.components.places[len(levels) - 1].stop
    for multiple in _OTHER_STARTS:
        other = x.copy()
        other[marginal.own.start : end] *= multiple
        yield other


def _estimate(
    laplace: Laplace, basis: Basis, first: Estimate | None, solution: Solution
) -> tuple[Likelihood, Estimate]:
    """The joint mode at the chosen components, in a basis that scales the random effects."""
    marginal, parameters = laplace.marginal, laplace.mode.parameters
    components, free = marginal.components, marginal.likelihood.free
    terms = components.random_terms
    thetas = components.thetas(laplace.x[marginal.own], floored=False)[: len(terms)]
    objective = marginal.penalised([*thetas, *laplace.thetas[len(thetas) :]]).holding(
        ~free, parameters
    )
    columns = (range(term.columns.min(), term.columns.max() + 1) for term in terms)
    is_exact = all(np.array_equal(*pair) for pair in zip(thetas, laplace.thetas, strict=False))
    value = laplace.size if is_exact else objective.evaluate(parameters[free]).value
    estimate = Estimate(
        parameters,
        objective.layout,
        replace(basis, roots=tuple(zip(columns, components.roots(thetas), strict=True))),
        ~free,
        value,
        1e-9 * abs(value) + 1e-6 * objective.unit(value) + (first.value_error if first else 0),
        laplace.factor.least_pivot,
        solution.converged and not (first and first.recedes),
        solution.solver,
        solution.tolerance,
        solution.trace,
        "theta" if parameters[-1] == math.inf else None,
    )
    if first:
        names = "direction", "undetermined", "separated_rows", "recedes"
        estimate = replace(estimate, **{name: getattr(first, name) for name in names})
    return objective, estimate


def _variance_diverges(laplace: Laplace) -> bool:
    """Whether some random effects have grown until they separate the responses."""
    marginal = laplace.marginal
    own = zip(marginal.components.random_terms, laplace.thetas, strict=False)
    is_huge = any(np.square(theta).sum() > _HUGE**2 * term.information for term, theta in own)
    return is_huge and (
        marginal.likelihood.family.is_count or marginal.likelihood.family.has_thresholds
    )


def _laplace_bias(laplace: Laplace) -> float | None:
    """How far quadrature would move the estimates, at the most, in standard errors.

    It is found by one Newton step, where there is one random effect and the response is discrete.
    """
    marginal, family = laplace.marginal, laplace.marginal.likelihood.family
    is_discrete = family.is_count or family.has_thresholds
    if len(marginal.components) > 1 or not is_discrete:
        return None
    exact = replace(laplace, marginal=marginal.recast(Quadrature, n_nodes=_BIAS_NODES))
    covariance = np.linalg.pinv(laplace.information, hermitian=True)
    shifts = covariance @ (exact.gradient - laplace.gradient)
    return float(np.nanmax(np.abs(shifts) / np.sqrt(covariance.diagonal() + 1e-300)))
