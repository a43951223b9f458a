"""A normal distribution of the working parameters."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cumulant.engine.layout import Layout
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.marginal.objective import LEAST_PIVOT
from cumulant.fitting.predictor_covariance import PredictorCovariance
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.json_numbers import decode, encode
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json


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
        """A draw less the centre, for each row of standard normal noise."""
        return self.covariance.factor.draw(noise.T).T

    def rebased(self, change: Array) -> Gaussian:
        """For new parameters, which `change` takes to these."""
        precision = Symmetric.of(change.T @ (self.precision @ change))
        return Gaussian(np.linalg.solve(change, self.centre), precision)

    def to_json(self) -> Json:
        return {"centre": encode(self.centre), "precision": self.precision.to_json()}

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Gaussian:
        return cls(decode(saved["centre"], size), Symmetric.from_json(saved["precision"], size))
