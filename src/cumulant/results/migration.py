"""The content of an earlier version's model file, as today's. A model keeps its own meaning."""

from __future__ import annotations

import copy

from cumulant.families import registry
from cumulant.support.types import Json


def migrated(saved: Json) -> Json:
    return _from_version_1(copy.deepcopy(saved)) if saved["version"] == 1 else saved


def _from_version_1(saved: Json) -> Json:
    """In version 1 a comparison such as I(x > 0) is a number and not a factor, expressions follow
    NumPy's rules, Firth's fits have Wald's limits, and clustered errors keep the model's own
    degrees of freedom."""
    for variable in saved["model"].get("variables", ()):
        variable["comparison"] = False
    saved["model"] |= {"zones": {}, "reading": {}, "as_numpy": True}
    measures, family = saved["measures"], registry.from_json(saved["family"])
    measures["scatter"] = [measures["dispersion"], family.estimates_dispersion]
    measures["unsupported"] = []
    if triangle := measures["covariance"]:  # version 1 kept none beyond 1,000 parameters
        measures["covariance"] = {"core": triangle}
    if saved["kind"] == "likelihood":
        defaults = {"firth": False, "errors": None, "errors_df": None, "profile": None}
        saved["own"] = defaults | saved["own"]
    if saved["kind"] == "bayesian":  # its posterior is normal, and knows no earlier batches
        saved["own"]["history"]["df"] = "inf"
        saved["own"]["posterior"] |= dict.fromkeys(["seen", "skew", "variational"])
    return saved
