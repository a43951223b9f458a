"""Averages over the fit's rows of the mean and of its slopes, each with its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.engine.rows import Block
from cumulant.fitting.fitted import Fitted
from cumulant.formula.column import Values, WholeColumn
from cumulant.inference.effects.differences import Differences
from cumulant.inference.effects.inputs import Input, Reach, Setting, changed
from cumulant.inference.effects.mean import Mean, counted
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


class Estimates(NamedTuple):
    """(r, m) values. `gradients` gives the (rows, m, size) slopes of some rows by the parameters.

    `doubtful` is a random blend of the coefficients that each row compares and that have no
    standard error, and 0 for none.
    """

    values: Array
    gradients: Callable[[Array], Array]
    doubtful: Array

    def against(self, reference: int) -> Estimates:
        """The other rows, less this one. A difference that is only rounding is zero."""
        others = np.delete(np.arange(len(self.values)), reference)
        base = self.gradients(np.array([reference]))
        gaps = self.values[others] - self.values[reference]
        return Estimates(
            np.where(np.abs(gaps) < 1e-14 * np.abs(self.values[reference]), 0.0, gaps),
            lambda rows: self.gradients(others[rows]) - base,
            self.doubtful[others] - self.doubtful[reference],
        )


def doubtful_blend(fit: Fitted) -> Array:
    """A random number for each column with an estimate but no error, and 0 for the others."""
    lacking = (
        ~np.isnan(fit.values) & np.isnan(fit.errors) if fit.has_errors else np.isinf(fit.values)
    )
    columns = fit.estimate.layout.split(lacking)[0].any(axis=0)
    return np.asarray(columns * np.random.default_rng(0).uniform(1, 2, columns.shape))


def standard_errors(fit: Fitted, estimates: Estimates) -> Array:
    """By the delta method. NaN where the fit has no errors, or they do not hold."""
    errors, estimate = np.full(estimates.values.shape, np.nan), fit.estimate
    if not fit.has_errors:
        return errors
    (k, p), basis = estimate.layout[:2], estimate.basis
    for rows in _chunks(estimates, estimate.layout.size):
        gradients = estimates.gradients(rows).reshape(-1, estimate.layout.size).copy()
        for start in range(0, k * p, p):  # into the working basis, where the covariance is accurate
            gradients[:, start + basis.replaced] = gradients[:, start : start + p] @ basis.vectors.T
        variances = fit.variances(gradients.T)
        errors[rows] = np.sqrt(np.maximum(variances, 0)).reshape(len(rows), -1)
    errors[estimates.doubtful != 0] = np.nan
    if estimate.direction is not None:  # rows that are predicted perfectly show no spread
        errors[errors <= 1e-12 * np.abs(estimates.values)] = np.nan
    return errors


def _chunks(estimates: Estimates, size: int) -> list[Array]:
    rows, count = len(estimates.values), math.ceil(estimates.values.size * size / _CHUNK)
    return np.array_split(np.arange(rows), min(count, rows)) if rows else []


class Averages:
    """Each observation counts once, however the rows are grouped."""

    def __init__(self, fit: Fitted) -> None:
        self.fit, self.training = fit, fit.rows().training
        self.rows = self.training.rows
        self.mean = mean = Mean.of(fit.family, fit.estimate, self.rows)
        self.count = self.rows.sum(
            lambda block: counted(mean.family, block, np.ones(len(block))).sum()
        )
        self._infinite = np.asarray(np.isinf(mean.layout.split(fit.values)[0]).any(axis=0))
        # A level that is predicted perfectly has a definite mean, and the rest keep their errors.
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
        nodes, blend = self._nodes(settings.times(mean.coefficients[:, columns]))
        rest, places = self._without(columns, nodes.shape[1]), mean.places(columns)

        def totals(block: Block) -> tuple[Array, ...]:
            eta, by_node = block.predictor(rest), []
            for node in nodes.T:
                value, slopes = (
                    counted(mean.family, block, v) for v in mean.tangent(eta + node[:, None])
                )
                by_node.append((value.sum(1), slopes[:, :k].sum(2), mean.gradient(block.X, slopes)))
            return tuple(map(np.array, zip(*by_node, strict=True)))

        sums = self.rows.sum(totals)

        def at(part: int, rows: Array) -> Array:
            total = sums[part][rows] if blend is None else np.tensordot(blend[rows], sums[part], 1)
            return np.asarray(total / self.count)

        def gradients(rows: Array) -> Array:
            result, own = at(2, rows), settings.take(rows).transposed_times(np.eye(len(rows)))
            result[..., places] = at(1, rows)[..., None] * own[:, None, None]
            return result

        doubtful = settings.times(self._doubtful[None, columns])[0]
        return Estimates(at(0, np.arange(settings.n_rows)), gradients, doubtful)

    def _nodes(self, shifts: Array) -> tuple[Array, Array | None]:
        """A few shifts of the predictor, and how their averages blend into those of all shifts.

        A row's mean is a smooth function of the shift, so this is right to about ten digits, and
        spares a pass for each level of a large factor.
        """
        family, low, high = self.mean.family, shifts.min(), shifts.max()
        if len(shifts) > 1 or low == high:
            return shifts, None
        if family.mean_link and family.link_name == "log":
            return np.array([[high]]), np.exp(shifts.T - high)
        count: float = 2 if family.link_name == "identity" else math.inf
        if family.link_name in _STRIP:
            count = math.ceil(22 / math.asinh(2 * _STRIP[family.link_name] / (high - low))) + 2
        if count >= shifts.size:
            return shifts, None
        chebyshev, degree = np.polynomial.chebyshev, int(count) - 1
        points, half = chebyshev.chebpts1(int(count)), (high - low) / 2
        wanted = chebyshev.chebvander((shifts[0] - low) / half - 1, degree)
        blend = wanted @ np.linalg.inv(chebyshev.chebvander(points, degree))
        return low + half * (points[None] + 1), blend

    def _without(self, columns: Array, n_settings: int) -> Array:
        """The coefficients but for these columns, once it is sure that the gradients will fit."""
        size = 3 * n_settings * len(self.fit.family.outcomes or [0]) * self.mean.layout.size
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
                eta = base + shift[:-1] + (reach.offset(rows, X) if reach.moves_offset else 0.0)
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

        def totals(block: Block) -> tuple[Array, Array]:
            eta = block.predictor(mean.coefficients)
            bends = [
                mean.gradient(block.X, counted(mean.family, block, mean.bend(eta, j)))
                for j in range(k)
            ]
            return counted(mean.family, block, mean.tangent(eta).slopes[:, :k]).sum(
                axis=2
            ), np.array(bends)

        slopes, bends = (total / self.count for total in self.rows.sum(totals))
        coefficients, infinite = mean.coefficients[:, columns].T, self._infinite[columns]

        def gradients(rows: Array) -> Array:
            result = np.tensordot(coefficients[rows], bends, 1)
            for j, places in enumerate(mean.places(columns[rows])):
                result[np.arange(len(rows)), :, places] += slopes[:, j]
            return result

        values = np.where(infinite[:, None], np.nan, coefficients @ slopes.T)
        return Estimates(values, gradients, self._doubtful[columns])

    def slope(self, variable: Input, reach: Reach, steps: Sequence[Input]) -> Estimates:
        """The average slope by a variable, where it has a value. The `steps` stay as they are."""
        mean, k = self.mean, self.mean.layout.k
        own = mean.coefficients[:, reach.columns]
        differences = Differences(reach, variable, own, *self.span(variable))

        def totals(table: Table, block: Block) -> tuple[Any, ...] | None:
            if not (present := ~np.isnan(numbers(table, variable.key))).any():
                return None
            if not present.all():
                table, block = table.take(present), block.take(np.flatnonzero(present))
            eta, sums = block.predictor(mean.coefficients), []
            slopes = counted(mean.family, block, mean.tangent(eta).slopes)
            bends = [counted(mean.family, block, mean.bend(eta, j)) for j in range(k)]
            for up, down, width, rate, _ in differences(reach.pinned(table, steps)):
                gradient = mean.gradient(block.X, np.einsum("kmjn,kn->mjn", bends, rate))
                direct = mean.by_columns(up, slopes / width) - mean.by_columns(down, slopes / width)
                gradient[:, mean.places(reach.columns)] += direct
                effects = (slopes[:, :k] * rate).sum(axis=1)
                sums.append((effects.sum(axis=1), gradient, np.abs(effects).sum()))
            count = counted(mean.family, block, np.ones(len(block))).sum()
            return count, *map(np.array, zip(*sums, strict=True))

        count, *sums = self._over_tables(totals)
        values, gradients, size = (total / count for total in sums)
        is_infinite = self._infinite[reach.columns].any()
        is_rough = np.abs(values[0] - values[1]).max() > 1e-3 * size[0] or (
            own.any() and not size[0]
        )
        if is_rough and not is_infinite:
            warn(DataWarning(
                f"In some rows the mean jumps, or rises vertically, with {variable.name!r}, "
                "so it has no average slope. Use `effect` to compare its values."
            ))  # fmt: skip
        # Extrapolating to a step of zero mends the one-sided differences at the data's ends.
        values = (2 * values[:1] - values[1:]) * (np.nan if is_rough or is_infinite else 1.0)
        doubtful = self._doubtful[reach.columns].sum(keepdims=True)
        return Estimates(values, (2 * gradients[:1] - gradients[1:]).__getitem__, doubtful)

    def span(self, variable: Input) -> tuple[float, float]:
        """A numeric variable's least and greatest value."""
        key = variable.key
        column = WholeColumn(self.training.tables, lambda t: Values(numbers(t, key), np.empty(0)))
        return column.range()[:2]

    def undetermined(self, estimates: Estimates) -> Array:
        """A mask of the values that would change with an aliased coefficient."""
        basis, layout = self.fit.estimate.basis, self.mean.layout
        mask = np.zeros(estimates.values.shape, dtype=bool)
        for rows in _chunks(estimates, layout.size) if basis.aliased.any() else ():
            gradients = estimates.gradients(rows)[..., self.mean.places(np.arange(layout.p))]
            rounding = 1e-6 * np.abs(gradients) @ (1 / self._lengths)
            mask[rows] = (np.abs(gradients @ basis.probe) > rounding).any(axis=2)
        return mask

    @cached_property
    def _lengths(self) -> Array:
        family = self.mean.family
        squares = (
            self.rows.sum(lambda b: b.X.squares(counted(family, b, np.ones(len(b))))) / self.count
        )
        return np.where(squares > 0, np.sqrt(squares), 1.0)

    def _over_tables(self, task: Callable[[Table, Block], Any]) -> Any:
        """The sum of a task that needs the rows as they were read, as well as encoded."""
        model, family = self.fit.model, self.fit.family
        assert isinstance(model, FormulaModel)

        def over(table: Table) -> Any:
            if not len(table):
                return None
            with computing():
                whole = model.block(family, table)
                size = whole.X.block_rows
                pieces = [slice(start, start + size) for start in range(0, len(table), size)]
                return fold(lambda r: task(table.take(r), whole.take(r)), pieces, add)

        return self.training.tables.fold(over)
