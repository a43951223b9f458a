"""The `predict` command."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Annotated, Any, TextIO

from cumulant.cli import options, terminal
from cumulant.cli.options import option
from cumulant.support.errors import counted
from cumulant.support.output import kind_of_table, replacing

if TYPE_CHECKING:
    from cumulant.data.source import Source

EXAMPLES = options.examples(
    "cumulant predict vote.json voters.csv --kind class",
    "cumulant predict vote.json voters.csv --keep respondent --interval mean",
    "cumulant predict claims.json cars.parquet --exposure 1",
)
_WHAT = "Prediction"


@options.reading_data
def predict(
    model: options.Model,
    data: options.Data,
    kind: Annotated[
        str,
        option(_WHAT, "KIND", "mean, link, class or terms; with a prior also plugin."),
    ] = "mean",
    interval: Annotated[
        str | None, option(_WHAT, "mean|observation", "Add the columns lower and upper.")
    ] = None,
    level: Annotated[
        float | None, option(_WHAT, "NUMBER", "The interval's level, if not 0.95.")
    ] = None,
    exposure: Annotated[
        str | None, option(_WHAT, "COLUMN|NUMBER", "In place of the fit's own; 1 gives rates.")
    ] = None,
    offset: Annotated[
        str | None, option(_WHAT, "COLUMN|NUMBER", "In place of the fit's own.")
    ] = None,
    trials: Annotated[
        str | None, option(_WHAT, "COLUMN|NUMBER", "The same, for an observation's interval.")
    ] = None,
    weights: Annotated[
        str | None, option(_WHAT, "COLUMN|NUMBER", "The same, for an observation's interval.")
    ] = None,
    unseen: Annotated[
        str, option(_WHAT, "raise|nan|reference|average", "What to do with a level that is new.")
    ] = "raise",
    random: Annotated[
        str, option(_WHAT, "fitted|zero|average", "What to do with random effects.")
    ] = "fitted",
    part: Annotated[
        str | None, option(_WHAT, "NAME", "One part of the model, such as zero, mean or theta.")
    ] = None,
    output: Annotated[
        str | None,
        option("Output", "FILE", "A .csv, .tsv or .parquet file to write.", "--output", "-o"),
    ] = None,
    keep: Annotated[
        list[str] | None,
        option("Output", "COLUMN", "Copy a column of DATA, or several: id,name."),
    ] = None,
    keep_all: Annotated[
        bool, option("Output", None, "Copy every column of DATA.", "--keep-all")
    ] = False,
    *,
    reading: Any,
) -> None:
    """Predict from a saved model, with a row for each row of DATA."""
    from cumulant.cli.rows import Uncollected, write_csv, write_parquet

    if interval is None and level is not None:
        raise ValueError("--level is the level of an interval. Add --interval mean.")
    if interval is not None and kind != "mean":
        raise ValueError(f"--interval is on the scale of the mean. Leave out --kind {kind}.")
    if interval is not None and part is not None:
        raise ValueError("--interval is for the whole response. Leave out --part.")
    if interval != "observation" and (trials is not None or weights is not None):
        raise ValueError("--trials and --weights are for --interval observation.")
    level = 0.95 if level is None else level
    options.check_level(level)
    kind_of_file = kind_of_table(output or "")
    fit = options.loaded_any(model)
    options.check_outputs({kind_of_file: output}, [model, data])
    with options.opened(data, reading, fit=fit) as source:
        asked = (part for k in keep or () for part in ([k] if k in source.names else k.split(",")))
        kept = list(
            dict.fromkeys([*map(source.resolve, asked), *(source.names if keep_all else ())])
        )
        roles = {"offset": offset, "exposure": exposure, "trials": trials, "weights": weights}
        given = {
            r: _column_or_number(text, source) for r, text in roles.items() if text is not None
        }
        given |= {"unseen": unseen, "random": random}
        if isinstance(fit, Mapping):
            if interval or part or given.pop("random") != "fitted":
                raise ValueError("Models by group take no --interval, --part or --random.")
            results = fit.predict(Uncollected(source), kind, **given)  # type: ignore[attr-defined]
        elif interval is None:
            results = fit.predict(Uncollected(source), kind, part=part, **given)
        else:
            results = fit.predict_interval(Uncollected(source), interval, level, **given)
        if output is not None and kind_of_file == "Parquet file":
            with replacing(output) as scratch:
                blank = write_parquet(scratch, results, source, kept)
        else:
            separator = "\t" if kind_of_file == "TSV file" else ","
            with _writing(output) as file:
                blank = write_csv(file, results, source, kept, separator)
    if blank:
        terminal.tell(f"No prediction (NA) for {counted(blank, 'row')}.")


def _column_or_number(text: str, source: Source) -> Any:
    with suppress(ValueError):
        if text not in source.names and math.isfinite(number := float(text)):
            return number
    return text


@contextmanager
def _writing(output: str | None) -> Iterator[TextIO]:
    if output is None:
        yield (stream := terminal.data_stream())
        stream.flush()
        return
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        yield file
