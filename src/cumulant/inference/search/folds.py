"""How well a model predicts rows that it was not fitted to."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from cumulant.data.kept import Kept
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.fitting.numbering import among
from cumulant.fitting.penalised.folds import Folds, whole_rows
from cumulant.fitting.scoring import Predicted, exposures, measures, outcomes
from cumulant.fitting.stacks import Reweighted, Written
from cumulant.inference.search.call import call_of
from cumulant.inference.validation.scores import of_rows, scored
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import ConvergenceWarning, listing, warn
from cumulant.support.partitions import InMemory
from cumulant.support.progress import advance, listening
from cumulant.support.threads import computing
from cumulant.support.types import Array

_MOST_WEIGHTS = 10_000_000


def cross_validate(
    fit: Fitted, folds: Any, groups: Any, seed: int, unseen: str | None
) -> pd.DataFrame:
    """Whatever the formula learns is learnt afresh, from the other folds alone."""
    model = fit.model
    if unseen is None:
        unseen = "average" if model.grouped("random") else "nan"
    fit.unseen(unseen)
    if model.strata:
        fit.family.mean(np.empty((1, 0)))  # which refuses
    with computing():
        training = (own := fit.rows()).training
        codes, labels = whole_rows(fit.problem(training), Folds(folds, groups, seed))
        rows, failed, stacked_scores = [], [], _stacked_scores(fit, own, codes, len(labels))
        is_refitted = isinstance(model, FormulaModel) and len(stacked_scores) < len(labels)
        call = call_of(fit) if is_refitted else None
        for code, label in enumerate(labels):
            advance(f"Cross-validating: fold {code + 1} of {len(labels)}", code / len(labels))
            if code in stacked_scores:
                rows.append(stacked_scores[code])
                continue
            others, held = among(training, codes != code), among(training, codes == code)
            with listening(None):
                if call:
                    data = Kept(others.tables, training.source)
                    in_fold = replace(call, data=data, where=None, also=())
                    refit = in_fold.fitted(fit, with_errors=False)
                    result = scored(refit, Kept(held.tables, training.source), None, unseen)
                else:
                    refit = fit.refit(fit.problem(others))
                    result = of_rows(refit, refit.problem(held), True)
            rows.append(measures(result.outcomes, result.family))
            failed += [] if refit.estimate.converged else [label]
    if failed:
        warn(ConvergenceWarning(f"The fit without the fold {listing(failed)} did not converge."))
    names = [*max(rows, key=lambda row: "unscored" in row)]  # which only some folds may have
    values = np.array([[row.get(name, 0) for name in names] for row in rows], dtype=float)
    index = pd.Index(np.array(labels) if isinstance(folds, int) else labels, name="fold")
    return pd.DataFrame(values, index, _headings(*names).view(), copy=False)


@lru_cache
def _headings(*names: str) -> pd.Index:
    """Kept, since making them takes as long as fitting two small folds."""
    return pd.Index(names)


def _stacked_scores(
    fit: Fitted, own: Measures, codes: Array, count: int
) -> dict[int, dict[str, float]]:
    """The scores of the folds that can be fitted as one stack: the model is small, its formula
    learns nothing but levels, and the other folds have them all."""
    model = fit.model
    if not Reweighted.suits(fit, own) or model.survey or fit.estimate.basis.aliased.any():
        return {}
    if isinstance(model, FormulaModel) and model.encoder.evaluator.states:
        return {}
    block, *more = own.objective.rows.gather(lambda block: block)
    if more or count * len(codes) > _MOST_WEIGHTS:
        return {}
    stack, scores = Reweighted(fit, own), {}
    is_held = np.arange(count)[:, None] == codes
    parameters = stack.parameters(1.0 * ~is_held)
    regular = np.flatnonzero(~np.isnan(parameters).any(axis=1))
    for first in range(0, len(regular), stack.at_once):
        some = regular[first : first + stack.at_once]
        table = _scores(fit, block, stack.rows, parameters[some], is_held[some])
        for code, row in zip(some.tolist(), np.array([*table.values()]).T.tolist(), strict=False):
            scores[code] = dict(zip(table, row, strict=True))
    return scores


def _scores(
    fit: Fitted, block: Block, rows: Written, parameters: Array, folds: Array
) -> dict[str, Array]:
    """The measures of several folds at once, or none if some row has no prediction."""
    family, places, owners = fit.family, np.arange(len(block)), folds.argmax(axis=0)
    etas = parameters @ rows.X.T + (0 if rows.offset is None else rows.offset)
    dispersion: Any = fit.known_dispersion or 1.0
    if family.response == "binary":
        dispersion = None  # its scores need no density
    elif fit.estimates_dispersion:
        residuals = family.pearson(np.tile(block.y, len(etas)), etas.reshape(1, -1))
        squares = np.where(folds, 0, block.weigh(residuals.reshape(etas.shape) ** 2)).sum(axis=1)
        dispersion = (squares / (~folds @ rows.counts - parameters.shape[1]))[owners]
    eta, whole = etas[owners, places][None], Rows(InMemory([block]))
    predicted = Predicted(family.mean(eta), eta, family)
    scored = outcomes(whole, lambda _: predicted, dispersion, exposures(whole, family), folds)
    return {} if scored.unscored else measures(scored, family)
