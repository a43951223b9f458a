"""Drawing responses from a fitted model."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.errors import DataError
from cumulant.inference.prediction import Predictor, RowFunction, as_classes, as_numbers
from cumulant.types import Array


def simulator(
    predictor: Predictor, dispersion: Any, name: str, seed: int, given: Mapping[str, Any]
) -> tuple[RowFunction, int, Callable[[Array, Any], Any]]:
    family = predictor.family
    if not family.has_density:
        raise ValueError(
            f"The {family.name} family gives a mean and a variance, but nothing to draw from."
        )
    if given["trials"] is not None and family.response != "binary":
        raise ValueError(f"The {family.name} family has no trials.")
    if "weights" in given and not family.estimates_dispersion:
        raise ValueError(f"Weights do not change a draw from the {family.name} family.")
    has_classes = family.response in ("classes", "ordered")

    def draw(block: Block) -> Array:
        rng, eta = np.random.default_rng([seed, block.first_row]), predictor.eta(block)
        if predictor.is_outside(block):
            raise DataError(
                "Some rows have no valid mean under this model, so nothing can be drawn."
            )
        return np.atleast_2d(family.sample(eta, block.sizes, dispersion, rng))

    if has_classes or (family.response == "binary" and family.labels and given["trials"] is None):
        return draw, 1, as_classes(name, family.labels)
    columns = family.labels if family.response == "columns" else None
    return draw, len(columns or [name]), as_numbers(name, columns)
