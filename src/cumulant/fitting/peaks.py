"""The peaks of a likelihood that is not concave.

Newton's method runs from many starts, and from more if they end at several peaks (multistart:
Boender and Rinnooy Kan, 1987). The starts are fixed draws, scaled by the model's own curvature, so
they depend neither on the order of the rows nor on the units of the columns. On many rows the
search runs on a sample, which only proposes: its peaks are then climbed on all rows.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import Cholesky, is_iterative
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solution, Step, minimise
from cumulant.solvers.newton import positive_factor
from cumulant.support.errors import DataError
from cumulant.support.progress import listening
from cumulant.support.types import Array

_RADII = (1.0, 10.0, 3.0, 100.0, 30.0)  # how far a start moves a typical row, in its own deviations
_WORST = 10  # the most that a start may add to the loss of the average row
_LOG_THETAS = (0.0, 4.0, -3.0, 8.0)
_SAMPLE, _ROWS_PER_COLUMN, _MOST_VALUES = 1000, 50, 20_000_000  # the size of the subsample
_BUDGET = 1e6  # the starts times the numbers read in a pass
_STEPS = 30  # of one climb
_HOPELESS = 300  # steps that a creeping climb would need, at its pace, to reach the best peak
_RIVALS = 3  # other peaks to hand back
_OUTLIERS = 4  # rows that each get a start of their own


def peaks(objective: Likelihood, x: Array) -> list[Array]:
    """The peak that x leads to, then its best rivals. Nothing, if there is no other."""
    if _has_one_peak(objective) or objective.is_wide or not objective.size:
        return []
    if objective.gram is not None and is_iterative(objective.gram) and x[-1] < math.inf:
        return []  # each start would cost many fits, and a draw the square of a large factor
    x = null = np.where(x == math.inf, 30.0, x)  # an infinite theta
    with contextlib.suppress(DataError):
        null = find_start(objective)
    small = _subsample(objective, x)
    shape, search = small.rows.shape, _Search(small, null)
    most = np.clip(_BUDGET / (shape.n_rows * shape.row_size * objective.layout.k), 1, 200)
    search.climb(x)
    if not search.peaks:
        return []
    for count, start in enumerate(search.starts(), 1):
        search.climb(start)
        if count >= min((12 + 4 * objective.size) * min(len(search.peaks) ** 2, 9), most):
            break
    own, *others = search.peaks
    noise = objective.totals.nobs * objective.unit(own.value) * 5 / math.sqrt(shape.n_rows)
    others = sorted((p for p in others if p.value < own.value + noise), key=lambda p: p.value)
    return [peak.x for peak in (own, *others[:_RIVALS])] if others else []


def higher(objective: Likelihood, starts: Sequence[Array], value: float) -> Array | None:
    """The best of the points that these starts lead to, if its loss is below this value."""
    ends = (_climbed(objective, x, 1e-3) for x in starts)
    best = min(ends, key=lambda end: end.value, default=None)
    return best.x if best and best.value < value else None


def _has_one_peak(objective: Likelihood) -> bool:
    """Whether the likelihood is concave, or is that of one mean which all rows share. A deviance
    only rises as such a mean moves away from the mean response, whatever the link."""
    family, layout = objective.family, objective.layout
    if family.is_concave or (family.is_concave_given_auxiliary and not objective.free[-1]):
        return True
    is_one_mean = layout.intercept and layout.size == 1 and not objective.totals.largest_offset
    is_deviance = family.has_deviance and objective.is_sum_over_rows and not objective.penalties
    return is_one_mean and is_deviance


class _Search:
    """The peaks met so far. `null` is the intercept-only guess, whose curvature sets distances."""

    def __init__(self, objective: Likelihood, null: Array) -> None:
        self.objective, self.peaks = objective, list[Solution]()
        self.null = objective.evaluate(null, "expected")
        self.factor = positive_factor(objective, self.null, "expected")[0]
        # Tolerances are widened by this, to those of a fit to `_SAMPLE` rows.
        self.coarseness = max(objective.totals.nobs / _SAMPLE, 1)

    def climb(self, start: Array) -> None:
        """Keep the peak that is reached from here, if it is a new one."""
        tol = 1e-2 * math.sqrt(self.coarseness)
        end = _climbed(self.objective, start, tol, partial(self._can_stop, []))
        values = np.array([math.inf, *(peak.value for peak in self.peaks)])
        is_new = (np.abs(values - end.value) > 1e-3 * self._unit(end.value)).all()
        if is_new and (end.converged or end.value < values.min()):
            self.peaks.append(end)

    def _unit(self, value: float) -> float:
        return self.coarseness * self.objective.unit(value)

    def _can_stop(self, falling: list[float], step: Step) -> bool:
        """Whether the climb creeps, along an edge or hopelessly far from the best peak, or is about
        to end at a peak that is known. `falling` keeps its losses since its last long step."""
        point, metric, creeps = step.point, self.factor.matrix, 0 < step.size < 1e-2
        if creeps and not self.objective.is_unbounded:
            return True
        falling[:] = [*falling[-2:], point.value] if creeps else [point.value]
        behind = point.value - min((peak.value for peak in self.peaks), default=math.inf)
        if len(falling) == 3 and (falling[0] - point.value) / 2 * _HOPELESS < behind:
            return True
        if not step.decrement < self._unit(point.value):
            return False
        gaps = [point.x - peak.x for peak in self.peaks if peak.value < point.value]
        pairs = ((gap, gap - step.correction) for gap in gaps)
        return any(miss @ (metric @ miss) < gap @ (metric @ gap) / 16 for gap, miss in pairs)

    def starts(self) -> Iterator[Array]:
        if self.objective.family.is_concave_given_auxiliary:
            return self._along_profile()
        draws = self._drawn()
        return itertools.chain(itertools.islice(draws, 8), self._fitting_outliers(), draws)

    def _drawn(self) -> Iterator[Array]:
        """Opposite pairs, about the best peak so far and the neutral point in turn."""
        objective, rng = self.objective, np.random.default_rng(0)
        total = objective.totals.nobs * objective.unit(self.null.value)
        for count, radius in enumerate(itertools.cycle(_RADII)):
            move = self.factor.draw(rng.normal(size=objective.size))
            move *= radius * math.sqrt(total / objective.size)
            centre = self.null if count % 2 else min(self.peaks, key=lambda peak: peak.value)
            for side in 1, -1:
                for _ in range(20):
                    rise = objective.evaluate(centre.x + side * move).value - centre.value
                    if rise < _WORST * total:
                        break
                    move /= 2
                yield centre.x + side * move

    def _fitting_outliers(self) -> Iterator[Array]:
        """For each of the rows that fit worst, the fit in which it outweighs all the others.

        Such a peak can be too narrow for a draw to find, as where a tiny response is met exactly.
        """
        objective, x = self.objective, self.peaks[0].x
        coefficients, auxiliary = objective.layout.split(objective.parameters(x))
        family, rows = objective.family.at(auxiliary), objective.rows

        def losses(block: Block) -> Array:
            loss = family.derivatives(block.y, block.predictor(coefficients)).loss
            return np.where(block.sizes > 0, loss, -np.inf)

        def favouring(level: float) -> Rows:  # all the rows that have this loss
            def is_outlier(block: Block) -> Array:
                return 1.0 * np.isclose(losses(block), level, rtol=1e-9, atol=0)

            weight = rows.sum(lambda block: block.weigh(is_outlier(block)).sum())
            gain = 10 * objective.totals.total_weight / weight
            return rows.reweighted(lambda block: 1 + gain * is_outlier(block))

        level = math.inf
        for _ in range(_OUTLIERS):
            level = rows.sum(partial(_next_below, losses, level), max)
            if math.isfinite(level):
                yield _climbed(replace(objective, rows=favouring(level)), x, 0.1).x

    def _along_profile(self) -> Iterator[Array]:
        """Each theta has one best set of coefficients, so only theta is left to search."""
        objective, last = self.objective, np.arange(self.objective.layout.size)[::-1] == 0
        for log_theta in _LOG_THETAS:
            x = np.append(self.peaks[0].x[:-1], log_theta)
            held = objective.holding(last, objective.parameters(x))
            if held.size:
                x[:-1] = _climbed(held, x[:-1], math.sqrt(self.coarseness)).x
            yield x


def _next_below(values: Callable[[Block], Array], level: float, block: Block) -> float:
    own = values(block)
    is_below = (own < level) & ~np.isclose(own, level, rtol=1e-9, atol=0)
    return float(own.max(initial=-np.inf, where=is_below))


def _climbed(
    objective: Likelihood, x: Array, tol: float, is_stuck: Callable[[Step], bool] = lambda _: False
) -> Solution:
    with listening(None):
        return minimise(Auto(tol=tol, max_iter=_STEPS), objective, x, is_stuck=is_stuck)


def _subsample(objective: Likelihood, x: Array) -> Likelihood:
    """The objective on few rows, in memory. Rows that could make a peak of their own are kept.

    A row's chance grows with its weight, its leverage and its loss (sensitivity sampling: Langberg
    and Schulman, 2010). Leverages come from a few random projections (Drineas and others, 2012).
    """
    rows, shape = objective.rows, objective.rows.shape
    wanted = max(_SAMPLE, _ROWS_PER_COLUMN * shape.n_columns)
    if shape.n_rows <= 3 * _SAMPLE:
        return replace(objective, rows=rows.thinned(lambda block: np.ones(len(block))))
    if shape.n_rows <= 3 * wanted or wanted * shape.row_size > _MOST_VALUES:
        return objective
    coefficients, auxiliary = objective.layout.split(objective.parameters(x))
    family, gram = objective.family.at(auxiliary), objective.gram or rows.gram()
    factor = Cholesky(gram.plus_diagonal(1e-10 * gram.diag() + 1e-300))
    noise = np.random.default_rng(0).normal(size=(4, len(gram)))
    projections = np.array([factor.draw(each) for each in noise])

    def sizes(block: Block) -> Array:
        loss, _, curvature = family.derivatives(block.y, block.predictor(coefficients), "expected")
        leverage = (block.X.times(projections) ** 2).sum(axis=0)
        each = np.stack([np.ones(len(block)), leverage, leverage * curvature[0, 0], np.abs(loss)])
        return block.weigh(np.nan_to_num(each))

    totals = rows.sum(lambda block: sizes(block).sum(axis=1))
    shares = np.divide(wanted / 4, totals, out=np.zeros(4), where=totals > 0)
    return replace(objective, rows=rows.thinned(lambda block: shares @ sizes(block)))
