"""Degrees of freedom in a linear mixed model, from how uncertain each variance of an estimate is.

They are Satterthwaite's (1946), and for several equations Fai and Cornelius's (1996).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cumulant.fitting.marginal.objective import Laplace
from cumulant.support.json_numbers import decode, encode
from cumulant.support.types import Array, Json


class Satterthwaite(NamedTuple):
    """For independent changes of one standard error in the components: how each random term's
    precision falls, (changes, q, q), and how the log dispersion rises."""

    falls: Sequence[Array]
    rises: Array
    own: float  # the variance of the log dispersion, given the components

    @classmethod
    def of(cls, laplace: Laplace, covariance: Array) -> Satterthwaite:
        marginal, components = laplace.marginal, laplace.marginal.components
        variances, axes = np.linalg.eigh(covariance)
        changes, falls = (axes * np.sqrt(variances.clip(min=0))).T, []
        rises = np.zeros(len(changes))
        for term, place, theta in zip(
            components.random_terms, components.places, laplace.thetas, strict=True
        ):
            moves = np.zeros((len(changes), *theta.shape))
            u = laplace.mode.parameters[term.columns]
            moves[:, term.free] = changes[:, place]
            falls.append((E := np.linalg.solve(theta, moves)) + E.mT)
            rises -= (falls[-1] * (u @ u.T)).sum(axis=(1, 2)) / (2 * laplace.size)
        if marginal.dispersion != "profiled":
            return cls(falls, 0 * rises, 0.0)
        return cls(falls, rises, 2 / (marginal.likelihood.totals.nobs - laplace.n_flat))

    def df(self, variances: Array, products: Sequence[Array], dispersion: float) -> Array:
        """Of c quantities, given their covariances with each random term's effects, (q, L, c)."""
        slopes = self.slopes(variances, products, dispersion)
        with np.errstate(divide="ignore"):
            return np.asarray(2 / ((slopes**2).sum(axis=0) + self.own))

    def slopes(self, variances: Array, products: Sequence[Array], dispersion: float) -> Array:
        """How the log of each one's variance rises with each change, (changes, c)."""
        variances = np.where(variances > 0, variances, np.inf)
        slopes = np.repeat(self.rises[:, None], len(variances), axis=1)
        for falls, w in zip(self.falls, products, strict=True):
            squares = np.einsum("alc,blc->abc", w, w)
            slopes += np.tensordot(falls, squares, 2) / (dispersion * variances)
        return slopes

    def to_json(self) -> Json:
        return {
            "falls": list(map(encode, self.falls)),
            "rises": encode(self.rises),
            "own": self.own,
        }

    @classmethod
    def from_json(cls, saved: Json) -> Satterthwaite:
        falls = [np.array(each, dtype=float) for each in saved["falls"]]
        return cls(falls, decode(saved["rises"], -1), float(saved["own"]))


def joint_df(dfs: Array) -> float:
    """For the F test of independent contrasts that have these degrees of freedom."""
    if np.ptp(dfs) < 1e-8 or np.isinf(dfs).all():
        return float(dfs[0])
    if (dfs <= 2).any():
        return 2.0
    mean = (1 + 2 / (dfs - 2)).sum()
    return float(2 * mean / (mean - len(dfs)))
