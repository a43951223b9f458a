"""The result of fitting a model with a penalty."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from cumulant.fitting.penalised.measures import PenalisedMeasures
from cumulant.fitting.penalised.validation import CrossValidation
from cumulant.present import summary
from cumulant.present.page import Page, number
from cumulant.results.fit import Fit
from cumulant.support.json_numbers import decode, encode
from cumulant.support.memory import require
from cumulant.support.types import Array, Json

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.present.penalised_plots import PenalisedPlots

_WHY_NO_TESTS = (
    "A penalty biases the estimates towards zero, and a lasso chooses its terms from the same "
    "rows, so standard errors and p-values would mislead."
)


@dataclass(frozen=True)
class Path:
    """The fits along a sequence of alphas.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Ridge([3, 1])).path.coef.round(6)
           Intercept    x
    alpha
    3.0          2.0  0.5
    1.0          2.0  1.0
    """

    _fit: PenalisedFit

    @property
    def alphas(self) -> Array:
        """The alphas, in the order in which they were given."""
        return self._fit._alphas.copy()

    @property
    def coef(self) -> pd.DataFrame:
        """A row of coefficients for each alpha."""
        import pandas as pd

        fit, names = self._fit, self._fit._parameters
        rows = [names.values(replace(fit._estimate, parameters=row)) for row in fit._estimates]
        index = pd.Index(self.alphas, name="alpha")
        return pd.DataFrame(np.array(rows)[:, names.coefficients], index, names.names)

    def __repr__(self) -> str:
        alphas = self.alphas
        return f"<path: {len(alphas)} alphas, from {alphas[0]:.4g} to {alphas[-1]:.4g}>"


@dataclass(frozen=True, eq=False, repr=False)
class PenalisedFit(Fit):
    """A fit at the penalty `alpha`. It has no standard errors or tests.

    >>> import cumulant as cm
    >>> fit = cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Lasso([3, 1.5, 1]))
    >>> fit.alpha, fit.path.coef["x"].round(6).tolist()
    (1.0, [0.0, 0.5, 1.0])
    """

    _kind: ClassVar[str] = "penalised"
    _has_errors: ClassVar[bool] = False

    alpha: float
    l1_ratio: float
    _standardized: bool
    _alphas: Array
    _estimates: Array  # the parameters at each alpha
    _cv: CrossValidation | None
    _saved_df: tuple[float, bool] | None

    @property
    def path(self) -> Path:
        """The `alphas` that were fitted, and `coef`, with a row for each."""
        return Path(self)

    @property
    def cv(self) -> CrossValidation:
        """The `best` alpha, the `one_se` alpha, and the `table` of held-out deviances."""
        if self._cv is None:
            raise AttributeError("This fit was not cross-validated. Give its penalty alpha='cv'.")
        return self._cv

    @property
    def effective_df(self) -> float:
        """The number of parameters that the fit is worth. For a lasso, the number that it keeps."""
        return self._effective_df[0]

    @property
    def df_resid(self) -> float:  # type: ignore[override]
        """The rows, less the effective degrees of freedom."""
        responses = self._family.n_predictors if self._family.estimates_dispersion else 1
        return self.nobs - self.effective_df / responses

    @property
    def pvalues(self) -> NoReturn:
        """Refused, with the reason."""
        self._require_likelihood("p-values")

    def confint(self, *options: Any, **keywords: Any) -> NoReturn:
        """Refused, with the reason.

        >>> import cumulant as cm
        >>> cm.glm("y ~ x", {"x": [-1, 1], "y": [0, 4]}, penalty=cm.Ridge(1)).confint()
        Traceback (most recent call last):
        ValueError: A penalised fit has no intervals. ...
        """
        self._require_likelihood("intervals")

    @property
    def plot(self) -> PenalisedPlots:
        """The plots of any fit, and `path` and `cv`."""
        from cumulant.present.penalised_plots import PenalisedPlots

        return PenalisedPlots(self)

    # For the package's own use

    def _require_likelihood(self, what: str) -> NoReturn:
        raise ValueError(
            f"A penalised fit has no {what}. {_WHY_NO_TESTS} For shrinkage with "
            "intervals, give a `prior` instead."
        )

    @property
    def _errors(self) -> NoReturn:
        self._require_likelihood("standard errors, tests or intervals")

    @property
    def _covariance(self) -> NoReturn:
        self._require_likelihood("covariance")

    @property
    def _effective_df(self) -> tuple[float, bool]:
        if self._saved_df:
            return self._saved_df
        assert isinstance(self._measures, PenalisedMeasures)
        return self._measures.effective_df

    @property
    def _n_parameters(self) -> float:
        k = self._family.n_predictors
        return self.effective_df + self._estimates_dispersion * k * (k + 1) // 2

    def _columns(self, level: float) -> dict[str, Array]:
        if level != 0.95:
            self._require_likelihood("intervals")
        return {"estimate": self._values[self._parameters.coefficients]}

    def _page(self, level: float = 0.95, exponentiate: bool = False) -> Page:
        names, values = self._parameters.names, self._values[self._parameters.coefficients]
        kept = np.flatnonzero(values)
        header = summary.ratio_name(self) if exponentiate else "estimate"
        shown = {header: self._shown(level, exponentiate)["estimate"][kept]}
        grids = [summary.grid([names[j] for j in kept], shown)]
        mixed = f"elastic net, l1_ratio {self.l1_ratio:g}"
        kind = {0.0: "ridge", 1.0: "lasso"}.get(self.l1_ratio, mixed)
        scale = "standardised columns" if self._standardized else "the columns as they are"
        df, exact = self._effective_df
        facts = [
            ("Penalty", f"{kind}; alpha {number(self.alpha)}; on {scale}"),
            ("Chosen", self._choice()),
            ("Kept", f"{len(kept):,} of {len(values):,} coefficients are not zero"),
            ("Effective df", f"{df:,.6g}" if exact else f"about {df:,.0f}"),
            *summary.goodness(self),
        ]
        grids += summary.auxiliary_grids(self, None)
        return summary.page(self, grids, facts, [_WHY_NO_TESTS])

    def _choice(self) -> str:
        if (cv := self._cv) is None:
            return ""
        found = f"by cross-validation: one-SE alpha {number(cv.one_se)}, best {number(cv.best)}"
        if cv.best == self._alphas.min():
            return f"{found}, which is the least tried, so a smaller one may be better"
        return found

    def _own_json(self) -> Json:
        places = np.flatnonzero(self._estimates)
        return {
            "alpha": self.alpha,
            "l1_ratio": self.l1_ratio,
            "standardized": self._standardized,
            "effective_df": self._effective_df,
            "alphas": encode(self._alphas),
            "path_places": places.tolist(),
            "path_values": encode(self._estimates.ravel()[places]),
            "cv": self._cv and encode([self._cv._means, self._cv._errors]),
        }

    @classmethod
    def _own_fields(cls, saved: Json, size: int) -> Mapping[str, Any]:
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
            "_standardized": bool(saved["standardized"]),
            "_alphas": alphas,
            "_estimates": estimates,
            "_cv": saved["cv"] and CrossValidation(alphas, *decode(saved["cv"], 2, len(alphas))),
            "_saved_df": (float(df), bool(exact)),
        }
