"""The content of an earlier version's model file, as today's. A model keeps its own meaning."""

from __future__ import annotations

import copy

from cumulant.families import registry
from cumulant.support.types import Json


def migrated(saved: Json) -> Json:
    return _from_version_1(copy.deepcopy(saved)) if saved["version"] == 1 else saved


def _from_version_1(saved: Json) -> Json:
    """There a comparison is a number, every table is Wald's, and clusters do not set t."""
    for variable in saved["model"].get("variables", ()):
        variable["comparison"] = False
    saved["model"] |= {"zones": {}, "reading": {}}
    measures, family = saved["measures"], registry.from_json(saved["family"])
    measures["scatter"] = [measures["dispersion"], family.estimates_dispersion]
    measures["unsupported"] = []
    if triangle := measures["covariance"]:  # which it lacks beyond 1,000 parameters
        measures["covariance"] = {"core": triangle}
    if saved["kind"] == "likelihood":
        saved["own"] = {"firth": False, "errors": None, "errors_df": None, "profile": None} | saved[
            "own"
        ]
    if saved["kind"] == "bayesian":  # its posterior is normal, and knows no earlier batches
        saved["own"]["history"]["df"] = "inf"
        saved["own"]["posterior"] |= dict.fromkeys(["seen", "skew", "variational"])
    return saved
