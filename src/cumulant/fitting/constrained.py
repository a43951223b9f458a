"""The maximum of the likelihood under `monotone` and `bounds`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.fitting.boundary import follow_barrier, is_near_edge
from cumulant.fitting.estimate import Estimate, as_estimate, far_along, maximise
from cumulant.fitting.fitted import Constraint, Fitted, Method
from cumulant.fitting.measures import Measures
from cumulant.fitting.separation import find_separation, is_moving
from cumulant.fitting.setup import build
from cumulant.fitting.start import find_start
from cumulant.model.base import Model, Problem
from cumulant.model.constraints import Inequalities, inequalities
from cumulant.solvers.driver import minimise
from cumulant.solvers.inequalities import ConstrainedNewton, Region
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_TIGHT = 1e-10  # the slack, as a share of the predictor's size, within which a constraint binds


@dataclass(frozen=True)
class Constrained(Method):
    monotone: Mapping[str, str]
    bounds: Mapping[str, Any]

    def require_terms(self, model: Model) -> None:
        """Unlike a penalty, a constraint goes with absorbed factors."""

    def fit(self, problem: Problem) -> Fitted:
        requests = list(inequalities(problem, self.monotone, self.bounds))
        rows, model = problem.training.rows, problem.model
        objective, basis = build(rows, problem.family, model.intercept, sampled=False)
        region = _region(requests, basis, objective.layout.size)
        estimate = maximise(objective, basis, self.solver)
        is_met = region.slack(estimate.parameters).min(initial=0) >= 0
        if estimate.direction is not None:
            is_met &= _allows(objective, region, estimate.direction)
        binds, free = np.zeros(len(region.c), dtype=bool), estimate.parameters
        if not is_met:
            estimate = self._constrained_maximum(objective, basis, region, estimate)
            rounding = _TIGHT * _scales(objective, region, free, estimate.parameters)
            binds = region.slack(estimate.parameters) <= rounding
        by_request = np.split(binds, np.cumsum([len(own.c) for own in requests]))
        coefficients = basis.to_data(estimate.parameters[: objective.layout.p])
        found = tuple(map(partial(_binding, coefficients), requests, by_request))
        measures = Measures(
            objective, estimate, problem.training, self.dispersion, model.has_constant
        )
        return Fitted.of(problem, self, measures, constraints=found)

    def _constrained_maximum(
        self, objective: Likelihood, basis: Basis, region: Region, free: Estimate
    ) -> Estimate:
        """`free` is the estimate without the constraints."""
        start = objective.parameters(find_start(objective))
        estimate = self._maximum_from(objective, basis, region, start)
        if free.boundary == "theta":  # it may still be infinite
            start[-1], is_theta = free.parameters[-1], np.arange(len(start)) == len(start) - 1
            limit = self._maximum_from(objective.holding(is_theta, start), basis, region, start)
            if limit.value <= estimate.value + 1e-6:
                return replace(limit, boundary="theta")
        return estimate

    def _maximum_from(
        self, objective: Likelihood, basis: Basis, region: Region, start: Array
    ) -> Estimate:
        """The constrained maximum that this start leads to, or its limit under separation."""
        free, chosen = objective.free, self.solver.choose(objective)
        own = _among_free(region, free, start)
        is_inside = (region.slack(start) >= -_TIGHT * _scales(objective, region, start)).all()
        x = start[free] if is_inside else _feasible_start(objective, own, start[free])
        solver = ConstrainedNewton(region=own, tol=min(chosen.tol, 1e-7), max_iter=chosen.max_iter)
        solution, is_on_edge = minimise(solver, objective, x), False
        if solution.trace[-1].distance <= chosen.tol:  # the finer tolerance is only an aim
            solution = replace(solution, converged=True)
        barrier = is_near_edge(objective, solution.x, x) and follow_barrier(objective, x, solver)
        if barrier and (barrier[1] or not solution.converged):
            solution, is_on_edge = barrier
        moves = is_moving(objective, solution)
        found = find_separation(objective, solution, True) if moves else None
        if not found and (is_on_edge or not moves):
            return as_estimate(objective, basis, solution, "mean" if is_on_edge else None)
        direction, undetermined, held = np.zeros((3, len(free)))
        if found:
            direction[free], undetermined[free], held[free] = found[:3]
        if not (found and _allows(objective, region, direction)):
            point = solution.last.point  # where it is so flat, a last step could land anywhere
            solution = replace(solution, x=point.x, value=point.value, converged=False)
            return replace(as_estimate(objective, basis, solution), recedes=bool(found))
        far = objective.parameters(
            far_along(objective, solution.x, found.direction, found.least_margin).x
        )
        rest = self._maximum_from(objective.holding(held > 0, far), basis, region, far)
        return replace(
            rest, direction=direction, undetermined=undetermined, separated_rows=found.n_rows
        )


def _scales(objective: Likelihood, region: Region, *points: Array) -> Array:
    """For each inequality, the slack that would move the predictor as far as the largest term at
    these points does. It is free of the units of the columns and of the response."""
    assert objective.gram is not None
    lengths = objective.layout.spread(np.sqrt(objective.gram.diag()), 0.0)
    shares = np.where(region.used, 1.0, 1e-3)  # other terms count only for their rounding
    size = np.nan_to_num(shares * np.abs(points) * lengths).max()
    units = size / np.where(lengths > 0, lengths, np.inf)
    return np.asarray(np.abs(region.A) @ units[region.used])


def _allows(objective: Likelihood, region: Region, direction: Array) -> bool:
    """Whether the inequalities hold however far the parameters go in this direction."""
    rounding = 1e-9 * _scales(objective, region, direction)
    return bool((region.A @ direction[region.used] >= -rounding).all())


def _among_free(region: Region, free: Array, parameters: Array) -> Region:
    """The inequalities in the free parameters, with the others fixed at these values."""
    is_free = free[region.used]
    c = region.c - region.A[:, ~is_free] @ parameters[region.used & ~free]
    moves = region.A[:, is_free].any(axis=1)
    return Region(region.used[free], region.A[moves][:, is_free], c[moves])


def _feasible_start(objective: Likelihood, region: Region, x: Array) -> Array:
    """A point near x that meets the inequalities, and gives every row a valid mean."""
    if (region.slack(x) >= 0).all():
        return x
    point = objective.evaluate(x, "observed")._replace(gradient=0 * x)
    nearest, multipliers = region.step(objective, point, 0.0)
    if np.isnan(multipliers).any():
        raise ValueError("No coefficients meet all of `monotone` and `bounds`. Loosen one.")
    x = x - nearest.correction
    if objective.evaluate(x).value < np.inf:
        return x
    # The coefficients with no constraint, such as the intercept, may bring the means back.
    is_constrained = np.zeros(objective.layout.size, dtype=bool)
    is_constrained[objective.free] = region.used
    others = objective.holding(is_constrained, objective.parameters(x))
    try:
        return np.asarray(others.parameters(find_start(others))[objective.free])
    except DataError:
        raise DataError("The `bounds` leave some rows without a valid mean. Loosen them.") from None


def _region(requests: Sequence[Inequalities], basis: Basis, size: int) -> Region:
    """All the inequalities together, in the working parameters."""
    columns = np.unique(np.concatenate([basis.replaced, *(own.columns for own in requests)]))
    to_data = basis.to_data(np.equal.outer(columns, np.arange(len(basis.aliased))).astype(float))
    for own in requests:
        if np.abs(own.A @ basis.probe[own.columns]).max(initial=0) > 1e-8:
            raise DataError(
                f"The effect of {own.name!r} is not determined, as some columns are aliased, so it "
                "cannot be constrained. Remove the redundant terms, or merge levels."
            )
    A = np.vstack(
        [np.empty((0, len(columns))), *(own.A @ to_data[:, own.columns].T for own in requests)]
    )
    c = np.concatenate([[], *(own.c for own in requests)])
    return Region(np.isin(np.arange(size), columns[A.any(axis=0)]), A[:, A.any(axis=0)], c)


def _binding(coefficients: Array, own: Inequalities, binds: Array) -> Constraint:
    """Coefficients that the binding inequalities fix, or tie together, are made exact in place."""
    b = coefficients[own.columns]
    for row, c in zip(own.A[binds], own.c[binds], strict=True):
        used = np.flatnonzero(row)
        if len(used) == 1:
            b[used] = c / row[used] + 0.0
        elif len(used) == 2 and not row.sum():
            b[used[1]] = b[used[0]]
    coefficients[own.columns] = b
    places = list(compress(own.places, binds))
    if places and not isinstance(places[0], str):
        places = _flat_parts(sorted(places), own.places[-1][1] - own.places[0][0])
    is_held = np.full(len(b), binds.any()) if own.rule in ("increasing", "decreasing") else binds
    active = list(dict.fromkeys(places))
    return Constraint(
        own.name, own.rule, active, own.columns[is_held].tolist(), b[is_held].tolist()
    )


def _flat_parts(steps: Sequence[tuple[float, float]], width: float) -> list[str]:
    """In words, the stretches over which a monotone curve is level. Near steps are joined."""
    runs = [list(steps[0])]
    for low, high in steps[1:]:
        if low > runs[-1][1] + width / 200:
            runs.append([low, high])
        runs[-1][1] = max(high, runs[-1][1])
    return [
        f"level from {a:.4g} to {b:.4g}" if b - a > width / 200 else f"level at {(a + b) / 2:.4g}"
        for a, b in runs
    ]
