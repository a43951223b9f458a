"""Looking for a smoothness at which the evidence has a higher peak.

Where a variable is skewed, the rows tell far more about some of a curve's bends than about others.
The evidence then has several peaks, and one may be a straight line through a plain curve.
"""

from __future__ import annotations

import numpy as np

from cumulant.engine.basis import units
from cumulant.fitting.marginal.objective import LEAST_PIVOT, Laplace, Marginal
from cumulant.linalg.cholesky import EXACT, Cholesky
from cumulant.support.types import Array

_MULTIPLES = np.geomspace(1e-7, 1e5, 97)  # of the first theta
_LEAST_MULTIPLE = 1e-2  # below which a penalty swamps the digits of the rows' own curvature
_LEAST_GAIN = 3  # in the log evidence. Between peaks that differ by less, the data hardly chooses


def higher_start(marginal: Marginal, x: Array, first: Array) -> Array | None:
    """x with each smoothness moved to any far higher peak along its own axis, or else None."""
    if not (count := len(marginal.components.penalties)):
        return None
    own, about, last = slice(marginal.own.stop - count, marginal.own.stop), x.copy(), marginal.last
    about[own] = np.maximum(np.abs(x[own]), _LEAST_MULTIPLE * first[own])
    laplace, marginal.last = marginal.at(about), last
    if laplace is None:
        return None
    free = marginal.likelihood.free & (
        np.arange(len(marginal.outer)) < marginal.likelihood.layout.p
    )
    factor = laplace.factor
    if (free != marginal.integrated).any():
        factor = Cholesky(laplace.mode.hessian.select(free), LEAST_PIVOT, accuracy=EXACT)
    start = x.copy()
    for index, place in enumerate(range(own.start, own.stop)):
        thetas = np.append(abs(x[place]), _MULTIPLES * first[place])
        thetas = thetas.clip(min=marginal.components.floor)
        gains = _gains(laplace, factor, free, index, (about[place] / thetas) ** 2)
        if gains.max() > gains[0] + _LEAST_GAIN:
            start[place] = thetas[gains.argmax()]
    return None if np.array_equal(start, x) else start


def _gains(laplace: Laplace, factor: Cholesky, free: Array, index: int, multiples: Array) -> Array:
    """The rise in the log evidence as one penalty is multiplied by each of these.

    With the loss taken to second order, that needs only the eigenvalues of the penalty times the
    coefficients' covariance. `factor` is the curvature's, in the `free` coefficients.
    """
    marginal, mode, extra = laplace.marginal, laplace.mode, multiples[:, None] - 1
    precisions = mode.objective.penalties[index].diagonal * marginal.integrated
    own = precisions > 0
    roots = np.sqrt(precisions[own])

    def spectrum(factor: Cholesky, among: Array) -> tuple[Array, Array]:
        covariance = factor.solve(units(own[among]))[own[among]]
        shares, axes = np.linalg.eigh(covariance * np.outer(roots, roots))
        return 1 + extra * shares.clip(0, 1), axes

    ratios, axes = spectrum(factor, free)
    misfit = (extra * ((roots * mode.parameters[own]) @ axes) ** 2 / ratios).sum(axis=1) / 2
    if isinstance(marginal.dispersion, str):  # it shrinks with the misfit
        relative = np.maximum(1 + misfit / (laplace.size - marginal.least_loss), 1e-12)
        misfit = (marginal.likelihood.totals.nobs - laplace.n_flat) * np.log(relative) / 2
    else:
        misfit /= laplace.dispersion
    if factor is not laplace.factor:
        ratios = spectrum(laplace.factor, marginal.integrated)[0]
    prior = 1 + extra * precisions[own] / mode.objective.penalty_diagonal[own]
    gains = np.log(prior / ratios).sum(axis=1) / 2 - misfit
    return np.where(np.isnan(gains), -np.inf, gains)
