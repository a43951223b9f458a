"""The plots of a fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import special

from cumulant.data.identity import positions
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.scoring import binned
from cumulant.inference.curves import curves_of
from cumulant.inference.diagnostics.influence import influence
from cumulant.inference.diagnostics.residuals import quantile_residuals
from cumulant.inference.diagnostics.residuals import residuals as residuals_of
from cumulant.inference.effects import observed
from cumulant.inference.effects.margins import find, variables
from cumulant.inference.effects.means import Question, effect
from cumulant.inference.effects.relativities import relativities
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.prediction import fitted_values, likeliest
from cumulant.inference.tests.limits import confint
from cumulant.inference.validation import tables as validation
from cumulant.inference.validation.scores import scored
from cumulant.inference.variances import groupings
from cumulant.present import marginal_plots, marks, part_plots, validation_plots
from cumulant.present.canvas import axes
from cumulant.present.marks import GUIDE, MOST_LABELS, MOST_POINTS, footnote, short, titled
from cumulant.solvers.driver import require_count
from cumulant.support.errors import counted, unknown
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_LINES = 10
_GRID = 150


class Plots:
    """Each method draws on the matplotlib axis `ax`, or on a new figure, and returns the axis.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.plot.effect("x").get_ylabel()
    'Mean of y'
    """

    def __init__(self, fit: Fitted) -> None:
        self._fit = fit

    def __repr__(self) -> str:
        return f"<plots: {', '.join(name for name in dir(self) if not name.startswith('_'))}>"

    def coefficients(
        self,
        names: Sequence[str] | None = None,
        *,
        exponentiate: bool = False,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """Coefficients with their intervals: those named, or up to 40 that are not intercepts.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.coefficients(exponentiate=True)
        """
        fit = self._fit
        label = ratio_name(fit).capitalize() if exponentiate else "Coefficient"
        table = pd.DataFrame({"estimate": fit.coefficients}, fit.parameters.names)
        if fit.has_errors:
            table[["lower", "upper"]] = confint(fit, level).to_numpy()
        if names is not None:
            table = named_rows(table, names)
        elif fit.model.intercept and not fit.family.has_thresholds:
            slopes = ~table.index.isin(fit.parameters.intercepts)
            table = table[slopes] if slopes.any() else table
        total, finite = len(table), np.isfinite(table["estimate"])
        table = table[finite]
        if names is None and len(table) > MOST_LABELS:
            width = table["upper"] - table["lower"] if fit.has_errors else 1
            size = table["estimate"].abs() / width
            table = table.iloc[np.sort(np.argsort(-size.to_numpy(), kind="stable")[:MOST_LABELS])]
        if not len(table):
            raise ValueError("There is no finite coefficient to plot.")
        ax = axes(ax, (6.4, max(2.4, 1 + 0.22 * len(table))))
        places = np.arange(len(table))
        if exponentiate:
            table = np.exp(table.clip(-200, 200))
            marks.log_scale(ax, "x")
        if fit.has_errors:
            ax.hlines(places, table["lower"], table["upper"], color="C0", linewidth=1.4)
        ax.plot(table["estimate"], places, "o", color="C0", markersize=5)
        ax.axvline(float(exponentiate), **GUIDE)
        ax.set_yticks(places, [short(fit.model.shortened(name)) for name in table.index])
        ax.set_ylim(len(table) - 0.4, -0.6)
        rule = "furthest from none, in standard errors" if fit.has_errors else "largest"
        footnote(
            ax,
            f"the {len(table)} of {total:,} {rule}" * bool(len(table) < finite.sum()),
            f"{total - finite.sum():,} aliased or infinite, not shown" * (not finite.all()),
        )
        return titled(ax, label + f", with its {100 * level:g}% interval" * fit.has_errors, "")

    def effect(
        self,
        variable: str,
        *,
        by: str | None = None,
        at: Any = None,
        given: Mapping[str, Any] | None = None,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """`fit.effect` with its band. `by` draws it for each level, or quartile, of another.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.effect("x", at=[0, 0.5, 1])
        """
        fit, known = self._fit, variables(self._fit)
        focal, settings = find(fit, known, variable), {"": dict(given or {})}
        if by is not None:
            other = find(fit, known, by)
            if by in settings[""]:
                raise ValueError(f"{by!r} is in both `by` and `given`. Choose one.")
            counts, shares = observed.frequencies(fit.rows().training), [0.25, 0.5, 0.75]
            values = other.levels or ([0, 1] if other.is_binary else [])
            values = values or observed.quantiles(self._column(by), counts, shares).unique()
            settings = {f"{by} = {observed.label(v)}": {**settings[""], by: v} for v in values}
        outcomes = fit.family.outcomes
        if by is not None and len(settings) * len(outcomes or [0]) > _MOST_LINES:
            raise ValueError(f"`by` would draw too many lines. Choose with given={{{by!r}: ...}}.")
        lines = {}
        for name, setting in settings.items():
            table = effect(fit, Question([variable], at, setting), level)
            for outcome in outcomes or [None]:
                key = name if outcome is None else f"{outcome}{', ' * bool(name)}{name}"
                lines[key] = table if outcome is None else table.loc[outcome]
        ax, handles = self._lines(ax, list(lines.values()), "mean", bool(focal.levels))
        legend = list(zip(handles, lines, strict=True)) if len(lines) > 1 else []
        is_rate = (given or {}).get(fit.model.roles.get("exposure", "")) == 1
        return titled(ax, fit.model.shortened(focal.name), self._mean_name(is_rate), legend)

    def relativities(self, factor: str, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """`fit.relativities`, above bars for each level's exposure.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.relativities("g")
        """
        table, names = relativities(self._fit, factor, level), self._fit.family.predictors
        tables = [table] if names is None else [table.loc[name] for name in names]
        tables = [t.assign(relativity=t["relativity"].replace([0, np.inf], np.nan)) for t in tables]
        marks.log_scale(ax := axes(ax), "y")
        ax, handles = self._lines(ax, tables, "relativity", True)
        ax.axhline(1, **GUIDE)
        legend = list(zip(handles, names, strict=True)) if names else []
        if "exposure" in table:
            places = marks.level_axis(ax, tables[0].index, tables[0]["relativity"].to_numpy())
            bars = marks.volume(ax, places, tables[0]["exposure"].to_numpy())
            legend.append((bars, self._volume_name()))
        label = ratio_name(self._fit).capitalize()
        return titled(
            ax, self._fit.model.shortened(tables[0].index.name), label, legend, above=True
        )

    def random(
        self,
        group: str | None = None,
        effect: str | None = None,
        *,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """A caterpillar plot: each level's random effect, in order, with its conditional interval.

        By default it is of the first grouping, and of its first effect.

        >>> import cumulant as cm
        >>> data = {"g": list("aabbcc"), "y": [1, 3, 4, 6, 10, 12]}
        >>> ax = cm.glm("y ~ (1 | g)", data).plot.random("g")
        """
        return marginal_plots.caterpillar(self._fit, group, effect, level, ax)

    def curve(
        self,
        smooth: str,
        *,
        reference: Any = None,
        exponentiate: bool = False,
        level: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """`fit.curve` with its band and a rug or, for two variables, as a surface.

        >>> import cumulant as cm
        >>> data = {"x": range(8), "y": [1, 4, 8, 9, 9, 7, 4, 2]}
        >>> ax = cm.glm("y ~ s(x)", data, "poisson").plot.curve("x", reference=3, exponentiate=True)
        """
        return marginal_plots.curve(self._fit, smooth, reference, exponentiate, level, ax)

    def residuals(self, kind: str | None = None, *, ax: Axes | None = None) -> Axes:
        """Residuals against fitted values, with their running mean, which should stay near 0.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.residuals("pearson")
        """
        fit, family = self._fit, self._fit.family
        if kind is None:
            has_quantiles = family.has_density and (family.has_deviance or family.is_composite)
            kind = "response" if family.outcomes else "quantile" if has_quantiles else "pearson"
        residuals, rows = self._residuals(kind)
        fitted = np.asarray(fitted_values(fit))[rows]
        if np.shape(residuals) != np.shape(fitted):
            raise ValueError(
                f"The {kind} residuals do not pair with the {family.name} family's fitted values. "
                "Use kind='response'."
            )
        x, y = (np.asarray(v).reshape(len(v), -1).T for v in (fitted, residuals))
        shown = np.isfinite(x) & np.isfinite(y)
        ax, legend = axes(ax), []
        if family.link_name == "log" and x[shown].min(initial=1) > 0:
            marks.log_scale(ax, "x")
        for j, outcome in enumerate(family.outcomes or [None]):
            if shown[j].any():
                pair = x[j, shown[j]], y[j, shown[j]]
                marks.cloud(ax, *pair, f"C{j}")
                line = marks.trend(ax, *pair, "C1" if outcome is None else f"C{j}")
                legend += [] if outcome is None else [(line, outcome)]
        ax.axhline(0, **GUIDE)
        footnote(ax, _not_finite(shown.all(axis=0)))
        return titled(ax, "Fitted value", f"{kind.capitalize()} residual", legend)

    def quantiles(self, *, ax: Axes | None = None) -> Axes:
        """Quantile residuals against the normal's. If the family is right they follow the line.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.quantiles()
        """
        residuals = self._residuals("quantile")[0]
        ordered = np.sort(residuals[np.isfinite(residuals)])
        n, ranks = len(ordered), np.arange(len(ordered))
        if n > MOST_POINTS:  # evenly spaced along the line, which keeps every point of the tails
            lowest = special.ndtri(0.5 / n)
            shares = special.ndtr(np.linspace(lowest, -lowest, MOST_POINTS))
            ranks = np.unique((n * shares).astype(int))
        normal = special.ndtri((ranks + 0.5) / n)
        # The band is pointwise: a uniform order statistic has a beta distribution.
        band = (special.ndtri(special.betaincinv(ranks + 1, n - ranks, p)) for p in (0.025, 0.975))
        ax = axes(ax)
        ax.fill_between(normal, *band, color="0.88", linewidth=0, rasterized=True)
        ax.axline((0, 0), slope=1, **GUIDE)
        ax.plot(normal, ordered[ranks], ".", color="C0", markersize=4)
        footnote(ax, _not_finite(np.isfinite(residuals)))
        return titled(ax, "Normal quantile", "Quantile residual")

    def rootogram(self, *, ax: Axes | None = None) -> Axes:
        """How often each count occurs, hung from how often it is expected. A bar that reaches below
        zero is a count that the model has too few of.

        >>> import cumulant as cm
        >>> ax = cm.glm("y ~ 1", {"y": [0, 0, 0, 3, 4, 5]}, "poisson").plot.rootogram()
        """
        return part_plots.rootogram(self._fit, ax)

    def survival(self, by: str | None = None, *, ax: Axes | None = None) -> Axes:
        """The model's survival curve against Kaplan and Meier's, by any column's levels or
        quartiles.

        >>> import cumulant as cm
        >>> data = {"t": [1, 2, 3, 4], "dead": [1, 0, 1, 0]}
        >>> ax = cm.glm("Surv(t, dead) ~ 1", data, "weibull").plot.survival()
        """
        return part_plots.survival(self._fit, by, ax)

    def influence(self, *, name_rows: bool = True, ax: Axes | None = None) -> Axes:
        """Cook's distance against leverage. The three most influential rows are named or numbered.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.influence()
        """
        table = influence(self._fit)[["leverage", "cooks"]]
        if not name_rows:
            table.index = positions(self._fit.rows().training.tables) + 1
        shown = np.isfinite(table.to_numpy()).all(axis=1)
        table, ax = table[shown], axes(ax)
        marks.cloud(ax, *table.to_numpy().T)
        for turn, (row, point) in enumerate(table.nlargest(3, "cooks").iterrows()):
            ax.plot(*point, "o", color="C1", markersize=5)
            side, shift = ("right", -5) if turn % 2 == 0 else ("left", 5)
            text: dict[str, Any] = {"textcoords": "offset points", "fontsize": "small"}
            label = short(row if name_rows else f"row {row}", 16)
            ax.annotate(label, tuple(point), (shift, 3 - 6 * turn), ha=side, **text)
        ax.margins(0.1)
        footnote(ax, _not_finite(shown))
        return titled(ax, "Leverage", "Cook's distance")

    def calibration(
        self, data: Any = None, *, bins: int = 10, where: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Actual against predicted, in groups from the lowest prediction to the highest.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.calibration(bins=2)
        """
        require_count("bins", bins, 1)
        found, names = (
            scored(self._fit, data, where).uncensored().outcomes,
            self._fit.family.outcomes,
        )
        ax, lines = axes(ax), []
        for j in range(len(found.actual)):
            size, actual, expected, _ = binned(found.ranked(j), bins)
            lines += ax.plot(expected / size, actual / size, "o-", markersize=5, linewidth=1)
        ax.axline((float(expected[0] / size[0]),) * 2, slope=1, **GUIDE)
        what = self._mean_name(found.has_exposure)
        what = what[0].lower() + what[1:]
        legend = list(zip(lines, names, strict=True)) if names else []
        return titled(ax, f"Predicted {what}", f"Actual {what}", legend)

    def actual_expected(
        self,
        variable: str,
        data: Any = None,
        *,
        bins: int = 10,
        where: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """`fit.actual_expected`: the actual means with their 95% limits, and the expected ones.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.actual_expected("g")
        """
        found = scored(self._fit, data, where)
        table, x = (
            validation.actual_expected(found, variable, bins, 0.95),
            self._fit.model.shortened(variable),
        )
        y = self._mean_name(found.outcomes.has_exposure)
        return validation_plots.compared(table, x, y, self._volume_name(), ax)

    def lift(
        self, data: Any = None, *, bins: int = 10, where: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """`fit.lift`: the same, from the lowest prediction to the highest.

        >>> import cumulant as cm
        >>> ax = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson").plot.lift()
        """
        found = scored(self._fit, data, where)
        x, y = "Group, in order of prediction", self._mean_name(found.outcomes.has_exposure)
        return validation_plots.compared(validation.lift(found, bins, 0.95), x, y, None, ax)

    def double_lift(
        self,
        other: Any,
        data: Any = None,
        *,
        bins: int = 10,
        where: str | None = None,
        ax: Axes | None = None,
    ) -> Axes:
        """`cm.double_lift` of this fit and another. The better one follows the dots.

        >>> import cumulant as cm
        >>> data = {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}
        >>> ax = cm.glm("y ~ x", data, "poisson").plot.double_lift(cm.glm("y ~ 1", data, "poisson"))
        """
        if not isinstance(theirs := getattr(other, "plot", None), Plots):
            raise TypeError("Give the other fit first, and then the data.")
        a, b = (scored(own._fit, data, where) for own in (self, theirs))
        y = self._mean_name(a.outcomes.has_exposure)
        return validation_plots.double_lift(validation.double_lift(a, b, bins), y, ax)

    def lorenz(self, data: Any = None, *, where: str | None = None, ax: Axes | None = None) -> Axes:
        """`fit.lorenz`. The further it sags below the diagonal, the better the rows are ranked.

        >>> import cumulant as cm
        >>> ax = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson").plot.lorenz()
        """
        x = "exposure", f"Share of {self._volume_name().lower()}, lowest prediction first"
        y = "actual", f"Share of {self._fit.model.response_name}"
        return validation_plots.curves(validation.lorenz(scored(self._fit, data, where)), x, y, ax)

    def roc(self, data: Any = None, *, where: str | None = None, ax: Axes | None = None) -> Axes:
        """The recall of `fit.roc` against its false positive rate.

        >>> import cumulant as cm
        >>> ax = cm.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}, "binomial").plot.roc()
        """
        x, y = ("false_positive_rate", "False positive rate"), ("recall", "True positive rate")
        return validation_plots.curves(
            validation.roc(scored(self._fit, data, where), None), x, y, ax
        )

    def precision_recall(
        self, data: Any = None, *, where: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """The precision of `fit.roc` against its recall.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}, "binomial")
        >>> ax = fit.plot.precision_recall()
        """
        table = validation.roc(scored(self._fit, data, where), None)
        return validation_plots.curves(table, ("recall", "Recall"), ("precision", "Precision"), ax)

    def boundary(
        self, x: str, y: str, *, given: Mapping[str, Any] | None = None, ax: Axes | None = None
    ) -> Axes:
        """The likeliest class over two numeric variables, under up to 2,000 of the rows.

        Other variables are as `given`, or else at their median or commonest level.

        >>> import cumulant as cm
        >>> data = {"a": [0, 1, 2, 3, 1], "b": [0, 3, 0, 3, 1], "y": [0, 1, 1, 0, 1]}
        >>> ax = cm.glm("y ~ a + b", data, "binomial").plot.boundary("a", "b")
        """
        fit, family, known = self._fit, self._fit.family, variables(self._fit)
        if family.response not in ("binary", "classes", "ordered") or family.is_composite:
            raise ValueError(f"The {family.name} family has no classes to draw a boundary between.")
        pair = [find(fit, known, name) for name in (x, y)]
        if x == y or any(one.levels or one.is_date for one in pair):
            raise ValueError("A boundary needs two different numeric variables. Try `effect`.")
        points = np.array([self._column(name) for name in (x, y)], dtype=float)
        across, up = np.meshgrid(*(np.linspace(v.min(), v.max(), _GRID) for v in points))
        means = observed.over_plane(fit, {x: across.ravel(), y: up.ravel()}, given or {})
        means = np.vstack([1 - means, means]) if len(means) == 1 else means
        found = scored(fit).outcomes
        rows = np.random.default_rng(0).permutation(np.flatnonzero(found.weights))[:MOST_POINTS]
        classes, ax, legend = likeliest(found.actual[:, rows])[0], axes(ax), []
        for j, name in enumerate(family.labels or (0, 1)):
            lead = (means[j] - np.delete(means, j, axis=0).max(axis=0)).reshape(across.shape)
            if (lead > 0).any():
                ax.contourf(across, up, lead, [0, 2], colors=[f"C{j}"], alpha=0.18)
                if (lead < 0).any():
                    ax.contour(across, up, lead, [0], colors="0.25", linewidths=1)
            own = points[:, rows[classes == j]]
            legend.append((ax.plot(*own, ".", color=f"C{j}", markersize=5, mew=0)[0], name))
        ax.use_sticky_edges = False
        ax.margins(0.02)
        footnote(ax, f"{len(rows):,} of {points.shape[1]:,} rows" * (len(rows) < points.shape[1]))
        return titled(ax, x, y, legend, above=True)

    def _for_report(self) -> dict[str, Callable[..., Axes]]:
        """The plots that only this kind of fit has, by caption. Each is called with `ax=`."""
        plots: dict[str, Callable[..., Axes]] = {}
        for smooth, curve in curves_of(self._fit)[: _MOST_LINES * 2]:
            if len(smooth.atoms) < 3:
                plots[f"The smooth {curve.name}"] = partial(self.curve, curve.name)
        for group, own in groupings(self._fit).items():
            plots |= {
                f"Random {name} by {group}": partial(self.random, group, name) for name in own.names
            }
        return plots

    def _residuals(self, kind: str) -> tuple[Array, Array]:
        """One for each observation, however the rows are grouped, and its row."""
        rows = observed.written_out(self._fit.rows().training)
        if kind == "quantile":
            return np.asarray(quantile_residuals(self._fit, 0, rows)), rows
        return np.asarray(residuals_of(self._fit, kind, 0))[rows], rows

    def _column(self, name: str) -> pd.Series:
        return observed.column(self._fit.model, self._fit.rows().training, name)

    def _lines(
        self, ax: Axes | None, tables: list[pd.DataFrame], value: str, is_factor: bool
    ) -> tuple[Axes, list[Any]]:
        """Each table's values along its index, with their limits."""
        ax, handles = axes(ax), []
        if is_factor:
            places = marks.level_axis(ax, tables[0].index, tables[0][value].to_numpy())
        for j, table in enumerate(tables):
            table = table if is_factor else table.sort_index()
            limits = table[["lower", "upper"]].to_numpy().T if "lower" in table else None
            if is_factor:
                aside = (j - (len(tables) - 1) / 2) * min(0.15, 0.7 / len(tables))
                handles.append(marks.whiskers(ax, places + aside, table[value], limits, f"C{j}"))
                continue
            handles += ax.plot(table.index, table[value], "o-"[len(table) > 10 :], color=f"C{j}")
            if limits is not None:
                ax.fill_between(table.index, *limits, color=f"C{j}", alpha=0.2, linewidth=0)
        if tables[0].index.dtype.kind == "M":
            ax.tick_params("x", labelrotation=30)
        return ax, handles

    def _mean_name(self, is_rate: bool = False) -> str:
        family, response = self._fit.family, self._fit.model.response_name
        if family.response == "binary" and family.labels:
            return f"Probability of {response} = {family.labels[1]}"
        if family.response in ("binary", "classes", "ordered"):
            return f"Probability of {response}"
        if family.mean_is_of_statistic:
            return "Mean of the statistic"
        return f"{'Rate' if is_rate else 'Mean'} of {response}"

    def _volume_name(self) -> str:
        model = self._fit.model
        has_offset = "offset" in model.roles or bool(getattr(model, "offsets", None))
        if "exposure" in model.roles or (has_offset and self._fit.family.link_name == "log"):
            return "Exposure"
        if "trials" in model.roles:
            return "Trials"
        return "Weight" if "weights" in model.roles else "Rows"


def named_rows(table: pd.DataFrame, names: Sequence[str]) -> pd.DataFrame:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in table.index:
            raise ValueError(unknown("coefficient", name, table.index))
    return table.loc[names]


def _not_finite(shown: Array) -> str:
    return "" if shown.all() else f"{counted((~shown).sum(), 'row')} not finite, not shown"
