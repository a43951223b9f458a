"""The result of checking a normal approximation to a posterior."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from cumulant.fitting.bayes.fitted import FittedPosterior
from cumulant.inference.posterior.importance import MOST_K, check
from cumulant.present import summary
from cumulant.present.page import Page, number


@dataclass(frozen=True, repr=False)
class LaplaceCheck:
    """`table` has the approximation's `mode`, and the corrected `mean`, `lower` and `upper`.

    Its `shift` is the furthest that any of the three moved, in standard deviations. `trusted`
    and `verdict` give the conclusion. The corrections rest on `effective_draws`, and are reliable
    where `pareto_k` is at most 0.7. `log_evidence` is corrected too.

    >>> import cumulant as cm
    >>> check = cm.glm("y ~ 1", {"y": [40, 60]}, "poisson", prior="weak").check_laplace()
    >>> check.trusted, check.table["mean"].round(1).tolist()
    (True, [3.9])
    """

    trusted: bool
    verdict: str
    pareto_k: float
    effective_draws: float
    log_evidence: float
    table: pd.DataFrame
    _page: Page
    _fit: Any

    def _corrected(self) -> Any:
        if self._fit is None:
            raise ValueError(self.verdict)
        return self._fit

    def sample(self, n: int = 1000, seed: int = 0) -> Any:
        """As the fit's, but resampled from the weighted draws.

        >>> import cumulant as cm
        >>> check = cm.glm("y ~ 1", {"y": [4, 6]}, "poisson", prior="weak").check_laplace()
        >>> check.sample(50).shape
        (50, 1)
        """
        return self._corrected().sample(n, seed)

    def predict(self, data: Any, **options: Any) -> Any:
        """As the fit's, but averaged over the weighted draws.

        >>> import cumulant as cm
        >>> check = cm.glm("y ~ 1", {"y": [4, 6]}, "poisson", prior="weak").check_laplace()
        >>> check.predict({"y": [0]}).round().tolist()
        [5.0]
        """
        return self._corrected().predict(data, **options)

    def predict_interval(self, data: Any, kind: str = "mean", **options: Any) -> Any:
        """As the fit's, but from the quantiles of the weighted draws.

        >>> import cumulant as cm
        >>> check = cm.glm("y ~ 1", {"y": [4, 6]}, "poisson", prior="weak").check_laplace()
        >>> check.predict_interval({"y": [0]})["upper"].round().tolist()
        [9.0]
        """
        return self._corrected().predict_interval(data, kind, **options)

    def __repr__(self) -> str:
        return self._page.text()

    def _repr_html_(self) -> str:
        return self._page.html()


def laplace_check(
    fit: FittedPosterior, n: int, seed: int, level: float, as_fit: Callable[[FittedPosterior], Any]
) -> LaplaceCheck:
    result, headers = check(fit, n, seed, level), summary.limit_headers(level)
    named = {headers.get(key, key): np.asarray(v) for key, v in result.table.iloc[:, :-1].items()}
    facts = [
        ("Pareto k", f"{result.pareto_k:.2f} (the corrections are reliable up to {MOST_K})"),
        ("Draws", f"{n + n % 2:,}, worth {result.effective_draws:,.0f} from the posterior itself"),
    ]
    if math.isfinite(result.log_evidence):
        corrected, own = (number(each.log_evidence, 6) for each in (result, fit.posterior))
        facts.append(("Evidence", f"log {corrected}; the approximation gives {own}"))
    title = f"The Laplace approximation for {fit.model.description}"
    grid = summary.grid(fit.parameters.names, named)
    return LaplaceCheck(
        *result[:-1],
        Page(title, facts, [grid], [], [result.verdict]),
        result.corrected and as_fit(result.corrected),
    )
