"""A fit's methods for testing terms and choosing among models."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cumulant.results.methods.base import HasState

if TYPE_CHECKING:
    import pandas as pd


def test(self: HasState, *hypotheses: str) -> pd.Series:
    """A joint Wald test of linear equations in the coefficients, or that terms have no effect.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("abc"), "y": [10, 20, 40]}, "poisson")
    >>> fit.test("g[T.b] = g[T.c]")[["df", "pvalue"]].round(4).tolist()
    [1.0, 0.0114]
    """
    from cumulant.inference.tests.hypotheses import wald_test

    return wald_test(self._state, hypotheses)


def drop1(self: HasState) -> pd.DataFrame:
    """A likelihood-ratio test (or F test) of each term that no other term contains.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.drop1()["pvalue"].round(4).to_dict()
    {'x': 0.0408}
    """
    from cumulant.inference.tests.ratios import drop1

    return drop1(self._state)


def add1(
    self: HasState, terms: str | Sequence[str] | None = None, *, test: str | None = None
) -> pd.DataFrame:
    """A test of adding each of these terms: by default, every interaction of two of its own.

    `test` is "lr", the likelihood ratio, or "score", which needs no refit and is the default
    beyond 100,000 rows. A fit with robust errors has Wald's tests.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ 1", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.add1(["x"])["pvalue"].round(4).to_dict()
    {'x': 0.0408}
    """
    from cumulant.inference.search.additions import add1

    return add1(self._state, terms, test)


def cross_validate(
    self: HasState, folds: Any = 5, groups: Any = None, seed: int = 0, *, unseen: str | None = None
) -> pd.DataFrame:
    """The measures of `score` for each fold, by a fit to the others.

    `folds` is their number, or names a column. The rows of each of `groups` stay together. A
    level that one fold alone has is `unscored`, unless there is a rule for `unseen` ones.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ 1", {"half": [1, 1, 2, 2], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.cross_validate("half")["mae"].round(4).to_dict()
    {1: 4.0, 2: 4.0}
    """
    from cumulant.inference.search.folds import cross_validate

    return cross_validate(self._state, folds, groups, seed, unseen)
