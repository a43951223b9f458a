"""The table of families, by which they are named, saved and restored."""

from __future__ import annotations

import inspect
from collections.abc import Callable

from cumulant.families import power
from cumulant.families.base import Family
from cumulant.families.binomial import Binomial, QuasiBinomial
from cumulant.families.conditional import ConditionalBinomial
from cumulant.families.custom import ExponentialFamily
from cumulant.families.gaussian import Gaussian, MultivariateGaussian
from cumulant.families.links import LINKS, Link, Power
from cumulant.families.multinomial import multinomial
from cumulant.families.negative_binomial import NegativeBinomial
from cumulant.families.ordinal import Ordinal
from cumulant.families.parts.composite import Composite, Wrappers
from cumulant.families.parts.laws import BetaBinomial, TweediePower
from cumulant.families.parts.location_scale import Lifetime
from cumulant.families.power import Tweedie
from cumulant.families.simplex import Beta, Dirichlet
from cumulant.families.wishart import Wishart
from cumulant.support.errors import unknown
from cumulant.support.types import Json


def tweedie(power: float | None = None) -> Family:
    """Without a power, it is estimated."""
    return Composite(TweediePower()) if power is None else Tweedie(power)


FAMILIES: dict[str, Callable[..., Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "bernoulli": Binomial,
    "quasibinomial": QuasiBinomial,
    "poisson": power.Poisson,
    "quasipoisson": power.QuasiPoisson,
    "exponential": power.Exponential,
    "gamma": power.Gamma,
    "inverse_gaussian": power.InverseGaussian,
    "negative_binomial": NegativeBinomial,
    "tweedie": tweedie,
    "beta_binomial": lambda: Composite(BetaBinomial()),
    "weibull": lambda: Composite(Lifetime("weibull")),
    "lognormal": lambda: Composite(Lifetime("lognormal")),
    "loglogistic": lambda: Composite(Lifetime("loglogistic")),
    "multinomial": multinomial,
    "ordinal": Ordinal,
    "beta": Beta,
    "dirichlet": Dirichlet,
    "multivariate_gaussian": MultivariateGaussian,
    "wishart": Wishart,
    "custom": ExponentialFamily,
}


def resolve(family: str | Family, link: str | Link | None = None) -> Family:
    """The family that the user's `family` and `link` arguments mean."""
    if not isinstance(link, str | Link | None):
        raise ValueError(unknown("link", link, [*LINKS, "canonical"]))
    if isinstance(family, Family):
        return family.with_link(link)
    if not isinstance(family, str) or family not in FAMILIES:
        raise ValueError(unknown("family", family, FAMILIES))
    make = FAMILIES[family]
    try:
        made = make()
    except TypeError:
        needed = next(iter(inspect.signature(make).parameters))
        raise ValueError(
            f"The {family} family needs its {needed}: give cm.{make.__name__}({needed}=...)."
        ) from None
    return made.with_link(link)


def to_json(family: Family) -> Json:
    return {
        "name": family.name,
        "settings": family.settings(),
        "link": family.link.setting if family.link else None,
        "labels": list(family.labels),
        **({"wrappers": family.wrappers._asdict()} if isinstance(family, Composite) else {}),
    }


def from_json(saved: Json) -> Family:
    link = saved["link"]
    makers = FAMILIES | {ConditionalBinomial.name: ConditionalBinomial}
    family = makers[saved["name"]](**saved["settings"])
    family = family.with_link(Power(link) if isinstance(link, float) else link)
    if "wrappers" in saved:
        wrappers = Wrappers(**saved["wrappers"])
        if wrappers.zero not in (None, "zero_inflation", "hurdle"):
            raise ValueError("its zero part is of no known kind")
        family = Composite.of(family, wrappers)
    if family.response in ("binary", "number") and len(saved["labels"]) not in (0, 2):
        raise ValueError("a binary response has two classes")
    return family.for_response(saved["labels"])


def quasi_twin(family: Family) -> str | None:
    """The name of the family with the same variance function and a dispersion to estimate."""
    return name if (name := f"quasi{family.name}") in FAMILIES else None
