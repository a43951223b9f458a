"""How a prediction comes about: the model matrix, and each term's share of the predictor."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from cumulant.engine.basis import Basis
from cumulant.engine.rows import Block
from cumulant.families.base import limit
from cumulant.fitting.fitted import Fitted
from cumulant.formula.encoder import Encoder
from cumulant.inference.prediction import as_numbers, for_rows, for_usable, new_rows
from cumulant.model.by_formula import FormulaModel
from cumulant.model.unseen import Unseen
from cumulant.support.memory import require
from cumulant.support.types import Array


def term_shares(fit: Fitted, data: Any, unseen: str, random: str, **given: Any) -> Any:
    new = new_rows(fit := fit.pruned, data, unseen, random, **given)
    model, (coefficients, drifts) = fit.model, fit.in_data()[0]
    if unseen == "average":
        raise ValueError("A new level's average is not split by term. Give unseen='reference'.")
    spans = {"Intercept": [0]} if model.intercept and not fit.family.has_thresholds else {}
    if isinstance(model, FormulaModel):
        for term, pieces in groupby(model.encoder.pieces, lambda piece: piece.term):
            name = f"(random | {term.label})" if term.role == "random" else term.name
            spans.setdefault(name, []).extend(
                column for piece in pieces for column in piece.columns
            )
    else:
        spans |= {name: list(columns) for name, columns in model.terms.items()}
    names, k = list(spans), len(coefficients)
    has_offset = given["offset"] is not None or bool({"offset", "exposure"} & set(model.roles))
    has_offset |= isinstance(model, FormulaModel) and bool(model.offsets)
    recoded = [
        (names.index(name), own)
        for name, own in model.terms.items()
        if own in dict(model.recodings)
    ]
    basis = fit.estimate.basis

    def shares(block: Block) -> Array:
        each = []
        for columns in spans.values():
            both = np.zeros((2, *coefficients.shape))
            both[..., columns] = coefficients[:, columns], drifts[:, columns]
            drift = block.X.times(both[1]) if drifts.any() else np.zeros((k, 1))
            each.append(limit(block.X.times(both[0]), drift))
        for place, levels in recoded:  # a contrast is about the mean of the levels
            mean = coefficients[:, levels].sum(axis=1, keepdims=True) / (len(levels) + 1)
            each[0], each[place] = each[0] + mean, each[place] - mean
        if block.offset is not None:
            each.append(np.broadcast_to(block.offset, (k, len(block))))
        return np.stack(each, axis=1).reshape(-1, len(block))

    names += ["offset"] * has_offset
    if classes := fit.family.predictors:
        names = [f"{label}:{name}" for label in classes for name in names]
    # The shares are of the data's own columns, so the rows must not be put in the working basis.
    plain = replace(Basis.plain(len(basis.aliased)), aliased=basis.aliased, probe=basis.probe)
    parameters = np.append(coefficients, fit.estimate.parameters[coefficients.size :])
    predictor = replace(
        fit.predictor, estimate=replace(fit.estimate, basis=plain, parameters=parameters)
    )
    return new.source.collect(
        for_rows(new, predictor, shares, len(names)), as_numbers("terms", names)
    )


def design(fit: Fitted, data: Any) -> Any:
    """The columns that the mean's coefficients multiply."""
    model, first = fit.model, int(fit.family.has_thresholds and not fit.model.shown.start)
    if isinstance(model, FormulaModel):
        own = model.encoder
        plain = Encoder(own.terms, list(own.variables.values()), own.evaluator)
        fixed = [term for term in own.terms if term.role == "fixed"]
        encoder, _ = plain.keeping(fixed)
        model = replace(model, encoder=encoder, offsets=(), parts=(), roles={})
    names = list(fit.parameters.columns[first:])

    def matrix(block: Block) -> Array:
        require(3 * len(block) * len(names), "The model matrix, written out,", "Give fewer rows.")
        dense, coded, places = block.X.parts()
        return np.hstack([dense, coded.toarray()])[:, places[len(places) - len(names) :]].T

    if data is None:
        training = fit.rows().training
        if isinstance(model, FormulaModel):
            rows = training.tables.gather(lambda t: matrix(Block(encoder.design(t), np.empty(0))))
        else:
            rows = training.rows.gather(matrix)
        return as_numbers("", names)(np.hstack(rows), training.source.labels(training.tables))
    new = model.new_rows(data, {}, Unseen())
    return new.source.collect(for_usable(new, matrix, len(names)), as_numbers("", names))
