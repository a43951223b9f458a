"""A model fitted along a path of penalties."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.penalised import validation
from cumulant.fitting.penalised.measures import PenalisedMeasures
from cumulant.fitting.penalised.penalties import SIGNS
from cumulant.fitting.penalised.validation import CrossValidation
from cumulant.model.by_formula import FormulaModel
from cumulant.support.json_numbers import decode, encode
from cumulant.support.memory import require
from cumulant.support.types import Array, Json

WHY_NO_TESTS = (
    "A penalty biases the estimates towards zero, and a lasso chooses its terms from the same "
    "rows, so standard errors and p-values would mislead."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedPath(Fitted):
    """A penalised fit, with its whole path. Its `estimate` is the one at `alpha`."""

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

    @cached_property
    def pruned(self) -> Fitted:
        """Without the terms whose coefficients are all zero."""
        model, estimate, layout = self.model, self.estimate, self.estimate.layout
        if not isinstance(model, FormulaModel):
            return self
        is_live = self.in_data()[0].any(axis=(0, 1)) | (estimate.basis.probe != 0)
        dropped = {name for name, columns in model.terms.items() if not is_live[columns].any()}
        encoder, columns = model.encoder.keeping(
            [t for t in model.encoder.terms if t.name not in dropped]
        )
        if not (dropped and columns):
            return self
        keep = layout.spread(np.isin(np.arange(layout.p), columns), True)
        aliased, probe = estimate.basis.aliased[columns], estimate.basis.probe[columns]
        narrow = replace(
            estimate,
            layout=layout._replace(p=len(columns)),
            basis=replace(Basis.plain(len(columns)), aliased=aliased, probe=probe),
            **{
                name: None if (own := getattr(estimate, name)) is None else own[keep]  # type: ignore[arg-type]
                for name in ("parameters", "held", "direction", "undetermined")
            },
        )
        return replace(self, model=replace(model, encoder=encoder), estimate=narrow)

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
            **({"measure": self.cv._measure} if self.cv else {}),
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
        means, errors = decode(saved["cv"], 2, len(alphas)) if saved["cv"] else (alphas, alphas)
        if (measure := saved.get("measure", "deviance")) not in SIGNS:
            raise ValueError("its measure is of no known kind")
        return {
            "alpha": float(saved["alpha"]),
            "l1_ratio": float(saved["l1_ratio"]),
            "standardized": bool(saved["standardized"]),
            "alphas": alphas,
            "estimates": estimates,
            "cv": saved["cv"] and CrossValidation(alphas, means, errors, measure),
            "saved_df": (float(df), bool(exact)),
        }
