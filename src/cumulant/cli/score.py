"""The `score` command."""

from __future__ import annotations

from typing import Annotated, Any

from cumulant.cli import options, terminal
from cumulant.cli.options import option
from cumulant.support.errors import counted

EXAMPLES = options.examples(
    "cumulant score vote.json voters.csv --where 'respondent > 600'",
    "cumulant score vote.json voters.csv --by education",
    "cumulant score vote.json voters.csv --threshold 0.3 --threshold 0.5",
)
_INSTEAD = "A table in place of the scores"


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
    bins: Annotated[int, option(_INSTEAD, "COUNT", "The number of bands of either.")] = 10,
    threshold: Annotated[
        list[float] | None, option(_INSTEAD, "NUMBER", "Precision and recall. May be repeated.")
    ] = None,
    as_json: options.Json = False,
    *,
    reading: Any,
) -> None:
    """Say how well a saved model predicts the rows of DATA."""
    from cumulant.present.page import Grid, number

    options.at_most_one(by=by, lift=lift or None, threshold=threshold or None)
    fit, rows = options.loaded(model), dict[str, Any](where=where, unseen=unseen)
    with options.opened(data, reading, fit=fit) as source:
        if by is not None:
            table = fit.actual_expected(by, source, bins=bins, **rows)
        elif lift or threshold:
            table = (
                fit.lift(source, bins, **rows) if lift else fit.roc(source, at=threshold, **rows)
            )
        else:
            table = fit.score(source, **rows)
    if count := table.attrs.get("unscored"):
        terminal.tell(f"{counted(count, 'row')} could not be scored.")
    if as_json:
        own = table if table.ndim == 1 else table.reset_index(allow_duplicates=True)
        terminal.say(
            own.to_json(
                orient="index" if table.ndim == 1 else "records", double_precision=15, indent=2
            )
        )
        return
    table = table.to_frame() if table.ndim == 1 else table
    labels = [
        ", ".join(map(str, key)) if isinstance(key, tuple) else str(key) for key in table.index
    ]
    cells = [
        [f"{x:,.0f}" if x % 1 == 0 else number(x) for x in row] for row in table.to_numpy().tolist()
    ]
    headers = [", ".join(filter(None, table.index.names)), *table.columns]
    terminal.say(
        Grid(headers, [[label, *own] for label, own in zip(labels, cells, strict=True)]).text()
    )
