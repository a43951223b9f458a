"""The `export` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer

from cumulant.cli import options, terminal
from cumulant.cli.options import option
from cumulant.support.output import replacing

EXAMPLES = options.examples(
    "cumulant export vote.json --dialect postgres",
    "cumulant export frequency.json severity.json --output tariff.xlsx",
    "cumulant export frequency.json severity.json --output tariff.sql",
)


def export(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...", help="A saved model, or several to multiply as a tariff."
        ),
    ],
    output: Annotated[
        str | None,
        option("Output", "FILE", "A .sql file, or a tariff's .xlsx, to write.", "--output", "-o"),
    ] = None,
    dialect: Annotated[
        str | None,
        option("Output", "NAME", "Of the SQL: duckdb (the default), postgres, sqlite ..."),
    ] = None,
    unseen: Annotated[
        str | None, option("Output", "nan|reference|average", "What the SQL gives a new level.")
    ] = None,
    as_tariff: Annotated[
        bool, option("Output", None, "Price one model for a unit of exposure.", "--tariff")
    ] = False,
) -> None:
    """Write a saved model as SQL, or saved models as a tariff: a workbook, or SQL."""
    from cumulant.results.tariff import tariff

    is_workbook = output is not None and Path(output).suffix.lower() == ".xlsx"
    if is_workbook and (dialect or unseen):
        raise ValueError("--dialect and --unseen are for SQL, and not for a workbook.")
    if unseen == "raise":
        raise ValueError("SQL gives NULL for a new level, and no error. Leave out --unseen raise.")
    options.check_outputs({"workbook" if is_workbook else "SQL file": output}, models)
    fits = list(map(options.loaded, models))
    made: Any = tariff(*fits) if as_tariff or is_workbook or len(fits) > 1 else fits[0]
    if is_workbook:
        made.save(output)
        return
    text = made.to_sql(dialect or "duckdb", unseen=unseen or "nan")
    if output is None:
        print(text, file=terminal.data_stream())
        return
    with replacing(output) as scratch:
        scratch.write_text(f"-- An expression by cumulant\n{text}\n", encoding="utf-8")
