"""Differences and ratios between the averaged means at a variable's values."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cumulant.data.table import as_level
from cumulant.families.base import limit
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.inference import multiplicity, pooling
from cumulant.inference.effects.averages import Averages
from cumulant.inference.effects.estimates import Estimates, as_working, under_covariance
from cumulant.inference.effects.margins import (
    for_each_outcome,
    means_at,
    with_errors,
    without_unsound_columns,
)
from cumulant.inference.effects.means import Held, Question
from cumulant.inference.effects.population import over_population
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.tests.corrected import correction
from cumulant.inference.variances import groupings
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import DataError, unknown
from cumulant.support.memory import require
from cumulant.support.threads import computing
from cumulant.support.types import Array

_SCALES = ("difference", "ratio", "link")
_MOST_PAIRED = 100  # levels


@dataclass(frozen=True)
class Comparison:
    scale: str = "difference"
    pairs: bool = False
    adjust: str | None = None
    exponentiate: bool = False
    level: float = 0.95
    random: str = "fitted"

    def __post_init__(self) -> None:
        wald.critical_value(self.level, math.inf)
        if self.scale not in _SCALES:
            raise ValueError(unknown("scale", self.scale, _SCALES))
        if self.adjust not in (None, *multiplicity.METHODS):
            raise ValueError(unknown("adjustment", self.adjust, multiplicity.METHODS))
        if self.exponentiate and self.scale != "link":
            raise ValueError(
                "`exponentiate` makes odds or rate ratios of scale='link'. For ratios of the "
                "means, give scale='ratio' alone."
            )

    @property
    def is_logged(self) -> bool:
        return self.exponentiate or self.scale == "ratio"


class Compared(NamedTuple):
    """`results` are those of `with_errors`, each (subgroups, outcomes, comparisons). A ratio is its
    log. `covariances` are between the subgroups, on two last axes."""

    index: pd.Index
    n_levels: int
    results: Array
    covariances: Array | None
    versus: dict[str, str]  # each comparison in words


def contrasts(fits: Sequence[Fitted], question: Question, how: Comparison) -> pd.DataFrame:
    """Of one fit, or pooled over the fits to several imputations."""
    fit, measure = fits[0], _measure(fits[0], how)
    with computing():
        each = [_compared(own, question, how) for own in fits]
        if not all(own.index.equals(each[0].index) for own in each):
            raise ValueError(
                "The imputations differ in their subgroups, so these cannot be pooled."
            )
        index, n_levels, (values, errors, centres, widened, dfs), covariances, _ = each[0]
        if len(fits) > 1:
            stack = _by_imputation(each)
            values, errors, *_ = pooling.rubin(stack[0], stack[1], stack[4], fits)
            centres, widened, dfs, _ = pooling.rubin(stack[2], stack[3], stack[4], fits)
        columns = wald.columns(centres, widened, dfs, how.level)
        if how.adjust:
            columns |= multiplicity.adjusted(columns, dfs, how.adjust, n_levels, how.level)
        columns |= {"estimate": values, "se": errors, "corrected": centres}
        columns = wald.exponentiated(columns) if how.is_logged else columns
        corrected = [] if np.array_equal(centres, values, equal_nan=True) else ["corrected"]
        names = "estimate", "se", *corrected, "lower", "upper", "statistic", "pvalue"
        table = without_unsound_columns(
            fit, pd.DataFrame({name: columns[name].ravel() for name in names}, index)
        )
        if how.adjust and ("pvalue" if how.adjust == "holm" else "lower") not in table:
            raise ValueError("This fit has no p-values to adjust. Leave out `adjust`.")
        if covariances is not None and "pvalue" in table:
            tests = [_interaction(each, place, fits) for place in np.ndindex(values.shape[1:])]
            table["interaction"] = np.tile(tests, len(values))
    labels = dict(fit.model.column_labels)
    if question.by and question.data is None and isinstance(fit.model, FormulaModel):
        with suppress(DataError):  # it may be a term, and no column
            labels |= fit.rows().training.source.labels_of([question.by])
    table.attrs = {"measure": measure, "is_ratio": how.is_logged, "level": how.level}
    table.attrs |= {"adjust": how.adjust, "by": question.by, "labels": labels}
    is_corrected = not np.array_equal(widened, errors, equal_nan=True)
    own = correction(fit) if is_corrected else None
    table.attrs |= {"versus": each[0].versus, "correction": own and own.description}
    # The groupings whose effects are held at their fitted values, for a table's footnote.
    is_fitted = question.setting(fit, how.random) == "fitted"
    table.attrs["fitted_groupings"] = list(groupings(fit)) if is_fitted else []
    return table


def _by_imputation(each: Sequence[Compared]) -> Array:
    """The results, each with the imputations on its first axis."""
    return np.stack([own.results for own in each], axis=1)


def _measure(fit: Fitted, how: Comparison) -> str:
    family = fit.family
    if how.scale == "link":
        return (
            ratio_name(fit) if how.exponentiate else f"difference on the {family.link_name} scale"
        )
    is_risk = family.response in ("binary", "classes", "ordered") or (
        family.gives_risk_ratios and family.labels
    )
    return f"risk {how.scale}" if is_risk else f"{how.scale} of means"


def _compared(fit: Fitted, question: Question, how: Comparison) -> Compared:
    varied, groups = question.resolve(fit)
    ((variable, values),) = varied.values()
    if question.at is None and not (variable.levels or variable.is_binary):
        raise ValueError(
            f"{variable.name!r} is a number. List the values to compare, as in at=[30, 60], or use "
            "`margins` for its slope."
        )
    if len(set(values.tolist())) < max(len(values), 2):
        raise ValueError(
            f"A contrast needs two or more values of {variable.name!r}, all different."
        )
    if how.pairs and len(values) > _MOST_PAIRED:
        raise ValueError(f"The limit of `pairs` is {_MOST_PAIRED} levels. Choose some by `at`.")
    first = int(np.argmax(values == variable.reference)) if variable.levels else 0
    others = np.delete(np.arange(len(values)), first)
    later, earlier = np.tril_indices(len(values), -1) if how.pairs else (others, 0 * others + first)
    seen: list[tuple[Averages, Estimates]] = []

    def find(held: Held, averages: Averages) -> Array:
        means = means_at(averages, held, is_relative=how.scale == "difference")
        if how.scale == "ratio":
            if (means.values < 0).any():
                raise ValueError(
                    "Some of the means are negative, so they have no ratio. Use differences."
                )
            means = means.logged()
        gaps = means.between(later, earlier) if how.pairs else means.against(first)
        seen.append((averages, gaps))
        return _in_the_limit(averages.fit, gaps, with_errors(averages, gaps, [variable.name]), how)

    random, found, gradients = question.setting(fit, how.random), [], []
    for training, held in groups.values():
        seen.clear()
        found.append(
            over_population(fit, training, random, partial(find, held), how.scale == "link")
        )
        averages, gaps = seen[0]
        if len(groups) > 1 and fit.has_errors:
            size = 3 * len(groups) * gaps.values.size * fit.estimate.layout.size
            require(size, "The test of the subgroups' interaction", "Choose some levels by `at`.")
            slopes = gaps.gradients(np.arange(len(later))).swapaxes(0, 1)
            gradients.append(as_working(averages.fit, slopes))
    results, alone, joint = map(np.array, zip(*found, strict=True))
    names, sign = list(map(_name, variable.labels(values))), "/" if how.is_logged else "-"
    pairs = [(names[i], names[j]) for i, j in zip(later, earlier, strict=True)]
    labels = [f"{one} {sign} {other}" for one, other in pairs]
    index = for_each_outcome(averages.mean.family.outcomes, pd.Index(labels, name=variable.name))
    if question.by:
        index = pd.concat(dict.fromkeys(groups, pd.Series(0, index)), names=[question.by]).index
    results = results.transpose(1, 0, 3, 2)
    covariances = None
    if gradients:
        products = [under_covariance(fit, methodcaller("__matmul__", own)) for own in gradients]
        covariances = np.einsum("gpc,hpc->cgh", np.array(gradients), np.array(products))
        covariances = covariances.reshape(*results.shape[2:], len(groups), len(groups))
        covariances += np.einsum("gco,hco->ocgh", joint, joint)
        covariances -= np.einsum("gco,hco->ocgh", alone, alone)
    versus = dict(zip(labels, map(" vs ".join, pairs), strict=True))
    return Compared(index, len(values), results, covariances, versus)


def _name(value: Any) -> str:
    is_date = isinstance(value, np.datetime64)
    return str(as_level(np.datetime_as_string(value, "auto") if is_date else value))


def _in_the_limit(fit: Fitted, gaps: Estimates, results: Array, how: Comparison) -> Array:
    """The `results` of `with_errors`, in which a difference of predictors is made infinite if it
    grows along a direction of separation."""
    if how.scale == "link" and fit.estimate.direction is not None:
        slopes = as_working(fit, gaps.gradients(np.arange(len(gaps.values))))
        drift = (fit.estimate.direction @ slopes).reshape(gaps.values.shape)
        results[[0, 2]] += limit(0 * drift, drift)
    results[1::2, ~np.isfinite(results[0])] = np.nan
    return results


def _interaction(each: Sequence[Compared], place: tuple[int, ...], fits: Sequence[Fitted]) -> float:
    """The p-value for one comparison being the same in all the subgroups that have an estimate.

    Differences that the model itself makes zero are no part of the test.
    """
    _, plain, values, errors, dfs = _by_imputation(each)[..., place[0], place[1]]
    known = np.flatnonzero(np.isfinite(values + errors).all(axis=0))
    if len(known) < 2:
        return math.nan
    covariances = np.array([own.covariances[place] for own in each])[:, known][..., known]  # type: ignore[index]
    factors = np.nan_to_num(errors / plain, nan=1)[:, known]
    covariances = covariances * factors[:, None] * factors[..., None]
    gaps = np.diff(np.eye(len(known)))
    variances, axes = np.linalg.eigh(gaps.T @ covariances.mean(axis=0) @ gaps)
    A = gaps @ axes[:, variances > 1e-10 * errors[:, known].min() ** 2]
    if not A.size:
        return math.nan
    return pooling.joint(values[:, known] @ A, A.T @ covariances @ A, dfs[:, known].min(), fits)[1]
