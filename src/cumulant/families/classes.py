"""What the families with a class for a response share. `y` holds the classes' codes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from cumulant.families.base import Family
from cumulant.families.recipe import Recipe
from cumulant.support.errors import DataError
from cumulant.support.types import Array, Level

MOST_CLASSES = 1000
THREE_CLASSES = Recipe(
    statistic=("y1", "y2"),
    log_partition="log(1 + exp(eta1) + exp(eta2))",
    log_base="0",
    link=("log(mu1/(1 - mu1 - mu2))", "log(mu2/(1 - mu1 - mu2))"),
    note="Shown for three classes: y1 is 1 for the second class and y2 for the third, else 0.",
)


class ClassFamily(Family):
    support = "one of its classes"
    has_deviance = True
    means = (0.0, 1.0)

    def for_response(self, labels: Sequence[Level]) -> Self:
        if not 2 <= len(labels) <= MOST_CLASSES:
            raise DataError(
                f"The {self.name} family needs a response with 2 to {MOST_CLASSES:,} classes, and "
                f"this one has {len(labels):,}. Check the response, or choose another family."
            )
        return super().for_response(labels)

    @property
    def outcomes(self) -> tuple[Level, ...]:
        return self.labels

    def supports(self, y: Array) -> Array:
        return y >= 0

    def statistic(self, y: Array) -> Array:
        return np.asarray(y == np.arange(len(self.labels))[:, None])

    def pearson(self, y: Array, eta: Array) -> Array:
        """A residual for each class; their squares add up to the row's Pearson statistic."""
        p = self.mean(eta)
        return np.where(self.statistic(y), (1 - p) / np.sqrt(p), -np.sqrt(p))

    def sample(self, eta: Array, size: Array, dispersion: Any, rng: np.random.Generator) -> Array:
        below = self.mean(eta).cumsum(axis=0)[:-1]
        return np.asarray((rng.random(eta.shape[1]) > below).sum(axis=0))

    def _shares(self, means: Array) -> Array:
        """The classes' shares, kept off zero for a class that only rows of no weight have."""
        shares = np.where(means > 0, means, means[means > 0].min() / 2)
        return np.asarray(shares / shares.sum())
