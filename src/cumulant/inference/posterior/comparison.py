"""Bayes factors between models of the same rows."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from cumulant.families.base import Family
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.support.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def bayes_factors(fits: Sequence[FittedPosterior]) -> pd.DataFrame:
    import pandas as pd

    _check(fits)
    logs = np.array([fit.posterior.log_evidence for fit in fits])
    columns = {
        "log_evidence": logs,
        "bayes_factor": np.exp(logs - logs.max()),
        "probability": special.softmax(logs),
    }
    return pd.DataFrame(columns, _labels(fits))


def _check(fits: Sequence[FittedPosterior]) -> None:
    for place, fit in enumerate(fits, 1):
        if math.isnan(fit.posterior.log_evidence):
            raise ValueError(
                f"Fit {place} has no evidence, since its {fit.family.name} family has no "
                "density. A family of your own has one if you give it a `log_base`."
            )
        if fit.nobs != fits[0].nobs or not _same_rows(fits[0], fit):
            counts = f" ({fits[0].nobs:,} and {fit.nobs:,})" * (fit.nobs != fits[0].nobs)
            raise DataError(
                f"Fits 1 and {place} are of different rows{counts}, so their evidence cannot be "
                "compared. They need the same responses and weights, for the same rows. If a "
                "column has missing values, leave those rows out of every fit."
            )
    if len(fits) < 2:
        raise ValueError("A comparison needs two fits or more, as in cm.compare(a, b).")
    families = [fit.family for fit in fits]
    if any(map(_is_discrete, families)) and any(each.is_continuous for each in families):
        raise ValueError(
            "The evidence of a discrete family is a probability, and that of a continuous one is "
            "a density, so they cannot be compared."
        )


def _same_rows(one: FittedPosterior, other: FittedPosterior) -> bool:
    """Rows in the same order are known by their responses. In another order, equal tallies of the
    responses prove little, so the columns that the fits share must agree too."""
    first, second = one.posterior, other.posterior
    if first.rows == second.rows:
        return True
    if not (first.seen and second.seen) or one.model.response_name != other.model.response_name:
        return False
    places = {name: j for j, name in enumerate(other.model.names)}
    shared = [(i, places[name]) for i, name in enumerate(one.model.names) if name in places]
    return first.seen.agrees(second.seen, shared)


def _is_discrete(family: Family) -> bool:
    return family.is_count or family.response in ("classes", "ordered")


def _labels(fits: Sequence[FittedPosterior]) -> list[str]:
    """The formulas, with whatever else differs between the fits."""
    traits = zip(*((f.family.name, f.family.link_name, f.history.prior) for f in fits), strict=True)
    telling = [trait for trait in traits if len(set(trait)) > 1]
    labels = [
        ", ".join(row) for row in zip([f.model.description for f in fits], *telling, strict=True)
    ]
    if len(set(labels)) == len(labels):
        return labels
    return [f"{place}: {label}" for place, label in enumerate(labels, 1)]
