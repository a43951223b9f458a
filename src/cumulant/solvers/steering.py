"""Cheap curvatures, by which a solver chooses its route. The value and gradient stay exact."""

from __future__ import annotations

from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from cumulant.engine.layout import Entries
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.objective import Point
from cumulant.engine.rows import Block
from cumulant.families.base import Curvature
from cumulant.support.types import Array

# Below these, single precision misjudges a curvature.
FLOAT32_PIVOT, FLOAT32_RESOLUTION = 1e-4, 1e-5


class Steering(NamedTuple):
    """A "pooled" curvature gives every row the mean one, and so reuses X'WX.

    If it `follows_levels`, a pass with no curvature still gives the diagonal of a large factor's.
    Rare levels' curvatures change the most, and are the cheapest to keep up with.
    """

    likelihood: Likelihood
    form: Literal["exact", "float32", "pooled"]
    follows_levels: bool = False

    def evaluate(self, x: Array, curvature: Curvature = None) -> Point:
        whole, layout = self.likelihood, self.likelihood.layout
        if curvature and self.form == "pooled" and whole.gram is not None:
            value, gradient, total = whole.sweep(x, curvature, lambda _, own: layout.summed(own))
            gram = whole.gram * (1 / whole.totals.total_weight)
            return whole.point(x, value, gradient, layout.pooled(gram, np.zeros(layout.p), total))
        if curvature:
            hessian = partial(layout.hessian, float32=self.form == "float32")
            return whole.point(x, *whole.sweep(x, curvature, hessian, "bulky"))
        if not self.follows_levels:
            return whole.evaluate(x)
        value, gradient, squares = whole.sweep(x, "expected", _eliminated_squares)
        diagonal = np.pad(squares, (0, layout.n_auxiliary)) + whole.penalty_diagonal
        return whole.point(x, value, gradient, None)._replace(eliminated=diagonal[whole.free])


def _eliminated_squares(block: Block, entries: Entries) -> Array:
    return block.X.eliminated_squares(entries[0, 0])
