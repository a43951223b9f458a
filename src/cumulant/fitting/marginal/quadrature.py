"""Adaptive Gauss-Hermite quadrature, for one random effect at each level (Liu and Pierce, 1994).

Each level's integral is Laplace's times a ratio, found at nodes about that level's own mode.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import special

from cumulant.engine.rows import Block
from cumulant.fitting.marginal.objective import Laplace, Marginal, RowTerms, log_det_slope
from cumulant.support.types import Array


@dataclass
class Quadrature(Marginal):
    n_nodes: int = 1

    def row_terms(self, laplace: Laplace) -> RowTerms:
        (objective, mode, *_), phi = laplace.mode, laplace.dispersion
        layout, family = objective.layout, objective.family
        (own,) = self.components.random_terms[0].columns
        nodes, weights = special.roots_hermitenorm(self.n_nodes)
        variances, first, count = laplace.inverse.diag()[own], own[0], len(own)
        shifts = np.outer(np.append(nodes, 0.0), np.sqrt(phi * variances))

        def at_nodes(block: Block) -> tuple[Array, Array, list[tuple[Array, Array]]]:
            """The rows' levels and values, and their weighted losses and slopes at each node."""
            (eta, auxiliary) = layout.predictors(block, mode)
            ((codes,), (values,)) = block.X.random_slots()
            levels, at = codes.astype(np.intp) - first, family.at(auxiliary)
            rows = (at.derivatives(block.y, eta + values * shift[levels]) for shift in shifts)
            return levels, values, [(block.weigh(row.loss), block.weigh(row.slope)) for row in rows]

        def by_level(block: Block) -> Array:
            levels, values, rows = at_nodes(block)
            pairs = ((loss, slope[0] * values) for loss, slope in rows)
            return np.array([[np.bincount(levels, each, count) for each in pair] for pair in pairs])

        loss, slope = objective.rows.sum(by_level).swapaxes(0, 1)
        u = mode[own] + shifts
        rise = ((loss + u**2 / 2)[:-1] - (loss + u**2 / 2)[-1]) / phi
        rise = np.where(np.isfinite(rise), rise, np.inf)  # a node outside the valid means
        logs = (np.log(weights / weights.sum()) + nodes**2 / 2)[:, None] - rise
        ratios = special.logsumexp(logs, axis=0)
        shares = np.exp(logs - ratios)
        pulls = np.where(shares > 0, shares * (slope + u)[:-1] / phi, 0.0)
        widening = (pulls * shifts[:-1]).sum(axis=0)

        def averaged(block: Block) -> Array:
            levels, _, rows = at_nodes(block)
            pairs = zip(shares[:, levels], rows, strict=False)
            return layout.gradient(
                block, np.sum([np.where(s > 0, s * row[1], 0.0) for s, row in pairs], axis=0)
            )

        # A level's nodes spread with its curvature, which cancels part of the slope of log |H|.
        counted = np.zeros(layout.size)
        counted[own] = -widening * variances
        slopes = log_det_slope(objective, mode, laplace.inverse.plus_diagonal(counted)) / 2
        slopes[own] += pulls.sum(axis=0)
        return RowTerms(
            slopes,
            objective.rows.sum(averaged),
            value=-float(ratios.sum()),
            expected=np.array([[count - (1 - widening) @ variances]]),
            squares=np.array([[(shares * u[:-1] ** 2).sum()]]),
            by_dispersion=float(widening.sum() / 2 - np.where(shares > 0, shares * rise, 0).sum()),
        )
