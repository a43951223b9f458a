"""The steps that led to a fit."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cumulant.fitting.fitted import Fitted
from cumulant.solvers.driver import trace_table

if TYPE_CHECKING:
    import pandas as pd


def steps(fit: Fitted) -> pd.DataFrame:
    """The solver's trace, with each step's coefficients. With random effects or smooths the steps
    are in the variances, so there are no coefficients to show."""
    estimate, parameters = fit.estimate, fit.parameters
    table: pd.DataFrame = trace_table(estimate.trace)
    free = ~estimate.layout.spread(estimate.basis.aliased, estimate.basis.parts_aliased)
    free &= np.isfinite(estimate.parameters)
    known = {
        i: r.x for i, r in enumerate(estimate.trace) if r.x is not None and len(r.x) == free.sum()
    }
    if not known or fit.kind not in ("likelihood", "bayesian") or fit.constraints:
        return table
    working = np.zeros((len(known), len(free)))
    working[:, free] = list(known.values())
    values = np.full((len(table), len(parameters.names)), np.nan)
    values[list(known)] = parameters.report(working)[:, parameters.coefficients]
    values[:, np.isnan(fit.coefficients)] = np.nan
    names = [f"coef[{name}]" if name in table else name for name in parameters.names]
    return table.assign(**dict(zip(names, values.T, strict=True)))
