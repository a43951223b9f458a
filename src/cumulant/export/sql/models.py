"""A fit's linear predictor and its mean, in SQL."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from cumulant.export.sql.curves import Curves
from cumulant.export.sql.expressions import Expressions, divided, refuse
from cumulant.export.sql.nodes import (
    Sql,
    all_of,
    any_of,
    call,
    case,
    clipped,
    exp,
    folded,
    joined,
    level,
    number,
    total,
)
from cumulant.families.base import NO_DRIFT
from cumulant.families.links import Link
from cumulant.families.parts.composite import Composite
from cumulant.fitting.fitted import Fitted
from cumulant.formula.encoder import Encoder
from cumulant.formula.smooths import Smooth
from cumulant.formula.syntax import Atom
from cumulant.formula.tabulated import Tabulated, tabulated
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import unknown
from cumulant.support.extras import extra
from cumulant.support.types import Array

_FAR = 700.0  # exp() of a larger predictor may overflow, which some databases treat as an error
_MOST_NUMBERS = 200_000


def to_sql(fits: Sequence[Fitted], dialect: str, unseen: str, per_unit: bool = False) -> str:
    """The product of the fits' means, for each row's exposure or else `per_unit` of it."""
    known = [own.value for own in extra("sqlglot").dialects.Dialects if own.value]
    name = {"postgresql": "postgres"}.get(str(dialect).lower(), str(dialect).lower())
    if name not in known:
        raise ValueError(unknown("dialect", dialect, known))
    means = [Writer(fit.pruned, name, unseen).mean(per_unit) for fit in fits]
    return str(folded(exp.Mul, means, None).sql(name, copy=False))


class Writer:
    def __init__(self, fit: Fitted, dialect: str, unseen: str) -> None:
        if not isinstance(fit.model, FormulaModel):
            refuse("A fit to arrays", "It has no names of columns: use cm.glm.")
        if fit.kind == "bayesian":
            refuse("A posterior mean", "Fit with penalty=cm.Ridge(...) in the place of the prior.")
        if fit.model.strata or fit.family.outcomes:
            refuse(f"A {fit.family.name} model", "It has no one mean.")
        self.fit, self.model, self.sql = fit, fit.model, Expressions(fit.model, dialect)
        self.unseen = fit.unseen("nan" if unseen == "raise" else unseen)

    def mean(self, per_unit: bool) -> Sql:
        fit, model, family = self.fit, self.model, self.fit.family
        link, is_inflated = mean_link(fit), isinstance(family, Composite) and family.wrappers.zero
        roles = {role: model.roles[role] for role in ("offset", "exposure") if role in model.roles}
        offsets = model.offset_atoms
        if per_unit:
            offsets, roles = offsets * ("exposure" in roles), {}
        eta, factors = self.predictor(model.encoder, offsets, 0), []
        if "exposure" in roles:
            x = self.sql.numbers(roles["exposure"])
            factors.append(case([(joined(exp.GTE, x, 0), x)]))
        if link.name == "cloglog":
            rate = folded(exp.Mul, [call("EXP", clipped(eta, -_FAR / 2, _FAR / 2)), *factors], None)
            factors = [_complement_of_exp(rate)]
        else:
            factors.append(_inverse(link, eta))
        if is_inflated:
            part = model.parts[-1]
            assert part is not None
            odds = call(
                "EXP",
                clipped(self.predictor(part.encoder, part.offsets, len(model.parts)), -_FAR, _FAR),
            )
            factors.append(divided(number(1), joined(exp.Add, 1, odds)))
        if not self.unseen.stands_in:  # a level that only the dispersion lacks is new too
            others = filter(None, model.parts[:-1] if is_inflated else model.parts)
            variables = (v for part in others for v in part.encoder.variables.values())
            factors += [self._one_if_known(variable) for variable in variables if variable.levels]
        evaluator = model.encoder.evaluator
        atoms = [a for a in model.encoder.variables if not a.is_column or self.unseen.stands_in]
        atoms += [atom for term in model.part_terms for atom in term]
        needed = dict.fromkeys(name for atom in atoms for name in evaluator.needed(atom.node))
        mean = folded(exp.Mul, factors, None)
        return case([(any_of(map(self.sql.is_missing, needed)), exp.Null())] * bool(needed), mean)

    def _one_if_known(self, factor: Variable) -> Sql:
        return self._axis(factor, lambda _: number(1), np.ones(len(factor.levels or ())))

    def predictor(self, encoder: Encoder, offsets: Sequence[Atom], part: int) -> Sql:
        """Infinite where the fit is separated, and NULL where a row needs an aliased
        coefficient."""
        (coefficients, drifts), basis = self.fit.in_data()[part], self.fit.estimate.basis
        probe = (basis.parts[part - 1] if part else basis).probe[None]
        eta = total(
            [
                self._linear(encoder, coefficients, part, False),
                *(self.sql.number(a.node) for a in offsets),
            ]
        )
        branches = []
        if probe.any() and not self.unseen.stands_in:
            size = call("ABS", self._linear(encoder, probe, part, True))
            branches.append((joined(exp.GT, size, 1e-8), exp.Null()))
        if drifts.any():
            drift = joined(
                exp.Add, self._linear(encoder, drifts, part, True), joined(exp.Mul, 0, eta)
            )
            branches.append((joined(exp.GT, drift, NO_DRIFT), number(1e300)))
            branches.append((joined(exp.LT, drift, -NO_DRIFT), number(-1e300)))
        return exp.cast(case(branches, eta), "double")

    def _linear(self, encoder: Encoder, coefficients: Array, part: int, is_direction: bool) -> Sql:
        """X b. For a direction, of aliasing or of separation, terms that are all zero are left out.

        The predictor itself keeps them, so that it is NULL wherever they have no value.
        """
        terms = [number(coefficients[0, 0])] * encoder.intercept
        for term in dict.fromkeys(piece.term for piece in encoder.pieces):
            pieces = [piece for piece in encoder.pieces if piece.term == term]
            if is_direction and not any(coefficients[0, piece.columns].any() for piece in pieces):
                continue
            if isinstance(smooth := pieces[0], Smooth):
                terms.append(self._smooth(smooth, coefficients[0, smooth.columns]))
                continue
            for variables, effects in self._tables(encoder, term, coefficients, part, is_direction):
                if effects.size > _MOST_NUMBERS:
                    refuse(f"The term {term.name}", f"It has over {_MOST_NUMBERS:,} effects.")
                order = sorted(range(len(variables)), key=lambda j: not variables[j].levels)
                write: Callable[[Array], Sql] = number  # type: ignore[assignment]
                for j in order[::-1]:
                    write = partial(self._axis, variables[j], write)
                terms.append(write(effects[0].transpose(order)))
        return total(terms)

    def _tables(
        self, encoder: Encoder, term: Term, coefficients: Array, part: int, is_direction: bool
    ) -> list[Tabulated]:
        """Where new levels have an effect, each factor has one more level for them."""
        unseen = self.unseen
        if unseen.rule == "average" and term.role != "random" and not is_direction:
            return unseen.averaged(encoder, term, part)
        tables = []
        for variables, effects in tabulated(encoder, term, coefficients):
            for axis, variable in enumerate(variables if unseen.stands_in else (), 1):
                if variable.levels and term.role == "random" and axis == 1:
                    effects = np.insert(effects, effects.shape[1], 0.0, axis)
                elif variable.levels:
                    effects = np.append(
                        effects, effects.take([unseen.stand_in(variable)], axis), axis
                    )
            tables.append(Tabulated(variables, effects))
        return tables

    def _axis(self, variable: Variable, inner: Callable[[Array], Sql], effects: Array) -> Sql:
        """The effects along a variable, which is their first axis."""
        node, levels = variable.atom.node, variable.levels
        if variable.labels:
            return Curves.of_variable(self.sql, variable).combined(effects, inner)
        if not levels:
            return joined(exp.Mul, inner(effects[0]), self.sql.number(node))
        subject, values = self.sql.subject(node), list(map(inner, effects))
        tests = map(level, levels) if subject else (self.sql.has_level(node, x) for x in levels)
        otherwise = values.pop() if len(values) > len(levels) else None
        if otherwise is not None and (places := self.sql.within_bounds(variable.atom)):
            otherwise = case([(all_of(places), otherwise)])
        return case(zip(tests, values, strict=True), otherwise, subject)

    def _smooth(self, smooth: Smooth, coefficients: Array) -> Sql:
        margins = [
            Curves.of_margin(self.sql.number(atom.node), basis, smooth.term.label)
            for atom, basis in zip(smooth.atoms, smooth.bases, strict=False)
        ]
        local = (smooth.mapping @ coefficients).reshape(
            len(smooth.curves), *(b.size for b in smooth.bases)
        )
        write: Callable[[Array], Sql] = number  # type: ignore[assignment]
        for margin in margins[::-1]:
            write = partial(margin.combined, inner=write)
        if smooth.by and smooth.by.levels and self.unseen.rule == "reference":
            local = np.append(local, local[[self.unseen.stand_in(smooth.by)]], axis=0)
        return self._axis(smooth.by, write, local) if smooth.by else write(local[0])


def _inverse(link: Link, eta: Sql) -> Sql:
    if link.name == "identity":
        return eta
    if link.name == "log":
        return call("EXP", clipped(eta, -_FAR / 2, _FAR))
    if link.name == "logit":
        odds = call("EXP", joined(exp.Mul, -1, clipped(eta, -_FAR, _FAR)))
        return divided(number(1), joined(exp.Add, 1, odds))
    if link.name == "cauchit":
        return joined(exp.Add, 0.5, divided(call("ATAN", eta), math.pi))
    if not math.isfinite(link.power):
        refuse(f"The {link.name} link", "Databases lack its function: use the logit or log link.")
    x = divided(eta, float(link.predictor(np.ones(1))[0]))
    return case([(joined(exp.GT, x, 0), call("POWER", x, 1 / link.power))])


def _complement_of_exp(rate: Sql) -> Sql:
    """1 - exp(-rate), which for a small rate is a series, so that it keeps its digits."""
    series = joined(exp.Mul, rate, joined(exp.Sub, 1, divided(rate, 2)))
    plain = joined(exp.Sub, 1, call("EXP", joined(exp.Mul, -1, rate)))
    return case(
        [(joined(exp.LT, rate, 1e-5), series), (joined(exp.GT, rate, 50), number(1))], plain
    )


def mean_link(fit: Fitted) -> Link:
    """The link that gives the mean, but for any extra zeros."""
    family = fit.family
    if isinstance(family, Composite):
        is_plain = family.wrappers.zero != "hurdle" or family.is_continuous
        if (
            is_plain
            and family.law.family.mean_link
            and family.name not in ("weibull", "lognormal", "loglogistic")
        ):
            return family.law.family.mean_link
    elif family.mean_link:
        return family.mean_link
    return refuse(
        f"The mean of this {family.name} model", "It is no plain function of one predictor."
    )
