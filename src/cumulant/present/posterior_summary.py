"""What the summary of a posterior says."""

from __future__ import annotations

import math
from itertools import compress

from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.bayes.predictive import has_mean
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.tests.limits import table_columns
from cumulant.present import summary
from cumulant.present.page import Grid, Page, number
from cumulant.support.errors import counted, listing


def page(fit: FittedPosterior, level: float, exponentiate: bool) -> Page:
    columns = table_columns(fit, level, exponentiate)
    first = ratio_name(fit) if exponentiate else "mode"
    headers = {"estimate": first, "se": "sd", **summary.limit_headers(level)}
    keys = ["estimate", *["se"] * (not exponentiate), "lower", "upper"]  # a ratio is skewed
    named = {headers[key]: columns[key] for key in keys}
    plain = summary.grid(fit.parameters.names, named)
    chances = [_chance(p) for p in columns["prob_positive"][: len(plain.rows)]]
    rows = [[*row, p * bool(row[1])] for row, p in zip(plain.rows, chances, strict=True)]
    table = Grid([*plain.headers, "P(>1)" if exponentiate else "P(>0)"], rows)
    return summary.page(fit, [table, *summary.auxiliary_grids(fit, "sd")], _facts(fit), _notes(fit))


def _chance(p: float) -> str:
    """To three decimals only, since the approximation is unreliable in the far tails."""
    if math.isnan(p):
        return ""
    return ">0.999" if p > 0.999 else "<0.001" if p < 0.001 else f"{p:.3f}"


def _facts(fit: FittedPosterior) -> summary.Facts:
    history = fit.history
    chosen = f"; the evidence chose an sd of {number(history.scale)}" if history.scale else ""
    facts = [("Prior", history.prior + chosen)]
    if history.updates:
        first = counted(history.first_nobs, "row")
        facts.append(("Updates", f"{history.updates:,}, after a first fit to {first}"))
    if fit.family.estimates_dispersion:
        facts.append(("Dispersion", f"{number(fit.dispersion)} ({fit.dispersion_source})"))
    if not math.isnan(fit.posterior.log_evidence):
        facts.append(("Evidence", f"log {number(fit.posterior.log_evidence, 6)}"))
    return facts


def _notes(fit: FittedPosterior) -> list[str]:
    family = fit.family
    how = "exact" if family.is_quadratic else "the Laplace approximation"
    given = ", given the dispersion" * family.estimates_dispersion
    limits = "The limits are credible intervals"
    if fit.df < math.inf:
        limits += f", which allow for its uncertainty by t with {fit.df:,.1f} degrees of freedom"
    notes = [f"The posterior is {how}{given}. {limits}."]
    if fit.weighted:
        notes.append(
            "The true posterior is skewed, so limits, probabilities and predictions are corrected "
            "by importance sampling. The mode and sd are the approximation's."
        )
    elif fit.far.any():
        notes.append(
            f"There are no limits for {listing(compress(fit.parameters.names, fit.far))}: the "
            "true posterior is far from normal there, as for a level with no events, and could not "
            "be sampled. Give a narrower prior, or merge such levels."
        )
    if not has_mean(family):
        notes.append(
            f"With the {family.link_name} link the mean has no average over a normal posterior, "
            "so predictions give the mean at the mode."
        )
    return notes
