"""Ordered classes, by a cumulative link: P(y <= k) = F(threshold_k - eta) (McCullagh 1980)."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Self

import numpy as np

from cumulant.families.base import Curvature, Derivatives, limit
from cumulant.families.classes import THREE_CLASSES, ClassFamily
from cumulant.families.links import LINKS, Link, log1mexp
from cumulant.families.recipe import Recipe
from cumulant.support.errors import unknown
from cumulant.support.types import Array, Level

_LINKS = ("logit", "probit", "cloglog")


class Ordinal(ClassFamily):
    """The engine fits an intercept and holds the first cut at zero; the later cuts are auxiliary.

    The reported thresholds are the cuts less the intercept.
    """

    name = "ordinal"
    link: Link = LINKS["logit"]
    response = "ordered"
    has_thresholds = True
    is_concave = True  # Pratt, 1981
    thresholds: Array | None = None

    def with_link(self, link: str | Link | None) -> Self:
        if link is not None and link not in _LINKS:
            raise ValueError(unknown("ordinal link", link, _LINKS))
        return self if link is None else self._with(link=LINKS[str(link)])

    def for_response(self, labels: Sequence[Level]) -> Self:
        return super().for_response(labels)._with(n_auxiliary=len(labels) - 2)

    def start(self, means: Array) -> Array:
        cuts = self.link.predictor(self._shares(means).cumsum()[:-1])
        return np.append(-cuts[0], cuts[1:] - cuts[0])

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        """The curvature is the observed one, whichever is asked for."""
        cuts = np.array([0.0, 0.0, *self.auxiliary, 0.0])  # the outer two stand in for infinities
        upper, lower = cuts[y + 1] - eta[0], cuts[y] - eta[0]
        first, last = y == 0, y == len(self.labels) - 1
        # A class's probability is the difference of two tail areas, from its near and its far cut.
        # Both are taken on the side where they are small, so that the difference does not cancel.
        high = last | ((lower > 0) & ~first)
        near = self._tail(np.where(high, lower, upper), high)
        far = self._tail(np.where(high, upper, lower), high)
        gap = np.where(first | last, -np.inf, far[0] - near[0])
        ratio, gain = np.exp(gap), -1 / np.expm1(gap)
        by_near, by_far = -gain * near[1], gain * ratio * far[1]
        by_upper, by_lower = np.where(high, by_far, by_near), np.where(high, by_near, by_far)
        later = range(1, self.n_auxiliary + 1)  # cut j is the upper one of class j
        by_cuts = ((y == j) * by_upper + (y == j + 1) * by_lower for j in later)
        slope = [-by_upper - by_lower, *by_cuts]
        entries = {}
        if curvature:
            near_near = ratio * by_near * by_near - gain * near[2]
            far_far = gain * (ratio * far[2] + by_far * far[1])
            # The second derivatives by the upper cut (u) and the lower cut (l).
            uu, ll = np.where(high, far_far, near_near), np.where(high, near_near, far_far)
            ul = by_near * by_far
            entries[0, 0] = uu + 2 * ul + ll
            for j in later:
                entries[j, 0] = -((y == j) * (uu + ul) + (y == j + 1) * (ll + ul))
                entries[j, j] = (y == j) * uu + (y == j + 1) * ll
                if j > 1:
                    entries[j, j - 1] = (y == j) * ul
        return Derivatives(-near[0] - log1mexp(gap), np.stack(slope), entries)

    def _tail(self, x: Array, high: Array) -> Array:
        """log(1 - F(x)) where `high`, else log F(x), with two derivatives."""
        jet = np.empty((3, len(x)))
        jet[:, high] = self.link.log_complement(x[high])
        jet[:, ~high] = self.link.log_mean(x[~high])
        return jet

    def margins(self, y: Array, eta: Array, auxiliary: Array) -> Array:
        cuts = np.array([0.0, 0.0, *auxiliary, 0.0])
        return np.asarray(np.stack([cuts[y + 1] - eta[0], eta[0] - cuts[y]]) * self.escapes(y))

    def escapes(self, y: Array) -> Array:
        return np.stack([y < len(self.labels) - 1, y > 0])

    def mean(self, eta: Array) -> Array:
        return self._probabilities(_above(self.auxiliary, eta))

    def limiting_mean(self, eta: Array, drift: Array, auxiliary_drift: Array) -> Array:
        gaps = limit(_above(self.auxiliary, eta), _above(auxiliary_drift, drift))
        return self._probabilities(gaps)

    def _probabilities(self, x: Array) -> Array:
        below = self.link.mean(x)
        above = np.where(x == np.inf, 0.0, np.exp(self.link.log_complement(x).value))
        between = np.where(x[:-1] > 0, above[:-1] - above[1:], below[1:] - below[:-1])
        return np.vstack([below[0], between, above[-1]])

    @property
    def auxiliary_names(self) -> list[str]:
        return [f"{low}|{high}" for low, high in pairwise(self.labels)]

    def fitted(self, reported: Array, dispersion: Any) -> Self:
        return self._with(thresholds=reported)

    def recipe(self) -> Recipe:
        first, second = (f"({self.link.formula.replace('z', f'(c{j} - z)')})" for j in (1, 2))
        return THREE_CLASSES._replace(
            natural=(f"log({second}/{first} - 1)", f"log((1 - {second})/{first})"),
            note="An ordinal model is a curved family, with no linear natural parameter: one "
            "predictor and the thresholds c1 and c2 set all the classes' probabilities, by "
            f"P(y <= k) = F(ck - z). {THREE_CLASSES.note}",
        )


def _above(auxiliary: Sequence[float] | Array, eta: Array) -> Array:
    """How far each cut lies above each row's predictor."""
    return np.asarray(np.array([0.0, *auxiliary])[:, None] - eta)
