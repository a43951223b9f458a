"""The user's own family: any density exp(log_base(y) + eta . statistic(y) - log_partition(eta))."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.families.recipe import MOST_COMPONENTS, Recipe
from cumulant.families.special import tabulated
from cumulant.support.errors import FormulaError
from cumulant.support.types import Array, Json, Level

if TYPE_CHECKING:
    from cumulant.families.derived import Derived


class ExponentialFamily(Family):
    """The family with the density exp(log_base(y) + eta . statistic(y) - log_partition(eta)).

    Each argument is an expression, as text that is never run. `statistic` and `log_base` are in
    `y`, and `log_partition` in `eta`; where `statistic` is a list, in `eta1`, `eta2` and so on,
    each with coefficients of its own. `support` (in `y`) and `domain` (in `eta`) are comparisons
    joined by `and`. `natural` gives a single `eta` in terms of the linear predictor `z`, where
    that is not `eta` itself. Predictions are the expected statistic. Without `log_base` the
    coefficients and tests are the same, but `loglik` and `aic` are NaN, unless the probabilities
    of the counts add up to 1 as they are.

    >>> import cumulant as cm
    >>> rayleigh = cm.ExponentialFamily(
    ...     "y**2", "-log(-2*eta)", log_base="log(y)", support="y > 0", domain="eta < 0"
    ... )
    >>> cm.glm("speed ~ 1", {"speed": [1, 1, 2]}, rayleigh).coef.round(6).tolist()
    [-0.5]
    """

    name = "custom"
    mean_is_of_statistic = True

    def __init__(
        self,
        statistic: str | Sequence[str],
        log_partition: str,
        log_base: str | None = None,
        support: str | None = None,
        domain: str | None = None,
        natural: str | None = None,
    ) -> None:
        statistics = tuple(statistic) if isinstance(statistic, list | tuple) else (statistic,)
        optional = {"log_base": log_base, "support": support, "domain": domain, "natural": natural}
        given = {name: text for name, text in optional.items() if text is not None}
        self._settings: Json = {"log_partition": log_partition, **given}
        for name, text in [*(("statistic", each) for each in statistics), *self._settings.items()]:
            if not isinstance(text, str):
                raise FormulaError(f"{name} must be an expression in quotes, not {text!r:.40}.")
        if not 1 <= len(statistics) <= MOST_COMPONENTS:
            raise FormulaError(
                f"A family takes 1 to {MOST_COMPONENTS} statistics, not {len(statistics):,}."
            )
        if natural is not None and len(statistics) > 1:
            raise FormulaError("`natural` is for a single statistic. With several, leave it out.")
        self._statistics: tuple[Any, ...] = statistics
        log_base = "0" if log_base is None else log_base
        self._texts = statistics, log_partition, log_base, support, domain, natural
        self.support = "a number at which the statistic and log_base are finite"
        if support is not None:
            self.support = f"such that {' '.join(support.split())}, and {self.support}"
        self.is_canonical = natural is None
        self.takes_offset = self._derived.k == 1
        self.may_recede = self._derived.k > 1

    @property
    def _derived(self) -> Derived:
        """Looked up by the texts, so that an instance holds nothing else and pickles as them."""
        from cumulant.families.derived import derive

        return derive(*self._texts)

    def settings(self) -> Json:
        statistic = list(self._statistics) if self.predictors else self._statistics[0]
        return {"statistic": statistic, **self._settings}

    @property
    def link_name(self) -> str:
        natural = self._settings.get("natural")
        return "canonical" if natural is None else f"eta = {' '.join(natural.split())}"

    @property
    def predictors(self) -> tuple[Level, ...] | None:
        count = len(self._statistics)
        return None if count == 1 else tuple(f"eta{i + 1}" for i in range(count))

    @property
    def outcomes(self) -> tuple[Level, ...] | None:
        return self._statistics if self.predictors else None

    @property
    def domain(self) -> tuple[float, float]:
        return self._derived.interval

    def supports(self, y: Array) -> Array:
        return tabulated(self._supports, y) if y.min(initial=0) == 0 else self._supports(y)

    def _supports(self, y: Array) -> Array:
        derived = self._derived
        stated = derived.support(y[None])
        parts = [*derived.statistic(y[None], stated), *derived.log_base(y[None], stated)]
        return np.asarray(np.isfinite(parts).all(axis=0))

    def statistic(self, y: Array) -> Array:
        return np.array(self._derived.statistic(y[None]))

    def log_base(self, y: Array) -> Array:
        """If none was given it is unknown, and so is the log density, unless zero proves right."""
        if "log_base" in self._settings:
            return self._derived.log_base(y[None])[0].copy()
        return np.where((y % 1 == 0) & (y >= 0) & (y <= self._last_count()), 0.0, np.nan)

    def _last_count(self) -> float:
        """The count up to which probabilities add up to 1 with no log_base, or -1 for none."""
        y, ends = np.arange(4096.0), set[float]()
        with np.errstate(all="ignore"):
            y = y[self._supports(y)]
            for z in self._derived.probes.T[:3]:
                totals = np.exp(-self.derivatives(y, np.outer(z, np.ones(len(y)))).loss).cumsum()
                whole = y[np.abs(totals - 1) < 1e-9]
                ends.add(-1 if not len(whole) else np.inf if whole[-1] == 4095 else whole[-1])
        return ends.pop() if len(ends) == 1 else -1

    def start(self, means: Array) -> Array:
        """The maximum with an intercept alone, by Newton's method from the best point known."""
        derived = self._derived
        if self._escape_direction(means[:1])[0]:
            return np.asarray(derived.probes[:, 0])
        seen = list(means[:, None])
        z = derived.probes[:, [np.nanargmin(self._derivatives(seen, derived.probes, None).loss)]]
        lengths = 0.5 ** np.arange(40)
        with contextlib.suppress(np.linalg.LinAlgError):
            for _ in range(200):
                loss, slope, entries = self._derivatives(seen, z, "expected")
                step = np.linalg.solve(derived.matrices(list(entries.values()))[0], slope)
                if not (step * slope).sum() > 1e-14 * (1 + abs(loss[0])):
                    break
                tried = (z - length * step for length in lengths)
                better = (t for t in tried if self._derivatives(seen, t, None).loss[0] < loss[0])
                if (moved := next(better, None)) is None:
                    break
                z = moved
        return np.asarray(z[:, 0])

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives:
        return self._derivatives(self._derived.statistic(y[None]), eta, curvature)

    def _derivatives(self, seen: list[Array], z: Array, curvature: Curvature) -> Derivatives:
        derived = self._derived
        function = derived.second_order if curvature else derived.first_order
        a, *rest = function(z, derived.domain(z))
        slope = np.empty(z.shape)
        for i, statistic in enumerate(seen):
            np.subtract(rest[i], statistic, out=slope[i])
        information = zip(derived.pairs, rest[-len(derived.pairs) :], strict=True)
        entries = {pair: entry.copy() for pair, entry in information} if curvature else {}
        if self.is_canonical:
            for eta, statistic in zip(z, seen, strict=True):
                a = a - eta * statistic
            return Derivatives(a, slope, entries)
        eta, first, second = rest[1:4]
        if curvature == "observed":
            entries[0, 0] += slope[0] * second
        return Derivatives(a - eta * seen[0], slope * first, entries)

    def _escape_direction(self, seen: Array) -> Array:
        """+1 or -1 where the mean approaches the statistic only as the predictor runs that way."""
        directions = np.zeros(len(seen))
        if not self.predictors:
            ordinary = self.mean(self._derived.probes[:, :1])[0, 0]
            for direction, limit in zip((-1, 1), self._derived.limits, strict=True):
                if np.isfinite(limit):
                    beyond = (seen - limit) * np.sign(limit - ordinary)
                    directions[beyond >= -1e-14 * abs(limit)] = direction
        return directions

    def margins(self, y: Array, eta: Array, auxiliary: Array) -> Array:
        return np.where(self._escape_direction(self.statistic(y)[0]) < 0, -eta, eta)

    def escapes(self, y: Array) -> Array | None:
        return None if self.predictors else self._escape_direction(self.statistic(y)[0])[None] != 0

    def mean(self, eta: Array) -> Array:
        derived = self._derived
        inside = derived.domain(eta) & derived.first_order.in_double(eta)[2]
        mean = np.array(derived.mean(eta, inside))
        if not self.predictors and np.isinf(eta).any():
            mean[eta == -np.inf], mean[eta == np.inf] = derived.limits
        return mean

    def pearson(self, y: Array, eta: Array) -> Array:
        """Each statistic's error over its own standard deviation."""
        _, slope, entries = self.derivatives(y, eta, "expected")
        error = self.statistic(y) - self.mean(eta)
        sizes = np.abs(slope) / np.sqrt([entries[i, i] for i in range(len(eta))])
        return np.where(error == 0, 0.0, np.copysign(sizes, error))

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> Any:
        raise ValueError(
            "An ExponentialFamily does not say whether y is discrete or continuous, so there is "
            "no distribution to draw from or invert. That needs a built-in family."
        )

    def recipe(self) -> Recipe:
        statistics, log_partition, log_base, support, domain, natural = self._texts
        stated = [" ".join(text.split()) for text in (support, domain) if text]
        note = f"Defined where {' and '.join(stated)}." if stated else ""
        is_known = "log_base" in self._settings or self._last_count() >= 0
        note = f"{note} {'' if is_known else 'No log_base was given, so b(y) is unknown.'}".strip()
        base = log_base if is_known else None
        return Recipe(statistics, log_partition, base, (), (natural,) if natural else (), note)

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"ExponentialFamily({arguments})"
