"""Drawing responses from a fitted model."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.multinomial import MultinomialCounts
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.inference.prediction import as_classes, as_numbers, for_rows, new_rows
from cumulant.solvers.driver import require_count
from cumulant.support.errors import DataError, unknown
from cumulant.support.types import Array


def simulate(
    fit: Fitted,
    data: Any,
    seed: int,
    given: dict[str, Any],
    random: str | None = None,
    unseen: str = "raise",
) -> Any:
    require_count("seed", seed)
    fit = fit.pruned
    if random not in (choices := (None, "new", "fitted", "zero")):
        raise ValueError(unknown("setting of `random`", random, choices[1:]))
    if unseen == "average" and random in (None, "new") and fit.model.grouped("random"):
        raise ValueError("A new level has no effect to draw here. Give random='zero' or 'fitted'.")
    predictor, family, name = fit.predictor, fit.predictor.family, fit.model.response_name
    if not family.has_density:
        raise ValueError(
            f"The {family.name} family gives a mean and a variance, but nothing to draw from."
        )
    if given["trials"] is not None and not (
        family.response == "binary" or isinstance(family, MultinomialCounts)
    ):
        raise ValueError(f"The {family.name} family has no trials.")
    dispersion, is_weighted = fit.measures.scatter
    is_rate = is_weighted and family.is_count and given["trials"] is None
    if not (is_rate if family.is_count else is_weighted) and given.pop("weights") is not None:
        raise ValueError(f"Weights do not change a draw from this {family.name} model.")
    new = new_rows(fit, data, unseen, "zero" if random == "zero" else "fitted", **given)
    if random in (None, "new") and isinstance(fit, FittedMarginal):
        rng, parameters = np.random.default_rng([seed, 0, 1]), fit.estimate.parameters.copy()
        for own, _ in fit.estimate.basis.roots:
            parameters[own.start : own.stop] = rng.normal(0, fit.facts.scale**0.5, len(own))
        predictor = replace(predictor, estimate=replace(fit.estimate, parameters=parameters))
    if np.isnan(dispersion).any():
        raise ValueError(
            "This fit has no residual degrees of freedom, and so no dispersion to draw with. Fit "
            "it to more rows, or give `dispersion`."
        )

    def draw(block: Block) -> Array:
        rng, eta = np.random.default_rng([seed, block.first_row]), predictor.eta(block)
        is_invalid = predictor.is_outside(block)
        if family.is_composite:
            is_invalid |= bool(np.isnan(predictor.mean(block)).any())
            if family.is_continuous and not family.has_mass_at_zero:
                is_invalid |= bool(np.isinf(predictor.link(block)).any())
        if is_invalid:
            raise DataError(
                "Some rows have no valid mean under this model, so nothing can be drawn."
            )
        draws = np.atleast_2d(predictor.at(block).sample(eta, block.sizes, dispersion, rng))
        return draws / block.sizes if is_rate else draws

    columns = family.labels if family.response == "columns" else None
    is_one_trial = family.response == "binary" and given["trials"] is None
    has_classes = family.response in ("classes", "ordered") or (is_one_trial and family.labels)
    wrap = as_classes(name, family.labels) if has_classes else as_numbers(name, columns)
    return new.source.collect(for_rows(new, predictor, draw, len(columns or [name])), wrap)
