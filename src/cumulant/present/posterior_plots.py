"""The plots of a posterior."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import stats

from cumulant.engine.penalties import penalised
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.fitting.bayes.normal import Gaussian
from cumulant.fitting.bayes.posterior import PosteriorMeasures
from cumulant.fitting.measures import Measures
from cumulant.inference.effects import observed
from cumulant.inference.effects.margins import find, variables
from cumulant.inference.intervals import predict_interval
from cumulant.model.by_formula import FormulaModel
from cumulant.present.axis_names import mean_name
from cumulant.present.canvas import axes
from cumulant.present.effect_plots import lines, named_rows, values_of
from cumulant.present.marks import GUIDE, footnote, short, titled
from cumulant.present.plots import Plots
from cumulant.support.errors import unknown
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_DENSITIES, _POINTS = 12, 200


class BayesianPlots(Plots):
    """The plots of any fit, and two more.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson", prior="weak")
    >>> fit.plot.predictive("x", at=[0, 1, 2]).get_xlabel()
    'x'
    """

    _fit: FittedPosterior

    def posterior(
        self, names: Sequence[str] | None = None, *, level: float = 0.95, ax: Axes | None = None
    ) -> Axes:
        """Each coefficient's density, shaded over its credible interval, and its prior's, dashed.

        It draws those named, or else the first twelve that are not intercepts.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 2, 6]}, "poisson", prior="weak")
        >>> ax = fit.plot.posterior(["x"], level=0.9)
        """
        fit, left_out = self._fit, 0
        table = pd.DataFrame(fit.columns(level), fit.parameters.names)
        if names is None:
            slopes = np.arange(len(table)) % fit.estimate.layout.p > 0
            if fit.model.intercept and not fit.family.has_thresholds and slopes.any():
                table = table[slopes]
            table, left_out = table[:_MOST_DENSITIES], max(len(table) - _MOST_DENSITIES, 0)
        else:
            table = named_rows(table, names)
        if not len(table):
            raise ValueError("There is no coefficient to plot.")
        ax = axes(ax, (6.4, max(2.4, 1 + 0.5 * len(table))))
        areas = {}
        for place, (name, row) in enumerate(table.iterrows()):
            if row.isna().any():
                continue
            reach = 0.4 * (row["upper"] - row["lower"]) + row["se"]
            whole = np.linspace(row["lower"] - reach, row["upper"] + reach, _POINTS)
            inner = np.linspace(row["lower"], row["upper"], _POINTS)
            heights = _density(fit, name, whole)
            ax.plot(whole, place - 0.8 * heights, color="C0")
            areas[place, str(name)] = np.trapezoid(heights, whole)
            top = place - 0.8 * np.interp(inner, whole, heights)
            ax.fill_between(inner, place, top, color="C0", alpha=0.3, linewidth=0)
        ax.axvline(0, **GUIDE)
        if prior := _prior(fit):
            across = np.linspace(*ax.set_xlim(ax.get_xlim()), _POINTS)
            for (place, name), area in areas.items():  # on the scale of the posterior's density
                heights = area * stats.norm.pdf(across, *prior[name])
                ax.plot(across, place - 0.8 * heights.clip(max=1.2), "--", color="C1", linewidth=1)
        ax.set_yticks(range(len(table)), [short(name) for name in table.index])
        ax.set_ylim(len(table) - 0.8, -1)
        footnote(ax, f"{left_out:,} more not shown" * bool(left_out))
        label = f"Posterior, shaded over its {100 * level:g}% interval"
        return titled(ax, label + "; the prior is dashed" * bool(prior), "")

    def predictive(
        self,
        variable: str,
        *,
        at: Any = None,
        given: Mapping[str, Any] | None = None,
        kind: str = "mean",
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """The predictive mean along one variable, in the band that `predict_interval` gives.

        `at` lists its values. Other variables are as `given`, or else typical. A loaded or updated
        model has no rows to say what is typical, so it needs both.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 2, 6]}, "poisson", prior="weak")
        >>> ax = fit.plot.predictive("x")
        """
        fit, given = self._fit, given or {}
        predict = partial(predict_interval, fit, kind=kind, level=level)
        if isinstance(fit.measures, Measures):
            focal = find(fit, variables(fit), variable)
            if focal.key != focal.name:
                raise ValueError(f"{variable!r} is a term. Name the column that it is made from.")
            if at is None and focal.levels is None:
                ends = focal.coded(values_of(fit, focal.name).agg(["min", "max"]))
                at = focal.labels(np.linspace(ends[0], ends[1], _POINTS))
            variable, values = focal.name, focal.levels if at is None else at
            values = pd.Index(focal.labels(focal.coded(values)))
            bands = observed.over_plane(fit, {variable: values.to_numpy()}, given, predict)
            is_factor = bool(focal.levels)
        elif at is None or not isinstance(model := fit.model, FormulaModel):
            raise ValueError(
                "A loaded or updated model holds no rows, so it needs a formula, the variable's "
                "values in `at`, and a value for each of the other variables in `given`."
            )
        elif variable not in (known := model.columns(model.encoder.variables)):
            raise ValueError(f"In this model: {unknown('variable', variable, known)}")
        else:
            values = pd.Index(np.atleast_1d(at))
            bands = predict(pd.DataFrame({**given, variable: values})).to_numpy().T
            is_factor = values.dtype.kind not in "fiuM"
        outcomes, columns = fit.family.outcomes, ["mean", "lower", "upper"]
        by_outcome = bands.reshape(3, -1, len(values)).transpose(1, 2, 0)
        tables = [pd.DataFrame(part, values, columns) for part in by_outcome]
        ax, handles = lines(ax, tables, "mean", is_factor)
        footnote(ax, f"{100 * level:g}% interval for the {kind}")
        legend = list(zip(handles, outcomes, strict=True)) if outcomes else []
        return titled(ax, variable, mean_name(fit), legend)

    def _for_report(self) -> dict[str, Callable[..., Axes]]:
        return {"Posterior densities": self.posterior}


def _prior(fit: FittedPosterior) -> dict[str, tuple[float, float]]:
    """Each coefficient's mean and deviation. A loaded model has not kept its prior."""
    if not isinstance(measures := fit.posterior, PosteriorMeasures):
        return {}
    penalties, parameters = measures.prior.penalties, fit.parameters
    with computing():
        prior = Gaussian(penalties[0].centre, penalised(measures.precision * 0.0, penalties))
        means, variances = parameters.report(prior.centre), parameters.variances(prior.covariance)
    own = zip(parameters.names, parameters.coefficients, strict=True)
    return {name: (means[j], variances[j] ** 0.5) for name, j in own}


def _density(fit: FittedPosterior, name: str, at: Array) -> Array:
    """A coefficient's density, scaled to a peak of 1."""
    j = fit.parameters.names.index(name)
    if weighted := fit.weighted:
        values, weights = weighted
        heights = weights @ np.exp(-(((values[:, [j]] - at) / (np.ptp(at) / 60)) ** 2) / 2)
    else:
        mode, sd = (each[fit.parameters.coefficients][j] for each in (fit.values, fit.errors))
        heights = stats.t.pdf(at, fit.df, mode, sd)
    return np.asarray(heights / heights.max())
