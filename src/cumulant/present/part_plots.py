"""The plots that check counts and times: the rootogram, and survival against Kaplan and Meier's."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.engine.rows import Block
from cumulant.families.parts.composite import Composite
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.numbering import Numbering
from cumulant.inference.diagnostics.counts import frequencies
from cumulant.inference.diagnostics.residuals import denominators
from cumulant.inference.effects import observed
from cumulant.inference.survival import require_continuous
from cumulant.present.axis_names import response_name
from cumulant.present.canvas import axes
from cumulant.present.marks import GUIDE, footnote, thinned, titled
from cumulant.support.errors import counted
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_POINTS, _MOST_GROUPS = 100, 10


def rootogram(fit: Fitted, ax: Axes | None) -> Axes:
    """Tukey's hanging one, as Kleiber and Zeileis (2016) use it for regression."""
    from matplotlib.ticker import MaxNLocator

    tabulated = frequencies(fit)
    actual, expected = np.sqrt(tabulated)
    counts, ax = np.arange(len(actual)), axes(ax)
    bars = ax.bar(counts, actual, bottom=expected - actual, color="0.8", width=0.85)
    (line,) = ax.plot(counts, expected, "o-", color="C1", markersize=4)
    ax.axhline(0, **GUIDE)
    ax.use_sticky_edges = False
    ax.margins(y=0.05)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    if beyond := round(_total_frequency(fit) - tabulated[0].sum()):
        footnote(ax, f"{counted(beyond, 'row')} above {counts[-1]}, not shown")
    legend = [(bars, "Actual, hung from the expected"), (line, "Expected")]
    return titled(ax, fit.model.response_name, "Square root of the frequency", legend)


def _total_frequency(fit: Fitted) -> float:
    """How many observations there are, counted as `frequencies` counts them."""
    measures = fit.rows()
    is_weighted = measures.scatter.is_weighted

    def total(block: Block) -> float:
        return float(block.weigh(1 / denominators(block, is_weighted)).sum())

    return measures.objective.rows.sum(total)


def kaplan_meier(times: Array, events: Array, weights: Array) -> tuple[Array, Array]:
    """Each distinct time, and the share that survives beyond it."""
    distinct, which = np.unique(times, return_inverse=True)
    at_risk = np.bincount(which, weights)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(which, weights * events) / at_risk)


def survival(fit: Fitted, by: str | None, ax: Axes | None) -> Axes:
    require_continuous(family := fit.family, "plot.survival")
    assert isinstance(family, Composite)
    measures, predictor = fit.rows(), fit.predictor
    rows, training = measures.objective.rows, measures.training
    y = np.concatenate(rows.gather(lambda b: np.vstack([b.y, b.weigh(1 / b.y[-1])])), axis=1)
    times, events, weights = y[0], ~family.is_censored(y), y[-1]
    if (y[1, ~events] < np.inf).any():
        raise ValueError(
            "Kaplan and Meier's estimate is for rows that are censored on the right alone. Use "
            "plot.quantiles() to check this fit."
        )
    codes, labels = np.zeros(len(times), dtype=int), ["Model"]
    if by is not None:
        values = observed.column(fit.model, training, by)
        codes, labels = observed.groups(values, observed.frequencies(training), 4)
        if len(np.unique(codes)) > _MOST_GROUPS:
            raise ValueError(f"{by!r} has more than {_MOST_GROUPS} levels. Merge some.")
    low = times.min() if family.means[0] < 0 else 0.0
    grid, where = np.linspace(low, times.max(), _POINTS), Numbering(training)

    def totals(block: Block) -> Array:
        sizes, own = block.y[-1], codes[where(block)]
        distribution = predictor.at(block).distribution(predictor.eta(block), sizes, 1.0)
        shares = (block.weigh(distribution.sf(time) / sizes) for time in grid)
        return np.transpose([np.bincount(own, share, len(labels)) for share in shares])

    with computing():
        curves = rows.sum(totals)
    ax, legend = axes(ax), list[tuple[Any, object]]()
    for j, code in enumerate(np.unique(codes)):
        own = codes == code
        ends, shares = kaplan_meier(times[own], events[own], weights[own])
        shown = thinned(len(ends))
        steps = np.append(low, ends[shown]), np.append(1, shares[shown])
        ax.step(*steps, where="post", color=f"C{j}", linewidth=0.9, alpha=0.8)
        (line,) = ax.plot(grid, curves[code] / weights[own].sum(), color=f"C{j}", linewidth=1.8)
        legend.append((line, f"{by} = {labels[code]}"))
    ax.set_ylim(0, 1.02)
    footnote(ax, "steps: Kaplan-Meier", "curves: the model, averaged over the same rows")
    return titled(ax, response_name(fit), "Share surviving", legend if by else [])
