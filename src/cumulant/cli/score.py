"""The `score` command."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

from cumulant.cli import json_output, options, terminal
from cumulant.cli.options import option
from cumulant.present.page import Grid, number, row_label
from cumulant.support.errors import counted

if TYPE_CHECKING:
    import pandas as pd

EXAMPLES = options.examples(
    "cumulant score vote.json voters.csv --where 'respondent > 600'",
    "cumulant score vote.json voters.csv --by education",
    "cumulant score vote.json voters.csv --threshold 0.3 --threshold 0.5",
)
_INSTEAD = "A table in place of the scores"
_BINS = 10


@options.reading_data
def score(
    model: options.Model,
    data: options.Data,
    where: Annotated[
        str | None, option("Rows", "CONDITION", "Score the rows that meet it.")
    ] = None,
    unseen: Annotated[
        str, option("Rows", "nan|reference|average|raise", "What to do with a level that is new.")
    ] = "nan",
    by: Annotated[str | None, option(_INSTEAD, "COLUMN", "Actual against expected, by it.")] = None,
    lift: Annotated[bool, option(_INSTEAD, None, "The same, by the prediction.", "--lift")] = False,
    bins: Annotated[
        int | None, option(_INSTEAD, "COUNT", f"The number of bands of either, if not {_BINS}.")
    ] = None,
    threshold: Annotated[
        list[float] | None, option(_INSTEAD, "NUMBER", "Precision and recall. May be repeated.")
    ] = None,
    as_json: options.Json = False,
    *,
    reading: Any,
) -> None:
    """Say how well a saved model predicts the rows of DATA."""
    options.at_most_one(by=by, lift=lift or None, threshold=threshold or None)
    if bins is not None and by is None and not lift:
        raise ValueError("--bins is for --by and --lift.")
    bins = _BINS if bins is None else bins
    fit, rows = options.loaded(model), dict[str, Any](where=where, unseen=unseen)
    with options.opened(data, reading, fit=fit) as source:
        if by is not None:
            table = fit.actual_expected(by, source, bins=bins, **rows)
        elif lift:
            table = fit.lift(source, bins, **rows)
        elif threshold:
            table = fit.roc(source, at=threshold, **rows)
        else:
            table = fit.score(source, **rows)
    if count := table.attrs.get("unscored"):
        terminal.tell(f"{counted(count, 'row')} could not be scored.")
    if not as_json:
        terminal.say(_text(table.to_frame() if table.ndim == 1 else table))
    elif table.ndim == 1:
        terminal.say(json_output.dumps(table.to_dict()))
    else:
        terminal.say(json_output.records(table))


def _text(table: pd.DataFrame) -> str:
    rows = []
    for key, values in zip(table.index, table.to_numpy().tolist(), strict=True):
        # A sum of weights can miss a whole number by rounding alone.
        cells = (f"{x:,.0f}" if float(f"{x:.12g}") % 1 == 0 else number(x) for x in values)
        rows.append([row_label(key), *cells])
    return Grid([", ".join(filter(None, table.index.names)), *table.columns], rows).text()
