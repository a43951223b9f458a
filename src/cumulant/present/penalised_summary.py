"""What the summary of a penalised fit says."""

from __future__ import annotations

import numpy as np

from cumulant.fitting.penalised.fitted import WHY_NO_TESTS, FittedPath
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.tests.limits import table_columns
from cumulant.present import summary
from cumulant.present.page import Page, number


def page(fit: FittedPath, level: float, exponentiate: bool) -> Page:
    names, values = fit.parameters.names, fit.coefficients
    kept = np.flatnonzero(values)
    header = ratio_name(fit) if exponentiate else "estimate"
    shown = {header: table_columns(fit, level, exponentiate)["estimate"][kept]}
    grids = [summary.grid([fit.model.shortened(names[j]) for j in kept], shown)]
    mixed = f"elastic net, l1_ratio {fit.l1_ratio:g}"
    kind = {0.0: "ridge", 1.0: "lasso"}.get(fit.l1_ratio, mixed)
    scale = "standardised columns" if fit.standardized else "the columns as they are"
    df, exact = fit.effective_df
    facts = [
        ("Penalty", f"{kind}; alpha {number(fit.alpha)}; on {scale}"),
        ("Chosen", _choice(fit)),
        ("Kept", f"{len(kept):,} of {len(values):,} coefficients are not zero"),
        ("Effective df", f"{df:,.6g}" if exact else f"about {df:,.0f}"),
        *summary.goodness(fit),
    ]
    grids += summary.auxiliary_grids(fit, None)
    return summary.page(fit, grids, facts, [WHY_NO_TESTS])


def _choice(fit: FittedPath) -> str:
    if (cv := fit.cv) is None:
        return ""
    by = "" if cv._measure == "deviance" else f" of {cv._measure}"
    choice = f"by cross-validation{by}: one-SE alpha {number(cv.one_se)}, best {number(cv.best)}"
    if cv.best == fit.alphas.min():
        return f"{choice}, which is the least tried, so a smaller one may be better"
    return choice
