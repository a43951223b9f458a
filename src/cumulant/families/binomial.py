"""Binary responses and proportions."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

from cumulant.families.base import Curvature, Derivatives
from cumulant.families.elementary import compiled_rows, is_compiled
from cumulant.families.links import LINKS, Link
from cumulant.families.recipe import Recipe
from cumulant.families.scalar import ScalarFamily
from cumulant.families.special import poisson_at_its_mean
from cumulant.support.errors import DataError
from cumulant.support.types import Array


class Binomial(ScalarFamily):
    """The response is a proportion, and the number of trials is part of its weight."""

    name = "binomial"
    link = LINKS["logit"]
    response = "binary"
    is_count = can_be_overdispersed = True
    support = "between 0 and 1 (or, with `trials`, between 0 and the number of trials)"
    means = (0.0, 1.0)

    def canonical_link(self) -> Link:
        return LINKS["logit"]

    @property
    def is_canonical(self) -> bool:  # type: ignore[override]
        return self.link_name == "logit"

    @property
    def is_concave(self) -> bool:
        return self.link.is_log_concave

    def supports(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def variance(self, mu: Array) -> Array:
        return np.asarray(mu * (1 - mu))

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        if self.is_canonical:
            return _logistic(y, eta[0], curvature)
        success, failure = self.link.log_mean(eta[0]), self.link.log_complement(eta[0])
        entries = {}
        if curvature == "observed":
            entries[0, 0] = (y - 1) * failure.second - y * success.second
        elif curvature == "expected":
            entries[0, 0] = -success.first * failure.first
        loss = (y - 1) * failure.value - y * success.value
        return Derivatives(loss, ((y - 1) * failure.first - y * success.first)[None], entries)

    def third(self, y: Array, eta: Array, variances: Array) -> Array:
        if not self.is_canonical:
            return super().third(y, eta, variances)
        row = _logistic(np.full(len(y), 0.5), eta[0], "observed")  # its slope is mu - 1/2
        return np.asarray(-2 * row.slope * row.curvature[0, 0])

    def deviance(self, y: Array, eta: Array) -> Array:
        entropy = special.entr(y) + special.entr(1 - y)
        return np.asarray(2 * np.maximum(self.derivatives(y, eta).loss - entropy, 0))

    def pearson(self, y: Array, eta: Array) -> Array:
        half_log_odds = (self.link.log_mean(eta).value - self.link.log_complement(eta).value) / 2
        above = np.where(y > 0, y * np.exp(-half_log_odds), 0.0)
        return above - np.where(y < 1, (1 - y) * np.exp(half_log_odds), 0.0)

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        n = weights if trials is None else trials  # as in R, a proportion's weight is its trials
        peak = poisson_at_its_mean  # this form does not cancel for large n (Loader 2000)
        saturated = peak(n * y) + peak(n * (1 - y)) - peak(n)
        return np.asarray(weights * (saturated / n - self.deviance(y, eta) / 2))

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        from scipy import stats

        if not self.has_density:
            return super().distribution(eta, size, dispersion)
        if (fractional := np.abs(size - (trials := np.rint(size))) > 1e-6).any():
            raise DataError(
                f"The binomial distribution needs whole `trials`, not {size[fractional][0]:g}."
            )
        return stats.binom(trials.astype(np.int64), self.mean(eta)[0])

    def recipe(self) -> Recipe:
        note = "Shown for one trial. With several, y is their mean and w their number."
        return self._recipe("log(1 + exp(eta))", "0", "log(mu/(1 - mu))", note)


class QuasiBinomial(Binomial):
    name = "quasibinomial"
    estimates_dispersion = is_quasi = True
    has_density = False


def _logistic(y: Array, eta: Array, curvature: Curvature) -> Derivatives:
    """The logit link with a single exponential, taken on the side where it is small."""
    if is_compiled.get():
        return compiled_rows("logistic", y, eta, curvature)
    odds = np.exp(-np.abs(eta))
    total = 1 + odds
    tail = odds / total
    rounded_error = ~np.signbit(eta) - y
    # The first two terms are log1p(odds), which most processors compute at half the speed.
    loss = np.log(total) + (odds - (total - 1)) + rounded_error * eta
    slope = rounded_error - np.copysign(tail, eta)
    return Derivatives(loss, slope[None], {(0, 0): tail * (1 - tail)} if curvature else {})
