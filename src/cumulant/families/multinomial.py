"""Softmax regression."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import special

from cumulant.families.base import NO_DRIFT, Curvature, Derivatives
from cumulant.families.classes import THREE_CLASSES, ClassFamily
from cumulant.families.elementary import exp, log
from cumulant.families.recipe import Recipe
from cumulant.support.types import Array, Json, Level


class Multinomial(ClassFamily):
    """The first class is the reference, unless the family is `symmetric` as a penalty needs."""

    name = "multinomial"
    response = "classes"
    is_canonical = is_softmax = True
    takes_offset = False

    def __init__(self, symmetric: bool = False) -> None:
        self.symmetric = bool(symmetric)

    def settings(self) -> Json:
        return {"symmetric": True} if self.symmetric else {}

    def for_penalty(self) -> Self:
        return self._with(symmetric=True)

    def fitted(self, reported: Array, dispersion: Any) -> Self:
        """It has a reference class again, or an unpenalised fit with it would have no maximum."""
        return self._with(symmetric=False)

    @property
    def link_name(self) -> str:
        return "softmax"

    @property
    def predictors(self) -> tuple[Level, ...]:
        return self.labels[self._first :]

    @property
    def _first(self) -> int:
        return 0 if self.symmetric else 1

    def _scores(self, eta: Array) -> Array:
        """A row for every class, in C order whatever eta's is, so that `ravel` is a view."""
        scores = np.empty((self._first + len(eta), eta.shape[1]))
        scores[: self._first], scores[self._first :] = 0, eta
        return scores

    def start(self, means: Array) -> Array:
        logs: Array = np.log(self._shares(means))
        return np.asarray(logs - logs.mean() if self.symmetric else logs[1:] - logs[0])

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        scores = self._scores(eta)
        scores -= scores.max(axis=0)
        own = y.astype(np.intp) * len(y) + np.arange(len(y))
        loss = -scores.ravel()[own]
        p = exp(scores)
        total = p.sum(axis=0)
        p *= 1 / total
        entries: dict[tuple[int, int], Array] = {}
        if curvature:
            q = p[self._first :]
            for i in range(len(q)):
                entries |= {(i, j): q[i] * ((i == j) - q[j]) for j in range(i + 1)}
        p.ravel()[own] -= 1
        return Derivatives(loss + log(total), p[self._first :], entries)

    def margins(self, y: Array, eta: Array, auxiliary: Array) -> Array:
        scores = self._scores(eta)
        return np.asarray(scores[y, np.arange(len(y))] - scores)

    def escapes(self, y: Array) -> Array:
        return ~self.statistic(y)

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.softmax(self._scores(eta), axis=0))

    def limiting_mean(self, eta: Array, drift: Array, auxiliary_drift: Array) -> Array:
        drift = self._scores(drift)
        left_behind = drift < drift.max(axis=0) - NO_DRIFT
        scores = np.where(left_behind, -np.inf, self._scores(eta))
        return np.asarray(special.softmax(scores, axis=0))

    def recipe(self) -> Recipe:
        return THREE_CLASSES
