"""The variances of random effects: by grouping, with their limits, and as a share of the whole."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from cumulant.engine.rows import Block
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.fitting.marginal.objective import Laplace
from cumulant.formula.grouped import Grouped
from cumulant.support.errors import ConvergenceWarning, listing, warn
from cumulant.support.progress import advance
from cumulant.support.threads import computing
from cumulant.support.types import Array

# The variance of the latent error that each link implies for a response of classes.
_LATENT = {"logit": math.pi**2 / 3, "probit": 1.0, "cloglog": math.pi**2 / 6}


@dataclass(frozen=True)
class Grouping:
    """All the random terms that have one group. `places` are theirs among the model's."""

    fit: FittedMarginal
    places: list[int]

    @property
    def terms(self) -> list[Grouped]:
        return [self.fit.model.grouped("random")[place] for place in self.places]

    @property
    def names(self) -> list[str]:
        return [name for term in self.terms for name in term.effects.names()]

    def covariance(self, roots: list[Array] | None = None, scale: float | None = None) -> Array:
        """At the estimate, or else at these roots of all the random terms and this dispersion."""
        roots = roots or [root for _, root in self.fit.estimate.basis.roots]
        root = block_diag(*(roots[place] for place in self.places))
        return np.asarray((scale or self.fit.facts.scale) * root @ root.T)

    def correlation(self) -> Array:
        sds = np.sqrt((covariance := self.covariance()).diagonal())
        with np.errstate(all="ignore"):
            return np.asarray(np.clip(np.round(covariance / np.outer(sds, sds), 14), -1, 1))

    def effects(self) -> Array:
        """A row for each effect and a column for each level, as `conditional_sds` has too."""
        return self._by_level(self.fit.values)

    def conditional_sds(self) -> Array:
        first = self.fit.model.grouped("random")[0].columns.start
        return self._by_level(np.pad(self.fit.facts.conditional_sds, (first, 0)))

    def _by_level(self, values: Array) -> Array:
        return np.vstack(
            [values[t.columns.start : t.columns.stop].reshape(t.shape) for t in self.terms]
        )

    def pairs(self) -> Iterator[tuple[int, int]]:
        """The effects whose correlation is estimated."""
        first = 0
        for term in self.terms:
            own, first = range(first, first + term.shape[0]), first + term.shape[0]
            yield from combinations(own, 2) if term.term.is_correlated else ()

    def icc(self) -> float:
        """Its share of the variance on the scale of the predictor (Nakagawa and others, 2017)."""
        variances = _mean_variances(self.fit)
        return float(
            variances[self.places].sum() / (variances.sum() + _residual_variance(self.fit))
        )

    def limits(self, level: float) -> dict[str, tuple[float, float]]:
        """The profile-likelihood limits of each standard deviation and correlation."""
        measures, names = self.fit.rows(), self.names
        assert isinstance(measures, MarginalMeasures)
        fall = wald.critical_value(level, math.inf) ** 2 / 2
        wanted = {f"sd({name})": (j, j) for j, name in enumerate(names)}
        wanted |= {f"correlation({names[i]}, {names[j]})": (i, j) for i, j in self.pairs()}
        with computing():
            start, limits = _with_dispersion(measures.laplace), {}
            for name, pair in wanted.items():
                advance(f"Profiling: {name}")
                ends = (
                    _profile_limit(start, partial(self._entry, start, pair), side, fall)
                    for side in (-1, 1)
                )
                lower, upper = (math.sqrt(end) if pair[0] == pair[1] else end for end in ends)
                limits[name] = 0.0 if pair[0] == pair[1] and lower < 1e-3 * upper else lower, upper
        if stuck := [name for name, ends in limits.items() if np.isnan(ends).any()]:
            problem = f"The profile could not be followed to a limit for {listing(stuck)}."
            warn(ConvergenceWarning(problem))
        return limits

    def _entry(self, laplace: Laplace, pair: tuple[int, int], x: Array) -> float:
        """A variance, or a correlation."""
        marginal, (i, j) = laplace.marginal, pair
        roots = marginal.components.roots(marginal.components.thetas(x[marginal.own]))
        V = self.covariance(roots, marginal.dispersion_at(x, 0.0, 0))
        return float(V[i, i] if i == j else V[i, j] / math.sqrt(V[i, i] * V[j, j]))


def groupings(fit: Fitted) -> dict[str, Grouping]:
    places: dict[str, list[int]] = {}
    for place, term in enumerate(fit.model.grouped("random")):
        places.setdefault(term.term.label, []).append(place)
    return {
        name: Grouping(fit, own) for name, own in places.items() if isinstance(fit, FittedMarginal)
    }


def _mean_variances(fit: FittedMarginal) -> Array:
    """The variance that each random term adds to a row's predictor, averaged over the rows."""
    terms, roots = fit.model.grouped("random"), fit.estimate.basis.roots
    if all(term.effects.names() == ["Intercept"] for term in terms):
        return np.array([fit.facts.scale * root.item() ** 2 for _, root in roots])

    def squares(block: Block) -> Array:
        return np.asarray(block.count(block.X.random_slots()[1] ** 2).sum(axis=1))

    firsts = np.cumsum([0, *(term.shape[0] for term in terms[:-1])])
    return (
        np.add.reduceat(fit.rows().objective.rows.sum(squares), firsts) * fit.facts.scale / fit.nobs
    )


def _residual_variance(fit: FittedMarginal) -> float:
    family, link = fit.predictor.family, fit.family.link_name
    if family.is_quadratic:
        return fit.dispersion
    if family.response in ("binary", "ordered") and link in _LATENT and not family.is_composite:
        return _LATENT[link]
    if link != "log" or not family.mean_link:
        raise ValueError(
            f"The {family.name} family with the {link} link has no one variance on the scale of "
            "its predictor, and so no intraclass correlation. Use `sd`."
        )
    mean = fit.rows().objective.totals.means[:1]
    return float(np.log1p(fit.dispersion * family.variance(mean) / mean**2).item())


def _with_dispersion(laplace: Laplace) -> Laplace:
    """The same point, on a copy of the evidence in which an unknown dispersion is an argument."""
    marginal, x = replace(laplace.marginal, start=laplace.mode.parameters, last=None), laplace.x
    if marginal.dispersion == "profiled":
        marginal.dispersion, x = "sought", np.append(x, math.log(laplace.dispersion))
    same = marginal.at(x)
    assert same is not None
    return same


def _profile_limit(
    start: Laplace, function: Callable[[Array], float], side: int, fall: float
) -> float:
    """The function's least or greatest value among the points whose log evidence is within `fall`
    of the highest. The search is in coordinates z in which the evidence is about spherical."""
    from scipy import optimize

    marginal, size = start.marginal, len(start.x)
    curvatures, axes = np.linalg.eigh(
        start.information + np.diag(np.arange(size) >= marginal.own.start)
    )
    directions, least = axes / np.sqrt(np.abs(curvatures)), marginal.evaluate(start.x).value

    def slack(z: Array) -> float:
        return max(fall + least - marginal.evaluate(start.x + directions @ z).value, -1e3)

    def slope(z: Array) -> Array:
        return np.asarray(-marginal.evaluate(start.x + directions @ z).gradient @ directions)

    def objective(z: Array) -> float:
        return -side * function(start.x + directions @ z)

    # At a variance of zero the function is level, so the search begins a little way off.
    starts = np.random.default_rng(0).normal(size=(64, size))
    starts *= math.sqrt(fall) / np.linalg.norm(starts, axis=1, keepdims=True)
    heights = np.array(list(map(objective, starts)))
    constraint = {"type": "ineq", "fun": slack, "jac": slope}
    unit, best = np.ptp(heights) or 1.0, math.inf
    for first in starts[np.argsort(heights)[:3]]:
        end: Any = optimize.minimize(
            lambda z: objective(z) / unit,
            first,
            method="SLSQP",
            jac="3-point",
            constraints=constraint,
            options={"ftol": 1e-10, "maxiter": 200},
        )
        if slack(end.x) > -1e-4:
            best = min(best, objective(end.x))
            if end.success and start.x[marginal.own].all() and len(marginal.components) == 1:
                break
    return -side * best if best < math.inf else math.nan
