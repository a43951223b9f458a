"""Effects with the random ones at zero, or averaged over their distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.measures import MarginalMeasures
from cumulant.inference.effects.averages import Averages
from cumulant.inference.effects.whole import averages_of
from cumulant.inference.prediction import require_random
from cumulant.model.base import Training
from cumulant.support.types import Array


def at_zero(fit: Fitted) -> Fitted:
    """The fit with any random effects set to zero."""
    if not (basis := fit.estimate.basis).roots:
        return fit
    basis = replace(basis, roots=tuple((own, 0 * root) for own, root in basis.roots))
    return replace(fit, estimate=replace(fit.estimate, basis=basis))


def over_population(
    fit: Fitted, training: Training, random: str, find: Callable[[Averages], Array]
) -> Array:
    """The estimates, errors and degrees of freedom that `find` gives, stacked, under a setting of
    `random`. The errors of an "average" allow for the uncertainty of the random effects' variance,
    and for how the coefficients move with it."""
    require_random(fit, random)
    if random != "average" or fit.family.link_name == "identity":
        return find(averages_of(fit if random == "fitted" else at_zero(fit), training))
    measures, estimate = fit.rows(), at_zero(fit).estimate
    assert isinstance(measures, MarginalMeasures)
    if any(term.effects.names() != ["Intercept"] for term in fit.model.grouped("random")):
        raise ValueError(
            "Effects are averaged over random intercepts alone, and this model has slopes. Use "
            "random='fitted', or average predict(data, random='average')."
        )
    laplace, marginal = measures.laplace, measures.laplace.marginal

    def total_sd(x: Array) -> float:
        """Of the sum of the random intercepts, at these arguments of the evidence."""
        thetas = marginal.components.thetas(x[marginal.own], floored=False)
        scale = marginal.dispersion_at(x, laplace.size, laplace.n_flat)
        return math.sqrt(scale) * float(np.linalg.norm(marginal.components.roots(thetas)))

    def moved(change: Array, sd: float) -> Array:
        own = replace(estimate, parameters=estimate.parameters + laplace.moves @ change)
        return find(averages_of(replace(fit, estimate=own), training, sd))

    values, errors, dfs = moved(0 * laplace.x, sd := total_sd(laplace.x))
    slopes = np.array([total_sd(laplace.x + h) - sd for h in 1e-6 * np.eye(len(laplace.x))]) / 1e-6
    step = measures.hyper_covariance @ slopes
    if not slopes @ step > 0:
        return np.stack([values, errors, dfs])
    # A small step along the sd's own error. The errors so far count what that does through the
    # coefficients `alone`, which is replaced by what it does through them and the sd together.
    step *= 1e-4 / math.sqrt(slopes @ step)
    sds = sd, total_sd(laplace.x + step)
    alone, joint = ((moved(step, own)[0] - values) / 1e-4 for own in sds)
    return np.stack([values, np.sqrt(errors**2 - alone**2 + joint**2), dfs])
