"""A model given by a formula."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np

from cumulant.data.opening import open_source
from cumulant.data.options import ReadOptions
from cumulant.data.source import Source
from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.families.binomial import Binomial
from cumulant.families.conditional import ConditionalBinomial
from cumulant.formula.contrasts import Recoding
from cumulant.formula.encoder import Encoder
from cumulant.formula.evaluate import Evaluator, Functions
from cumulant.formula.grouped import Grouped
from cumulant.formula.missing import needs
from cumulant.formula.parser import parse
from cumulant.formula.pieces import TableEncoder
from cumulant.formula.rowwise import require_by_row
from cumulant.formula.smooths import Smooth, learn_smooth
from cumulant.formula.syntax import ODD_NAME, Atom
from cumulant.formula.terms import INTERCEPT, Term, expand
from cumulant.formula.variables import (
    Variable,
    checked_variable,
    collect_levels,
    learn_states,
    unmatched,
)
from cumulant.model import exposure, kinds, screening
from cumulant.model.base import Dropped, Model, NewRows, Part, Problem, Training, saved_roles
from cumulant.model.parts import PartOptions, terms_of
from cumulant.model.response import Response
from cumulant.model.subset import Subset
from cumulant.model.survey import Survey
from cumulant.support.errors import DataError, DataWarning, FormulaError, listing
from cumulant.support.partitions import Partitions
from cumulant.support.progress import advance
from cumulant.support.types import Array, Json


@dataclass(frozen=True)
class FormulaModel(Model):
    description: str
    encoder: Encoder
    response: Response
    offsets: Sequence[Atom]
    roles: Mapping[str, str]
    kinds: Mapping[str, str]  # "text" or "date", for the columns read that are not numbers
    reading: Json  # the options that its file was read with
    parts: Sequence[Part | None] = ()
    where: str | None = None
    survey: Survey | None = None
    mean_weight: float = 1.0  # of a survey's rows
    column_labels: Mapping[str, str] = field(default_factory=dict)

    @property
    def strata(self) -> str | None:
        return next((term.label for term in self.encoder.terms if term.role == "strata"), None)

    @property
    def intercept(self) -> bool:  # type: ignore[override]
        return self.encoder.intercept

    @property
    def response_name(self) -> str:  # type: ignore[override]
        return self.response.name

    @cached_property
    def names(self) -> list[str]:
        return self.encoder.names()

    @property
    def shown(self) -> slice:
        return self.encoder.shown

    @cached_property
    def shown_names(self) -> list[str]:
        return self.encoder.names(only_shown=True)

    @property
    def terms(self) -> dict[str, range]:
        return self.encoder.term_columns()

    @property
    def functions(self) -> Functions:
        return self.encoder.evaluator.functions

    @property
    def recodings(self) -> Sequence[tuple[range, Recoding]]:
        return self.encoder.recodings

    @property
    def smooths(self) -> list[Smooth]:
        return [piece for piece in self.encoder.pieces if isinstance(piece, Smooth)]

    def with_terms(self, terms: Sequence[Term], states: Json | None = None) -> FormulaModel:
        """Another model of the same variables, with any of the frozen states replaced."""
        old = self.encoder
        evaluator = replace(old.evaluator, states=old.evaluator.states | (states or {}))
        return replace(
            self,
            encoder=Encoder(terms, list(old.variables.values()), evaluator, bool(old.recodings)),
        )

    def problem(self, family: Family, training: Training, dropped: Dropped) -> Problem:
        """Of this model, for rows that were read and screened for one of the same variables."""
        rows = Rows(training.tables.map(lambda table: self.block(family, table)))
        return Problem(self, family, replace(training, rows=rows), dropped)

    def grouped(self, role: str) -> list[Grouped]:
        return self.encoder.grouped(role)

    def columns(self, atoms: Iterable[Atom]) -> list[str]:
        return _columns(self.encoder.evaluator, atoms)

    def _read(self, source: Source, names: Iterable[str]) -> Partitions[Table]:
        text = [name for name, kind in self.kinds.items() if kind == "text"]
        atoms = [*self.encoder.variables, *self.response.inputs]
        codes = kinds.codes(self.encoder.evaluator, atoms)
        return source.read(list(dict.fromkeys(names)), text, codes)

    def _conformed(self, table: Table) -> Table:
        return kinds.conformed(table, self.kinds, self.encoder.evaluator.zones)

    def _offsets(self, atoms: Iterable[Atom], table: Table) -> list[Array]:
        return [self.encoder.evaluator.finite(atom.node, table) for atom in atoms]

    def block(self, family: Family, table: Table) -> Block:
        """Rows with a response, none of whose values is missing."""
        rows = TableEncoder(self.encoder.evaluator, table, "raise", "fitted")
        X, y = self.encoder.encode(rows), self.response.values(family, table)
        offsets, name = self._offsets(self.offsets, table), self.response.name
        block = screening.training_block(X, y, name, family, table, self.roles, offsets)
        if "sampling" in self.roles:
            block = screening.sampled(block, table, self.roles["sampling"], self.mean_weight)
        return self._with_parts(block, rows)

    def _with_parts(self, block: Block, rows: TableEncoder) -> Block:
        if not self.parts:
            return block
        designs = tuple(part and part.encoder.encode(rows) for part in self.parts)
        offsets = (self._offsets(part.offsets if part else (), rows.table) for part in self.parts)
        shifts = tuple(np.sum(own, axis=0) if own else None for own in offsets)
        return replace(block, designs=designs, shifts=shifts)

    @property
    def part_terms(self) -> list[Term]:
        """Of the other parts, with their offsets."""
        own = [part for part in self.parts if part]
        offsets = [Term((atom,), "offset") for part in own for atom in part.offsets]
        return [term for part in own for term in part.encoder.terms] + offsets

    def observe(self, data: Any, family: Family) -> Problem:
        source = open_source(data, self.reading)
        atoms = [*self.response.inputs, *self.encoder.variables, *self.offsets]
        atoms += chain(*self.part_terms)
        tables, dropped, n_read = _kept_rows(
            partial(self._read, source), self.response, atoms, self.roles, self.where, "drop"
        )
        if "date" in self.kinds.values():
            tables = tables.map(self._conformed)
        else:
            tables.gather(lambda table: len(self._conformed(table)))
        rows = Rows(tables.map(lambda table: self.block(family, table)))
        return Problem(self, family, Training(rows, tables, source, n_read), dropped)

    def new_rows(
        self, data: Any, given: Mapping[str, Any], unseen: str, random: str = "fitted"
    ) -> NewRows:
        source, roles, values = open_source(data, self.reading), {}, {}
        for role, value in given.items():
            if isinstance(value, str) or (value is None and role in self.roles):
                roles[role] = value or self.roles[role]
            elif value is not None:
                roles[role] = f"{role}="
                values[f"{role}="] = value
        offsets = self.offsets if given.get("offset") is None else ()
        for role in set(roles) & set(self.roles):
            if given[role] is None:
                advice = f"It is the fit's {role}: add it, or give `{role}=`."
                _require_column(source, roles[role], advice)
        # Without their own effects, rows need no group; at zero, no variable of a random term.
        skipped = {"fitted": 0, "average": 1, "zero": None}[random]
        used = (
            term.atoms[skipped:] if skipped is not None else ()
            for term in self.encoder.terms
            if term.role == "random"
        )
        atoms = [
            *(a for term in self.encoder.terms if term.role != "random" for a in term),
            *chain(*used, *self.part_terms),
            *offsets,
        ]
        tables = self._read(source, [*self.columns(atoms), *set(roles.values()) - set(values)])
        needed = needs(self.encoder.evaluator, atoms, roles.values())
        for name, value in values.items():
            if hasattr(value, "__len__"):
                source.require_paired(f"`{name}`", value)
                screening.require_lengths({name: value}, tables.fold(len))

        def encode(table: Table) -> tuple[Block, Array | None]:
            table = screening.with_given(table, values)
            if (usable := screening.complete_rows(table, needed)) is not None:
                table = table.take(usable)
            table = self._conformed(table)
            if given.get("offset") is not None:
                screening.require_new_offset(table, roles)
            rows = TableEncoder(self.encoder.evaluator, table, unseen, random)
            X = self.encoder.encode(rows)
            block = screening.new_block(X, table, roles, self._offsets(offsets, table))
            block, is_new = self._with_parts(block, rows), rows.unseen
            if is_new is None:
                return block, usable
            if usable is None:
                return block.take(~is_new), ~is_new
            usable[usable] = ~is_new
            return block.take(~is_new), usable

        return NewRows(source, tables, encode)

    def remarks(self) -> list[str]:
        numeric = (atom for atom, v in self.encoder.variables.items() if v.levels is None)
        used = self.columns([*self.response.inputs, *numeric])
        dates = [name for name in used if self.kinds.get(name) == "date"]
        return [f"Dates are counted in days since 1970-01-01: {listing(dates)}."] if dates else []

    def to_json(self) -> Json:
        variables = list(self.encoder.variables.values())
        place = {variable.atom: index for index, variable in enumerate(variables)}
        return {
            "kind": "formula",
            "formula": self.description,
            "responses": [_atom_json(atom) for atom in self.response.atoms],
            "offsets": [_atom_json(atom) for atom in self.offsets],
            "variables": list(map(_variable_json, variables)),
            "terms": [_term_json(term, place) for term in self.encoder.terms],
            **({"recodes": True} if self.recodings else {}),
            **({"parts": [p and _part_json(p, place) for p in self.parts]} if self.parts else {}),
            "transforms": self.encoder.evaluator.states,
            "functions": sorted(self.functions),
            "roles": dict(self.roles),
            "columns": dict(self.kinds),
            "zones": self.encoder.evaluator.zones,
            "reading": self.reading,
            **({"where": self.where} if self.where else {}),
            **(
                {"survey": asdict(self.survey), "mean_weight": self.mean_weight}
                if self.survey
                else {}
            ),
            **({"labels": dict(self.column_labels)} if self.column_labels else {}),
        }

    @classmethod
    def from_json(cls, saved: Json, functions: Functions) -> FormulaModel:
        """A function that is not given again is needed only when the model meets data."""
        own = {name: functions.get(name) or _MissingFunction(name) for name in saved["functions"]}
        evaluator = Evaluator(own, dict(saved["transforms"]), dict(saved["zones"]))
        variables = [_variable(variable) for variable in saved["variables"]]
        terms = [_term(term, variables) for term in saved["terms"]]
        response = Response([_atom(atom) for atom in saved["responses"]], evaluator)
        offsets = [_atom(atom) for atom in saved["offsets"]]
        parts = [own and _part(own, variables, evaluator) for own in saved.get("parts", ())]
        shifts = [atom for part in parts if part for atom in part.offsets]
        evaluator.validate([*response.inputs, *(v.atom for v in variables), *offsets, *shifts])
        encoder = Encoder(terms, variables, evaluator, "recodes" in saved)
        text = str(saved["formula"])
        roles, reading = saved_roles(saved), ReadOptions(**saved["reading"]).given()
        model = cls(text, encoder, response, offsets, roles, dict(saved["columns"]), reading, parts)
        return replace(
            model,
            where=str(saved["where"]) if "where" in saved else None,
            survey=Survey(**saved["survey"]) if "survey" in saved else None,
            mean_weight=float(saved.get("mean_weight", 1)),
            column_labels={name: str(label) for name, label in saved.get("labels", {}).items()},
        )


@dataclass(frozen=True)
class _MissingFunction:
    name: str

    def __call__(self, *args: Any, **keywords: Any) -> None:
        raise FormulaError(
            f"This model uses your function {self.name!r}, which a file cannot hold. Open it from "
            f"Python with cm.load(path, functions={{{self.name!r}: ...}})."
        )


def _atom_json(atom: Atom) -> Json:
    return {"column" if atom.is_column else "expression": atom.name}


def _atom(saved: Json) -> Atom:
    if "column" in saved:
        return Atom.column(str(saved["column"]))
    return Atom.expression(saved["expression"])


def _term_json(term: Term, place: Mapping[Atom, int]) -> Any:
    """An ordinary term is just the places of its variables."""
    atoms = [place[atom] for atom in term]
    if term.role == "fixed":
        return atoms
    effects = [_term_json(each, place) for each in term.effects]
    own = {"role": term.role, "label": term.label, "correlated": term.is_correlated}
    return {"variables": atoms, "effects": effects, **own}


def _term(saved: Any, variables: Sequence[Variable]) -> Term:
    if isinstance(saved, list):
        return Term(tuple(variables[index].atom for index in saved))
    atoms, effects = _term(saved["variables"], variables).atoms, saved["effects"]
    effects = tuple(_term(list(each), variables) for each in effects)
    return Term(atoms, saved["role"], str(saved["label"]), effects, bool(saved["correlated"]))


def _part_json(part: Part, place: Mapping[Atom, int]) -> Json:
    terms = [_term_json(term, place) for term in part.encoder.terms]
    own = {"name": part.name, "option": part.option, "formula": part.text}
    return {**own, "terms": terms, "offsets": list(map(_atom_json, part.offsets))}


def _part(saved: Json, variables: Sequence[Variable], evaluator: Evaluator) -> Part:
    encoder = Encoder([_term(list(own), variables) for own in saved["terms"]], variables, evaluator)
    name, option, text = (str(saved[key]) for key in ("name", "option", "formula"))
    return Part(name, option, text, encoder, list(map(_atom, saved["offsets"])))


def _variable_json(variable: Variable) -> Json:
    own = {"levels": variable.levels, "labels": variable.labels}
    return {**_atom_json(variable.atom), **own, "comparison": variable.is_comparison}


def _variable(saved: Json) -> Variable:
    for names in saved["levels"], saved["labels"]:
        is_valid = names is None or (isinstance(names, list) and len(set(names)) == len(names) > 0)
        if not is_valid:
            raise ValueError("a variable's levels are not a list of different values")
    return Variable(_atom(saved), saved["levels"], saved["labels"], bool(saved["comparison"]))


def _require_column(source: Source, name: str, advice: str) -> None:
    try:
        source.resolve(name)
    except DataError as error:
        raise DataError(f"{error} {advice}") from None


def _columns(evaluator: Evaluator, atoms: Iterable[Atom]) -> list[str]:
    return list(dict.fromkeys(name for atom in atoms for name in evaluator.columns(atom.node)))


def _kept_rows(
    read: Callable[[list[str]], Partitions[Table]],
    response: Response,
    atoms: Sequence[Atom],
    roles: Mapping[str, str],
    where: str | None,
    missing: str,
) -> tuple[Partitions[Table], Dropped, int]:
    """The atoms' and the roles' columns, as `keep_rows` gives them, in the rows that are chosen."""
    evaluator = response.evaluator
    names = list(dict.fromkeys([*_columns(evaluator, atoms), *roles.values()]))
    needed = needs(evaluator, atoms, roles.values())
    if where is None:
        return screening.keep_rows(read(names), roles, response.name, missing, needed)
    subset = Subset(where, Evaluator(evaluator.functions))
    tables = read(list(dict.fromkeys([*names, *_columns(evaluator, [subset.atom])])))
    chosen = subset.choose(kinds.learn(subset.evaluator, [*atoms, subset.atom], tables)[0], names)
    chosen, dropped, _ = screening.keep_rows(chosen, roles, response.name, missing, needed)
    return chosen.map(subset.without_mark), dropped, tables.fold(len)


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
    options: PartOptions = PartOptions(),  # noqa: B008
    where: str | None = None,
    survey: Survey | None = None,
) -> Problem:
    """Read the formula and the data, screen the rows, and learn and freeze what the terms need.

    A fit `is_invariant` if it depends on the span of the columns alone, and not on their coding.
    """
    if not isinstance(text, str):
        raise FormulaError(
            f"A formula is text such as 'y ~ x', not {type(text).__name__}. It comes before the "
            "data. For X and y, use cm.glm_arrays."
        )
    source, evaluator = open_source(data), Evaluator(dict(functions))
    for name in survey.columns if survey else ():
        _require_column(source, name, "The survey names it.")
    roles = {**roles, "sampling": survey.weights} if survey and survey.weights else roles
    for role, name in roles.items():
        term = f" For an expression, add + offset({name}) to the formula." * (role == "offset")
        _require_column(source, name, f"`{role}` names a column.{term * ('(' in name)}")

    def others(responses: Sequence[Atom]) -> list[str]:
        inputs = (own for atom in responses for own in Response([atom], evaluator).inputs)
        design = survey.columns if survey else ()
        taken = set(map(source.resolve, [*_columns(evaluator, inputs), *roles.values(), *design]))
        return [name for name in source.names if name not in taken]

    formula = expand(parse(text), others, functions)
    for name in formula.absent:  # as where a name with a hyphen is read as a difference
        _require_column(source, name, ODD_NAME)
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
    codes = kinds.codes(evaluator, all_atoms)
    if family.response in ("classes", "ordered") and len(formula.responses) == 1:
        codes.add(formula.responses[0].name)
    tables, dropped, n_read = _kept_rows(
        partial(source.read, codes=codes), response, all_atoms, roles, where, missing
    )
    advance("Building the model matrix")
    tables, column_kinds = kinds.learn(evaluator, all_atoms, tables)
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
        source.labels_of(_columns(evaluator, all_atoms)),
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
