"""Telling where a posterior is far from normal, and sampling it if so.

Laplace's approximation takes each row's loss to be a parabola. The matrix `doubt` is X'WX in which
a row's weight is how far its curvature strays from the parabola's, within two standard deviations
of the mode. The *skew* of a quantity is the share by which its precision would grow if that matrix
were added to the posterior's. For a log rate it is about 1 / sqrt(events).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.rows import Block
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.fitting.bayes.predictive import roots
from cumulant.fitting.bayes.sampling import Sample, sample
from cumulant.fitting.parameters import Parameters
from cumulant.fitting.predictor_covariance import square
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.errors import DataError
from cumulant.support.types import Array, Json

MARKED = 0.3  # from this skew of any coefficient, the posterior is corrected
FAR = 1.0  # beyond this skew, a value that could not be corrected is withheld
_MOST = 3.0  # the skew that one observation can give, as it does at the edge of the domain


class Skew(NamedTuple):
    """The doubt, whether it calls for a correction, and the sample if one could be had."""

    doubt: Symmetric
    is_marked: bool = False
    sample: Sample | None = None

    def stiffened(self, laplace: Gaussian) -> Gaussian:
        """A variance under this normal, over the same under the Laplace one, is 1 / (1 + skew)."""
        return Gaussian(laplace.centre, self.doubt + laplace.precision)

    def of_each(self, parameters: Parameters, laplace: Gaussian) -> Array:
        """The skew of each reported parameter."""
        own, stiff = (
            parameters.variances(n.covariance) for n in (laplace, self.stiffened(laplace))
        )
        return np.asarray(own / stiff - 1)

    def rebased(self, change: Array) -> Skew:
        """For new parameters, which `change` takes to these."""
        return Skew(
            Symmetric.of(change.T @ (self.doubt @ change)),
            self.is_marked,
            self.sample and self.sample.rebased(change),
        )

    def to_json(self) -> Json:
        return {
            "doubt": self.doubt.to_json(),
            "is_marked": self.is_marked,
            "sample": self.sample and self.sample.to_json(),
        }

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Skew:
        return cls(
            Symmetric.from_json(saved["doubt"], size),
            bool(saved["is_marked"]),
            saved["sample"] and Sample.from_json(saved["sample"], size),
        )


def assess(
    objective: Likelihood,
    basis: Basis,
    laplace: Gaussian,
    dispersion: float,
    before: Skew | None = None,
) -> Skew:
    """`before` is of the earlier rows, if their Laplace approximation is the objective's prior."""
    skew = Skew(_doubt(objective, laplace, dispersion))
    if before:
        skew = Skew(before.doubt + skew.doubt)
    parameters = Parameters([], objective.family, objective.layout, basis)
    # On few rows, limits that held a precision or a theta at its mode would be too narrow.
    is_scant = objective.family.n_auxiliary and objective.family.response == "number" and not before
    is_scant = is_scant and objective.totals.nobs < 10 * objective.layout.size
    if not (is_scant or skew.of_each(parameters, laplace).max() > MARKED):
        return skew
    if before and before.sample:
        points = before.sample.given(objective, dispersion)
    elif before and before.is_marked:
        points = None
    else:
        points = sample(objective, laplace, dispersion)
    return Skew(skew.doubt, True, points)


def _doubt(objective: Likelihood, laplace: Gaussian, dispersion: float) -> Symmetric:
    layout, k = objective.layout, objective.layout.k
    coefficients, auxiliary = layout.split(laplace.centre)
    family, covariance = objective.family.at(auxiliary), laplace.for_rows(layout)

    def of_block(block: Block) -> Symmetric:
        eta, own = block.predictor(coefficients), roots(covariance(block.X)[:k, :k])
        here = family.derivatives(block.y, eta, "observed")
        curvature, strays = square(here.curvature, k), np.zeros((k, len(block)))
        # Along each of k directions, in which the predictors are independent and standard normal.
        for way, total in zip(own.T, strays, strict=True):
            for step in -2 * way, 2 * way:
                there = family.derivatives(block.y, eta + step)
                change = (there.slope - here.slope)[:k] - (curvature * step).sum(axis=1)
                stray = np.abs((way * change).sum(axis=0))
                total += np.where(np.isfinite(there.loss + stray), stray, np.inf)
        skews = block.count(np.minimum(block.sizes * strays / (4 * dispersion), _MOST))
        back = np.linalg.inv(own) if k > 1 else 1 / own
        weights = np.einsum("nai,an,naj->ijn", back, skews, back)
        entries = {(i, j): weights[i, j] for i in range(k) for j in range(i + 1)}
        return layout.hessian(block, entries)

    return objective.rows.sum(of_block, load="bulky")


def refusal(what: str, instead: str = "") -> DataError:
    return DataError(
        f"The posterior is so far from normal that the approximation gives no {what}, and it could "
        "not be corrected. The usual cause is a level with no events, or a mean on the edge of "
        f"what the link allows. Give a narrower prior, or merge such levels.{instead}"
    )
