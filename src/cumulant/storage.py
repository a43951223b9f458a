"""Opening a saved or pickled model."""

from __future__ import annotations

import os

from cumulant.formula.evaluate import Functions
from cumulant.results import model_file
from cumulant.results.fit import Fit
from cumulant.results.kinds import result_of
from cumulant.support.types import Json


def load(path: str | os.PathLike[str], functions: Functions | None = None) -> Fit:
    """Open a model that `Fit.save` wrote. `functions` are those that its formula was given.

    >>> import cumulant as cm
    >>> cm.glm("y ~ x", {"x": [0, 1, 2], "y": [1, 3, 2]}).save("line.json")
    >>> cm.load("line.json").predict({"x": [3]}).round(6).tolist()
    [3.0]
    """
    return result_of(model_file.read(path, functions or {}))


def from_json(saved: Json, functions: Functions) -> Fit:
    """Pickles of every release call this by its name."""
    return result_of(model_file.from_json(saved, functions))
