"""What plots and the report call a model's mean, and the size of its rows."""

from __future__ import annotations

import re

from cumulant.fitting.fitted import Fitted
from cumulant.inference.exponentials import ratio_name
from cumulant.model.base import Part
from cumulant.model.by_formula import FormulaModel
from cumulant.model.censoring import Censoring


def response_name(fit: Fitted) -> str:
    """That of the value itself: `time` and `g`, for `Surv(time, event)` and `C(g, levels=...)`."""
    if (censored := censoring(fit)) and censored.kind != "interval":
        return next(iter(censored.arguments.values())).name
    return re.sub(r"^C\((\w+|`[^`]*`)(,.*)?\)$", r"\1", fit.model.response_name)


def censoring(fit: Fitted) -> Censoring | None:
    return fit.model.response.censoring if isinstance(fit.model, FormulaModel) else None


def mean_name(fit: Fitted, is_rate: bool = False) -> str:
    family, response = fit.family, response_name(fit)
    if family.response == "binary" and family.labels:
        return f"Probability of {response} = {family.labels[1]}"
    if family.response in ("binary", "classes", "ordered"):
        return f"Probability of {response}"
    if family.mean_is_of_statistic:
        return "Mean of the statistic"
    if (censored := censoring(fit)) and censored.kind == "censored":
        response += ", before censoring"
    return f"{'Rate' if is_rate else 'Mean'} of {response}"


def ratios_name(fit: Fitted) -> str:
    """What all the coefficients' exponentials are. A further part has a link of its own."""
    parts = (part for part in fit.model.parts if part and part.encoder.names() != ["Intercept"])
    others = ", ".join(f"{part_ratio(part)} for {part.name}~" for part in parts)
    return ratio_name(fit) + f" ({others})" * bool(others)


def part_ratio(part: Part) -> str:
    return "ratio" if part.option == "dispersion" else "odds ratio"


def volume_name(fit: Fitted) -> str:
    model = fit.model
    has_offset = "offset" in model.roles or bool(getattr(model, "offsets", None))
    if "exposure" in model.roles or (has_offset and fit.family.link_name == "log"):
        return "Exposure"
    if "trials" in model.roles:
        return "Trials"
    return "Weight" if "weights" in model.roles else "Rows"
