"""What stands below a table's estimates: the counts of rows, and how the errors were found."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.inference.tests.corrected import CorrectedTable
from cumulant.inference.tests.limits import ProfileTable, own_table
from cumulant.inference.variances import groupings
from cumulant.model.by_formula import FormulaModel
from cumulant.present import marginal_summary
from cumulant.present.axis_names import censoring, response_name
from cumulant.support.errors import counted

# The facts that come first, whichever of a table's models have them.
COUNTS = ("Outcome", "Observations", "Events", "Uncensored", "Left out for missing values")


def facts(fits: Sequence[Fitted], label: Callable[[str], str]) -> dict[str, str]:
    """The counts below the estimates. For several imputations, each is the mean of theirs."""
    fit = fits[0]

    def mean(count: Callable[[Fitted], float | None]) -> str:
        value = np.mean(np.array(list(map(count, fits)), dtype=float))
        return "" if math.isnan(value) else f"{value:,.0f}"

    found = {"Outcome": label(response_name(fit)), "Observations": mean(lambda own: own.nobs)}
    has_events = not (censored := censoring(fit)) or censored.kind == "Surv"
    found["Events" if has_events else "Uncensored"] = mean(lambda own: own.events)
    found["Left out for missing values"] = mean(lambda own: own.dropped.rows or None)
    for factor in fit.model.grouped("absorbed"):
        width, count = factor.shape[0], fit.n_levels(factor)
        slopes = f", {counted(width - 1, 'slope')} each" * (width > 1)
        found[f"Fixed effects: {label(factor.term.label)}"] = counted(count, "level") + slopes
    for group, own in groupings(fit).items():
        found[f"Groups: {label(group)}"] = f"{fit.n_levels(own.terms[0]):,}"
        sds = np.mean([groupings(each)[group].covariance().diagonal() ** 0.5 for each in fits], 0)
        for name, sd in zip(own.names, sds, strict=True):
            found[f"SD between {label(group)}: {label(name)}"] = _three_digits(sd)
    if groupings(fit) and fit.family.is_quadratic:
        found["Residual SD"] = _three_digits(np.mean([each.dispersion**0.5 for each in fits]))
    return {name: text for name, text in found.items() if text}


def _three_digits(value: Any) -> str:
    """Such as 0.420 or 24.7. A larger value is written out, as 1,250 and not 1.25e+03."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def about_correction(description: str, is_moved: bool) -> str:
    return f"{'Estimates and intervals' if is_moved else 'Intervals'} are {description}."


def notes(fits: Sequence[Fitted], method: str | None) -> Iterator[str]:
    fit, model = fits[0], fits[0].model
    table = own_table(fit) if method is None and (len(fits) == 1 or not fit.firth) else None
    if fit.kind == "bayesian":
        yield "Estimates are posterior modes, with credible intervals."
    elif not fit.has_errors:
        yield "Estimates are penalised, and have no intervals."
    elif method == "percentile" and fit.robust:
        yield f"Intervals are percentiles of the {fit.robust.description}."
    elif method == "profile" or isinstance(table, ProfileTable):
        yield f"Intervals are from the profile {'penalised ' * fit.firth}likelihood."
    else:
        yield f"Standard errors: {fit.robust.description if fit.robust else 'model-based'}."
    if fit.firth:
        yield "Estimates have Firth's correction."
    elif table:
        is_moved = isinstance(table, CorrectedTable) and table.correction.moves
        yield about_correction(table.description, is_moved)
    yield from (f"Constraint: {own.text()}." for own in fit.constraints)
    if model.strata:
        yield f"Conditional on the matched sets of {model.strata}."
    if isinstance(fit, FittedMarginal):
        yield f"Fitted by {marginal_summary.method(fit)}."
    if len(fits) > 1:
        yield f"Pooled over {len(fits):,} imputations by Rubin's rules."
    elif model.where:
        yield f"Rows where {model.where}."
    if fit.family.response == "classes" and len(fit.family.labels) > fit.family.n_predictors:
        yield f"Each class is set against {fit.family.labels[0]}."
    terms = model.encoder.terms if isinstance(model, FormulaModel) else ()
    if any(term.role == "fixed" and len(term.atoms) > 1 for term in terms):
        yield "A variable that interacts is shown with the other at its reference level, or at 0."
    if not fit.estimate.converged:
        yield "The fit did NOT converge, so its estimates cannot be relied on."
    if fit.separated:
        yield "Some estimates have no finite value (separation)."
