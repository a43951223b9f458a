"""Binary responses, given how many of each matched set are cases."""

from __future__ import annotations

from typing import Any, NoReturn

import numpy as np

from cumulant.families.base import Curvature, Family
from cumulant.families.links import LINKS
from cumulant.support.types import Array


class ConditionalBinomial(Family):
    """`y` has a row for the share of cases, and one for the set. No row has a loss or a mean of its
    own, so whatever asks for one is refused here."""

    name = "conditional_binomial"
    link = LINKS["logit"]
    response = "binary"
    is_canonical = has_deviance = True

    def supports(self, y: Array) -> Array:
        return (y >= 0) & (y <= 1)

    def statistic(self, y: Array) -> Array:
        return y[:1]

    def start(self, means: Array) -> Array:
        return np.zeros(1)

    def derivatives(self, y: Array, eta: Array, curvature: Curvature = None) -> NoReturn:
        self.refuse()

    def deviance(self, y: Array, eta: Array) -> NoReturn:
        self.refuse()

    def mean(self, eta: Array) -> NoReturn:
        self.refuse()

    def distribution(self, eta: Array, size: Array, dispersion: Any) -> NoReturn:
        self.refuse()

    def recipe(self) -> NoReturn:
        self.refuse()

    @staticmethod
    def refuse() -> NoReturn:
        raise ValueError(
            "A model with strata() compares rows within their sets, and estimates no set's own "
            "risk. So it has odds ratios, but no means, residuals or sandwich. Use table(), "
            "contrasts(scale='link'), drop1() or predict(kind='link')."
        )
