"""The arguments that a model was fitted with, from which it can be fitted again."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from cumulant.fitting.covariance import Robust
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.likelihood import MaximumLikelihood
from cumulant.fitting.options import Options, check
from cumulant.formula.evaluate import Functions
from cumulant.formula.syntax import Atom
from cumulant.formula.updating import updated
from cumulant.model import preparing
from cumulant.model.base import ROLES, Problem
from cumulant.model.by_formula import FormulaModel
from cumulant.model.survey import Survey
from cumulant.solvers.auto import Auto
from cumulant.support.errors import unknown
from cumulant.support.threads import computing

_PRIVATE = ("roles", "also", "errors", "announce")


@dataclass(frozen=True, eq=False)
class Call:
    """The arguments of `glm`, and what a refit keeps.

    Rows that lack a value of the atoms `also` are dropped, so that a smaller model has the same
    rows. `errors` gives the fit its robust or bootstrap errors.
    """

    formula: str
    data: Any
    family: Any
    roles: Mapping[str, Any]
    _: KW_ONLY
    link: Any = None
    dispersion: Any = None
    zero_inflation: str | None = None
    hurdle: str | None = None
    penalty: Any = None
    prior: Any = None
    firth: bool = False
    monotone: Any = None
    bounds: Any = None
    reml: bool | None = None
    quadrature: int = 1
    solver: Any = "auto"
    missing: str = "drop"
    where: str | None = None
    survey: Survey | None = None
    functions: Functions | None = None
    also: Sequence[Atom] = ()
    errors: Callable[[Fitted], Robust] | None = None
    announce: Callable[[Fitted], Any] | None = None  # warns, and gives the result that users see

    def options(self) -> Options:
        return check(
            self.family, self.link, self.roles, self.dispersion, self.penalty, self.prior,
            self.firth, self.solver, self.missing, self.reml, self.quadrature,
            (self.zero_inflation, self.hurdle), (self.monotone, self.bounds),
        )  # fmt: skip

    def problem(self, options: Options, by: Sequence[str] = ()) -> Problem:
        functions = self.functions
        if not isinstance(self.survey, Survey | None):
            raise TypeError("`survey` is a design, such as cm.Survey(weights='w', clusters='psu').")
        if self.survey and "frequencies" in self.roles:
            raise ValueError(
                "A survey's rows are its people. Put any `frequencies` in its weights."
            )
        for role in (role for role, name in self.roles.items() if not isinstance(name, str)):
            raise TypeError(
                f"`{role}` must name a column. Add these values to the data, and give that name."
            )
        if functions is not None and not (
            isinstance(functions, Mapping) and all(map(callable, functions.values()))
        ):
            raise TypeError("`functions` must be a dict of functions by name, such as {'phi': f}.")
        return preparing.prepare(
            self.formula, self.data, options.family, self.roles, self.missing, functions or {},
            options.method.is_invariant, options.parts, self.where, self.survey, self.also, by,
        )  # fmt: skip

    def fitted(self, near: Fitted | None = None, with_errors: bool = True) -> Fitted:
        """The solver starts from the fit `near`, where that can change nothing but the time."""
        options = self.options()
        with computing():
            problem = self.problem(options)
            method = options.method_for(problem)
            if (
                near
                and type(method) is MaximumLikelihood
                and (start := _start(near, problem, method))
            ):
                method = replace(method, solver=replace(method.solver, start=start))
            errors = self.errors if with_errors else None
            if self.survey and with_errors:
                from cumulant.inference.errors.survey import linearised, sample_design

                design = sample_design(problem, self.survey)
                errors = partial(linearised, survey=self.survey, design=design)
            fit = method.fit(problem)
            call = replace(self, data=problem.training.source)
            return replace(fit, call=call, robust=errors(fit) if errors else None)


def _start(near: Fitted, problem: Problem, method: MaximumLikelihood) -> dict[str, float] | None:
    """Its coefficients, if the likelihood has one peak and the model has all of them."""
    family, model = problem.family, problem.model
    is_plain = isinstance(method.solver, Auto) and method.solver.start is None
    is_plain &= near.kind == Fitted.kind and not model.shown.start and family.predictors is None
    is_same = family.name == near.family.name and family.link_name == near.family.link_name
    is_same &= model.response_name == near.model.response_name and model.roles == near.model.roles
    is_regular = family.is_concave and family.domain == (-np.inf, np.inf) and not family.n_auxiliary
    if not (is_plain and is_same and is_regular and not family.is_quadratic):
        return None
    names, values = near.parameters.names, near.coefficients
    if not (np.isfinite(values).all() and set(names) <= set(model.shown_names)):
        return None
    offsets = [getattr(own, "offsets", None) for own in (model, near.model)]
    return dict(zip(names, values, strict=True)) if offsets[0] == offsets[1] else None


def call_of(fit: Fitted) -> Call:
    """The fit's own, for its own rows, with any `.` in its formula written out."""
    fit.rows()
    if not (isinstance(fit.call, Call) and isinstance(fit.model, FormulaModel)):
        raise ValueError("Only a model that cm.glm made can be changed. Make another fit instead.")
    also = list(dict.fromkeys([*fit.call.also, *fit.model.atoms]))
    formula = updated(fit.call.formula, ". ~ .", fit.model.encoder)
    return replace(fit.call, formula=formula, also=also)


def changed(fit: Fitted, formula: str | None, options: Mapping[str, Any]) -> Call:
    """The fit's own call, with a change of formula and of options."""
    call, known = call_of(fit), [f.name for f in fields(Call) if f.name not in _PRIVATE]
    assert isinstance(fit.model, FormulaModel)
    for name in options.keys() - {*known, *ROLES}:
        raise TypeError(unknown("option", name, [*known[1:], *ROLES]))
    roles = {role: options.get(role, call.roles.get(role)) for role in ROLES}
    own = {name: value for name, value in options.items() if name not in ROLES}
    own |= {"also": ()} if "data" in options else {}
    own |= {"link": None} if "family" in options and "link" not in options else {}
    if formula is not None:
        own["formula"] = updated(call.formula, formula, fit.model.encoder)
    return replace(call, roles={k: v for k, v in roles.items() if v is not None}, **own)
