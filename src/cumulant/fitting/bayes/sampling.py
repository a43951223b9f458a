"""A small model's true posterior, as weights on a fixed set of points.

This is adaptive importance sampling (Oh and Berger, 1992) from a multivariate t, with Sobol points
in place of random ones. So it needs no seed, and a centre, a root and the weights describe it.
"""

from __future__ import annotations

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import special

from cumulant.engine.likelihood import Likelihood
from cumulant.engine.penalties import penalty_at
from cumulant.engine.rows import Block
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.support.json_numbers import decode, encode
from cumulant.support.types import Array, Json

MOST_PARAMETERS, MOST_ROWS = 40, 5000
_POINTS, _DF = 4096, 5
_MOST_ROUNDS = 6
_LEAST_EFFECTIVE_SIZE = 200  # Kish's, which is one over the sum of the squared weights
_AT_ONCE = 2**18  # the most predictors that are held at a time


class Sample(NamedTuple):
    """The points are centre + root @ t, for the fixed t or for those `drawn`."""

    centre: Array
    root: Array
    weights: Array
    drawn: Array | None = None

    def weighted(self) -> tuple[Array, Array]:
        """A row for each point that has any weight, and those weights."""
        kept = self.weights > 1e-12
        t = _student(len(self.root)) if self.drawn is None else self.drawn
        return self.centre + t[kept] @ self.root.T, self.weights[kept]

    def given(self, objective: Likelihood, dispersion: float) -> Sample | None:
        """Weighed again by the likelihood of more rows, unless too few points then count."""
        if objective.totals.nobs > MOST_ROWS:
            return None
        points = self.centre + _student(len(self.root)) @ self.root.T
        logs = np.log(self.weights) - losses(objective, points) / dispersion
        return _if_reliable(self._replace(weights=special.softmax(logs)))

    def rebased(self, change: Array) -> Sample:
        """For new parameters, which `change` takes to these."""
        centre, root = (np.linalg.solve(change, part) for part in (self.centre, self.root))
        return Sample(centre, root, self.weights)

    def to_json(self) -> Json:
        return {
            name: encode(part.ravel()) for name, part in self._asdict().items() if part is not None
        }

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Sample:
        root = decode(saved["root"], size, size)
        return cls(decode(saved["centre"], size), root, decode(saved["weights"], _POINTS))


def sample(objective: Likelihood, laplace: Gaussian, dispersion: float) -> Sample | None:
    """None if the model is too large, or if the weight falls on too few points."""
    size = len(laplace.centre)
    if size > MOST_PARAMETERS or objective.totals.nobs > MOST_ROWS:
        return None
    centre, root = laplace.centre, laplace.deviations(np.eye(size)).T

    def weighed(t: Array) -> Array:
        log_proposal = -(_DF + size) / 2 * np.log1p((t**2).sum(axis=1) / _DF)
        logs = -values(objective, centre + t @ root.T) / dispersion - log_proposal
        return np.asarray(special.softmax(logs))

    t = _student(size)[: _POINTS // 4]
    for _ in range(_MOST_ROUNDS):
        if not np.isfinite(weights := weighed(t)).all():
            return None
        # Move to the weighted mean and covariance, as far as so many points can be believed.
        effective_size, mean = 1 / (weights @ weights), weights @ t
        trust = effective_size / (effective_size + size)
        spread = trust * ((t - mean).T * weights) @ (t - mean) + (1 - trust) * np.eye(size)
        # An upper triangle keeps the points the same whatever a column's origin.
        upper = np.linalg.cholesky(spread[::-1, ::-1])[::-1, ::-1]
        centre, root = centre + root @ mean, root @ upper
        if effective_size > len(t) / 3:
            break
    return _if_reliable(Sample(centre, root, weighed(_student(size))))


def _if_reliable(candidate: Sample) -> Sample | None:
    return candidate if candidate.weights @ candidate.weights < 1 / _LEAST_EFFECTIVE_SIZE else None


@cache
def _student(size: int) -> Array:
    from scipy.stats import qmc

    uniform = qmc.Sobol(size + 1, scramble=False).random(_POINTS)
    # A shift of each coordinate keeps the first points off the diagonal (Cranley and Patterson).
    uniform = (uniform + np.arange(1, size + 2) * math.sqrt(2)) % 1
    scales = np.sqrt(special.chdtri(_DF, uniform[:, :1]) / _DF)
    return np.asarray(special.ndtri(uniform[:, 1:]) / scales)


def values(objective: Likelihood, points: Array) -> Array:
    """The objective at each point."""
    penalties = [penalty_at(objective.penalties, x)[0] for x in points]
    return np.asarray(losses(objective, points) + penalties)


def losses(objective: Likelihood, points: Array) -> Array:
    """The rows' loss at each point, in one pass. It is infinite outside the domain."""
    family, (k, p, widths, _) = objective.family, objective.layout

    def totals(block: Block) -> Array:
        sums, n = [], len(block)
        step = 1 if widths else max(_AT_ONCE // (k * n), 1)
        for start in range(0, len(points), step):
            some = points[start : start + step]
            etas = block.predictor(some[:, : k * p].reshape(-1, p)).reshape(len(some), k, n)
            y, eta = np.tile(block.y, len(some)), etas.swapaxes(0, 1).reshape(k, -1)
            loss = family.at(some[0, k * p :]).derivatives(y, eta).loss
            sums.append(block.weigh(loss.reshape(len(some), n)).sum(axis=1))
        return np.concatenate(sums)

    total = objective.rows.sum(totals)
    return np.where(np.isfinite(total), total, np.inf)


def quantiles(values: Array, weights: Array, shares: Array) -> Array:
    """(shares, columns), of values that have a row for each weight."""
    result, weights = np.empty((len(shares), values.shape[1])), weights / weights.sum()
    for j, column in enumerate(values.T):
        order = np.argsort(column)
        result[:, j] = np.interp(
            shares, weights[order].cumsum() - weights[order] / 2, column[order]
        )
    return result
