"""The evidence a level at a time, for many rows and one random term by maximum likelihood.

The levels are then independent. Their rows are sorted into runs that fit the cache, and each run
finds its own modes and scores. With so many levels, the scores' outer product is a close curvature
(Berndt, Hall, Hall and Hausman, 1974).
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.families.elementary import with_compiled
from cumulant.fitting.marginal.components import SumsOfSquares
from cumulant.fitting.marginal.objective import Laplace, Marginal, RowTerms
from cumulant.model.grouping import order_by_group
from cumulant.support.partitions import InMemory
from cumulant.support.threads import fold
from cumulant.support.types import Array

_LEAST_LEVELS = 50  # for each parameter
_MOST_COLUMNS = 40
_RUN = 50_000  # rows
_TOLERANCE, _MOST_STEPS = 1e-13, 200  # of a run's decrement


class _Run(NamedTuple):
    """The rows of some consecutive levels, each of which begins at its entry of `starts`."""

    levels: slice
    starts: Array
    X: Array  # (p, n), of the outer coefficients
    Z: Array  # (q, n)
    y: Array
    weights: Array
    offset: Array


class _Sums(NamedTuple):
    loss: float
    log_determinant: float
    u: Array  # (L, q)
    totals: Array  # over the levels, of the scores and the matrices that `kernels.scores` gives
    products: Array  # the sum of their outer products


@dataclass
class Levelwise(Marginal):
    keeps_rows = True
    runs: list[_Run] = field(default_factory=list)

    @classmethod
    def of(cls, marginal: Marginal) -> Levelwise | None:
        """None, unless the model and the data are of this kind."""
        likelihood, components = marginal.likelihood, marginal.components
        family = marginal.likelihood.family
        parts, outer, p = likelihood.rows.parts, marginal.outer, likelihood.layout.p
        if (
            len(components.masks) != 1
            or not components.random_terms
            or not isinstance(parts, InMemory)
        ):
            return None
        own = components.random_terms[0].columns
        is_small = own.shape[1] < _LEAST_LEVELS * marginal.own.stop or outer.sum() > _MOST_COLUMNS
        is_concave = family.is_concave or family.is_concave_given_auxiliary
        is_sound = is_concave and likelihood.is_unbounded
        is_plain = (
            marginal.integrated.sum() == own.size
            and isinstance(marginal.dispersion, float)
            and not likelihood.rows.shape.widths
        )
        if is_small or not (is_sound and is_plain and outer.any() and parts.parts[0].X.is_compiled):
            return None
        keep = outer[:p] | (np.arange(p) < likelihood.layout.intercept)
        held = np.where(likelihood.free, 0.0, likelihood.held_values)[None, :p]

        def columns(block: Block) -> tuple[Array, ...]:
            (codes, *_), Z = block.X.random_slots()
            X = block.X.select(keep).times(np.eye(keep.sum())[outer[:p][keep]])
            return (
                codes.astype(np.intp) - own[0, 0],
                X,
                Z,
                block.y,
                block.weigh(np.ones(len(block))),
                block.predictor(held)[0] if held.any() or block.offset is not None else 0 * Z[0],
            )

        levels, *arrays = (
            np.concatenate(each, axis=-1)
            for each in zip(*likelihood.rows.gather(columns), strict=True)
        )
        order = order_by_group(levels, own.shape[1])
        starts = np.append(0, np.bincount(levels, minlength=own.shape[1]).cumsum())
        ends = np.searchsorted(
            starts, np.linspace(0, len(levels), 2 * math.ceil(len(levels) / _RUN / 2) + 1)
        )

        def run(limits: tuple[int, int]) -> list[_Run]:
            first, last = limits
            taken = (each.take(order[starts[first] : starts[last]], axis=-1) for each in arrays)
            return [_Run(slice(first, last), starts[first : last + 1] - starts[first], *taken)]

        runs = fold(run, list(pairwise(np.unique([*ends, own.shape[1]]))), list.__add__)
        return marginal.recast(cls, runs=runs)

    def at(self, x: Array, near: Laplace | None = None) -> Laplace | None:
        if self.last is not None and np.array_equal(self.last.x, x):
            return self.last
        (theta,), before = self.components.thetas(x[self.own]), near or self.last
        (root,), term = self.components.roots([theta]), self.components.random_terms[0]
        parameters = self.start.copy()
        parameters[self.outer], u = x[: self.own.start], np.zeros(term.columns.shape[::-1])
        if isinstance(before, _LevelwiseLaplace):
            ratio = np.linalg.solve(theta, before.thetas[0])
            u = before.u @ ratio.T / max(1, np.abs(ratio).max() / 1.5) ** 2
        p, phi = self.likelihood.layout.p, self.dispersion_at(x, 0.0, 0)
        family = self.likelihood.family.at(parameters[p:])
        coefficients = parameters[:p][self.outer[:p]]

        def of_run(run: _Run) -> list[_Sums | None]:
            return [
                with_compiled(_sums, run, family, coefficients, root, u[run.levels].copy(), phi)
            ]

        self.likelihood.tally.passes += 1
        if None in (parts := fold(of_run, self.runs, list.__add__)):
            return None
        loss, log_determinant, us, *rest = zip(*parts, strict=True)
        sums = _Sums(
            sum(loss), sum(log_determinant), np.concatenate(us), *map(partial(np.sum, axis=0), rest)
        )
        self.last = _LevelwiseLaplace(self, x, theta, sums, parameters)
        return self.last

    def whole(self, laplace: Laplace) -> Laplace:
        assert isinstance(laplace, _LevelwiseLaplace)
        start = laplace.parameters.copy()
        start[self.components.random_terms[0].columns] = laplace.u.T
        whole = self.recast(Marginal, start=start, last=None).at(laplace.x)
        assert whole is not None
        return whole


class _LevelwiseLaplace(Laplace):
    """All that the search asks of a `Laplace`, and no more."""

    def __init__(
        self, marginal: Levelwise, x: Array, theta: Array, sums: _Sums, parameters: Array
    ) -> None:
        (term,), p = marginal.components.random_terms, marginal.likelihood.layout.p
        self.marginal, self.x = marginal, x
        self.thetas, self.u = [theta], sums.u
        self.parameters = parameters  # of which the random effects are in u
        self.dispersion = marginal.dispersion_at(x, 0.0, 0)
        penalised_loss = sums.loss + np.vdot(sums.u, sums.u) / 2
        self.value = penalised_loss / self.dispersion + sums.log_determinant / 2
        self.rows = RowTerms(np.empty(0), np.empty(0))
        q, size = len(theta), len(sums.totals)
        own, (expected, observed) = size - 2 * q * q, sums.totals[-2 * q * q :].reshape(2, q, q)
        self.sums_of_squares = [SumsOfSquares(theta, term.free, expected, observed)]
        by_theta = np.kron(np.linalg.inv(theta), np.eye(q))[:, term.free.ravel()]
        is_outer = np.append(np.ones(marginal.outer[:p].sum(), dtype=bool), marginal.outer[p:])
        each = np.eye(size)
        directions = each[:, own : own + q * q] - each[:, own + q * q :]
        scoring = np.hstack([each[:, :own][:, is_outer], directions @ by_theta])
        self.gradient = sums.totals @ scoring
        self.information = scoring.T @ sums.products @ scoring
        self.information -= np.outer(self.gradient, self.gradient) / len(sums.u)
        self.information[marginal.own, marginal.own] += self.sums_of_squares[0].curvature()


def _sums(
    run: _Run, family: Family, coefficients: Array, root: Array, u: Array, phi: float
) -> _Sums | None:
    """Newton's method for each level's effects, which halves any step that raises its loss."""
    from cumulant.fitting.marginal import kernels

    A, base = np.dot(root.T, run.Z), np.dot(coefficients, run.X) + run.offset
    eta = np.empty((1, len(run.y)))
    (count, q), rows = u.shape, (run.starts, A, run.weights)
    steps, inverses = np.zeros((count, q)), np.empty((count, q, q))
    sizes, totals = np.full(count, np.inf), np.empty(3)
    for _ in range(_MOST_STEPS):
        kernels.predictor(q)(run.starts, A, base, u, eta[0])
        loss, slope, entries = family.derivatives(run.y, eta, "observed")
        kernels.newton(q)(*rows, loss, slope[0], entries[0, 0], u, steps, inverses, sizes, totals)
        if totals[2] <= _TOLERANCE * phi:
            break
    else:
        return None
    others = [entries.get((i, 0), 0 * loss) for i in range(1, len(slope))]
    across = np.array([entries[0, 0], *others]) if others else entries[0, 0][None]
    third = family.third(run.y, eta, np.broadcast_to(np.square(root).sum(), len(loss)))
    scores = np.empty((count, len(coefficients) + len(slope) - 1 + 2 * q * q))
    kernels.scores(q)(*rows, run.X, slope, across, third, u, inverses, phi, scores)
    sums = np.ones(count) @ scores, scores.T @ scores
    return _Sums(totals[0] - np.vdot(u, u) / 2, totals[1], u, *sums)
