"""How well a model predicts rows that it was not fitted to."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cumulant.data.kept import Kept
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.numbering import among
from cumulant.fitting.penalised.folds import Folds, whole_rows
from cumulant.inference.search.call import call_of
from cumulant.inference.validation.scores import of_rows, scored
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import ConvergenceWarning, listing, warn
from cumulant.support.progress import advance, listening
from cumulant.support.threads import computing


def cross_validate(
    fit: Fitted, folds: Any, groups: Any, seed: int, unseen: str | None
) -> pd.DataFrame:
    """Whatever the formula learns is learnt afresh, from the other folds alone."""
    training, model = fit.rows().training, fit.model
    if unseen is None:
        unseen = "average" if model.grouped("random") else "nan"
    fit.unseen(unseen)
    if model.strata:
        fit.family.mean(np.empty((1, 0)))  # which refuses
    call = call_of(fit) if isinstance(model, FormulaModel) else None
    with computing():
        codes, labels = whole_rows(fit.problem(training), Folds(folds, groups, seed))
        rows, failed = [], []
        for code, label in enumerate(labels):
            advance(f"Cross-validating: fold {code + 1} of {len(labels)}", code / len(labels))
            others, held = among(training, codes != code), among(training, codes == code)
            with listening(None):
                if call:
                    own = replace(
                        call, data=Kept(others.tables, training.source), where=None, also=()
                    )
                    refit = own.fitted(fit, with_errors=False)
                    found = scored(refit, Kept(held.tables, training.source), None, unseen)
                else:
                    refit = fit.refit(fit.problem(others))
                    found = of_rows(refit, refit.problem(held), True)
            rows.append(found.measures())
            failed += [] if refit.estimate.converged else [label]
    if failed:
        warn(ConvergenceWarning(f"The fit without the fold {listing(failed)} did not converge."))
    table = pd.DataFrame(rows, pd.Index(labels, name="fold"))
    if "unscored" in table:
        table.insert(1, "unscored", table.pop("unscored").fillna(0))
    return table
