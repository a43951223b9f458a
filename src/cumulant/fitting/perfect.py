"""The levels of large factors that predict their rows perfectly, such as a firm with no events.

Newton's method would walk each of them towards infinity, a step at a time. They can be seen at once
instead, in rounds, since setting some rows aside can leave another level with one kind of response
(Correia, Guimaraes and Zylkin, 2021). Any other separation is then sought among the rest.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from cumulant.engine.likelihood import First, Likelihood
from cumulant.engine.rows import Block
from cumulant.families.base import Family
from cumulant.fitting.tilt import Tilt
from cumulant.linalg.cholesky import ROUGH, Cholesky
from cumulant.support.types import Array

_MOST_ROUNDS = 16


@dataclass(frozen=True)
class Perfect:
    """Vectors over all the parameters. `rest` is the objective without the rows concerned."""

    direction: Array  # moves each such row's predictor by 1 or more, and no other row's
    undetermined: Array
    n_rows: float
    rest: Likelihood

    def lag(self, whole: Likelihood, change: Array) -> float:
        """The least multiple of `direction` to add to this change in the parameters, so that no
        perfectly predicted row moves away from its limit."""
        both = np.stack([self.direction, change])[:, : whole.layout.p]

        def most(block: Block) -> float:
            own, other = block.X.times(both)
            return float(np.max(-other / own, initial=0, where=own != 0))

        return whole.rows.sum(most, max)


def find_perfect(objective: Likelihood) -> Perfect | None:
    """None if there are no such levels. Nor are they sought in a model with an intercept and only
    one large factor, where the solver finds them cheaply."""
    rows, layout, gram = objective.rows, objective.layout, objective.gram
    if (
        gram is None
        or layout.k > 1
        or rows.shape.n_large <= layout.intercept
        or objective.family.may_recede
    ):
        return None
    direction, is_level = np.zeros(layout.p), objective.penalty_diagonal[: layout.p] == 0
    is_level[gram.retained] = False
    for _ in range(_MOST_ROUNDS):
        sums = rows.sum(partial(_blocking, objective.family, direction), load="light")
        if sums is None:
            return None
        signs = is_level * (1.0 * (sums[0] == 0) - (sums[1] == 0))
        if signs.any() and not direction.any():
            is_level &= rows.sum(_gaps_from_indicators) == 0
            signs *= is_level
        if not signs.any():
            break
        direction = (rows.shape.n_large + 1) * direction + signs  # earlier rounds prevail
    if not direction.any():
        return None
    rest = rows.reweighted(lambda block: 1.0 * (block.X.times(direction[None])[0] == 0))
    if not (kept := rest.sum(lambda block: block.count(np.ones(len(block))).sum())):
        return None
    tilt = Tilt.of(objective.family, objective.totals)
    own, pull, weight = rest.sum(tilt.sums, load="bulky") if tilt else (rest.gram(), None, 0)
    live, size = objective.free[: layout.p], layout.size - layout.p
    factor = Cholesky(own.select(live), 1e-10, accuracy=ROUGH)
    held, undetermined = np.zeros((2, layout.p))
    lengths = np.sqrt(gram.diag()[live])
    null = factor.complete(np.random.default_rng(0).uniform(1, 2, live.sum()) / lengths)
    held[live] = factor.dependent
    undetermined[live] = np.where(np.abs(null) * lengths > 1e-8, null, 0)
    is_held = np.pad(held > 0, (0, size)) & (objective.penalty_diagonal == 0)
    remainder = replace(
        objective,
        rows=rest,
        gram=own,
        first=None
        if pull is None
        else First(factor, live, pull, weight / objective.totals.total_weight),
    ).holding(is_held, objective.held_values)
    undetermined = np.abs(undetermined) + np.abs(direction)
    direction, undetermined = np.pad([direction, undetermined], [(0, 0), (0, size)])
    return Perfect(direction, undetermined, objective.totals.nobs - kept, remainder)


def _blocking(family: Family, direction: Array, block: Block) -> Array | None:
    """For each column, its sum over the rows whose loss would rise if their predictor went to
    infinity, and the same for minus infinity. Rows that `direction` has set aside do not count."""
    if (escapes := family.escapes(block.y)) is None:
        return None
    slopes = family.margins(block.y, np.ones((1, len(block))), np.zeros(family.n_auxiliary))
    weights = block.weigh(np.ones(len(block)))
    if direction.any():
        weights = weights * (block.X.times(direction[None])[0] == 0)
    stays = [((slopes != 0) & ~(escapes & (side * slopes > 0))).any(axis=0) for side in (1, -1)]
    return block.X.transposed_times(np.stack(stays) * weights)


def _gaps_from_indicators(block: Block) -> Array:
    """Zero for the columns that hold only zeros and ones, since those equal their squares."""
    weights = np.random.default_rng(0).integers(1, 1000, len(block)).astype(float)
    return np.asarray(np.abs(block.X.transposed_times(weights[None])[0] - block.X.squares(weights)))
