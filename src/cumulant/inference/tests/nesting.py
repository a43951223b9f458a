"""Whether one fit is a special case of another, on the same rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from cumulant.design.dense import Dense
from cumulant.engine.basis import Basis
from cumulant.engine.moments import column_means
from cumulant.engine.rows import Block
from cumulant.families import registry
from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite, Wrappers
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import Numbering
from cumulant.linalg.cholesky import Cholesky
from cumulant.support.errors import DataError
from cumulant.support.types import Array


def wrappers_of(family: Family) -> Wrappers:
    return family.wrappers if isinstance(family, Composite) else Wrappers()


def in_full(fit: Fitted) -> str:
    """The model's formula, with those of its other parts."""
    parts = (f"{part.option} {part.text}" for part in fit.model.parts if part)
    return "; ".join([fit.model.description, *parts])


def require_comparable(small: Fitted, large: Fitted) -> None:
    if small.firth or large.firth:
        raise ValueError(
            "Firth's penalty differs from model to model, so two fits cannot be compared. Use the "
            "larger one's drop1(), which keeps one penalty."
        )
    if small.nobs != large.nobs:
        raise DataError(
            f"The fits are not of the same rows: one has {small.nobs:,} and another "
            f"{large.nobs:,}. If values are missing, fit both to the rows that the larger keeps."
        )
    kinds = [
        (
            registry.to_json(Composite.of(fit.family, Wrappers())),
            fit.known_dispersion or wrappers_of(fit.family).known,
        )
        for fit in (small, large)
    ]
    if kinds[0] != kinds[1]:
        raise ValueError(
            f"The fits are not nested: they differ in family, link, classes or fixed dispersion "
            f"({small.family!r}, {large.family!r}). Compare their `aic`."
        )


def require_nested(
    smaller: Measures, larger: Measures, names: Sequence[str], may_be_same: bool = False
) -> None:
    """A random predictor of the smaller model must be one that the larger can fit exactly."""

    def column(measures: Measures, values: Any) -> Array:
        return np.concatenate(measures.objective.rows.gather(values), axis=-1)

    for what, values in (
        ("responses", lambda b, family: np.atleast_2d(b.y)[: -1 if family.is_composite else None]),
        ("weights", lambda b, family: b.weigh(np.ones(len(b)))),
    ):
        first, second = (
            column(m, partial(values, family=m.objective.family)) for m in (smaller, larger)
        )
        if not np.array_equal(first, second):
            raise DataError(
                f"The fits are not of the same rows: their {what} differ. Fit both to the same "
                "data, in the same order."
            )
    squares = column_means(smaller.objective.rows, smaller.objective.totals.total_weight)[1]
    lengths = np.sqrt(squares)
    live = ~smaller.estimate.basis.aliased
    random = np.where(live, np.random.default_rng(0).uniform(1, 2, len(live)) / lengths, 0.0)
    target = column(smaller, lambda block: block.predictor(random[None]))[0]
    rows, where = larger.objective.rows, Numbering(larger.training)
    live = ~larger.estimate.basis.aliased
    factor, coefficients = Cholesky(rows.gram().select(live)), np.zeros((1, len(live)))

    def misfit(block: Block) -> tuple[Array, float]:
        error = target[where(block)] - block.predictor(coefficients)
        return block.X.transposed_times(block.weigh(error))[0], block.weigh(error**2).sum()

    for _ in range(3):  # least squares, refined once and then measured
        gradient, left = rows.sum(misfit)
        coefficients[0, live] += factor.solve(gradient[live])
    if not left <= 1e-12 * larger.objective.totals.total_weight:
        raise ValueError(
            f"The fits are not nested: {names[1]!r} does not contain {names[0]!r} as a special "
            "case on these rows. Compare their `aic`."
        )
    if not may_be_same and live.sum() == (~smaller.estimate.basis.aliased).sum():
        raise ValueError(
            f"{names[0]!r} and {names[1]!r} are the same model, so there is nothing to test."
        )


def require_parts_nested(small: Fitted, large: Fitted) -> None:
    """A constant chance of an extra zero may be added. With terms, it has no such test: where there
    are no extra zeros, their coefficients have no meaning (Davies, 1977)."""
    names = list(map(in_full, (small, large)))
    (before, after) = (wrappers_of(fit.family) for fit in (small, large))
    is_added = (before.zero, after.zero) == (None, "zero_inflation")
    is_added = is_added and large.estimate.layout.widths[-1] == 1
    if (before.zero != after.zero and not is_added) or before.varies > after.varies:
        raise ValueError(
            f"There is no likelihood-ratio test of {names[0]!r} against {names[1]!r}, as their "
            "parts are not nested. Compare their `aic`."
        )
    for part in large.model.parts:
        if part and (part.name != "zero" or not is_added):
            require_nested(_as_mean(small, part.name), _as_mean(large, part.name), names, True)


def _as_mean(fit: Fitted, name: str) -> Measures:
    """The fit's rows, with this part's design in the place of the mean's."""
    measures, basis = fit.rows(), Basis.plain(1)
    index = next((j for j, part in enumerate(fit.model.parts) if part and part.name == name), None)

    def change(block: Block) -> Block:
        if index is None:
            return replace(block, X=Dense(np.empty((len(block), 0)), True), offset=None)
        return replace(block, X=block.designs[index], offset=block.shifts[index])  # type: ignore[arg-type]

    objective = replace(measures.objective, rows=measures.objective.rows.of(change))
    basis = basis if index is None else fit.estimate.basis.parts[index]
    return Measures(objective, replace(fit.estimate, basis=basis), measures.training)
