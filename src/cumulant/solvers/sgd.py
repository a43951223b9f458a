"""Stochastic gradient descent.

Each block of rows makes its own sweep from the same point, and the results are averaged, so an
epoch is one sum over the rows wherever they lie. Small data is one block, and so one plain sweep.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.engine.penalties import penalty_at
from cumulant.engine.rows import Block
from cumulant.solvers.driver import require_count, require_positive
from cumulant.solvers.monitored import MonitoredSolver, Moves
from cumulant.solvers.scales import uncorrelated
from cumulant.support.types import Array


@dataclass(frozen=True, kw_only=True)
class SGD(MonitoredSolver):
    """Steps on shuffled batches of rows; an iteration is one epoch. Its tolerance is loose.

    `batch_size=1` takes single rows, and the default is the square root of the number of rows.
    `rate` is the first rate, on columns that are standardised and uncorrelated. An epoch that
    lowers the loss raises the rate by a tenth; one that does not is undone, and halves it.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 0, 3, 5]}
    >>> cm.glm("y ~ x", data, "poisson", solver=cm.SGD(batch_size=1, seed=7)).converged
    True
    """

    name = "sgd"

    tol: float = 0.1
    max_iter: int = 1000
    batch_size: int | None = None
    rate: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("seed", self.seed)
        require_positive("rate", self.rate)
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size, least=1)

    def moves(self, objective: Likelihood, point: Point) -> Moves:
        scales = uncorrelated(objective, point.x)
        n_rows = objective.rows.shape.n_rows
        batch_size = min(self.batch_size or math.isqrt(n_rows), n_rows)
        rate = self.rate or 0.5 * batch_size / (batch_size + objective.size)
        for epoch in range(self.max_iter):
            sweep = _sweep(objective, point, scales.solve, rate, batch_size, [self.seed, epoch])
            trial = objective.evaluate(point.x + objective.rows.sum(sweep))
            objective.tally.passes += 2
            if np.array_equal(trial.x, point.x):
                return
            if trial.value < point.value:
                yield trial, rate
                point, rate = trial, 1.1 * rate
            else:
                yield point, 0.0
                rate /= 2


def _sweep(
    objective: Likelihood,
    point: Point,
    steepest: Callable[[Array], Array],
    rate: float,
    batch_size: int,
    seed: list[int],
) -> Callable[[Block], Array]:
    """A block's share of an epoch's move. It is sent to the rows, so it holds no objective."""
    layout, free, penalties = objective.layout, objective.free, objective.penalties
    loss, n_rows = objective.loss or objective.family, objective.rows.shape.n_rows
    first, whole = objective.parameters(point.x), point.gradient

    def gradient(rows: Block, parameters: Array, times: float) -> Array:
        slope = rows.weigh(layout.derivatives(loss, rows, parameters).slope)
        total = times * layout.gradient(rows, slope) + penalty_at(penalties, parameters)[1]
        return np.asarray(total[free])

    def sweep(block: Block) -> Array:
        parameters, share = first.copy(), len(block) / n_rows
        # Without this, the blocks of a sorted file would each head for an optimum of their own.
        drift = gradient(block, first, 1 / share) - whole
        order = np.random.default_rng([*seed, block.first_row]).permutation(len(block))
        batches = np.array_split(order, math.ceil(len(block) / batch_size))
        for batch in batches:
            estimate = gradient(block.take(batch), parameters, len(batches) / share) - drift
            parameters[free] -= rate * steepest(estimate)
            if not math.isfinite(parameters.sum()):
                break
        return np.asarray(share * (parameters - first)[free])

    return sweep
