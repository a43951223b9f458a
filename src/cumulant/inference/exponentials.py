"""What the exponential of a coefficient is a ratio of."""

from __future__ import annotations

from cumulant.fitting.fitted import Fitted


def has_ratios(fit: Fitted) -> bool:
    link = fit.family.link_name
    is_logged = link == "identity" and fit.model.response_name.startswith(("log(", "np.log("))
    return is_logged or link in ("log", "logit", "softmax", "cloglog")


def ratio_name(fit: Fitted) -> str:
    """What the exponential of a coefficient is. If it is nothing, that is an error."""
    family, link = fit.family, fit.family.link_name
    if not has_ratios(fit):
        raise ValueError(
            f"With the {link} link the exponential of a coefficient is not a ratio of anything. "
            "Use the coefficients as they are, or `margins`, or fit with a log or logit link."
        )
    if link == "identity":
        return "ratio of geometric means"
    if link == "cloglog":
        return "inverse hazard ratio" if family.response == "ordered" else "hazard ratio"
    if link != "log":
        return "odds ratio"
    if family.response == "binary" or (family.response == "number" and family.labels):
        return "risk ratio"
    return "rate ratio" if "exposure" in fit.model.roles else family.ratio_name
