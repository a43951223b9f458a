"""Softmax regression."""

from __future__ import annotations

from typing import Any, Self

import numpy as np
from scipy import special

from cumulant.families.base import NO_DRIFT, Curvature, Derivatives
from cumulant.families.classes import THREE_CLASSES, ClassFamily
from cumulant.families.elementary import exp, log
from cumulant.families.recipe import Recipe
from cumulant.families.special import poisson_at_its_mean
from cumulant.support.types import Array, Json, Level


class Multinomial(ClassFamily):
    """The first class is the reference, unless the family is `symmetric` as a penalty needs."""

    name = "multinomial"
    response: Any = "classes"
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
        scores = np.empty((self._first + len(eta), eta.shape[1]), eta.dtype)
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


class MultinomialCounts(Multinomial):
    """For a column of counts for each class. `y` holds each row's shares, and its total is its
    number of trials."""

    response = "columns"
    support = "whole counts, zero or more, with a total above zero in each row"

    def settings(self) -> Json:
        return {**super().settings(), "counts": True}

    def trials_of(self, y: Array) -> Array:
        return np.where((y % 1 == 0).all(axis=0), y.sum(axis=0), np.nan)

    def supports(self, y: Array) -> Array:
        return np.asarray((y >= 0).all(axis=0))

    def statistic(self, y: Array) -> Array:
        return y

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        logs = special.log_softmax(self._scores(eta), axis=0)
        loss = (special.xlogy(y, y) - np.where(y > 0, y * logs, 0.0)).sum(axis=0)
        entries = (
            super().derivatives(y.argmax(axis=0), eta, curvature).curvature if curvature else {}
        )
        return Derivatives(loss, (exp(logs) - y)[self._first :], entries)

    def margins(self, y: Array, eta: Array, auxiliary: Array) -> Array:
        return super().margins(y.argmax(axis=0), eta, auxiliary)

    def escapes(self, y: Array) -> Array:
        return np.asarray(y == 0)

    def pearson(self, y: Array, eta: Array) -> Array:
        p = self.mean(eta)
        return np.where(y == p, 0.0, (y - p) / np.sqrt(p))

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        n = weights if trials is None else trials
        saturated = poisson_at_its_mean((n * y).ravel()).reshape(y.shape).sum(axis=0)
        saturated -= poisson_at_its_mean(n)
        return np.asarray(weights * (saturated / n - self.derivatives(y, eta).loss))

    def sample(self, eta: Array, size: Array, dispersion: Any, rng: np.random.Generator) -> Array:
        return np.asarray(rng.multinomial(np.rint(size).astype(np.int64), self.mean(eta).T).T)


def multinomial(symmetric: bool = False, counts: bool = False) -> Multinomial:
    return (MultinomialCounts if counts else Multinomial)(symmetric)
