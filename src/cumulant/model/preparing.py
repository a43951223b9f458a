"""From a formula and its data to a problem: all that is read and learnt before the fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.opening import open_source
from cumulant.data.source import Source, require_column
from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.binomial import Binomial
from cumulant.families.conditional import ConditionalBinomial
from cumulant.formula.encoder import Encoder
from cumulant.formula.evaluate import Evaluator, Functions, shown
from cumulant.formula.parser import Tilde, parse
from cumulant.formula.rowwise import require_by_row
from cumulant.formula.smooths import learn_smooth
from cumulant.formula.syntax import ODD_NAME, Atom
from cumulant.formula.terms import INTERCEPT, Formula, Term, as_grouping, expand
from cumulant.formula.variables import (
    Variable,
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
from cumulant.support.types import Array


class _Formulas(NamedTuple):
    """What the formulas say, before any row is read. `parts` has each other part's terms."""

    response: Response
    terms: list[Term]
    offsets: list[Atom]
    parts: dict[str, list[Term]]

    @property
    def variables(self) -> list[Atom]:
        """The atoms that have columns in a model matrix."""
        terms = chain(self.terms, *self.parts.values())
        return list(dict.fromkeys(a for term in terms if term.role != "offset" for a in term))

    @property
    def atoms(self) -> list[Atom]:
        """All that is evaluated on the rows."""
        in_parts = (atom for term in chain(*self.parts.values()) for atom in term)
        return [*self.response.inputs, *self.variables, *self.offsets, *in_parts]

    @property
    def strata(self) -> list[Term]:
        return [term for term in self.terms if term.role == "strata"]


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
    A row is kept only if it has values for the atoms `also`, which a refit uses to keep an earlier
    fit's rows, and for the columns that the rows are to be grouped `by`.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"A formula is text such as 'y ~ x', not {type(text).__name__}. It comes before the "
            "data. For X and y, use cm.glm_arrays."
        )
    source, evaluator = open_source(data), Evaluator(dict(functions))
    roles = _checked_roles(source, roles, survey)
    reserved = [*roles.values(), *by, *(survey.columns if survey else ())]
    formulas, family = _read_formulas(text, options, family, source, evaluator, reserved)
    _require_suited(formulas, family, roles, survey)
    _require_settings_used(formulas, evaluator)
    response, atoms = formulas.response, formulas.atoms

    advance("Reading the data")
    needed = [*atoms, *also, *map(as_grouping, by)]
    codes = kinds.codes(evaluator, needed)
    if family.response in ("classes", "ordered") and len(response.atoms) == 1:
        codes.add(response.name)
    read = partial(source.read, codes=codes)
    tables, dropped, n_read = kept_rows(read, response, needed, roles, where, missing)

    advance("Building the model matrix")
    tables, column_kinds = kinds.learn(evaluator, needed, tables)
    learn_states(evaluator, atoms, tables, roles.get("frequencies"))
    require_by_row(evaluator, atoms, tables)
    shifts = {atom.name: partial(evaluator.finite, atom.node) for atom in formulas.offsets}
    exposure.require_once(tables, family, roles, shifts, response.divisor())
    warnings: list[Warning] = []
    family = response.bind(family, tables, "trials" in roles, warnings)
    volume = partial(exposure.volume, family, roles, list(shifts.values()))
    variables = _learn_variables(formulas, tables, roles, volume, warnings)
    model = FormulaModel(
        description=" ".join(text.split()),
        encoder=_encoder(formulas, variables, is_invariant and not family.has_thresholds),
        response=response,
        offsets=formulas.offsets,
        roles=roles,
        kinds=column_kinds,
        reading=source.options(),
        parts=_parts(formulas, options, family, variables),
        where=where,
        survey=survey,
        mean_weight=_mean_weight(tables, roles),
        column_labels=source.labels_of(evaluator.read_by(atoms)),
    )
    if formulas.strata:
        family = ConditionalBinomial().for_response(family.labels)
        sets = variables[formulas.strata[0].atoms[0]]
        blocks = tables.map(partial(_matched_block, model, family, sets))
    else:
        blocks = tables.map(partial(model.block, family))
    return Problem(model, family, Training(Rows(blocks), tables, source, n_read), dropped, warnings)


def _checked_roles(
    source: Source, roles: Mapping[str, str], survey: Survey | None
) -> Mapping[str, str]:
    """The roles, with any survey's weights, once the source is known to have their columns."""
    for name in survey.columns if survey else ():
        require_column(source, name, "The survey names it.")
    for role, name in roles.items():
        advice = f"`{role}` names a column."
        if role == "offset" and "(" in name:
            advice += f" For an expression, add + offset({name}) to the formula."
        require_column(source, name, advice)
    return {**roles, "sampling": survey.weights} if survey and survey.weights else roles


def _read_formulas(
    text: str,
    options: PartOptions,
    family: Family,
    source: Source,
    evaluator: Evaluator,
    reserved: Sequence[str],
) -> tuple[_Formulas, Family]:
    """The formulas, and the family with any other parts. A `.` leaves out `reserved` columns."""

    def others(atoms: Sequence[Atom]) -> list[str]:
        inputs = chain(*(Response([atom], evaluator).inputs for atom in atoms))
        taken = set(map(source.resolve, [*evaluator.read_by(inputs), *reserved]))
        return [name for name in source.names if name not in taken]

    def resolve(name: str) -> str:
        require_column(source, name, ODD_NAME)  # a name with a hyphen is read as a difference
        return source.resolve(name)

    def expand_part(tree: Tilde) -> Formula:
        return expand(tree, lambda _: others(response.atoms), evaluator.functions, resolve)

    formula = expand(parse(text), others, evaluator.functions, resolve)
    response = Response(formula.responses, evaluator)
    family = options.family(family, bool(response.censoring))
    parts = {
        name: terms_of(option, its_text, response.atoms, expand_part)
        for name, (option, its_text) in options.formulas(family).items()
    }
    terms = [term for term in formula.terms if term.role != "offset"]
    if any(term.role in ("absorbed", "strata") for term in terms):  # they stand for the intercept
        terms = [term for term in terms if term != INTERCEPT]
    if family.has_thresholds and INTERCEPT not in terms:
        terms.insert(0, INTERCEPT)
    for own in terms, *parts.values():
        if INTERCEPT in own and Term((Atom.column("Intercept"),)) in own:
            raise FormulaError(
                "The column 'Intercept' has the name of the model's own intercept. Rename it, or "
                "leave one of them out, with - Intercept or - 1."
            )
    return _Formulas(response, terms, _offsets(formula.terms), parts), family


def _offsets(terms: Sequence[Term]) -> list[Atom]:
    return [term.atoms[0] for term in terms if term.role == "offset"]


def _require_suited(
    formulas: _Formulas, family: Family, roles: Mapping[str, str], survey: Survey | None
) -> None:
    """Refuse terms that have no meaning with this family and these options."""
    if family.response in ("classes", "columns") or family.n_predictors > 1:
        for term in (term for term in formulas.terms if term.role != "fixed"):
            raise FormulaError(
                f"The {family.name} family has several predictors, and the {term.role} term "
                f"{term.name} needs a family of one. Write it as an ordinary term, such as C(g)."
            )
    if formulas.offsets and not family.takes_offset:
        raise FormulaError(f"The {family.name} family takes no offset. Remove it from the formula.")
    if not formulas.strata:
        return
    if len(formulas.strata) > 1:
        raise FormulaError("Give the columns of the matched sets in one term, as in strata(a, b).")
    if not (type(family) is Binomial and family.is_canonical):
        raise FormulaError(
            "strata() is for the binomial family with the logit link, and no other parts. In any "
            "other model absorb the sets, as in y ~ x | set. For a survey's strata, use cm.Survey. "
            "For a survival model with a scale for each stratum, give dispersion='~ C(stratum)'."
        )
    if "weights" in roles:
        raise FormulaError("strata() takes no `weights`. For counts of rows, use `frequencies`.")
    if survey:
        raise FormulaError("strata() is for matched sets, and does not go with a `survey`.")


def _require_settings_used(formulas: _Formulas, evaluator: Evaluator) -> None:
    """Refuse a setting that would be ignored, such as a contrast inside another function."""
    responses, variables = formulas.response.atoms, set(formulas.variables)
    for atom in formulas.atoms:
        for name, call in evaluator.calls([atom]):
            if name == "interaction" and call.keywords:
                raise FormulaError(f"{shown(call)} takes columns, and no settings.")
            if name != "C" or (call is atom.node and atom in variables):
                continue
            if len(call.args) > 1 or any(
                k.arg in ("contrasts", "reference") for k in call.keywords
            ):
                advice = (
                    "List the classes with the reference first, as in C(y, levels=['b', 'a'])."
                    if atom in responses
                    else "Put it outermost, as in C(lump(g, min=200), reference='b')."
                )
                raise FormulaError(
                    f"The reference or contrast in {atom.name} has no effect there. {advice}"
                )


def _learn_variables(
    formulas: _Formulas,
    tables: Partitions[Table],
    roles: Mapping[str, str],
    volume: Callable[[Table], Array],
    warnings: list[Warning],
) -> dict[Atom, Variable]:
    """Each variable's levels or labels. The smooths' bases go into the evaluator's states."""
    evaluator, atoms = formulas.response.evaluator, formulas.variables
    groups = {term.atoms[0] for term in formulas.terms if term.effects or term.role == "strata"}
    is_grouped = "frequencies" in roles or "trials" in roles
    variables = {}
    for atom, seen in zip(atoms, collect_levels(evaluator, atoms, tables), strict=True):
        variable = checked_variable(atom, seen, warnings, is_grouped or atom in groups)
        variables[atom] = with_reference(variable, evaluator, volume, tables)
    warnings += unmatched(evaluator, formulas.atoms, tables)
    for atom, variable in variables.items():
        if len(variable.levels or ()) == 1 and atom not in groups:
            fact = f"{atom.name!r} is {variable.level_names[0]!r} in every row kept"
            advice = "so it has no effect to estimate. Leave it out of the formula."
            warnings.append(DataWarning(f"{fact}, {advice}"))
    for smooth in (term for term in formulas.terms if term.role == "smooth"):
        evaluator.states[smooth.label] = learn_smooth(
            smooth, variables, evaluator, tables, roles.get("frequencies")
        )
    return variables


def _encoder(formulas: _Formulas, variables: Mapping[Atom, Variable], recodes: bool) -> Encoder:
    """The names of matched sets, which may be people's, are left out of the model."""
    terms = [replace(t, atoms=()) if t.role == "strata" else t for t in formulas.terms]
    used = [variables[atom] for atom in formulas._replace(terms=terms).variables]
    encoder = Encoder(terms, used, formulas.response.evaluator, recodes)
    if not encoder.n_columns:
        raise FormulaError(
            "The formula leaves nothing to estimate. Add a term, or the intercept, 1."
        )
    return encoder


def _parts(
    formulas: _Formulas, options: PartOptions, family: Family, variables: Mapping[Atom, Variable]
) -> list[Part | None]:
    """One for each auxiliary predictor, in the family's order, if any of them has a formula."""
    parts = {}
    for name, (option, text) in options.formulas(family).items():
        fixed = [term for term in formulas.parts[name] if term.role == "fixed"]
        encoder = Encoder(fixed, list(variables.values()), formulas.response.evaluator)
        parts[name] = Part(name, option, text, encoder, _offsets(formulas.parts[name]))
    return [parts.get(name) for name in getattr(family, "parts", ())] if parts else []


def _mean_weight(tables: Partitions[Table], roles: Mapping[str, str]) -> float:
    if (name := roles.get("sampling")) is None:
        return 1.0
    return float(tables.fold(lambda table: screening.numbers(table, name).sum()) / tables.fold(len))


def _matched_block(model: FormulaModel, family: Family, sets: Variable, table: Table) -> Block:
    """The conditional likelihood takes each row's matched set as a second row of the response."""
    block = model.block(family, table)
    factor, places = sets.codes(model.encoder.evaluator, table)
    return replace(block, y=np.stack([block.y, places[factor.codes]]))
