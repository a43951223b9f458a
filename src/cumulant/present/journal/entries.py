"""A model's estimates under the names that a reader knows them by."""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np

from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.formula.encoder import Encoder
from cumulant.formula.products import Product
from cumulant.formula.syntax import Atom
from cumulant.formula.variables import Variable
from cumulant.inference import pooling
from cumulant.inference.curves import smooth_table
from cumulant.inference.exponentials import ratio_name
from cumulant.inference.tests.hypotheses import wald_test
from cumulant.inference.tests.limits import table_columns
from cumulant.model.by_formula import FormulaModel
from cumulant.present.axis_names import part_ratio
from cumulant.present.journal.facts import about_correction, facts, notes
from cumulant.present.marginal_summary import about_fitted_levels

CROSS = " \N{MULTIPLICATION SIGN} "
_WRAPPERS = ("C", "cut", "qcut", "group", "lump", "fill", "bs", "ns", "cr", "cc", "poly")


class RowKey(NamedTuple):
    """Rows of several models line up where these agree. `level` is empty for a term of one row."""

    part: str
    term: str
    level: str = ""


class Entry(NamedTuple):
    """One model's cell in a row."""

    kind: Literal["estimate", "reference", "curve", "test"]
    estimate: float = math.nan
    lower: float = math.nan
    upper: float = math.nan
    pvalue: float = math.nan
    df: float = math.nan  # of a curve


@dataclass(frozen=True)
class ModelColumn:
    """One column of a table. `terms` has the names by which each row may be asked for."""

    name: str
    measure: str
    interval: str
    is_ratio: bool
    entries: dict[RowKey, Entry]
    terms: dict[RowKey, set[str]]
    facts: dict[str, str]
    notes: list[str]
    tests: Mapping[tuple[str, str], float]  # of a term's levels together, by its part and name


class Labels:
    """Labels for columns and terms: the user's, or else those of the data's file.

    `asked` collects the names that were looked up, so that a misspelt one can be refused.
    """

    def __init__(self, given: Mapping[str, str], known: Mapping[str, str]) -> None:
        self._all = {**known, **given}
        self.asked: set[str] = set()

    def has(self, name: str) -> bool:
        self.asked.add(name)
        return name in self._all

    def of(self, name: str) -> str:
        self.asked.add(name)
        return str(self._all.get(name, name))

    def of_atom(self, atom: Atom, model: FormulaModel) -> str:
        """A factor or a curve is named for its variable, and any other expression as written."""
        columns = model.columns([atom])
        self.asked.update([atom.name, *columns])
        if atom.is_column or atom.name in self._all:
            return self.of(atom.name)
        inside = atom.node.args[0] if atom.function and atom.node.args else None  # type: ignore[attr-defined]
        if inside and (atom.function in _WRAPPERS or atom.function == "I"):
            return self.of_atom(Atom.expression(ast.unparse(inside)), model)
        names = "|".join(f"`{name}`|\\b{name}\\b(?![('\"])" for name in map(re.escape, columns))
        return (
            re.sub(names, lambda match: self.of(match[0].strip("`")), atom.name)
            if names
            else atom.name
        )


def of_fits(
    name: str,
    fits: Sequence[Fitted],
    labels: Labels,
    exponentiate: bool,
    level: float,
    method: str | None,
) -> Iterator[ModelColumn]:
    """For one fit, or for several that are pooled. A multinomial has a column for each class."""
    fit = fits[0]
    measure = ratio_name(fit) if exponentiate else "coefficient"
    if len(fits) == 1:
        columns = table_columns(fit, level, exponentiate, method=method)
    elif method in (None, "wald"):
        columns = pooling.coefficients(fits, level, is_corrected=method is None)
        columns = wald.exponentiated(columns) if exponentiate else columns
    else:
        raise ValueError("Pooled fits have Wald's limits alone. Leave out `method`.")
    columns["estimate"] = columns.get("corrected", columns["estimate"])
    blank = np.full(len(fit.parameters.names), np.nan)
    values = np.array([columns.get(k, blank) for k in ("estimate", "lower", "upper", "pvalue")]).T
    interval = _interval(level, "pvalue" in columns) * fit.has_errors
    classes = fit.family.predictors
    for j, own in enumerate(np.split(values, len(classes or [0]))):
        entries, terms = {}, {}
        for place, names, rows in _rows(fit, labels, exponentiate):
            if rows is None:
                entries[place] = Entry("reference", float(exponentiate))
            elif isinstance(rows, int):
                entries[place] = Entry("estimate", *own[rows])
            else:
                live = [j * len(own) + row for row in rows if not np.isnan(own[row, 0])]
                entries[place] = Entry("curve", pvalue=_joint(fits, live), df=len(live))
            terms[place] = names
        for place, names, entry in _smooths(fits, labels):
            entries[place], terms[place] = entry, names
        title = name if classes is None else f"{name}{': ' * bool(name)}{classes[j]}"
        remarks = list(notes(fits, method))
        if any(entry.kind == "curve" and entry.pvalue >= 0 for entry in entries.values()):
            remarks.append("A curve's p-value is for all its terms together.")
        yield ModelColumn(
            title,
            measure,
            interval,
            exponentiate,
            entries,
            terms,
            facts(fits, labels.of),
            remarks,
            {},
        )


def _interval(level: float, has_tests: bool) -> str:
    return f"{100 * level:g}% {'CI' if has_tests else 'CrI'}"


def _joint(fits: Sequence[Fitted], rows: Sequence[int]) -> float:
    """NaN where these coefficients have no Wald test."""
    names = [f"`{fits[0].parameters.names[row]}`" for row in rows]
    with suppress(TypeError, ValueError):
        test = wald_test(fits[0], names) if len(fits) == 1 else pooling.pooled_test(fits, names)
        return float(test["pvalue"])
    return math.nan


Row = tuple[RowKey, set[str], int | range | None]


def _rows(fit: Fitted, labels: Labels, exponentiate: bool) -> Iterator[Row]:
    """Each row of the table, the names that ask for it, and the place of its coefficient.

    A reference level has no place, and a spline has several.
    """
    model, names = fit.model, fit.parameters.names
    if not isinstance(model, FormulaModel):
        own = fit.parameters.columns[fit.family.has_thresholds :]
        given = dict(zip(model.terms, getattr(model, "labels", ()), strict=False))
        for row, name in enumerate(own):
            yield RowKey("", labels.of(given.get(name, name))), {name, given.get(name, name)}, row
        return
    skipped = model.shown.start or int(fit.family.has_thresholds)
    yield from _of_encoder(model, model.encoder, "", "", -skipped, labels)
    for part in filter(None, model.parts):
        first = names.index(f"{part.name}~{part.encoder.names()[0]}")
        title = {"zero_inflation": "Extra zeros", "hurdle": "Zeros"}.get(part.option, part.name)
        title = title.capitalize() + f" ({part_ratio(part)}s)" * exponentiate
        yield from _of_encoder(model, part.encoder, title, f"{part.name}~", first, labels)


def _of_encoder(
    model: FormulaModel, encoder: Encoder, part: str, prefix: str, first: int, labels: Labels
) -> Iterator[Row]:
    if encoder.intercept and first >= 0:
        yield RowKey(part, labels.of("Intercept")), {prefix + "Intercept"}, first
    taken: dict[str, str] = {}
    for term, columns in encoder.term_columns().items():
        pieces = [p for p in encoder.pieces if isinstance(p, Product) and p.term.name == term]
        atoms = pieces[0].term.atoms
        title = CROSS.join(labels.of_atom(atom, model) for atom in atoms)
        title = labels.of(term) if labels.has(term) else title
        title = title if taken.setdefault(title, term) == term else term
        names = {
            prefix + name for name in (term, *(model.columns(atoms) if len(atoms) == 1 else ()))
        }
        if any(encoder.variables[atom].labels for atom in atoms):
            yield RowKey(part, title), names, range(first + columns.start, first + columns.stop)
            continue
        for piece in pieces:
            rows: list[tuple[str, int | None]] = [
                (CROSS.join(filter(None, levels[::-1])), first + column)
                for levels, column in zip(
                    product(*_levels(piece)[::-1]), piece.columns, strict=True
                )
            ]
            variable, coding, _ = piece.parts[0]
            is_treated = coding.reference >= 0 and all(x.startswith("T.") for x in coding.labels)
            if len(atoms) == 1 and is_treated and not _is_flag(variable):
                rows.insert(coding.reference, (variable.level_names[coding.reference], None))
            yield from ((RowKey(part, title, level), names, row) for level, row in rows)


def _levels(piece: Product) -> list[list[str]]:
    """For each of its variables, what tells its columns apart."""
    return [
        [""]
        if _is_flag(variable) and list(coding.labels) == ["T.True"]
        else [x.removeprefix("T.") if coding.reference >= 0 else x for x in coding.labels]
        for variable, coding, _ in piece.parts
    ]


def _is_flag(variable: Variable) -> bool:
    """True against false needs no rows for its levels."""
    return variable.level_names == ["False", "True"] and variable.reduced.reference == 0


def _smooths(fits: Sequence[Fitted], labels: Labels) -> Iterator[tuple[RowKey, set[str], Entry]]:
    """Over several imputations the median p-value is taken (Bolt and others, 2022)."""
    if not isinstance(model := fits[0].model, FormulaModel) or not model.smooths:
        return
    tests = iter(np.median([smooth_table(fit)[["edf", "pvalue"]] for fit in fits], axis=0))
    for smooth in model.smooths:
        term = smooth.term
        title = CROSS.join(labels.of_atom(atom, model) for atom in term)
        title = labels.of(term.label) if labels.has(term.label) else f"{title} (smooth)"
        for curve in smooth.curves:
            edf, pvalue = next(tests)
            level = curve.name.partition("[")[2][:-1] if len(smooth.curves) > 1 else ""
            names = {term.label, curve.name, *model.columns(smooth.atoms)}
            yield RowKey("", title, level), names, Entry("curve", pvalue=pvalue, df=edf)


def of_contrasts(name: str, table: Any, labels: Labels) -> ModelColumn:
    """Subgroups stand under the name of their variable, beside the test of their interaction."""
    about, index = table.attrs, table.index
    centre = "corrected" if "corrected" in table else "estimate"
    values = table.reindex(columns=[centre, "lower", "upper", "pvalue", "interaction"])
    entries, tests = {}, {}
    for key, row in zip(index, values.to_numpy(), strict=True):
        *outer, comparison = map(str, key if index.nlevels > 1 else [key])
        comparison, variable = about["versus"][comparison], labels.of(index.names[-1])
        if about["by"]:
            what = ", ".join([*outer[1:], f"{variable}: {comparison}"])
            place = RowKey(what, labels.of(index.names[0]), outer[0])
            tests[place[:2]] = row[4]
        else:
            place = RowKey(", ".join(outer), variable, comparison)
        entries[place] = Entry("estimate", *row[:4])
    remarks = ["The p-value beside a variable is for its interaction."] * ("interaction" in table)
    if how := about.get("correction"):
        remarks.append(about_correction(how, "corrected" in table))
    if groups := about.get("fitted_groupings"):
        remarks.append(about_fitted_levels(list(map(labels.of, groups))))
    method, has_limits = about["adjust"], bool(values["lower"].notna().any())
    moved = ["p-values"] * ("pvalue" in table) + ["intervals"] * (has_limits and method != "holm")
    if method and moved:
        adjusted = " and ".join(moved).capitalize()
        remarks.append(f"{adjusted} are adjusted by {method.capitalize()}'s method.")
    interval = _interval(about["level"], "pvalue" in table) * has_limits
    terms = {place: set(index.names) for place in entries}
    return ModelColumn(
        name, about["measure"], interval, about["is_ratio"], entries, terms, {}, remarks, tests
    )


def stacked(results: Sequence[ModelColumn]) -> list[ModelColumn]:
    """Contrasts of one measure as one column, if no two have a row in common."""
    first, entries = results[0], {k: v for own in results for k, v in own.entries.items()}
    is_alike = len({(own.measure, own.interval) for own in results}) == 1
    if not is_alike or len(entries) < sum(len(own.entries) for own in results):
        return list(results)
    return [
        replace(
            first,
            name="",
            entries=entries,
            terms={k: v for own in results for k, v in own.terms.items()},
            tests={k: v for own in results for k, v in own.tests.items()},
            notes=list(dict.fromkeys(note for own in results for note in own.notes)),
        )
    ]
