"""A normal distribution of the working parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import solve_triangular

from cumulant.engine.layout import Layout
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.predictor_covariance import PredictorCovariance
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.json_numbers import decode, encode
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

LEAST_PIVOT = 1e-13


@dataclass(frozen=True)
class Gaussian:
    centre: Array
    precision: Symmetric

    @cached_property
    def covariance(self) -> Inverse:
        with computing():
            factor = Cholesky(self.precision, LEAST_PIVOT / 2)
        return Inverse(factor, np.ones(len(self.centre), dtype=bool))

    def for_rows(self, layout: Layout) -> PredictorCovariance:
        with computing():
            return PredictorCovariance(self.covariance, layout)

    def deviations(self, noise: Array) -> Array:
        """A draw less the centre, for each row of standard normal noise.

        A large factor's square is never formed.
        """
        precision = self.precision
        sd = 1 / np.sqrt(precision.diagonal)[:, None]
        loadings = precision.border * sd
        lower = np.linalg.cholesky(precision.core - loadings.T @ loadings)
        outer = solve_triangular(lower, noise.T[precision.outer], lower=True, trans="T")
        inner = sd * (noise.T[precision.inner] - loadings @ outer)
        return precision.join(inner, outer).T

    def rebased(self, change: Array) -> Gaussian:
        """For new parameters, which `change` takes to these."""
        precision = Symmetric.of(change.T @ (self.precision @ change))
        return Gaussian(np.linalg.solve(change, self.centre), precision)

    def to_json(self) -> Json:
        return {"centre": encode(self.centre), "precision": self.precision.to_json()}

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Gaussian:
        return cls(decode(saved["centre"], size), Symmetric.from_json(saved["precision"], size))


def added(one: Symmetric, other: Symmetric) -> Symmetric:
    """Their sum, whatever their shapes."""
    return one + other if one.inner == other.inner else Symmetric.of(one.dense() + other.dense())
