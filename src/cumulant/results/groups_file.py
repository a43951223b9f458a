"""The models of many groups as one file: their formula once, their table, and each one's fit."""

from __future__ import annotations

from functools import cache

import numpy as np

from cumulant.families import registry
from cumulant.fitting.by_groups import FittedGroups
from cumulant.fitting.fitted import Fitted
from cumulant.formula.evaluate import Functions
from cumulant.model.base import Dropped
from cumulant.model.by_formula import FormulaModel
from cumulant.model.grouping import Groups
from cumulant.results import model_file
from cumulant.support.errors import WARNINGS, DataError
from cumulant.support.json_numbers import decode, packed
from cumulant.support.progress import advance
from cumulant.support.types import Json

KIND = "groups"


def to_json(fits: FittedGroups) -> Json:
    def own(group: int) -> Json | str:
        advance(f"Saving: group {group + 1:,} of {len(fits.groups):,}", group / len(fits.groups))
        try:
            return model_file.own_json(fits.fit(group))
        except (ValueError, np.linalg.LinAlgError) as error:
            return str(error)

    groups = fits.groups
    return {
        **model_file.heading(KIND, fits.model),
        "family": registry.to_json(fits.family),
        "groups": {
            "names": list(groups.names),
            "levels": groups.levels,
            "places": groups.places.tolist(),
        },
        "names": fits.names,
        "table": packed(fits.table.ravel()),
        "statuses": fits.statuses.tolist(),
        "nobs": packed(fits.nobs),
        "stacked": fits.is_stacked.tolist(),
        "dropped": fits.dropped._asdict(),
        "warnings": [[type(warning).__name__, str(warning)] for warning in fits.notes],
        "fits": list(map(own, range(len(groups)))),
    }


def from_json(saved: Json, functions: Functions) -> FittedGroups:
    model, own = FormulaModel.from_json(saved["model"], functions), saved["groups"]
    groups = Groups(list(map(str, own["names"])), own["levels"], np.array(own["places"], dtype=int))
    count, names = len(groups.index), list(map(str, saved["names"]))

    @cache
    def fit(group: int) -> Fitted:
        if isinstance(content := saved["fits"][group], str):
            raise DataError(content)
        return model_file.with_model(content, model)

    return FittedGroups(
        model,
        registry.from_json(saved["family"]),
        groups,
        names,
        decode(saved["table"], 3, count, len(names)),
        np.array(saved["statuses"], dtype=object).reshape(count),
        decode(saved["nobs"], count),
        np.array(saved["stacked"], dtype=bool).reshape(count),
        Dropped(int(saved["dropped"]["rows"]), dict(saved["dropped"]["by_column"])),
        fit,
        tuple(WARNINGS[category](str(message)) for category, message in saved["warnings"]),
    )
