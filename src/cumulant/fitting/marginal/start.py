"""The evidence of a model with random effects or smooths, and the point at which to start it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.likelihood import Likelihood
from cumulant.engine.penalties import Penalty
from cumulant.engine.rows import Block
from cumulant.fitting.composite import Parts
from cumulant.fitting.estimate import Estimate, maximise
from cumulant.fitting.marginal.components import Components, RandomTerm
from cumulant.fitting.marginal.objective import Marginal
from cumulant.fitting.start import find_start
from cumulant.formula.grouped import Grouped
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Model
from cumulant.solvers.auto import Auto
from cumulant.support.errors import DataError
from cumulant.support.progress import listening
from cumulant.support.types import Array

_FLOOR = 1e-5  # under the size of each relative standard deviation
_INNER_MULTIPLES = (0.2, 3.0, 30.0)  # of the first thetas
_MOST_RATIO = 1e4  # of the rows' weight to a penalty's, so that at the floor no bend is left


def set_up(
    model: Model,
    likelihood: Likelihood,
    basis: Basis,
    shrunk: Array,
    reml: bool,
    known: float | None,
) -> tuple[Marginal, Array, Estimate | None]:
    """The evidence, its first x, and any first fit that was needed to look for separation.

    `known` is the dispersion, if the user gave one.
    """
    layout, family = likelihood.layout, likelihood.family
    components, thetas = _components(model, likelihood)
    is_shrunk, is_own = layout.spread(shrunk, False), layout.spread(shrunk | True, False)
    start, first = _start(likelihood), None
    if not family.is_quadratic:
        # Random effects are left out. Curves cost little, and bring the start closer.
        penalised = replace(likelihood, penalties=components.scaled(thetas))
        keep = ~is_shrunk if components.random_terms else is_shrunk | True
        first = _first_fit(penalised if keep.all() else likelihood, basis, keep)
        likelihood, start = likelihood.holding(first.held, first.parameters), first.parameters
    integrated = likelihood.free & (is_own if reml else is_shrunk)
    outer = likelihood.free & ~integrated & (not family.is_quadratic)
    x = np.append(start[outer], components.packed(thetas))
    dispersion: Any = known or 1.0
    if family.estimates_dispersion and not known:
        dispersion = "sought" if family.has_density and first else "profiled"
    if dispersion == "sought" and first:
        x = np.append(x, math.log(2 * max(first.value, 1e-300) / likelihood.totals.nobs))
    return Marginal(likelihood, components, dispersion, outer, integrated, start), x, first


def inner_starts(marginal: Marginal, x: Array) -> list[Array]:
    """Starts further from the edge of the valid means. A fit without the effects can lie close to
    that edge, so that the climb from it runs aground although the peak is well inside."""
    starts, outer = [x.copy() for _ in _INNER_MULTIPLES], slice(marginal.own.start)
    likelihood = marginal.likelihood
    level = _start(replace(likelihood, held_values=np.where(likelihood.free, 0, marginal.start)))
    for start, multiple in zip(starts, _INNER_MULTIPLES, strict=True):
        start[outer] = (x[outer] + level[marginal.outer]) / 2
        start[marginal.own] *= multiple
    return starts


def _first_fit(likelihood: Likelihood, basis: Basis, keep: Array) -> Estimate:
    """The fit of the parameters to `keep`, which include all that separation can move."""
    layout, gram = likelihood.layout, likelihood.gram
    start = _start(likelihood)
    # A theta or a precision would take up the spread that the effects are to explain, so it waits.
    waits = layout.spread(np.zeros(layout.p, dtype=bool), not likelihood.family.has_thresholds)
    assert gram is not None
    own, columns = (likelihood.free & ~waits)[keep], keep[: layout.p]
    if not own.any():
        value = likelihood.evaluate(start[likelihood.free]).value
        return Estimate(start, layout, basis, ~likelihood.free, value, 0.0, 1.0, True, "", 0.0, [])
    rows = likelihood.rows if columns.all() else likelihood.rows.select(columns)
    narrow = replace(
        likelihood,
        rows=rows,
        layout=layout._replace(p=int(columns.sum())),
        gram=gram.select(columns),
        free=own,
        held_values=(start * waits)[keep],
    )
    with listening(None):
        fit = maximise(narrow, basis, Auto(tol=1e-3))

    def widened(values: Array | None) -> Any:
        if values is None:
            return None
        whole = np.zeros(len(keep), dtype=values.dtype)
        whole[keep] = values
        return whole

    vectors = {
        name: widened(getattr(fit, name)) for name in ("parameters", "direction", "undetermined")
    }
    if fit.boundary:  # a start on the edge of the valid means would leave the effects no room
        vectors["parameters"] = (vectors["parameters"] + start) / 2
    return replace(fit, layout=layout, held=widened(fit.held) & ~waits, **vectors)


def _start(likelihood: Likelihood) -> Array:
    if likelihood.family.is_composite:
        (parts := Parts(likelihood)).require_sensible()
        return parts.start()
    return likelihood.parameters(find_start(likelihood))


def shrunk_columns(model: Model, p: int) -> Array:
    """A mask of the columns that a penalty holds."""
    mask = np.zeros(p, dtype=bool)
    for term in model.grouped("random"):
        mask[term.columns.start : term.columns.stop] = True
    for curve in (curve for smooth in model.smooths for curve in smooth.curves):
        mask[curve.columns] = curve.penalties.any(axis=0)
    return mask


def _components(model: Model, likelihood: Likelihood) -> tuple[Components, list[Array]]:
    """The variance components and their first thetas. Each is scaled so that near a theta of 1 the
    rows and the penalty weigh alike."""
    gram, family = likelihood.gram, likelihood.family
    totals, size = likelihood.totals, likelihood.layout.size
    assert gram is not None
    guess = family.start(totals.means)

    def curvature(block: Block) -> float:
        row = family.at(list(guess[1:])).derivatives(
            block.y, np.full((1, len(block)), guess[0]), "expected"
        )
        return float(block.weigh(row.curvature[0, 0]).sum())

    typical = abs(likelihood.rows.sum(curvature)) / totals.total_weight
    gram = gram * (typical if 0 < typical < math.inf else 1.0)
    random_terms, penalties, thetas = [], [], []
    for term in model.grouped("random"):
        random_terms.append(_random_term(term, gram, typical * totals.total_weight / term.shape[1]))
        worth = 1.0 if family.estimates_dispersion else min(typical, 1.0)  # of one row
        rows = totals.nobs / term.shape[1] * worth
        thetas.append(np.eye(term.shape[0]) * np.clip(0.7 * math.sqrt(rows), 1, 10))
    for curve in (curve for smooth in model.smooths for curve in smooth.curves):
        for own in curve.penalties:
            precision, ratios = np.zeros(size), gram.diag()[curve.columns][own > 0] / own[own > 0]
            middle = np.exp(np.log(ratios[ratios > 0]).mean() if ratios.any() else 0)
            strength = max(middle, ratios.max(initial=0) / _MOST_RATIO)
            precision[curve.columns] = own * strength
            penalties.append(Penalty(precision, np.zeros(size)))
            thetas.append(np.full((1, 1), math.sqrt(strength / middle)))
    return Components(size, random_terms, penalties, _FLOOR), thetas


def _random_term(term: Grouped, gram: Symmetric, information: float) -> RandomTerm:
    columns = np.arange(term.columns.start, term.columns.stop).reshape(term.shape)
    mean = np.array([[gram.at(a, b).mean() for a in columns] for b in columns])
    sizes = np.sqrt(mean.diagonal())
    correlation = mean / np.outer(sizes, sizes) if term.term.is_correlated else np.eye(len(mean))
    if not (sizes.all() and np.linalg.eigvalsh(correlation)[0] > 1e-14):
        raise DataError(
            f"Of the random effects by {term.term.label}, one is zero or a combination of the "
            "others in every row. Leave it out or, if it is a number far from zero, centre it."
        )
    scale = np.linalg.inv(np.linalg.cholesky(correlation)).T / sizes[:, None]
    return RandomTerm(columns, scale, term.term.is_correlated, information)
