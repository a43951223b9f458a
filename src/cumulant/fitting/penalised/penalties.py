"""The penalties that a user can ask for."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from cumulant.fitting.penalised.folds import Folds
from cumulant.support.errors import unknown

MOST_ALPHAS = 10_000
# The measures of cross-validation, with 1 for those that should be small.
SIGNS = dict.fromkeys(["deviance", "brier", "rmse", "mae"], 1) | dict.fromkeys(
    ["auc", "accuracy", "gini"], -1
)


@dataclass(frozen=True)
class ElasticNet:
    """Adds alpha * (l1_ratio * |b|_1 + (1 - l1_ratio) * |b|^2 / 2) to the mean loss.

    `alpha` is a number; a sequence, of which the fit is the last; "path", for a sequence chosen
    from the data; or "cv". `standardize` penalises each column as if its deviation were 1.
    `weights` multiplies the penalty of terms or columns, by name or as a value for each column but
    the intercept; zero leaves one unpenalised.

    For "cv" alone: `alphas` are the candidates, `folds` the number of folds or a column (with
    arrays, an array) that gives them, `groups` a column whose rows stay together, `seed` deals the
    folds, `measure` is one of `score`'s, such as "auc", and `rule` picks the "best" alpha or the
    largest within "one_se" of it. `l1_ratio` may then be a list to choose from.

    >>> import cumulant as cm
    >>> data = {"x": [1, 2, 3, 4], "z": [1, 0, 0, 1], "y": [1, 2, 3, 5]}
    >>> cm.glm("y ~ x + z", data, penalty=cm.ElasticNet(1, 0.5)).coef.round(3).to_dict()
    {'Intercept': 1.329, 'x': 0.569, 'z': 0.0}
    """

    alpha: float | Sequence[float] | str
    l1_ratio: Any
    _: KW_ONLY
    standardize: bool = True
    weights: Mapping[str, float] | Sequence[float] | None = None
    alphas: Sequence[float] | None = None
    folds: Any = 5
    groups: Any = None
    seed: int = 0
    measure: str = "deviance"
    rule: str = "best"

    def __post_init__(self) -> None:
        if not isinstance(self.alpha, str):
            object.__setattr__(self, "alpha", _strengths("alpha", self.alpha))
        elif self.alpha not in ("cv", "path"):
            raise ValueError(
                f"`alpha` must be a number, a sequence of them, 'path' or 'cv', not {self.alpha!r}."
            )
        is_list = np.ndim(self.l1_ratio) == 1 and len(self.l1_ratio) > 0 and self.alpha == "cv"
        shares = tuple(self.l1_ratio) if is_list else (self.l1_ratio,)
        if not all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in shares):
            raise ValueError(
                "`l1_ratio` must be a number from 0 to 1 or, with alpha='cv', a list of them, not "
                f"{self.l1_ratio!r}."
            )
        object.__setattr__(self, "l1_ratio", shares if is_list else shares[0])
        if self.measure not in tuple(SIGNS):
            raise ValueError(unknown("`measure`", self.measure, SIGNS))
        if self.standardize not in (True, False):
            raise ValueError(f"`standardize` must be True or False, not {self.standardize!r}.")
        if self.alphas is not None:
            object.__setattr__(self, "alphas", _strengths("alphas", np.atleast_1d(self.alphas)))
        Folds(self.folds, self.groups, self.seed)
        if self.rule not in ("best", "one_se"):
            raise ValueError(unknown("`rule`", self.rule, ["best", "one_se"]))
        for name in ("alphas", "folds", "groups", "seed", "measure", "rule"):
            value, default = getattr(self, name), getattr(ElasticNet, name)
            given = value is not None if default is None else np.ndim(value) or value != default
            if given and self.alpha != "cv":
                raise ValueError(f"`{name}` is for cross-validation. Give alpha='cv' with it.")


@dataclass(frozen=True)
class Ridge(ElasticNet):
    """Adds alpha * |b|^2 / 2 to the mean loss. The keywords are those of `ElasticNet`.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Ridge(1)).coef.round(6).to_dict()
    {'Intercept': 2.0, 'x': 1.0}
    """

    l1_ratio: float = field(default=0.0, init=False, repr=False)


@dataclass(frozen=True)
class Lasso(ElasticNet):
    """Adds alpha * |b|_1 to the mean loss. The keywords are those of `ElasticNet`.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Lasso(3)).coef.round(6).to_dict()
    {'Intercept': 2.0, 'x': 0.0}
    """

    l1_ratio: float = field(default=1.0, init=False, repr=False)


def _strengths(name: str, given: Any) -> float | tuple[float, ...]:
    values = np.asarray(given)
    numeric = values.dtype.kind in "iuf" and values.ndim <= 1 and 0 < values.size <= MOST_ALPHAS
    if not numeric or not ((values > 0) & (values < math.inf)).all():
        raise ValueError(
            f"`{name}` must be a number above zero, or from 1 to {MOST_ALPHAS:,} of them, not "
            f"{repr(given)[:60]}. For no penalty, leave out `penalty`."
        )
    return tuple(map(float, values)) if values.ndim else float(values)
