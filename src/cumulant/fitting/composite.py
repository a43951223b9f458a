"""The maximum for a family of several parts, which may have several peaks, or lie at infinity."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.engine.rows import Block
from cumulant.families.base import NO_DRIFT
from cumulant.families.parts.composite import Composite
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import ROUGH, Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.driver import Solution, Solver, Step, minimise
from cumulant.solvers.line_search import backtrack
from cumulant.solvers.newton import newton_step, positive_factor
from cumulant.support.errors import DataError, counted
from cumulant.support.progress import listening
from cumulant.support.types import Array

_LONGEST_MOVE = 4.0  # how far one step may move a row's log or logit, beyond doubling it
_SAMPLE, _ROWS_PER_PARAMETER = 20_000, 200  # for the search
_OTHER_STARTS = (-3.0, 2.0)  # shifts of the zero part's logit, or of the log of theta
_FAR = 40.0  # a log or a logit that is as good as infinite
_NEVER = 1e12  # minus a logit whose chance is nothing beside that of any count
_MOST_SINGLY = 50  # coefficients at a limit to try one by one, at two passes each
_WIDEST_SPREAD = 20.0  # the standard error of its log, beyond which a spread is not determined
_MOST_POWER = 6.0  # of the logit of a Tweedie power less 1


@dataclass(frozen=True, kw_only=True)
class Damped(Solver):
    """Newton's method. Where the observed curvature is not positive definite, just enough of a
    positive one is added to make it so (Levenberg, 1944)."""

    name, finishes = "newton", True
    max_iter: int = 200

    def steps(self, objective: Likelihood, x: Array) -> Iterator[Step]:
        point, size = objective.evaluate(x, "observed"), 0.0
        while True:
            yield (step := newton_step(point, size, *_factor(objective, point)))
            if step.decrement > 1e-2 or not step.least_pivot:
                step = step._replace(correction=step.correction / _overshoot(objective, step))
            if not (reached := backtrack(objective, step, "observed")):
                return
            point, size = reached


def _factor(objective: Likelihood, point: Point) -> tuple[Cholesky, float]:
    assert point.hessian is not None
    if (factor := Cholesky(point.hessian, accuracy=ROUGH)).is_definite:
        return factor, factor.least_pivot
    positive = objective.evaluate(point.x, "expected")
    assert positive.hessian is not None
    # A column whose rows have all underflowed has no slope either, so any curvature holds it still.
    observed = point.hessian.plus_diagonal(1.0 * (positive.hessian.diag() < 1e-200))
    for share in 10.0 ** np.arange(-8, 1):
        if Cholesky(observed + positive.hessian * share, accuracy=ROUGH).is_definite:
            return Cholesky(observed + positive.hessian * (3 * share), accuracy=ROUGH), 0.0
    return positive_factor(objective, positive, "expected")[0], 0.0


def _overshoot(objective: Likelihood, step: Step) -> float:
    """How many times too long the step is. A longer one could land on a flat tail."""
    layout, x = objective.layout, step.point.x
    ends = objective.parameters(x), objective.parameters(x - step.correction)
    is_logged = objective.family.link_name in ("log", "logit")

    def most(block: Block) -> float:
        both = (layout.predictors(block, end) for end in ends)
        pairs = zip(*([*eta[:is_logged], *own] for eta, own in both), strict=True)
        ratios = (np.max(np.abs(b - a) / (_LONGEST_MOVE + np.abs(a))) for a, b in pairs)
        return max(ratios, default=0.0)

    return max(float(objective.rows.sum(most, max)), 1.0)


class Limit(NamedTuple):
    """A maximum at infinity. These are vectors over all the parameters, as in `Estimate`."""

    parameters: Array
    direction: Array
    undetermined: Array
    held: Array


class Parts:
    """An objective's auxiliary parts, by name."""

    def __init__(self, objective: Likelihood) -> None:
        assert isinstance(objective.family, Composite)
        self.objective, self.family, self.layout = objective, objective.family, objective.layout
        self.places = dict(zip(self.family.parts, self.layout.places, strict=True))
        self.is_auxiliary = np.arange(self.layout.size) >= self.layout.p

    @cached_property
    def _totals(self) -> tuple[Symmetric, Array, Array]:
        """Each design's X'WX, X'W1 and X'W times its offset, over the rows that bear on it."""
        layout, count = self.layout, self.layout.n_predictors

        def totals(block: Block) -> tuple[Symmetric, Array, Array]:
            weights = np.tile(block.weigh(1 / block.y[-1]), (count, 1))
            if self.family.has_hurdle:
                weights[:-1] *= self.family.central(block.y) != 0
            gram = layout.hessian(block, {(i, i): weights[i] for i in range(count)})
            shifted = np.zeros(weights.shape)
            for j, shift in enumerate(block.shifts, 1):
                shifted[j] = 0 if shift is None else shift * weights[j]
            return gram, layout.gradient(block, weights), layout.gradient(block, shifted)

        return self.objective.rows.sum(totals, load="bulky")

    def unidentified(self) -> Limit | None:
        """The coefficients that no row beyond a hurdle bears on, such as the mean of a level that
        has only zeros."""
        if not self.family.has_hurdle:
            return None
        free = self.objective.free & (self.objective.penalty_diagonal == 0)
        if (factor := Cholesky(self._totals[0].select(free), 1e-11)).is_definite:
            return None
        held, (direction, null) = np.zeros(len(free), dtype=bool), np.zeros((2, len(free)))
        held[free], lengths = factor.dependent, np.sqrt(self._totals[0].diag()[free])
        lengths[lengths == 0] = 1
        way = factor.complete(np.random.default_rng(0).uniform(1, 2, free.sum()) / lengths)
        null[free] = np.where(np.abs(way) * lengths > 1e-7, way, 0.0) / np.abs(way).max()
        return Limit(
            self.objective.parameters(np.zeros(self.objective.size)), direction, null, held
        )

    def constant(self, name: str) -> Array:
        """The change in the parameters that adds 1 to this part in every row, or comes nearest."""
        return self._regression(name, self._totals[1])

    def _regression(self, name: str, sums: Array) -> Array:
        gram, own = self._totals[0], np.zeros(self.layout.size, dtype=bool)
        own[self.places[name]] = True
        own &= self.objective.free
        change = np.zeros(len(own))
        change[own] = Cholesky(gram.select(own)).solve(sums[own])
        return np.where(np.abs(change) * np.sqrt(gram.diag()) > 1e-9, change.round(12), 0.0)

    def start(self) -> Array:
        parameters = self.objective.parameters(find_start(self.objective)).copy()
        guess = self.family.start(self.objective.totals.means)[1:]
        for (name, place), value in zip(self.places.items(), guess, strict=True):
            if name in self.family.modelled and self.objective.free[place].any():
                _, ones, offsets = self._totals
                parameters[place] = self._regression(name, value * ones - offsets)[place]
        return parameters

    def require_sensible(self) -> None:
        zeros, left, right, several = self.objective.totals.means[:4]
        zero, name = self.family.wrappers.zero, self.family.name
        if zeros > 1 - 1e-12 and (zero or self.family.is_count or self.family.has_mass_at_zero):
            raise DataError("Every response is zero, so there is nothing for the mean to fit.")
        if not zeros and (zero == "hurdle" or (zero and self.family.is_continuous)):
            raise DataError(f"No response is zero, so `{zero}` has nothing to fit. Leave it out.")
        if max(left, right) > 1 - 1e-12:
            raise DataError(
                f"Every row is censored on the {'left' if left > right else 'right'}, so nothing "
                "shows where the responses lie. Check that 1 marks an event, and the limits."
            )
        if self.family.response == "binary" and not several:
            raise DataError(
                f"This {name} model needs rows of several `trials`: single outcomes cannot vary "
                "more than the binomial allows. Give `trials`, or use the plain binomial family."
            )

    def is_power_at_end(self, step: Step) -> bool:
        """Whether a Tweedie power has reached an end of its range."""
        power = self.objective.parameters(step.point.x)[self.places.get("power", slice(0))]
        return bool((np.abs(power) > _MOST_POWER).any())

    def climbed(self, parameters: Array, held: Array | None, tol: float) -> tuple[float, Array]:
        objective = self.objective if held is None else self.objective.holding(held, parameters)
        if not objective.size:
            return math.inf, parameters
        with listening(None):
            solver, is_power_at_end = Damped(tol=tol, max_iter=40), Parts(objective).is_power_at_end
            end = minimise(solver, objective, parameters[objective.free], is_stuck=is_power_at_end)
        return end.value, objective.parameters(end.x)

    def best_start(self) -> Array:
        """The mean is fitted with the rest held, then the rest, and then all, each roughly. A
        mixture also starts with fewer zeros and with more. Many rows are sampled for this."""
        objective, start = self.objective, self.start()
        chance = max(_SAMPLE, _ROWS_PER_PARAMETER * self.layout.size) / objective.rows.shape.n_rows
        small = self
        if chance < 0.3:
            rows = objective.rows.thinned(lambda block: np.full(len(block), chance))
            small = Parts(replace(objective, rows=rows))
        tol = 0.3 if small is self else 0.3 / math.sqrt(chance)
        first = start
        for held in self.is_auxiliary, ~self.is_auxiliary:
            first = small.climbed(first, held, 3 * tol)[1]
        starts = [first]
        name = "zero" if self.family.wrappers.zero == "zero_inflation" else "theta"
        if name in self.places and not self.family.is_continuous:
            way = self.constant(name)
            for shift in _OTHER_STARTS if way.any() else ():
                # Among large counts, any chance of an extra zero hides a level that has only zeros.
                held_at = -_NEVER if name == "zero" and shift < 0 else shift
                other = small.climbed(start + held_at * way, self.is_auxiliary, 3 * tol)[1]
                starts.append(np.where(self.is_auxiliary, start + shift * way, other))
        if small is self and len(starts) == 1:
            return first
        climbs = sorted(((*small.climbed(x, None, tol / 3), x) for x in starts), key=itemgetter(0))
        if small is self:  # the solver retraces the best climb, so that its trace shows the work
            own = next(value for value, _, x in climbs if x is first)
            return first if own < climbs[0][0] + 0.01 else climbs[0][2]
        ends = [end for value, end, _ in climbs[1:] if value > climbs[0][0] + tol**2]
        if not ends:
            return climbs[0][1]
        return min([climbs[0][1], *ends], key=lambda x: objective.evaluate(x[objective.free]).value)

    def limit(self, point: Point, correction: Array, flat: float) -> Limit | None:
        """Where the maximum lies at infinity, Newton's method ends with the curvature all but gone
        along some directions, in which the likelihood has reached its limit.

        `flat` is the share of one row's information below which it counts as gone.
        """
        objective, free = self.objective, self.objective.free
        parameters = objective.parameters(point.x)
        assert point.hessian is not None
        squares = self._totals[0].diag()[free] / max(objective.totals.nobs, 1)
        units = np.where(self.is_auxiliary[free], 1.0, self._information(parameters)) * squares
        is_flat = ~(np.abs(point.hessian.diag()) > flat * units)
        factor = Cholesky(point.hessian.select(~is_flat), flat / 100)
        if factor.is_definite and not is_flat.any():
            return None

        def completed(values: Array) -> Array:
            way, own = np.zeros(len(free)), values * is_flat
            own[~is_flat] = factor.complete(values[~is_flat])
            sizes = np.abs(own) * np.sqrt(squares)
            way[free] = np.where(sizes > 1e-4 * sizes.max(), own, 0.0) / (sizes.max() or 1)
            return way

        def is_as_good(moved: Array) -> bool:
            return objective.evaluate(moved[free]).value <= point.value + 10 * flat

        held, parameters = np.zeros(len(free), dtype=bool), parameters.copy()
        held[free] = is_flat
        held[np.flatnonzero(free)[~is_flat]] = factor.dependent
        undetermined = completed(np.random.default_rng(0).uniform(1, 2, free.sum()) / squares**0.5)
        whole, rest = np.zeros(len(free)), np.ones(len(free))
        for name, place in self.places.items():  # a part that has one limit in every row
            for side in (-1, 1) if held[place][free[place]].all() and free[place].any() else ():
                moved, way = parameters.copy(), side * self.constant(name)
                moved[place] = _FAR * way[place]
                if is_as_good(moved):
                    parameters, whole, rest[place] = moved, whole + way, 0
                    break
        for guess in -correction, parameters:
            way = completed((guess * rest)[free])
            if (way + whole).any() and is_as_good(parameters + 5 * way):
                way = self._pruned(way, parameters, held, is_as_good)
                return Limit(parameters, way + whole, undetermined, held)
        require_spread(self, parameters, 1e-9)
        raise DataError(
            "These rows do not determine every part of the model: some of its coefficients can "
            "stand in for others. Use fewer terms in a part, or a simpler family."
        )

    def _pruned(
        self, way: Array, parameters: Array, held: Array, is_as_good: Callable[[Array], bool]
    ) -> Array:
        """The direction without the pieces that could as well be reversed. Where every zero of a
        level is an extra one, its mean has drifted by chance, and is not determined."""
        places = slice(self.layout.p), *self.places.values()
        if sum(way[place].any() for place in places) < 2:
            return way
        way, moving, after = way.copy(), np.flatnonzero(held & (way != 0)), parameters
        for piece in (*places, *moving[:_MOST_SINGLY]):
            back = np.zeros(len(way))
            back[piece] = -way[piece]
            if back.any():
                back *= abs(parameters @ back) / (back @ back) + 5
                if is_as_good(parameters + 2 * back) and is_as_good(after + 2 * back):
                    way[piece], after = 0, after + 2 * back
        return way

    def _information(self, parameters: Array) -> float:
        """A typical row's, about its mean's predictor, unless that is a log or a logit."""
        if self.family.link_name in ("log", "logit", "probit", "cloglog", "cauchit"):
            return 1.0

        def total(block: Block) -> float:
            centre = self.family.central(block.y)  # a row far beyond its limit has no curvature
            exact = replace(block, y=np.vstack([centre] * (len(block.y) - 1) + [block.y[-1]]))
            row = self.layout.derivatives(self.family, exact, parameters, "expected")
            return float(block.count(np.log(row.curvature[0, 0] * block.y[-1] + 1e-300)).sum())

        return math.exp(self.objective.rows.sum(total) / self.objective.totals.nobs)


def solve(
    objective: Likelihood, solver: Solver, start: Array | None
) -> tuple[Solution, Limit | None]:
    parts = Parts(objective)
    parts.require_sensible()
    if (unidentified := parts.unidentified()) is None:
        return _solve(parts, solver, start)
    parameters = unidentified.parameters if start is None else objective.parameters(start)
    rest = objective.holding(unidentified.held, parameters)
    solution, limit = _solve(Parts(rest), solver, None if start is None else parameters[rest.free])
    if limit is None:
        return solution, unidentified._replace(parameters=rest.parameters(solution.x))
    null = limit.undetermined + unidentified.undetermined
    return solution, limit._replace(undetermined=null, held=limit.held | unidentified.held)


def _solve(parts: Parts, solver: Solver, start: Array | None) -> tuple[Solution, Limit | None]:
    objective, free = parts.objective, parts.objective.free
    settings = {"tol": solver.tol or Damped.tol, "max_iter": solver.max_iter}
    own = Damped(**{key: value for key, value in settings.items() if value is not None})  # type: ignore[arg-type]
    solution = minimise(
        own,
        objective,
        parts.best_start()[free] if start is None else start,
        is_stuck=parts.is_power_at_end,
    )
    if solution.value == math.inf and start is None:  # a sample's fit need not suit every row
        solution = minimise(own, objective, parts.start()[free], is_stuck=parts.is_power_at_end)
    if solution.value == math.inf:
        raise DataError(
            "The likelihood cannot be computed at the starting point. Look for extreme values in "
            "the response, the weights and the offset."
        )
    parameters, correction = objective.parameters(solution.x), np.zeros(len(free))
    if parts.is_power_at_end(solution.last):
        is_low = parameters[parts.places["power"]][0] < 0
        raise DataError(
            f"The Tweedie power runs to {2 - is_low}, the end of its range. Use the "
            f"{'poisson or negative_binomial' if is_low else 'gamma'} family, or give a power, as "
            "in cm.Tweedie(1.5)."
        )
    if solution.trace[-1].distance > 1e-3:
        require_spread(parts, parameters, 1e-9)
        if own.max_iter >= Damped.max_iter:
            _require_inside(objective, solution.last)
        return solution, None
    require_spread(parts, parameters, 1e-26)
    mean_weight = objective.totals.total_weight / objective.totals.nobs
    if parts.family.wrappers.censored and abs(solution.value) < 1e-8 * mean_weight:
        raise DataError(
            "The model can put every row between its ends with certainty, so the likelihood has "
            "no single maximum. Use fewer terms, or more rows."
        )
    last, flat = solution.last, max(1e3 * own.tol**2, 1e-7)
    _require_scale(parts, last.point, mean_weight)
    correction[free] = last.correction
    if limit := parts.limit(last.point, correction, flat):
        return solution, limit
    before, away = [math.inf, *(row.distance for row in solution.trace)][-2:]
    if away > 0.1 * before:  # a tail as thin as the normal's loses its slope before its curvature
        with listening(None):
            last = minimise(Damped(tol=own.tol / 1e3, max_iter=20), objective, solution.x).last
        correction[free] = last.correction
        limit = parts.limit(last.point, correction, flat)
    return solution, limit


def _require_inside(objective: Likelihood, last: Step) -> None:
    """Refuse a climb that ended because its next step would leave the valid means."""
    family, beyond = objective.family, last.point.x - last.correction
    if not objective.is_unbounded and objective.evaluate(beyond).value == math.inf:
        raise DataError(
            f"The fit runs into the edge of the means that the {family.name} family allows with "
            f"the {family.link_name} link, which a model of several parts cannot follow. Use the "
            "family's default link."
        )


def require_valid_means(objective: Likelihood, parameters: Array, null: Array | None) -> None:
    """A hurdle's zeros have no share in the mean beyond it, so nothing keeps their means within
    the family's range. Those that move along `null` are not determined, and are not checked."""
    family, layout = objective.family, objective.layout
    if not (isinstance(family, Composite) and family.has_hurdle) or objective.is_unbounded:
        return
    low, high = family.domain

    def n_outside(block: Block) -> float:
        eta = layout.predictors(block, parameters)[0][0]
        is_outside = (eta <= low) | (eta >= high)
        if null is not None:
            is_outside &= np.abs(block.X.times(layout.split(null)[0])[0]) <= NO_DRIFT
        return float(block.count(1.0 * is_outside).sum())

    if count := objective.rows.sum(n_outside):
        raise DataError(
            f"In {counted(count, 'row')} whose response is zero, the fit puts the {family.name} "
            f"part's mean outside its range, which the {family.link_name} link does not prevent. "
            "Use the log link."
        )


def _require_scale(parts: Parts, point: Point, mean_weight: float) -> None:
    """Where only one end of the intervals tells, as a threshold does in a probit model, the
    coefficients are known in units of the spread alone."""
    family, free = parts.family, parts.objective.free
    if not (family.wrappers.censored and family.is_continuous and family.law.names):
        return
    if (name := family.law.names[0]) not in parts.places or name in family.modelled:
        return
    assert point.hessian is not None
    unit = 1.0 * (np.flatnonzero(free) == parts.places[name].start)
    factor = Cholesky(point.hessian)
    if factor.dependent @ unit or unit @ factor.solve(unit) * mean_weight > _WIDEST_SPREAD**2:
        raise DataError(
            f"The intervals are too wide to tell the {name}: the likelihood stays level as it and "
            "the coefficients shrink together. Use narrower intervals or more rows, or fit the "
            "ordinal or binomial family to the bands."
        )


def require_spread(parts: Parts, parameters: Array, share: float) -> None:
    """The likelihood of rows that are fitted exactly grows without bound as their spread shrinks.
    They count as such below this share of the response's variance."""
    family, layout = parts.family, parts.layout
    if not family.is_continuous or not family.law.names or family.parts[:1] != family.law.names[:1]:
        return
    guess, side = family.start(parts.objective.totals.means)[1], 1 - 2 * (family.name == "beta")
    least = parts.objective.rows.sum(
        lambda block: np.min(side * (layout.predictors(block, parameters)[1][0] - guess)), min
    )
    if least * (2 if family.parts[0] == "scale" else 1) < math.log(share):
        raise DataError(
            f"The model can fit some rows exactly, so their {family.parts[0]} has no estimate and "
            "the likelihood no maximum. Use fewer terms, or merge levels that have few rows."
        )
