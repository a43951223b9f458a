"""The summary of one model for each group."""

from __future__ import annotations

from collections import Counter

from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.by_groups import FittedGroups
from cumulant.fitting.penalised.fitted import FittedPath
from cumulant.present.page import Grid, Page, alert, number, row_label
from cumulant.present.summary import Facts, specification
from cumulant.support.errors import listing

_MOST_GROUPS, _MOST_ACROSS = 20, 6


def groups_page(fits: FittedGroups) -> Page:
    index, model, dropped = fits.groups.index, fits.model, fits.dropped.rows
    missing = f"; {dropped:,} dropped for missing values" * bool(dropped)
    counts = Counter(fits.statuses.tolist()).most_common()
    statuses = listing(f"{count:,} {status}" for status, count in counts)
    above = specification(fits.family, model)
    above.append(("Rows", f"{fits.nobs.sum():,.0f} used{missing}"))
    above.append(("Groups", f"{len(index):,} by {listing(index.names)}: {statuses}"))
    above += _shrinkage(fits)

    names, rows, notes = list(map(model.shortened, fits.names[:_MOST_ACROSS])), [], []
    for j, key in enumerate(index[:_MOST_GROUPS]):
        estimates = map(number, fits.table[0, j, : len(names)])
        rows.append([row_label(key), f"{fits.nobs[j]:,.0f}", fits.statuses[j], *estimates])
    if len(rows) < len(index) or len(names) < len(fits.names):
        shown = f"{len(rows)} groups and {len(names)} coefficients"
        notes.append(f"These are the first {shown}. `coef` has all.")
    if model.smooths or model.grouped("random"):
        notes.append("Smooths and random effects are in each group's own summary.")
    notes += map(alert, fits.warnings())
    return Page(model.description, above, [Grid(["", "rows", "status", *names], rows)], [], notes)


def _shrinkage(fits: FittedGroups) -> Facts:
    """How the estimates differ from the maximum of the likelihood. All groups have one method."""
    each = map(fits.fit_if_any, range(len(fits.groups)))
    if fits.is_stacked.any() or not (fit := next(filter(None, each), None)):
        return []
    if isinstance(fit, FittedPath):
        return [("Penalty", "the estimates are penalised; each group's summary has its alpha")]
    if isinstance(fit, FittedPosterior):
        return [("Prior", f"{fit.history.prior}; the estimates are posterior modes")]
    rules = [("Constraint", f"{own.name} {own.rule}") for own in fit.constraints]
    return [("Correction", "Firth's")] * fit.firth + rules
