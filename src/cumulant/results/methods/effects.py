"""A fit's methods for the effects of variables on the mean."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from cumulant.results.methods.base import HasState

if TYPE_CHECKING:
    import pandas as pd


def margins(
    self: HasState,
    variables: str | Sequence[str] | None = None,
    *,
    level: float = 0.95,
    random: str = "fitted",
) -> pd.DataFrame:
    """Each variable's effect on the mean, through every term, averaged over the fit's rows.

    A number has a slope. A level has a difference from the reference, as has a comparison or a
    column of zeros and ones. `random` is as in `predict`.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.margins()["effect"].round(4).to_dict()
    {'g[T.b]': 4.0}
    """
    from cumulant.inference.effects.margins import margins

    return margins(self._state, variables, level, random)


def relativities(self: HasState, factor: str, *, level: float = 0.95) -> pd.DataFrame:
    """Each level of a factor as a multiple of the reference, with its interval and exposure.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.relativities("g")["relativity"].round(4).to_dict()
    {'a': 1.0, 'b': 3.0}
    """
    from cumulant.inference.effects.relativities import relativities

    return relativities(self._state, factor, level)


def effect(
    self: HasState,
    variable: str | Sequence[str],
    *,
    at: Any = None,
    given: Mapping[str, Any] | None = None,
    by: str | None = None,
    balanced: bool = False,
    data: Any = None,
    level: float = 0.95,
    random: str = "fitted",
) -> pd.DataFrame:
    """The mean, averaged over the fit's rows, if they all had each value of a variable or two.

    `at` lists the values: by default every level, or 50 across the range. `given` holds
    other variables at one value each. The average is within the rows of each level of `by`,
    over an even grid of the other factors if it is `balanced`, or over other `data`. `random`
    is as in `predict`.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.effect("x", at=[0, 2])["mean"].round(4).tolist()
    [2.0, 18.0]
    """
    from cumulant.inference.effects.means import Question, effect

    names = [variable] if isinstance(variable, str) else list(variable)
    return effect(self._state, Question(names, at, given, by, balanced, data), level, random)


def contrasts(
    self: HasState,
    variable: str,
    *,
    by: str | None = None,
    scale: str = "difference",
    pairs: bool = False,
    adjust: str | None = None,
    balanced: bool = False,
    exponentiate: bool = False,
    at: Any = None,
    given: Mapping[str, Any] | None = None,
    data: Any = None,
    level: float = 0.95,
    random: str = "fitted",
) -> pd.DataFrame:
    """The means of `effect` compared: each level with the reference, or else all `pairs`.

    `scale` is the "difference" or the "ratio" of the means, or "link" for the difference of
    the predictors, which `exponentiate` makes an odds or rate ratio. `adjust` is "tukey",
    "holm" or "bonferroni". With `by`, the column `interaction` is the p-value for a comparison
    being the same in every subgroup. `random` is as in `predict`.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ g", {"g": list("aabb"), "y": [1, 3, 5, 7]}, "poisson")
    >>> fit.contrasts("g", scale="ratio")["estimate"].round(4).to_dict()
    {'b / a': 3.0}
    """
    from cumulant.inference.effects.contrasts import Comparison, contrasts
    from cumulant.inference.effects.means import Question

    question = Question([variable], at, given, by, balanced, data)
    how = Comparison(scale, pairs, adjust, exponentiate, level, random)
    return contrasts([self._state], question, how)
