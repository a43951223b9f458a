"""Symmetric matrices, in which the square of a large factor's levels is never formed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np
from scipy.linalg import blas

from cumulant.linalg.levels import Levels, coordinates
from cumulant.support.json_numbers import decode, packed
from cumulant.support.memory import require
from cumulant.support.types import Array, Json

_NO_LEVELS, _NO_PLACES = Levels(np.empty((1, 1, 0))), np.empty(0, dtype=int)


class Entries(Protocol):
    """What x'Mx asks of the symmetric matrix M."""

    def at(self, i: Array, j: Array) -> Array: ...

    def columns(self, wanted: Array) -> Array: ...

    def diag(self) -> Array: ...


@dataclass(frozen=True)
class Symmetric:
    """The `eliminated` columns are the levels of large factors; the rest are `retained`.

    The fields are for this folder alone. `core` is among the retained columns and `levels` among
    the eliminated ones, and `border` has a row for each of those. `places` gives each such row's
    column, or -1 for a row of zeros. Most matrices eliminate nothing, and are just their core.
    """

    core: Array
    levels: Levels
    border: Array
    places: Array

    @classmethod
    def of(cls, dense: Array) -> Symmetric:
        return cls(dense, _NO_LEVELS, np.empty((0, len(dense))), _NO_PLACES)

    @classmethod
    def of_diagonal(cls, diagonal: Array) -> Symmetric:
        return cls.from_columns(np.empty((len(diagonal), 0)), diagonal, np.arange(len(diagonal)))

    @classmethod
    def of_sparse(cls, matrix: Any) -> Symmetric:
        """For a penalty. It takes the form of whatever matrix it is added to."""
        size = matrix.shape[0]
        levels = Levels(_NO_LEVELS.blocks, matrix.tocsr(), np.zeros(size, dtype=int))
        return cls(np.empty((0, 0)), levels, np.empty((size, 0)), np.arange(size))

    @classmethod
    def from_columns(cls, columns: Array, levels: Array | Levels, places: Array) -> Symmetric:
        """From the retained columns in full, and the eliminated ones' diagonal or `Levels`."""
        if not isinstance(levels, Levels):
            levels = Levels(levels[None, None])
        core = np.delete(columns, places[places >= 0], axis=0)
        return cls(core, levels, _taken(columns, places), places)

    @classmethod
    def of_parts(cls, parts: Mapping[tuple[int, int], Symmetric], k: int) -> Symmetric:
        """From the lower triangle of a k by k grid of matrices of one form. The rest are zero."""
        first = parts[0, 0]
        (q, _, count), n = first.levels.blocks.shape, first.levels.n_blocked
        (m, r) = first.border.shape
        core, border = np.zeros((k, r, k, r)), np.zeros((k, m, k, r))
        blocks, links = np.zeros((k, q, k, q, count)), np.full((k, k), None)
        for (i, j), part in parts.items():
            for a, b in (i, j), (j, i):
                core[a, :, b], border[a, :, b] = part.core, part.border
                blocks[a, :, b], links[a, b] = part.levels.blocks, part.levels.links
        if first.is_dense:
            return cls.of(core.reshape(k * r, k * r))
        rows = np.arange(k * m).reshape(k, m)
        order = np.append(rows[:, :n], rows[:, n:])  # all the blocks, and then all that are linked
        levels = Levels(blocks.reshape(k * q, k * q, count))
        if m > n:
            from scipy import sparse

            slots = np.add.outer(np.arange(k) * (first.levels.slots.max() + 1), first.levels.slots)
            levels = Levels(
                levels.blocks, sparse.block_array(links, format="csr")[order], slots.ravel()
            )
        places = np.where(first.places < 0, -1, first.places + len(first) * np.arange(k)[:, None])
        border = border.reshape(k * m, k * r)[order]
        return cls(core.reshape(k * r, k * r), levels, border, places.ravel()[order])

    def to_json(self) -> Json:
        """The core as its lower triangle, by rows."""
        saved: Json = {"core": packed(self.core[np.tril_indices(len(self.core))])}
        if self.is_dense:
            return saved
        levels, links = self.levels, self.levels.links
        saved |= {"blocks": packed(levels.blocks.ravel()), "width": len(levels.blocks)}
        saved |= {"border": packed(self.border.ravel()), "places": self.places.tolist()}
        if links is not None:
            rows, columns = (each.tolist() for each in coordinates(links))
            saved |= {"slots": levels.slots.tolist(), "links": [packed(links.data), rows, columns]}
        return saved

    @classmethod
    def from_json(cls, saved: Json, size: int) -> Symmetric:
        places = np.array(saved.get("places", ()), dtype=int)
        retained = size - len(own := places[places >= 0])
        if len(np.unique(own)) < len(own) or own.max(initial=-1) >= size:
            raise ValueError("a matrix does not suit its parameters")
        triangle = decode(saved["core"], retained * (retained + 1) // 2)
        core = np.empty((retained, retained))
        core[np.tril_indices(retained)] = core.T[np.tril_indices(retained)] = triangle
        if not len(places):
            return cls.of(core)
        q, slots, links = int(saved["width"]), np.array(saved.get("slots", ()), dtype=int), None
        if len(slots):
            from scipy import sparse

            values, *cells = saved["links"]
            links = sparse.csr_array((decode(values, -1), cells), (len(places), len(slots)))
        blocks = decode(saved["blocks"], q, q, (len(places) - len(slots)) // q)
        border = decode(saved["border"], len(places), retained)
        return cls(core, Levels(blocks, links, slots), border, places)

    def __len__(self) -> int:
        return len(self.core) + (0 if self.is_dense else len(self.eliminated))

    @property
    def is_dense(self) -> bool:
        return not len(self.places)

    @property
    def has_one_factor(self) -> bool:
        """Whether some columns are eliminated, and they have no entries with each other."""
        return len(self.places) == self.levels.blocks.size > 0 and self.levels.links is None

    @cached_property
    def eliminated(self) -> Array:
        return self.places[self.places >= 0]

    @cached_property
    def retained(self) -> Array:
        return np.delete(np.arange(len(self)), self.eliminated)

    @cached_property
    def _rows(self) -> Array:
        """Each column's row among the levels or, counted back from -1, its row of the core."""
        return self.join(np.arange(len(self.places)), ~np.arange(len(self.core)))

    def split(self, values: Array) -> tuple[Array, Array]:
        """The inverse of `join`."""
        return _taken(values, self.places), values[self.retained]

    def join(self, eliminated: Array, retained: Array) -> Array:
        """Values for all columns, from those for the rows of the levels and of the core."""
        values = np.empty(
            (len(self) + 1, *retained.shape[1:]), np.result_type(eliminated, retained)
        )
        values[self.places], values[self.retained] = eliminated, retained
        return values[:-1]

    def __add__(self, other: Symmetric) -> Symmetric:
        if self.is_dense:
            return Symmetric.of(self.core + other.dense())
        alike = other if self._is_like(other) else self._holding(other)
        if alike is None:
            require(4 * len(self) ** 2, "This prior or penalty", "Use fewer levels.")
            return Symmetric.of(self.dense() + other.dense())
        levels, border = self.levels + alike.levels, self.border + alike.border
        return Symmetric(self.core + alike.core, levels, border, self.places)

    def _is_like(self, other: Symmetric) -> bool:
        is_cut_alike = self.levels.blocks.shape == other.levels.blocks.shape
        return is_cut_alike and np.array_equal(self.places, other.places)

    def _holding(self, other: Symmetric) -> Symmetric | None:
        """The other matrix in this one's form, if that has room for all its entries."""
        alike, probe = self._reading(other), np.random.default_rng(0).uniform(1, 2, len(self))
        probe /= np.sqrt(np.abs(other.diag()) + 1e-300)
        return alike if np.allclose(alike @ probe, other @ probe, 1e-12, 0) else None

    def _reading(self, other: Entries) -> Symmetric:
        """The other matrix's entries, wherever this one stores any."""
        i, j = (self.places[rows] for rows in self.levels.stored())
        values = np.where((i < 0) | (j < 0), 0.0, other.at(np.maximum(i, 0), np.maximum(j, 0)))
        levels = self.levels.filled(values)
        return Symmetric.from_columns(other.columns(self.retained), levels, self.places)

    def __mul__(self, factor: float) -> Symmetric:
        if self.is_dense:
            return Symmetric.of(self.core * factor)
        return Symmetric(
            self.core * factor, self.levels * factor, self.border * factor, self.places
        )

    def scaled(self, scales: Array) -> Symmetric:
        """With each row and each column times its scale."""
        (own, retained), (i, j), links = self.split(scales), self.levels.stored(), self.levels.links
        values = np.append(self.levels.blocks, [] if links is None else links.data)
        levels = self.levels.filled(values * own[i] * own[j])
        border = self.border * np.outer(own, retained)
        return Symmetric(self.core * np.outer(retained, retained), levels, border, self.places)

    def __matmul__(self, values: Array) -> Array:
        if self.is_dense:
            return np.asarray(self.core @ values)
        eliminated, retained = self.split(values)
        return self.join(
            self.levels @ eliminated + self.border @ retained,
            self.border.T @ eliminated + self.core @ retained,
        )

    def squares(self, vectors: Array) -> Array:
        """v'Mv for each column v."""
        return np.asarray((vectors * (self @ vectors)).sum(axis=0))

    def diag(self) -> Array:
        return self.core.diagonal() if self.is_dense else self._diagonal

    @cached_property
    def _diagonal(self) -> Array:
        return self.join(self.levels.diagonal(), self.core.diagonal())

    def dense(self) -> Array:
        return self.core if self.is_dense else self.columns(np.arange(len(self)))

    def columns(self, wanted: Array) -> Array:
        """These columns in full. A level with a zero on the diagonal has nothing but zeros."""
        if self.is_dense:
            return self.core[:, wanted]
        if len(self.levels.slots) == len(self):
            return np.asarray(self.levels.links[:, wanted].toarray())
        rows, result = self._rows[wanted], np.zeros((len(self), len(wanted)))
        own = ~rows[rows < 0]
        result[:, rows < 0] = self.join(self.border[:, own], self.core[:, own])
        if (is_level := (rows >= 0) & (self.diag()[wanted] != 0)).any():
            units = np.equal.outer(np.arange(len(self)), wanted[is_level]).astype(float)
            result[:, is_level] = self @ units
        return result

    def at(self, i: Array, j: Array) -> Array:
        """The entries at these pairs of columns. One that is not stored is zero."""
        if self.is_dense:
            return np.asarray(self.core[i, j])
        i, j = self._rows[i], self._rows[j]
        low, high = np.minimum(i, j), np.maximum(i, j)
        if low.min(initial=0) >= 0:
            return self.levels.at(low, high)
        entries, across = np.empty(len(i)), (low < 0) & (high >= 0)
        entries[low >= 0] = self.levels.at(low[low >= 0], high[low >= 0])
        entries[high < 0] = self.core[~low[high < 0], ~high[high < 0]]
        entries[across] = self.border[high[across], ~low[across]]
        return entries

    def plus_diagonal(self, values: Array) -> Symmetric:
        (eliminated, retained), core = self.split(values), self.core.copy()
        core.flat[:: len(core) + 1] += retained
        levels = self.levels if self.is_dense else self.levels.plus_diagonal(eliminated)
        return replace(self, core=core, levels=levels)

    def plus_outer(self, left: Array, right: Array) -> Symmetric:
        """Plus left right', which must be symmetric, wherever this matrix stores an entry."""
        (left_levels, left_core), (right_levels, right_core) = self.split(left), self.split(right)
        (i, j), pairs = self.levels.stored(), zip(left_levels.T, right_levels.T, strict=True)
        levels = self.levels + self.levels.filled(
            sum((a[i] * b[j] for a, b in pairs), np.zeros(len(i)))
        )
        core = self.core + left_core @ right_core.T
        border = self.border + left_levels @ right_core.T
        return Symmetric(core, levels, border, self.places)

    def trace_with(self, other: Symmetric) -> float:
        """The trace of the product. Entries that this matrix does not store count as zero."""
        if other.is_dense:
            return float(np.vdot(self.dense(), other.core))
        total = 0.0
        if len(other.core):
            border, core = other.split(self.columns(other.retained))
            total = float(np.vdot(core, other.core) + 2 * np.vdot(border, other.border))
        i, j = other.levels.stored()
        twice = 1 + ((i < other.levels.n_blocked) & (j >= other.levels.n_blocked))
        weights = twice * other.levels.at(i, j)
        return total + float(weights @ self.at(*np.maximum(other.places[[i, j]], 0)))

    def updated(self, left: Array, right: Array) -> Symmetric:
        """A dense matrix plus left' right, which must be symmetric. This one is overwritten."""
        return Symmetric.of(blas.dgemm(1, left.T, right, 1, self.core.T, overwrite_c=True).T)

    def unassociated(self, diagonal: Array) -> Symmetric:
        """With this diagonal at its one factor, if the other columns' means did not vary by it."""
        total, diagonal = self.levels.blocks.sum(), self.split(diagonal)[0]
        means = self.border.sum(axis=0) / total
        core = self.core + (diagonal.sum() - total) * np.outer(means, means)
        return Symmetric(core, Levels(diagonal[None, None]), np.outer(diagonal, means), self.places)

    def has_faint_slopes(self) -> bool:
        """Whether a slope's column hardly varies within levels, which blocks cannot resolve."""
        blocks = self.levels.blocks
        if len(blocks) == 1:
            return False
        shares = blocks[0, 1:] ** 2 / np.maximum(blocks[0, 0], 1e-300)
        sizes = blocks.diagonal().T[1:] * (blocks[0, 0] > 0)
        return bool(((sizes - shares).sum(axis=1) < 1e-9 * sizes.sum(axis=1)).any())

    def redundant_levels(self) -> tuple[Array, Array]:
        """The levels that earlier ones explain, of two large factors, and a null vector that has
        a share of each."""
        if self.levels.links is None:
            return _NO_PLACES, np.empty(0)
        last, null, rng = [_NO_PLACES], np.zeros(len(self.places)), np.random.default_rng(0)
        for each in self.levels.redundancies(self.places):
            null += each.combined(rng.uniform(1, 2, len(each.last)))
            last.append(self.places[each.last])
        return np.concatenate(last), self.join(null, np.zeros(len(self.core)))

    def select(self, keep: Array) -> Symmetric:
        """The rows and columns where the mask is true."""
        if keep.all():
            return self
        eliminated, retained = self.split(keep)
        core = self.core[retained].compress(retained, 1)
        if not eliminated.any():
            return Symmetric.of(core)
        levels, stay = self.levels.select(eliminated)
        border = self.border.compress(stay, 0)
        border = border if retained.all() else border.compress(retained, 1)
        border[~eliminated[stay]] = 0
        places = np.where(eliminated, (keep.cumsum() - 1)[self.places], -1)
        return Symmetric(core, levels, border, places[stay])

    def padded(self, keep: Array) -> Symmetric:
        """The inverse of `select`, with zeros. They are eliminated, unless it is dense."""
        kept, added = np.flatnonzero(keep), np.flatnonzero(~keep)
        if not len(added):
            return self
        if self.is_dense:
            core = np.zeros((len(keep), len(keep)))
            core[np.ix_(kept, kept)] = self.core
            return Symmetric.of(core)
        (q, _, count), n, links = self.levels.blocks.shape, self.levels.n_blocked, self.levels.links
        rows = np.pad(np.arange(n).reshape(q, count), [(0, 0), (0, len(added))], constant_values=-1)
        rows = np.append(rows, np.arange(n, len(self.places)))
        places = np.append(np.append(kept, -1)[self.places], -1)[rows]
        places[count : count + len(added)] = added
        if links is not None:
            starts = np.append(0, np.append(np.diff(links.indptr), 0)[rows].cumsum())
            links = type(links)((links.data, links.indices, starts), (len(rows), links.shape[1]))
        blocks = np.pad(self.levels.blocks, [(0, 0), (0, 0), (0, len(added))])
        levels = Levels(blocks, links, self.levels.slots)
        return Symmetric(self.core, levels, _taken(self.border, rows), places)

    def with_rows(self, columns: Array, rows: Array) -> Symmetric:
        """With these retained columns, and their rows, replaced. Columns past the end are added."""
        grown = rows.shape[1] - len(self)
        result = replace(
            self,
            core=np.pad(self.core, (0, grown)),
            border=np.pad(self.border, [(0, 0), (0, grown)]),
        )
        places, (border, core) = np.searchsorted(result.retained, columns), result.split(rows.T)
        result.core[places], result.core[:, places], result.border[:, places] = core.T, core, border
        return result


@dataclass(frozen=True)
class Section:
    """The symmetric part of the matrix's rows `left` and columns `right`, where -1 is all zeros."""

    matrix: Entries
    left: Array
    right: Array

    def at(self, i: Array, j: Array) -> Array:
        def side(a: Array, b: Array) -> Array:
            return np.where((a < 0) | (b < 0), 0.0, self.matrix.at(a, b))

        return np.asarray(
            (side(self.left[i], self.right[j]) + side(self.left[j], self.right[i])) / 2
        )

    def columns(self, wanted: Array) -> Array:
        def side(rows: Array, columns: Array) -> Array:
            if isinstance(self.matrix, Symmetric) and self.matrix.is_dense:
                entries = self.matrix.core[np.ix_(rows, columns)]
                return np.asarray(entries * np.outer(rows >= 0, columns >= 0))
            return _taken(self.matrix.columns(np.maximum(columns, 0)), rows) * (columns >= 0)

        left, right = self.left, self.right
        return np.asarray((side(left, right[wanted]) + side(right, left[wanted])) / 2)

    def diag(self) -> Array:
        return self.at(every := np.arange(len(self.left)), every)


def _taken(values: Array, rows: Array) -> Array:
    """These rows, with zeros for -1."""
    taken = values.take(rows, axis=0)
    taken[rows < 0] = 0
    return taken
