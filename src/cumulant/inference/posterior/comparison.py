"""Bayes factors between models of the same rows."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from scipy import special

from cumulant.families.base import Family
from cumulant.results.bayesian import BayesianFit
from cumulant.support.errors import DataError

if TYPE_CHECKING:
    import pandas as pd


def compare(*fits: BayesianFit) -> pd.DataFrame:
    """A row for each fit: its log evidence, its Bayes factor against the best, and its probability.

    The probabilities take the models to be equally likely beforehand.

    >>> import cumulant as cm
    >>> data = {"x": [0, 0, 1, 1], "y": [1, 2, 7, 9]}
    >>> fits = [cm.glm(f, data, "poisson", prior="weak") for f in ("y ~ 1", "y ~ x")]
    >>> cm.compare(*fits)["probability"].round(2).to_dict()
    {'y ~ 1': 0.04, 'y ~ x': 0.96}
    """
    import pandas as pd

    _check(fits)
    logs = np.array([fit.log_evidence for fit in fits])
    columns = {
        "log_evidence": logs,
        "bayes_factor": np.exp(logs - logs.max()),
        "probability": special.softmax(logs),
    }
    return pd.DataFrame(columns, _labels(fits))


def _check(fits: tuple[BayesianFit, ...]) -> None:
    for place, fit in enumerate(fits, 1):
        if not isinstance(fit, BayesianFit):
            raise TypeError(
                f"Argument {place} is not a fit with a prior, and so has no evidence. Give each "
                "model a `prior`, and pass them as in cm.compare(a, b)."
            )
        if math.isnan(fit.log_evidence):
            raise ValueError(
                f"Fit {place} has no evidence, since its {fit._family.name} family has no "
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
    families = [fit._family for fit in fits]
    if any(map(_is_discrete, families)) and any(each.is_continuous for each in families):
        raise ValueError(
            "The evidence of a discrete family is a probability, and that of a continuous one is "
            "a density, so they cannot be compared."
        )


def _same_rows(one: BayesianFit, other: BayesianFit) -> bool:
    """In one order the responses tell. In another, they might be any with the same tally."""
    first, second = one._posterior, other._posterior
    if first.rows == second.rows:
        return True
    if not (first.seen and second.seen) or one._model.response_name != other._model.response_name:
        return False
    places = {name: j for j, name in enumerate(other._model.names)}
    shared = [(i, places[name]) for i, name in enumerate(one._model.names) if name in places]
    return first.seen.agrees(second.seen, shared)


def _is_discrete(family: Family) -> bool:
    return family.is_count or family.response in ("classes", "ordered")


def _labels(fits: tuple[BayesianFit, ...]) -> list[str]:
    """The formulas, with whatever else differs between the fits."""
    traits = zip(
        *((f._family.name, f._family.link_name, f._history.prior) for f in fits), strict=True
    )
    telling = [trait for trait in traits if len(set(trait)) > 1]
    labels = [
        ", ".join(row) for row in zip([f._model.description for f in fits], *telling, strict=True)
    ]
    if len(set(labels)) == len(labels):
        return labels
    return [f"{place}: {label}" for place, label in enumerate(labels, 1)]
