"""What the summary of a fit says."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from cumulant.present.page import Grid, Page, number, probability
from cumulant.support.errors import counted, listing
from cumulant.support.types import Array

if TYPE_CHECKING:
    from cumulant.results.fit import Fit

_MOST_ROWS = 200
Facts = list[tuple[str, str]]


def page(fit: Fit, grids: Sequence[Grid], measures: Facts, notes: Sequence[str] = ()) -> Page:
    """The frame that every kind of fit puts its own tables and measures in."""
    alerts = [f"{type(warning).__name__}: {warning}" for warning in fit._warnings]
    below = [(label, text) for label, text in [*measures, ("Solver", _solver(fit))] if text]
    return Page(
        fit._model.description, _model(fit), grids, below, [*notes, *fit._model.remarks(), *alerts]
    )


def likelihood_page(fit: Fit, level: float, exponentiate: bool) -> Page:
    headers = {"se": "std. error", "statistic": "z" if fit._df == math.inf else "t"}
    headers |= {"pvalue": "p-value", **limit_headers(level)}
    headers |= {"estimate": ratio_name(fit)} if exponentiate else {}
    named = {headers.get(key, key): v for key, v in fit._shown(level, exponentiate).items()}
    grids = [grid(fit._parameters.names, named), *auxiliary_grids(fit, "std. error")]
    method = [
        ("Correction", "Firth's; the deviance and likelihood leave out its penalty" * fit._firth),
        ("Tests, limits", "from the penalised likelihood's profile" * bool(fit._profile)),
        ("Errors", fit._robust.description if fit._robust else ""),
    ]
    measures = [*method, *goodness(fit), ("Likelihood", _likelihood(fit))]
    return page(fit, grids, measures, _notes(fit))


def _notes(fit: Fit) -> list[str]:
    own, family, notes = fit._parameters.coefficients, fit._family, []
    lacking = np.flatnonzero(np.isfinite(fit._values[own]) & np.isnan(fit._errors[own]))
    if len(lacking) and fit._robust:
        names = listing((fit._parameters.names[j] for j in lacking), 4)
        notes.append(f"There is no standard error for {names}. {why_no_errors(fit)}")
    if family.gives_risk_ratios and family.labels and not family.is_quasi and not fit._robust:
        notes.append("For a binary response these errors are too large. Use robust errors.")
    return notes


def why_no_errors(fit: Fit) -> str:
    """The reason that a finite estimate has no standard error."""
    kind = fit._robust.description if fit._robust else ""
    if kind.startswith("bootstrap"):
        return "Too many resamples leave such an estimate infinite, undefined or unchanged."
    if fit._estimate.boundary in ("mean", "precision"):
        return "The maximum is on the model's edge, where they do not hold. Use drop1()."
    if "cluster" in kind:
        return "Such an estimate rests on one cluster, which cannot show how clusters vary."
    return "The rows behind such an estimate are fitted exactly, and so show no spread."


def limit_headers(level: float) -> dict[str, str]:
    return {"lower": f"{50 * (1 - level):.4g}%", "upper": f"{50 * (1 + level):.6g}%"}


def has_ratios(fit: Fit) -> bool:
    link = fit._family.link_name
    is_logged = link == "identity" and fit._model.response_name.startswith(("log(", "np.log("))
    return is_logged or link in ("log", "logit", "softmax", "cloglog")


def ratio_name(fit: Fit) -> str:
    """What the exponential of a coefficient is. If it is nothing, that is an error."""
    family, link = fit._family, fit._family.link_name
    if not has_ratios(fit):
        raise ValueError(
            f"With the {link} link the exponential of a coefficient is not a ratio of anything. "
            "Use the coefficients as they are, or `margins`, or fit with a log or logit link."
        )
    if link == "identity":
        return "ratio of geometric means"
    if link == "cloglog":
        return "inverse hazard ratio" if family.response == "ordered" else "hazard ratio"
    if link != "log":
        return "odds ratio"
    if family.response == "binary" or (family.response == "number" and family.labels):
        return "risk ratio"
    return "rate ratio" if "exposure" in fit._model.roles else family.ratio_name


def grid(names: Sequence[str], columns: Mapping[str, Array]) -> Grid:
    """The first column holds the estimates, where NaN means aliased."""
    formats = {"p-value": probability, "z": "{:.2f}".format, "t": "{:.2f}".format}
    rows = []
    for i, name in enumerate(names[:_MOST_ROWS]):
        cells = [
            "" if math.isnan(v[i]) else formats.get(key, number)(v[i]) for key, v in columns.items()
        ]
        rows.append([name, cells[0] or "aliased", *cells[1:]])
    if len(names) > _MOST_ROWS:
        rows.append([f"... and {len(names) - _MOST_ROWS:,} more", *[""] * len(columns)])
    return Grid(["", *columns], rows)


def auxiliary_grids(fit: Fit, spread: str | None) -> list[Grid]:
    """The family's own parameters; `spread` heads their standard errors, if they have any."""
    family, grids = fit._family, []
    if names := family.auxiliary_names:
        place = fit._parameters.auxiliary
        values, slopes = family.report(fit._values[place])
        columns = {"estimate": values} | ({spread: slopes * fit._errors[place]} if spread else {})
        title = "threshold" if family.has_thresholds else ""
        grids.append(Grid([title, *columns], grid(names, columns).rows))
    if np.ndim(matrix := fit._measures.dispersion):
        labels = list(map(str, family.labels))
        rows = [[label, *map(number, row)] for label, row in zip(labels, matrix, strict=True)]
        grids.append(Grid(["covariance", *labels], rows))
    return grids


def goodness(fit: Fit) -> Facts:
    facts = []
    if not math.isnan(fit.deviance):
        null = f"; null {number(fit.null_deviance, 6)}" * math.isfinite(fit.null_deviance)
        df = f" on {round(fit.df_resid, 1):,.15g} degrees of freedom"
        facts.append(("Deviance", f"{number(fit.deviance, 6)}{df}{null}"))
    if fit._family.estimates_dispersion and not math.isnan(fit.dispersion):
        facts.append(("Dispersion", f"{number(fit.dispersion)} ({fit._dispersion_source})"))
    return facts


def _likelihood(fit: Fit) -> str:
    if math.isnan(fit.loglik):
        return ""
    return f"log {number(fit.loglik, 6)}; AIC {number(fit.aic, 6)}; BIC {number(fit.bic, 6)}"


def _model(fit: Fit) -> Facts:
    family, model, dropped = fit._family, fit._model, fit._dropped
    settings = listing(
        f"{name} {value}"
        for name, value in family.settings().items()
        if value and value is not True
    )
    facts = [
        ("Family", f"{family.name}{f' ({settings})' if settings else ''}, {family.link_name} link")
    ]
    labels = [repr(label) for label in family.labels]
    if family.response in ("binary", "number") and labels:
        facts.append(("Success", f"{model.response_name} = {labels[1]} (failure: {labels[0]})"))
    elif family.response == "binary" and "trials" not in model.roles:
        facts.append(("Success", f"{model.response_name} = 1"))
    elif family.response == "classes":
        reference = f"; the reference is {labels[0]}" * (family.n_predictors < len(labels))
        facts.append(("Classes", listing(labels) + reference))
    elif family.response == "ordered":
        facts.append(
            (
                "Order",
                listing(labels).replace(", ", " < ") if len(labels) > 12 else " < ".join(labels),
            )
        )
    facts += [
        (role.capitalize(), "given" if name == role else name) for role, name in model.roles.items()
    ]
    rows = f"{fit.nobs:,} used"
    if dropped.rows:
        where = listing(f"{name}: {count:,}" for name, count in dropped.by_column.items())
        rows += f"; {dropped.rows:,} dropped for missing values ({where})"
    return [*facts, ("Rows", rows)]


def _solver(fit: Fit) -> str:
    outcome = "converged in" if fit.converged else "NOT converged after"
    steps = counted(fit.n_iter, "iteration")
    return f"{fit.solver}; {outcome} {steps} (tolerance {fit._estimate.tolerance:g})"
