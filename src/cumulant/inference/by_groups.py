"""Predictions from one model for each group."""

from __future__ import annotations

from typing import Any

import numpy as np

from cumulant.data.table import Table
from cumulant.engine.rows import Block, Rows
from cumulant.fitting.by_groups import FittedGroups
from cumulant.fitting.stacks import Written
from cumulant.formula.terms import as_grouping
from cumulant.inference.prediction import as_numbers, in_rows, require_replaceable, warn_if_outside
from cumulant.model.unseen import Unseen
from cumulant.support.errors import DataError, listing, unknown
from cumulant.support.partitions import InMemory
from cumulant.support.threads import computing
from cumulant.support.types import Array


def predict_by(fits: FittedGroups, data: Any, kind: str, unseen: str, given: dict[str, Any]) -> Any:
    family, groups = fits.family, fits.groups
    if kind not in ("mean", "link"):
        raise ValueError(unknown("kind of prediction", kind, ["mean", "link"]))
    if unseen not in ("raise", "nan"):
        raise ValueError(unknown("setting of `unseen`", unseen, ["raise", "nan"]))
    require_replaceable(fits.model, family, given)
    new = fits.model.new_rows(
        data, given, Unseen(unseen), also=list(map(as_grouping, groups.names))
    )
    columns = family.predictors if kind == "link" else family.outcomes

    def for_table(table: Table) -> Array:
        result = np.full((len(columns or [kind]), len(table)), np.nan)
        with computing():
            block, usable = new.encode(table)
            table = table if usable is None else table.take(usable)
            codes = groups.codes(table) if len(table) else np.empty(0, dtype=int)
            if unseen == "raise" and (codes < 0).any():
                raise DataError(
                    f"There is no model for the {listing(groups.names)} in "
                    f"{table.row(int(codes.argmin()))}. To get NaN for such rows, give "
                    "unseen='nan' (--unseen nan)."
                )
            result[:, slice(None) if usable is None else usable] = _values(
                fits, block, codes, kind, len(result)
            )
        return result

    return new.source.collect(new.tables.map(for_table), as_numbers(kind, columns))


def _values(fits: FittedGroups, block: Block, codes: Array, kind: str, width: int) -> Array:
    values, is_stacked = np.full((width, len(codes)), np.nan), (codes >= 0) & fits.is_stacked[codes]
    if is_stacked.any():
        rows = Written.of(Rows(InMemory([block.take(np.flatnonzero(is_stacked))])))
        eta = np.einsum("np,np->n", rows.X, fits.table[0][codes[is_stacked]])
        eta = eta if rows.offset is None else eta + rows.offset
        values[:, is_stacked] = eta if kind == "link" else fits.family.mean(eta[None])
        warn_if_outside(fits.family, bool((fits.family.inside(eta) != eta)[np.isfinite(eta)].any()))
    rest = np.flatnonzero(~is_stacked & (codes >= 0))
    rest = rest[np.argsort(codes[rest], kind="stable")]
    for own in np.split(rest, np.flatnonzero(np.diff(codes[rest])) + 1) if len(rest) else ():
        if fit := fits.fit_if_any(int(codes[own[0]])):
            function = fit.mean if kind == "mean" else fit.predictor.link
            values[:, own] = in_rows(block.take(own), fit.predictor, function)
    return values
