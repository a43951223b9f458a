"""From a formula and its data to a problem: all that is read and learnt before the fit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from cumulant.data.opening import open_source
from cumulant.data.source import require_column
from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.binomial import Binomial
from cumulant.families.conditional import ConditionalBinomial
from cumulant.formula.encoder import Encoder
from cumulant.formula.evaluate import Evaluator, Functions
from cumulant.formula.parser import parse
from cumulant.formula.rowwise import require_by_row
from cumulant.formula.smooths import learn_smooth
from cumulant.formula.syntax import ODD_NAME, Atom
from cumulant.formula.terms import INTERCEPT, Term, as_grouping, expand
from cumulant.formula.variables import (
    checked_variable,
    collect_levels,
    learn_states,
    unmatched,
    with_reference,
)
from cumulant.model import exposure, kinds, screening
from cumulant.model.base import Part, Problem, Training
from cumulant.model.by_formula import FormulaModel
from cumulant.model.parts import PartOptions, terms_of
from cumulant.model.response import Response
from cumulant.model.subset import kept_rows
from cumulant.model.survey import Survey
from cumulant.support.errors import DataWarning, FormulaError
from cumulant.support.partitions import Partitions
from cumulant.support.progress import advance


def _mean_weight(tables: Partitions[Table], roles: Mapping[str, str]) -> float:
    if (name := roles.get("sampling")) is None:
        return 1.0
    return float(tables.fold(lambda table: screening.numbers(table, name).sum()) / tables.fold(len))


def _matched(sets: Sequence[Term], family: Family, roles: Mapping[str, str]) -> None:
    """Refuse what the conditional likelihood of these matched sets has no meaning for."""
    if len(sets) > 1:
        raise FormulaError("Give the columns of the matched sets in one term, as in strata(a, b).")
    if not (type(family) is Binomial and family.is_canonical):
        raise FormulaError(
            "strata() is for the binomial family with the logit link, and no other parts. In any "
            "other model absorb the sets, as in y ~ x | set. For a survey's strata, use cm.Survey."
        )
    if "weights" in roles:
        raise FormulaError("strata() takes no `weights`. For counts of rows, use `frequencies`.")


def _require_one_predictor(terms: Sequence[Term], family: Family) -> None:
    if family.response in ("classes", "columns") or family.n_predictors > 1:
        for term in (term for term in terms if term.role != "fixed"):
            raise FormulaError(
                f"The {family.name} family has several predictors, and the {term.role} term "
                f"{term.name} needs a family of one. Write it as an ordinary term, such as C(g)."
            )


def prepare(
    text: str,
    data: Any,
    family: Family,
    roles: Mapping[str, str],
    missing: str,
    functions: Functions,
    is_invariant: bool,
    options: PartOptions = PartOptions(),
    where: str | None = None,
    survey: Survey | None = None,
    also: Sequence[Atom] = (),
    by: Sequence[str] = (),
) -> Problem:
    """Read the formula and the data, screen the rows, and learn and freeze what the terms need.

    A fit `is_invariant` if it depends on the span of the columns alone, and not on their coding.
    The rows that are kept have what the atoms `also` need, as those of an earlier fit do, and
    the columns that they are to be grouped `by`.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"A formula is text such as 'y ~ x', not {type(text).__name__}. It comes before the "
            "data. For X and y, use cm.glm_arrays."
        )
    source, evaluator = open_source(data), Evaluator(dict(functions))
    for name in survey.columns if survey else ():
        require_column(source, name, "The survey names it.")
    roles = {**roles, "sampling": survey.weights} if survey and survey.weights else roles
    for role, name in roles.items():
        term = f" For an expression, add + offset({name}) to the formula." * (role == "offset")
        require_column(source, name, f"`{role}` names a column.{term * ('(' in name)}")

    def others(responses: Sequence[Atom]) -> list[str]:
        inputs = (own for atom in responses for own in Response([atom], evaluator).inputs)
        design = [*by, *(survey.columns if survey else ())]
        taken = set(map(source.resolve, [*evaluator.read_by(inputs), *roles.values(), *design]))
        return [name for name in source.names if name not in taken]

    formula = expand(parse(text), others, functions)
    for name in formula.absent:  # as where a name with a hyphen is read as a difference
        require_column(source, name, ODD_NAME)
    # A column to leave out may be spelt in another letter case, as any other may.
    respelt = (own for name in formula.absent if (own := source.resolve(name)) != name)
    removed = {Term((Atom.column(name),)) for name in respelt}
    terms = [term for term in formula.terms if term.role != "offset" and term not in removed]
    offsets = [term.atoms[0] for term in formula.terms if term.role == "offset"]
    response = Response(formula.responses, evaluator)
    family = options.family(family, bool(response.censoring))
    formulas = options.formulas(family)
    part_terms = {
        name: terms_of(*own, response.atoms, others, functions) for name, own in formulas.items()
    }
    _require_one_predictor(terms, family)
    if sets := [term for term in terms if term.role == "strata"]:
        _matched(sets, family, roles)
        if survey:
            raise FormulaError("strata() is for matched sets, and does not go with a `survey`.")
    if sets or any(term.role == "absorbed" for term in terms):  # they take the intercept's place
        terms = [term for term in terms if term != INTERCEPT]
    if family.has_thresholds and INTERCEPT not in terms:
        terms.insert(0, INTERCEPT)
    if INTERCEPT in terms and Term((Atom.column("Intercept"),)) in terms:
        raise FormulaError(
            "The column 'Intercept' has the name of the model's own intercept. Rename it, or leave "
            "one of them out, with - Intercept or - 1."
        )
    if offsets and not family.takes_offset:
        raise FormulaError(f"The {family.name} family takes no offset. Remove it from the formula.")
    every = [*terms, *chain(*part_terms.values())]
    atoms = list(dict.fromkeys(atom for term in every if term.role != "offset" for atom in term))
    all_atoms = [*response.inputs, *atoms, *offsets, *chain(*every[len(terms) :])]
    advance("Reading the data")
    also = [*also, *map(as_grouping, by)]
    codes = kinds.codes(evaluator, [*all_atoms, *also])
    if family.response in ("classes", "ordered") and len(formula.responses) == 1:
        codes.add(formula.responses[0].name)
    tables, dropped, n_read = kept_rows(
        partial(source.read, codes=codes), response, [*all_atoms, *also], roles, where, missing
    )
    advance("Building the model matrix")
    tables, column_kinds = kinds.learn(evaluator, [*all_atoms, *also], tables)
    learn_states(evaluator, all_atoms, tables, roles.get("frequencies"))
    warnings: list[Warning] = []
    require_by_row(evaluator, all_atoms, tables)
    shifts = {atom.name: partial(evaluator.finite, atom.node) for atom in offsets}
    exposure.require_once(tables, family, roles, shifts, response.divisor())
    family = response.bind(family, tables, "trials" in roles, warnings)
    summaries = zip(atoms, collect_levels(evaluator, atoms, tables), strict=True)
    is_grouped = "frequencies" in roles or "trials" in roles
    groups = {term.atoms[0] for term in terms if term.effects or term in sets}
    variables = [
        checked_variable(atom, seen, warnings, is_grouped or atom in groups)
        for atom, seen in summaries
    ]
    volume = partial(exposure.volume, family, roles, list(shifts.values()))
    variables = [with_reference(variable, evaluator, volume, tables) for variable in variables]
    warnings += unmatched(evaluator, all_atoms, tables)
    for variable in variables:
        if len(variable.levels or ()) == 1 and variable.atom not in groups:
            fact = f"{variable.atom.name!r} is {variable.level_names[0]!r} in every row kept"
            advice = "so it has no effect to estimate. Leave it out of the formula."
            warnings.append(DataWarning(f"{fact}, {advice}"))
    by_atom = {variable.atom: variable for variable in variables}
    for smooth in (term for term in terms if term.role == "smooth"):
        evaluator.states[smooth.label] = learn_smooth(
            smooth, by_atom, evaluator, tables, roles.get("frequencies")
        )
    if sets:  # their names, which may be people's, are no part of the model
        variables = [v for v in variables if any(v.atom in t.atoms for t in terms if t not in sets)]
        terms = [replace(term, atoms=()) if term in sets else term for term in terms]
    encoder = Encoder(terms, variables, evaluator, is_invariant and not family.has_thresholds)
    if not encoder.n_columns:
        raise FormulaError(
            "The formula leaves nothing to estimate. Add a term, or the intercept, 1."
        )
    text = " ".join(text.split())
    parts = {}
    for name, its in part_terms.items():
        fixed = Encoder([term for term in its if term.role == "fixed"], variables, evaluator)
        own_offsets = [term.atoms[0] for term in its if term.role == "offset"]
        parts[name] = Part(name, *formulas[name], fixed, own_offsets)
    in_order = [parts.get(name) for name in getattr(family, "parts", ())] if parts else []
    model = FormulaModel(
        text,
        encoder,
        response,
        offsets,
        roles,
        column_kinds,
        source.options(),
        in_order,
        where,
        survey,
        _mean_weight(tables, roles),
        source.labels_of(evaluator.read_by(all_atoms)),
    )
    if sets:
        family, matching = (
            ConditionalBinomial().for_response(family.labels),
            by_atom[sets[0].atoms[0]],
        )

    def block(table: Table) -> Block:
        own = model.block(family, table)
        if not sets:
            return own
        factor, places = matching.codes(evaluator, table)
        return replace(own, y=np.stack([own.y, places[factor.codes]]))

    rows = Rows(tables.map(block))
    return Problem(model, family, Training(rows, tables, source, n_read), dropped, warnings)
