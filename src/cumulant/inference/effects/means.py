"""The average mean, if all rows had each value of some variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.inference import delta
from cumulant.inference.effects import cohorts
from cumulant.inference.effects.averages import Averages, span
from cumulant.inference.effects.inputs import Input
from cumulant.inference.effects.margins import (
    find,
    for_each_outcome,
    means_at,
    variables,
    with_errors,
    without_unsound_columns,
)
from cumulant.inference.effects.population import over_population
from cumulant.model.base import Training
from cumulant.model.by_formula import FormulaModel
from cumulant.support.threads import computing
from cumulant.support.types import Array

_POINTS, _FEWER_POINTS, _MOST_SETTINGS = 50, 11, 10_000

Held = dict[str, tuple[Input, Array]]


@dataclass(frozen=True)
class Question:
    """What `effect` and `contrasts` are asked. They average over `data`, or the fit's own rows."""

    names: Sequence[str]
    at: Any = None
    given: Mapping[str, Any] | None = None
    by: str | None = None
    balanced: bool = False
    data: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.given, Mapping | None) or (
            self.at is not None and isinstance(self.at, Mapping) != (len(self.names) > 1)
        ):
            raise TypeError(
                "`at` lists values of the variable itself, and `given` holds others at one value "
                "each, as in effect('age', at=[30, 60], given={'sex': 'f'}). For two variables, "
                "`at` is a dict of lists."
            )
        if not isinstance(self.by, str | None):
            raise TypeError("`by` names one variable. Hold any other at one value by `given`.")
        if self.balanced not in (True, False):
            raise ValueError(f"`balanced` must be True or False, not {self.balanced!r}.")

    def setting(self, fit: Fitted, random: str) -> str:
        """Of `random`. An even grid has no groups, and so no fitted effects."""
        is_moot = self.balanced and random == "fitted" and fit.model.grouped("random")
        return "zero" if is_moot else random

    def resolve(self, fit: Fitted) -> tuple[Held, dict[Any, tuple[Training, Held]]]:
        """The values of the variables; and for each subgroup, its rows and all that is held."""
        if self.data is None:
            training = fit.rows().training
        else:
            training = fit.model.observe(self.data, fit.family, fit.model.where).training
        known = cohorts.offsets(fit) | variables(fit, training)
        varied = self._varied(fit, training, variables(fit, training))
        held = dict(varied)
        for key, value in (self.given or {}).items():
            if (other := find(fit, known, key)).name in held or np.ndim(value):
                raise ValueError(
                    f"`given` takes one value each for other variables, unlike {key!r}."
                )
            held[other.name] = other, other.coded(value)
        by = self.by and self._name(fit, known)
        if by in held:
            raise ValueError(f"`by` takes another variable than those that are set, unlike {by!r}.")
        if not self.balanced:
            groups = cohorts.subgroups(fit, training, by, known) if by else {None: training}
            return varied, {level: (rows, held) for level, rows in groups.items()}
        outer = [known[by]] if by else []
        grid = cohorts.even_grid(fit, training, known, [*outer, *(one for one, _ in held.values())])
        if not by:
            return varied, {None: (grid, held)}
        if not (known[by].levels or known[by].is_binary):
            raise ValueError(
                f"With `balanced`, `by` is a factor. Hold {by!r} at a value by `given`."
            )
        levels = enumerate(known[by].levels or (0, 1))
        return varied, {x: (grid, held | {by: (known[by], np.array([j]))}) for j, x in levels}

    def _name(self, fit: Fitted, known: Mapping[str, Input]) -> str:
        assert self.by is not None
        try:
            return find(fit, known, self.by).name
        except ValueError:
            if self.balanced:
                raise
            return self.by

    def _varied(self, fit: Fitted, training: Training, known: Mapping[str, Input]) -> Held:
        chosen = [find(fit, known, name) for name in self.names]
        if len({one.name for one in chosen}) != len(chosen) or not 0 < len(chosen) < 3:
            raise ValueError("Name one variable, or a list of two different ones.")
        at = self.at if isinstance(self.at, Mapping) else {self.names[0]: self.at}
        at = {find(fit, {one.name: one for one in chosen}, k).name: v for k, v in at.items()}
        count = _POINTS if sum(not (x.levels or x.is_binary) for x in chosen) < 2 else _FEWER_POINTS
        axes = [
            _across(fit, training, one, count)
            if at.get(one.name) is None
            else one.coded(at[one.name])
            for one in chosen
        ]
        if not all(map(len, axes)):
            raise ValueError("`at` needs at least one value.")
        if len(axes) > 1 and len(axes[0]) * len(axes[1]) > _MOST_SETTINGS:
            raise ValueError(
                f"The limit is {_MOST_SETTINGS:,} pairs of values. Choose some by `at`."
            )
        grids = np.meshgrid(*axes, indexing="ij")
        return {one.name: (one, grid.ravel()) for one, grid in zip(chosen, grids, strict=True)}


def effect(fit: Fitted, question: Question, level: float, random: str = "fitted") -> pd.DataFrame:
    wald.critical_value(level, fit.df)
    random = question.setting(fit, random)
    with computing():
        varied, groups = question.resolve(fit)
        labels = {one.name: one.labels(values) for one, values in varied.values()}
        index = for_each_outcome(
            fit.family.outcomes, pd.DataFrame(labels).set_index(list(labels)).index
        )

        def table(training: Training, held: Held) -> pd.DataFrame:
            def at_values(own: Averages) -> Array:
                results = with_errors(own, means_at(own, held), [" and ".join(varied)])
                if not own.has_errors_for_means():
                    results[[1, 3]] = np.nan
                return results

            found = over_population(fit, training, random, at_values)
            means, errors, _, widened, dfs = found.results.swapaxes(1, 2)
            lower, upper = limits(fit, means, wald.critical_value(level, dfs) * widened)
            columns = {"mean": means, "se": errors, "lower": lower, "upper": upper}
            return pd.DataFrame({key: values.ravel() for key, values in columns.items()}, index)

        tables = {name: table(*own) for name, own in groups.items()}
    return without_unsound_columns(
        fit, pd.concat(tables, names=[question.by]) if question.by else tables[None]
    )


def _across(fit: Fitted, training: Training, variable: Input, count: int) -> Array:
    if variable.levels:
        return np.arange(len(variable.levels))
    if variable.is_binary:
        return np.array([0.0, 1.0])
    if isinstance(fit.model, FormulaModel):
        return np.linspace(*span(training, variable), count)
    unit = np.eye(1, fit.estimate.layout.p, fit.model.terms[variable.name].start)
    ends = training.rows.gather(lambda block: np.quantile(block.X.times(unit), [0, 1]))
    return np.linspace(np.min(ends), np.max(ends), count)


def limits(fit: Fitted, means: Array, margins: Array) -> Array:
    """Symmetric on the scale of the link, if that keeps them within the range of the mean."""
    family = fit.family
    if family.is_composite or (family.outcomes and family.means == (0, 1)):
        return delta.limits(means, margins, delta.scale_for(family.means))
    if family.mean_link and family.link_name in ("log", "logit", "probit", "cloglog"):
        return delta.limits(means, margins, family.mean_link)
    return np.asarray(np.clip([means - margins, means + margins], *family.means))
