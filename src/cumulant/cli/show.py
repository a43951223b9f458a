"""The `show` command, and a fit as the command prints it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from cumulant.cli import json_output, options, terminal
from cumulant.cli.wording import for_command

if TYPE_CHECKING:
    from cumulant.fitting.fitted import Fitted
    from cumulant.present.page import Page
    from cumulant.results.fit import Fit
    from cumulant.results.groups import GroupFits

EXAMPLES = options.examples(
    "cumulant show vote.json --exponentiate", "cumulant show vote.json --json"
)
_MEASURES = (
    *("nobs", "df_resid", "deviance", "null_deviance", "dispersion", "loglik", "aic", "bic"),
    *("alpha", "l1_ratio", "effective_df", "log_evidence", "solver", "converged", "n_iter"),
)
_FAMILY_PARAMETERS = ("theta", "power", "df", "precision", "scale", "thresholds", "covariance")


def show(
    model: options.Model,
    as_json: options.Json = False,
    exponentiate: options.Exponentiate = False,
    level: options.Level = 0.95,
) -> None:
    """Print the summary of a saved model."""
    options.check_level(level)
    terminal.say(described(options.loaded_any(model), as_json, exponentiate, level))


def described(fit: Fit | GroupFits, as_json: bool, exponentiate: bool, level: float) -> str:
    from cumulant.results.fit import Fit, state_of

    if not isinstance(fit, Fit):
        return _of_groups(fit, as_json, exponentiate or level != 0.95)
    if not as_json:
        return _text(fit.summary(exponentiate=exponentiate, level=level))
    state, family, cv = state_of(fit), fit.family, getattr(fit, "cv", None)
    content = {
        "formula": state.model.description,
        "family": family.name,
        "link": family.link_name,
        "family_parameters": _those_present(family, _FAMILY_PARAMETERS),
        "classes": family.labels if family.response != "columns" else (),
        "coefficients": _coefficients(state, level, exponentiate),
        "level": level if state.has_errors else None,
        "robust": state.robust and state.robust.description,
        "firth": state.firth,
        "exponentiated": exponentiate,
        **({"where": state.model.where} if state.model.where else {}),
        "dropped": state.dropped.rows,
        **_those_present(fit, _MEASURES),
        **({"cv": _those_present(cv, ["best", "one_se"])} if cv else {}),
        **_structure(fit),
        "warnings": _warnings(state.warnings),
    }
    return json_output.dumps(content)


def _text(page: Page) -> str:
    return replace(page, notes=list(map(for_command, page.notes))).text()


def _of_groups(fits: GroupFits, as_json: bool, has_limits: bool) -> str:
    from cumulant.present.groups_summary import groups_page

    if has_limits:
        raise ValueError(
            "Models by group show their coefficients alone. Leave out --exponentiate and --level."
        )
    if not as_json:
        return _text(groups_page(fits._state))
    tables = {"estimate": fits.coef, "se": fits.se, "pvalue": fits.pvalues}
    values, names = {key: table.to_numpy() for key, table in tables.items()}, list(fits.coef)
    keys = fits.status.index.to_frame().to_dict("records")
    groups = [
        {
            "group": key,
            "status": status,
            "nobs": nobs,
            "coefficients": {
                name: {k: v[i, j] for k, v in values.items()} for j, name in enumerate(names)
            },
        }
        for i, (key, status, nobs) in enumerate(zip(keys, fits.status, fits.nobs, strict=True))
    ]
    state = fits._state
    content = {"formula": state.model.description, "groups": groups}
    return json_output.dumps(content | {"warnings": _warnings(state.warnings())})


def _warnings(warnings: Iterable[Warning]) -> list[dict[str, str]]:
    return [{"kind": type(own).__name__, "message": for_command(str(own))} for own in warnings]


def _coefficients(fit: Fitted, level: float, exponentiate: bool) -> dict[str, Any]:
    """The rows of `fit.table()`, without the time that pandas takes to load."""
    from cumulant.inference.tests.limits import table_columns

    columns = table_columns(fit, level, exponentiate)
    return {
        name: {key: column[j] for key, column in columns.items()}
        for j, name in enumerate(fit.parameters.names)
    }


def _structure(fit: Fit) -> dict[str, Any]:
    from cumulant.fitting.marginal.fitted import FittedMarginal
    from cumulant.results.fit import state_of

    model, content = (state := state_of(fit)).model, dict[str, Any]()
    if state.constraints:
        content["constraints"] = [
            dict(zip(("name", "rule", "active"), c[:3], strict=True)) for c in state.constraints
        ]
    if model.parts:
        content["parts"] = {part.option: part.text for part in model.parts if part}
    if isinstance(state, FittedMarginal):
        content |= {"criterion": "reml" if state.reml else "ml", "quadrature": state.quadrature}
    if model.grouped("random"):
        content["random"] = {
            name: {
                "levels": len(own.effects),
                "sd": own.sd.to_dict(),
                "correlation": own.correlation.to_dict(),
            }
            for name, own in fit.random.items()
        }
    return content | ({"smooths": fit.smooths.to_dict("index")} if model.smooths else {})


def _those_present(owner: object, names: Iterable[str]) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(owner, name, None)) is not None}
