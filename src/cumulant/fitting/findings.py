"""What went wrong in a fit, in the user's terms, and what to do about it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import compress

import numpy as np

from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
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
    is_aliased = estimate.basis.aliased[model.shown]
    if np.count_nonzero(is_aliased) or any(part.aliased.any() for part in estimate.basis.parts):
        parameters = Parameters.of(model, family, estimate.layout, estimate.basis)
        if model.recodings:  # one aliased level leaves many of its contrasts open
            is_aliased = np.isnan(parameters.values(estimate)[: estimate.layout.p])[model.shown]
        names = list(compress(model.shown_names, is_aliased))
        own = estimate.layout.spread(estimate.basis.aliased & False, estimate.basis.parts_aliased)
        aliased = listing([*names, *map(parameters.name_at, np.flatnonzero(own))])
        earlier = "earlier ones" + " or of the absorbed factors" * bool(model.shown.start)
        yield RankWarning(
            f"These columns are zero or combinations of {earlier}, so they are left out and "
            f"their coefficients are NaN: {aliased}. Remove the redundant terms, or merge levels "
            "whose combinations have no rows."
        )
    if estimate.direction is not None and isinstance(family, Composite):
        yield from _limits_of_parts(model, family, estimate)
    elif estimate.direction is not None:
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


def _limits_of_parts(model: Model, family: Composite, estimate: Estimate) -> Iterator[Warning]:
    parameters = Parameters.of(model, family, estimate.layout, estimate.basis)
    values = parameters.values(estimate)
    plain = "binomial" if family.response == "binary" else "poisson"
    is_left = ~np.isfinite(values)
    is_left &= ~estimate.layout.spread(estimate.basis.aliased, estimate.basis.parts_aliased)
    for name, at in zip(family.parts, estimate.layout.places, strict=True):
        first, is_whole = values[at.start], np.isnan(values[at][1:]).all()
        if not (is_whole and math.isinf(first)):
            continue
        if name == "zero" and first < 0:
            message = (
                f"There are no more zeros than the {family.name} family explains, so an extra zero "
                "has a probability of 0, and this is the fit without them. Leave out "
                "`zero_inflation`."
            )
        elif name in ("theta", "precision") and first > 0:
            message = (
                f"The counts vary no more than {plain} ones would, so {name} is infinite and this "
                f"is the {plain} fit. Use that family."
            )
        elif name == "theta":
            is_left[0] = False
            message = (
                "The counts above zero have so long a tail that theta is 0, and the "
                "intercept minus infinity: they follow the logarithmic series. Predictions, "
                "and the other coefficients, are the limits that they tend to."
            )
        else:
            continue
        is_left[at] = False
        yield BoundaryWarning(message)
    infinite, open_ = (
        list(compress(parameters.names, (is_left & test(values))[parameters.coefficients]))
        for test in (np.isinf, np.isnan)
    )
    if infinite or open_:
        found = [f"infinite: {listing(infinite)}"] * bool(infinite)
        found += [f"not determined, and NaN: {listing(open_)}"] * bool(open_)
        yield SeparationWarning(
            "In some rows a part of the model has reached its limit (separation), as where a level "
            "has only zeros, no extra zeros, no extra spread or only censored rows. So these "
            f"coefficients are {'; and these are '.join(found)}. Any others are the limits that "
            "they tend to. Merge the levels concerned, or leave the term out of that part."
        )
