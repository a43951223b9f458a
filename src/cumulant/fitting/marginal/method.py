"""The fit of a model with random effects or smooths."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.penalties import Penalty
from cumulant.fitting.composite import Parts
from cumulant.fitting.estimate import Estimate, maximise
from cumulant.fitting.fitted import Method
from cumulant.fitting.marginal.components import Components, Spread
from cumulant.fitting.marginal.expansion import between_passes, of_least_squares
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.marginal.levelwise import Levelwise
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.fitting.marginal.objective import Laplace, Marginal
from cumulant.fitting.marginal.quadrature import Quadrature
from cumulant.fitting.marginal.refusals import on_the_edge, require_determined, require_sensible
from cumulant.fitting.marginal.search import LEVEL, Ascent, climb, is_blocked, on_boundary
from cumulant.fitting.setup import build
from cumulant.fitting.start import find_start
from cumulant.formula.grouped import Grouped
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Model, Problem
from cumulant.solvers.auto import Auto, is_large
from cumulant.solvers.driver import Solution, minimise
from cumulant.support.errors import BoundaryWarning, DataError
from cumulant.support.progress import listening
from cumulant.support.types import Array

_FLOOR = 1e-5
_FEW_LEVELS, _FEW_ROWS = 60, 5000  # up to which the evidence is searched for other peaks
_OTHER_STARTS = (0.1, 8.0)  # multiples of the first
_BIAS_NODES = 9
_HUGE = 50  # a standard deviation of the predictor
_UNBOUNDED = BoundaryWarning(
    "Within some levels the random effects predict the response perfectly, so the likelihood only "
    "rises as their variance grows, and the estimates have no finite limit. Leave out a random "
    "slope, or merge small levels."
)


@dataclass(frozen=True)
class Evidence(Method):
    """With `reml`, the ordinary coefficients are integrated out too. None chooses as R's packages
    do."""

    is_invariant = True

    reml: bool | None = None
    quadrature: int = 1

    def fit(self, problem: Problem) -> FittedMarginal:
        model, family = problem.model, problem.family
        reml = family.is_quadratic or bool(model.smooths) if self.reml is None else self.reml
        shrunk = _shrunk(model, problem.training.rows.shape.n_columns)
        likelihood, basis = build(
            problem.training.rows, family, model.intercept, False, shrunk=shrunk
        )
        require_sensible(problem, likelihood, shrunk, reml, self.quadrature, self.dispersion)
        marginal, x, first = self._marginal(model, likelihood, basis, shrunk, reml)
        marginal, solution = self._at_limit(*self._highest(model, marginal, x))
        if family.is_composite:
            marginal, solution, first = self._parts_at_limit(marginal, solution, first)
        stepped, searched = marginal.last, marginal.at(solution.x)
        assert searched is not None
        is_fresh = stepped and "balances" in vars(stepped) and stepped.x is solution.last.point.x
        require_determined(model, stepped if stepped and is_fresh else searched)
        if not solution.converged and _runs_off(searched):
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

    def _marginal(
        self, model: Model, likelihood: Likelihood, basis: Basis, shrunk: Array, reml: bool
    ) -> tuple[Marginal, Array, Estimate | None]:
        """With its first x, and any joint mode that was needed to look for separation."""
        layout, family = likelihood.layout, likelihood.family
        components, thetas = _components(model, likelihood)
        is_shrunk, is_own = layout.spread(shrunk, False), layout.spread(shrunk | True, False)
        start, first = _start(likelihood), None
        if not family.is_quadratic:
            # Random effects are left out. Curves cost little, and bring the start closer.
            penalised = replace(likelihood, penalties=components.scaled(thetas))
            keep = ~is_shrunk if components.spreads else is_shrunk | True
            first = _first_fit(penalised if keep.all() else likelihood, basis, keep)
            likelihood, start = likelihood.holding(first.held, first.parameters), first.parameters
        integrated = likelihood.free & (is_own if reml else is_shrunk)
        outer = likelihood.free & ~integrated & (not family.is_quadratic)
        x = np.append(start[outer], components.packed(thetas))
        dispersion: Any = self.dispersion or 1.0
        if family.estimates_dispersion and not self.dispersion:
            dispersion = "sought" if family.has_density and first else "profiled"
        if dispersion == "sought" and first:
            x = np.append(x, math.log(2 * max(first.value, 1e-300) / likelihood.totals.nobs))
        arguments = likelihood, components, dispersion, outer, integrated, start
        if self.quadrature > 1 and not family.is_quadratic:
            return Quadrature(*arguments, n_nodes=self.quadrature), x, first
        return Marginal(*arguments), x, first

    @property
    def _ascent(self) -> Ascent:
        given = {"tol": self.solver.tol, "max_iter": self.solver.max_iter}
        return Ascent(**{key: value for key, value in given.items() if value is not None})  # type: ignore[arg-type]

    def _highest(self, model: Model, marginal: Marginal, x: Array) -> tuple[Marginal, Solution]:
        """With few levels the evidence can have a second peak, often on the boundary."""
        likelihood, spreads = marginal.likelihood, marginal.components.spreads
        if likelihood.is_quadratic and all(
            spread.free.sum() == len(spread.free) for spread in spreads
        ):
            marginal, x = of_least_squares(marginal, x)
        elif (
            not (spreads or likelihood.family.is_composite)
            and is_large(likelihood)
            and likelihood.is_unbounded
        ):
            marginal, x, solution = between_passes(marginal, x, self._ascent)
            if solution:
                return marginal, solution
        elif self.quadrature == 1:
            marginal = Levelwise.of(marginal) or marginal
        best = climb(self._ascent, marginal, x)
        if is_large(likelihood) and best.trace[-1].distance <= best.tolerance:
            best = replace(best, x=best.last.point.x)  # one more step is not worth its factor
        has_own_limit = self._ascent.max_iter != Ascent.max_iter
        for other in () if has_own_limit else _other_starts(model, marginal, x):
            with listening(None):
                rival = climb(self._ascent, marginal, other)
            if rival.value < best.value - LEVEL or (
                rival.converged > best.converged and rival.value < best.value + LEVEL
            ):
                best = rival
        is_cut_short = len(best.trace) > self._ascent.max_iter and best.value < math.inf
        if not (best.converged or is_cut_short) and is_blocked(marginal, best.last):
            raise on_the_edge(likelihood.family)
        if best.value == math.inf:
            raise DataError(
                "The evidence cannot be computed at the starting point. Look for extreme values in "
                "the response, the weights and the offset."
            )
        return marginal, best

    def _at_limit(self, marginal: Marginal, solution: Solution) -> tuple[Marginal, Solution]:
        """With theta infinite, if the counts vary no more than the effects explain."""
        likelihood, last = marginal.likelihood, marginal.own.start - 1
        if not (likelihood.family.limit() and marginal.outer[-1]):
            return marginal, solution
        if solution.x[last] < math.log(20 * likelihood.totals.means[0]) and solution.converged:
            return marginal, solution
        is_last = np.arange(len(marginal.outer)) == len(marginal.outer) - 1
        start = marginal.start.copy()
        start[-1] = math.inf
        limit = replace(
            marginal,
            likelihood=likelihood.holding(is_last, start),
            outer=marginal.outer & ~is_last,
            start=start,
            last=None,
        )
        with listening(None):
            other = minimise(self._ascent, limit, np.delete(solution.x, last))
        return (limit, other) if other.value <= solution.value + LEVEL else (marginal, solution)

    def _parts_at_limit(
        self, marginal: Marginal, solution: Solution, first: Estimate | None
    ) -> tuple[Marginal, Solution, Estimate | None]:
        """With any coefficients of the other parts held, if they have run off to infinity."""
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
        likelihood = marginal.likelihood.holding(limit.held, limit.parameters)
        rest = replace(
            marginal,
            likelihood=likelihood,
            outer=marginal.outer & ~limit.held,
            start=limit.parameters,
            last=None,
        )
        with listening(None):
            other = minimise(
                self._ascent,
                rest,
                np.delete(solution.x, np.flatnonzero(limit.held[marginal.outer])),
            )
        if not other.value <= solution.value + 10 * LEVEL:
            return marginal, solution, first
        direction, undetermined = (
            getattr(limit, name) + (0 if getattr(first, name) is None else getattr(first, name))
            for name in ("direction", "undetermined")
        )
        other = replace(other, trace=solution.trace + other.trace[1:])
        return rest, other, replace(first, direction=direction, undetermined=undetermined)


def _first_fit(likelihood: Likelihood, basis: Basis, keep: Array) -> Estimate:
    """The fit of the parameters to `keep`, which include all that separation can move."""
    layout, gram = likelihood.layout, likelihood.gram
    start = _start(likelihood)
    # A theta or a precision would take up the spread that the effects are to explain, so it waits.
    waits = layout.spread(np.zeros(layout.p, dtype=bool), not likelihood.family.has_thresholds)
    assert gram is not None
    own, columns = (likelihood.free & ~waits)[keep], keep[: layout.p]
    if not own.any():
        return Estimate(
            start,
            layout,
            basis,
            ~likelihood.free,
            likelihood.evaluate(start[likelihood.free]).value,
            0.0,
            1.0,
            True,
            "",
            0.0,
            [],
        )
    rows = likelihood.rows if columns.all() else likelihood.rows.select(columns)
    narrow = replace(
        likelihood,
        rows=rows,
        layout=layout._replace(p=int(columns.sum())),
        gram=gram.select(columns),
        free=own,
        held_values=(start * waits)[keep],
    )
    with listening(None):
        found = maximise(narrow, basis, Auto(tol=1e-3))

    def widened(values: Array | None) -> Any:
        return (
            None
            if values is None
            else np.append(values, values.dtype.type(0))[np.where(keep, keep.cumsum() - 1, -1)]
        )

    vectors = {
        name: widened(getattr(found, name)) for name in ("parameters", "direction", "undetermined")
    }
    if found.boundary:  # a start on the edge of the valid means would leave the effects no room
        vectors["parameters"] = (vectors["parameters"] + start) / 2
    return replace(found, layout=layout, held=widened(found.held) & ~waits, **vectors)


def _start(likelihood: Likelihood) -> Array:
    if likelihood.family.is_composite:
        (parts := Parts(likelihood)).require_sensible()
        return parts.start()
    return likelihood.parameters(find_start(likelihood))


def _shrunk(model: Model, p: int) -> Array:
    """A mask of the columns that a penalty holds."""
    mask = np.zeros(p, dtype=bool)
    for term in model.grouped("random"):
        mask[term.columns.start : term.columns.stop] = True
    for curve in (curve for smooth in model.smooths for curve in smooth.curves):
        mask[curve.columns] = curve.penalties.any(axis=0)
    return mask


def _components(model: Model, likelihood: Likelihood) -> tuple[Components, list[Array]]:
    """With their first thetas. Each is scaled so that at 1 the rows and the penalty weigh alike."""
    gram, family = likelihood.gram, likelihood.family
    totals, size = likelihood.totals, likelihood.layout.size
    assert gram is not None
    guess = family.start(totals.means)

    def curvature(block: Any) -> float:
        row = family.at(list(guess[1:])).derivatives(
            block.y, np.full((1, len(block)), guess[0]), "expected"
        )
        return float(block.weigh(row.curvature[0, 0]).sum())

    typical = abs(likelihood.rows.sum(curvature)) / totals.total_weight
    gram = gram * (typical if 0 < typical < math.inf else 1.0)
    spreads, penalties, thetas = [], [], []
    for term in model.grouped("random"):
        spreads.append(_spread(term, gram, typical * totals.total_weight / term.shape[1]))
        rows = (
            totals.nobs
            / term.shape[1]
            * (1.0 if family.estimates_dispersion else min(typical, 1.0))
        )
        thetas.append(np.eye(term.shape[0]) * np.clip(0.7 * math.sqrt(rows), 1, 10))
    for curve in (curve for smooth in model.smooths for curve in smooth.curves):
        for own in curve.penalties:
            precision, ratios = np.zeros(size), gram.diag()[curve.columns][own > 0] / own[own > 0]
            precision[curve.columns] = own * np.exp(
                np.log(ratios[ratios > 0]).mean() if ratios.any() else 0
            )
            penalties.append(Penalty(precision, np.zeros(size)))
            thetas.append(np.ones((1, 1)))
    return Components(size, spreads, penalties, _FLOOR), thetas


def _spread(term: Grouped, gram: Symmetric, information: float) -> Spread:
    columns = np.arange(term.columns.start, term.columns.stop).reshape(term.shape)
    mean = np.array([[gram.at(a, b).mean() for a in columns] for b in columns])
    sizes = np.sqrt(mean.diagonal())
    correlation = mean / np.outer(sizes, sizes) if term.term.is_correlated else np.eye(len(mean))
    if not (sizes.all() and np.linalg.eigvalsh(correlation)[0] > 1e-14):
        raise DataError(
            f"Of the random effects by {term.term.label}, one is zero or a combination of the "
            "others in every row. Leave it out or, if it is a number far from zero, centre it."
        )
    scale = np.linalg.inv(np.linalg.cholesky(correlation)).T / sizes[:, None]
    return Spread(columns, scale, term.term.is_correlated, information)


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
    thetas = components.thetas(laplace.x[marginal.own], floored=False)[: len(components.spreads)]
    objective = marginal.penalised([*thetas, *laplace.thetas[len(thetas) :]]).holding(
        ~free, parameters
    )
    columns = (range(each.columns.min(), each.columns.max() + 1) for each in components.spreads)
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
        own = {
            name: getattr(first, name)
            for name in ("direction", "undetermined", "separated_rows", "recedes")
        }
        estimate = replace(estimate, **own)
    return objective, estimate


def _runs_off(laplace: Laplace) -> bool:
    """Whether some random effects have grown until they separate the responses."""
    marginal = laplace.marginal
    own = zip(marginal.components.spreads, laplace.thetas, strict=False)
    is_huge = any(np.square(theta).sum() > _HUGE**2 * spread.information for spread, theta in own)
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
    arguments = {each.name: getattr(marginal, each.name) for each in fields(Marginal)}
    exact = replace(laplace, marginal=Quadrature(**arguments, n_nodes=_BIAS_NODES))
    covariance = np.linalg.pinv(laplace.information, hermitian=True)
    shifts = covariance @ (exact.gradient - laplace.gradient)
    return float(np.nanmax(np.abs(shifts) / np.sqrt(covariance.diagonal() + 1e-300)))
