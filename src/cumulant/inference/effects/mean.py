"""The fitted mean as a function of the predictors, with the derivatives that effects need."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cumulant.design.base import Design
from cumulant.engine.layout import Layout
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.gaussian import MultivariateGaussian
from cumulant.fitting.estimate import Estimate
from cumulant.inference.prediction import over_normal
from cumulant.support.types import Array

_FAR = 1e6  # along a direction of separation: far enough for the means to have reached their limits
_STEP = 1e-4


class Tangent(NamedTuple):
    """The (m, n) means, and their (m, j, n) slopes by the predictors.

    Ordered classes have one slope more, by their own upper cut. The next class's is its negative.
    """

    mean: Array
    slopes: Array


def finite_parameters(estimate: Estimate) -> tuple[Array, Array]:
    """The (k, p) coefficients of the data's own columns, and the auxiliary parameters."""
    far = 0.0 if estimate.direction is None else _FAR * estimate.direction
    coefficients, auxiliary = estimate.layout.split(estimate.parameters + far)
    return estimate.basis.to_data(coefficients), auxiliary


class Predictors(MultivariateGaussian):
    """Stands in for a family where it is the predictors that are averaged, and not the means."""

    response: Any

    def __init__(self, family: Family) -> None:
        self.labels = family.predictors or ()
        self.response = "columns" if self.labels else "number"
        self.estimates_dispersion = _weighs_precision(family)


@dataclass(frozen=True)
class Mean:
    """The mean as a function of the predictors. It holds no rows, so workers can be sent it."""

    family: Family
    layout: Layout
    coefficients: Array
    steps: Array  # a small change in each predictor
    random_sd: float = 0.0  # the sd of a normal effect on the predictor, which is averaged over

    @classmethod
    def of(cls, family: Family, estimate: Estimate, rows: Rows) -> Mean:
        coefficients, auxiliary = finite_parameters(estimate)
        mean = cls(
            family.at(auxiliary), estimate.layout, coefficients, np.full(estimate.layout.k, _STEP)
        )
        is_known = family.is_softmax or family.has_thresholds or family.is_quadratic
        if family.mean_link or is_known or family.is_composite:
            return mean

        def curvatures(block: Block) -> tuple[Array, int]:
            row = family.derivatives(block.y, block.predictor(coefficients), "expected")
            totals = [np.nansum(row.curvature[j, j]) for j in range(mean.layout.k)]
            return np.array(totals), len(block)

        # A natural parameter has units, and the curvature says what they are.
        total, n = rows.sum(curvatures)
        return replace(mean, steps=_STEP * np.sqrt(n / total))

    @property
    def width(self) -> int:
        """How many slopes a row has."""
        return len(self.family.outcomes or [0]) * (self.layout.k + self.family.has_thresholds)

    def tangent(self, eta: Array) -> Tangent:
        family, k = self.family, len(eta)
        if self.random_sd:
            return Tangent(*over_normal(replace(self, random_sd=0.0).tangent, eta, self.random_sd))
        if family.mean_link and family.link_name == "logit":
            against = np.exp(-eta)  # one exponential, where the link's own derivatives take four
            mean = 1 / (1 + against)
            return Tangent(mean, (mean / (1 + 1 / against))[None])
        if link := family.mean_link:
            mean = family.mean(eta)
            first = mean[0] if family.link_name == "log" else link.mean_jet(eta[0]).first
            return Tangent(mean, self._finite(first, eta))
        mean = family.mean(eta)
        if family.is_quadratic:
            return Tangent(mean, np.broadcast_to(np.eye(k)[..., None], (k, *eta.shape)))
        if family.is_softmax:
            return Tangent(mean, mean[:, None] * (np.eye(len(mean))[:, -k:, None] - mean[-k:]))
        if family.has_thresholds:
            return Tangent(mean, self._by_cuts(eta, 1))
        slopes = [
            (family.mean(eta + step[:, None]) - family.mean(eta - step[:, None])) / (2 * step.sum())
            for step in np.diag(self.steps)
        ]
        return Tangent(mean, np.stack(slopes, axis=1))

    def second_derivatives(self, eta: Array, direction: Array) -> Array:
        """How the tangent's slopes change along a (k, n or 1) direction of the predictors."""
        family, k = self.family, len(eta)
        if self.random_sd:
            given = replace(self, random_sd=0.0).second_derivatives
            return over_normal(lambda z: [given(z, direction)], eta, self.random_sd)[0]
        if link := family.mean_link:
            return np.asarray(self._finite(link.mean_jet(eta[0]).second, eta) * direction)
        if family.has_thresholds:
            return np.asarray(self._by_cuts(eta, 2) * -direction)
        if family.is_softmax:
            mean = family.mean(eta)
            direction = np.pad(direction, [(len(mean) - k, 0), (0, 0)])
            rate = mean * (direction - (mean * direction).sum(axis=0))
            own = np.eye(len(mean))[:, -k:, None] - mean[-k:]
            return np.asarray(rate[:, None] * own - mean[:, None] * rate[-k:])
        steps = (np.abs(direction) / self.steps[:, None]).max(axis=0).clip(min=1e-300)
        above, below = (self.tangent(eta + side * direction / steps).slopes for side in (1, -1))
        return np.asarray((above - below) * steps / 2)

    def _by_cuts(self, eta: Array, order: int) -> Array:
        """The slopes of ordered classes, from this derivative of the link at each cut."""
        assert self.family.link
        gaps = np.array([0.0, *self.family.auxiliary])[:, None] - eta
        at_cuts = self._finite(self.family.link.mean_jet(gaps)[order], gaps[None])[0, 0]
        at_cuts = np.pad(at_cuts, [(1, 1), (0, 0)])
        return np.stack([at_cuts[:-1] - at_cuts[1:], at_cuts[1:]], axis=1)

    @staticmethod
    def _finite(derivative: Array, eta: Array) -> Array:
        """Far out, where a link's formula may overflow, its mean no longer changes."""
        if not np.isfinite(np.sum(derivative)):
            derivative = np.where(np.isnan(derivative) & (np.abs(eta[0]) > 500), 0.0, derivative)
        return np.broadcast_to(derivative, (1, *eta.shape))

    def by_columns(self, X: Design, slopes: Array) -> Array:
        """The rows' (m, j, n) slopes, summed into (m, k, p) slopes by X's coefficients."""
        m, k = len(slopes), self.layout.k
        return X.transposed_times(slopes[:, :k].reshape(m * k, -1)).reshape(m, k, -1)

    def gradient(self, X: Design, slopes: Array) -> Array:
        """The rows' (m, j, n) slopes, summed into (m, size) slopes by all the parameters."""
        m, end = len(slopes), self.layout.k * self.layout.p
        gradient = np.zeros((m, self.layout.size))
        gradient[:, :end] = self.by_columns(X, slopes).reshape(m, end)
        if self.family.has_thresholds:
            by_cuts = np.diag(slopes[1:-1, 1].sum(axis=1))
            gradient[1:-1, end:] += by_cuts
            gradient[2:, end:] -= by_cuts
        return gradient

    def places(self, columns: Array) -> Array:
        """Where the (k, columns) coefficients stand among the parameters."""
        return np.add.outer(self.layout.p * np.arange(self.layout.k), columns)

    def weigh(self, block: Block, values: Array) -> Array:
        """The values times the observations that each row stands for.

        Weights count as trials or time at risk, unless they divide an estimated dispersion.
        """
        return block.count(values) if _weighs_precision(self.family) else block.weigh(values)

    def weights(self, block: Block) -> Array:
        return self.weigh(block, np.ones(len(block)))


def _weighs_precision(family: Family) -> bool:
    is_dispersed = family.estimates_dispersion and not family.is_quasi
    return is_dispersed or (family.is_composite and family.weights_are_precisions)
