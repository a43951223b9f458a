"""The normal approximation at the mode, and the evidence that it implies."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from cumulant.bayes.fingerprint import Fingerprint, fingerprint
from cumulant.bayes.priors import Prior
from cumulant.design.cholesky import Cholesky
from cumulant.design.symmetric import Symmetric
from cumulant.engine.basis import Basis
from cumulant.engine.objective import Objective
from cumulant.errors import DataError
from cumulant.estimation.estimate import maximum
from cumulant.estimation.start import find_start
from cumulant.inference.measures import FromRows
from cumulant.json_numbers import decode, encode
from cumulant.model.base import Training
from cumulant.solvers.driver import Solver
from cumulant.threads import computing
from cumulant.types import Array, Json

LEAST_PIVOT = 1e-13


class History(NamedTuple):
    """How a posterior came about. `scale` is the prior's sd, if the evidence chose it."""

    prior: str
    scale: float | None
    chose_dispersion: bool
    first_nobs: int
    updates: int

    @classmethod
    def from_json(cls, saved: Json) -> History:
        return cls(
            str(saved["prior"]),
            None if saved["scale"] is None else float(saved["scale"]),
            bool(saved["chose_dispersion"]),
            int(saved["first_nobs"]),
            int(saved["updates"]),
        )


class Posterior(NamedTuple):
    """With the mode, all that a fit needs of its rows. It is in the working parameters."""

    precision: Symmetric
    log_evidence: float
    rows: Fingerprint

    def to_json(self) -> Json:
        matrix = self.precision
        return {
            "precision": {
                "core": encode(matrix.core[np.tril_indices(len(matrix.core))]),
                "diagonal": encode(matrix.diagonal),
                "border": encode(matrix.border.ravel()),
                "start": int(matrix.start),
            },
            "log_evidence": encode(self.log_evidence),
            "rows": [self.rows.length, f"{self.rows.digest:016x}"],
        }

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Posterior:
        parts = saved["precision"]
        inner, start = len(parts["diagonal"]), int(parts["start"])
        outer = size - inner
        triangle, core = decode(parts["core"], outer * (outer + 1) // 2), np.empty((outer, outer))
        core[np.tril_indices(outer)] = core.T[np.tril_indices(outer)] = triangle
        diagonal, border = decode(parts["diagonal"], inner), decode(parts["border"], inner, outer)
        precision = Symmetric(core, diagonal, border, start)
        with computing():
            if not (0 <= start <= outer and Cholesky(precision, LEAST_PIVOT / 2).is_definite):
                raise ValueError("its posterior has no covariance")
        length, digest = saved["rows"]
        return cls(
            precision, float(saved["log_evidence"]), Fingerprint(int(length), int(digest, 16))
        )


@dataclass(frozen=True)
class AtMode(FromRows):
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
        mode = self.estimate.parameters
        with computing():
            log_prior = self.prior.log_height - self.prior.quadratic.value_and_gradient(mode)[0]
            log_width = (
                len(mode) * np.log(self.dispersion) - self.information.log_determinant()
            ) / 2
            return float(self.loglik + log_prior + log_width)

    @cached_property
    def rows(self) -> Fingerprint:
        self.checked()
        with computing():
            return fingerprint(self.training.rows)


class Likelihood(NamedTuple):
    """The rows' side of a posterior. The objective has no penalty."""

    objective: Objective
    basis: Basis
    training: Training

    def mode(
        self, prior: Prior, dispersion: float, solver: Solver, start: Array | None = None
    ) -> AtMode:
        objective = replace(self.objective, penalty=prior.times(dispersion))
        start = find_start(objective) if start is None else start
        found = maximum(objective, self.basis, solver, start)  # a prior keeps theta finite
        return AtMode(objective, found, self.training, dispersion, prior=prior)


def draws(mode: Array, precision: Symmetric, noise: Array) -> Array:
    """A draw for each row of standard normal noise. A large factor's square is never formed."""
    sd = 1 / np.sqrt(precision.diagonal)[:, None]
    loadings = precision.border * sd
    lower = np.linalg.cholesky(precision.core - loadings.T @ loadings)
    outer = solve_triangular(lower, noise.T[precision.outer], lower=True, trans="T")
    inner = sd * (noise.T[precision.inner] - loadings @ outer)
    return np.asarray(mode + precision.join(inner, outer).T)
