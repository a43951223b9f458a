"""The functions that take several fits."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cumulant.families.base import Family
from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.inference.posterior.comparison import bayes_factors
from cumulant.inference.tests.ratios import nested_tests
from cumulant.results.bayesian import BayesianFit
from cumulant.results.fit import Fit, state_of

if TYPE_CHECKING:
    import pandas as pd


def anova(*fits: Fit) -> pd.DataFrame:
    """Likelihood-ratio tests between nested fits to the same rows, from the smallest up.

    Each row tests a fit against the one above: by F where the dispersion is estimated, and
    otherwise by chi-square. Fits that are not nested, or not of the same rows, are refused.

    >>> import cumulant as cm
    >>> data = {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}
    >>> small, large = (cm.glm(formula, data, "poisson") for formula in ("y ~ 1", "y ~ x"))
    >>> cm.anova(small, large)["pvalue"].round(4).to_dict()
    {'y ~ 1': nan, 'y ~ x': 0.0408}
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise TypeError(
            "Give two or more fits, as in cm.anova(smaller, larger). For the terms of one fit, use "
            "fit.drop1()."
        )
    return nested_tests(list(map(state_of, fits)))


def compare(*fits: BayesianFit) -> pd.DataFrame:
    """A row for each fit: its log evidence, its Bayes factor against the best, and its probability.

    The probabilities take the models to be equally likely beforehand.

    >>> import cumulant as cm
    >>> data = {"x": [0, 0, 1, 1], "y": [1, 2, 7, 9]}
    >>> fits = [cm.glm(f, data, "poisson", prior="weak") for f in ("y ~ 1", "y ~ x")]
    >>> cm.compare(*fits)["probability"].round(2).to_dict()
    {'y ~ 1': 0.04, 'y ~ x': 0.96}
    """
    states = []
    for place, fit in enumerate(fits, 1):
        if not (isinstance(fit, Fit) and isinstance(state := state_of(fit), FittedPosterior)):
            raise TypeError(
                f"Argument {place} is not a fit with a prior, and so has no evidence. Give each "
                "model a `prior`, and pass them as in cm.compare(a, b)."
            )
        states.append(state)
    return bayes_factors(states)


def score(
    actual: Any, predicted: Any, family: str | Family, exposure: Any = None, weights: Any = None
) -> pd.Series:
    """The measures of a fit's `score`, for any predictions, such as a boosted model's.

    `predicted` has each row's mean, with its exposure in it, or a column of chances for each class.
    There is no `log_loss` where it would need a dispersion.

    >>> import cumulant as cm
    >>> float(cm.score([0, 1, 0, 1], [0.1, 0.4, 0.5, 0.9], "binomial")["auc"])
    0.75
    """
    from cumulant.inference.validation.scores import of_arrays

    given = {"exposure": exposure, "weights": weights}
    return of_arrays(
        actual, predicted, family, {k: v for k, v in given.items() if v is not None}
    ).measures()


def double_lift(
    a: Fit, b: Fit, data: Any = None, *, bins: int = 10, where: str | None = None
) -> pd.DataFrame:
    """The actual rate and both fits', in groups of equal exposure from where `a` predicts least
    beside `b` to where it predicts most. `a.plot.double_lift(b, data)` draws it.

    >>> import cumulant as cm
    >>> data = {"x": [0, 0, 1, 1], "y": [1, 3, 5, 7]}
    >>> a, b = (cm.glm(formula, data, "poisson") for formula in ("y ~ x", "y ~ 1"))
    >>> cm.double_lift(a, b, data)["ratio"].round(4).tolist()
    [0.5, 1.5]
    """
    from cumulant.inference.validation import scores, tables

    if not (isinstance(a, Fit) and isinstance(b, Fit)):
        raise TypeError("Give two fits, and then the data, as in cm.double_lift(a, b, data).")
    first, second = (scores.scored(state_of(fit), data, where) for fit in (a, b))
    return tables.double_lift(first, second, bins)
