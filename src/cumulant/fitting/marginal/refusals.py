"""The models with random effects or smooths that the data or the method cannot determine."""

from __future__ import annotations

import math

from cumulant.engine.likelihood import Likelihood
from cumulant.families.base import Family
from cumulant.fitting.marginal.objective import Laplace
from cumulant.model.base import Model, Problem
from cumulant.support.errors import DataError, FormulaError, counted
from cumulant.support.types import Array

_MOST_OUTER = 2000  # coefficients, for each of which the errors take one more mode


def require_sensible(
    problem: Problem,
    likelihood: Likelihood,
    shrunk: Array,
    reml: bool,
    quadrature: int,
    dispersion: float | None,
) -> None:
    model, family, nobs = problem.model, problem.family, likelihood.totals.nobs
    random, has_scale = model.grouped("random"), family.estimates_dispersion and not dispersion
    has_scale |= family.is_composite and family.is_continuous and family.n_auxiliary > 0
    # One outcome among classes has no spread of its own for an effect to add to.
    is_single = family.response in ("binary", "ordered") and not (
        {"trials", "weights"} & set(model.roles)
    )
    seen: set[tuple[frozenset[str], str]] = set()
    for term in random:
        # One group of the data, or a resample, may have no rows at some of the model's levels.
        assert likelihood.gram is not None
        squares = likelihood.gram.diag()[term.columns].reshape(term.shape)
        q, count, name = len(squares), int(squares.any(axis=0).sum()), term.term.label
        own = {(frozenset(name.split(":")), effect) for effect in term.effects.names()}
        if twice := sorted(effect for _, effect in own & seen):
            raise FormulaError(
                f"Two brackets give {name} a random {twice[0]}, and the data cannot share its "
                f"variance between them. Keep it in one, as in (1 | {name}) + (0 + x | {name})."
            )
        seen |= own
        if count < 2:
            raise DataError(
                f"The grouping {name} has one level in the rows kept, so nothing shows how levels "
                "vary. Leave out its random effects."
            )
        if count >= nobs and (has_scale or is_single):
            raise DataError(
                f"The grouping {name} has a level for each of the {nobs:,.0f} rows, so its "
                f"variance cannot be told from the {family.name} family's own. Leave it out."
            )
        if q * count > nobs - has_scale:
            raise DataError(
                f"There are {counted(q * count, 'random effect')} by {name} and only "
                f"{counted(nobs, 'row')}, which cannot determine their variances. Leave out a "
                "slope."
            )
    if random and not model.smooths and not family.has_density and family.estimates_dispersion:
        raise ValueError(
            f"The {family.name} family has no likelihood to average over random effects. Use one "
            "that has, such as negative_binomial, or add a random effect for each row."
        )
    if quadrature > 1:
        if [term.shape[0] for term in random] != [1] or model.smooths:
            raise ValueError(
                "`quadrature` integrates one random effect for each level of one grouping, as in "
                "(1 | g), with no smooth. Leave it out, for Laplace's approximation."
            )
        if reml and not family.is_quadratic:
            raise ValueError("`quadrature` is for maximum likelihood. Leave out `reml`.")
    count = int((likelihood.free[: len(shrunk)] & ~shrunk).sum())
    if has_scale and count >= nobs:
        raise DataError(
            f"The {counted(count, 'unpenalised coefficient')} can fit all {counted(nobs, 'row')} "
            "exactly. Use fewer terms."
        )
    if not (reml or family.is_quadratic) and count > _MOST_OUTER:
        raise DataError(
            f"By maximum likelihood the limit beside random effects is {_MOST_OUTER:,} ordinary or "
            f"absorbed coefficients, and there are {count:,}. Make the large factor a random "
            "effect, or give reml=True."
        )


def on_the_edge(family: Family) -> DataError:
    return DataError(
        f"The fit puts some rows' means on the edge of what the {family.name} family allows with "
        f"the {family.link_name} link, where the likelihood cannot be averaged over random effects "
        "or smooths. Use the family's default link."
    )


def require_determined(model: Model, laplace: Laplace) -> None:
    marginal = laplace.marginal
    for term, squares in zip(model.grouped("random"), laplace.sums_of_squares, strict=False):
        least = 1e-9 * min(1.0, abs(squares.theta).max()) ** 2 * term.shape[1]
        if not (abs(squares.expected).max() < least and squares.theta.max() > 1e-3):
            continue
        if laplace.mode.hessian.diag()[term.columns].max() < 1 + least:  # the prior's alone
            raise DataError(
                "The ordinary terms predict every row perfectly (separation), which leaves "
                f"nothing to show how levels of {term.term.label} vary. Fit the model without "
                "random effects to see which coefficients are infinite."
            )
        raise DataError(
            f"The ordinary terms already give each level of {term.term.label} its own effect, "
            "so its variance is not determined. Keep it as a random or an ordinary term."
        )
    largest = max((abs(theta).max() for theta in laplace.thetas), default=0)
    if not isinstance(marginal.dispersion, str):
        return
    b = laplace.mode.parameters
    if not (
        1e-290 < laplace.dispersion < math.inf
        and largest < 1e7
        and laplace.size > 1e-27 * b @ (laplace.mode.hessian @ b)
    ):
        raise DataError(
            "The model can fit these rows exactly, so they do not determine the dispersion. Check "
            "that the response varies within groups, or give `dispersion`."
        )
