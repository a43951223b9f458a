"""How a survey's rows were drawn."""

from __future__ import annotations

from dataclasses import dataclass

from cumulant.support.errors import unknown

_RULES = ("raise", "adjust", "certainty")


@dataclass(frozen=True)
class Survey:
    """A sampling design, by the names of its columns. Each may be left out.

    Args:
        weights: How many people of the population each row stands for.
        strata: The groups within which the sample was drawn.
        clusters: The units that were drawn first, numbered within strata. By default, the rows.
        lonely: For a stratum with one cluster, "adjust" measures that cluster against the whole
            sample, which errs on the wide side. "certainty" says that it was sure to be drawn.

    >>> import cumulant as cm
    >>> data = {"y": [1, 3, 5, 7], "w": [1, 1, 1, 5], "area": list("aabb")}
    >>> cm.glm("y ~ 1", data, survey=cm.Survey("w", "area")).coef.round(4).tolist()
    [5.5]
    """

    weights: str | None = None
    strata: str | None = None
    clusters: str | None = None
    lonely: str = "raise"

    def __post_init__(self) -> None:
        for option in ("weights", "strata", "clusters"):
            if not isinstance(getattr(self, option), str | None):
                raise TypeError(
                    f"A survey's `{option}` must name one column. Of several stages of clusters, "
                    "give the first."
                )
        if self.lonely not in _RULES:
            raise ValueError(unknown("setting of `lonely`", self.lonely, _RULES))
        if not self.columns:
            raise ValueError("A survey needs the column of its `weights`, `strata` or `clusters`.")

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.weights, self.strata, self.clusters) if name is not None]
