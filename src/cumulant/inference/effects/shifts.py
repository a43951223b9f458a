"""Gradients for the many levels of a factor, in a form that never squares their number."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from cumulant.design.base import Design
from cumulant.engine.basis import Basis
from cumulant.engine.layout import Layout
from cumulant.fitting.covariance import Covariance
from cumulant.fitting.predictor_covariance import PredictorCovariance
from cumulant.inference.pieces import pieces
from cumulant.linalg.symmetric import Entries, Section
from cumulant.support.types import Array

_FEW_LEVELS = 256


@dataclass(frozen=True)
class ShiftGradients:
    """Each of r settings has an (m, size) gradient in two parts.

    One is its (r, t) `blend` of the (t, m, size) gradients that are `shared`. The other is its
    (r, m, k) `slopes` by the predictors, times its row of `settings`, which fills the `columns`.
    """

    layout: Layout
    blend: Array
    shared: Array
    slopes: Array
    settings: Design
    columns: Array

    @property
    def is_large(self) -> bool:
        return min(self.settings.n_rows, len(self.columns)) > _FEW_LEVELS

    def __call__(self, rows: Array) -> Array:
        result = np.tensordot(self.blend[rows], self.shared, 1)
        own = self.settings.take(rows).transposed_times(np.eye(len(rows)))
        places = np.add.outer(self.layout.p * np.arange(self.layout.k), self.columns)
        result[..., places] += self.slopes[rows][..., None] * own[:, None, None]
        return result

    def against(self, reference: int) -> ShiftGradients:
        """The other settings' gradients, less this one's."""
        others = np.delete(np.arange(len(self.blend)), reference)
        own = replace(self, blend=np.zeros_like(self.blend))(np.array([reference]))
        return replace(
            self,
            blend=np.c_[self.blend[others] - self.blend[reference], -np.ones(len(others))],
            shared=np.concatenate([self.shared, own]),
            slopes=self.slopes[others],
            settings=self.settings.take(others),
        )

    def along(self, vector: Array, absolute: bool = False) -> Array:
        """The (r, m, k) products with a value for each column, or the sizes of their terms."""
        k, p = self.layout[:2]
        own = self.settings.times(vector[None, self.columns])[0]
        parts = self.blend, self.shared[..., : k * p], self.slopes, own
        blend, shared, slopes, own = map(np.abs, parts) if absolute else parts
        common = np.tensordot(blend, shared.reshape(*shared.shape[:2], k, p) @ vector, 1)
        return np.asarray(common + slopes * own[:, None, None])

    def variances(self, covariance: Covariance, basis: Basis) -> Array:
        """(r, m). No setting has two levels, so the covariances between levels are not needed."""
        layout, (k, p) = self.layout, self.layout[:2]
        result, own = np.empty(self.slopes.shape[:2]), PredictorCovariance(covariance, layout)
        for rows in pieces(self.settings, layout.n_predictors**2):
            X, slopes = _Widened(self.settings.take(rows), self.columns), self.slopes[rows]
            result[rows] = (slopes @ own(cast(Design, X))[:k, :k].T * slopes).sum(axis=2)
        # The terms at a column that the basis replaces cancel, so they are added before squaring.
        replaced = np.add.outer(p * np.arange(k), basis.replaced).ravel()
        units = np.equal.outer(replaced, np.arange(layout.size))
        moves = basis.vectors - np.equal.outer(basis.replaced, np.arange(p))
        moved = self.settings.times(moves[:, self.columns]).T
        for outcome, shared in enumerate(self.shared.swapaxes(0, 1)):
            slopes = self.slopes[:, outcome, :, None]
            entries = shared[:, : k * p].reshape(-1, k, p) @ basis.vectors.T
            entries = np.tensordot(self.blend, entries, 1) + slopes * moved[:, None]
            weights = np.c_[self.blend, entries.reshape(len(slopes), -1)]
            directions = np.r_[shared * ~units.any(axis=0), units]
            products = covariance @ directions.T
            terms = weights @ (directions @ products)
            for j in range(k):
                terms += 2 * slopes[:, j] * self.settings.times(products[j * p + self.columns].T).T
            result[:, outcome] += (terms * weights).sum(axis=1)
        return result


@dataclass(frozen=True)
class _Widened:
    """Rows of the model matrix that are zero but in these ascending columns."""

    own: Design
    columns: Array

    @property
    def n_rows(self) -> int:
        return self.own.n_rows

    def times(self, coefficients: Array) -> Array:
        return self.own.times(coefficients[:, self.columns])

    def quadratic(self, matrix: Entries) -> Array:
        return self.own.quadratic(Section(matrix, self.columns, self.columns))
