"""Opening a saved or pickled model."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from cumulant.formula.evaluate import Functions
from cumulant.results import groups_file, model_file
from cumulant.results.fit import Fit
from cumulant.results.groups import GroupFits
from cumulant.results.kinds import result_of
from cumulant.support.types import Json


def load(path: str | os.PathLike[str], functions: Functions | None = None) -> Any:
    """Open what a fit's `save` wrote, or that of `glm_by`'s fits. `functions` are those that the
    formula was given.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 2]}).save("line.json")
    >>> cm.load("line.json").predict({"x": [3]}).round(6).tolist()
    [3.0]
    """
    return model_file.read(path, partial(from_json, functions=functions or {}))


def from_json(saved: Json, functions: Functions) -> Fit | GroupFits:
    """Pickles of every release call this by its name."""
    if saved["kind"] == groups_file.KIND:
        return GroupFits(groups_file.from_json(saved, functions))
    return result_of(model_file.from_json(saved, functions))
