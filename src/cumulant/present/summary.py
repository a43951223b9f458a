"""What the summary of a fit says."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from cumulant.families.base import Family
from cumulant.families.parts.composite import Composite
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.formula.grouped import Grouped
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.tests.corrected import correction
from cumulant.inference.tests.limits import own_table, table_columns
from cumulant.model.base import Model
from cumulant.present import marginal_summary
from cumulant.present.axis_names import ratios_name
from cumulant.present.page import Grid, Page, alert, number, probability
from cumulant.support.errors import counted, listing
from cumulant.support.types import Array

_MOST_ROWS = 200
_ZERO_SCALES = {"zero_inflation": "log odds of an extra zero", "hurdle": "log odds of a zero"}
Facts = list[tuple[str, str]]


def page(fit: Fitted, grids: Sequence[Grid], measures: Facts, notes: Sequence[str] = ()) -> Page:
    """The frame that every kind of fit puts its own tables and measures in."""
    below = [(label, text) for label, text in [*measures, ("Solver", _solver(fit))] if text]
    notes = [*notes, *fit.model.remarks(), *map(alert, fit.warnings)]
    return Page(fit.model.description, _model(fit), grids, below, notes)


def likelihood_page(fit: Fitted, level: float, exponentiate: bool) -> Page:
    columns = table_columns(fit, level, exponentiate, _MOST_ROWS)
    statistic = "z" if fit.df == math.inf and "df" not in columns else "t"
    table = _coefficients(fit, columns, statistic, level, exponentiate)
    grids = [table, *auxiliary_grids(fit, "std. error")]
    method = [
        ("Correction", "Firth's; the deviance and likelihood leave out its penalty" * fit.firth),
        ("Tests, limits", own.description if (own := own_table(fit)) else ""),
        ("Errors", fit.robust.description if fit.robust else ""),
    ]
    method += [("Constraint", own.text()) for own in fit.constraints]
    facts, notes = goodness(fit), _notes(fit, columns)
    if exponentiate and (name := ratios_name(fit)) != ratio_name(fit):
        notes.append(f"Each estimate is a {name}.")
    if isinstance(fit, FittedMarginal):
        grids += marginal_summary.grids(fit)
        method.insert(0, ("Method", marginal_summary.method(fit)))
        if not fit.model.smooths:  # a linear model's dispersion is in the table of variances
            facts = [] if fit.is_linear else [fact for fact in facts if fact[0] != "Deviance"]
        notes += marginal_summary.notes(fit)
    return page(fit, grids, [*method, *facts, ("Likelihood", _likelihood(fit))], notes)


def pooled_page(
    fits: Sequence[Fitted], columns: Mapping[str, Array], level: float, exponentiate: bool
) -> Page:
    fit = fits[0]
    table = _coefficients(fit, columns, "t", level, exponentiate)
    above = [fact for fact in _model(fit) if fact[0] != "Where"]
    below = [("Pooled", f"{len(fits):,} imputations, by Rubin's rules")]
    below += [("Tests, limits", own.description)] if (own := correction(fit)) else []
    below += [("Errors", fit.robust.description)] if fit.robust else []
    alerts = (alert(warning) for each in fits for warning in each.warnings)
    notes = ["fmi is the fraction of the information that is missing.", *dict.fromkeys(alerts)]
    return Page(fit.model.description, above, [table], below, notes)


def _coefficients(
    fit: Fitted, columns: Mapping[str, Array], statistic: str, level: float, exponentiate: bool
) -> Grid:
    headers = {"se": "std. error", "statistic": statistic, "pvalue": "p-value"}
    headers |= limit_headers(level) | ({"estimate": ratio_name(fit)} if exponentiate else {})
    return grid(shown_names(fit), {headers.get(key, key): v for key, v in columns.items()})


def _notes(fit: Fitted, columns: Mapping[str, Array]) -> list[str]:
    family, notes = fit.family, []
    lacking = np.flatnonzero(np.isfinite(columns["estimate"]) & np.isnan(columns["se"]))
    if len(lacking) and (fit.robust or fit.constraints):
        names = listing((shown_names(fit)[j] for j in lacking), 4)
        notes.append(f"There is no standard error for {names}. {fit.why_no_errors}")
    if family.gives_risk_ratios and family.labels and not family.is_quasi and not fit.robust:
        notes.append("For a binary response these errors are too large. Use robust errors.")
    if not ((own := correction(fit)) and own.bias):
        return notes
    if _lack_limits(columns):
        remedy = "Use" if fit.robust else "Cluster the errors by those levels, or use"
        notes.append(
            "The absorbed levels have too few rows to leave an estimate of the spread, so there "
            f"are no tests or limits. {remedy} random effects."
        )
    elif own.moves:
        notes.append(
            "With so few rows for each absorbed level, the estimates or their errors are biased. "
            "Report the corrected estimates, with their limits. Random effects that are unrelated "
            "to the predictors have no such bias"
            + ("; nor has strata()." if _could_be_matched(fit) else ".")
        )
    else:
        notes.append(
            "With so few rows for each absorbed level, the standard errors are too small. The "
            "tests and limits allow for that."
        )
    return notes


def _could_be_matched(fit: Fitted) -> bool:
    """Whether strata() could take the place of the absorbed factors."""
    family, model = fit.family, fit.model
    is_weighted = family.is_quasi or bool(model.survey) or "weights" in model.roles
    widths = [factor.shape[0] for factor in model.grouped("absorbed")]
    is_plain = fit.kind == Fitted.kind and not fit.constraints
    return family.is_canonical and is_plain and not is_weighted and widths == [1]


def _lack_limits(columns: Mapping[str, Array]) -> bool:
    """Whether any estimate has a standard error, and yet no limits."""
    return bool((np.isfinite(columns["se"]) & np.isnan(columns["lower"])).any())


def shown_names(fit: Fitted) -> list[str]:
    names = fit.parameters.names
    return [*map(fit.model.shortened, names[:_MOST_ROWS]), *names[_MOST_ROWS:]]


def limit_headers(level: float) -> dict[str, str]:
    return {"lower": f"{50 * (1 - level):.4g}%", "upper": f"{50 * (1 + level):.6g}%"}


def grid(names: Sequence[str], columns: Mapping[str, Array]) -> Grid:
    """The first column holds the estimates, where NaN means aliased."""
    formats = {"p-value": probability, "z": "{:.2f}".format, "t": "{:.2f}".format}
    formats |= {"df": "{:,.1f}".format, "fmi": "{:.2f}".format}
    rows = []
    for i, name in enumerate(names[:_MOST_ROWS]):
        row = {key: values[i] for key, values in columns.items()}
        cells = ["" if math.isnan(v) else formats.get(key, number)(v) for key, v in row.items()]
        rows.append([name, cells[0] or "aliased", *cells[1:]])
    if len(names) > _MOST_ROWS:
        rows.append([f"... and {len(names) - _MOST_ROWS:,} more", *[""] * len(columns)])
    return Grid(["", *columns], rows)


def auxiliary_grids(fit: Fitted, spread: str | None) -> list[Grid]:
    """The family's own parameters; `spread` heads their standard errors, if they have any."""
    family, grids = fit.family, []
    if names := family.auxiliary_names:
        place = fit.parameters.auxiliary
        values, slopes = family.report(fit.values[place])
        columns = {"estimate": values} | ({spread: slopes * fit.errors_at(place)} if spread else {})
        title = "threshold" if family.has_thresholds else ""
        grids.append(Grid([title, *columns], grid(names, columns).rows))
    if np.ndim(matrix := fit.measures.dispersion):
        labels = list(map(str, family.labels))
        rows = [[label, *map(number, row)] for label, row in zip(labels, matrix, strict=True)]
        grids.append(Grid(["covariance", *labels], rows))
    return grids


def goodness(fit: Fitted) -> Facts:
    facts, deviance, null_deviance = [], fit.measures.deviance, fit.measures.null_deviance
    if fit.model.survey:
        return []
    if not math.isnan(deviance):
        null = f"; null {number(null_deviance, 6)}" * math.isfinite(null_deviance)
        df = f" on {round(fit.df_resid, 1):,.15g} degrees of freedom"
        facts.append(("Deviance", f"{number(deviance, 6)}{df}{null}"))
    if fit.family.estimates_dispersion and not math.isnan(fit.dispersion):
        facts.append(("Dispersion", f"{number(fit.dispersion)} ({fit.dispersion_source})"))
    return facts


def _likelihood(fit: Fitted) -> str:
    if math.isnan(fit.loglik):
        return ""
    aic, bic = (number(fit.criterion(cost), 6) for cost in (2, math.log(fit.nobs)))
    # With a smooth, the log-likelihood is that of the fitted curves.
    is_restricted = isinstance(fit, FittedMarginal) and fit.reml and not fit.model.smooths
    return f"{'restricted ' * is_restricted}log {number(fit.loglik, 6)}; AIC {aic}; BIC {bic}"


def specification(family: Family, model: Model) -> Facts:
    """What the formula leaves unsaid: the family, the coding of the response, and the options."""
    settings = listing(f"{k} {v}" for k, v in family.settings().items() if v and v is not True)
    name = f"{family.name} ({settings})" if settings else family.name
    facts = [("Family", f"{name}, {family.link_name} link")]
    labels = [repr(label) for label in family.labels]
    if family.response in ("binary", "number") and labels:
        facts.append(("Success", f"{model.response_name} = {labels[1]} (failure: {labels[0]})"))
    elif family.response == "binary" and "trials" not in model.roles and not family.is_composite:
        facts.append(("Success", f"{model.response_name} = 1"))
    elif family.response == "classes":
        reference = f"; the reference is {labels[0]}" * (family.n_predictors < len(labels))
        facts.append(("Classes", listing(labels) + reference))
    elif family.response == "ordered":
        order = listing(labels).replace(", ", " < ") if len(labels) > 12 else " < ".join(labels)
        facts.append(("Order", order))
    for part in filter(None, model.parts):
        scale = _ZERO_SCALES.get(part.option, f"log {part.name}")
        facts.append((part.option.replace("_", " ").capitalize(), f"{part.text} ({scale})"))
    for role, column in model.roles.items():
        facts.append((role.capitalize(), "given" if column == role else column))
    return facts + ([("Where", model.where)] if model.where else [])


def _model(fit: Fitted) -> Facts:
    model, dropped = fit.model, fit.dropped
    facts = specification(fit.family, model)
    rows = f"{fit.nobs:,} used"
    if dropped.rows:
        where = listing(f"{name}: {count:,}" for name, count in dropped.by_column.items())
        rows += f"; {dropped.rows:,} dropped for missing values ({where})"
    if absorbed := model.grouped("absorbed"):
        facts.append(("Absorbed", listing(_absorbed(own, fit.n_levels(own)) for own in absorbed)))
        if perfect := fit.estimate.separated_rows:
            rows += f"; {perfect:,.0f} of them are predicted perfectly, and add no information"
    facts.append(("Rows", rows))
    if isinstance(fit.family, Composite) and fit.family.wrappers.censored and fit.events:
        facts.append(("Uncensored", counted(fit.events, "row")))
    return facts


def _absorbed(factor: Grouped, count: int) -> str:
    q = factor.shape[0]
    slopes = f", each with {counted(q - 1, 'slope')}" * (q > 1)
    return f"{factor.term.label} ({counted(count, 'level')}{slopes})"


def _solver(fit: Fitted) -> str:
    outcome = "converged in" if fit.estimate.converged else "NOT converged after"
    steps = counted(len(fit.estimate.trace) - 1, "iteration")
    return f"{fit.estimate.solver}; {outcome} {steps} (tolerance {fit.estimate.tolerance:g})"
