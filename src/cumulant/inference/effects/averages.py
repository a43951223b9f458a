"""Averages over the fit's rows of the mean and of its slopes, each with its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial, reduce
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.engine.rows import Block
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.formula.column import Values, WholeColumn
from cumulant.inference.effects.differences import Differences
from cumulant.inference.effects.inputs import Input, Reach, Setting, changed, pinnable
from cumulant.inference.effects.mean import Mean, Predictors, counted
from cumulant.inference.effects.shifts import ShiftGradients
from cumulant.inference.pieces import pieces
from cumulant.model.base import Training
from cumulant.model.by_formula import FormulaModel
from cumulant.model.screening import numbers
from cumulant.support.errors import DataWarning, warn
from cumulant.support.memory import require
from cumulant.support.partitions import add
from cumulant.support.threads import computing, fold
from cumulant.support.types import Array

_CHUNK = 2**21  # the most numbers in gradients that are formed at once
# How far from the real line each link is analytic, which sets how fast interpolation converges.
_STRIP = {"logit": 3.0, "softmax": 1.5, "probit": 1.5, "cloglog": 1.0, "cauchit": 1.0}
_FEW_ROWS = (
    0.02  # the share of rows whose coefficients are too slight a part of an average to count
)
_FLAT = 800.0  # the predictor beyond which a tail that falls exponentially is zero


class Estimates(NamedTuple):
    """(r, m) values. `gradients` gives the (rows, m, size) slopes of some rows by the parameters.

    `doubtful` is a random blend of the coefficients that each row compares and that have no
    standard error, and 0 for none.
    """

    values: Array
    gradients: Callable[[Array], Array]
    doubtful: Array

    def against(self, reference: int) -> Estimates:
        """The other rows, less this one."""
        others = np.delete(np.arange(len(self.values)), reference)
        gaps = self.between(others, np.full(len(others), reference))
        if isinstance(self.gradients, ShiftGradients) and self.gradients.is_large:
            return gaps._replace(gradients=self.gradients.against(reference))
        return gaps

    def between(self, later: Array, earlier: Array) -> Estimates:
        """Some rows, less others. A difference that is only rounding is zero."""

        def gradients(rows: Array) -> Array:
            distinct, places = np.unique(earlier[rows], return_inverse=True)
            return np.asarray(self.gradients(later[rows]) - self.gradients(distinct)[places])

        gaps = self.values[later] - self.values[earlier]
        gaps[np.abs(gaps) < 1e-14 * np.abs(self.values[earlier])] = 0
        return Estimates(gaps, gradients, self.doubtful[later] - self.doubtful[earlier])

    def logged(self) -> Estimates:
        return Estimates(
            np.log(self.values),
            lambda rows: self.gradients(rows) / self.values[rows, :, None],
            self.doubtful,
        )


def doubtful_blend(fit: Fitted) -> Array:
    """A random number for each column with an estimate but no error, and 0 for the others."""
    lacking = np.isinf(fit.values)
    if fit.has_errors and fit.covariance.is_costly:  # too many errors to work out unasked
        lacking |= fit.estimate.layout.spread(fit.unsupported, False) & ~np.isnan(fit.values)
    elif fit.has_errors:
        lacking = ~np.isnan(fit.values) & np.isnan(fit.errors)
    columns = np.zeros(fit.estimate.layout.p, dtype=bool)
    columns[fit.model.shown] = fit.estimate.layout.split(lacking)[0][:, fit.model.shown].any(axis=0)
    columns[: fit.model.shown.start] = fit.unsupported[: fit.model.shown.start]
    return np.asarray(columns * np.random.default_rng(0).uniform(1, 2, columns.shape))


def standard_errors(fit: Fitted, estimates: Estimates) -> Array:
    """By the delta method. NaN where the fit has no errors, or they do not hold."""
    if not fit.has_errors:
        return np.full(estimates.values.shape, np.nan)
    errors, estimate = np.sqrt(np.maximum(_variances(fit, estimates), 0)), fit.estimate
    errors[estimates.doubtful != 0] = np.nan
    if estimate.direction is not None:  # rows that are predicted perfectly show no spread
        errors[errors <= 1e-12 * np.abs(estimates.values)] = np.nan
    return errors


def _variances(fit: Fitted, estimates: Estimates) -> Array:
    basis, shifts = fit.estimate.basis, estimates.gradients
    is_plain = isinstance(shifts, ShiftGradients) and not any(
        own.start in shifts.columns for own, _ in basis.roots
    )
    if isinstance(shifts, ShiftGradients) and shifts.is_large and is_plain:
        shifts = replace(shifts, shared=basis.by_roots(shifts.shared, transposed=True))
        return fit.variances(partial(shifts.variances, basis=basis))
    return _by_gradients(fit, estimates, lambda by: fit.variances(methodcaller("variances", by)))


def degrees_of_freedom(fit: Fitted, estimates: Estimates) -> Array:
    """In a linear mixed model each estimate has its own, unless they are too many to form."""
    is_large = isinstance(estimates.gradients, ShiftGradients) and estimates.gradients.is_large
    if isinstance(fit, FittedMarginal) and fit.is_linear and not is_large:
        return _by_gradients(fit, estimates, fit.dfs_of)
    return np.full(estimates.values.shape, fit.df)


def _by_gradients(fit: Fitted, estimates: Estimates, function: Callable[[Array], Array]) -> Array:
    results = np.empty(estimates.values.shape)
    for rows in _chunks(estimates, fit.estimate.layout.size):
        results[rows] = function(as_working(fit, estimates.gradients(rows))).reshape(len(rows), -1)
    return results


def as_working(fit: Fitted, gradients: Array) -> Array:
    """A column for each, in the working basis, where the covariance is accurate."""
    layout, basis = fit.estimate.layout, fit.estimate.basis
    gradients, (k, p) = basis.by_roots(gradients.reshape(-1, layout.size), True), layout[:2]
    for start in range(0, k * p, p):
        gradients[:, start + basis.replaced] = gradients[:, start : start + p] @ basis.vectors.T
    for part, at in zip(basis.parts, layout.places, strict=False):
        gradients[:, at.start + part.replaced] = gradients[:, at] @ part.vectors.T
    return gradients.T


def _chunks(estimates: Estimates, size: int) -> list[Array]:
    rows, count = len(estimates.values), math.ceil(estimates.values.size * size / _CHUNK)
    return np.array_split(np.arange(rows), min(count, rows)) if rows else []


def _interpolation(shifts: Array, link: str) -> tuple[Array, Array] | None:
    """Chebyshev's nodes and each shift's blend of them, if that is shorter than the shifts."""
    low, half = shifts.min(), np.ptp(shifts) / 2
    if not half:
        return shifts[:1], np.ones((len(shifts), 1))
    count: float = 2 if link == "identity" else math.inf
    if link in _STRIP:
        count = math.ceil(22 / math.asinh(_STRIP[link] / half)) + 2
    if count >= len(shifts):
        return None
    chebyshev, degree = np.polynomial.chebyshev, int(count) - 1
    points = chebyshev.chebpts1(int(count))
    wanted = chebyshev.chebvander((shifts - low) / half - 1, degree)
    return low + half * (points + 1), wanted @ np.linalg.inv(chebyshev.chebvander(points, degree))


def extrapolated(variable: Input, slopes: Array, size: float, is_infinite: bool = False) -> Array:
    """The slope at a step of zero, from those over one step and over two. That mends the one-sided
    differences at the data's ends. It is NaN if the two differ much beside the rows' own `size`."""
    is_rough = np.abs(slopes[0] - slopes[1]).max() > 1e-3 * size
    if is_rough and not is_infinite:
        warn(DataWarning(
            f"In some rows the mean jumps, or rises vertically, with {variable.name!r}, "
            "so it has no average slope. Use `effect` to compare its values."
        ))  # fmt: skip
    return np.asarray((2 * slopes[:1] - slopes[1:]) * (np.nan if is_rough or is_infinite else 1.0))


def span(training: Training, variable: Input) -> tuple[float, float]:
    """A numeric variable's least and greatest value."""
    key = variable.key
    return WholeColumn(training.tables, lambda t: Values(numbers(t, key), np.empty(0))).range()[:2]


class Averages:
    """Over the rows of `training`, each of whose observations counts once, however they are
    grouped. If it `is_link`, the predictors take the place of the means."""

    def __init__(
        self, fit: Fitted, training: Training, spread: float = 0.0, is_link: bool = False
    ) -> None:
        self.fit, self.training, self.rows = fit, training, training.rows
        family = Predictors(fit.family) if is_link else fit.family
        self.mean = mean = replace(Mean.of(family, fit.estimate, self.rows), spread=spread)
        self.count = self.rows.sum(
            lambda block: counted(mean.family, block, np.ones(len(block))).sum()
        )
        self._infinite = np.asarray(np.isinf(mean.layout.split(fit.values)[0]).any(axis=0))
        # A level that is predicted perfectly has a definite mean, and the rest keep their errors.
        self._infinite[: fit.model.shown.start] = False
        is_definite = self._infinite.any() and self.indicators[self._infinite].all()
        self._doubtful = doubtful_blend(fit) * ~(self._infinite & is_definite)

    @cached_property
    def indicators(self) -> Array:
        """A mask of the columns that hold only zeros and ones, and so equal their squares."""

        def sums(block: Block) -> Array:
            weights = np.random.default_rng(block.first_row).uniform(1, 2, len(block))
            return np.stack([block.X.transposed_times(weights[None])[0], block.X.squares(weights)])

        totals, squares = self.rows.sum(sums)
        return np.asarray((np.abs(squares - totals) <= 1e-12 * squares) & (squares > 0))

    def shifted(self, columns: Array, settings: Design) -> Estimates:
        """The average mean when every row has these columns set to each row of `settings`."""
        mean, k = self.mean, self.mean.layout.k
        shifts = settings.times(mean.coefficients[:, columns])
        nodes, blend = self._nodes(shifts, columns)
        rest, places = self._without(columns, nodes.shape[1]), mean.places(columns)

        def totals(block: Block) -> tuple[Array, ...]:
            eta, by_node = block.predictor(rest), []
            for node in nodes.T:
                value, slopes = (
                    counted(mean.family, block, v) for v in mean.tangent(eta + node[:, None])
                )
                by_node.append((value.sum(1), slopes[:, :k].sum(2), mean.gradient(block.X, slopes)))
            return tuple(map(np.array, zip(*by_node, strict=True)))

        values, slopes, shared = (total / self.count for total in self._sum(totals))
        doubtful = settings.times(self._doubtful[None, columns])[0]
        shared[..., places] = 0
        if blend is not None:
            values, slopes = blend @ values, np.tensordot(blend, slopes, 1)
            gradients = ShiftGradients(mean.layout, blend, shared, slopes, settings, columns)
            return Estimates(values, gradients, doubtful)

        def exact(rows: Array) -> Array:
            result, own = shared[rows], settings.take(rows).transposed_times(np.eye(len(rows)))
            result[..., places] = slopes[rows][..., None] * own[:, None, None]
            return np.asarray(result)

        return Estimates(values, exact, doubtful)

    def _nodes(self, shifts: Array, columns: Array) -> tuple[Array, Array | None]:
        """A few shifts of the predictor, and how their averages blend into those of all shifts.

        A row's mean is a smooth function of the shift, so this is right to about ten digits, and
        spares a pass for each level of a large factor.
        """
        family, high = self.mean.family, shifts.max()
        if len(shifts) > 1:
            return shifts, None
        if family.mean_link and family.link_name == "log":
            return np.array([[high]]), np.exp(shifts.T - high)
        # Separated levels lie too far off to interpolate, and most are where the mean is flat.
        shifts, middle = shifts[0], np.quantile(shifts, 0.5, method="lower")
        is_far = (np.abs(shifts - middle) > _FLAT) & (family.link_name in _STRIP)
        far = shifts[is_far]
        if is_far.any() and family.link_name != "cauchit":
            rest = self._without(columns, 1)
            widest = self.rows.sum(lambda b: np.abs(b.predictor(rest) + middle).max(), max)
            flat = _FLAT + widest + np.abs(family.auxiliary).max(initial=0)
            far = far.clip(middle - flat, middle + flat)
        far, which = np.unique(far, return_inverse=True)
        if (near := _interpolation(shifts[~is_far], family.link_name)) is None:
            return shifts[None], None
        blend = np.zeros((len(shifts), len(far) + len(near[0])))
        blend[is_far, which], blend[~is_far, len(far) :] = 1, near[1]
        return np.append(far, near[0])[None], blend

    def _without(self, columns: Array, n_settings: int) -> Array:
        """The coefficients but for these columns, once it is sure that the gradients will fit."""
        size = 3 * n_settings * len(self.mean.family.outcomes or [0]) * self.mean.layout.size
        require(size, f"The effects at {n_settings:,} values", "Ask `effect` for a few, by `at`.")
        rest = self.mean.coefficients.copy()
        rest[:, columns] = 0
        return rest

    def set_to(self, reach: Reach, settings: Sequence[Setting]) -> Estimates:
        """The average mean when every row is given each setting, whatever terms hold the inputs."""
        mean, rest = self.mean, self._without(reach.columns, len(settings))
        own = np.vstack([mean.coefficients, self._doubtful])[:, reach.columns]

        def totals(table: Table, block: Block) -> tuple[Array, ...]:
            base = block.X.times(rest) if reach.moves_offset else block.predictor(rest)
            by_setting = []
            for setting in settings:
                X = reach.design(rows := changed(table, setting))
                shift = X.times(own)
                eta = add(
                    base + shift[:-1], reach.model.offset(rows) if reach.moves_offset else None
                )
                value, slopes = (counted(mean.family, block, v) for v in mean.tangent(eta))
                gradient = mean.gradient(block.X, slopes)
                gradient[:, mean.places(reach.columns)] = mean.by_columns(X, slopes)
                by_setting.append((value.sum(axis=1), gradient, shift[-1].sum()))
            return tuple(map(np.array, zip(*by_setting, strict=True)))

        values, gradients, doubtful = (total / self.count for total in self._over_tables(totals))
        return Estimates(values, gradients.__getitem__, doubtful)

    def linear_slopes(self, columns: Array) -> Estimates:
        """The average slope by each of these columns of the model matrix, all in one pass."""
        mean, k = self.mean, self.mean.layout.k
        coefficients, infinite = mean.coefficients[:, columns].T, self._infinite[columns]
        # The slopes bend along each column's coefficients, or along each predictor if that is less.
        is_few = len(columns) < k
        ways, blend = (coefficients, np.eye(len(columns))) if is_few else (np.eye(k), coefficients)

        def totals(block: Block) -> tuple[Array, Array]:
            eta = block.predictor(mean.coefficients)
            slopes = counted(mean.family, block, mean.tangent(eta).slopes[:, :k]).sum(axis=2)
            bends = (counted(mean.family, block, mean.bend(eta, way[:, None])) for way in ways)
            return slopes, np.array([mean.gradient(block.X, bend) for bend in bends])

        slopes, bends = (total / self.count for total in self._sum(totals))

        def gradients(rows: Array) -> Array:
            result = np.tensordot(blend[rows], bends, 1)
            for j, places in enumerate(mean.places(columns[rows])):
                result[np.arange(len(rows)), :, places] += slopes[:, j]
            return result

        values = np.where(infinite[:, None], np.nan, coefficients @ slopes.T)
        return Estimates(values, gradients, self._doubtful[columns])

    def slope(self, variable: Input, reach: Reach, steps: Sequence[Input]) -> Estimates:
        """The average slope by a variable, where it has a value. The `steps` stay as they are."""
        mean, k = self.mean, self.mean.layout.k
        own = mean.coefficients[:, reach.columns]
        differences = Differences(reach, variable, own, *span(self.training, variable))

        def totals(table: Table, block: Block) -> tuple[Any, ...] | None:
            if not (present := ~np.isnan(numbers(table, variable.key))).any():
                return None
            if not present.all():
                table, block = table.take(present), block.take(np.flatnonzero(present))
            eta, sums = block.predictor(mean.coefficients), []
            slopes = counted(mean.family, block, mean.tangent(eta).slopes)
            for up, down, width, rate, _ in differences(reach.pinned(table, steps)):
                gradient = mean.gradient(block.X, counted(mean.family, block, mean.bend(eta, rate)))
                direct = mean.by_columns(up, slopes / width) - mean.by_columns(down, slopes / width)
                gradient[:, mean.places(reach.columns)] += direct
                effects = (slopes[:, :k] * rate).sum(axis=1)
                sums.append((effects.sum(axis=1), gradient, np.abs(effects).sum()))
            count = counted(mean.family, block, np.ones(len(block))).sum()
            return count, *map(np.array, zip(*sums, strict=True))

        count, *sums = self._over_tables(totals)
        values, gradients, size = (total / count for total in sums)
        is_infinite = bool(self._infinite[reach.columns].any())
        is_flat = own.any() and not size[0]
        values = extrapolated(variable, values, -1.0 if is_flat else size[0], is_infinite)
        doubtful = self._doubtful[reach.columns].sum(keepdims=True)
        return Estimates(values, (2 * gradients[:1] - gradients[1:]).__getitem__, doubtful)

    def undetermined(self, estimates: Estimates) -> Array:
        """A mask of the values that would change with an aliased coefficient."""
        return self._changes_along(estimates, self.fit.estimate.basis.probe)

    def not_resampled(self, estimates: Estimates) -> Array:
        """A mask of the values that need coefficients of which a bootstrap has no draws, such as
        absorbed levels. To take those as fixed while the others vary would give a wrong error."""
        fit, lacking = self.fit, self.fit.unsupported
        direction = np.zeros(len(lacking))
        if fit.robust and fit.robust.description.startswith("bootstrap") and lacking.any():
            own = lacking * np.random.default_rng(0).uniform(1, 2, len(lacking)) / self._lengths
            users = self.rows.sum(lambda block: np.count_nonzero(block.X.times(own[None])))
            direction = own * (users > _FEW_ROWS * self.rows.shape.n_rows)
        return self._changes_along(estimates, direction)

    def _changes_along(self, estimates: Estimates, direction: Array) -> Array:
        """A mask of the values that change by more than rounding as the coefficients of the
        columns move in this direction."""
        layout, mask = self.mean.layout, np.zeros(estimates.values.shape, dtype=bool)
        if not direction.any():
            return mask
        if isinstance(shifts := estimates.gradients, ShiftGradients) and shifts.is_large:
            rounding = 1e-6 * shifts.along(1 / self._lengths, absolute=True)
            return np.asarray((np.abs(shifts.along(direction)) > rounding).any(axis=2))
        for rows in _chunks(estimates, layout.size):
            gradients = estimates.gradients(rows)[..., self.mean.places(np.arange(layout.p))]
            rounding = 1e-6 * np.abs(gradients) @ (1 / self._lengths)
            mask[rows] = (np.abs(gradients @ direction) > rounding).any(axis=2)
        return mask

    @cached_property
    def _lengths(self) -> Array:
        family = self.mean.family
        squares = (
            self.rows.sum(lambda b: b.X.squares(counted(family, b, np.ones(len(b))))) / self.count
        )
        return np.where(squares > 0, np.sqrt(squares), 1.0)

    def _sum(self, task: Callable[[Block], Any]) -> Any:
        """The sum of a task that holds the slopes of every mean by every predictor."""
        width = self.mean.width
        return self.rows.sum(
            lambda block: reduce(add, (task(block.take(rows)) for rows in pieces(block.X, width)))
        )

    def _over_tables(self, task: Callable[[Table, Block], Any]) -> Any:
        """The sum of a task that needs the rows as they were read, as well as encoded."""
        model, family, width = self.fit.model, self.fit.family, self.mean.width
        assert isinstance(model, FormulaModel)
        model = pinnable(model)

        def over(table: Table) -> Any:
            if not len(table):
                return None
            with computing():
                whole = model.block(family, table)
                size = min(whole.X.block_rows, pieces(whole.X, width)[0].stop)
                runs = [slice(start, start + size) for start in range(0, len(table), size)]
                return fold(lambda r: task(table.take(r), whole.take(r)), runs, add)

        return self.training.tables.fold(over)
