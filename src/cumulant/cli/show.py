"""The `show` command, and a fit as the command prints it."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING, Any

from cumulant.cli import options, terminal

if TYPE_CHECKING:
    from cumulant.fit import Fit

EXAMPLES = options.examples(
    "cumulant show vote.json --exponentiate", "cumulant show vote.json --json"
)
_MEASURES = (
    *("nobs", "df_resid", "deviance", "null_deviance", "dispersion", "loglik", "aic", "bic"),
    *("solver", "converged", "n_iter"),
)


def show(
    model: options.Model,
    as_json: options.Json = False,
    exponentiate: options.Exponentiate = False,
    level: options.Level = 0.95,
) -> None:
    """Print the summary of a saved model."""
    from cumulant.storage import load

    terminal.say(described(load(model), as_json, exponentiate, level))


def described(
    fit: Fit, as_json: bool = False, exponentiate: bool = False, level: float = 0.95
) -> str:
    if not as_json:
        if not exponentiate and level == 0.95:
            return str(fit)
        return str(fit.summary(exponentiate=exponentiate, level=level))
    table = fit.table(level=level, **({"exponentiate": True} if exponentiate else {}))
    content = {
        "formula": fit._model.description,
        "family": fit.family.name,
        "link": fit.family.link_name,
        "coefficients": table.to_dict("index"),
        **{name: getattr(fit, name) for name in _MEASURES},
    }
    return json.dumps(_strict(content), indent=2, allow_nan=False)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null, "inf" and "-inf"."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _strict(each) for key, each in value.items()}
    if isinstance(value, (list, tuple)):
        return [_strict(each) for each in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value
