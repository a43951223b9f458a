"""Each level of a factor as a multiple of its reference."""

from __future__ import annotations

from itertools import chain

import numpy as np
import pandas as pd

from cumulant.data.table import Table
from cumulant.design.base import Design
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.formula.naming import short_name
from cumulant.formula.syntax import Atom
from cumulant.formula.variables import Variable, volumes
from cumulant.inference.effects.estimates import (
    Estimates,
    for_limits,
    standard_errors,
    unsupported_marks,
)
from cumulant.inference.effects.inputs import Input, Reach, changed, choose, inputs, pin
from cumulant.inference.effects.margins import for_each_outcome, without_unsound_columns
from cumulant.inference.effects.mean import finite_parameters
from cumulant.inference.effects.shifts import ShiftGradients
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.tests.limits import centres, confint
from cumulant.inference.tests.nesting import wrappers_of
from cumulant.model import screening
from cumulant.model.by_formula import FormulaModel
from cumulant.support.threads import computing
from cumulant.support.types import Array


def relativities(fit: Fitted, name: str, level: float) -> pd.DataFrame:
    model, family = fit.model, fit.family
    ratio_name(fit)
    if not isinstance(model, FormulaModel):
        raise ValueError("A fit to arrays has no factors. Use table(exponentiate=True).")
    has_rows = isinstance(fit.measures, Measures)
    with computing():
        tables = fit.rows().training.tables if has_rows else None
        factor = choose(model, inputs(model, tables), name, as_factor=True)
        if not factor.levels:
            raise ValueError(f"{name!r} is a number, not a factor. Use effect({name!r}).")
        reach, n = Reach(model, [factor]), len(factor.levels)
        elsewhere = set(model.columns(chain(*model.part_terms)))
        is_truncated = wrappers_of(family).zero == "hurdle" and family.is_count
        if is_truncated or {factor.key, *model.columns(reach.atoms)} & elsewhere or not reach.atoms:
            raise ValueError(
                f"In this model {name!r} does not just multiply the mean, so its levels have "
                f"no one relativity. Use effect({name!r}), or table(exponentiate=True) for "
                "each part."
            )
        if not reach.is_additive:
            raise ValueError(
                f"{name!r} interacts with another variable, so its levels have no one relativity. "
                f"Use effect({name!r}, given=...), or table(exponentiate=True)."
            )
        levels = reach.design(changed(Table({}, range(n)), [(factor, np.arange(n))]))
        logs = _logs(fit, levels, reach.columns, factor.reference, level)
        columns = dict(zip(["relativity", "lower", "upper"], np.exp(logs), strict=True))
        if has_rows:
            totals = np.tile(_totals(fit, model, factor), family.n_predictors)
            columns |= {"exposure": totals[0], "rows": totals[1].round().astype(int)}
    made = (atom for atom, column in model.made_factors.items() if column == name)
    title = next((short_name(model.encoder.evaluator, atom.node) for atom in made), factor.name)
    index = for_each_outcome(family.predictors, pd.Index(factor.levels, name=title))
    return without_unsound_columns(
        fit, pd.DataFrame({key: v.ravel() for key, v in columns.items()}, index)
    )


def _logs(fit: Fitted, levels: Design, columns: Array, reference: int, level: float) -> Array:
    """The (k, levels) log relativities, their lower limits and their upper ones."""
    wald.critical_value(level, fit.df)
    layout = fit.estimate.layout

    def relative(coefficients: Array) -> Array:
        shifts = levels.times(np.atleast_2d(coefficients)[:, columns])
        return np.asarray(shifts - shifts[:, [reference]])

    logs = relative(finite_parameters(fit.estimate)[0])
    numbers = relative(np.arange(1.0, layout.p + 1))[0]
    if (
        fit.has_errors
        and not fit.parameters.recodings
        and np.array_equal(np.delete(numbers, reference), columns + 1)
    ):
        names = np.array(fit.parameters.names)
        own = np.searchsorted(
            fit.parameters.coefficients, fit.parameters.of_columns(columns.tolist())
        )
        limits = confint(fit, level, names=names[own]).to_numpy().T.reshape(2, layout.k, -1)
        limits = np.insert(limits, reference, 0.0, axis=2)
        middles = np.insert(centres(fit)[own].reshape(layout.k, -1), reference, 0.0, axis=1)
        logs = np.where(np.isfinite(middles), middles, logs)
    else:  # the levels are not the coefficients themselves
        n, k = levels.n_rows, layout.k
        none = np.empty((n, 0)), np.empty((0, k, layout.size))
        gradients = ShiftGradients(layout, *none, np.tile(np.eye(k), (n, 1, 1)), levels, columns)
        ratios = Estimates(logs.T, gradients, relative(unsupported_marks(fit))[0]).against(
            reference
        )
        middles, errors, dfs = for_limits(fit, ratios, standard_errors(fit, ratios), True)
        margins = wald.critical_value(level, dfs) * errors
        ends = middles, middles - margins, middles + margins
        logs, *limits = np.insert(ends, reference, 0.0, axis=1).swapaxes(1, 2)
    aliased = np.abs(relative(fit.estimate.basis.probe)) > 1e-8
    return np.where(aliased, np.nan, [logs, *limits])


def _totals(fit: Fitted, model: FormulaModel, factor: Input) -> Array:
    """Each level's exposure, times any weights, and its rows."""
    evaluator, volume = model.encoder.evaluator, model.volume(fit.family)
    own = [v for v in model.encoder.variables.values() if pin(v.atom.node) == factor.key]
    own = own or [
        v
        for a, v in model.encoder.variables.items()
        if model.made_factors.get(a) == factor.key and v.levels == factor.levels
    ]
    variable = own[0] if own else Variable(Atom.column(factor.key), factor.levels)

    def rows(table: Table) -> Array:
        name = model.roles.get("frequencies")
        return screening.numbers(table, name) if name else np.ones(len(table))

    return fit.rows().training.tables.fold(
        lambda table: np.array([volumes(variable, evaluator, f, table) for f in (volume, rows)])
    )
