"""Cross-validation. A fold is left out by giving its rows no weight, so no row is copied."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from cumulant.engine.layout import Layout
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.fitting.penalised.folds import Folds, splits
from cumulant.fitting.penalised.penalties import SIGNS, ElasticNet
from cumulant.fitting.scoring import at_coefficients, exposures, measures, outcomes
from cumulant.fitting.stacks import MOST_NUMBERS
from cumulant.model.base import Problem
from cumulant.support.errors import DataError, unknown
from cumulant.support.json_numbers import encode
from cumulant.support.partitions import InMemory
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class CrossValidation:
    """The held-out rows' deviance, or other measure: its mean and standard error by alpha.

    >>> import cumulant as cm
    >>> data = {"x": [0, 1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4, 7]}
    >>> cm.glm("y ~ x", data, penalty=cm.Lasso("cv", alphas=[10, 0.1], folds=3)).cv.best
    0.1
    """

    _alphas: Array
    _means: Array
    _errors: Array
    _measure: str = "deviance"

    @property
    def _losses(self) -> Array:
        return SIGNS[self._measure] * self._means

    @property
    def table(self) -> pd.DataFrame:
        """The columns `deviance`, or the other measure, and `se`, by alpha."""
        import pandas as pd

        columns = {self._measure: self._means, "se": self._errors}
        return pd.DataFrame(columns, pd.Index(self._alphas, name="alpha"), copy=True)

    @property
    def best(self) -> float:
        """The alpha with the best measure."""
        return float(self._alphas[self._losses.argmin()])

    @property
    def one_se(self) -> float:
        """The largest alpha whose measure is within a standard error of the best."""
        best = (losses := self._losses).argmin()
        return float(self._alphas[losses <= losses[best] + self._errors[best]].max())

    def __repr__(self) -> str:
        return f"<cross-validation: best alpha {self.best:.4g}, one-SE alpha {self.one_se:.4g}>"


def cross_validate(
    problem: Problem,
    penalty: ElasticNet,
    alphas: Sequence[float],
    fits: Callable[[Rows], Array],
) -> CrossValidation:
    """`fits` takes a fold's training rows, and gives the parameters at each alpha."""
    held_out = _held_out if penalty.measure == "deviance" else partial(_measured, penalty.measure)
    folds = splits(problem, Folds(penalty.folds, penalty.groups, penalty.seed))
    totals = np.array([held_out(tested, problem.family, fits(kept)) for kept, tested in folds])
    shares, scores = totals[:, 0] / totals[:, 0].sum(), totals[:, 1:] / totals[:, :1]
    means = np.nan_to_num(shares @ scores, nan=np.inf, posinf=np.inf)
    if not np.isfinite(means).any():
        raise DataError(
            "At every alpha, the fit to the other folds finds some held-out row impossible. Look "
            "for a class, or a level of an unpenalised term, that one fold or group alone has."
        )
    errors = np.sqrt(shares @ (scores - means) ** 2 / (len(shares) - 1))
    return CrossValidation(
        np.array(alphas), SIGNS[penalty.measure] * means, errors, penalty.measure
    )


def _held_out(rows: Rows, family: Family, fits: Array) -> Array:
    """The rows' total weight, then their deviance under each fit."""
    models = list(map(Layout.of(family, rows.shape, True).split, fits))

    def totals(block: Block) -> Array:
        block = _with_weight(block)
        weights = block.weigh(np.ones(len(block)))
        if family.mean_link and not family.n_auxiliary and len(block) * len(fits) <= MOST_NUMBERS:
            y, eta = np.tile(block.y, len(fits)), block.predictor(fits).reshape(1, -1)
            all_at_once = _deviances(family, y, eta).reshape(len(fits), -1)
            return np.append(weights.sum(), all_at_once @ weights)
        sums = [
            _deviances(family.at(auxiliary), block.y, block.predictor(own)) @ weights
            for own, auxiliary in models
        ]
        return np.append(weights.sum(), sums)

    return rows.sum(totals)


def _deviances(family: Family, y: Array, eta: Array) -> Array:
    """Each row's deviance, or else twice its negative log-likelihood.

    The second is used where the deviance would depend on how binomial trials are grouped, or on a
    parameter such as theta that differs between the fits.
    """
    is_binomial = family.response == "binary" and not family.is_quasi
    if family.has_deviance and not family.n_auxiliary and not is_binomial:
        return family.deviance(y, eta)
    if is_binomial or family.estimates_dispersion or not family.has_density:
        return 2 * family.derivatives(y, eta).loss
    # The loss leaves out a term in y alone, which would change the spread between the folds.
    return -2 * family.log_density(y, eta, np.ones(eta.shape[1]), None, 1.0)


def _with_weight(block: Block) -> Block:
    """Without the rows of zero weight, which belong to the other folds."""
    return block.take(np.flatnonzero(block.weigh(np.ones(len(block)))))


def _measured(measure: str, rows: Rows, family: Family, fits: Array) -> Array:
    """As `_held_out`, for another measure. Its sign is set so that less is better."""
    layout, losses = Layout.of(family, rows.shape, True), []
    rows = Rows(InMemory(rows.gather(_with_weight)))
    exposure = exposures(rows, family)
    for coefficients, auxiliary in map(layout.split, fits):
        found = outcomes(
            rows, partial(at_coefficients, family.at(auxiliary), coefficients), None, exposure
        )
        if measure not in (scores := measures(found, family)):
            choices = [name for name in SIGNS if name in scores]
            raise ValueError(
                f"For the {family.name} family: {unknown('measure', measure, choices)}"
            )
        if np.isnan(scores[measure]):
            raise DataError(
                f"A fold has no {measure}, as its responses are all alike. Use fewer folds."
            )
        losses.append(SIGNS[measure] * scores[measure])
    return np.asarray(np.multiply([1, *losses], found.weights.sum()))


def to_json(cv: CrossValidation) -> Any:
    return encode([cv._means, cv._errors])
