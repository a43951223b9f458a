"""The normal approximation at the mode, and the evidence that it implies."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.penalties import penalty_at
from cumulant.fitting.bayes.fingerprint import Fingerprint, fingerprint
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.fitting.bayes.priors import Prior
from cumulant.fitting.bayes.seen import Seen
from cumulant.fitting.bayes.skew import Skew, assess
from cumulant.fitting.bayes.variational import variational
from cumulant.fitting.estimate import find_mode
from cumulant.fitting.marginal.objective import LEAST_PIVOT
from cumulant.fitting.measures import Measures
from cumulant.fitting.start import find_start
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Training
from cumulant.solvers.driver import Solver
from cumulant.support.errors import DataError
from cumulant.support.json_numbers import encode
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json


class History(NamedTuple):
    """How a posterior came about. `scale` is the prior's sd, if the evidence chose it.

    `df` is that of a dispersion that the evidence chose, and infinite for one taken as known.
    """

    prior: str
    scale: float | None
    chose_dispersion: bool
    first_nobs: int
    updates: int
    df: float

    def to_json(self) -> Json:
        return {**self._asdict(), "df": encode(self.df)}

    @classmethod
    def from_json(cls, saved: Json) -> History:
        return cls(
            str(saved["prior"]),
            None if saved["scale"] is None else float(saved["scale"]),
            bool(saved["chose_dispersion"]),
            int(saved["first_nobs"]),
            int(saved["updates"]),
            float(saved["df"]),
        )


class Posterior(NamedTuple):
    """With the mode, all that a fit needs of its rows. It is in the working parameters.

    With no `seen`, rows are known by their order alone. With no `skew`, it is taken as normal.
    """

    precision: Symmetric
    log_evidence: float
    rows: Fingerprint
    seen: Seen | None
    skew: Skew | None
    variational: Gaussian | None

    def to_json(self) -> Json:
        return {
            "precision": self.precision.to_json(),
            "log_evidence": encode(self.log_evidence),
            "rows": self.rows.to_json(),
            "seen": self.seen and self.seen.to_json(),
            "skew": self.skew and self.skew.to_json(),
            "variational": self.variational and self.variational.to_json(),
        }

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Posterior:
        precision = Symmetric.from_json(saved["precision"], size)
        seen, skew, normal = (saved[key] for key in ("seen", "skew", "variational"))
        with computing():
            if not Cholesky(precision, LEAST_PIVOT / 2).is_definite:
                raise ValueError("its posterior has no covariance")
        return cls(
            precision,
            float(saved["log_evidence"]),
            Fingerprint.from_json(saved["rows"]),
            seen and Seen.from_json(seen),
            skew and Skew.from_json(skew, size),
            normal and Gaussian.from_json(normal, size),
        )


@dataclass(frozen=True)
class PosteriorMeasures(Measures):
    """The dispersion counts as known, and `objective` has the prior times it as its penalty."""

    prior: Prior = field(kw_only=True)

    @cached_property
    def information(self) -> Cholesky:
        """The observed curvature, or the expected one at a mode where that is not positive."""
        for kind in ("observed", "expected"):
            hessian = self.checked(kind).hessian
            assert hessian is not None
            with computing():
                if (factor := Cholesky(hessian, LEAST_PIVOT)).is_definite:
                    return factor
        raise DataError(
            "The data and the prior together leave some combination of the coefficients too "
            "uncertain to compute with. Use a narrower prior, or remove redundant terms."
        )

    @cached_property
    def precision(self) -> Symmetric:
        return self.information.matrix * (1 / float(self.dispersion))

    @cached_property
    def log_evidence(self) -> float:
        return self.loglik + self.log_occam_factor

    @cached_property
    def log_occam_factor(self) -> float:
        """The evidence over the likelihood at the mode."""
        mode = self.estimate.parameters
        with computing():
            log_prior = self.prior.log_height - penalty_at(self.prior.penalties, mode)[0]
            log_width = (
                len(mode) * np.log(self.dispersion) - self.information.log_determinant()
            ) / 2
            return float(log_prior + log_width)

    @cached_property
    def rows(self) -> Fingerprint:
        self.checked()
        with computing():
            return fingerprint(self.training.rows)

    @cached_property
    def seen(self) -> Seen:
        self.checked()
        with computing():
            return Seen.of(self.training)

    @cached_property
    def skew(self) -> Skew | None:
        if self.family.is_quadratic:
            return None
        self.checked()
        laplace = Gaussian(self.estimate.parameters, self.precision)
        with computing():
            return assess(self.objective, self.estimate.basis, laplace, self.dispersion)

    @cached_property
    def variational(self) -> Gaussian | None:
        if not (self.skew and self.skew.is_marked):
            return None
        self.checked()
        laplace = Gaussian(self.estimate.parameters, self.precision)
        with computing():
            return variational(self.objective, laplace, self.dispersion)


def posterior_mode(
    likelihood: Likelihood,
    basis: Basis,
    training: Training,
    prior: Prior,
    dispersion: float,
    solver: Solver,
    start: Array | None = None,
) -> PosteriorMeasures:
    objective = replace(likelihood, penalties=prior.times(dispersion))
    start = find_start(objective) if start is None else start
    estimate = find_mode(objective, basis, solver, start)  # a prior keeps theta finite
    return PosteriorMeasures(objective, estimate, training, dispersion, prior=prior)
