"""The mathematics of a family, as text that `explain` works through."""

from typing import NamedTuple

MOST_COMPONENTS = 10


class Recipe(NamedTuple):
    """A density exp(log_base + (eta . statistic - log_partition) / phi), as expressions.

    Components are numbered from 1 (`y1`, `eta1`, `mu1`, `z1`) where there are several.
    """

    statistic: tuple[str, ...]
    log_partition: str
    log_base: str | None  # None where there is no density, or no closed form
    link: tuple[str, ...] = ()  # eta from the statistic's mean mu, where that has a closed form
    natural: tuple[str, ...] = ()  # eta from the linear predictor z, where they differ
    note: str = ""
