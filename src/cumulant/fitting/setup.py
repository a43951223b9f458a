"""The objective for some rows and a family, in a basis that is safe to compute in."""

from __future__ import annotations

import copy
from dataclasses import replace
from functools import cache, partial

import numpy as np

from cumulant.engine.basis import RESOLVED, WELL_CONDITIONED, Basis, find_basis
from cumulant.engine.layout import Layout
from cumulant.engine.likelihood import First, Likelihood
from cumulant.engine.moments import moments
from cumulant.engine.rows import Block, Rows
from cumulant.engine.totals import sum_up
from cumulant.families.base import Family
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.tilt import Tilt
from cumulant.linalg.cholesky import Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.solvers.steering import FLOAT32_PIVOT, FLOAT32_RESOLUTION
from cumulant.support.errors import counted
from cumulant.support.memory import require
from cumulant.support.types import Array

_LEAST_SAMPLE, _ROWS_PER_COLUMN, _ROWS_PER_LEVEL = 16_000, 40, 6
_AMPLE_VALUES, _MOST_VALUES = 3_200_000, 20_000_000  # in a sample
_WIDE = 200  # columns
_PART = 10  # a sample's rows, over those of the smaller one that may prove the rank
_MOST_UNSEEN = 30  # a column's sum of squares, over a sample's estimate of it


def build(
    rows: Rows,
    family: Family,
    intercept: bool,
    sampled: bool,
    penalised: bool = False,
    shrunk: Array | None = None,
) -> tuple[Likelihood, Basis]:
    """`sampled` allows a sample of the rows to stand in for them wherever that is exact enough.

    If the objective is to be `penalised`, every coefficient is determined, so none is aliased.
    If only some columns are to be `shrunk`, the others may be.
    """
    layout = Layout.of(family, rows.shape, intercept)
    require(
        6 * (rows.shape.gram_size * layout.k**2 + 2 * sum(rows.shape.widths) * layout.size),
        f"The curvature of a model with {counted(layout.size, 'coefficient')}",
        "Use fewer terms or levels, or a penalty such as cm.Ridge, which needs no such matrix.",
    )
    totals, first, sampled = sum_up(rows, family), None, sampled and not family.is_composite
    pilot, gram = (sampled and _sample(rows)) or (None, None)
    if sampled and gram is None and not family.is_quadratic:
        gram = _gram_by_level(rows)
    # With more columns than rows most are explained by the others, and only the penalty holds them.
    is_wide = penalised and layout.p > max(rows.shape.n_rows, _WIDE)
    if is_wide and not moments(rows, totals.total_weight, intercept).far.any():
        gram = rows.gram()
    if gram is not None:
        basis = Basis.plain(layout.p)
    else:
        given = Basis.plain(layout.p) if penalised else None
        is_absorbing = rows.shape.n_large > intercept and sampled and not penalised
        tilt = Tilt.of(family, totals) if is_absorbing else None
        gram, pull, weight = rows.sum(tilt.sums, load="bulky") if tilt else (rows.gram(), None, 0)
        if shrunk is None and gram.has_faint_slopes():
            rows = rows.of(lambda block: replace(block, X=block.X.uncoupled()))
            gram, tilt = rows.gram(), None
        basis, gram, factor = find_basis(
            tilt.view(rows) if tilt else rows, gram, totals.total_weight, given, shrunk
        )
        if tilt and pull is not None and np.isfinite(pull).all():
            pull[basis.replaced] = basis.vectors @ pull
            first = First(factor, ~basis.aliased, pull, weight / totals.total_weight)
        if sampled and len(basis.replaced) + np.count_nonzero(basis.aliased):
            pilot = (_sample(basis.apply(rows), basis) or (None,))[0]
    if rows.shape.widths:
        parts = map(rows.of_part, range(len(layout.widths)))
        bases = (find_basis(own, own.gram(), totals.total_weight)[0] for own in parts)
        basis = replace(basis, parts=tuple(bases))
    rows, free = basis.apply(rows), ~layout.spread(basis.aliased, basis.parts_aliased)
    if pilot:
        rows = copy.copy(rows)
        rows.pilot = pilot
    return Likelihood(
        rows, family, layout, totals, gram, free, np.zeros(layout.size), first=first
    ), basis


def recondition(rows: Rows, objective: Likelihood, estimate: Estimate) -> tuple[Likelihood, Basis]:
    """The same, in a basis made for the rows' curvature at an estimate, which is very uneven."""
    coefficients, auxiliary = estimate.layout.split(estimate.parameters)
    coefficients, family = estimate.basis.to_data(coefficients), objective.family.at(auxiliary)

    def curved(block: Block) -> Block:
        row = family.derivatives(block.y, block.predictor(coefficients), "expected")
        return replace(block, weights=block.weigh(row.curvature[0, 0]))

    basis, *_ = find_basis(view := rows.viewed(curved), view.gram(), 1.0, given=estimate.basis)
    rows = basis.apply(rows)
    return replace(objective, rows=rows, gram=rows.gram(), first=None), basis


def _sample(rows: Rows, basis: Basis | None = None) -> tuple[tuple[Rows, int], Symmetric] | None:
    """A sample and its estimate of X'WX, if the rows are many and it proves their full rank.

    More rows can only lengthen a column's residual from the others. So one that the sample resolves
    is not aliased, unless rows outside the sample make the column itself far longer.
    """
    shape = rows.shape
    ample, most = (values / max(shape.row_size, 1) for values in (_AMPLE_VALUES, _MOST_VALUES))
    wanted = max(_LEAST_SAMPLE, _ROWS_PER_COLUMN * shape.n_columns, min(shape.n_rows / 16, ample))
    stride = int(shape.n_rows / min(wanted, most))
    if stride < 4 or shape.n_rows < stride * 10 * shape.n_columns:
        return None
    sample = rows.sample(stride)
    if sample is None:
        return None
    squares = cache(partial(_squares, rows))

    def proof(some: Rows) -> Symmetric | None:
        gram = some.gram()
        live = gram if basis is None else gram.select(~basis.aliased)
        if not Cholesky(live, FLOAT32_PIVOT, FLOAT32_RESOLUTION).is_definite:
            return None
        return gram if basis or (squares() <= _MOST_UNSEEN * gram.diag()).all() else None

    # Of many dense columns, a smaller sample mostly proves the rank, and this one only steers.
    is_dear = shape.row_size == shape.n_columns >= _WIDE
    if is_dear and (part := rows.sample(_PART * stride)) and proof(part) is not None:
        return (sample, stride), sample.gram(float32=True)
    return None if (gram := proof(sample)) is None else ((sample, stride), gram)


def _squares(rows: Rows) -> Array:
    """The diagonal of X'WX."""
    return rows.sum(lambda block: block.X.squares(block.weigh(np.ones(len(block)))), load="light")


def _gram_by_level(rows: Rows) -> Symmetric | None:
    """A stand-in for X'WX where a factor has too many levels for a sample to resolve them.

    The levels' totals come from all rows. A sample must show that the other columns vary freely
    within levels, which proves full rank and keeps the stand-in within a small factor of the truth.
    """
    shape = rows.shape
    n_retained = shape.gram_size // shape.n_columns
    wanted = max(_LEAST_SAMPLE, _ROWS_PER_COLUMN * n_retained, _ROWS_PER_LEVEL * shape.n_columns)
    stride = shape.n_rows // wanted
    if shape.n_large != 1 or stride < 4 or wanted * shape.row_size > _MOST_VALUES:
        return None
    if (sample := rows.sample(stride)) is None:
        return None
    gram = sample.gram()
    excess = gram + gram.unassociated(gram.diag()) * -0.25
    if Cholesky(excess, 2 * WELL_CONDITIONED, RESOLVED).dependent[gram.retained].any():
        return None
    totals = _squares(rows)
    if not (totals <= _MOST_UNSEEN * gram.diag())[gram.retained].all():
        return None
    return gram.unassociated(totals) if totals[gram.eliminated].all() else None
