"""The variance components: what sets how far each penalised coefficient may stray from zero.

Each has a lower-triangular root theta, on the scale of a standard deviation over the residual one.
The evidence is even in theta, so a variance of zero is an ordinary point (Bates and others, 2015).
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cumulant.engine.penalties import Penalty
from cumulant.linalg.symmetric import Symmetric
from cumulant.support.types import Array


@dataclass(frozen=True)
class RandomTerm:
    """A random term. Its effects are `scale` times theta times u, where u is standard normal."""

    columns: Array  # (q, L)
    scale: Array
    is_correlated: bool
    information: float  # Fisher's, that a typical level has about its intercept

    @cached_property
    def free(self) -> Array:
        """A mask of theta's entries that are parameters."""
        q = len(self.scale)
        return np.tri(q, dtype=bool) if self.is_correlated else np.eye(q, dtype=bool)


class SumsOfSquares(NamedTuple):
    """The sums of squares and products of one component's coefficients: expected, and observed.

    The evidence has a slope of zero where the two agree. For one variance they are its
    effective degrees of freedom, and its penalty over the dispersion.
    """

    theta: Array
    free: Array
    expected: Array
    observed: Array

    def gradient(self) -> Array:
        return np.linalg.solve(self.theta.T, self.expected - self.observed)[self.free]

    def curvature(self) -> Array:
        """The curvature that comes of squaring theta, where it is positive. At a variance of zero
        it is all that there is."""
        half = np.linalg.solve(self.theta.T, self.expected - self.observed)
        by_variance = np.linalg.solve(self.theta.T, half.T)
        if not self.free[-1, 0]:
            return np.diag(by_variance.diagonal().clip(min=0))
        sizes, axes = np.linalg.eigh(by_variance)
        whole = np.kron((axes * sizes.clip(min=0)) @ axes.T, np.eye(len(axes)))
        return np.asarray(whole[np.ix_(self.free.ravel(), self.free.ravel())])

    def fixed_point(self) -> tuple[Array, float]:
        """The parameters that would make the two agree if nothing else moved (Wood and Fasiolo,
        2017), and the log of the largest ratio of variances that this takes."""
        expected, observed = self.expected, self.observed
        if not self.free[-1, 0]:
            expected, observed = np.diag(expected.diagonal()), np.diag(observed.diagonal())
        sizes, axes = np.linalg.eigh(expected)
        if sizes[0] < 0.05:
            return self.theta[self.free], 0.0
        whitening = (axes / np.sqrt(sizes)) @ axes.T
        ratios, axes = np.linalg.eigh(whitening @ observed @ whitening)
        ratios = ratios.clip(1e-2, 1e3)
        root = triangular(self.theta @ (axes * np.sqrt(ratios)))
        signs = np.where(self.theta.diagonal() < 0, -1, 1)
        return (root * signs)[self.free], float(np.abs(np.log(ratios)).max())


@dataclass(frozen=True)
class Components:
    """The random terms, and then penalties, each of which is divided by its own theta squared."""

    size: int  # the number of parameters in the likelihood
    random_terms: Sequence[RandomTerm] = ()
    penalties: Sequence[Penalty] = ()
    floor: float = 0.0  # the least size of theta's diagonal, so that theta has an inverse

    @cached_property
    def masks(self) -> list[Array]:
        """For each component, which entries of its theta are parameters."""
        single = np.ones((1, 1), dtype=bool)
        return [term.free for term in self.random_terms] + [single] * len(self.penalties)

    @cached_property
    def places(self) -> list[slice]:
        """Where each component's parameters stand among those of all."""
        ends = np.cumsum([0, *(mask.sum() for mask in self.masks)]).tolist()
        return list(map(slice, ends, ends[1:]))

    def __len__(self) -> int:
        return sum(int(mask.sum()) for mask in self.masks)

    def thetas(self, x: Array, floored: bool = True) -> list[Array]:
        thetas = []
        for mask, place in zip(self.masks, self.places, strict=True):
            thetas.append(theta := np.zeros(mask.shape))
            theta[mask], own = x[place], np.diag_indices(len(mask))
            if floored:
                theta[own] = np.copysign(np.maximum(np.abs(theta[own]), self.floor), theta[own])
        return thetas

    def packed(self, thetas: Sequence[Array]) -> Array:
        """The inverse of `thetas`."""
        return np.concatenate([theta[mask] for theta, mask in zip(thetas, self.masks, strict=True)])

    def roots(self, thetas: Sequence[Array]) -> list[Array]:
        """A square root of each random term's covariance over the dispersion."""
        return [each.scale @ theta for each, theta in zip(self.random_terms, thetas, strict=False)]

    @cached_property
    def _standard(self) -> tuple[Penalty, ...]:
        precision = np.zeros(self.size)
        for term in self.random_terms:
            precision[term.columns] = 1
        return (Penalty(precision, np.zeros(self.size)),) if self.random_terms else ()

    def scaled(self, thetas: Sequence[Array]) -> tuple[Penalty, ...]:
        """The penalties, and last of all the one on the random effects."""
        own = zip(self.penalties, thetas[len(self.random_terms) :], strict=True)
        return *(penalty * float(theta.item() ** -2) for penalty, theta in own), *self._standard

    @cached_property
    def is_diagonal(self) -> bool:
        """Whether every penalty is diagonal. Only then may two act on the same coefficient; any
        other kind has coefficients of its own, and a `rank`."""
        return not any(isinstance(each.precision, Symmetric) for each in self.penalties)

    def log_determinant(self, thetas: Sequence[Array], free: Array) -> tuple[float, int, Array]:
        """The log determinant of the total penalty without its null space, its rank, and each
        penalty's share of that rank."""
        scaled = self.scaled(thetas)
        if not self.is_diagonal:
            ranks = np.array([each.rank for each in self.penalties])
            return -2 * float(ranks @ np.log(np.abs(np.ravel(thetas)))), int(ranks.sum()), ranks
        total = sum(each.diagonal for each in scaled) * free
        own = np.flatnonzero(total)
        shares = [(each.diagonal[own] / total[own]).sum() for each in scaled[: len(self.penalties)]]
        return float(np.log(total[own]).sum()), len(own), np.array(shares)

    def changes(self, thetas: Sequence[Array], b: Array) -> Iterator[tuple[Array, Array]]:
        """For each parameter: how fast the penalty's pull on the coefficients b weakens, and how
        fast they must change to stand for the same effects."""
        for term, theta in zip(self.random_terms, thetas, strict=False):
            inverse, u = np.linalg.inv(theta), b[term.columns]
            for i, j in zip(*np.nonzero(term.free), strict=True):
                E = np.outer(inverse[:, i], np.arange(len(theta)) == j)
                (pull, shift) = np.zeros((2, *b.shape))
                pull[term.columns] = np.tensordot(E + E.T, u, 1)
                shift[term.columns] = np.tensordot(-E, u, 1)
                yield pull, shift
        for penalty, theta in zip(self.penalties, thetas[len(self.random_terms) :], strict=True):
            yield 2 * theta.item() ** -3 * penalty.value_and_gradient(b)[1], np.zeros(len(b))


def triangular(root: Array) -> Array:
    """The lower-triangular matrix with the same product with its transpose."""
    lower = np.linalg.qr(root.T)[1].T
    return np.asarray(lower * np.where(lower.diagonal() < 0, -1, 1))
