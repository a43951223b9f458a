"""Predictions beside what happened: a fit's own, or any others."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cumulant.data.identity import positions
from cumulant.data.table import row_name
from cumulant.design.dense import Dense
from cumulant.engine.rows import Block
from cumulant.families import registry
from cumulant.families.base import Family
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.numbering import Numbering
from cumulant.fitting.scoring import Outcomes, Predicted, exposures, is_censored, measures, outcomes
from cumulant.model import by_arrays
from cumulant.model.base import Model, Problem, Training
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import DataError, listing
from cumulant.support.threads import computing
from cumulant.support.types import Array


class Scored(NamedTuple):
    """`outcomes` has the rows of `training`, in order."""

    outcomes: Outcomes
    family: Family
    model: Model
    training: Training

    def measures(self) -> pd.Series:
        with computing():
            return pd.Series(measures(self.outcomes, self.family), dtype=float, name="score")

    def uncensored(self) -> Scored:
        if is_censored(self.family):
            raise ValueError(
                "A censored response has no actual value to set beside its mean. Use "
                "plot.survival(), or plot.quantiles()."
            )
        return self


def scored(fit: Fitted, data: Any = None, where: str | None = None, unseen: str = "nan") -> Scored:
    """Of new rows, or else of the fit's own."""
    if data is None and where is not None:
        raise ValueError("`where` chooses among the rows of `data`. Give that too.")
    with computing():
        if data is None:
            return of_rows(fit, fit.problem(fit.rows().training), False)
        fit = fit.pruned
        problem = fit.model.observe(data, fit.family, where, rule := fit.unseen(unseen))
        own = of_rows(fit, problem, not rule.stands_in)
    unscored = own.outcomes.unscored + problem.dropped.rows
    return own._replace(outcomes=replace(own.outcomes, unscored=unscored))


def of_rows(fit: Fitted, problem: Problem, may_lack: bool) -> Scored:
    """With `may_lack`, a row that needs an aliased coefficient has no prediction."""
    predictor, mean, basis = fit.predictor, fit.mean, fit.estimate.basis
    family = predictor.family
    model, training, at_mode = fit.model, problem.training, mean == predictor.mean

    def predict(block: Block) -> Predicted:
        lacks = may_lack and basis.lacks(block)
        means = np.where(lacks, np.nan, mean(block := basis.block(block)))
        if family.is_composite:
            return Predicted(means, predictor.eta(block), predictor.at(block))
        link = None if at_mode else family.mean_link
        return Predicted(means, link.predictor(means) if link else predictor.link(block), family)

    if isinstance(model, FormulaModel) and family.link_name == "log":
        # A block's offset may hold a new level's effect.
        offsets: list[Any] = training.tables.gather(model.offset)
        exposure = None if offsets[0] is None else np.exp(np.concatenate(offsets))
    else:
        exposure = exposures(training.rows, family)
    dispersion = fit.measures.dispersion if family.estimates_dispersion else 1.0
    results = outcomes(training.rows, predict, dispersion, exposure)
    if model.survey:  # its weights count no rows, and its family gives no variance
        squares = (results.weights * (results.actual - results.expected)) ** 2
        count = float(np.count_nonzero(results.weights))
        results = replace(
            results, nobs=count, loglik=results.loglik * count / results.nobs, variances=squares
        )
    return Scored(results, fit.family, model, training)


def of_arrays(actual: Any, predicted: Any, name: str | Family, given: dict[str, Any]) -> Scored:
    family = registry.resolve(name)
    if family.is_composite or (family.n_auxiliary and family.response == "number"):
        raise ValueError(
            f"The {family.name} family has parameters that predictions do not tell. Fix them, as "
            "in cm.Tweedie(1.5) or cm.NegativeBinomial(2), or choose another family."
        )
    if "exposure" in given and family.link_name != "log":
        raise ValueError(f"`exposure` is for counts and amounts, and not the {family.name} family.")
    if np.ndim(predicted) == 0 or len(predicted) != len(actual):
        raise DataError("`predicted` must have a value for each of `actual`.")
    index = by_arrays.row_index(actual, {"predicted": predicted, **given})
    X = Dense(np.empty((len(actual), 0)), intercept=True)
    with computing():
        problem = by_arrays.prepare(X, actual, index, family, True, given, "drop", False)
        means = _as_means(predicted, problem.family)[:, positions(problem.training.tables)]
        return of_means(problem, means)


def _as_means(predicted: Any, family: Family) -> Array:
    """(m, n). Columns that are named for the classes are taken by name."""
    wanted, named = list(map(str, family.outcomes or [""])), list(by_arrays.labels_of(predicted))
    try:
        means = np.asarray(predicted, dtype=float).reshape(len(predicted), -1).T
    except (TypeError, ValueError):
        raise DataError(
            "`predicted` must be numbers: means, or for classes their chances."
        ) from None
    if family.response == "binary" and len(means) == 2:  # as scikit-learn gives them
        means = means[[int(str(family.labels[1]) > str(family.labels[0])) if family.labels else 1]]
    if len(means) != len(wanted):
        each = f"a column for each of {listing(wanted)}" if family.outcomes else "one column"
        raise DataError(f"`predicted` must have {each}, and has {len(means):,}.")
    low, high = family.means
    if (wrong := ((means < low) | (means > high) | np.isinf(means)).any(axis=0)).any():
        raise DataError(
            f"A {family.name} mean lies between {low:g} and {high:g}, but `predicted` has "
            f"{listing(means[:, wrong.argmax()])} in {row_name(int(wrong.argmax()))}. Give means "
            "and not predictors, and raise any that are too low."
        )
    return means[list(map(named.index, wanted))] if set(wanted) == set(named) else means


def of_means(problem: Problem, means: Array) -> Scored:
    """For the problem's rows, with these predictions."""
    family, training, where = problem.family, problem.training, Numbering(problem.training)
    if not (family.mean_link or family.is_quadratic or family.response in ("classes", "ordered")):
        raise ValueError(
            f"Predictions of the {family.name} family cannot be scored by their means alone."
        )

    def predict(block: Block) -> Predicted:
        own = means[:, where(block)]
        return Predicted(own, family.mean_link.predictor(own) if family.mean_link else own, family)

    dispersion = None if family.estimates_dispersion else 1.0
    results = outcomes(training.rows, predict, dispersion, exposures(training.rows, family))
    results = replace(results, unscored=results.unscored + problem.dropped.rows)
    shown = family if dispersion else family._with(has_density=False)
    return Scored(results, shown, problem.model, training)
