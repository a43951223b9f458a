"""What went wrong in a fit, in the user's terms, and what to do about it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import compress

import numpy as np

from cumulant.families.base import Family
from cumulant.fitting.estimate import Estimate
from cumulant.fitting.parameters import Parameters
from cumulant.model.base import Model
from cumulant.support.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    RankWarning,
    SeparationWarning,
    counted,
    listing,
)

_RISK_RATIOS = " For risk ratios, fit the poisson family and take robust errors (--robust HC0)."


def findings(model: Model, family: Family, estimate: Estimate) -> Iterator[Warning]:
    if (is_aliased := estimate.basis.aliased[model.shown]).any():
        if model.recodings:  # one aliased level leaves many of its contrasts open
            values = Parameters.of(model, family, estimate.layout, estimate.basis).values(estimate)
            is_aliased = np.isnan(values[: estimate.layout.p])[model.shown]
        aliased = listing(compress(model.shown_names, is_aliased))
        earlier = "earlier ones" + " or of the absorbed factors" * bool(model.shown.start)
        yield RankWarning(
            f"These columns are zero or combinations of {earlier}, so they are left out and "
            f"their coefficients are NaN: {aliased}. Remove the redundant terms, or merge levels "
            "whose combinations have no rows."
        )
    if estimate.direction is not None:
        yield from _separation(model, family, estimate)
    if estimate.boundary == "theta":
        yield BoundaryWarning(
            "The counts vary no more than Poisson counts would, so theta is infinite and this is "
            "the Poisson fit. Use the poisson family, or quasipoisson."
        )
    elif estimate.boundary == "precision":
        yield BoundaryWarning(
            "The model reproduces every response, so the precision is infinite, and there are no "
            "standard errors or tests. Check that the response varies, or use fewer terms."
        )
    elif estimate.boundary:
        remedy = _RISK_RATIOS if family.response == "binary" and family.link_name == "log" else ""
        yield BoundaryWarning(
            f"The maximum is on the edge of what the {family.link_name} link allows: some rows "
            f"have the most extreme mean that the {family.name} family can have. The estimates "
            "are right, but standard errors and Wald tests do not hold there. Use "
            f"confint(method='profile') and drop1(), or the family's default link.{remedy}"
        )
    if not estimate.converged:
        yield shortfall(estimate)


def shortfall(estimate: Estimate) -> ConvergenceWarning:
    away, steps = estimate.trace[-1].distance, counted(len(estimate.trace) - 1, "iteration")
    if estimate.recedes:
        return ConvergenceWarning(
            "The likelihood has no maximum: it keeps rising as some coefficients grow, since the "
            "model can fit some rows perfectly (separation). Do not rely on the estimates: merge "
            "or leave out the levels or terms concerned, or give prior='weak' or a penalty."
        )
    if away <= estimate.tolerance:
        return ConvergenceWarning(
            f"After {steps} the likelihood is level but some coefficients are still growing, so it "
            "may have no maximum. Do not rely on the estimates: try another link or fewer terms."
        )
    where = f"about {away:.2g} standard errors" if away < math.inf else "far"
    return ConvergenceWarning(
        f"The solver ({estimate.solver}) stopped after {steps}, {where} from the optimum; its "
        f"tolerance is {estimate.tolerance:g}. Do not rely on the estimates: raise its max_iter, "
        "or try another solver or link."
    )


def _separation(model: Model, family: Family, estimate: Estimate) -> Iterator[Warning]:
    """Absorbed levels that predict perfectly call for no warning."""
    parameters = Parameters.of(model, family, estimate.layout, estimate.basis)
    infinite = np.isinf(parameters.values(estimate))
    names = list(compress(parameters.names, infinite[parameters.coefficients]))
    if model.shown.start and not names:
        return
    remedies = "Merge or leave out the levels or terms concerned, or give "
    is_binomial = family.response == "binary" and not family.is_quasi
    remedies += "firth=True, " * is_binomial + "prior='weak' or a penalty."
    by_class = infinite[: estimate.layout.k * estimate.layout.p].reshape(estimate.layout.k, -1)
    for term, columns in model.terms.items():
        first = model.shown_names[columns.start - model.shown.start]
        is_factor = model.intercept and ":" not in term and "[T." in first
        whole = by_class[:, [0, *columns]].all(axis=1)
        if is_factor and whole.any() and not by_class.all():
            remedies += (
                f" The reference level of {term} is the cause, and makes the intercept and every "
                f"other level infinite: choose another, as in C({term}, reference='...')."
            )
    cause = (
        "fits best with a mean of zero"
        if family.mean_link and family.means[0] < 0
        else "predicts the response perfectly"
    )
    yield SeparationWarning(
        f"The model {cause} in {counted(estimate.separated_rows, 'row')} "
        "(separation), so these coefficients are infinite: "
        f"{listing(names or family.auxiliary_names)}. Any others are the limits that they tend "
        f"to. {remedies}"
    )
