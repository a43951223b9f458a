"""The public names of this package."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from cumulant.fit import Fit

__all__ = ["anova"]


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
    from cumulant.inference import ratios

    return ratios.anova(fits)
