"""What a level that the fit never saw is taken to be."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce

import numpy as np

from cumulant.families.base import NO_DRIFT
from cumulant.formula.encoder import Encoder
from cumulant.formula.rows import TableEncoder
from cumulant.formula.tabulated import Tabulated, tabulated
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable
from cumulant.support.errors import DataError
from cumulant.support.types import Array

RULES = ("raise", "nan", "reference", "average")


@dataclass(frozen=True)
class Unseen:
    """The average needs each factor's `weights` by level. It also needs, for the mean and then for
    each other part, the coefficients and any direction of separation, as (2, k, p)."""

    rule: str = "raise"
    weights: Mapping[str, Array] = field(default_factory=dict)
    coefficients: Sequence[Array] = ()

    @property
    def stands_in(self) -> bool:
        return self.rule in ("reference", "average")

    def stand_in(self, variable: Variable) -> int:
        """The level that rows with a new one are encoded with. For the average it is the level
        with the most weight, and `shift` then adds the difference."""
        if self.rule == "reference":
            return max(variable.reduced.reference, 0)
        if variable.atom.name not in self.weights:
            raise DataError(
                f"{variable.atom.name!r} has a new level, and there is no average effect to give "
                "it: that needs the levels' weights, which a model saved in format version 1 "
                "lacks, and it has no interval. Give unseen='reference' or unseen='nan'."
            )
        return int(np.argmax(self.weights[variable.atom.name]))

    def averaged(self, encoder: Encoder, term: Term, part: int = 0) -> list[Tabulated]:
        """The term's tables, with one more level for each factor: the average of those whose
        effects are finite."""
        both = (tabulated(encoder, term, own) for own in self.coefficients[part])
        tables = []
        for (variables, effects), (_, drifts) in zip(*both, strict=True):
            for axis, variable in ((j, v) for j, v in enumerate(variables, 1) if v.levels):
                heaviest = drifts.take([self.stand_in(variable)], axis)
                weights = np.moveaxis(np.abs(drifts - heaviest) <= NO_DRIFT, axis, -1)
                weights = np.moveaxis(weights * self.weights[variable.atom.name], -1, axis)
                mean = np.average(effects, axis, weights, keepdims=True)
                effects, drifts = np.append(effects, mean, axis), np.append(drifts, heaviest, axis)
            tables.append(Tabulated(variables, effects))
        return tables

    def shift(self, encoder: Encoder, rows: TableEncoder, part: int = 0) -> Array | None:
        """What to add to the rows' (k, n) predictors, to turn their stand-ins into the average."""
        terms = [t for t in encoder.terms if t.role != "random" and rows.unseen.keys() & t.atoms]
        if self.rule != "average" or not terms:
            return None
        is_new = reduce(np.logical_or, rows.unseen.values())
        new_rows = rows.table.take(is_new)
        shifts = np.zeros((self.coefficients[part].shape[1], len(is_new)))
        for term in terms:
            if term.role == "smooth":
                raise DataError(
                    f"{term.label} has no average curve for a new level. Give unseen='reference' "
                    "or unseen='nan'."
                )
            for variables, effects in self.averaged(encoder, term, part):
                # The factors' axes go first, then the numbers', and the predictors' last.
                order = sorted(range(len(variables)), key=lambda j: not variables[j].levels)
                effects = effects.transpose(*(j + 1 for j in order), 0)
                encoded, wanted = [], []
                for variable in (variable for variable in variables if variable.levels):
                    codes, places = rows.levels(variable)
                    encoded.append(places[codes[is_new]])
                    wanted.append(encoded[-1].copy())
                    if variable.atom in rows.unseen:  # the average is the last level
                        wanted[-1][rows.unseen[variable.atom][is_new]] = -1
                gaps = effects[tuple(wanted)] - effects[tuple(encoded)]
                for variable in (variable for variable in variables if not variable.levels):
                    values = variable.numbers(rows.evaluator, new_rows)
                    gaps = np.einsum("nm...,mn->n...", gaps, values)
                shifts[:, is_new] += gaps.T
        return shifts
