"""The plots of a fit, as users call them. The modules beside this one draw them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from cumulant.fitting.fitted import Fitted
from cumulant.inference.curves import curves_of
from cumulant.inference.validation import tables as validation
from cumulant.inference.validation.scores import scored
from cumulant.inference.variances import groupings
from cumulant.present import (
    diagnostic_plots,
    effect_plots,
    marginal_plots,
    part_plots,
    validation_plots,
)
from cumulant.present.axis_names import mean_name, volume_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_CURVES = 20  # in the report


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
        return effect_plots.coefficients(self._fit, names, exponentiate, level, ax)

    def effect(
        self,
        variable: str,
        *,
        by: str | None = None,
        at: Any = None,
        given: Mapping[str, Any] | None = None,
        level: float = 0.95,
        random: str = "fitted",
        ax: Axes | None = None,
    ) -> Axes:
        """`fit.effect` with its band. `by` draws it for each level, or quartile, of another.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.effect("x", at=[0, 0.5, 1])
        """
        return effect_plots.effect(self._fit, variable, by, at, given, level, random, ax)

    def relativities(self, factor: str, *, level: float = 0.95, ax: Axes | None = None) -> Axes:
        """`fit.relativities`, above bars for each level's exposure.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.relativities("g")
        """
        return effect_plots.relativities(self._fit, factor, level, ax)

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
        return diagnostic_plots.residuals(self._fit, kind, ax)

    def quantiles(self, *, ax: Axes | None = None) -> Axes:
        """Quantile residuals against the normal's. If the family is right they follow the line.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.quantiles()
        """
        return diagnostic_plots.quantiles(self._fit, ax)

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
        return diagnostic_plots.influence(self._fit, name_rows, ax)

    def calibration(
        self, data: Any = None, *, bins: int = 10, where: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """Actual against predicted, in groups from the lowest prediction to the highest.

        >>> import cumulant as cm
        >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
        >>> ax = fit.plot.calibration(bins=2)
        """
        return validation_plots.calibration(self._fit, data, bins, where, ax)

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
        table = validation.actual_expected(found, variable, bins, 0.95)
        x = self._fit.model.shortened(variable)
        y = mean_name(self._fit, found.outcomes.has_exposure)
        return validation_plots.compared(table, x, y, volume_name(self._fit), ax)

    def lift(
        self, data: Any = None, *, bins: int = 10, where: str | None = None, ax: Axes | None = None
    ) -> Axes:
        """`fit.lift`: the same, from the lowest prediction to the highest.

        >>> import cumulant as cm
        >>> ax = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson").plot.lift()
        """
        found = scored(self._fit, data, where)
        x, y = "Group, in order of prediction", mean_name(self._fit, found.outcomes.has_exposure)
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
        y = mean_name(self._fit, a.outcomes.has_exposure)
        return validation_plots.double_lift(validation.double_lift(a, b, bins), y, ax)

    def lorenz(self, data: Any = None, *, where: str | None = None, ax: Axes | None = None) -> Axes:
        """`fit.lorenz`. The further it sags below the diagonal, the better the rows are ranked.

        >>> import cumulant as cm
        >>> ax = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson").plot.lorenz()
        """
        x = "exposure", f"Share of {volume_name(self._fit).lower()}, lowest prediction first"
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
        return effect_plots.boundary(self._fit, x, y, given, ax)

    def _for_report(self) -> dict[str, Callable[..., Axes]]:
        """The plots that only this kind of fit has, by caption. Each is called with `ax=`."""
        plots: dict[str, Callable[..., Axes]] = {}
        for smooth, curve in curves_of(self._fit)[:_MOST_CURVES]:
            if len(smooth.atoms) < 3:
                plots[f"The smooth {curve.name}"] = partial(self.curve, curve.name)
        for group, own in groupings(self._fit).items():
            plots |= {
                f"Random {name} by {group}": partial(self.random, group, name) for name in own.names
            }
        return plots
