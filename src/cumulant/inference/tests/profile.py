"""The best fit with some coefficients fixed, and the intervals that follow from it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from cumulant.engine.basis import units
from cumulant.engine.likelihood import Likelihood
from cumulant.fitting import wald
from cumulant.fitting.estimate import maximise
from cumulant.fitting.fitted import Fitted, Inference
from cumulant.fitting.measures import Measures
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import Cholesky
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver, Step, minimise
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.newton import is_spent, newton_step, positive_factor
from cumulant.support.errors import ConvergenceWarning, DataError, listing, warn
from cumulant.support.progress import advance
from cumulant.support.threads import computing
from cumulant.support.types import Array

_MOST_STRIDES, _MOST_HALVINGS = 40, 8
_NEVER = 4096  # Wald half-widths, beyond which a level profile has an infinite limit


class Stuck(Exception):
    """No maximum was found with the coefficients fixed as asked."""


def likelihood_rows(fit: Fitted, what: Inference, instead: str) -> Measures:
    """The rows of a fit whose likelihood ratios can be trusted as far as its errors can."""
    fit.require_likelihood(what)
    if fit.robust is not None:
        raise ValueError(
            f"A {what} trusts the family's variance, so it would ignore this fit's "
            f"{fit.robust.description} errors. Use {instead}, or the original fit."
        )
    if not fit.estimate.converged:
        raise ValueError(f"A {what} starts from the maximum, and this fit did not converge.")
    return fit.rows()


def with_theta_held(objective: Likelihood, parameters: Array) -> Likelihood:
    """The objective with any theta fixed at its estimate, as in R. The coefficients' information
    does not involve theta."""
    if not objective.family.n_held_in_tests:
        return objective
    held = objective.layout.spread(np.zeros(objective.layout.p, dtype=bool), True)
    return objective.holding(held, parameters)


def _shift(factor: Cholesky, A: Array, change: Array) -> Array:
    """The move that changes A'x by this much, and raises a quadratic objective least."""
    directions = factor.solve(A)
    return np.asarray(directions @ np.linalg.solve(A.T @ directions, change))


@dataclass(frozen=True, kw_only=True)
class _Constrained(Solver):
    """Newton's method, in steps that leave A'x as it is."""

    name = "newton"
    A: Array

    def steps(self, objective: Likelihood, x: Array) -> Iterator[Step]:
        point, size = objective.evaluate(x, "observed"), 0.0
        while True:
            factor, least_pivot = positive_factor(objective, point, "observed")
            step = newton_step(point, size, factor, least_pivot)
            along = step.correction - _shift(factor, self.A, self.A.T @ step.correction)
            yield (step := step._replace(correction=along))
            if is_spent(step) or not (reached := backtrack(objective, step, "observed")):
                return
            point, size = reached


class Profile:
    """The objective's least value as a function of the reported parameters at `places`."""

    def __init__(self, fit: Fitted, measures: Measures, places: Sequence[int] | Array) -> None:
        estimate = fit.estimate
        assert fit.method is not None
        objective = fit.method.objective(with_theta_held(measures.objective, estimate.parameters))
        if np.isinf(fit.values[places]).any():
            self.least, x = estimate.value, find_start(objective)
        else:
            objective = objective.holding(estimate.held, estimate.parameters)
            x = estimate.parameters[objective.free]
            self.least = objective.evaluate(x).value if fit.firth else estimate.value
        A = fit.parameters.contrasts(units(np.isin(np.arange(estimate.layout.size), places)))
        self.objective, self.A = objective, A[objective.free]
        self.fixed = A[~objective.free].T @ np.nan_to_num(
            objective.held_values[~objective.free], posinf=0
        )
        self.factor = positive_factor(
            objective, objective.evaluate(x, kind := fit.family.information), kind
        )[0]
        self.start, self._visited = self.A.T @ x + self.fixed, [x]
        self._basis, self._places = estimate.basis, places
        # A new fit can hold a coefficient only if that is itself a working parameter.
        is_working = not (len(estimate.basis.replaced) or fit.parameters.recodings)
        may_meet_edge = not (objective.is_unbounded or fit.firth or fit.family.is_composite)
        self._refits = is_working and may_meet_edge

    def deviance(self, values: Array | float) -> float:
        """Twice the rise over the fit's own objective."""
        value = self._refitted(values) if self._refits else self._followed(values)
        return max(2 * (value - self.least), 0.0)

    def _refitted(self, values: Array | float) -> float:
        """Newton's method stalls at the edge of the valid means, so this is a whole new fit."""
        parameters, held = self.objective.held_values.copy(), np.zeros_like(self.objective.free)
        parameters[self._places], held[self._places] = values, True
        objective = self.objective.holding(held, parameters)
        if not objective.size:
            value = objective.evaluate(np.empty(0)).value
        else:
            try:
                estimate = maximise(objective, self._basis, Auto())
            except DataError:
                raise Stuck from None
            value = estimate.value if estimate.converged else math.inf
        if value == math.inf:
            raise Stuck
        return value

    def _followed(self, values: Array | float) -> float:
        target = values - self.fixed
        x = min(self._visited, key=lambda x: float(np.abs(self.A.T @ x - target).sum()))
        share = 1.0
        for _ in range(4 * _MOST_HALVINGS):  # a move that leaves the domain is made in stages
            moved = x + _shift(self.factor, self.A, share * (target - self.A.T @ x))
            solution = None
            if self.objective.evaluate(moved).value < math.inf:
                solution = minimise(_Constrained(A=self.A, tol=1e-4), self.objective, moved)
            if solution and solution.converged:
                self._visited.append(x := solution.x)
                if share == 1:
                    return solution.value
                share = 1.0
            elif (share := share / 2) < 2**-_MOST_HALVINGS:
                break
        raise Stuck


def profile_limits(fit: Fitted, level: float, places: Array) -> Array:
    """For the coefficients at these places in a reported vector, (n, 2)."""
    measures = likelihood_rows(fit, "profile-likelihood interval", "confint()")
    critical = wald.critical_value(level, fit.df)
    if fit.family.is_quadratic:  # the profile is a parabola
        return np.asarray(
            fit.values[places, None] + np.outer(fit.errors[places], [-critical, critical])
        )
    result, stuck = np.full((len(places), 2), np.nan), {}
    with computing():
        height = critical * math.sqrt(measures.dispersion)
        for row, place in zip(result, places, strict=True):
            name, value = fit.parameters.name_at(place), fit.values[place]
            if math.isnan(value + 0 * height):
                continue
            advance(f"Profiling: {name}")
            profile = Profile(fit, measures, [place])
            for column, side in enumerate((-1, 1)):
                try:
                    row[column] = _limit(profile, value, side, height)
                except (Stuck, np.linalg.LinAlgError):
                    stuck[name] = True
    if stuck:
        warn(ConvergenceWarning(
            f"The profile could not be followed to a limit for {listing(stuck)}, which is left as "
            "NaN. It may run along the edge of what the link allows: try bootstrap()."
        ))  # fmt: skip
    return result


def _limit(profile: Profile, centre: float, side: int, height: float) -> float:
    """Where the root of the deviance, which is nearly straight, reaches this height."""
    from scipy import optimize

    if centre == side * math.inf or not height:
        return centre
    known: dict[float, float] = {} if math.isinf(centre) else {centre: -height}

    def excess(value: float) -> float:
        if value not in known:
            known[value] = math.sqrt(profile.deviance(value)) - height
        return known[value]

    step = wald_step = height * math.sqrt((profile.A.T @ profile.factor.solve(profile.A)).item())
    near = profile.start.item() if math.isinf(centre) else centre
    outside, setbacks = excess(near) > 0, 0
    for _ in range(_MOST_STRIDES):
        far = near + (-side if outside else side) * step
        try:
            crossed = (excess(far) > 0) != outside
        except Stuck:  # the limit may yet lie short of what stopped it
            step, setbacks = step / 2, setbacks + 1
            if setbacks > _MOST_HALVINGS:
                raise
            continue
        if crossed:
            return float(optimize.brentq(excess, near, far, xtol=1e-7 * step))
        if step > _NEVER * wald_step and not outside and excess(far) - excess(near) < 1e-3 * height:
            return side * math.inf
        near, step = far, 2 * step
    raise Stuck
