"""The family that puts the parts together."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from scipy import special

from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.families.gaussian import Gaussian
from cumulant.families.links import Link
from cumulant.families.parts import zeros
from cumulant.families.parts.laws import Dispersed, Law, Plain, Predictors
from cumulant.families.parts.location_scale import Normal
from cumulant.families.power import PowerVariance
from cumulant.families.recipe import Recipe
from cumulant.families.scalar import ScalarFamily
from cumulant.support.types import Array, Json, Level


class Wrappers(NamedTuple):
    zero: Literal["zero_inflation", "hurdle"] | None = None
    varies: bool = False  # whether the law's first own parameter has a formula
    censored: bool = False
    known: float | None = None  # the dispersion


class Composite(Family):
    """It is fitted by maximum likelihood in all its parameters, with the observed information.

    Its auxiliary predictors are the law's own parameters, and then any zero part. Those that are
    `modelled` have a design, so `at` takes a value for each row. `y` has the response, or the two
    ends that it lies between, and then each row's size, as `Predictors` has it.
    """

    is_composite, information = True, "observed"

    def __init__(self, law: Law, wrappers: Wrappers = Wrappers()) -> None:
        family, self.law, self.wrappers = law.family, law, wrappers
        self.name, self.link, self.means = law.name, family.link, family.means
        self.is_count, self.counts_events = family.is_count, family.counts_events
        self.response, self.is_continuous = family.response, family.is_continuous
        self.has_mass_at_zero = not self.is_count and bool(wrappers.zero or family.has_mass_at_zero)
        self._known = 1.0 if family.name == "exponential" else wrappers.known
        self.parts = law.names[bool(self._known) :] + ("zero",) * bool(wrappers.zero)
        self.modelled = law.names[: wrappers.varies] + ("zero",) * bool(wrappers.zero)
        self.n_auxiliary = len(self.parts)
        self.ratio_name = "ratio" if self.modelled else family.ratio_name
        self.support = "a whole number, zero or more" if self.is_count else family.support
        if self.response == "binary":
            self.support = "a whole number of successes, out of a whole number of `trials`"
        elif self.is_continuous and wrappers.zero:
            self.support = f"zero, or {family.support}"

    @classmethod
    def of(cls, family: Family, wrappers: Wrappers) -> Family:
        """The family with these wrappers and no others, or the reason that they do not suit it."""
        law = family.law if isinstance(family, Composite) else None
        if not any(wrappers[:3]) and not (law and law.stands_alone):
            return law.family if law else family
        law = law or _law_of(family)
        own, name = law.family, law.name
        if wrappers.zero and own.means[0] < 0:
            raise ValueError(
                f"`{wrappers.zero}` is for counts and positive amounts, and a {name} response can "
                "be negative. For amounts that stop at zero, write censored(y, left=0)."
            )
        if wrappers.zero == "hurdle" and (own.response == "binary" or own.has_mass_at_zero):
            other = "`zero_inflation`" if own.is_count else "the gamma family for the amounts"
            raise ValueError(
                f"Beyond a hurdle, the mean of a {name} response would depend on each row's "
                f"{'trials' if own.is_count else 'weight'}. Use {other}."
            )
        if wrappers.varies and (not law.names or name == "exponential"):
            other = "beta_binomial" if own.response == "binary" else "negative_binomial"
            raise ValueError(
                f"This {name} family has no dispersion for a formula to describe. Use "
                f"{other if own.is_count else 'gamma'}, which estimates one."
            )
        if wrappers.censored and not own.is_continuous:
            raise ValueError(
                f"Censoring needs a continuous family, such as weibull or gaussian, not {name}."
            )
        return cls(law, wrappers)

    # Setting up

    def with_link(self, link: str | Link | None) -> Self:
        return type(self)(self.law.with_link(link), self.wrappers)

    def for_response(self, labels: Sequence[Level]) -> Self:
        return self._with(auxiliary=())

    def at(self, auxiliary: Sequence[Any] | Array) -> Self:
        """A list has each part's value for the rows. An array has coefficients, which do not give
        those values where a part has a formula, so the values are then left unset."""
        is_open = isinstance(auxiliary, np.ndarray) and len(auxiliary) and self.modelled
        return self._with(auxiliary=None if is_open else tuple(auxiliary))

    def moved(self, moves: Array) -> Self:
        """With each row's auxiliary predictors moved by its own amounts. A power is one number."""
        own = zip(self.parts, self.auxiliary, moves, strict=True)
        return self.at([a + (move.mean() if name == "power" else move) for name, a, move in own])

    def settings(self) -> Json:
        return {} if self.law.stands_alone else self.law.family.settings()

    @property
    def weights_are_precisions(self) -> bool:
        return "dispersion" in self.law.names

    @property
    def has_hurdle(self) -> bool:
        """Whether the law has no share in the zeros."""
        return self.wrappers.zero == "hurdle" or bool(self.wrappers.zero and self.is_continuous)

    @property
    def has_sizes(self) -> bool:
        """Whether a row's weight is part of its distribution. Otherwise it repeats the row."""
        return self.weights_are_precisions or self.response == "binary"

    @property
    def domain(self) -> tuple[float, float]:
        return self.law.family.domain

    def packed(self, y: Array, trials: Array | None, weights: Array | None) -> Array:
        size = trials if trials is not None else weights if self.has_sizes else None
        return np.vstack([y, np.ones(y.shape[-1]) if size is None else size])

    def supports(self, y: Array) -> Array:
        value = self.central(y)
        is_valid = self.law.family.supports(value)
        if self.is_count:
            counts = np.stack([value * y[-1], y[-1]])
            is_valid &= (np.abs(counts - np.rint(counts)) <= 1e-6).all(axis=0)
        return np.asarray(is_valid | self._is_zero(y) & bool(self.wrappers.zero))

    def central(self, y: Array) -> Array:
        """The response, or a value that stands for the ends between which it lies."""
        if not self.wrappers.censored:
            return np.asarray(y[0])
        low, high = y[:2]
        return np.asarray(
            np.where(low == -np.inf, high, np.where(high == np.inf, low, (low + high) / 2))
        )

    def is_censored(self, y: Array) -> Array:
        return np.asarray(y[0] != y[int(self.wrappers.censored)])

    def _is_zero(self, y: Array) -> Array:
        return np.asarray((y[0] == 0) & ~self.is_censored(y))

    # Fitting

    def statistic(self, y: Array) -> Array:
        """Whether a row is zero, is open below, is open above and has several trials; one over
        its size; then the law's own, of the rows that it describes."""
        is_zero, high = self._is_zero(y), y[int(self.wrappers.censored)]
        own = self.law.statistic(self.central(y))
        own = np.where(is_zero & bool(self.wrappers.zero), 0.0, own)
        return np.vstack([is_zero, y[0] == -np.inf, high == np.inf, y[-1] > 1, 1 / y[-1], own])

    def start(self, means: Array) -> Array:
        is_mixed, has_zero = not self.has_hurdle, bool(self.wrappers.zero)
        share = np.clip(means[0] / (1 + is_mixed), 0.01, 0.99)
        own = self.law.start(means[5:] / (1 - has_zero * (share if is_mixed else means[0])))
        if self.weights_are_precisions:
            own[1] -= np.log(means[4])
        return np.append(np.delete(own, [1] * bool(self._known)), [special.logit(share)] * has_zero)

    def _at(self, eta: Array, size: Any) -> Predictors:
        own = self.auxiliary[: self.n_auxiliary - bool(self.wrappers.zero)]
        return Predictors(eta[0], (math.log(self._known), *own) if self._known else own, size)

    def _of_law(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        value = self.central(y)
        if self.is_continuous and self.wrappers.zero:
            # The law does not count at a zero, so any value that it allows will do.
            value = np.where(value == 0, 0.5, value)
        row = self.law.derivatives(value, at, curved)
        if len(rows := np.flatnonzero(self.is_censored(y))):
            own = self.law.censored(y[0, rows], y[1, rows], at.take(rows), curved)
            row.loss[rows], row.slope[:, rows] = own.loss, own.slope
            for place, entry in own.curvature.items():
                row.curvature[place][rows] = entry
        if self.wrappers.zero == "hurdle" and not self.is_continuous:
            row = zeros.truncated(row, self.law.derivatives(0 * value, at, curved))
        if not self._known:
            return row
        pairs = ((i, j) for i, j in row.curvature if 1 not in (i, j))
        entries = {(max(i - 1, 0), max(j - 1, 0)): row.curvature[i, j] for i, j in pairs}
        return Derivatives(row.loss, np.delete(row.slope, 1, axis=0), entries)

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        """The rows' weights include their sizes, so the loss is divided by them. In place of an
        expected curvature there is a diagonal one of about its size, to steer by."""
        size = y[-1] if self.has_sizes else 1.0
        row = self._of_law(y, self._at(eta, size), bool(curvature))
        if self.wrappers.zero:
            wrap = zeros.hurdled if self.has_hurdle else zeros.inflated
            row = wrap(row, self._is_zero(y), self.auxiliary[-1])
        entries = row.curvature
        if curvature == "expected":
            own = enumerate(row.slope)
            entries = {(i, i): np.maximum(np.abs(entries[i, i]), s * s) for i, s in own}
        if not np.ndim(size):
            return row._replace(curvature=entries)
        entries = {place: entry / size for place, entry in entries.items()}
        return Derivatives(row.loss / size, row.slope / size, entries)

    # Results

    def _multiple(self, at: Predictors) -> Any:
        """What the zero part multiplies the law's probabilities above zero by."""
        if not self.wrappers.zero:
            return 1.0
        rest = special.expit(-self.auxiliary[-1]) + np.zeros(len(at.eta))
        if self.wrappers.zero == "zero_inflation" or self.is_continuous:
            return rest
        return rest / -np.expm1(-self.law.derivatives(np.zeros(len(rest)), at, False).loss)

    def mean(self, eta: Array) -> Array:
        """The mean of the whole response, with its zeros and as if it were not censored."""
        at = self._at(eta, 1.0)
        multiple = self._multiple(at)
        return np.where(multiple == 0, 0.0, multiple * self.law.mean(at))[None]

    def part(self, name: str, eta: Array) -> Array:
        """The law's own "mean", or the value of another part."""
        if name == "mean":
            return self.law.mean(self._at(eta, 1.0))[None]
        value = self.auxiliary[self.parts.index(name)]
        value = self.law.report(1, value)[0] if name == "power" else value
        value = {"zero": special.expit, "power": float}.get(name, np.exp)(value)
        return np.asarray(value + np.zeros(eta.shape))

    def observed(self, y: Array) -> Array:
        return np.where(self.is_censored(y), np.nan, y[0])[None]

    def row_variance(self, eta: Array, size: Array) -> Array:
        at = self._at(eta, size)
        multiple, mean = self._multiple(at), self.law.mean(at)
        return np.asarray(multiple * (self.law.variance(at) + (1 - multiple) * mean**2))

    def pearson(self, y: Array, eta: Array) -> Array:
        variance = self.row_variance(eta, y[-1]) * y[-1]
        return np.asarray((self.observed(y) - self.mean(eta)) / np.sqrt(variance))

    def log_density(
        self, y: Array, eta: Array, weights: Array, trials: Array | None, dispersion: Any
    ) -> Array:
        base = self.law.log_base(y[0], self._at(eta, y[-1]))
        has_base = ~self.is_censored(y) & ~(self._is_zero(y) & bool(self.wrappers.zero))
        logs = np.where(has_base, base, 0.0) / y[-1] - self.derivatives(y, eta).loss
        return np.asarray(weights * logs)

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        at = self._at(eta, size)
        own = self.law.distribution(at)
        return zeros.WithZeros(own, self._multiple(at)) if self.wrappers.zero else own

    @property
    def auxiliary_names(self) -> list[str]:
        return [name for name in self.parts if name not in self.modelled]

    def report(self, auxiliary: Array) -> tuple[Array, Array]:
        own = zip(map(self.law.names.index, self.auxiliary_names), auxiliary, strict=True)
        values, slopes = np.reshape([self.law.report(*each) for each in own], (-1, 2)).T
        return values, slopes

    def fitted(self, reported: Array, dispersion: Any) -> Self:
        values = dict(zip(self.auxiliary_names, reported.tolist(), strict=True))
        return self._with(**self.settings(), **values)

    def recipe(self) -> Recipe:
        if self.law.stands_alone or any(self.wrappers[:3]):
            raise ValueError(
                f"This {self.name} model is not an exponential family, so there is no such form to "
                "explain. The manual's page on models of several parts gives its likelihood."
            )
        return self.law.family.recipe()


def _law_of(family: Family) -> Law:
    if not (isinstance(family, ScalarFamily) and family.has_density):
        raise ValueError(
            "Extra zeros, a formula for the dispersion and censoring need one response with a "
            f"distribution function, which the {family.name} family does not give. Use another, "
            "such as negative_binomial, beta_binomial, gamma or gaussian."
        )
    if isinstance(family, Gaussian):
        return Normal(family)
    is_dispersed = isinstance(family, PowerVariance) and not family.is_count
    return Dispersed(family) if is_dispersed else Plain(family)
