"""The same problem in columns that are quicker to fit."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from cumulant.design.dense import Dense
from cumulant.engine.basis import Basis
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.penalised.strengths import Strengths
from cumulant.support.partitions import InMemory
from cumulant.support.types import Array

_MOST_FLOATS = 2**24  # in a copy of the model matrix
_FULL = 1 / 32  # the share of entries that are stored, from which dense products are the quicker


def dense_rows(rows: Rows, intercept: bool) -> Rows:
    """With small factors written out as columns, if the rows are too few for compiled loops."""
    n, p, stored = rows.shape[:3]
    is_full = _FULL * p <= stored != p  # a dense matrix stores just its p columns
    if not (is_full and isinstance(rows.parts, InMemory)) or max(n, p) * p > _MOST_FLOATS:
        return rows
    is_compiled = any(rows.parts.gather(lambda part: part.X.is_compiled))
    return rows if is_compiled else _times(rows, np.eye(p), intercept)


def as_dense(problem: Strengths) -> Strengths:
    objective = problem.objective
    rows = dense_rows(objective.rows, objective.layout.intercept)
    if rows is objective.rows:
        return problem
    return replace(problem, objective=replace(objective, rows=rows))


def _times(rows: Rows, vectors: Array, intercept: bool) -> Rows:
    """A dense copy whose columns are X times each vector. Any intercept must be the first."""

    def change(block: Block) -> Block:
        return replace(block, X=Dense(block.X.times(vectors[int(intercept) :]).T, intercept))

    return rows.of(change).select(np.ones(len(vectors), dtype=bool))


@dataclass(frozen=True)
class RowSpace:
    """A ridge problem with more columns than rows, reduced to a column for each row.

    At any alpha, the coefficients times their penalties lie in the span of the rows (Hastie and
    Tibshirani, 2004). The reduced `problem` also keeps the unpenalised columns. Its coefficients
    times `vectors` are those of the `whole`.
    """

    whole: Strengths
    problem: Strengths
    vectors: Array
    start: Array

    @classmethod
    def of(cls, whole: Strengths, start: Array) -> RowSpace | None:
        """None, unless it is a ridge whose curvature is formed and has fewer rows than columns."""
        objective, layout = whole.objective, whole.objective.layout
        n, p = objective.rows.shape.n_rows, layout.p
        if n >= p or n * p > _MOST_FLOATS or whole.absolute.any() or objective.is_wide:
            return None
        if n >= (shrunk := (whole.penalised & objective.free)[:p]).sum():
            return None
        own = np.flatnonzero(whole.columns(~whole.penalised) & ~shrunk)
        X = np.vstack(objective.rows.gather(lambda b: b.X.transposed_times(np.eye(len(b)))))
        roots = np.sqrt(whole.squared[:p][shrunk])
        axes = np.linalg.qr((X[:, shrunk] / roots).T)[0]
        vectors = np.zeros((len(own) + n, p))
        vectors[np.arange(len(own)), own], vectors[len(own) :, shrunk] = 1, axes.T / roots

        def narrowed(values: Array, new: Array | float) -> Array:
            coefficients, auxiliary = layout.split(values)
            rest = np.broadcast_to(new, (layout.k, n)).astype(values.dtype)
            return np.append(np.hstack([coefficients[:, own], rest]), auxiliary)

        objective = replace(
            objective,
            rows=_times(objective.rows, vectors, layout.intercept),
            layout=layout._replace(p=len(vectors)),
            free=narrowed(objective.free, True),
            held_values=narrowed(objective.held_values, 0),
        )
        squared = narrowed(whole.squared, 1)
        problem = Strengths(objective, Basis.plain(len(vectors)), 0 * squared, squared)
        first = narrowed(start, layout.split(start)[0][:, shrunk] * roots @ axes)
        return cls(whole, problem, vectors, first)

    def widened(self, estimate: Estimate) -> Estimate:
        """An estimate in the row space, as one of the whole problem."""
        layout, held = self.whole.objective.layout, ~self.whole.objective.free
        coefficients, auxiliary = estimate.layout.split(estimate.parameters)
        parameters = np.append(coefficients @ self.vectors, auxiliary)
        layout.split(held)[1][:] = estimate.layout.split(estimate.held)[1]
        basis = self.whole.basis
        return replace(estimate, layout=layout, basis=basis, parameters=parameters, held=held)
