"""What the summary says of random effects and smooths."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from cumulant.fitting.marginal.fitted import NOTABLE_BIAS, FittedMarginal, about_bias
from cumulant.inference.variances import groupings
from cumulant.present.page import Grid, number, probability
from cumulant.support.errors import listing

_CONCURVITY = 0.9  # two curves are named if one's basis can draw this share of the other
_SPARSE = 10  # with fewer binary rows for each random effect, Laplace's approximation is in doubt


def grids(fit: FittedMarginal) -> Iterator[Grid]:
    rows = []
    for group, own in groupings(fit).items():
        variances, correlation = own.covariance().diagonal(), own.correlation()
        pairs = set(own.pairs())
        for j, name in enumerate(own.names):
            cells = (
                "" if math.isnan(r := correlation[i, j]) else f"{r:.3f}"
                for i in range(j)
                if (i, j) in pairs
            )
            levels = "" if j else f"{fit.n_levels(own.terms[0]):,}"
            spread = number(variances[j]), number(math.sqrt(variances[j]))
            rows.append([f"{name} | {group}", levels, *spread, "  ".join(cells)])
    if rows and fit.family.is_quadratic:
        rows.append(["residual", "", number(fit.dispersion), number(math.sqrt(fit.dispersion)), ""])
    if rows:
        end = 5 if any(row[-1] for row in rows) else 4
        headers = ["random effect", "levels", "variance", "sd", "correlation"]
        yield Grid(headers[:end], [row[:end] for row in rows])
    if names := _names(fit):
        rows = [
            [name, f"{each.edf:.2f}", number(each.statistic, 4), probability(each.pvalue)]
            for name, each in zip(names, fit.curves, strict=True)
        ]
        yield Grid(["smooth", "edf", "F" if fit.df < math.inf else "chi-square", "p-value"], rows)


def _names(fit: FittedMarginal) -> list[str]:
    return [curve.name for smooth in fit.model.smooths for curve in smooth.curves]


def method(fit: FittedMarginal) -> str:
    name = "REML" if fit.reml else "maximum likelihood"
    if fit.family.is_quadratic:
        return name + "; Satterthwaite's degrees of freedom" * fit.is_linear
    if fit.quadrature > 1:
        return f"{name}, by adaptive quadrature with {fit.quadrature} nodes"
    return f"{name}, by Laplace's approximation"


def about_fitted_levels(groups: Sequence[str]) -> str:
    """Why an effect's interval can be far narrower than its coefficient's."""
    return (
        f"Intervals are for the levels of {listing(groups)} in the data, and not for the "
        "population that they come from."
    )


def notes(fit: FittedMarginal) -> Iterator[str]:
    family, random, names = fit.family, fit.model.grouped("random"), _names(fit)
    if fit.bias is not None and fit.bias > NOTABLE_BIAS:
        yield from {about_bias(fit.bias)} - set(map(str, fit.warnings))  # unless it is a warning
    has_counts = "trials" in fit.model.roles or "weights" in fit.model.roles
    is_binary = family.response in ("binary", "ordered") and not has_counts
    is_sparse = fit.nobs < _SPARSE * sum(len(term.columns) for term in random)
    if fit.bias is None and fit.quadrature == 1 and is_binary and is_sparse:
        yield (
            "With so few rows of classes for each random effect, Laplace's approximation can be "
            "biased, most of all in the variances. It can be measured only for one random effect "
            "by maximum likelihood: fit that model with and without quadrature=15 to see its size."
        )
    curves = [curve for smooth in fit.model.smooths for curve in smooth.curves]
    alike = set()
    for place, (curve, facts) in enumerate(zip(curves, fit.facts.curves, strict=True)):
        if facts.edf > 0.9 * len(curve.columns):
            yield (
                f"{curve.name} uses {facts.edf:.1f} of its {len(curve.columns)} degrees of "
                "freedom, so its k may be too small. check_smooths() tries a larger one."
            )
        if facts.concurvity > _CONCURVITY:
            alike.add(tuple(sorted([place, int(facts.rival)])))
    for first, second in sorted(alike):
        yield (
            f"{names[first]} and {names[second]} can largely stand for each other (concurvity), so "
            "their sum is known better than either is."
        )
