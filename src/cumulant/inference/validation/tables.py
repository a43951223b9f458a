"""Actual against predicted: by the prediction, by a column, or at each threshold."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from cumulant.data.identity import positions
from cumulant.fitting import wald
from cumulant.fitting.scoring import binned
from cumulant.inference.effects import observed
from cumulant.inference.validation.scores import Scored
from cumulant.solvers.driver import require_count
from cumulant.support.errors import DataError
from cumulant.support.types import Array


def _by_outcome(scored: Scored, table: Callable[[int], pd.DataFrame]) -> pd.DataFrame:
    names = scored.uncensored().family.outcomes
    with np.errstate(all="ignore"):
        own = {name: table(j) for j, name in enumerate(names or [None])}
    whole = pd.concat(own, names=["outcome"]) if names else own[None]
    whole.attrs = {"unscored": scored.outcomes.unscored}
    return whole


def _compared(scored: Scored, totals: Array, index: pd.Index, level: float) -> pd.DataFrame:
    """The limits are of the ratio, and come from the rows' own noise. A total that cannot be
    negative is taken as a multiple of a Poisson count, or else as a gamma amount, of the same
    variance."""
    (exposure, actual, expected, variance), family = totals, scored.family
    critical, ratio = wald.critical_value(level, np.inf), actual / expected
    size, tails = expected**2 / variance, np.array([[1 - level], [1 + level]]) / 2
    if family.means[0] < 0:
        lower, upper = ratio + np.array([[-critical], [critical]]) / np.sqrt(size)
    elif family.is_continuous and (actual > 0).all():
        upper, lower = ratio * size / special.gammaincinv(size, tails)
    else:
        lower, upper = special.gammaincinv(ratio * size + [[0], [1]], tails) / size
        lower, upper = (
            np.where(ratio == 0, 0, lower),
            np.minimum(upper, family.means[1] * exposure / expected),
        )
    columns = {"exposure": exposure, "actual": actual, "expected": expected}
    columns |= {"actual_rate": actual / exposure, "expected_rate": expected / exposure}
    return pd.DataFrame(columns | {"ratio": ratio, "lower": lower, "upper": upper}, index)


def _numbered(count: int) -> pd.Index:
    return pd.RangeIndex(1, count + 1, name="bin")


def lift(scored: Scored, bins: int, level: float) -> pd.DataFrame:
    require_count("bins", bins, 1)

    def table(outcome: int) -> pd.DataFrame:
        totals = binned(scored.outcomes.ranked(outcome), bins)
        own = _compared(scored, totals, _numbered(totals.shape[1]), level)
        return own.assign(lift=own["actual_rate"] * totals[0].sum() / totals[1].sum())

    return _by_outcome(scored, table)


def actual_expected(scored: Scored, by: str, bins: int, level: float) -> pd.DataFrame:
    require_count("bins", bins, 1)
    values = observed.column(scored.model, scored.training, by)
    codes, labels = observed.groups(values, scored.outcomes.totals(0)[0], bins)

    def table(outcome: int) -> pd.DataFrame:
        totals = np.array([np.bincount(codes, own) for own in scored.outcomes.totals(outcome)])
        seen = np.flatnonzero(totals[0])
        return _compared(
            scored, totals[:, seen], pd.Index([labels[j] for j in seen], name=by), level
        )

    whole = _by_outcome(scored, table)
    whole.attrs["is_factor"] = bool(values.dtype == "category")
    return whole


def lorenz(scored: Scored) -> pd.DataFrame:
    if scored.family.means[0] < 0:
        raise ValueError(
            "A Lorenz curve shares out a total, so it needs a response that cannot be negative."
        )

    def table(outcome: int) -> pd.DataFrame:
        sums = np.pad(scored.outcomes.ranked(outcome)[:3].cumsum(axis=1), [(0, 0), (1, 0)])
        return pd.DataFrame((sums / sums[:, -1:]).T, columns=["exposure", "actual", "expected"])

    return _by_outcome(scored, table)


def roc(scored: Scored, at: Any) -> pd.DataFrame:
    if scored.family.response not in ("binary", "classes", "ordered") or scored.family.is_composite:
        raise ValueError(f"The {scored.family.name} family has no classes. Use `lift` or `lorenz`.")
    asked = None if at is None else np.atleast_1d(at)
    if asked is not None and (
        asked.dtype.kind not in "iuf" or not ((asked >= 0) & (asked <= 1)).all()
    ):
        raise ValueError(f"`at` lists thresholds between 0 and 1, not {at!r}.")
    plain = scored.outcomes.without_exposure()

    def table(outcome: int) -> pd.DataFrame:
        ranked, chances = plain.ranked(outcome), np.unique(plain.expected[outcome])
        thresholds = np.append(np.inf, chances[ranked[0] > 0][::-1]) if asked is None else asked
        above = np.pad(ranked[:2, ::-1].cumsum(axis=1)[:, ::-1], [(0, 0), (0, 1)])
        (flagged, true_positives), (total, cases) = (
            above[:, np.searchsorted(chances, thresholds)],
            above[:, 0],
        )
        columns = {
            "false_positive_rate": (flagged - true_positives) / (total - cases),
            "recall": true_positives / cases,
            "precision": true_positives / flagged,
            "flagged": flagged / total,
        }
        return pd.DataFrame(columns, pd.Index(thresholds, name="threshold"))

    return _by_outcome(scored, table)


def double_lift(a: Scored, b: Scored, bins: int) -> pd.DataFrame:
    """Over the rows that both can score, in order of a's prediction over b's."""
    require_count("bins", bins, 1)
    if any(own.uncensored().family.outcomes or own.family.means[0] < 0 for own in (a, b)):
        raise ValueError("A double lift is for one response that cannot be negative.")
    places = (positions(own.training.tables) for own in (a, b))
    _, left, right = np.intersect1d(next(places), next(places), return_indices=True)
    first, second = (
        np.array(a.outcomes.totals(0))[:, left],
        np.array(b.outcomes.totals(0))[:, right],
    )
    both = (first[0] > 0) & (second[0] > 0)
    first, second = first[:, both], second[:, both]
    if not both.any() or not np.allclose(first[1], second[1], rtol=1e-9, atol=0):
        raise DataError("The two models do not predict the same response in the same rows.")
    with np.errstate(all="ignore"):
        ratios = np.round(np.log(first[2] / second[2]), 10)
    ties = np.unique(ratios, return_inverse=True)[1]
    exposure, *sums = binned(
        np.array([np.bincount(ties, own) for own in (*first[:3], second[2])]), bins
    )
    columns = dict(zip(["actual_rate", "a_rate", "b_rate"], sums / exposure, strict=True))
    table = pd.DataFrame({"exposure": exposure, "ratio": sums[1] / sums[2], **columns})
    table.attrs = {
        "unscored": a.outcomes.unscored + int(np.count_nonzero(a.outcomes.weights) - both.sum())
    }
    return table.set_axis(_numbered(len(table)))
