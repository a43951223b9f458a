"""The coefficients that rest on a single cluster, such as that cluster's own level.

A clustered error comes from how the clusters' scores differ. If a combination of columns is zero
outside one cluster, the fit makes that cluster's score zero, so no data could show its variance.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from cumulant.engine.layout import Layout
from cumulant.engine.rows import Block, Rows
from cumulant.families.gaussian import Gaussian
from cumulant.fitting.covariance import Inverse
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import Numbering
from cumulant.fitting.parameters import Parameters
from cumulant.linalg.cholesky import ROUGH, Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.model.base import Model
from cumulant.support.types import Array

_MOST_ROUNDS, _FOLDS, _FIRST_ROWS = 60, 10, 50_000
_SHARE = 1e-8  # of a coefficient's variance, from which such combinations count as part of it


class Nesting(NamedTuple):
    """How the absorbed factors lie within the clusters."""

    factors: list[range]  # the levels' columns, of each factor that is nested in the clusters
    confined: list[int]  # the absorbed columns that have no clustered error


def absorbed_nesting(
    measures: Measures, codings: Sequence[Array], model: Model, names: Sequence[str] = ()
) -> Nesting:
    """For one or more ways of clustering. A factor among the clusters' `names` is nested in them.

    Every row has a level of a nested factor, so then all absorbed columns count as confined, which
    spares a pass over the rows.
    """
    if not (absorbed := model.grouped("absorbed")):
        return Nesting([], [])
    factors = [factor.columns[: factor.shape[1]] for factor in absorbed]
    levels = np.concatenate([np.arange(own.start, own.stop) for own in factors])
    is_nested = np.isin([factor.term.label for factor in absorbed], names)
    is_confined = np.zeros(len(levels), dtype=bool)

    def is_whole(mask: Array) -> Array:
        return np.array([mask[own.start : own.stop].all() for own in factors])

    for codes in codings:
        # The first rows mostly show that levels span clusters, and then the rest are not read.
        may_be = _in_one_cluster(measures, codes, first_only=True)
        if (is_whole(may_be) & ~is_nested).any() or (may_be[levels].any() and not is_nested.any()):
            is_within = _in_one_cluster(measures, codes, first_only=False)
            is_nested |= is_whole(is_within)
            is_confined |= is_within[levels]
    confined = np.arange(model.shown.start) if is_nested.any() else levels[is_confined]
    return Nesting(list(compress(factors, is_nested)), confined.tolist())


def _in_one_cluster(measures: Measures, codes: Array, first_only: bool) -> Array:
    """A mask that is true for each level whose rows share a cluster. Each cluster is given a random
    number, which then has no variance over the level's rows."""
    rows, where = measures.training.rows, Numbering(measures.training)
    marks = np.random.default_rng(0).normal(size=codes.max() + 1)

    def moments(block: Block) -> Array:
        own = marks.take(codes[where(block)])
        return block.X.transposed_times(np.stack([np.ones(len(block)), own, own * own]))

    def of_first(part: Block) -> Array | None:
        return moments(part.take(slice(0, _FIRST_ROWS))) if len(part) else None

    sums: Any = rows.parts.fold(of_first) if first_only else rows.sum(moments, load="light")
    count, total, squares = sums
    return np.asarray(squares * count - total**2 <= 1e-10 * count**2)


def confined_parameters(measures: Measures, codes: Array, model: Model) -> Array:
    """A mask of the mean's columns, and then of those of any other parts. It is false for absorbed
    columns, which `absorbed_nesting` looks at."""
    estimate, rows, where = measures.estimate, measures.objective.rows, Numbering(measures.training)
    basis, shown = estimate.basis, model.shown
    if shown.start and _is_shared(measures, codes, shown):
        masks = [np.zeros(len(basis.aliased), dtype=bool)]
    else:
        layout = estimate.layout._replace(k=1, widths=())
        parameters = Parameters.of(model, Gaussian(), layout, replace(basis, parts=()))
        masks = [_confined(rows, parameters, codes, where)]
    masks[0][_confined_curves(measures, codes, model)] = True
    for j, own in enumerate(basis.parts):
        parameters = Parameters((), Gaussian(), Layout(1, len(own.aliased), (), False), own)
        masks.append(_confined(rows.of_part(j), parameters, codes, where))
    return np.concatenate(masks)


def _confined_curves(measures: Measures, codes: Array, model: Model) -> list[int]:
    """The columns of each curve whose rows share a cluster, as those of one level of `by` may. A
    part of a curve can lie in one cluster, since the penalty ties it to the rest."""
    if not (curves := [curve for smooth in model.smooths if smooth.by for curve in smooth.curves]):
        return []
    where, rng = Numbering(measures.training), np.random.default_rng(0)
    probes = np.zeros((len(curves), measures.estimate.layout.p))
    for probe, curve in zip(probes, curves, strict=True):
        probe[curve.columns] = rng.normal(size=len(curve.columns))

    def extremes(block: Block) -> Array:
        """The greatest code among each curve's rows, and minus the least."""
        is_used, own = block.weigh(block.X.times(probes)) != 0, 1.0 * codes[where(block)]
        return np.array([np.where(is_used, x, -np.inf).max(axis=1) for x in (own, -own)])

    spans = np.max(measures.training.rows.gather(extremes), axis=0).sum(axis=0)
    return [column for curve in compress(curves, spans == 0) for column in curve.columns]


def _confined(rows: Rows, parameters: Parameters, codes: Array, where: Numbering) -> Array:
    """A mask of the columns that rest on one cluster, found without a matrix of the clusters.

    It starts from random complex coefficients. Each round multiplies their fitted values by a
    random phase in each cluster, and regresses the result on the columns again. A combination of
    columns that lies in one cluster keeps its length. One that clusters share soon cancels.
    """
    basis, shown = parameters.basis, parameters.shown
    gram, live, rng = rows.gram(), ~basis.aliased, np.random.default_rng(0)
    inverse = Inverse(Cholesky(gram.select(live), 1e-15), live)
    sums = np.sqrt(gram.diag())[:, None] * rng.standard_normal((len(live), 2))
    probe, before = np.nan_to_num(inverse @ sums), np.inf
    for _ in range(_MOST_ROUNDS):
        length = float((probe * sums).sum())
        if length < _SHARE / 100 or before - length < 1e-10 * max(1, length / 1000):
            break
        phases = np.exp(2j * np.pi * rng.random(codes.max() + 1))

        def rotated(block: Block, probe: Array = probe, phases: Array = phases) -> Array:
            real, imaginary = block.X.times(probe.T)
            values = (real + 1j * imaginary) * phases[codes[where(block)]]
            return block.X.transposed_times(block.weigh(np.stack([values.real, values.imag])))

        sums, before = rows.sum(rotated).T, length
        probe = np.nan_to_num(inverse @ sums)
    if inverse.is_costly and not shown.start:  # the share is so small that a lower bound will do
        variances = 1 / np.where(live, gram.diag(), 1)
    else:
        variances = parameters.variances(inverse, np.arange(len(live))[shown])
    is_confined = np.zeros(len(live), dtype=bool)
    is_confined[shown] = (parameters.report(probe.T) ** 2).sum(axis=0)[shown] > _SHARE * variances
    return np.asarray(live & is_confined)


def _is_shared(measures: Measures, codes: Array, shown: slice) -> bool:
    """Whether the columns beside the absorbed factors are determined without any one cluster, which
    is far quicker to see than the probe's answer. Two small sets of clusters mostly each do. Where
    few rows connect the levels, it takes all but a few clusters, leaving out each in turn."""
    where, basis = Numbering(measures.training), measures.estimate.basis
    is_wanted = np.zeros(len(basis.aliased), dtype=bool)
    is_wanted[shown] = ~basis.aliased[shown]

    def suffice(clusters: Array) -> bool:
        is_chosen = clusters.take(codes)

        def of_part(part: Block) -> Symmetric | None:
            own = part.take(np.flatnonzero(is_chosen[where(part)])) if len(part) else part
            return basis.design(own.X).gram(own.weigh(np.ones(len(own)))) if len(own) else None

        gram = measures.training.rows.parts.fold(of_part)
        assert gram is not None
        live = is_wanted | (gram.diag() > 0) & ~basis.aliased
        factor = Cholesky(gram.select(live), 1e-6, accuracy=ROUGH)
        return not factor.dependent[is_wanted[live]].any()

    each = np.arange(codes.max() + 1)
    count = max(min(len(codes) // 20_000, len(each) // 20), 2)
    return all(suffice(each % count == own) for own in (0, 1)) or all(
        suffice(each % _FOLDS != own) for own in each[:_FOLDS]
    )
