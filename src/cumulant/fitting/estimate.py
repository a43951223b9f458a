"""From an objective to the maximum of the likelihood, or to the reason that there is none."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.layout import Layout
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.fitting import composite
from cumulant.fitting.boundary import follow_barrier, is_near_edge
from cumulant.fitting.peaks import higher, peaks
from cumulant.fitting.perfect import Perfect, find_perfect
from cumulant.fitting.recession import is_receding
from cumulant.fitting.separation import Separation, find_separation, is_moving
from cumulant.fitting.start import find_start
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import EPSILON, Solution, Solver, Step, TraceRow, minimise
from cumulant.solvers.newton import Newton
from cumulant.solvers.quasi_newton import QuasiNewton
from cumulant.support.errors import DataError
from cumulant.support.types import Array


@dataclass(frozen=True)
class Estimate:
    """Parameters are in the working basis. A separated fit adds infinity times `direction`.

    `held` marks the parameters that have no variance: aliased ones, an infinite theta or precision,
    and enough separated ones to determine the rest.
    """

    parameters: Array
    layout: Layout
    basis: Basis
    held: Array
    value: float
    value_error: float  # how far rounding may take a second computation of the value
    least_pivot: float
    converged: bool
    solver: str
    tolerance: float
    trace: list[TraceRow]
    boundary: Literal["mean", "theta", "precision"] | None = None
    direction: Array | None = None
    undetermined: Array | None = None
    separated_rows: float = 0
    recedes: bool = False  # there is no maximum, though no limit was found in its place

    @property
    def n_auxiliary(self) -> int:
        """Those that are not aliased."""
        return self.layout.n_auxiliary - int(np.sum(self.basis.parts_aliased))


def maximise(
    objective: Likelihood,
    basis: Basis,
    solver: Solver,
    start: Array | None = None,
    rivals: Sequence[Array] | None = None,
) -> Estimate:
    """`start` is for the free parameters. `rivals` are more starts, in place of a search."""
    if objective.family.is_composite:
        return _of_parts(objective, basis, solver, start)
    if rivals is not None or not (perfect := find_perfect(objective)):
        return _maximum(objective, basis, solver, start, rivals)
    start = None if start is None else objective.parameters(start)[perfect.rest.free]
    return with_perfect(objective, perfect, _maximum(perfect.rest, basis, solver, start))


def _of_parts(objective: Likelihood, basis: Basis, solver: Solver, start: Array | None) -> Estimate:
    solution, limit = composite.solve(objective, solver, start)
    if limit is None:
        return as_estimate(objective, basis, solution)
    rest = objective.holding(limit.held, limit.parameters)
    solution = _after(solution, minimise(composite.Damped(), rest, limit.parameters[rest.free]))
    estimate = as_estimate(rest, basis, solution)
    return replace(estimate, direction=limit.direction, undetermined=limit.undetermined)


def with_perfect(objective: Likelihood, perfect: Perfect, rest: Estimate) -> Estimate:
    """The estimate for all rows, from that for the rows which no level predicts perfectly."""
    direction, undetermined = perfect.direction, perfect.undetermined
    parameters = rest.parameters + perfect.lag(objective, rest.parameters) * direction
    if rest.direction is not None and rest.undetermined is not None:
        direction = (1 + 2 * perfect.lag(objective, rest.direction)) * direction + rest.direction
        undetermined = np.abs(undetermined) + np.abs(rest.undetermined)
    whole = replace(objective, free=np.ones(len(parameters), dtype=bool))
    far = far_along(whole, parameters, perfect.direction, 1.0)
    return replace(
        rest,
        parameters=far.x,
        value=far.value,
        direction=direction,
        undetermined=undetermined,
        separated_rows=rest.separated_rows + perfect.n_rows,
    )


def _maximum(
    objective: Likelihood,
    basis: Basis,
    solver: Solver,
    start: Array | None,
    rivals: Sequence[Array] | None = None,
) -> Estimate:
    family, is_free = objective.family, objective.free[-1]
    if is_free and (simpler := family.limit()):
        estimate = _from_limit(objective, basis, solver, simpler, start)
    else:
        estimate = _nearest(
            objective, basis, solver, find_start(objective) if start is None else start
        )
    most = family.largest_auxiliary(objective.totals.means)
    if is_free and most <= estimate.parameters[-1] and most < math.inf and not objective.penalties:
        return _exact_fit(objective, estimate, most)
    return _highest(objective, solver, estimate, rivals)


def find_mode(objective: Likelihood, basis: Basis, solver: Solver, start: Array) -> Estimate:
    """As `maximise`, where the family's own parameters are known to be finite."""
    return _highest(objective, solver, _nearest(objective, basis, solver, start))


def searches(solver: Solver) -> bool:
    """A named solver, or a start of the user's, asks for the peak that it leads to."""
    return isinstance(solver, Auto) and solver.start is None


def _highest(
    objective: Likelihood, solver: Solver, estimate: Estimate, rivals: Sequence[Array] | None = None
) -> Estimate:
    """The estimate, or else one at a higher peak."""
    if objective.family.is_concave:
        return estimate
    if rivals is None:
        is_cut_short = not estimate.converged and solver.max_iter is not None
        # That theta is infinite is no solver's finding, so it is always put to the test.
        if not ((searches(solver) and not is_cut_short) or estimate.boundary == "theta"):
            return estimate
        rivals = peaks(objective, estimate.parameters[objective.free])[1:]
    start = higher(objective, rivals, estimate.value - estimate.value_error)
    if start is None:
        return estimate
    if isinstance(solver, QuasiNewton):  # it would go on from where it last stopped
        solver = QuasiNewton(tol=solver.tol, max_iter=solver.max_iter)
    better = _nearest(objective, estimate.basis, solver, start)
    return better if better.value < estimate.value else estimate


def _nearest(objective: Likelihood, basis: Basis, solver: Solver, start: Array) -> Estimate:
    """The peak that the solver reaches from this start."""

    def is_stuck(step: Step) -> bool:  # the barrier is far quicker than creeping along the edge
        creeps = isinstance(solver, Auto) and 0 < step.size < 1e-2
        return creeps and is_near_edge(objective, step.point.x, start)

    own = solution = minimise(solver, objective, start, is_stuck=is_stuck)
    if solution.value == math.inf:
        raise DataError(
            "The likelihood cannot be computed at the starting point. Check the start if you gave "
            "one, and look for extreme values in the response, the weights and the offset."
        )
    cut_short = not own.converged and _was_cut_short(solver.choose(objective), own)
    # Newton may show that there is no regular maximum, but never finishes another method's work.
    goes_on = isinstance(solver, Auto) or (own.solver == "newton" and solver.tol <= Newton.tol)
    boundary: Literal["mean"] | None = None
    if is_near_edge(objective, solution.x, start) and not cut_short:
        barrier = follow_barrier(objective, start)
        if barrier and (barrier[1] or (goes_on and not solution.converged)):
            solution, boundary = _after(own, barrier[0]), "mean" if barrier[1] else None
    if objective.penalties and goes_on and _is_sliding(solution):
        solution = replace(_onward(objective, solution, tol=1e-30), converged=True)
    if not (objective.penalties or cut_short) and objective.family.may_recede:
        probe = solution if solution.solver == "newton" else _onward(objective, solution)
        if is_receding(objective, probe.x):
            return replace(as_estimate(objective, basis, probe), converged=False, recedes=True)
    elif not (cut_short or objective.family.may_recede) and _may_separate(objective):
        doubtful = not solution.converged or not solution.last.least_pivot
        if doubtful or boundary or is_moving(objective, solution):
            probe = solution if solution.solver == "newton" else _onward(objective, solution)
            if not (doubtful or boundary) and _comes_to_rest(objective, probe):
                return as_estimate(objective, basis, solution)
            if separation := find_separation(objective, probe):
                return _limit(objective, basis, probe, separation, boundary)
            if solution.converged and not boundary and not doubtful:
                probe = _onward(objective, solution, tol=1e-9)
                sound = probe.value <= solution.value + 1e-6 * objective.unit(solution.value)
                settled = sound and not is_moving(objective, probe)
                solution = replace(probe if goes_on and sound else solution, converged=settled)
    return as_estimate(objective, basis, solution, boundary)


def _comes_to_rest(objective: Likelihood, solution: Solution) -> bool:
    """Whether one more Newton step ends the moving, which under separation it never would.

    That spares the search, which for many levels is far dearer than the fit.
    """
    before, last = [0.0, *(row.distance for row in solution.trace)][-2:]
    if not last < before / 10:  # on the way to infinity, the distance falls slowly
        return False
    further = minimise(Newton(tol=0, max_iter=1), objective, solution.x)
    return bool(further.last.least_pivot) and not is_moving(objective, further)


def _was_cut_short(solver: Solver, solution: Solution) -> bool:
    """Whether it stopped at a limit on its iterations that the user had lowered."""
    return len(solution.trace) > solver.max_iter < type(solver).max_iter


def _may_separate(objective: Likelihood) -> bool:
    """Whether some parameter is left that no penalty holds.

    A lasso and a wide ridge form no X'WX to tell by. They fit their unpenalised terms alone first.
    """
    if not objective.penalties:
        return True
    is_loose = objective.free & (objective.penalty_diagonal == 0)
    return objective.gram is not None and objective.l1_weights is None and bool(is_loose.any())


def _is_sliding(solution: Solution) -> bool:
    """Whether Newton ended slowly, as it does on a flat tail that a very weak penalty ends."""
    before, last = [math.inf, *(row.distance for row in solution.trace)][-2:]
    return solution.converged and solution.solver == "newton" and last > 0.3 * before


def _onward(objective: Likelihood, solution: Solution, tol: float = Newton.tol) -> Solution:
    return _after(solution, minimise(Newton(tol=tol), objective, solution.x))


def _after(first: Solution, second: Solution) -> Solution:
    """The second solution, with a trace that goes on from the first's."""
    trace = list(first.trace)
    for before, row in zip([None, *second.trace], second.trace, strict=False):
        if before is None or row.passes < before.passes:
            end = trace[-1]
        trace.append(
            row._replace(passes=end.passes + row.passes, seconds=end.seconds + row.seconds)
        )
    solver = (
        first.solver
        if second.solver in first.solver.split()
        else f"{first.solver}, then {second.solver}"
    )
    return replace(second, trace=trace, solver=solver, tolerance=first.tolerance)


def as_estimate(
    objective: Likelihood, basis: Basis, solution: Solution, boundary: Literal["mean"] | None = None
) -> Estimate:
    value, magnitude = abs(solution.value), solution.last.magnitude
    fall = solution.trace[-1].distance ** 2 if solution.converged else 1e-6
    unchecked = max(min(100 * fall, 1e-4), fall)  # the last step's fall is a guess
    if objective.family.is_quadratic:
        magnitude = math.sqrt(magnitude * (value + EPSILON**2 * magnitude))
    return Estimate(
        objective.parameters(solution.x),
        objective.layout,
        basis,
        ~objective.free,
        solution.value,
        1e-11 * value + (1e-8 + unchecked) * objective.unit(value) + 16 * EPSILON * magnitude,
        solution.last.least_pivot,
        solution.converged,
        solution.solver,
        solution.tolerance,
        solution.trace,
        boundary,
    )


def _limit(
    objective: Likelihood,
    basis: Basis,
    solution: Solution,
    separation: Separation,
    boundary: Literal["mean"] | None,
) -> Estimate:
    """Go far enough along the direction for the separated rows to drop out, and fit the rest."""
    direction, undetermined = np.zeros((2, objective.layout.size))
    direction[objective.free], undetermined[objective.free] = separation[:2]
    held = np.zeros(objective.layout.size, dtype=bool)
    held[objective.free] = separation.held
    parameters = objective.parameters(
        far_along(objective, solution.x, separation.direction, separation.least_margin).x
    )
    rest = objective.holding(held, parameters)
    if boundary:
        solution = replace(
            solution, x=parameters[rest.free], value=rest.evaluate(parameters[rest.free]).value
        )
    else:
        solution = _after(solution, minimise(Newton(), rest, parameters[rest.free]))
    estimate = as_estimate(rest, basis, solution, boundary)
    return replace(
        estimate, direction=direction, undetermined=undetermined, separated_rows=separation.n_rows
    )


def far_along(objective: Likelihood, x: Array, direction: Array, margin: float) -> Point:
    """Exponential tails vanish within a margin of 40. Heavier ones, such as Cauchy's, need more."""
    distance = min(40 / margin, 1e4)
    best = objective.evaluate(x + distance * direction)
    while best.value == math.inf and distance:  # rounding has taken a row over the domain's edge
        distance = distance / 2 if distance > 1e-3 else 0
        best = objective.evaluate(x + distance * direction)
    while 0 < (distance := 30 * distance) < 1e8:
        further = objective.evaluate(x + distance * direction)
        if not further.value < best.value - 1e-9 * max(abs(best.value), objective.unit(best.value)):
            break
        best = further
    return best


def _exact_fit(objective: Likelihood, estimate: Estimate, most: float) -> Estimate:
    """The means are the responses, so the precision is infinite. It is held at `most`."""
    parameters = np.append(estimate.parameters[:-1], most)
    value = objective.evaluate(parameters[objective.free]).value
    return replace(
        estimate,
        parameters=parameters,
        held=np.append(estimate.held[:-1], True),
        value=value,
        value_error=1e-6 * abs(value),
        converged=True,
        boundary="precision",
    )


def _from_limit(
    objective: Likelihood,
    basis: Basis,
    solver: Solver,
    simpler: Family,
    start: Array | None,
) -> Estimate:
    """The fit of the limit, such as the Poisson, says whether theta is finite and gives a start."""
    layout = objective.layout._replace(widths=())
    limit = replace(
        objective,
        family=simpler,
        layout=layout,
        free=objective.free[:-1],
        held_values=objective.held_values[:-1],
        penalties=tuple(
            each.select(objective.layout.spread(np.ones(layout.p, bool), False))
            for each in objective.penalties
        ),
    )
    at_limit = _nearest(limit, basis, Auto(), find_start(limit))
    family, coefficients = objective.family, at_limit.parameters[None]

    def moments(block: Block) -> Array:
        terms = family.departure(block.y, block.predictor(coefficients))
        return np.asarray(block.weigh(terms).sum(axis=1))

    score, information, size = objective.rows.sum(moments)
    if not score > 1e-9 * size:
        direction, undetermined = (
            None if vector is None else np.append(vector, 0.0)
            for vector in (at_limit.direction, at_limit.undetermined)
        )
        return replace(
            at_limit,
            parameters=np.append(at_limit.parameters, math.inf),
            layout=objective.layout,
            held=np.append(at_limit.held, True),
            boundary="theta",
            direction=direction,
            undetermined=undetermined,
        )
    if start is None:
        start = np.append(at_limit.parameters, math.log(information / score))[objective.free]
        if at_limit.direction is not None or at_limit.boundary:
            start[:-1] = find_start(limit)
    return _nearest(objective, basis, solver, start)
