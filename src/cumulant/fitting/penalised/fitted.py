"""A model fitted along a path of penalties."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from cumulant.fitting.fitted import Fitted
from cumulant.fitting.penalised import validation
from cumulant.fitting.penalised.measures import PenalisedMeasures
from cumulant.fitting.penalised.validation import CrossValidation
from cumulant.support.json_numbers import decode, encode
from cumulant.support.memory import require
from cumulant.support.types import Array, Json

WHY_NO_TESTS = (
    "A penalty biases the estimates towards zero, and a lasso chooses its terms from the same "
    "rows, so standard errors and p-values would mislead."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedPath(Fitted):
    """Its estimate is the one at `alpha`."""

    kind, has_errors = "penalised", False

    alpha: float
    l1_ratio: float
    standardized: bool
    alphas: Array
    estimates: Array  # the parameters at each alpha
    cv: CrossValidation | None
    n_unconverged: int = 0
    saved_df: tuple[float, bool] | None = None

    @property
    def df_resid(self) -> float:
        responses = self.family.n_predictors if self.family.estimates_dispersion else 1
        return self.nobs - self.effective_df[0] / responses

    def require_likelihood(self, what: str) -> NoReturn:
        raise ValueError(
            f"A penalised fit has no {what}. {WHY_NO_TESTS} For shrinkage with "
            "intervals, give a `prior` instead."
        )

    @property
    def errors(self) -> NoReturn:
        self.require_likelihood("standard errors, tests or intervals")

    @property
    def covariance(self) -> NoReturn:
        self.require_likelihood("covariance")

    @property
    def effective_df(self) -> tuple[float, bool]:
        if self.saved_df:
            return self.saved_df
        assert isinstance(self.measures, PenalisedMeasures)
        return self.measures.effective_df

    @property
    def n_parameters(self) -> float:
        k = self.family.n_predictors
        return self.effective_df[0] + self.estimates_dispersion * k * (k + 1) // 2

    def columns(self, level: float) -> dict[str, Array]:
        if level != 0.95:
            self.require_likelihood("intervals")
        return {"estimate": self.values[self.parameters.coefficients]}

    def path_table(self) -> Any:
        """A row of coefficients for each alpha."""
        import pandas as pd

        names, index = self.parameters, pd.Index(self.alphas.copy(), name="alpha")
        rows = [names.values(replace(self.estimate, parameters=row)) for row in self.estimates]
        return pd.DataFrame(np.array(rows)[:, names.coefficients], index, names.names)

    def own_json(self) -> Json:
        places = np.flatnonzero(self.estimates)
        return {
            "alpha": self.alpha,
            "l1_ratio": self.l1_ratio,
            "standardized": self.standardized,
            "effective_df": self.effective_df,
            "alphas": encode(self.alphas),
            "path_places": places.tolist(),
            "path_values": encode(self.estimates.ravel()[places]),
            "cv": self.cv and validation.to_json(self.cv),
        }

    @classmethod
    def own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
        alphas, places = decode(saved["alphas"], -1), np.array(saved["path_places"], dtype=int)
        require(len(alphas) * size, "Its path", "")
        estimates = np.zeros((len(alphas), size))
        estimates.ravel()[places] = decode(saved["path_values"], len(places))
        df, exact = saved["effective_df"]
        if not len(alphas) or not math.isfinite(df):
            raise ValueError("its path is empty")
        return {
            "alpha": float(saved["alpha"]),
            "l1_ratio": float(saved["l1_ratio"]),
            "standardized": bool(saved["standardized"]),
            "alphas": alphas,
            "estimates": estimates,
            "cv": saved["cv"] and CrossValidation(alphas, *decode(saved["cv"], 2, len(alphas))),
            "saved_df": (float(df), bool(exact)),
        }
