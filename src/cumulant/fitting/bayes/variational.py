"""The variational normal approximation to the posterior (Opper and Archambeau, 2009).

Under it, as under the true posterior, the score averages to zero. So with a canonical link the
means that it predicts for a level add up to that level's counts, less the prior's pull.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, cast

import numpy as np
from scipy import special

from cumulant.engine.layout import RowLoss
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Block
from cumulant.families.base import Curvature, Derivatives
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.fitting.bayes.predictive import has_mean, roots, sobol
from cumulant.fitting.predictor_covariance import PredictorCovariance
from cumulant.solvers.driver import minimise
from cumulant.solvers.newton import Newton
from cumulant.support.types import Array

WIDEST = 5.0  # the deviation of a predictor that the nodes can average over
_NARROW = 0.15  # a deviation that is not worth averaging over
_MOST_PREDICTORS = 16


def variational(objective: Likelihood, laplace: Gaussian, dispersion: float) -> Gaussian | None:
    """None unless the predictors are few and free to take any value, and the search settles."""
    family = objective.family
    if not (has_mean(family) and objective.is_unbounded) or objective.layout.k > _MOST_PREDICTORS:
        return None
    normal = laplace
    for _ in range(60):
        rows = objective.rows.viewed(partial(_with_roots, normal.for_rows(objective.layout)))
        averaged = replace(objective, rows=rows, loss=_Averaged(family))
        solution = minimise(Newton(), averaged, normal.centre)
        hessian = averaged.evaluate(solution.x, "observed").hessian
        assert hessian is not None
        target = Gaussian(solution.x, hessian * (1 / dispersion))
        if not (solution.converged and target.covariance.factor.is_definite):
            return None
        if np.allclose(target.covariance.diagonal(), normal.covariance.diagonal(), 1e-2, 0):
            return Gaussian(solution.x, normal.precision)
        # A whole step would swing to and fro.
        normal = Gaussian(solution.x, (normal.precision + target.precision) * 0.5)
    return None


def _with_roots(covariance: PredictorCovariance, block: Block) -> Block:
    k = covariance.layout.k
    own = roots(covariance(block.X)[:k, :k])
    s = np.linalg.norm(own, axis=2, keepdims=True)
    wide = np.flatnonzero(s.max(axis=(1, 2)) > _NARROW)
    return replace(block, y=cast(Array, (block.y, wide, (own * np.minimum(1, WIDEST / s))[wide])))


@cache
def _nodes(k: int) -> tuple[Array, Array]:
    """(k, nodes) standard normal points, and their weights."""
    if k > 1:
        return sobol(k, 128), np.full(128, 1 / 128)
    z = np.arange(-6.0, 9.1, 0.75)  # an exponential moves the weight upwards
    return z[None], special.softmax(-(z**2) / 2)


@dataclass(frozen=True)
class _Averaged:
    """A row's loss, averaged over normal predictors. Their spread comes with the response."""

    base: RowLoss

    def at(self, auxiliary: Array) -> _Averaged:
        return _Averaged(self.base.at(auxiliary))

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        (y, wide, own), (nodes, weights) = y, _nodes(len(eta))
        total = self.base.derivatives(y, eta, curvature)
        sums = [total.loss, total.slope, *total.curvature.values()]
        y, eta = y[..., wide], eta[:, wide]
        averages: list[Any] = [0.0] * len(sums)
        for node, weight in zip(nodes.T, weights, strict=True) if len(wide) else ():
            loss, slope, entries = self.base.derivatives(y, eta + (own @ node).T, curvature)
            terms = loss, slope, *entries.values()
            averages = [a + weight * term for a, term in zip(averages, terms, strict=True)]
        for each, average in zip(sums, averages, strict=True):
            each[..., wide] = average
        return total
