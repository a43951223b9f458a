"""Effects with the random ones at zero, or averaged over their distribution."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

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


class Found(NamedTuple):
    """`results` are as `with_errors` stacks them.

    One standard error in the random effects' sd moves the estimates by `alone` through the
    coefficients, and by `joint` in all.
    """

    results: Array
    alone: Array
    joint: Array


def over_population(
    fit: Fitted,
    training: Training,
    random: str,
    find: Callable[[Averages], Array],
    is_link: bool = False,
) -> Found:
    """What `find` gives under a setting of `random`. Its first call is at the estimates. The
    errors of an "average" allow for the uncertainty of the random effects' variance, and for how
    the coefficients move with it."""
    require_random(fit, random)
    if random != "average" or is_link or fit.family.link_name == "identity":
        fit = fit if random == "fitted" else at_zero(fit)
        results = find(
            Averages(fit, training, is_link=True) if is_link else averages_of(fit, training)
        )
        return Found(results, *np.zeros_like(results[:2]))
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

    results = moved(0 * laplace.x, sd := total_sd(laplace.x))
    slopes = np.array([total_sd(laplace.x + h) - sd for h in 1e-6 * np.eye(len(laplace.x))]) / 1e-6
    step = measures.hyper_covariance @ slopes
    if not slopes @ step > 0:
        return Found(results, *np.zeros_like(results[:2]))
    # A small step along the sd's own error. The errors so far count what that does through the
    # coefficients `alone`, which is replaced by what it does through them and the sd together.
    step *= 1e-4 / math.sqrt(slopes @ step)
    sds = sd, total_sd(laplace.x + step)
    alone, joint = ((moved(step, own)[0] - results[0]) / 1e-4 for own in sds)
    results[[1, 3]] = np.sqrt(results[[1, 3]] ** 2 - alone**2 + joint**2)
    return Found(results, alone, joint)
