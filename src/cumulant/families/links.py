"""Links: from a linear predictor eta to a mean mu, accurate far into the tails."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from cumulant.support.types import Array


class Jet(NamedTuple):
    """A function of eta, with its first and second derivatives."""

    value: Array
    first: Any
    second: Any

    def log(self) -> Jet:
        ratio = self.first / self.value
        return Jet(np.log(self.value), ratio, self.second / self.value - ratio**2)

    def exp(self) -> Jet:
        value = np.exp(self.value)
        return Jet(value, value * self.first, value * (self.second + self.first**2))


class Link(ABC):
    name: str
    means: tuple[float, float]  # the ends of the range of mu
    formula: str  # mu in terms of the predictor z, for `Family.explain`
    power = math.nan  # where eta is a power of mu; zero for its log
    is_log_concave = False  # whether log(mu) and log(1 - mu) both are concave

    @abstractmethod
    def predictor(self, mu: Any) -> Any:
        """eta as a function of mu: the link itself."""

    @abstractmethod
    def mean(self, eta: Array) -> Array:
        """mu. It is NaN where eta is outside the link's domain."""

    @abstractmethod
    def log_mean(self, eta: Array) -> Jet:
        """log(mu)."""

    def mean_jet(self, eta: Array) -> Jet:
        """mu, with its derivatives."""
        return self.log_mean(eta).exp()

    def log_complement(self, eta: Array) -> Jet:
        """log(1 - mu)."""
        mu, first, second = self.mean_jet(eta)
        return Jet(1 - mu, -first, -second).log()._replace(value=np.log1p(-mu))

    @property
    def setting(self) -> Any:
        """The link as a saved model names it."""
        return self.name


class Log(Link):
    name, means, formula = "log", (0.0, math.inf), "exp(z)"
    power, is_log_concave = 0.0, True

    def predictor(self, mu: Any) -> Any:
        return np.log(mu)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def log_mean(self, eta: Array) -> Jet:
        return Jet(eta, 1.0, 0.0)

    def log_complement(self, eta: Array) -> Jet:
        odds = 1 / np.expm1(-eta)
        return Jet(log1mexp(eta), -odds, -odds * (1 + odds))


class _Monomial(Link):
    """eta = factor * mu ** exponent."""

    def __init__(self, name: str, exponent: float, factor: float = 1.0) -> None:
        self.name, self.exponent, self.factor = name, exponent, factor
        self.power, self.is_log_concave = exponent, 0 < exponent <= 1
        self.means = (-math.inf if abs(exponent) == 1 else 0.0, math.inf)
        self.formula = f"(z/({factor!r}))**(1/({exponent!r}))"

    def predictor(self, mu: Any) -> Any:
        return self.factor * np.power(mu, float(self.exponent))

    def mean(self, eta: Array) -> Array:
        base = eta / self.factor
        if abs(self.exponent) != 1:
            base = np.where(base >= 0, base, np.nan)
        return base ** (1 / self.exponent)

    def mean_jet(self, eta: Array) -> Jet:
        if self.exponent == 1:
            return Jet(self.mean(eta), 1 / self.factor, 0.0)
        mu, root = self.mean(eta), 1 / self.exponent
        return Jet(mu, root * mu / eta, root * (root - 1) * mu / eta**2)

    def log_mean(self, eta: Array) -> Jet:
        first = 1 / (self.exponent * eta)
        return Jet(np.log(eta / self.factor) / self.exponent, first, -first / eta)


class Power(_Monomial):
    """The link eta = mu ** p. `Power(0)` is the log link.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "y": [1, 8, 27, 64]}
    >>> cm.glm("y ~ 0 + x", data, "poisson", link=cm.Power(1 / 3)).coef.round(6).tolist()
    [1.0]
    """

    def __init__(self, p: float) -> None:
        if not (isinstance(p, (float, Real)) and math.isfinite(p)):
            raise ValueError(f"The power of a link must be a finite number, not {p!r}.")
        super().__init__(f"power({p:g})", float(p))

    @property
    def setting(self) -> float:
        return self.exponent

    def __repr__(self) -> str:
        return f"Power({self.exponent!r})"


class _Symmetric(Link):
    """mu is the distribution function of a density symmetric about zero."""

    means = (0.0, 1.0)

    def log_complement(self, eta: Array) -> Jet:
        value, first, second = self.log_mean(-eta)
        return Jet(value, -first, second)


class Logit(_Symmetric):
    name, formula = "logit", "1/(1 + exp(-z))"
    is_log_concave = True

    def predictor(self, mu: Any) -> Any:
        return special.logit(mu)

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.expit(eta))

    def log_mean(self, eta: Array) -> Jet:
        rest = special.expit(-eta)
        return Jet(special.log_expit(eta), rest, -rest * special.expit(eta))


class Probit(_Symmetric):
    name, formula = "probit", "(1 + erf(z/sqrt(2)))/2"
    is_log_concave = True

    def predictor(self, mu: Any) -> Any:
        return special.ndtri(mu)

    def mean(self, eta: Array) -> Array:
        return np.asarray(special.ndtr(eta))

    def log_mean(self, eta: Array) -> Jet:
        hazard = math.sqrt(2 / math.pi) / special.erfcx(-eta / math.sqrt(2))
        return Jet(special.log_ndtr(eta), hazard, -hazard * (eta + hazard))


class Cauchit(_Symmetric):
    name, formula = "cauchit", "1/2 + atan(z)/pi"

    def predictor(self, mu: Any) -> Any:
        return np.sign(mu - 0.5) / np.tan(math.pi * np.minimum(mu, 1 - mu))

    def mean(self, eta: Array) -> Array:
        return np.arctan2(1, -eta) / math.pi

    def log_mean(self, eta: Array) -> Jet:
        tail, density = self.mean(-np.abs(eta)), 1 / (math.pi * (1 + eta**2))
        hazard = density / np.where(eta > 0, 1 - tail, tail)
        value = np.where(eta > 0, np.log1p(-tail), np.log(tail))
        return Jet(value, hazard, -hazard * (2 * math.pi * eta * density + hazard))


class CLogLog(Link):
    name, means, formula = "cloglog", (0.0, 1.0), "1 - exp(-exp(z))"
    is_log_concave = True

    def predictor(self, mu: Any) -> Any:
        return np.log(-np.log1p(-mu))

    def mean(self, eta: Array) -> Array:
        return -np.expm1(-np.exp(eta))

    def log_mean(self, eta: Array) -> Jet:
        hazard = -self.log_complement(eta).value
        first = 1 / special.exprel(hazard)
        value = np.where(eta < -40, eta, log1mexp(-hazard))
        return Jet(value, first, first * (1 - hazard - first))

    def log_complement(self, eta: Array) -> Jet:
        value = -np.exp(np.minimum(eta, 700))  # finite, so that a zero times it is zero
        return Jet(value, value, value)


@dataclass(frozen=True)
class NegativeBinomialCanonical(Link):
    """eta = log(mu / (mu + theta))."""

    theta: float
    name, formula = "canonical", "theta*exp(z)/(1 - exp(z))"
    means = (0.0, math.inf)

    def predictor(self, mu: Any) -> Any:
        return -np.log1p(np.divide(self.theta, mu))

    def mean(self, eta: Array) -> Array:
        return np.where(eta < 0, self.theta / np.expm1(-eta), np.nan)

    def log_mean(self, eta: Array) -> Jet:
        value, first, second = LINKS["log"].log_complement(eta)
        return Jet(math.log(self.theta) + eta - value, 1 - first, -second)


def natural_parameter(power: float) -> Link:
    """The canonical link of the variance function mu ** power."""
    if power in (0, 1):
        return LINKS["log" if power else "identity"]
    return _Monomial("canonical", 1 - power, 1 / (1 - power))


def log1mexp(x: Array) -> Array:
    """log(1 - exp(x)), accurate at both ends."""
    return np.where(x > -math.log(2), np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


LINKS: dict[str, Link] = {
    link.name: link
    for link in (
        _Monomial("identity", 1),
        Log(),
        Logit(),
        Probit(),
        CLogLog(),
        Cauchit(),
        _Monomial("sqrt", 0.5),
        _Monomial("inverse", -1),
        _Monomial("inverse_squared", -2),
    )
}
