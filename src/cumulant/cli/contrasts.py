"""The `contrasts` command."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from cumulant.cli import json_output, options, table, terminal
from cumulant.cli.options import option

EXAMPLES = options.examples(
    "cumulant contrasts vote.json voters.csv party --pairs --adjust tukey",
    "cumulant contrasts vote.json voters.csv age --at 30 --at 60 --by party --scale ratio",
)
_WHAT = "Comparison"


@options.reading_data
def contrasts(
    model: options.Model,
    data: options.Data,
    variable: Annotated[str, typer.Argument(metavar="VARIABLE", help="Whose values to compare.")],
    by: Annotated[str | None, option(_WHAT, "COLUMN", "Within each of its levels.")] = None,
    scale: Annotated[
        str, option(_WHAT, "difference|ratio|link", "Of the means, or of the predictors.")
    ] = "difference",
    pairs: Annotated[bool, option(_WHAT, None, "Compare all pairs of levels.", "--pairs")] = False,
    adjust: Annotated[
        str | None, option(_WHAT, "tukey|holm|bonferroni", "Allow for many comparisons.")
    ] = None,
    balanced: Annotated[
        bool, option(_WHAT, None, "Average over an even grid of the other factors.", "--balanced")
    ] = False,
    at: Annotated[
        list[str] | None, option(_WHAT, "VALUE", "A value to compare. May be repeated.")
    ] = None,
    given: Annotated[
        list[str] | None, option(_WHAT, "NAME=VALUE", "Hold another variable. May be repeated.")
    ] = None,
    pool: Annotated[
        list[str] | None,
        option(_WHAT, "MODEL", "A fit to another imputation in DATA, to pool. May be repeated."),
    ] = None,
    exponentiate: options.Exponentiate = False,
    level: options.Level = 0.95,
    label: table.Label = None,
    digits: table.Digits = None,
    output: table.Output = None,
    forest: table.Forest = None,
    as_json: options.Json = False,
    *,
    reading: Any,
) -> None:
    """Compare a saved model's means at a variable's values, averaged over the rows of DATA."""
    from cumulant.results import pooled

    options.check_level(level)
    if as_json and not (output or forest) and (label or digits is not None):
        raise ValueError("--label and --digits are for a table or a plot, and not for --json.")
    table.check_outputs(output, forest, [model, *(pool or ()), data])
    held = options.by_name("--given", given, "sex=F")
    fits = [options.loaded(path) for path in (model, *(pool or ()))]
    with options.opened(data, reading, fit=fits[0]) as source:
        found = (pooled.pool(fits) if pool else fits[0]).contrasts(
            variable, by=by, scale=scale, pairs=pairs, adjust=adjust, balanced=balanced,
            exponentiate=exponentiate, at=at or None, given=held,
            data=source, level=level,
        )  # fmt: skip
    if level != 0.95 and "lower" not in found:
        raise ValueError("A penalised fit has no intervals. Leave out --level.")
    text = table.publish(found, label, output, forest, digits=digits)
    terminal.say(json_output.records(found) if as_json else text)
