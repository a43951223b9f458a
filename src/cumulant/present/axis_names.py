"""What plots and the report call a model's mean, and the size of its rows."""

from __future__ import annotations

from cumulant.fitting.fitted import Fitted


def response_name(fit: Fitted) -> str:
    """For a censored response, that of the value itself: `time`, and not `Surv(time, event)`."""
    response = getattr(fit.model, "response", None)
    if response and response.censoring and response.censoring.kind != "interval":
        return str(next(iter(response.censoring.arguments.values())).name)
    return fit.model.response_name


def mean_name(fit: Fitted, is_rate: bool = False) -> str:
    family, response = fit.family, response_name(fit)
    if family.response == "binary" and family.labels:
        return f"Probability of {response} = {family.labels[1]}"
    if family.response in ("binary", "classes", "ordered"):
        return f"Probability of {response}"
    if family.mean_is_of_statistic:
        return "Mean of the statistic"
    return f"{'Rate' if is_rate else 'Mean'} of {response}"


def volume_name(fit: Fitted) -> str:
    model = fit.model
    has_offset = "offset" in model.roles or bool(getattr(model, "offsets", None))
    if "exposure" in model.roles or (has_offset and fit.family.link_name == "log"):
        return "Exposure"
    if "trials" in model.roles:
        return "Trials"
    return "Weight" if "weights" in model.roles else "Rows"
