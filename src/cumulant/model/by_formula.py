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
from cumulant.data.source import Source, require_column
from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.families.base import Family
from cumulant.formula import saving
from cumulant.formula.contrasts import Recoding
from cumulant.formula.encoder import Encoder
from cumulant.formula.evaluate import Functions
from cumulant.formula.grouped import Grouped
from cumulant.formula.missing import needs
from cumulant.formula.naming import atoms_in, find_term, made_factors, short_name
from cumulant.formula.rows import TableEncoder
from cumulant.formula.smooths import Smooth
from cumulant.formula.syntax import Atom
from cumulant.formula.terms import Term
from cumulant.model import exposure, kinds, screening
from cumulant.model.base import Dropped, Model, NewRows, Part, Problem, Training, saved_roles
from cumulant.model.parts import part_from, part_json
from cumulant.model.response import Response
from cumulant.model.subset import kept_rows
from cumulant.model.survey import Survey
from cumulant.model.unseen import Unseen
from cumulant.support.errors import FormulaError, listing
from cumulant.support.partitions import Partitions, add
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
        """This model's problem, on rows that were screened for a model of the same variables."""
        rows = Rows(training.tables.map(lambda table: self.block(family, table)))
        return Problem(self, family, replace(training, rows=rows), dropped)

    def grouped(self, role: str) -> list[Grouped]:
        return self.encoder.grouped(role)

    def columns(self, atoms: Iterable[Atom]) -> list[str]:
        return self.encoder.evaluator.read_by(atoms)

    def _read(
        self, source: Source, names: Iterable[str], also: Sequence[Atom] = ()
    ) -> Partitions[Table]:
        text = [name for name, kind in self.kinds.items() if kind == "text"]
        atoms = [*self.encoder.variables, *self.response.inputs, *also]
        codes = kinds.codes(self.encoder.evaluator, atoms)
        return source.read(list(dict.fromkeys(names)), text, codes)

    def _conformed(self, table: Table) -> Table:
        return kinds.conformed(table, self.kinds, self.encoder.evaluator.zones)

    def _offsets(self, atoms: Iterable[Atom], table: Table) -> list[Array]:
        return [self.encoder.evaluator.finite(atom.node, table) for atom in atoms]

    def block(self, family: Family, table: Table, unseen: Unseen = Unseen()) -> Block:
        """Encode rows that have a response, and no missing values."""
        rows = self._rows(table, unseen)
        X, y = self.encoder.encode(rows), self.response.values(family, table)
        offsets, name = self._offsets(self.offsets, table), self.response.name
        block = screening.training_block(X, y, name, family, table, self.roles, offsets)
        if "sampling" in self.roles:
            block = screening.sampled(block, table, self.roles["sampling"], self.mean_weight)
        return self._completed(block, rows, unseen)

    def _rows(self, table: Table, unseen: Unseen, random: str = "fitted") -> TableEncoder:
        stand_in = unseen.stand_in if unseen.stands_in else None
        return TableEncoder(self.encoder.evaluator, table, random, stand_in)

    def _completed(self, block: Block, rows: TableEncoder, unseen: Unseen) -> Block:
        """The block with its other parts, and with the average effect for any new level."""
        if rows.unseen and (shift := unseen.shift(self.encoder, rows)) is not None:
            block = replace(block, offset=add(block.offset, shift[0] if len(shift) == 1 else shift))
        if not self.parts:
            return block
        designs, shifts = tuple(part and part.encoder.encode(rows) for part in self.parts), []
        for j, part in enumerate(self.parts, 1):
            offsets = self._offsets(part.offsets if part else (), rows.table)
            if part and (shift := unseen.shift(part.encoder, rows, j)) is not None:
                offsets.extend(shift)
            shifts.append(np.sum(offsets, axis=0) if offsets else None)
        return replace(block, designs=designs, shifts=tuple(shifts))

    @property
    def offset_atoms(self) -> list[Atom]:
        """The formula's offsets, and any column that is the `offset`."""
        return [
            *self.offsets,
            *(Atom.column(name) for role, name in self.roles.items() if role == "offset"),
        ]

    def offset(self, table: Table) -> Array | None:
        """The sum of all offsets, and the log of any exposure."""
        return screening.total_offset(table, self.roles, self._offsets(self.offsets, table), False)

    def volume(self, family: Family) -> Callable[[Table], Array]:
        shifts = [partial(self.encoder.evaluator.finite, atom.node) for atom in self.offsets]
        return partial(exposure.volume, family, self.roles, shifts)

    @property
    def part_terms(self) -> list[Term]:
        """The terms of the other parts, with their offsets."""
        own = [part for part in self.parts if part]
        offsets = [Term((atom,), "offset") for part in own for atom in part.offsets]
        return [term for part in own for term in part.encoder.terms] + offsets

    @property
    def atoms(self) -> list[Atom]:
        """All that a row of the fit needs."""
        own = *self.response.inputs, *self.encoder.variables, *self.offsets
        return list(dict.fromkeys(chain(own, *self.part_terms)))

    def observe(
        self, data: Any, family: Family, where: str | None, unseen: Unseen = Unseen()
    ) -> Problem:
        source, atoms = open_source(data, self.reading), self.atoms
        tables, dropped, n_read = kept_rows(
            partial(self._read, source), self.response, atoms, self.roles, where, "drop"
        )
        if "date" in self.kinds.values():
            tables = tables.map(self._conformed)
        else:  # nothing to convert, but dates where the fit had none are refused
            tables.gather(lambda table: len(self._conformed(table)))
        encode = partial(self.block, family, unseen=unseen)
        if unseen.rule != "raise":
            usable = tables.map(lambda table: table.without_faults(encode)[0])
            if count := usable.fold(len):  # or else the first fault is raised
                dropped = dropped._replace(rows=dropped.rows + tables.fold(len) - count)
                tables = usable
        rows = Rows(tables.map(encode))
        return Problem(self, family, Training(rows, tables, source, n_read), dropped)

    def _new_roles(
        self, source: Source, given: Mapping[str, Any]
    ) -> tuple[dict[str, str], dict[str, Any]]:
        """Each role's column in new data. Values that were given in place of a column's name get
        a made-up name, and are the second result."""
        roles, values = {}, {}
        for role, value in given.items():
            if value is None and role in self.roles:
                roles[role] = self.roles[role]
                advice = f"It is the fit's {role}: add it, or give `{role}=`."
                require_column(source, roles[role], advice)
            elif isinstance(value, str):
                roles[role] = value
            elif value is not None:
                roles[role] = f"{role}="
                values[f"{role}="] = value
        return roles, values

    def _predictors(self, random: str) -> list[Atom]:
        """The atoms that a prediction needs. An average over the random effects needs no groups,
        and with those effects at zero their slopes' variables are not needed either."""
        needed = {"fitted": slice(None), "average": slice(1, None), "zero": slice(0)}[random]
        terms = self.encoder.terms
        return [
            *chain(*(term for term in terms if term.role != "random")),
            *chain(*(term.atoms[needed] for term in terms if term.role == "random")),
            *chain(*self.part_terms),
        ]

    def new_rows(
        self,
        data: Any,
        given: Mapping[str, Any],
        unseen: Unseen,
        random: str = "fitted",
        also: Sequence[Atom] = (),
    ) -> NewRows:
        """The tables also hold the columns that the atoms `also` read."""
        source = open_source(data, self.reading)
        roles, values = self._new_roles(source, given)
        offsets = self.offsets if given.get("offset") is None else ()
        atoms = [*self._predictors(random), *offsets, *also]
        names = [*self.columns(atoms), *set(roles.values()) - set(values)]
        tables = self._read(source, names, also)
        needed = needs(self.encoder.evaluator, atoms, roles.values())
        for name, value in values.items():
            if hasattr(value, "__len__"):
                source.require_paired(f"`{name}`", value)
                screening.require_lengths({name: value}, tables.fold(len))

        def block(table: Table) -> Block:
            rows = self._rows(table, unseen, random)
            X = self.encoder.encode(rows)
            own = screening.new_block(X, table, roles, self._offsets(offsets, table))
            return self._completed(own, rows, unseen)

        def encode(whole: Table) -> tuple[Block, Array | None]:
            table = screening.with_given(whole, values)
            if (usable := screening.complete_rows(table, needed)) is not None:
                table = table.take(usable)
            table = self._conformed(table)
            if given.get("offset") is not None:
                screening.require_new_offset(table, roles)
            if unseen.rule == "raise":
                return block(table), usable
            rest, own = table.without_faults(block)
            return own, usable if rest is table else np.isin(whole.positions, rest.positions)

        return NewRows(source, tables, encode)

    def term_named(self, name: str) -> str | None:
        if name in self.terms:
            return name
        fixed = (term for term in self.encoder.terms if term.role == "fixed")
        try:
            term = find_term(fixed, self.encoder.evaluator, atoms_in(name))
        except FormulaError:
            return None
        return term.name if term and term.name in self.terms else None

    @cached_property
    def made_factors(self) -> dict[Atom, str]:
        return made_factors(self.encoder)

    def shortened(self, text: str) -> str:
        for atom in self.made_factors:
            text = text.replace(atom.name, short_name(self.encoder.evaluator, atom.node))
        return text

    def remarks(self) -> list[str]:
        numeric = (atom for atom, v in self.encoder.variables.items() if v.levels is None)
        used = self.columns([*self.response.inputs, *numeric])
        dates = [name for name in used if self.kinds.get(name) == "date"]
        return [f"Dates are counted in days since 1970-01-01: {listing(dates)}."] if dates else []

    def to_json(self) -> Json:
        variables = list(self.encoder.variables.values())
        place = {variable.atom: index for index, variable in enumerate(variables)}
        optional = {
            "recodes": bool(self.recodings),
            "as_numpy": self.encoder.evaluator.as_numpy,
            "parts": [part and part_json(part, place) for part in self.parts],
            "where": self.where,
            "survey": self.survey and asdict(self.survey),
            "mean_weight": self.survey and self.mean_weight,
            "labels": dict(self.column_labels),
        }
        return {
            "kind": "formula",
            "formula": self.description,
            "responses": list(map(saving.atom_json, self.response.atoms)),
            "offsets": list(map(saving.atom_json, self.offsets)),
            "variables": list(map(saving.variable_json, variables)),
            "terms": [saving.term_json(term, place) for term in self.encoder.terms],
            "transforms": self.encoder.evaluator.states,
            "functions": sorted(self.functions),
            "roles": dict(self.roles),
            "columns": dict(self.kinds),
            "zones": self.encoder.evaluator.zones,
            "reading": self.reading,
            **{key: value for key, value in optional.items() if value},
        }

    @classmethod
    def from_json(cls, saved: Json, functions: Functions) -> FormulaModel:
        evaluator = saving.evaluator_from(saved, functions)
        variables = list(map(saving.variable_from, saved["variables"]))
        terms = [saving.term_from(term, variables) for term in saved["terms"]]
        response = Response(list(map(saving.atom_from, saved["responses"])), evaluator)
        offsets = list(map(saving.atom_from, saved["offsets"]))
        parts = [part and part_from(part, variables, evaluator) for part in saved.get("parts", ())]
        shifts = [atom for part in parts if part for atom in part.offsets]
        evaluator.validate([*response.inputs, *(v.atom for v in variables), *offsets, *shifts])
        return cls(
            description=str(saved["formula"]),
            encoder=Encoder(terms, variables, evaluator, "recodes" in saved),
            response=response,
            offsets=offsets,
            roles=saved_roles(saved),
            kinds=dict(saved["columns"]),
            reading=ReadOptions(**saved["reading"]).given(),
            parts=parts,
            where=str(saved["where"]) if "where" in saved else None,
            survey=Survey(**saved["survey"]) if "survey" in saved else None,
            mean_weight=float(saved.get("mean_weight", 1)),
            column_labels={name: str(label) for name, label in saved.get("labels", {}).items()},
        )
