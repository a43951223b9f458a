"""A fit's methods for new rows."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cumulant.inference import prediction
from cumulant.results.methods.base import HasState
from cumulant.support.threads import computing

if TYPE_CHECKING:
    import pandas as pd


def predict(
    self: HasState,
    data: Any,
    kind: str = "mean",
    *,
    offset: Any = None,
    exposure: Any = None,
    unseen: str = "raise",
    random: str = "fitted",
    part: str | None = None,
) -> Any:
    """Each row's "mean", "link" (its linear predictor), "class" or "terms" (each term's share
    of the predictor); NaN if an input is missing.

    `offset` and `exposure` replace the fit's own: each is a column's name, a number or an
    array. A level that the fit never saw is a DataError, unless `unseen` makes it "nan", the
    "reference" level, or the "average" of the levels by their weight in the fit. `random` takes
    each level's "fitted" effects, sets them to "zero", or gives the mean's "average" over them.
    In a model of several parts, `part` gives one: "zero", the family's own "mean", or its
    "dispersion", "theta", "precision" or "scale".

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.predict({"x": [0, 1, None]}).round(4).tolist()
    [2.0, 6.0, nan]
    """
    if kind == "terms" and part is None:
        from cumulant.inference.shares import term_shares

        return term_shares(self._state, data, unseen, random, offset=offset, exposure=exposure)
    return prediction.predict(
        self._state, data, kind, unseen, random, part, offset=offset, exposure=exposure
    )


def design(self: HasState, data: Any = None) -> pd.DataFrame:
    """The model matrix, of these rows or of the fit's own: a column for each coefficient.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.design({"g": ["b"]}).to_dict("list")
    {'Intercept': [1.0], 'g[T.b]': [1.0]}
    """
    from cumulant.inference.shares import design

    with computing():
        return design(self._state, data)


def to_sql(self: HasState, dialect: str = "duckdb", *, unseen: str = "nan") -> str:
    """One SQL expression for `predict`'s mean, and NULL where there is none.

    `dialect` is "duckdb", "postgres", "sqlite" or another of SQLGlot's. `unseen` is as in
    `predict`.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> "WHEN 'b' THEN 1.0986" in fit.to_sql()
    True
    """
    from cumulant.export.sql.models import to_sql

    with computing():
        return to_sql([self._state], dialect, unseen)


def predict_interval(
    self: HasState,
    data: Any,
    kind: str = "mean",
    level: float = 0.95,
    *,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    weights: Any = None,
    unseen: str = "raise",
    random: str = "fitted",
) -> Any:
    """Each row's `mean`, with `lower` and `upper` limits for that "mean" or an "observation".

    The keywords replace the fit's columns, as in `predict`. A binomial observation is of one
    trial, unless the fit or this call has `trials`.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.predict_interval({"x": [1]}).round(2).iloc[0].tolist()
    [6.0, 3.41, 10.57]
    """
    from cumulant.inference.intervals import predict_interval

    given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
    return predict_interval(self._state, data, kind, level, unseen, random, **given)


def simulate(
    self: HasState,
    data: Any,
    seed: int = 0,
    *,
    offset: Any = None,
    exposure: Any = None,
    trials: Any = None,
    weights: Any = None,
    random: str | None = None,
    unseen: str = "raise",
) -> Any:
    """A response drawn for each row, at the estimate. Keywords replace the fit's columns.

    A binomial draw is of one trial, unless the fit or this call has `trials`. A rate or a
    proportion that was fitted with `weights` is drawn over that weight. Each level draws
    "new" `random` effects, unless they are to be the "fitted" ones, or "zero".

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> draws = fit.simulate({"x": [1] * 10_000}, seed=1)
    >>> round(draws.mean())
    6
    """
    from cumulant.inference.simulation import simulate

    given = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
    return simulate(self._state, data, seed, given, random, unseen)
