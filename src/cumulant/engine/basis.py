"""Which columns are aliased, and a well-conditioned basis for the rest.

A column that earlier ones nearly explain is replaced by its residual, computed from the rows and
not from X'WX. If the residual is mere rounding, the column is aliased. If not, the fit goes on
with it, as accurately as by QR, and factors and sparse columns are never made dense.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from cumulant.design.base import Design
from cumulant.design.rebased import Rebased
from cumulant.engine.rows import Block, Rows
from cumulant.linalg.cholesky import ROUGH, Cholesky
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.errors import DataError
from cumulant.support.types import Array

WELL_CONDITIONED = 1e-5  # the least pivot that X'WX resolves to about ten digits
RESOLVED = 1e-8  # the same beside all the columns that cancel in it, to about seven
ALIASED = 1e-11  # a residual's length over its column's: the tolerance of R's glm
_ROUNDS = 50
_FEW_COLUMNS = 100  # up to which a factor costs less than preparing to search for dependent ones


@dataclass(frozen=True)
class Basis:
    """The working coefficient `replaced[i]` multiplies X times `vectors[i]`, not its own column.

    X times `probe` is zero for just those rows that need no aliased coefficient. At each level
    of a random term, which has some `roots`' columns, the effects are its root times the working
    ones. The designs of the auxiliary predictors, if there are any, have the bases `parts`.
    """

    replaced: Array
    vectors: Array
    aliased: Array
    probe: Array
    roots: tuple[tuple[range, Array], ...] = ()
    parts: tuple[Basis, ...] = ()

    @classmethod
    def plain(cls, n_columns: int) -> Basis:
        none = np.zeros(n_columns, dtype=bool)
        return cls(np.empty(0, dtype=int), np.empty((0, n_columns)), none, np.zeros(n_columns))

    def design(self, X: Design) -> Design:
        X = X.rescaled([root for _, root in self.roots]) if self.roots else X
        return Rebased(X, self.replaced, self.vectors) if len(self.replaced) else X

    def apply(self, rows: Rows) -> Rows:
        return rows.viewed(self.block) if self.changes_columns else rows

    @property
    def changes_columns(self) -> bool:
        return bool(self.roots or len(self.replaced) or any(p.changes_columns for p in self.parts))

    def block(self, block: Block) -> Block:
        own = (Z and part.design(Z) for Z, part in zip(block.designs, self.parts, strict=False))
        return replace(block, X=self.design(block.X), designs=tuple(own) or block.designs)

    def of_parts(self, values: Callable[[Basis], Array], otherwise: Any) -> Any:
        """A value for each auxiliary parameter."""
        return np.concatenate(list(map(values, self.parts))) if self.parts else otherwise

    @property
    def parts_aliased(self) -> Any:
        return self.of_parts(lambda part: part.aliased, False)

    def lacks(self, block: Block) -> Array:
        """As `needs_aliased`, for all the block's designs."""
        own = zip((block.X, *block.designs), (self, *self.parts), strict=False)
        return np.asarray(np.any([basis.needs_aliased(X) for X, basis in own if X], axis=0))

    def needs_aliased(self, X: Design) -> Array:
        """A mask of the rows, in the data's own columns, that need an aliased coefficient."""
        if not self.aliased.any():
            return np.zeros(X.n_rows, dtype=bool)
        return np.asarray(np.abs(X.times(self.probe[None])[0]) > 1e-8)

    def to_data(self, working: Array) -> Array:
        """Coefficients (on the last axis) of the data's own columns."""
        others = self.by_roots(working)
        others[..., self.replaced] = 0
        return np.asarray(others + working[..., self.replaced] @ self.vectors)

    def by_roots(self, values: Array, transposed: bool = False) -> Array:
        """A copy with each random term's entries, on the last axis, times its root."""
        values = values.copy()
        for columns, root in self.roots:
            own = values[..., columns.start : columns.stop]
            own[:] = (
                (root.T if transposed else root)
                @ own.reshape(*own.shape[:-1], len(root), len(columns) // len(root))
            ).reshape(own.shape)
        return values

    def to_working(self, coefficients: Array) -> Array:
        own = np.linalg.solve(
            self.vectors[:, self.replaced].T, coefficients[..., self.replaced].T
        ).T
        working = coefficients - own @ self.vectors
        working[..., self.replaced] = own
        return np.asarray(working)

    def _replacing(self, columns: Array, vectors: Array) -> Basis:
        stay = ~np.isin(self.replaced, columns)
        replaced = np.concatenate([self.replaced[stay], columns])
        return replace(self, replaced=replaced, vectors=np.vstack([self.vectors[stay], vectors]))

    def _aliasing(self, columns: Array, null: Array) -> Basis:
        if not len(columns):
            return self
        aliased = self.aliased.copy()
        aliased[columns] = True
        return replace(Basis.plain(len(aliased)), aliased=aliased, probe=self.probe + null)


def find_basis(
    rows: Rows,
    raw: Symmetric,
    total_weight: float,
    given: Basis | None = None,
    shrunk: Array | None = None,
) -> tuple[Basis, Symmetric, Cholesky]:
    """The basis, X'WX in it, and a rough factor of its columns that are left, from the `raw` one.

    If a basis is `given`, its aliased columns are kept and none added. Columns that are
    `shrunk` by a penalty of their own are left as they are.
    """
    require_finite(raw.diag())
    if raw.is_dense and given is None and shrunk is None and len(raw.diag()) <= _FEW_COLUMNS:
        factor = Cholesky(raw, WELL_CONDITIONED, RESOLVED)
        if factor.is_definite:
            return Basis.plain(len(raw.diag())), raw, factor
    gram, lengths, columns = raw, np.sqrt(raw.diag() / total_weight), np.arange(len(raw))
    basis, empty = Basis.plain(len(raw)), lengths == 0
    rng = cache(lambda: np.random.default_rng(0))  # slow to make, and most fits draw nothing
    if given is not None:
        basis = replace(basis, aliased=given.aliased, probe=given.probe)
    else:
        if (lost := empty if shrunk is None else empty & ~shrunk).any():
            basis = replace(basis, aliased=lost.copy(), probe=lost * rng().uniform(1, 2, len(raw)))
        if shrunk is not None:
            empty |= shrunk
        is_plain = shrunk is None or raw.is_dense
        basis = basis._aliasing(
            *(raw if is_plain else raw.plus_diagonal(shrunk * raw.diag())).redundant_levels()
        )
    # A large factor is eliminated first, so the columns before it are first settled without it.
    for end in (
        [len(raw)] if raw.is_dense or given is not None else [raw.eliminated.min(), len(raw)]
    ):
        for _ in range(_ROUNDS):
            live = ~(basis.aliased | empty) & (columns < end)
            factor = Cholesky(gram.select(live), WELL_CONDITIONED, RESOLVED, ROUGH)
            if factor.is_definite:
                break
            suspects = columns[live][factor.dependent]
            eliminated = columns[live][factor.matrix.eliminated]
            is_level = np.isin(suspects, eliminated)
            if is_level.any():  # such as the slope of a level that has one row
                seed, null = np.zeros((2, len(raw)))
                own = suspects[is_level]
                seed[own] = rng().uniform(1, 2, len(own)) / lengths[own]
                null[live] = factor.complete(seed[live] / math.sqrt(len(eliminated)))
                empty[own] = True
                if given is None:
                    basis, gram = basis._aliasing(own, null), raw
                continue
            vectors = np.zeros((len(suspects), len(raw)))
            vectors[:, live] = factor.residuals().T
            vectors = basis.to_data(vectors)
            residuals = np.sqrt(_squared_lengths(rows, vectors) / total_weight)
            rounding = 8 * np.finfo(float).eps * (np.abs(vectors) @ lengths)
            is_null = residuals <= np.maximum(ALIASED * lengths[suspects], rounding)
            if given is not None:
                empty[suspects[is_null]] = True
            elif is_null.any():
                early = is_null & (suspects < eliminated.max(initial=0))  # so levels may go instead
                noise = 100 * np.maximum(residuals, rounding)[early, None]
                suspects[early] = _last_columns(vectors[early] * lengths / noise)
                shares = rng().uniform(1, 2, is_null.sum()) / (np.abs(vectors[is_null]) @ lengths)
                basis, gram = basis._aliasing(suspects[is_null], shares @ vectors[is_null]), raw
                continue
            basis = basis._replacing(suspects, vectors)
            gram = basis.apply(rows).gram()
    return basis, gram, factor


def require_finite(squares: Array) -> None:
    if not squares.max(initial=0) < math.inf:
        raise DataError(
            "A column of the model holds values too large to square. Divide it by a large number."
        )


def units(mask: Array) -> Array:
    """The columns of the identity matrix where the mask is true."""
    return np.equal.outer(np.arange(len(mask)), np.flatnonzero(mask)).astype(float)


def _squared_lengths(rows: Rows, vectors: Array) -> Array:
    groups = np.array_split(vectors, len(vectors) // 64 + 1)
    return rows.sum(
        lambda block: np.concatenate(
            [block.weigh(block.X.times(v) ** 2).sum(axis=1) for v in groups]
        )
    )


def _last_columns(null: Array) -> Array:
    """The columns that a search from left to right would find aliased, given the null vectors.

    Each is scaled so that entries below 1 are rounding noise.
    """
    columns = []
    while len(null):
        sizes = np.abs(null).max(axis=0)
        column = np.flatnonzero(sizes >= min(1, sizes.max()))[-1]
        row = np.abs(null[:, column]).argmax()
        null = np.delete(
            null - np.outer(null[:, column] / null[row, column], null[row]), row, axis=0
        )
        columns.append(column)
    return np.array(columns, dtype=int)
