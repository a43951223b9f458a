"""A penalty as it falls on each parameter, for some rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis, units
from cumulant.engine.layout import Layout
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.moments import moments
from cumulant.engine.penalties import Penalty
from cumulant.engine.rows import Rows
from cumulant.engine.totals import sum_up
from cumulant.families.base import Family
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.penalised.penalties import ElasticNet
from cumulant.model.base import Model
from cumulant.support.errors import DataError, listing, unknown
from cumulant.support.types import Array


@dataclass(frozen=True)
class Strengths:
    """The objective with no penalty yet, and the penalty's two parts at an alpha of 1."""

    objective: Likelihood
    basis: Basis
    absolute: Array
    squared: Array

    def penalty(self, alpha: float) -> Penalty:
        l1 = self.absolute if self.absolute.any() else None
        return Penalty(self.squared, np.zeros(len(self.squared)), l1) * alpha

    def at(self, alpha: float) -> Likelihood:
        return replace(self.objective, penalties=(self.penalty(alpha),))

    @property
    def penalised(self) -> Array:
        return np.asarray(self.absolute + self.squared > 0)

    def columns(self, parameters: Array) -> Array:
        """The columns of those in the mask that are in play, with the intercept or else any one."""
        objective, layout = self.objective, self.objective.layout
        in_play = parameters & objective.free | (objective.held_values != 0)
        keep = np.asarray(layout.split(in_play)[0].any(axis=0))
        keep[0] |= layout.intercept or not keep.any()
        return keep

    def narrowed(self, keep: Array) -> Strengths:
        """The problem in these columns alone."""
        if keep.all():
            return self
        objective, p = self.objective, int(keep.sum())
        inside = objective.layout.spread(keep, True)
        objective = replace(
            objective,
            rows=objective.rows.select(keep),
            layout=objective.layout._replace(p=p),
            free=objective.free[inside],
            held_values=objective.held_values[inside],
        )
        return Strengths(objective, Basis.plain(p), self.absolute[inside], self.squared[inside])

    def widened(self, keep: Array, estimate: Estimate) -> Estimate:
        """An estimate of the narrowed problem, as one of this."""
        layout = self.objective.layout
        parameters, held = np.zeros(layout.size), ~self.objective.free
        inside = layout.spread(keep, True)
        parameters[inside], held[inside] = estimate.parameters, estimate.held
        return replace(estimate, layout=layout, basis=self.basis, parameters=parameters, held=held)


def strengths(
    rows: Rows, family: Family, intercept: bool, penalty: ElasticNet, weights: Array
) -> Strengths:
    """`weights` has the user's multiple of the penalty for each column."""
    layout = Layout.of(family, rows.shape, intercept)
    totals = sum_up(rows, family)
    means, squares, variances, far = moments(rows, totals.total_weight, intercept)
    basis, deviations, lengths = Basis.plain(layout.p), np.sqrt(variances), np.sqrt(squares)
    if intercept and far.any():  # these are centred
        vectors = units(far).T
        vectors[:, 0] = -means[far]
        basis = replace(basis, replaced=np.flatnonzero(far), vectors=vectors)
    # A column that adds nothing stays at zero. Without an intercept, a constant one stands for it.
    idle = (deviations if intercept else lengths) == 0
    idle[: int(intercept)] = False
    scales = np.where(deviations > 0, deviations, lengths) if penalty.standardize else 1.0
    free = layout.spread(~idle, True)
    if family.symmetric:  # no penalty fixes the level of these across classes
        free[: layout.p] &= weights > 0
    objective = Likelihood(
        basis.apply(rows), family, layout, totals, None, free, np.zeros(layout.size)
    )
    weights = weights * totals.total_weight
    return Strengths(
        objective,
        basis,
        layout.spread(penalty.l1_ratio * weights * scales, 0.0),
        layout.spread((1 - penalty.l1_ratio) * weights * scales**2, 0.0),
    )


def column_weights(model: Model, penalty: ElasticNet) -> Array:
    """The multiple of the penalty on each column: none on the intercept."""
    names, first = model.names, int(model.intercept)
    given: Any = penalty.weights
    weights = np.ones(len(names))
    try:
        if hasattr(given, "keys"):
            places = {name: range(j, j + 1) for j, name in enumerate(names) if j >= first}
            places = model.terms | places
            places |= {
                x: places[own]
                for x in dict(given)
                if x not in places and (own := model.term_named(str(x)))
            }
            for name in sorted(dict(given), key=lambda name: -len(places[name])):
                weights[places[name]] = given[name]  # a column's own comes after its term's
        elif given is not None:
            weights[first:] = np.asarray(given, dtype=float).reshape(len(names) - first)
    except KeyError as error:
        raise ValueError(f"In `weights`: {unknown('term', error.args[0], places)}") from None
    except (TypeError, ValueError):
        raise ValueError(
            "The penalty's `weights` must be a dict of numbers by term, or a number for each of "
            f"the {len(names) - first:,} columns but the intercept."
        ) from None
    weights[:first] = 0
    if (bad := ~((weights >= 0) & (weights < np.inf))).any():
        wrong = listing(names[j] for j in np.flatnonzero(bad))
        raise ValueError(f"The penalty's `weights` must be zero or more, and are not for {wrong}.")
    if not weights.any():
        raise DataError("No term is penalised. Add one, or leave out `penalty`.")
    return weights
