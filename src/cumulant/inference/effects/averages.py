"""Averages over the fit's rows of the mean and of its slopes, each with its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

import numpy as np

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.engine.rows import Block
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Stored
from cumulant.formula.column import Values, WholeColumn
from cumulant.inference.delta import rests_on
from cumulant.inference.effects.differences import Differences
from cumulant.inference.effects.estimates import Estimates, chunks, unsupported_marks
from cumulant.inference.effects.inputs import Input, Reach, Setting, changed, pinnable, pinned
from cumulant.inference.effects.mean import Mean, Predictors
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

# How far from the real line each link is analytic, which sets how fast interpolation converges.
_STRIP = {"logit": 3.0, "softmax": 1.5, "probit": 1.5, "cloglog": 1.0, "cauchit": 1.0}
_FEW_ROWS = 0.02  # coefficients that at most this share of the rows use hardly move an average
_FLAT = 800.0  # the predictor beyond which a tail that falls exponentially is zero


def _interpolation(shifts: Array, link: str) -> tuple[Array, Array] | None:
    """Chebyshev nodes, and the weights that interpolate each shift from them. It is None if the
    nodes would be no fewer than the shifts."""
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
    """The slope at a step of zero, by Richardson's extrapolation from those over one step and over
    two, which corrects the one-sided differences at the ends of the data.

    It is NaN if the two differ much beside `size`, the mean absolute slope of the rows.
    """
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
    """Averages over the rows of `training`, in which each observation counts once.

    With `is_link` the predictors are averaged, and not the means. With `random_sd` the means are
    also averaged over a normal random intercept of that standard deviation.
    """

    def __init__(
        self, fit: Fitted, training: Training, random_sd: float = 0.0, is_link: bool = False
    ) -> None:
        self.fit, self.training, self.rows = fit, training, training.rows
        family = Predictors(fit.family) if is_link else fit.family
        self.is_link = is_link
        self.mean = mean = replace(Mean.of(family, fit.estimate, self.rows), random_sd=random_sd)
        self.count = self.rows.sum(lambda block: mean.weights(block).sum())
        self._infinite = np.asarray(np.isinf(mean.layout.split(fit.values)[0]).any(axis=0))
        # A level that is predicted perfectly has a definite mean, and the rest keep their errors.
        self._infinite[: fit.model.shown.start] = False
        is_definite = self._infinite.any() and self.indicators[self._infinite].all()
        self._marks = unsupported_marks(fit) * ~(self._infinite & is_definite)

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
                value, slopes = (mean.weigh(block, v) for v in mean.tangent(eta + node[:, None]))
                by_node.append((value.sum(1), slopes[:, :k].sum(2), mean.gradient(block.X, slopes)))
            return tuple(map(np.array, zip(*by_node, strict=True)))

        values, slopes, shared = (total / self.count for total in self._sum(totals))
        unsupported = settings.times(self._marks[None, columns])[0]
        shared[..., places] = 0
        if blend is not None:
            values, slopes = blend @ values, np.tensordot(blend, slopes, 1)
            gradients = ShiftGradients(mean.layout, blend, shared, slopes, settings, columns)
            return Estimates(values, gradients, unsupported)

        def exact(rows: Array) -> Array:
            result, own = shared[rows], settings.take(rows).transposed_times(np.eye(len(rows)))
            result[..., places] = slopes[rows][..., None] * own[:, None, None]
            return np.asarray(result)

        return Estimates(values, exact, unsupported)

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
        """The coefficients, zeroed in these columns. It checks the memory for the gradients too."""
        size = 3 * n_settings * len(self.mean.family.outcomes or [0]) * self.mean.layout.size
        require(size, f"The effects at {n_settings:,} values", "Ask `effect` for a few, by `at`.")
        rest = self.mean.coefficients.copy()
        rest[:, columns] = 0
        return rest

    def set_to(self, reach: Reach, settings: Sequence[Setting], is_relative: bool) -> Estimates:
        """The average mean when every row is given each setting, whatever terms hold the inputs."""
        mean, rest = self.mean, self._without(reach.columns, len(settings))
        own = np.vstack([mean.coefficients, self._marks])[:, reach.columns]

        def totals(table: Table, block: Block) -> tuple[Array, ...]:
            base = block.X.times(rest) if reach.moves_offset else block.predictor(rest)
            by_setting = []
            for setting in settings:
                X = reach.design(rows := changed(table, setting))
                shift = X.times(own)
                eta = add(
                    base + shift[:-1], reach.model.offset(rows) if reach.moves_offset else None
                )
                value, slopes = (mean.weigh(block, v) for v in mean.tangent(eta))
                gradient = mean.gradient(block.X, slopes)
                gradient[:, mean.places(reach.columns)] = mean.by_columns(X, slopes)
                by_setting.append((value.sum(axis=1), gradient, shift[-1].sum()))
            return tuple(map(np.array, zip(*by_setting, strict=True)))

        values, gradients, unsupported = (total / self.count for total in self._over_tables(totals))
        return Estimates(values, gradients.__getitem__, unsupported)

    def linear_slopes(self, columns: Array) -> Estimates:
        """The average slope by each of these columns of the model matrix, all in one pass."""
        mean, k = self.mean, self.mean.layout.k
        coefficients, infinite = mean.coefficients[:, columns].T, self._infinite[columns]
        # Second derivatives are taken along each column's coefficients or, if the predictors are
        # fewer than the columns, along each predictor.
        if len(columns) < k:
            directions, blend = coefficients, np.eye(len(columns))
        else:
            directions, blend = np.eye(k), coefficients

        def totals(block: Block) -> tuple[Array, Array]:
            eta = block.predictor(mean.coefficients)
            slopes = mean.weigh(block, mean.tangent(eta).slopes[:, :k]).sum(axis=2)
            seconds = (mean.second_derivatives(eta, own[:, None]) for own in directions)
            return slopes, np.array([mean.gradient(block.X, mean.weigh(block, s)) for s in seconds])

        slopes, seconds = (total / self.count for total in self._sum(totals))

        def gradients(rows: Array) -> Array:
            result = np.tensordot(blend[rows], seconds, 1)
            for j, places in enumerate(mean.places(columns[rows])):
                result[np.arange(len(rows)), :, places] += slopes[:, j]
            return result

        values = np.where(infinite[:, None], np.nan, coefficients @ slopes.T)
        return Estimates(values, gradients, self._marks[columns])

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
            slopes = mean.weigh(block, mean.tangent(eta).slopes)
            table = pinned(reach.model.encoder, reach.atoms, steps, table)
            for up, down, width, rate, _ in differences(table):
                second = mean.weigh(block, mean.second_derivatives(eta, rate))
                gradient = mean.gradient(block.X, second)
                direct = mean.by_columns(up, slopes / width) - mean.by_columns(down, slopes / width)
                gradient[:, mean.places(reach.columns)] += direct
                effects = (slopes[:, :k] * rate).sum(axis=1)
                sums.append((effects.sum(axis=1), gradient, np.abs(effects).sum()))
            count = mean.weights(block).sum()
            return count, *map(np.array, zip(*sums, strict=True))

        count, *sums = self._over_tables(totals)
        values, gradients, size = (total / count for total in sums)
        is_infinite = bool(self._infinite[reach.columns].any())
        is_flat = own.any() and not size[0]
        values = extrapolated(variable, values, -1.0 if is_flat else size[0], is_infinite)
        unsupported = self._marks[reach.columns].sum(keepdims=True)
        return Estimates(values, (2 * gradients[:1] - gradients[1:]).__getitem__, unsupported)

    def undetermined(self, estimates: Estimates) -> Array:
        """A mask of the values that would change with an aliased coefficient."""
        return self._changes_along(estimates, self.fit.estimate.basis.probe)

    def has_errors_for_means(self) -> bool:
        """A mean, unlike a difference, rests on every coefficient. Absorbed levels may lack errors
        only if their rows hardly move it, as with a few firms that are seen once."""
        fit, lacking = self.fit, self.fit.unsupported
        if not lacking.any():
            return True
        if lacking[fit.model.shown].any():
            return False

        def totals(block: Block) -> Array:
            sizes = self._sensitivities(block)
            return np.array([sizes @ rests_on(block, fit.lacks_error, fit.predictor), sizes.sum()])

        own, whole = self.rows.sum(totals)
        return bool(own <= _FEW_ROWS * whole)

    def _sensitivities(self, block: Block) -> Array:
        """How much the total of the means moves with each row's predictor."""
        slopes = self.mean.tangent(block.predictor(self.mean.coefficients)).slopes
        return np.asarray(np.abs(self.mean.weigh(block, slopes)).sum(axis=(0, 1)))

    def not_resampled(self, estimates: Estimates) -> Array:
        """A mask of the values that need coefficients of which a bootstrap has no draws, such as
        absorbed levels, or whose variance within a cluster needs the rows that a saved model lacks.
        To take those as fixed while the others vary would give a wrong error."""
        fit, lacking = self.fit, self.fit.unsupported
        direction = np.zeros(len(lacking))
        robust = fit.robust
        is_saved = robust and robust.is_clustered and isinstance(fit.measures, Stored)
        if (is_saved or (robust and robust.is_bootstrap)) and lacking.any():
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
        for rows in chunks(estimates, layout.size):
            gradients = estimates.gradients(rows)[..., self.mean.places(np.arange(layout.p))]
            rounding = 1e-6 * np.abs(gradients) @ (1 / self._lengths)
            mask[rows] = (np.abs(gradients @ direction) > rounding).any(axis=2)
        return mask

    @cached_property
    def _lengths(self) -> Array:
        """Each column's root mean square, or 1 if that is zero."""
        mean = self.mean
        squares = self.rows.sum(lambda b: b.X.squares(mean.weights(b))) / self.count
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
