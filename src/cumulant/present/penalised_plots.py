"""The plots that only a penalised fit has."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from cumulant.fitting.penalised.fitted import FittedPath
from cumulant.present.canvas import axes
from cumulant.present.marks import footnote, titled
from cumulant.present.plots import Plots

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_NAMED, _DRAWN = 7, 300  # the most coefficients in the legend, and in the plot


class PenalisedPlots(Plots):
    """The plots of any fit, and those of the path and of cross-validation.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 2]}, penalty=cm.Lasso("path"))
    >>> fit.plot.path().get_xlabel()
    'alpha'
    """

    _fit: FittedPath

    def path(self, *, ax: Axes | None = None) -> Axes:
        """Each coefficient but the intercepts against alpha. The largest are named.

        >>> import cumulant as cm
        >>> ax = cm.glm("y ~ x", {"x": [0, 1], "y": [1, 3]}, penalty=cm.Ridge("path")).plot.path()
        """
        fit, parameters = self._fit, self._fit.parameters
        if len(fit.alphas) < 2:
            raise ValueError("A path needs several alphas. Give the penalty 'path' or a sequence.")
        layout = parameters.layout
        slopes = layout.spread(np.arange(layout.p) >= layout.intercept, False)
        table = fit.path_table().sort_index().loc[:, slopes[parameters.coefficients]]
        sizes = table.abs().replace(np.inf, 0).mean().reset_index(drop=True)
        order = sizes[sizes > 0].sort_values(ascending=False).index
        ax = axes(ax)
        if len(order) > _NAMED:
            ax.plot(table.index, table.iloc[:, order[_NAMED:_DRAWN]], color="0.75", linewidth=0.7)
        named = [(ax.plot(table.iloc[:, j])[0], table.columns[j]) for j in order[:_NAMED]]
        ax.axvline(fit.alpha, color="0.3", linestyle="--", linewidth=0.8)
        ax.set_xscale("log")
        footnote(ax, f"the largest {_DRAWN} of {len(order):,}" * (len(order) > _DRAWN))
        return titled(ax, "alpha", "Coefficient", named)

    def cv(self, *, ax: Axes | None = None) -> Axes:
        """The held-out measure against alpha, with one standard error on either side.

        >>> import cumulant as cm
        >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 7]}
        >>> ax = cm.glm("y ~ x", data, penalty=cm.Lasso("cv", folds=3)).plot.cv()
        """
        if (cv := self._fit.cv) is None:
            raise ValueError("This fit was not cross-validated. Give its penalty alpha='cv'.")
        ax, table = axes(ax), cv.table.dropna()
        ax.errorbar(table.index, table.iloc[:, 0], table["se"], fmt=".", ecolor="0.7")
        lines = [
            (ax.axvline(alpha, color="0.3", linestyle=style), f"{name}: {alpha:.3g}")
            for name, alpha, style in [("best", cv.best, "--"), ("one SE", cv.one_se, ":")]
        ]
        ax.set_xscale("log")
        return titled(ax, "alpha", f"Mean held-out {table.columns[0]}", lines)

    def _for_report(self) -> dict[str, Callable[..., Axes]]:
        plots = {"The path": self.path} if len(self._fit.alphas) > 1 else {}
        return {**plots, **({} if self._fit.cv is None else {"Cross-validation": self.cv})}
