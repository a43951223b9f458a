"""Which limits and tests a coefficient gets: Wald's, the profile's or others."""

from __future__ import annotations

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.measures import Measures
from cumulant.inference.errors.bootstrap import percentiles
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.tests.corrected import CorrectedTable, correction
from cumulant.inference.tests.profile import Profile, Stuck, profile_limits
from cumulant.support.errors import unknown
from cumulant.support.progress import advance
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd


_METHODS = ("wald", "profile", "percentile")
_CHEAP = 1e6  # numbers in the model matrix times coefficients, up to which all are profiled
_NEAR = 0.05  # standard errors


def own_table(fit: Fitted) -> ProfileTable | CorrectedTable | None:
    """What takes the place of Wald's tests and limits, where anything does."""
    if "table" not in fit.memo:
        fit.memo["table"] = _own_table(fit)
    table: ProfileTable | CorrectedTable | None = fit.memo["table"]
    return table


def _own_table(fit: Fitted) -> ProfileTable | CorrectedTable | None:
    if own := correction(fit):
        return CorrectedTable(fit, own)
    is_known = fit.saved_table or isinstance(fit.measures, Measures)
    is_profiled = fit.firth and not fit.robust and fit.estimate.converged and is_known
    return ProfileTable(fit, fit.saved_table) if is_profiled else None


def centres(fit: Fitted) -> Array:
    """The estimates to show beside the default limits."""
    table = own_table(fit)
    return table.centres if isinstance(table, CorrectedTable) else fit.coefficients


def pvalues(fit: Fitted) -> Array:
    columns = table.tests if (table := own_table(fit)) else fit.columns(0.95)
    return columns["pvalue"]


def table_columns(
    fit: Fitted,
    level: float,
    exponentiate: bool,
    most: int | None = None,
    method: str | None = None,
) -> dict[str, Array]:
    """For all the coefficients, or only so many of the first."""
    if exponentiate:
        ratio_name(fit)
    rows = np.arange(len(fit.coefficients))[:most]
    columns = fit.columns_at(level, rows)
    if (method is None or (fit.firth and method != "wald")) and (table := own_table(fit)):
        own = {key: values[rows] for key, values in table.columns(level).items()}
        columns = {"estimate": columns["estimate"], "se": columns["se"], **own}
    if method not in (None, "wald"):
        columns["lower"], columns["upper"] = confint(fit, level, method).to_numpy()[rows].T
    return wald.exponentiated(columns) if exponentiate else columns


def confint(
    fit: Fitted,
    level: float = 0.95,
    method: str | None = None,
    names: Any = None,
    exponentiate: bool = False,
) -> pd.DataFrame:
    import pandas as pd

    if exponentiate:
        ratio_name(fit)
    if method is not None and method not in _METHODS:
        raise ValueError(unknown("method", method, _METHODS))
    wald.critical_value(level, fit.df)
    every = pd.Index(fit.parameters.names)
    wanted = every if names is None else [names] if isinstance(names, str) else list(names)
    rows = np.arange(len(every)) if names is None else every.get_indexer(wanted)
    for missing in np.flatnonzero(rows < 0):
        raise ValueError(unknown("coefficient", wanted[missing], every))
    if method is None and (table := own_table(fit)):
        limits = table.limits(level, rows)
    elif method == "profile":
        limits = profile_limits(fit, level, fit.parameters.coefficients[rows])
    elif method == "percentile":
        limits = percentiles(fit, level)[rows]
    else:
        columns = fit.columns_at(level, rows)
        limits = np.column_stack([columns["lower"], columns["upper"]])
    with np.errstate(over="ignore"):
        return pd.DataFrame(
            np.exp(limits) if exponentiate else limits, every[rows], ["lower", "upper"]
        )


class ProfileTable:
    """Each coefficient's likelihood-ratio test and limits (Heinze and Schemper, 2002).

    Each is worked out once, when it is first wanted. A saved fit has the tests and the 95% limits.
    """

    description = "from the penalised likelihood's profile"

    def __init__(self, fit: Fitted, saved: Mapping[str, Array] | None) -> None:
        self._fit, self._saved, self._first = fit, saved, int(fit.parameters.coefficients[0])
        self._known: dict[tuple[float, int], Array] = {}

    def columns(self, level: float) -> dict[str, Array]:
        lower, upper = self.limits(level, np.arange(len(self._fit.parameters.names))).T
        return {**self.tests, "lower": lower, "upper": upper}

    @cached_property
    def tests(self) -> dict[str, Array]:
        """The statistic is the signed root of the likelihood ratio's, which reads as z does."""
        if self._saved:
            return {key: self._saved[key] for key in ("statistic", "pvalue")}
        fit, measures = self._fit, self._fit.rows()
        roots = np.where(self._profiled, np.nan, fit.columns(0.95)["statistic"])
        for row in np.flatnonzero(self._profiled):
            advance(f"Testing: {fit.parameters.names[row]}")
            with computing(), suppress(Stuck, np.linalg.LinAlgError):
                rise = (
                    Profile(fit, measures, [self._first + int(row)]).deviance(0.0)
                    / measures.dispersion
                )
                roots[row] = math.copysign(math.sqrt(rise), fit.values[self._first + row])
        return {"statistic": roots, "pvalue": wald.pvalues(roots, fit.df)}

    def limits(self, level: float, rows: Array) -> Array:
        """For these coefficients, (n, 2)."""
        if self._saved and level != 0.95:
            raise ValueError(
                "A saved model with Firth's correction holds its 95% limits alone, as others "
                "need the rows. Fit it again, or use confint(level, method='wald')."
            )
        columns = self._saved or self._fit.columns(level)
        limits = np.column_stack([columns["lower"], columns["upper"]])
        for row in [] if self._saved else rows[self._profiled[rows]]:
            if (level, row) not in self._known:
                self._known[level, row] = profile_limits(
                    self._fit, level, np.array([self._first + row])
                )[0]
            limits[row] = self._known[level, row]
        return limits[rows]

    @cached_property
    def _profiled(self) -> Array:
        """A mask of the coefficients. In a large model, Wald's results stand where as good."""
        fit, shape = self._fit, self._fit.rows().objective.rows.shape
        mask = np.isfinite(fit.coefficients)
        if shape.n_rows * shape.row_size * fit.estimate.layout.k * len(mask) > _CHEAP:
            with computing():
                mask[mask] = ~_are_parabolas(fit, self._first + np.flatnonzero(mask))
        return mask


def _are_parabolas(fit: Fitted, places: Array) -> Array:
    """Whether the likelihood falls as Wald supposes, two standard errors to either side."""
    measures, estimate = fit.rows(), fit.estimate
    objective = measures.objective.holding(estimate.held, estimate.parameters)
    centre = objective.evaluate(estimate.parameters[objective.free])

    def is_parabola(place: int) -> bool:
        contrast = fit.parameters.contrasts(np.eye(estimate.layout.size, 1, -place))
        step = 2 * (fit.covariance @ contrast)[objective.free, 0] / fit.errors[place]
        values = (
            objective.evaluate(centre.x + s).value - centre.gradient @ s for s in (step, -step)
        )
        roots = np.sqrt(2 * (np.fromiter(values, float) - centre.value) / measures.dispersion)
        return bool((np.abs(roots - 2) < _NEAR).all())

    return np.fromiter(map(is_parabola, places), bool)
