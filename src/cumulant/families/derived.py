"""Everything that follows from the expressions of a user's family, worked out once."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence

import numpy as np
import sympy

from cumulant.families.compiled import Compiled, Expression
from cumulant.families.expressions import Comparison, Parser, numbered
from cumulant.support.errors import FormulaError
from cumulant.support.types import Array

_CURVATURE_TOLERANCE = 1e8  # roundings; it leaves seven digits, and moves no estimate


class Derived:
    """Functions of the linear predictor z, which is eta itself unless there is a `natural`."""

    def __init__(
        self,
        statistic: tuple[str, ...],
        log_partition: str,
        log_base: str,
        support: str | None,
        domain: str | None,
        natural: str | None,
    ) -> None:
        self.k = len(statistic)
        names = numbered("eta", self.k)
        statistics = [Parser("statistic", text, ["y"]).expression() for text in statistic]
        if not all(each.has(sympy.Symbol("y")) for each in statistics):
            raise FormulaError("Each statistic must depend on y, and one of these does not.")
        self.statistic = Compiled(statistics, ["y"])
        self.log_base = Compiled([Parser("log_base", log_base, ["y"]).expression()], ["y"])
        self.support = _Conditions(_comparisons("support", support, ["y"]), ["y"])

        a = Parser("log_partition", log_partition, names).expression()
        conditions = _comparisons("domain", domain, names)
        if any(each.holds in (operator.eq, operator.ne) for each in conditions):
            raise FormulaError(f"domain={domain!r} must be a region: use <, <=, > and >= only.")
        etas = [sympy.Symbol(name) for name in names]
        means = [a.diff(eta) for eta in etas]
        self.pairs = [(i, j) for i in range(self.k) for j in range(i + 1)]
        information = [means[i].diff(etas[j]) for i, j in self.pairs]
        chain: list[Expression] = []
        if natural is not None:
            names, z = ["z"], sympy.Symbol("z")
            eta = Parser("natural", natural, names).expression()
            if not eta.has(z):
                raise FormulaError(f"natural={natural!r} must depend on the linear predictor, z.")
            chain, given = [eta, eta.diff(z), eta.diff(z).diff(z)], {etas[0]: eta}
            a, means = a.xreplace(given), [means[0].xreplace(given)]
            information = [information[0].xreplace(given) * chain[1] ** 2]
            conditions = [
                Comparison(left.xreplace(given), holds, right.xreplace(given))
                for left, holds, right in conditions
            ]
        self.names = names
        # A bound that is met exactly, as by an exponential that underflows, is not crossed.
        closed = {operator.lt: operator.le, operator.gt: operator.ge}
        conditions = [c._replace(holds=closed.get(c.holds, c.holds)) for c in conditions]
        self.domain = _Conditions(conditions, names)
        first = [a, *means, *chain]
        self.mean = Compiled(means, names)
        self.first_order = Compiled(first, names)
        tolerance = [1e5] * len(first) + [_CURVATURE_TOLERANCE] * len(information)
        self.second_order = Compiled([*first, *information], names, tolerance)

        with np.errstate(all="ignore"):
            trials = _trial_points(self.k, self.domain.likely_edges)
            self.probes = self._probe(trials, f"log_partition={log_partition!r}")
            self.interval = self._interval(trials) if self.k == 1 else (-math.inf, math.inf)

    def matrices(self, entries: Sequence[Array]) -> Array:
        """(n, k, k), from a row for each of `pairs`."""
        result = np.empty((len(entries[0]), self.k, self.k))
        for (i, j), entry in zip(self.pairs, entries, strict=True):
            result[:, i, j] = result[:, j, i] = entry
        return result

    def _probe(self, trials: Array, subject: str) -> Array:
        """The valid trial points, those nearest 1 in size first. A log-partition must be convex."""
        values, trusted, _ = self.second_order.in_double(trials)
        usable = np.broadcast_to(trusted & self._inside(trials), trials.shape[1])
        if not usable.any():
            raise FormulaError(
                f"No point was found in the domain at which {subject} is finite and curved. "
                "Check it, and `domain`."
            )
        probes, table = trials[:, usable], np.array(values)[:, usable]
        order = np.argsort(np.abs(np.log(np.abs(probes))).sum(axis=0), kind="stable")
        probes, table = probes[:, order], table[:, order]
        information = self.matrices(list(table[-len(self.pairs) :]))
        deviations = np.sqrt(np.abs(np.einsum("nii->ni", information)))
        deviations[deviations == 0] = 1
        correlations = information / deviations[:, None] / deviations[:, :, None]
        least = np.linalg.eigvalsh(np.clip(correlations, -2, 2))[:, 0]
        if (least < -1e-6).any():
            point = zip(self.names, probes[:, (least < -1e-6).argmax()], strict=True)
            raise FormulaError(
                f"{subject} is not convex at {', '.join(f'{n} = {v:.3g}' for n, v in point)}, so "
                "the variance would be negative. Check its signs, or narrow `domain`."
            )
        if not (least > 1e-9).any():
            raise FormulaError(
                f"{subject} is not strictly convex: in some direction it is a straight line, so "
                "the parameters cannot be told apart. Check it, or drop a statistic."
            )
        if self.names == ["z"] and table[3].min() < 0 < table[3].max():
            raise FormulaError("`natural` must be increasing or decreasing in z, and it is both.")
        return np.asarray(probes[:, least > 1e-9])

    def _inside(self, z: Array) -> Array:
        return np.broadcast_to(self.domain(z) & self.first_order.in_double(z)[2], z.shape[1])

    def _interval(self, trials: Array) -> tuple[float, float]:
        """The ends of the valid stretch of the trial points, found by bisection."""
        inside, grid = self._inside(trials), trials[0]
        first, last = np.searchsorted(grid, [self.probes.min(), self.probes.max()])
        between = trials[:, first:last]
        if not (inside[first:last].all() and np.isfinite(self.first_order(between)[0]).all()):
            raise FormulaError(
                "The log-partition is defined on separate stretches of the line. Choose one with "
                "`domain`, as in domain='eta < 0'."
            )
        below, above = np.flatnonzero(~inside[:first]), last + np.flatnonzero(~inside[last:])
        low = self._edge(grid[below[-1] + 1], grid[below[-1]]) if len(below) else -math.inf
        high = self._edge(grid[above[0] - 1], grid[above[0]]) if len(above) else math.inf
        return low, high

    def _edge(self, good: float, bad: float) -> float:
        for _ in range(10):
            steps = np.linspace(good, bad, 65)
            crossed = max(int(self._inside(steps[None]).argmin()), 1)
            good, bad = steps[crossed - 1 : crossed + 1]
        return 0.0 if abs(good) < 1e-14 else float(good)

    @functools.cached_property
    def limits(self) -> tuple[float, float]:
        """The limits of a single mean as z goes to -inf and inf, or NaN where the domain ends."""
        far = np.array([[30.0, 700.0, 1e20, 1e300]])
        ends = []
        for end in self.interval:
            means = self.mean(math.copysign(1, end) * far)[0] if math.isinf(end) else far[0, :0]
            ends.append(float([math.nan, *means[~np.isnan(means)]][-1]))
        return ends[0], ends[1]


derive = functools.lru_cache(maxsize=128)(Derived)


class _Conditions:
    def __init__(self, comparisons: list[Comparison], variables: list[str]) -> None:
        self._tests = [each.holds for each in comparisons]
        sides = [side for each in comparisons for side in (each.left, each.right)]
        self._sides = Compiled(sides, variables)
        at_zero = np.abs(self._sides.in_double(np.zeros((len(variables), 1)))[0]).ravel()
        self.likely_edges = at_zero[np.isfinite(at_zero)]

    def __call__(self, x: Array) -> Array | bool:
        if not self._tests:
            return True
        sides = self._sides.in_double(x)[0]
        held = [test(*sides[2 * i : 2 * i + 2]) for i, test in enumerate(self._tests)]
        return np.asarray(np.all(held, axis=0))


def _comparisons(argument: str, text: str | None, variables: list[str]) -> list[Comparison]:
    return [] if text is None else Parser(argument, text, variables).comparisons()


def _trial_points(k: int, likely_edges: Array) -> Array:
    """Predictors of every size and sign; in increasing order where there is one."""
    between = np.linspace(likely_edges[:, None], likely_edges, 5).ravel()
    sizes = np.concatenate([np.logspace(-6, 8, 141), np.arange(0, 10, 0.05), between, 2 * between])
    if k == 1:
        return np.unique([-sizes, sizes])[None]
    rng, count = np.random.default_rng(0), 4000
    signs = np.where(rng.random((k, count)) < rng.random(count), -1, 1)
    ordinary = np.exp(rng.standard_normal((k, count)))
    magnitudes = np.where(np.arange(count) % 2, ordinary, rng.choice(sizes, (k, count)))
    return np.asarray(signs * magnitudes)
