"""The options of a fit, checked together before any data is read."""

from __future__ import annotations

import math
import numbers
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

from cumulant.families import registry as families
from cumulant.families.base import Family
from cumulant.families.links import Link
from cumulant.fitting.bayes.method import Bayesian
from cumulant.fitting.constrained import Constrained
from cumulant.fitting.firth import Firth
from cumulant.fitting.fitted import Method
from cumulant.fitting.likelihood import MaximumLikelihood
from cumulant.fitting.penalised.method import Penalised
from cumulant.model.base import Problem
from cumulant.model.constraints import check_constraints
from cumulant.model.parts import PartOptions
from cumulant.solvers import registry as solvers
from cumulant.solvers.auto import Auto
from cumulant.solvers.driver import Solver, require_count
from cumulant.support.errors import unknown

_MOST_NODES = 100


@dataclass(frozen=True)
class Options:
    family: Family
    method: Method
    missing: str
    reml: bool | None = None
    quadrature: int = 1
    parts: PartOptions = PartOptions()

    def method_for(self, problem: Problem) -> Method:
        """Random effects and smooths are fitted by their evidence."""
        model, method = problem.model, self.method
        if problem.family.is_composite and not isinstance(method, Constrained):
            method = _for_parts(method, problem.family)
        terms = [*model.grouped("random"), *model.smooths]
        if isinstance(method, Constrained):
            _require_constrainable(problem, bool(terms))
        elif model.survey or model.strata:
            _require_plain(problem, method, bool(terms))
        if not terms:
            if self.reml is not None or self.quadrature > 1:
                raise ValueError(
                    "`reml` and `quadrature` are for random effects, such as (1 | g), and smooths."
                )
            if model.strata:
                from cumulant.fitting.matched.method import Conditional

                return Conditional(method.solver, None)
            method.require_terms(model)
            return method
        if not isinstance(method, MaximumLikelihood):
            raise ValueError(
                "Random effects and smooths have penalties of their own, which the evidence "
                "chooses, so they do not go with `penalty`, `prior` or `firth`. Leave that out, or "
                "write them as ordinary terms, such as C(g) and ns(x, df=4)."
            )
        if not isinstance(method.solver, Auto) or method.solver.start is not None:
            raise ValueError(
                "Random effects and smooths have a solver of their own. Leave out `solver`, "
                "or give cm.Auto with just `tol` or `max_iter`."
            )
        from cumulant.fitting.marginal.method import Evidence

        return Evidence(method.solver, method.dispersion, self.reml, self.quadrature)


def _require_plain(problem: Problem, method: Method, is_marginal: bool) -> None:
    model = problem.model
    what = "strata()" if model.strata else "A `survey`"
    if not isinstance(method, MaximumLikelihood):
        raise ValueError(f"{what} does not go with `penalty`, `prior` or `firth`. Leave that out.")
    if is_marginal or (model.strata and model.grouped("absorbed")):
        kinds = "absorbed factors, " * bool(model.strata) + "random effects or smooths"
        raise ValueError(
            f"{what} does not go with {kinds}. Write them as ordinary terms, such as C(g) and "
            "ns(x, df=4)."
        )
    if model.strata and method.solver.name not in ("auto", "newton"):
        raise ValueError("A model with strata() needs the solver 'auto' or 'newton'.")


def _require_constrainable(problem: Problem, is_marginal: bool) -> None:
    family = problem.family
    if is_marginal or problem.model.strata:
        raise ValueError(
            "`monotone` and `bounds` do not go with random effects, smooths or strata(). For a "
            "curve that only rises or falls, write ns(x, df=5) or bs(x, df=8)."
        )
    if family.is_composite or family.n_predictors > 1:
        other = " Fix the power, as in cm.Tweedie(1.5)." * ("power" in family.auxiliary_names)
        raise ValueError(
            f"`monotone` and `bounds` are for a model of one predictor, and this {family.name} "
            f"model has several.{other}"
        )


def _for_parts(method: Method, family: Family) -> Method:
    """Their family holds any known dispersion."""
    name = family.name
    if not isinstance(method, MaximumLikelihood):
        other = ", or fix the power, as in cm.Tweedie(1.5)" * ("power" in family.auxiliary_names)
        raise ValueError(
            f"This {name} model has several parts, which are fitted by maximum likelihood, so it "
            f"does not go with `penalty`, `prior` or `firth`. Leave that out{other}."
        )
    if not isinstance(method.solver, Auto) and method.solver.name != "newton":
        raise ValueError(
            f"This {name} model has several parts, and needs the solver 'auto' or 'newton'."
        )
    return replace(method, dispersion=None)


def check(
    family: str | Family,
    link: str | Link | None,
    roles: Collection[str],
    dispersion: Any,
    penalty: Any,
    prior: Any,
    firth: bool,
    solver: str | Solver,
    missing: str,
    reml: bool | None = None,
    quadrature: int = 1,
    zeros: tuple[str | None, str | None] = (None, None),
    constraints: tuple[Any, Any] = (None, None),
) -> Options:
    family = PartOptions().family(families.resolve(family, link))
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
    if dispersion is not None and not (isinstance(dispersion, str) and "~" in dispersion):
        is_own = family.is_composite and family.weights_are_precisions
        if not (family.estimates_dispersion or is_own) or family.predictors:
            hint = f" Use {twin}." if (twin := families.quasi_twin(family)) else ""
            raise ValueError(f"The {family.name} family has no dispersion to fix.{hint}")
        if not isinstance(dispersion, numbers.Real) or not 0 < float(dispersion) < math.inf:
            raise ValueError(
                "`dispersion` must be a number above zero, or a formula such as '~ x', not "
                f"{dispersion!r}."
            )
        dispersion = float(dispersion)
    parts = PartOptions(*zeros, dispersion)
    parts.family(family)  # refuses what does not suit it
    dispersion = None if isinstance(dispersion, str) else dispersion
    if firth not in (True, False):
        raise ValueError(f"`firth` must be True or False, not {firth!r}.")
    shrinking = {"penalty": penalty, "prior": prior, "firth": firth or None}
    chosen = [name for name, value in shrinking.items() if value is not None]
    if len(chosen) > 1:
        raise ValueError(f"`{chosen[0]}` and `{chosen[1]}` both shrink the estimates. Choose one.")
    if reml not in (None, True, False):
        raise ValueError(f"`reml` must be True, False or None, not {reml!r}.")
    require_count("quadrature", quadrature, 1)
    if quadrature > _MOST_NODES:
        raise ValueError(
            f"The limit of `quadrature` is {_MOST_NODES} nodes. For most models 15 will do."
        )
    common, method = (solvers.resolve(solver), dispersion), Firth if firth else MaximumLikelihood
    own = Penalised(*common, penalty) if penalty is not None else method(*common)
    chosen_method: Method = own if prior is None else Bayesian(*common, prior)
    if constraints != (None, None):
        check_constraints(*constraints)
    if any(constraints):
        if chosen or common[0].name not in ("auto", "newton") or common[0].start is not None:
            raise ValueError(
                f"`monotone` and `bounds` do not go with `{[*chosen, 'solver'][0]}`. Leave that "
                "out."
            )
        chosen_method = Constrained(*common, *(dict(own or {}) for own in constraints))
    return Options(
        family, chosen_method, missing, None if reml is None else bool(reml), int(quadrature), parts
    )
