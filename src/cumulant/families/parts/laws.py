"""The distribution of a row's response, whose own parameters may differ from row to row."""

from __future__ import annotations

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import special

from cumulant.families.base import Derivatives
from cumulant.families.binomial import Binomial
from cumulant.families.links import Link, log1mexp
from cumulant.families.negative_binomial import NegativeBinomial
from cumulant.families.power import PowerVariance, Tweedie
from cumulant.families.scalar import ScalarFamily
from cumulant.families.special import stirling_error
from cumulant.support.types import Array

_STEP, _LONG_STEP = 1e-4, 2e-2
_NARROW, _NODES = 0.02, 8  # an interval's width, over its distance from the end of the range
_MOST_LOG = 60.0  # of a theta or a precision, which is as good as infinite long before
_AS_IF_INFINITE = 1e8  # beyond which SciPy's distributions lose more digits than their limits do


class Predictors(NamedTuple):
    """Some rows' predictors. Each of `own` is one number, or has one for each row.

    `size` is a row's trials, or the weight that divides its dispersion, or else 1.
    """

    eta: Array
    own: Sequence[Any]
    size: Any

    def take(self, rows: Array) -> Predictors:
        eta, size, *own = (v[rows] if np.ndim(v) else v for v in (self.eta, self.size, *self.own))
        return Predictors(eta, own, size)

    def moved(self, steps: Sequence[Any]) -> Predictors:
        own = [value + step for value, step in zip(self.own, steps[1:], strict=True)]
        return Predictors(self.eta + steps[0], own, self.size)


class Law(ABC):
    """`family` gives the link and the support. `names` are those of its own parameters, each of
    which is fitted as its log, unless `report` says otherwise."""

    names: tuple[str, ...] = ()
    stands_alone = False  # `family` is another distribution, so it is always in a `Composite`

    def __init__(self, family: ScalarFamily) -> None:
        self.family = family

    @property
    def name(self) -> str:
        return self.family.name

    def with_link(self, link: str | Link | None) -> Self:
        changed = copy.copy(self)
        changed.family = self.family.with_link(link)
        return changed

    @abstractmethod
    def derivatives(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        """The loss is minus the log density, less `log_base`. The curvature is the observed one."""

    def log_base(self, y: Array, at: Predictors) -> Array | float:
        """A term in the response and its size alone, which is 0 for a response of 0."""
        return 0.0

    @abstractmethod
    def distribution(self, at: Predictors) -> Any:
        """The rows' distributions, as a frozen `scipy.stats` one."""

    def mean(self, at: Predictors) -> Array:
        return self.family.mean(at.eta)

    @abstractmethod
    def variance(self, at: Predictors) -> Array: ...

    def statistic(self, y: Array) -> Array:
        return np.stack([y, y * y])

    def start(self, means: Array) -> Array:
        """The predictor and the own parameters, from the means of `statistic`."""
        return np.append(self.family.start(means[:1])[0], np.zeros(len(self.names)))

    def report(self, index: int, value: float) -> tuple[float, float]:
        """An own parameter as users know it, and the derivative of that."""
        return float(np.exp(value)), float(np.exp(value))

    def censored(self, low: Array, high: Array, at: Predictors, curved: bool) -> Derivatives:
        """The loss is minus the log probability between two ends, either of which may be open."""

        # The two tails of a narrow interval cancel, so its density is integrated instead.
        (least, most), width = self.family.means, high - low
        spread = np.sqrt(self.variance(at))
        is_narrow = width < np.minimum(_NARROW * np.minimum(low - least, most - high), spread)
        nodes, shares = special.roots_sh_legendre(_NODES)

        def loss(at: Predictors) -> Array:
            own = self.distribution(at)
            logs = log_between(own.logcdf, own.logsf, low, high)
            if is_narrow.any():
                densities = own.logpdf(low + np.outer(nodes, width))
                summed = special.logsumexp(densities, axis=0, b=np.outer(shares, width))
                logs = np.where(is_narrow, summed, logs)
            return -logs

        mu = self.family.link.mean_jet(at.eta)
        room = np.minimum(mu.value - self.family.means[0], self.family.means[1] - mu.value)
        unit = np.minimum(spread, room) / np.abs(mu.first)
        centre = loss(at)
        (by_eta, own), (by_spread, other) = (
            _along(loss, centre, at, way) for way in ([unit, 0], [0, 1])
        )
        entries = {}
        if curved:
            across = (_along(loss, centre, at, [unit, 1])[1] - own - other) / 2
            entries = {(0, 0): own / unit**2, (1, 0): across / unit, (1, 1): other}
        return Derivatives(centre, np.stack([by_eta / unit, by_spread]), entries)


def log_between(log_below: Any, log_above: Any, low: Array, high: Array) -> Array:
    """log P(low < Y <= high), from whichever tail is the smaller."""
    below, above = (log_below(low), log_below(high)), (log_above(high), log_above(low))
    less, more = np.where(below[1] <= above[1], below, above)
    return np.asarray(more + log1mexp(less - more))


def _along(
    function: Callable[[Predictors], Array], centre: Array, at: Predictors, way: Sequence[Any]
) -> tuple[Array, Array]:
    """The first two derivatives along a direction, by differences of the fourth order.

    Random effects and smooths take two more differences of these, which would magnify the rounding
    of short steps beyond their size.
    """
    up, down, far_up, far_down = (
        function(at.moved([count * _LONG_STEP * each for each in way])) - centre
        for count in (1, -1, 2, -2)
    )
    first = (8 * (up - down) - (far_up - far_down)) / (12 * _LONG_STEP)
    return first, (16 * (up + down) - (far_up + far_down)) / (12 * _LONG_STEP**2)


class Plain(Law):
    """A family whose loss already has all of its parameters, as the negative binomial's does."""

    def __init__(self, family: ScalarFamily) -> None:
        self.family, self.names = family, tuple(family.auxiliary_names)

    def _family(self, at: Predictors, most: Any = math.inf) -> ScalarFamily:
        if not self.names:
            return self.family
        own = np.clip(at.own[0], -_MOST_LOG, _MOST_LOG)
        values = {self.names[0]: np.minimum(np.exp(own), most)}
        return self.family._with(auxiliary=(own,), **values)

    def derivatives(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        row = self._family(at).derivatives(y, at.eta[None], "observed" if curved else None)
        if self.family.response != "binary":
            return row
        entries = {place: entry * at.size for place, entry in row.curvature.items()}
        return Derivatives(row.loss * at.size, row.slope * at.size, entries)

    def log_base(self, y: Array, at: Predictors) -> Array:
        size = np.broadcast_to(at.size, y.shape)
        logs = self._family(at).log_density(y, at.eta[None], size, None, 1.0)
        return np.asarray(logs + self.derivatives(y, at, False).loss)

    def distribution(self, at: Predictors) -> Any:
        is_counts = isinstance(self.family, NegativeBinomial)
        most = _AS_IF_INFINITE * self.mean(at).clip(min=1e-300) if is_counts else math.inf
        size = np.broadcast_to(at.size, at.eta.shape)
        return self._family(at, most).distribution(at.eta[None], size, 1.0)

    def variance(self, at: Predictors) -> Array:
        return np.asarray(self._family(at).variance(self.mean(at)) / at.size)

    def start(self, means: Array) -> Array:
        return self.family.start(np.array([means[0], means[0] - means[1]]))


class Dispersed(Law):
    """A gamma, inverse Gaussian or Tweedie family, with its dispersion as a parameter."""

    family: PowerVariance
    names: tuple[str, ...] = ("dispersion",)

    def _family(self, at: Predictors) -> PowerVariance:
        return self.family

    def derivatives(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        family, precision = self._family(at), at.size * np.exp(-at.own[0])
        row = family.derivatives(y, at.eta[None], "observed" if curved else None)
        misfit, by_eta = precision * row.loss, precision * row.slope[0]
        rest, first, second = self._normaliser(y, at)
        entries = {}
        if curved:
            entries = {(0, 0): precision * row.curvature[0, 0], (1, 0): -by_eta}
            entries[1, 1] = misfit + second
        return Derivatives(misfit + rest, np.stack([by_eta, first - misfit]), entries)

    def _normaliser(self, y: Array, at: Predictors) -> tuple[Array, Any, Any]:
        """Minus the log density where the mean is y, and its derivatives by the log dispersion."""
        family, precision = self._family(at), at.size * np.exp(-at.own[0])
        loss = -family.saturated(y, precision + 0 * y)
        if family.power < 2:
            up, down = (
                -family.saturated(y, precision * math.exp(h) + 0 * y) for h in (-_STEP, _STEP)
            )
            return loss, (up - down) / (2 * _STEP), (up + down - 2 * loss) / _STEP**2
        if family.power > 2:
            return loss, 0.5, 0.0
        first, second = (precision**d * stirling_error(precision, d) for d in (1, 2))
        return loss, 0.5 - first, first + second

    def censored(self, low: Array, high: Array, at: Predictors, curved: bool) -> Derivatives:
        between = partial(self._between, low, high)
        loss, by_eta, bend = centre = between(at)
        first, second = _along(between, centre, at, [0, 1])
        entries = {(0, 0): bend, (1, 0): first[1], (1, 1): second[0]} if curved else {}
        return Derivatives(loss, np.stack([by_eta, first[0]]), entries)

    def _between(self, low: Array, high: Array, at: Predictors) -> Array:
        """A censored row's loss, and its two derivatives by the predictor."""
        own, (mu, first, second) = self.distribution(at), self.family.link.mean_jet(at.eta)
        log, ends = log_between(own.logcdf, own.logsf, low, high), np.stack([low, high])
        y = np.where(is_closed := (ends > 0) & (ends < np.inf), ends, mu)
        ratio, shape = y / mu, at.size * np.exp(-at.own[0]) * mu ** (2 - self.family.power)
        # `fall` is minus the slope of the distribution function by log(mu), and `bend` is its own.
        fall = density = np.where(is_closed, y * np.exp(own.logpdf(y) - log), 0.0)
        bend = shape * (ratio - 1) * density
        if self.family.power == 3:
            root = np.sqrt(shape * ratio / 2)
            fall = 2 * math.sqrt(math.pi) * root * special.erfcx(root * (1 + 1 / ratio)) * density
            bend = 2 * shape * (ratio * density - fall) - fall
        by_log, rate = fall[1] - fall[0], first / mu
        curvature = (bend[1] - bend[0] + by_log**2 - by_log) * rate**2 + by_log * second / mu
        return np.stack([-log, by_log * rate, curvature])

    def distribution(self, at: Predictors) -> Any:
        size = np.broadcast_to(at.size, at.eta.shape)
        return self._family(at).distribution(at.eta[None], size, np.exp(at.own[0]))

    def variance(self, at: Predictors) -> Array:
        return np.asarray(self._family(at).variance(self.mean(at)) * np.exp(at.own[0]) / at.size)

    def start(self, means: Array) -> Array:
        variance = max(means[1] - means[0] ** 2, 1e-12 * means[1])
        start = super().start(means)
        start[1] = np.log(variance / self.family.variance(means[0]))
        return start


class TweediePower(Dispersed):
    """Its second own parameter is the logit of the power less 1."""

    names, stands_alone = ("dispersion", "power"), True

    def __init__(self) -> None:
        self.family = Tweedie(1.5)

    def _family(self, at: Predictors) -> PowerVariance:
        return self.family._with(power=self.report(1, at.own[1])[0])

    def with_link(self, link: str | Link | None) -> Self:
        if link == "canonical":
            raise ValueError("The canonical link depends on the power. Give cm.Tweedie(power).")
        return super().with_link(link)

    def derivatives(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        own = super().derivatives
        row = own(y, at, curved)
        up, down = (own(y, at.moved([0, 0, h]), False) for h in (_STEP, -_STEP))
        if curved:
            for j in 0, 1:
                row.curvature[2, j] = (up.slope[j] - down.slope[j]) / (2 * _STEP)
            row.curvature[2, 2] = (up.loss + down.loss - 2 * row.loss) / _STEP**2
        return row._replace(slope=np.vstack([row.slope, (up.loss - down.loss) / (2 * _STEP)]))

    def report(self, index: int, value: float) -> tuple[float, float]:
        if not index:
            return super().report(index, value)
        share = float(special.expit(np.clip(value, -12, 12)))
        return 1 + share, share * (1 - share)


class BetaBinomial(Law):
    """A binomial whose chance has a beta distribution, with shapes that add up to the precision."""

    name, names, stands_alone = "beta_binomial", ("precision",), True

    def __init__(self) -> None:
        self.family = Binomial()

    def _precision(self, at: Predictors) -> Any:
        return np.exp(np.clip(at.own[0], -_MOST_LOG, _MOST_LOG))

    def derivatives(self, y: Array, at: Predictors, curved: bool) -> Derivatives:
        link, n, precision = self.family.link, at.size + 0 * y, self._precision(at)
        u, v, k = link.log_mean(at.eta), link.log_complement(at.eta), np.rint(y * n)
        a, b = _rising(precision * np.exp(u.value), k), _rising(precision * np.exp(v.value), n - k)
        whole, by_u, by_v = _rising(precision + 0 * y, n), -k - a[1], k - n - b[1]
        loss = whole[0] - a[0] - b[0] - k * u.value - (n - k) * v.value
        entries = {}
        if curved:
            entries[0, 0] = by_u * u.second + by_v * v.second - a[2] * u.first**2
            entries[0, 0] -= b[2] * v.first**2
            entries[1, 0], entries[1, 1] = -a[2] * u.first - b[2] * v.first, whole[2] - a[2] - b[2]
        slope = np.stack([by_u * u.first + by_v * v.first, whole[1] - a[1] - b[1]])
        return Derivatives(loss, slope, entries)

    def log_base(self, y: Array, at: Predictors) -> Array:
        n, k = at.size, np.rint(y * at.size)
        return np.asarray(-np.log1p(n) - special.betaln(k + 1, n - k + 1))

    def distribution(self, at: Predictors) -> Any:
        from scipy import stats

        precision = np.minimum(self._precision(at), _AS_IF_INFINITE)
        trials = self.family.distribution(at.eta[None], at.size + 0 * at.eta, 1.0).args[0]
        rest = np.exp(self.family.link.log_complement(at.eta).value)
        shapes = (np.maximum(precision * share, 1e-300) for share in (self.mean(at), rest))
        return stats.betabinom(trials, *shapes)

    def variance(self, at: Predictors) -> Array:
        precision = self._precision(at)
        share = (precision + at.size) / (precision + 1) / at.size
        return np.asarray(self.family.variance(self.mean(at)) * share)

    def start(self, means: Array) -> Array:
        return np.append(super().start(means)[0], 2.0)


def _rising(a: Array, k: Array) -> tuple[Array, Array, Array]:
    """The log of a (a + 1) ... (a + k - 1) / a ** k, and its two derivatives by log(a).

    Stirling's series keeps their digits as a grows.
    """
    total, logs = a + k, np.log1p(k / a)
    errors = [a**d * (stirling_error(total, d) - stirling_error(a, d)) for d in range(3)]
    first, share = a * logs + errors[1], k / total
    second = first - a * share * (1 + 0.5 / total) + errors[2]
    return (total - 0.5) * logs - k + errors[0], first - k + share / 2, second
