"""A term's effect on the predictor, for every combination of its levels."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from cumulant.formula.encoder import Encoder
from cumulant.formula.grouped import Grouped
from cumulant.formula.products import Product
from cumulant.formula.terms import Term
from cumulant.formula.variables import Variable
from cumulant.support.types import Array


class Tabulated(NamedTuple):
    """After its first axis, `effects` has one for each variable: a factor's levels, or a number's
    columns. A row's effect is that at its levels, summed over the columns times their values."""

    variables: list[Variable]
    effects: Array


def tabulated(encoder: Encoder, term: Term, coefficients: Array) -> list[Tabulated]:
    """For (k, p) coefficients. An ordinary term has one table, and a grouping one for each effect.
    A smooth has none."""
    pieces = [piece for piece in encoder.pieces if piece.term == term]
    if pieces and isinstance(piece := pieces[0], Grouped):
        own = coefficients[:, piece.columns].reshape(-1, *piece.shape).swapaxes(1, 2)
        effects, rows = piece.effects, own.reshape(-1, piece.shape[0])
        assert isinstance(effects, Encoder)
        tables = [Tabulated([piece.group], own[..., 0])] * effects.intercept
        for inner in (table for each in effects.terms for table in tabulated(effects, each, rows)):
            values = inner.effects.reshape(*own.shape[:2], *inner.effects.shape[1:])
            tables.append(Tabulated([piece.group, *inner.variables], values))
        return tables
    if not (products := [piece for piece in pieces if isinstance(piece, Product)]):
        return []
    variables = [encoder.variables[atom] for atom in term]
    shape = len(coefficients), *(len(v.levels or v.labels or [0]) for v in variables)
    return [
        Tabulated(variables, sum((_spread(p, coefficients) for p in products), np.zeros(shape)))
    ]


def _spread(piece: Product, coefficients: Array) -> Array:
    """With an axis for each of the term's variables, of length 1 for those that it leaves out."""
    sizes = [len(part.coding.labels) for part in piece.parts]
    values = coefficients[:, piece.columns].T.reshape(*sizes[::-1], -1).T
    for axis, (variable, coding, _) in enumerate(piece.parts, 1):
        values = np.moveaxis(values, axis, -1)
        if coding.is_contrast:
            values = coding.recoding.effects(values) if coding.recoding else values @ coding.matrix
        elif coding.reference >= 0:
            values = np.insert(values, coding.reference, 0.0, axis=-1)
        elif variable.labels and len(coding.labels) < len(variable.labels):
            values = np.insert(values, len(coding.labels), 0.0, axis=-1)
        values = np.moveaxis(values, -1, axis)
    present = [part.variable.atom for part in piece.parts]
    return np.expand_dims(
        values, [j for j, atom in enumerate(piece.term, 1) if atom not in present]
    )
