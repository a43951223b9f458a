"""The effects of the absorbed factors' levels."""

from __future__ import annotations

import ast
from typing import Any

import numpy as np
import pandas as pd

from cumulant.families.base import limit
from cumulant.fitting.fitted import Fitted
from cumulant.model.by_formula import FormulaModel


def absorbed_effects(fit: Fitted) -> dict[str, Any]:
    """A level that the others explain is a reference, and has zero. Slopes are fitted about their
    column's mean, and reported about zero."""
    estimate, model, effects = fit.estimate, fit.model, dict[str, Any]()
    if not isinstance(model, FormulaModel):
        return effects
    values = fit.parameters.report(estimate.parameters)
    drift = 0 * values if estimate.direction is None else fit.parameters.report(estimate.direction)
    for factor in model.grouped("absorbed"):
        own, moving = (v[factor.columns].reshape(factor.shape) for v in (values, drift))
        calls = [term.atoms[0].node for term in factor.term.effects[1:]]
        centres = np.array(
            [model.encoder.evaluator.states[ast.unparse(c)]["centre"] for c in calls]
        )
        for each in own, moving:
            each[0] -= centres @ each[1:]
        own = limit(own, moving)
        own[1:][estimate.basis.aliased[factor.columns].reshape(factor.shape)[1:]] = np.nan
        index = pd.Index(factor.group.levels, name=(label := factor.term.label))
        names = [
            "Intercept",
            *(ast.unparse(call)[len("center(") : -1].strip("`") for call in calls),
        ]
        table = pd.DataFrame(own.T, index, names)
        effects[label] = table if calls else table["Intercept"].rename(label)
    return effects
