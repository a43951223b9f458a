"""One model for each group of rows."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.layout import Layout
from cumulant.families.base import Family
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted, Method
from cumulant.fitting.parameters import Parameters
from cumulant.fitting.stacks import MOST_COLUMNS, StackedFits, Written, can_stack, fit_groups
from cumulant.model.base import Dropped, Problem
from cumulant.model.by_formula import FormulaModel
from cumulant.model.grouping import GroupedRows, Groups
from cumulant.support.errors import (
    BoundaryWarning,
    ConvergenceWarning,
    DataError,
    DataWarning,
    RankWarning,
    SeparationWarning,
    listing,
)
from cumulant.support.memory import require
from cumulant.support.progress import advance, listening
from cumulant.support.threads import computing
from cumulant.support.types import Array

# What a group's status may be, beside "ok": the worst first.
_STATUSES = {
    "failed": (ConvergenceWarning, "could not be fitted, or did not converge"),
    "too small": (DataWarning, "have no more rows than coefficients"),
    "separated": (SeparationWarning, "are separated, so some coefficients are infinite"),
    "aliased": (
        RankWarning,
        "lack a level or have a redundant column, so some coefficients are NaN",
    ),
    "boundary": (BoundaryWarning, "have their maximum on the model's edge"),
}


@dataclass(frozen=True, eq=False)
class FittedGroups:
    """`table` has the estimates, their errors and their p-values, as (3, groups, coefficients).
    `fit` gives a group's whole fit, or raises the reason that it has none."""

    model: FormulaModel
    family: Family
    groups: Groups
    names: list[str]
    table: Array
    statuses: Array
    nobs: Array
    is_stacked: Array  # the groups that can predict from their row of the table, with no refit
    dropped: Dropped
    fit: Callable[[int], Fitted]
    notes: tuple[Warning, ...] = ()

    def fit_if_any(self, group: int) -> Fitted | None:
        """None for a group that was refused."""
        try:
            return self.fit(group)
        except (ValueError, np.linalg.LinAlgError):
            if self.statuses[group] in ("failed", "too small"):
                return None
            raise

    def warnings(self) -> Iterator[Warning]:
        yield from self.notes
        counts = Counter(self.statuses.tolist())
        for status, (kind, meaning) in _STATUSES.items():
            if counts[status]:
                names = listing(self.groups.index[self.statuses == status], 3)
                yield kind(
                    f"{counts[status]:,} of the {len(self.groups):,} groups {meaning}: {names}. "
                    "`status` marks them."
                )


def fit_by(
    problem: Problem, method: Method, groups: Groups, pvalues: Callable[[Fitted], Array]
) -> FittedGroups:
    """Regular groups of a plain model are fitted together, as a stack, and the rest one by one."""
    model, family, shape = problem.model, problem.family, problem.training.rows.shape
    assert isinstance(model, FormulaModel)
    what = f"Models for {len(groups):,} groups, which are fitted in memory,"
    size = 3 * shape.n_rows * min(shape.n_columns, MOST_COLUMNS) + 4 * len(groups) * shape.n_columns
    require(size, what, "Fit some groups at a time, by `where`.")
    rows, known = GroupedRows(groups, problem.training), dict[int, Any]()

    def fit(group: int) -> Fitted:
        if group not in known:
            if not rows.sizes[group]:
                raise DataError("Every row of this group has a missing value, or no weight.")
            own = replace(
                problem, training=rows.of_group(group), dropped=Dropped(0, {}), warnings=[]
            )
            with computing(), listening(None):
                own.require_inner_classes()
                known[group] = method.fit(own)
        return cast(Fitted, known[group])

    layout = Layout.of(family := method.family_for(family), shape, model.intercept)
    names = Parameters.of(model, family, layout, Basis.plain(layout.p)).names
    counts = problem.training.rows.gather(lambda block: block.count(np.ones(len(block))))
    nobs = np.bincount(rows.codes, np.concatenate(counts), len(groups))
    table = np.full((3, len(groups), len(names)), np.nan)
    is_stacked = np.zeros(len(groups), dtype=bool)
    if can_stack(family, method) and len(names) == layout.p <= MOST_COLUMNS:
        written = Written.of(problem.training.rows)
        found = fit_groups(written, family, model.intercept, rows.order, rows.sizes)
        is_stacked = found.regular & (rows.sizes > layout.p)
        table[:, is_stacked] = _table(found, family, method.dispersion, nobs)[:, is_stacked]
    statuses = np.where(np.isnan(table[0]).any(axis=1), "aliased", "ok").astype(object)
    for done, group in enumerate(rest := np.flatnonzero(~is_stacked).tolist()):
        advance(f"Fitting: group {done + 1:,} of {len(rest):,}", done / len(rest))
        try:
            table[:, group], statuses[group] = _row(own := fit(group), pvalues), _status(own)
        except (ValueError, np.linalg.LinAlgError):
            statuses[group] = "failed" if nobs[group] > len(names) else "too small"
    if len(known) + is_stacked.sum() == 0:
        fit(int(rows.sizes.argmax()))  # every group was refused, so raise the largest one's error
    results = names, table, statuses, nobs, is_stacked & (statuses == "ok")
    notes = tuple(problem.warnings)
    return FittedGroups(model, family, groups, *results, problem.dropped, fit, notes)


def _table(found: StackedFits, family: Family, dispersion: float | None, nobs: Array) -> Array:
    """The estimates, errors and p-values of the groups that were fitted together."""
    aliased, df, variances = np.isnan(found.variances), math.inf, found.variances
    if family.estimates_dispersion and dispersion is None:
        df = (nobs - (~aliased).sum(axis=1))[:, None]
        variances = variances * found.squares[:, None] / df
    estimates = np.where(aliased, np.nan, found.coefficients)
    errors = np.sqrt(variances * (dispersion or 1.0))
    return np.array([estimates, errors, wald.pvalues(estimates / errors, df)])


def _row(fit: Fitted, pvalues: Callable[[Fitted], Array]) -> Array:
    columns, blank = fit.columns(0.95), np.full(len(fit.coefficients), np.nan)
    tests = pvalues(fit) if "pvalue" in columns else blank
    return np.array([columns["estimate"], columns.get("se", blank), tests])


def _status(fit: Fitted) -> str:
    kinds = set(map(type, fit.warnings))
    is_small = fit.nobs <= len(fit.coefficients)
    if fit.kind == Fitted.kind and fit.model.grouped("absorbed"):  # their levels count too
        is_small |= fit.df_resid <= 0
    holds = {status: kind in kinds for status, (kind, _) in _STATUSES.items()}
    holds["too small"] = is_small and fit.has_errors and fit.kind != "bayesian"
    return next((status for status, is_so in holds.items() if is_so), "ok")
