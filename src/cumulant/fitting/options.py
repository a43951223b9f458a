"""The options of a fit, checked together before any data is read."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from cumulant.families import registry as families
from cumulant.families.base import Family
from cumulant.families.links import Link
from cumulant.fitting.bayes.method import Bayesian
from cumulant.fitting.firth import Firth
from cumulant.fitting.fitted import Method
from cumulant.fitting.likelihood import MaximumLikelihood
from cumulant.fitting.penalised.method import Penalised
from cumulant.solvers import registry as solvers
from cumulant.solvers.driver import Solver
from cumulant.support.errors import unknown


@dataclass(frozen=True)
class Options:
    family: Family
    method: Method
    missing: str


def check(
    family: str | Family,
    link: str | Link | None,
    roles: Collection[str],
    dispersion: float | None,
    penalty: Any,
    prior: Any,
    firth: bool,
    solver: str | Solver,
    missing: str,
) -> Options:
    family = families.resolve(family, link)
    if missing not in ("drop", "raise"):
        raise ValueError(unknown("setting of `missing`", missing, ["drop", "raise"]))
    if "trials" in roles and family.response != "binary":
        raise ValueError(
            f"`trials` is for the binomial families, not {family.name}. Did you mean `exposure`?"
        )
    if not family.takes_offset and ("offset" in roles or "exposure" in roles):
        raise ValueError(f"The {family.name} family takes no offset or exposure.")
    if "exposure" in roles and family.link_name not in ("log", "cloglog"):
        raise ValueError(
            f"`exposure` multiplies a rate, so it needs the log or cloglog link, not "
            f"{family.link_name}. Change the link, or give `offset`."
        )
    if dispersion is not None:
        if not family.estimates_dispersion or family.predictors:
            hint = f" Use {twin}." if (twin := families.quasi_twin(family)) else ""
            raise ValueError(f"The {family.name} family has no dispersion to fix.{hint}")
        if not isinstance(dispersion, numbers.Real) or not 0 < dispersion < math.inf:
            raise ValueError(f"`dispersion` must be a number above zero, not {dispersion!r}.")
        dispersion = float(dispersion)
    if firth not in (True, False):
        raise ValueError(f"`firth` must be True or False, not {firth!r}.")
    shrinking = {"penalty": penalty, "prior": prior, "firth": firth or None}
    chosen = [name for name, value in shrinking.items() if value is not None]
    if len(chosen) > 1:
        raise ValueError(f"`{chosen[0]}` and `{chosen[1]}` both shrink the estimates. Choose one.")
    common = solvers.resolve(solver), dispersion
    if penalty is not None:
        return Options(family, Penalised(*common, penalty), missing)
    if prior is not None:
        return Options(family, Bayesian(*common, prior), missing)
    return Options(family, (Firth if firth else MaximumLikelihood)(*common), missing)
