"""Where each predictor's coefficients stand in the one vector that solvers see."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from cumulant.design.base import Design
from cumulant.design.coded import Coded
from cumulant.design.dense import Dense
from cumulant.engine.rows import Block, Shape
from cumulant.families.base import Curvature, Derivatives, Family
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array

Entries: TypeAlias = dict[tuple[int, int], Array]  # each row's second derivatives by its predictors


class RowLoss(Protocol):
    """The part of a family that the pass uses."""

    def at(self, auxiliary: Any) -> RowLoss: ...

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> Derivatives: ...


class Layout(NamedTuple):
    """First come the mean's k predictors, which share the p columns of a block's `X`.

    Each auxiliary predictor then has a design of its own, with `widths` columns. For a parameter
    that all rows share, such as theta or a threshold, that is one column of ones.
    """

    k: int
    p: int
    widths: tuple[int, ...]
    intercept: bool

    @classmethod
    def of(cls, family: Family, shape: Shape, intercept: bool) -> Layout:
        widths = shape.widths or (1,) * family.n_auxiliary
        return cls(family.n_predictors, shape.n_columns, widths, intercept)

    @property
    def n_predictors(self) -> int:
        return self.k + len(self.widths)

    @property
    def n_auxiliary(self) -> int:
        """The number of the auxiliary predictors' coefficients."""
        return sum(self.widths)

    @property
    def size(self) -> int:
        return self.k * self.p + sum(self.widths)

    @property
    def places(self) -> list[slice]:
        """Of each auxiliary predictor's coefficients."""
        return [slice(*ends) for ends in pairwise(accumulate(self.widths, initial=self.k * self.p))]

    def split(self, parameters: Array) -> tuple[Array, Array]:
        """The mean's (k, p) coefficients and the auxiliary ones, as views."""
        end = self.k * self.p
        return parameters[:end].reshape(self.k, self.p), parameters[end:]

    def spread(self, by_column: Array, auxiliary: Any) -> Array:
        """A value for each parameter, from one for each column of X."""
        if self.k == 1 and not self.widths:
            return by_column.copy()
        return np.concatenate([*[by_column] * self.k, np.full(self.n_auxiliary, auxiliary)])

    def predictors(self, block: Block, parameters: Array) -> tuple[Array, Any]:
        """The mean's (k, n) predictors, and each auxiliary one: a number, or one for each row."""
        return block.predictor(self.split(parameters)[0]), self.auxiliary(block, parameters)

    def auxiliary(self, block: Block, parameters: Array) -> Any:
        if not block.designs:
            return parameters[self.k * self.p :]
        own = zip(block.designs, self.places, strict=True)
        rows = [Z.times(parameters[None, at])[0] if Z else parameters[at.start] for Z, at in own]
        for j, shift in enumerate(block.shifts):
            rows[j] = rows[j] if shift is None else rows[j] + shift
        return rows

    def family_at(self, family: Family, block: Block, parameters: Array) -> Family:
        """For these rows, given the family at the parameters that all rows share."""
        return family.at(self.auxiliary(block, parameters)) if block.designs else family

    def derivatives(
        self, loss: RowLoss, block: Block, parameters: Array, kind: Curvature = None
    ) -> Derivatives:
        eta, auxiliary = self.predictors(block, parameters)
        return loss.at(auxiliary).derivatives(block.y, eta, kind)

    def gradient(self, block: Block, slope: Array) -> Array:
        """The sum over rows, from each row's derivatives by its predictors."""
        total = block.X.transposed_times(slope[: self.k]).ravel()
        if not self.widths:
            return total
        own = (Z.transposed_times(slope[[i]])[0] for i, Z in self._designs(block))
        return np.concatenate([total, *own])

    def hessian(self, block: Block, entries: Entries, float32: bool = False) -> Symmetric:
        """The sum over rows, from each row's second derivatives by its predictors."""
        X, k, p = block.X, self.k, self.p
        if k == 1:
            matrix = X.gram(entries[0, 0], float32)
        else:
            grams = {(i, j): X.gram(w, float32) for (i, j), w in entries.items() if i < k}
            matrix = Symmetric.of_parts(grams, k)
        if not self.widths:
            return matrix
        designs = {**dict.fromkeys(range(k), X), **dict(self._designs(block))}
        places = [slice(j * p, (j + 1) * p) for j in range(k)] + self.places
        rows = np.zeros((self.n_auxiliary, self.size))
        own = [slice(at.start - k * p, at.stop - k * p) for at in places]
        for (i, j), weights in entries.items():
            if i >= k:
                rows[own[i], places[j]] = products = cross(designs[i], designs[j], weights)
                if j >= k:
                    rows[own[j], places[i]] = products.T
        return matrix.with_rows(np.arange(k * p, self.size), rows)

    def pooled(self, gram: Symmetric, means: Array, curvature: Array) -> Symmetric:
        """The curvature if the rows shared their total one evenly. `gram` is X'WX for weights that
        add up to 1, and `means` are the columns'.

        Every auxiliary predictor must be a single number.
        """
        k, whole = self.k, curvature + np.tril(curvature, -1).T
        parts = {(i, j): gram * whole[i, j] for i in range(k) for j in range(i + 1)}
        matrix = parts[0, 0] if k == 1 else Symmetric.of_parts(parts, k)
        if not self.widths:
            return matrix
        rows = np.hstack([np.kron(whole[k:, :k], means), whole[k:, k:]])
        return matrix.with_rows(np.arange(k * self.p, self.size), rows)

    def summed(self, entries: Entries) -> Array:
        """The rows' second derivatives added up, as a lower triangle."""
        totals = np.zeros((self.n_predictors, self.n_predictors))
        for place, entry in entries.items():
            totals[place] = entry.sum()
        return totals

    def _designs(self, block: Block) -> Iterator[tuple[int, Design]]:
        """Each auxiliary predictor's number, with its design."""
        ones = Dense(np.empty((len(block), 0)), intercept=True)
        return enumerate((Z or ones for Z in block.designs or [None] * len(self.widths)), self.k)


def columns_of(Z: Design, weights: Array) -> Array:
    """(columns, n), with each row times its weight."""
    return Z.scaled(weights).T if isinstance(Z, Dense) else Z.times(np.eye(Z.n_columns)) * weights


def cross(Z: Design, X: Design, weights: Array) -> Array:
    """Z'WX."""
    if Z is X and not isinstance(Z, Dense):
        return Z.gram(weights).columns(np.arange(Z.n_columns))
    if type(Z) is Coded and type(X) is Coded:
        return Z.cross(X, weights)
    if isinstance(X, Dense) and not isinstance(Z, Dense):
        return Z.transposed_times(columns_of(X, weights)).T
    if isinstance(Z, Dense) or Z.n_columns < 8:
        return X.transposed_times(columns_of(Z, weights))
    units = np.array_split(np.eye(Z.n_columns), Z.n_columns // 4)
    return np.vstack([X.transposed_times(Z.times(some) * weights) for some in units])
