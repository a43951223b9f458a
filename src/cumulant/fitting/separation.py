"""Proving separation: a direction along which no row's loss rises and some fall for ever.

In the family's terms, no margin may shrink along it, and only margins that escape may grow. The
solver's iterates say which margins to try, and usually give the direction too. Where they do not,
a linear programme finds it. Either way it is checked on every row before it is believed.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space

from cumulant.engine.basis import units
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Block
from cumulant.families.base import NO_DRIFT
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.driver import Solution
from cumulant.support.memory import require
from cumulant.support.types import Array

# Under separation a Newton step moves a margin by about 1, and never by much less than 0.03.
_MOVING = 1e-3
_FAR, _VERY_FAR = 2.0, 15.0
_FEW_DIRECTIONS = 10
_ROWS_A_ROUND, _ROUNDS = 400, 100

Choice = Callable[[Block], Array]


class Separation(NamedTuple):
    """Vectors over the free parameters."""

    direction: Array
    undetermined: Array  # a null vector of the other rows, non-zero wherever any is
    held: Array  # fixing these leaves the rest determined
    least_margin: float
    n_rows: float


def is_moving(objective: Likelihood, solution: Solution) -> bool:
    """Whether the next step would still carry an escaping margin far. Mostly this costs no pass."""
    correction, gram = solution.last.correction, objective.gram
    if gram is not None:
        coefficients, auxiliary = objective.layout.split(_padded(objective, correction))
        moved = (coefficients.T * (gram @ coefficients.T)).sum() / objective.totals.least_weight
        # A step that gained two digits shows that the curvature is fresh, so less margin will do.
        before, last = [0.0, *(row.distance for row in solution.trace[-2:])][-2:]
        if moved + auxiliary @ auxiliary < (_MOVING * (10 if last < before / 100 else 0.5)) ** 2:
            return False
    margins = _Margins(objective)
    return bool(objective.rows.sum(lambda b: margins.moving(b, solution.x, correction).sum()))


def find_separation(
    objective: Likelihood, solution: Solution, is_held_back: bool = False
) -> Separation | None:
    """If the solver `is_held_back` by constraints, only the way that it is going is tried."""
    x, correction = solution.x, solution.last.correction
    margins = _Margins(_forsaking(objective, x))

    def suspected(block: Block, least: float = _FAR) -> Array:
        far = margins.escaping(block) & (margins.at(block, x) > least)
        return far | margins.moving(block, x, correction)

    def evident(block: Block) -> Array:
        return suspected(block, _VERY_FAR)

    def guessed(factor: Cholesky, choice: Choice) -> Separation | None:
        guesses = () if factor.is_definite else (-correction, x)
        proofs = (margins.prove(factor, factor.complete(guess), choice) for guess in guesses)
        return next(filter(None, proofs), None)

    if is_held_back:
        moving = partial(margins.moving, x=x, correction=correction)
        return guessed(margins.fixed_by_others(moving), moving)
    for choice in suspected, margins.escaping:
        factor = margins.fixed_by_others(choice)
        if factor.is_definite:
            continue
        if proof := guessed(factor, choice):
            return proof
        # With many directions the programme is dear, and the solver has mostly shown which count.
        is_dear = choice is suspected and factor.dependent.sum() > _FEW_DIRECTIONS
        if is_dear and (proof := guessed(margins.fixed_by_others(evident), evident)):
            return proof
        if (direction := margins.programme(factor, choice)) is not None:
            growing = margins.growing(direction)
            if proof := margins.prove(margins.fixed_by_others(growing), direction, growing):
                return proof
    return None


def _forsaking(objective: Likelihood, x: Array) -> Likelihood:
    """With zero for each Gaussian response whose mean has vanished beside it.

    Under a log link, negative responses can drag their positive neighbours' means to zero too.
    """
    family = objective.family
    if not (family.mean_link and family.means[0] < 0) or family.is_quadratic:
        return objective
    coefficients, _ = objective.layout.split(objective.parameters(x))

    def forsaken(block: Block) -> Block:
        mean = family.mean(block.predictor(coefficients))[0]
        return replace(block, y=np.where(np.abs(mean) < 1e-6 * block.y, 0.0, block.y))

    return replace(objective, rows=objective.rows.viewed(forsaken))


def _padded(objective: Likelihood, change: Array) -> Array:
    parameters = np.zeros(objective.layout.size)
    parameters[objective.free] = change
    return parameters


class _Margins:
    """The family's margins as functions of the free parameters. It travels to the rows."""

    def __init__(self, objective: Likelihood) -> None:
        assert objective.gram is not None
        self.rows, self.family, self.layout = objective.rows, objective.family, objective.layout
        self.free, self.held_values = objective.free, objective.held_values
        self.is_penalised = objective.penalty_diagonal > 0
        lengths = np.sqrt(objective.gram.diag() / objective.totals.total_weight)
        self.lengths = self.layout.spread(lengths, 1.0)[self.free]

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "rows": None}

    def along(self, block: Block, change: Array) -> Array:
        parameters = np.zeros(self.layout.size)
        parameters[self.free] = change
        moves = self.layout.predictors(replace(block, offset=None), parameters)
        margins = self.family.margins(block.y, *moves)
        return margins if block.idle is None else np.where(block.idle, 0.0, margins)

    def at(self, block: Block, x: Array) -> Array:
        parameters = self.held_values.copy()
        parameters[self.free] = x
        return self.family.margins(block.y, *self.layout.predictors(block, parameters))

    def escaping(self, block: Block) -> Array:
        escapes = self.family.escapes(block.y)
        if escapes is None:
            return np.zeros((self.layout.n_predictors, len(block)), dtype=bool)
        return escapes if block.idle is None else escapes & ~block.idle

    def moving(self, block: Block, x: Array, correction: Array) -> Array:
        enough = _MOVING * np.maximum(1, np.abs(self.at(block, x)) / 1000)
        return self.escaping(block) & (self.along(block, -correction) > enough)

    def growing(self, direction: Array) -> Choice:
        return lambda block: self.escaping(block) & (self.along(block, direction) > NO_DRIFT)

    def scaled(self, direction: Array) -> Array:
        """So that it moves a typical predictor by about 1, with its rounding noise set to zero."""
        sizes = np.abs(direction) * self.lengths
        return np.asarray(
            np.where(sizes > 1e-11 * sizes.max(), direction, 0.0) / (sizes.max() or 1)
        )

    def fixed_by_others(self, choice: Choice) -> Cholesky:
        """A factor whose null vectors leave every margin that is not chosen as it is."""
        k, size = self.layout.k, self.layout.n_predictors

        def gram(block: Block) -> Symmetric:
            others = block.count(np.where(choice(block), 0, 1)) > 0
            slopes = [
                others
                * self.family.margins(block.y, np.outer(unit[:k], np.ones(len(block))), unit[k:])
                for unit in np.eye(size)
            ]
            pairs = ((i, j) for i in range(size) for j in range(i + 1))
            return self.layout.hessian(
                block, {(i, j): (slopes[i] * slopes[j]).sum(axis=0) for i, j in pairs}
            )

        total = self.rows.sum(gram, load="bulky")
        if self.is_penalised.any():  # no direction may move what a penalty holds
            total = total.plus_diagonal(self.is_penalised * (total.diag() + 1))
        return Cholesky(total.select(self.free), 1e-10)

    def prove(self, factor: Cholesky, direction: Array, choice: Choice) -> Separation | None:
        """Check that the direction grows each chosen margin that can change, and moves no other."""
        direction = self.scaled(direction)
        mixture = np.random.default_rng(0).uniform(1, 2, len(direction)) / self.lengths
        undetermined = self.scaled(factor.complete(mixture))

        def check(block: Block) -> tuple[float, float, list[float]]:
            margins = self.along(block, direction)
            grows = choice(block) & (np.abs(self.along(block, undetermined)) > NO_DRIFT)
            wrong = np.where(grows, margins <= NO_DRIFT, np.abs(margins) > NO_DRIFT)
            least = margins.min(initial=np.inf, where=grows)
            return wrong.sum(), block.count(np.asarray(grows.any(axis=0))).sum(), [least]

        wrong, n_rows, least = self.rows.sum(check)
        if wrong or not n_rows:
            return None
        return Separation(direction, undetermined, factor.dependent, min(least), float(n_rows))

    def programme(self, factor: Cholesky, choice: Choice) -> Array | None:
        """The direction that grows the most margins, from the few rows that constrain it."""
        size = len(self.lengths) * int(factor.dependent.sum())
        require(5 * size, "The search for separation", "Merge or leave out rare levels.")
        null = np.transpose([factor.complete(unit) for unit in units(factor.dependent).T])
        null = np.linalg.qr(null * self.lengths[:, None])[0] / self.lengths[:, None]
        active, z = np.empty((0, null.shape[1])), np.zeros(null.shape[1])
        for _ in range(_ROUNDS):
            added = self.rows.sum(
                _Unmet(self, choice, null, z), lambda a, b: _worst(np.vstack([a, b]))
            )
            if not len(added):
                return self.scaled(null @ z) if z.any() else None
            active = np.vstack([active, added[:, 1:]])
            z, stuck = _widest(active)
            if stuck.any():  # these margins cannot grow, so every direction must leave them be
                smaller = null_space(active[stuck], rcond=1e-9)
                null, active, z = null @ smaller, active[~stuck] @ smaller, z @ smaller
                if not null.shape[1]:
                    return None
            z /= np.linalg.norm(z) or 1
        return None


@dataclass(frozen=True)
class _Unmet:
    """A block's chosen margins that could grow but do not at z: a row each, led by its growth."""

    margins: _Margins
    choice: Choice
    null: Array
    z: Array

    def __call__(self, block: Block) -> Array:
        chosen = self.choice(block)
        rows = np.stack([self.margins.along(block, v)[chosen] for v in self.null.T], axis=1)
        sizes = np.linalg.norm(rows, axis=1)
        rows = rows[sizes > NO_DRIFT] / sizes[sizes > NO_DRIFT, None]
        growth = rows @ self.z
        return _worst(np.column_stack([growth, rows])[growth <= 1e-11])


def _worst(rows: Array) -> Array:
    return np.unique(rows.round(14), axis=0)[:_ROWS_A_ROUND]


def _widest(rows: Array) -> tuple[Array, Array]:
    """The z with rows @ z >= 0 that makes the most of them positive, and a mask of the others."""
    from scipy import optimize, sparse

    m, s = rows.shape
    result = optimize.linprog(
        np.append(np.zeros(s), -np.ones(m)),
        A_ub=sparse.hstack([-rows, sparse.eye_array(m)]),
        b_ub=np.zeros(m),
        bounds=[(None, None)] * s + [(0, 1)] * m,
    )
    if not result.success:
        return np.zeros(s), np.ones(m, dtype=bool)
    return result.x[:s], result.x[s:] < 0.5
