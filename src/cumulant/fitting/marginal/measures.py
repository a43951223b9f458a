"""What a fit with random effects or smooths knows beyond its estimate, worked out when asked."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.rows import Block
from cumulant.fitting.covariance import Adjusted, Covariance, Inverse, Robust
from cumulant.fitting.marginal.curves import CurveFacts, curve_facts
from cumulant.fitting.marginal.objective import LEAST_PIVOT, Laplace
from cumulant.fitting.marginal.satterthwaite import Satterthwaite
from cumulant.fitting.marginal.search import hessian_by_differences
from cumulant.fitting.measures import Measures, log_likelihood
from cumulant.linalg.cholesky import EXACT, Cholesky
from cumulant.model.base import Model
from cumulant.support.json_numbers import decode, encode, packed
from cumulant.support.threads import computing
from cumulant.support.types import Array, Json

_LEAST_SHARE = 0.5  # of an auxiliary parameter's own curvature, that a stiffened one keeps


class StoredFacts(NamedTuple):
    """The part of `MarginalMeasures` that a saved model keeps."""

    scale: float
    edf: float
    conditional_sds: Array
    satterthwaite: Satterthwaite | None
    curves: list[CurveFacts]
    mean_row: Array
    mean_variance: float

    @classmethod
    def from_json(cls, saved: Json) -> StoredFacts:
        return cls(
            float(saved["scale"]),
            float(saved["edf"]),
            decode(saved["conditional_sds"], -1),
            saved["satterthwaite"] and Satterthwaite.from_json(saved["satterthwaite"]),
            [CurveFacts(*map(float, row)) for row in saved["curves"]],
            decode(saved["mean_row"], -1),
            float(saved["mean_variance"]),
        )


def facts_json(facts: MarginalMeasures | StoredFacts, curves: list[CurveFacts]) -> Json:
    return {
        "scale": facts.scale,
        "edf": facts.edf,
        "conditional_sds": packed(facts.conditional_sds),
        "satterthwaite": facts.satterthwaite and facts.satterthwaite.to_json(),
        "curves": [encode(each) for each in curves],
        "mean_row": packed(facts.mean_row),
        "mean_variance": facts.mean_variance,
    }


@dataclass(frozen=True)
class MarginalMeasures(Measures):
    """They are defined as in mgcv where there is a smooth, as in lme4 for a linear model, and
    otherwise as in glmmTMB."""

    model: Model = field(kw_only=True)
    laplace: Laplace = field(kw_only=True)
    searched: Laplace = field(kw_only=True)  # the same point, as the search had it

    @property
    def scale(self) -> float:
        """The dispersion that the evidence chose, of which the variances are multiples."""
        return self.laplace.dispersion

    @property
    def _is_observed(self) -> bool:
        return self.objective.is_canonical or self.family.is_composite or not self.model.smooths

    @cached_property
    def _stiffening(self) -> Array:
        """What the auxiliary parameters' curvature needs, to make the joint one definite.

        With few rows to a level, the penalised loss may fall without end as a dispersion shrinks
        and the effects take up the residuals, although the evidence has a proper peak.
        """
        laplace, outer = self.laplace, self.laplace.marginal.outer
        own = outer & (np.arange(len(outer)) >= self.estimate.layout.p)
        extra = np.zeros(len(outer))
        if own.any() and self._is_observed:
            count, sizes = own.sum(), np.abs(laplace.mode.hessian.diag()[own])
            with computing():
                inverse = np.linalg.inv(laplace.joint_information * self.scale)[-count:, -count:]
            least = (1 / np.linalg.eigvalsh(inverse * np.sqrt(np.outer(sizes, sizes)))).min()
            extra[own] = (least < 0) * (_LEAST_SHARE - least) * sizes
        return extra

    @cached_property
    def information(self) -> Cholesky:
        mode, free = self.laplace.mode, ~self.estimate.held
        with computing():
            if not self._is_observed:
                return Cholesky(self.checked("expected").hessian, LEAST_PIVOT, accuracy=EXACT)  # type: ignore[arg-type]
            if np.array_equal(mode.objective.free, free):
                return mode.factor
            hessian = mode.hessian.plus_diagonal(self._stiffening)
            return Cholesky(hessian.select(free), LEAST_PIVOT, accuracy=EXACT)

    @cached_property
    def hyper_covariance(self) -> Array:
        """The covariance of the evidence's arguments: outer coefficients and components."""
        laplace = self.searched
        if not laplace.marginal.keeps_rows:
            self.checked()
        with computing():
            return hessian_by_differences(laplace, (laplace.x != 0) | ~self._is_own).inverse()

    @property
    def _is_own(self) -> Array:
        mask = np.zeros(len(self.laplace.x), dtype=bool)
        mask[self.laplace.marginal.own] = True
        return mask

    @cached_property
    def covariance(self) -> Covariance:
        """Coefficients that were not integrated out take theirs from the evidence's own curvature,
        and the random effects follow them."""
        laplace, free = self.laplace, ~self.estimate.held
        outer = slice(laplace.marginal.own.start)
        has_parts_and_effects = self.family.is_composite and self.model.grouped("random")
        if not outer.stop or (
            self.model.smooths and not (has_parts_and_effects or self._stiffening.any())
        ):
            return Inverse(self.information, free, self.dispersion)
        joint = laplace.joint_information
        joint = joint + np.diag(self._stiffening[laplace.marginal.outer] / self.scale)
        extra = self.hyper_covariance[outer, outer] - np.linalg.inv(joint)
        return Adjusted(self.information, free, self.dispersion, laplace.moves[:, outer], extra)

    @cached_property
    def column_edf(self) -> Array:
        """Each coefficient's effective degrees of freedom."""
        free, p = ~self.estimate.held, self.estimate.layout.p
        with computing():
            variances = Inverse(self.information, free).diagonal()
        return np.asarray(
            (~self.estimate.basis.aliased) - (variances * self.objective.penalty_diagonal)[:p]
        )

    @cached_property
    def edf(self) -> float:
        return float(self.column_edf.sum())

    @cached_property
    def dispersion(self) -> Any:
        """With a smooth it is Pearson's, corrected for the residuals' skew (Fletcher, 2012)."""
        family, coefficients = self.family, self.coefficients
        marginal = self.laplace.marginal
        if not (self.model.smooths and isinstance(marginal.dispersion, str)):
            return self.scale
        if family.is_quadratic and np.array_equal(marginal.integrated, marginal.likelihood.free):
            return self.scale  # REML's estimate is the same

        def skew(block: Block) -> float:
            mu = family.mean(block.predictor(coefficients))[0]
            step = 1e-6 * np.minimum(np.abs(mu), family.means[1] - mu)
            slope = np.log(family.variance(mu + step) / family.variance(mu - step)) / (2 * step)
            return float(block.count(np.nan_to_num(slope * (block.y - mu))).sum())

        mean_skew = self.objective.rows.sum(skew) / self.nobs if family.mean_link else 0.0
        return self._totals[1] / (self.nobs - self.edf) / (1 + max(mean_skew, -0.9))

    @cached_property
    def evidence(self) -> float:
        """The marginal log-likelihood, or the restricted one."""
        self.checked()
        laplace = self.laplace
        with computing():
            given = log_likelihood(laplace.mode.objective, laplace.mode.parameters, self.scale)
        return given + laplace.log_occam - laplace.rows.value

    @cached_property
    def loglik(self) -> float:
        """The evidence or, with a smooth, the log-likelihood of the fitted curves and effects."""
        return (
            super().loglik if self.model.smooths or not self.family.has_density else self.evidence
        )

    @cached_property
    def null_deviance(self) -> float:
        return super().null_deviance if self.model.smooths else math.nan

    @cached_property
    def mean_row(self) -> Array:
        """The mean of the rows, in the ordinary and the absorbed columns of the working basis."""
        if not self.model.smooths:
            return np.empty(0)
        self.checked()
        totals = self.objective.rows.sum(
            lambda b: b.X.transposed_times(b.count(np.ones((1, len(b)))))
        )
        return np.asarray(totals[0, : self.model.shown.stop] / self.nobs)

    @cached_property
    def mean_variance(self) -> float:
        """The variance of the predictor at `mean_row`."""
        row = np.pad(self.mean_row, (0, self.estimate.layout.size - len(self.mean_row)))
        with computing():
            return float(self.covariance.variances(row[:, None]).item()) if row.any() else 0.0

    @cached_property
    def conditional_sds(self) -> Array:
        """Each random effect's standard deviation given the other coefficients, by column."""
        laplace, random_terms = self.laplace, self.laplace.marginal.components.random_terms
        is_random, sds = np.zeros(self.estimate.layout.size, dtype=bool), [np.empty(0)]
        for term in random_terms:
            is_random[term.columns] = True
        if not random_terms:
            return sds[0]
        with computing():
            inverse = laplace.inverse
            if (is_random != laplace.marginal.integrated).any():
                factor = Cholesky(laplace.mode.hessian.select(is_random), accuracy=EXACT)
                inverse = factor.selected_inverse().padded(is_random)
        for term, (_, root) in zip(random_terms, self.estimate.basis.roots, strict=True):
            blocks = np.array([[inverse.at(a, b) for a in term.columns] for b in term.columns])
            sds.append(np.sqrt(self.scale * np.einsum("ia,abl,ib->il", root, blocks, root)).ravel())
        return np.concatenate(sds)

    @cached_property
    def satterthwaite(self) -> Satterthwaite | None:
        if self.model.smooths or not self.family.is_quadratic:
            return None
        return Satterthwaite.of(self.laplace, self.hyper_covariance)

    @cached_property
    def curves(self) -> list[CurveFacts]:
        return self.curves_under(None)

    def curves_under(self, robust: Robust | None) -> list[CurveFacts]:
        curves = [curve for smooth in self.model.smooths for curve in smooth.curves]
        if not curves:
            return []
        df = self.nobs - self.edf if isinstance(self.laplace.marginal.dispersion, str) else math.inf
        covariance = Inverse(self.information, ~self.estimate.held)
        with computing():
            return curve_facts(
                curves,
                self.estimate,
                covariance,
                self.objective.penalty_diagonal,
                self.dispersion,
                df,
                robust,
            )
