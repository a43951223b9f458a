"""A fit's methods for measuring how well it predicts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cumulant.results.methods.base import HasState

if TYPE_CHECKING:
    import pandas as pd


def score(
    self: HasState, data: Any = None, *, where: str | None = None, unseen: str = "nan"
) -> pd.Series:
    """How well the model predicts these rows, or its own, by measures that suit its family.

    `where` chooses some of the rows. Those without a prediction are counted as `unscored`;
    `unseen` is as in `predict`. For a fit to arrays, `data` is (X, y), or (X, y, {"exposure":
    ...}).

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> float(fit.score({"x": [0, 1], "y": [3, 9]})["actual_over_expected"].round(4))
    1.5
    """
    from cumulant.inference.validation.scores import scored

    return scored(self._state, data, where, unseen).measures()


def lift(
    self: HasState,
    data: Any = None,
    bins: int = 10,
    *,
    where: str | None = None,
    unseen: str = "nan",
    level: float = 0.95,
) -> pd.DataFrame:
    """As `actual_expected`, in groups of equal exposure from the lowest prediction to the
    highest.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.lift()["lift"].tolist()
    [0.5, 1.5]
    """
    from cumulant.inference.validation import scores, tables

    return tables.lift(scores.scored(self._state, data, where, unseen), bins, level)


def actual_expected(
    self: HasState,
    by: str,
    data: Any = None,
    *,
    bins: int = 10,
    where: str | None = None,
    unseen: str = "nan",
    level: float = 0.95,
) -> pd.DataFrame:
    """By level, or by band, of any column: the `exposure`, the `actual` and `expected` totals
    and their rates, and their `ratio` with its limits.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ 1", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.actual_expected("g")["ratio"].round(4).to_dict()
    {'a': 0.5, 'b': 1.5}
    """
    from cumulant.inference.validation import scores, tables

    return tables.actual_expected(scores.scored(self._state, data, where, unseen), by, bins, level)


def lorenz(
    self: HasState, data: Any = None, *, where: str | None = None, unseen: str = "nan"
) -> pd.DataFrame:
    """The running shares of `exposure`, `actual` and `expected`, from the lowest prediction up.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.lorenz()["actual"].tolist()
    [0.0, 0.25, 1.0]
    """
    from cumulant.inference.validation import scores, tables

    return tables.lorenz(scores.scored(self._state, data, where, unseen))


def roc(
    self: HasState,
    data: Any = None,
    *,
    at: Any = None,
    where: str | None = None,
    unseen: str = "nan",
) -> pd.DataFrame:
    """If rows at or above a threshold are flagged: the `false_positive_rate`, `recall`,
    `precision` and share `flagged`. The thresholds are those `at`, or else every prediction.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 1, 2, 3], "y": [0, 1, 0, 1]}, "binomial")
    >>> fit.roc(at=0.3).round(2).iloc[0].tolist()
    [0.5, 1.0, 0.67, 0.75]
    """
    from cumulant.inference.validation import scores, tables

    return tables.roc(scores.scored(self._state, data, where, unseen), at)
