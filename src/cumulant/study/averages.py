"""Averages over the fit's rows of the mean and of its slopes, each with its gradient."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.engine.rows import Block
from cumulant.errors import DataError, DataWarning, warn
from cumulant.families.scalar import ScalarFamily
from cumulant.formula.column import Values, WholeColumn
from cumulant.memory import require
from cumulant.model.by_formula import FormulaModel
from cumulant.model.screening import numbers
from cumulant.parts import add
from cumulant.study.inputs import Input, Reach, Setting, changed
from cumulant.study.mean import Mean, counted
from cumulant.threads import computing, fold
from cumulant.types import Array

if TYPE_CHECKING:
    from cumulant.fit import Fit

_CHUNK = 2**21  # the most numbers in gradients that are formed at once
_NUDGE = 1e-5
# How far from the real line each link is analytic, which sets how fast interpolation converges.
_STRIP = {"logit": 3.0, "softmax": 1.5, "probit": 1.5, "cloglog": 1.0, "cauchit": 1.0}


class Estimates(NamedTuple):
    """(r, m) values. `gradients` gives the (rows, m, size) slopes of some rows by the parameters.

    `infinite` is a random blend of the infinite coefficients that each row uses, and 0 for none.
    """

    values: Array
    gradients: Callable[[Array], Array]
    infinite: Array

    def against(self, reference: int) -> Estimates:
        """The other rows, less this one."""
        others = np.delete(np.arange(len(self.values)), reference)
        base = self.gradients(np.array([reference]))
        return Estimates(
            self.values[others] - self.values[reference],
            lambda rows: self.gradients(others[rows]) - base,
            self.infinite[others] - self.infinite[reference],
        )


def infinite_blend(fit: Fit) -> Array:
    """A random number for each column that has an infinite coefficient, and 0 for the others."""
    infinite = np.isinf(fit._estimate.layout.split(fit._values)[0]).any(axis=0)
    return np.asarray(infinite * np.random.default_rng(0).uniform(1, 2, infinite.shape))


def standard_errors(fit: Fit, estimates: Estimates) -> Array:
    """By the delta method. NaN where the fit has no errors, or a coefficient is infinite."""
    errors, found = np.full(estimates.values.shape, np.nan), fit._estimate
    if not fit._has_errors:
        return errors
    (k, p), basis = found.layout[:2], found.basis
    for rows in _chunks(estimates, found.layout.size):
        gradients = estimates.gradients(rows).reshape(-1, found.layout.size).copy()
        for start in range(0, k * p, p):  # into the working basis, where the covariance is accurate
            gradients[:, start + basis.replaced] = gradients[:, start : start + p] @ basis.vectors.T
        variances = (gradients.T * (fit._covariance @ gradients.T)).sum(axis=0)
        errors[rows] = np.sqrt(np.maximum(variances, 0)).reshape(len(rows), -1)
    errors[estimates.infinite != 0] = np.nan
    return errors


def _chunks(estimates: Estimates, size: int) -> list[Array]:
    rows, count = len(estimates.values), math.ceil(estimates.values.size * size / _CHUNK)
    return np.array_split(np.arange(rows), min(count, rows)) if rows else []


class Averages:
    """Each observation counts once, so frequencies and trials count and variance weights do not."""

    def __init__(self, fit: Fit) -> None:
        self.fit, self.training = fit, fit._rows().training
        self.rows = self.training.rows
        self.mean = Mean.of(fit._family, fit._estimate, self.rows)
        self.count = self.rows.sum(lambda block: counted(block, np.ones(len(block))).sum())
        self._infinite = infinite_blend(fit)

    def shifted(self, columns: Array, settings: Design) -> Estimates:
        """The average mean when every row has these columns set to each row of `settings`."""
        mean, k = self.mean, self.mean.layout.k
        nodes, blend = self._nodes(settings.times(mean.coefficients[:, columns]))
        rest, places = self._without(columns, nodes.shape[1]), mean.places(columns)

        def totals(block: Block) -> tuple[Array, ...]:
            eta, found = block.predictor(rest), []
            for node in nodes.T:
                value, slopes = (counted(block, v) for v in mean.tangent(eta + node[:, None]))
                found.append((value.sum(1), slopes[:, :k].sum(2), mean.gradient(block.X, slopes)))
            return tuple(map(np.array, zip(*found, strict=True)))

        sums = self.rows.sum(totals)

        def at(part: int, rows: Array) -> Array:
            total = sums[part][rows] if blend is None else np.tensordot(blend[rows], sums[part], 1)
            return np.asarray(total / self.count)

        def gradients(rows: Array) -> Array:
            result, own = at(2, rows), settings.take(rows).transposed_times(np.eye(len(rows)))
            result[..., places] = at(1, rows)[..., None] * own[:, None, None]
            return result

        infinite = settings.times(self._infinite[None, columns])[0]
        return Estimates(at(0, np.arange(settings.n_rows)), gradients, infinite)

    def _nodes(self, shifts: Array) -> tuple[Array, Array | None]:
        """A few shifts of the predictor, and how their averages blend into those of all shifts.

        A row's mean is a smooth function of the shift, so this is right to about ten digits, and
        spares a pass for each level of a large factor.
        """
        family, low, high = self.mean.family, shifts.min(), shifts.max()
        if len(shifts) > 1 or low == high:
            return shifts, None
        if isinstance(family, ScalarFamily) and family.link_name == "log":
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
        size = 3 * n_settings * len(self.fit._family.outcomes or [0]) * self.mean.layout.size
        require(size, f"The effects at {n_settings:,} values", "Ask `effect` for a few, by `at`.")
        rest = self.mean.coefficients.copy()
        rest[:, columns] = 0
        return rest

    def set_to(self, reach: Reach, settings: Sequence[Setting]) -> Estimates:
        """The average mean when every row is given each setting, whatever terms hold the inputs."""
        mean, rest = self.mean, self._without(reach.columns, len(settings))
        own = np.vstack([mean.coefficients, self._infinite])[:, reach.columns]

        def totals(table: Table, block: Block) -> tuple[Array, ...]:
            base, found = block.X.times(rest) if reach.moves_offset else block.predictor(rest), []
            for setting in settings:
                X = reach.design(rows := changed(table, setting))
                shift = X.times(own)
                eta = base + shift[:-1] + (reach.offset(rows, X) if reach.moves_offset else 0.0)
                value, slopes = (counted(block, v) for v in mean.tangent(eta))
                gradient = mean.gradient(block.X, slopes)
                gradient[:, mean.places(reach.columns)] = mean.by_columns(X, slopes)
                found.append((value.sum(axis=1), gradient, shift[-1].sum()))
            return tuple(map(np.array, zip(*found, strict=True)))

        values, gradients, infinite = (total / self.count for total in self._over_tables(totals))
        return Estimates(values, gradients.__getitem__, infinite)

    def linear_slopes(self, columns: Array) -> Estimates:
        """The average slope by each of these columns of the model matrix, all in one pass."""
        mean, k = self.mean, self.mean.layout.k

        def totals(block: Block) -> tuple[Array, Array]:
            eta = block.predictor(mean.coefficients)
            bends = [mean.gradient(block.X, counted(block, mean.bend(eta, j))) for j in range(k)]
            return counted(block, mean.tangent(eta).slopes[:, :k]).sum(axis=2), np.array(bends)

        slopes, bends = (total / self.count for total in self.rows.sum(totals))
        coefficients, infinite = mean.coefficients[:, columns].T, self._infinite[columns]

        def gradients(rows: Array) -> Array:
            result = np.tensordot(coefficients[rows], bends, 1)
            for j, places in enumerate(mean.places(columns[rows])):
                result[np.arange(len(rows)), :, places] += slopes[:, j]
            return result

        values = np.where(infinite[:, None] != 0, np.nan, coefficients @ slopes.T)
        return Estimates(values, gradients, infinite)

    def slope(self, variable: Input, reach: Reach) -> Estimates:
        """The average slope by a variable, through any terms. They are differenced row by row."""
        mean, k, (low, high) = self.mean, self.mean.layout.k, self.span(variable)
        own, scale = mean.coefficients[:, reach.columns], (high - low) / 10

        def totals(table: Table, block: Block) -> tuple[Array, ...]:
            table, eta = reach.with_factors_pinned(table), block.predictor(mean.coefficients)
            x, found = numbers(table, variable.key), []
            slopes = counted(block, mean.tangent(eta).slopes)
            bends = [counted(block, mean.bend(eta, j)) for j in range(k)]
            # Small beside x for log(x), and inside the data for sqrt(x) and splines.
            nudge = _NUDGE * np.clip(np.abs(x), 1e-3 * scale, scale)
            for step in (nudge, 2 * nudge):
                ends = [
                    changed(table, [(variable, np.clip(x + s, low, high))]) for s in (step, -step)
                ]
                width = numbers(ends[0], variable.key) - numbers(ends[1], variable.key)
                up, down = map(reach.design, ends)
                rise = up.times(own) - down.times(own)
                if reach.moves_offset:
                    rise += reach.offset(ends[0], up) - reach.offset(ends[1], down)
                rate, by_width = rise / width, slopes / width
                gradient = mean.gradient(block.X, np.einsum("kmjn,kn->mjn", bends, rate))
                direct = mean.by_columns(up, by_width) - mean.by_columns(down, by_width)
                gradient[:, mean.places(reach.columns)] += direct
                effects = (slopes[:, :k] * rate).sum(axis=1)
                found.append((effects.sum(axis=1), gradient, np.abs(effects).sum()))
            return tuple(map(np.array, zip(*found, strict=True)))

        values, gradients, size = (total / self.count for total in self._over_tables(totals))
        infinite = self._infinite[reach.columns].sum(keepdims=True)
        if is_rough := not infinite[0] and np.abs(values[0] - values[1]).max() > 1e-3 * size[0]:
            warn(DataWarning(
                f"In some rows the mean jumps, or rises vertically, with {variable.name!r}, so it "
                "has no average slope. Use `effect` to compare its values."
            ))  # fmt: skip
        # Extrapolating to a step of zero mends the one-sided differences at the data's ends.
        values = (2 * values[:1] - values[1:]) * (np.nan if is_rough or infinite[0] else 1.0)
        return Estimates(values, (2 * gradients[:1] - gradients[1:]).__getitem__, infinite)

    def span(self, variable: Input) -> tuple[float, float]:
        """A numeric variable's least and greatest value."""
        key = variable.key
        column = WholeColumn(self.training.tables, lambda t: Values(numbers(t, key), np.empty(0)))
        return column.range()[:2]

    def undetermined(self, estimates: Estimates) -> Array:
        """A mask of the values that would change with an aliased coefficient."""
        basis, layout = self.fit._estimate.basis, self.mean.layout
        mask = np.zeros(estimates.values.shape, dtype=bool)
        for rows in _chunks(estimates, layout.size) if basis.aliased.any() else ():
            gradients = estimates.gradients(rows)[..., self.mean.places(np.arange(layout.p))]
            rounding = 1e-6 * np.abs(gradients) @ (1 / self._lengths)
            mask[rows] = (np.abs(gradients @ basis.probe) > rounding).any(axis=2)
        return mask

    @cached_property
    def _lengths(self) -> Array:
        squares = self.rows.sum(lambda b: b.X.squares(counted(b, np.ones(len(b))))) / self.count
        return np.where(squares > 0, np.sqrt(squares), 1.0)

    def _over_tables(self, task: Callable[[Table, Block], Any]) -> Any:
        """The sum of a task that needs the rows as they were read, as well as encoded."""
        model, family, coefficients = self.fit._model, self.fit._family, self.mean.coefficients
        assert isinstance(model, FormulaModel)

        def checksum(block: Block) -> Array:
            return np.asarray(np.abs(block.weigh(block.predictor(coefficients))).sum())

        def over(table: Table) -> Any:
            if not len(table):
                return None
            with computing():
                whole = model.block(family, table)
                size = whole.X.block_rows
                pieces = [slice(start, start + size) for start in range(0, len(table), size)]
                sums = fold(lambda r: task(table.take(r), whole.take(r)), pieces, add)
                return sums, checksum(whole)

        sums, check = self.training.tables.fold(over)
        if not math.isclose(check, self.rows.sum(checksum), rel_tol=1e-9):
            raise DataError(
                "The data has changed since the fit, so its effects cannot be computed. Fit again, "
                "or give a copy of data that you mean to change."
            )
        return sums
