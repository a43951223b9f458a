"""The `cumulant` command. Its modules import NumPy and the rest only once a command runs."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from cumulant import __version__
from cumulant.cli import (
    compare,
    contrasts,
    example,
    export,
    families,
    fit,
    predict,
    score,
    show,
    table,
    terminal,
    update,
)
from cumulant.cli.options import Command, examples

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples(
        "cumulant example --output voters.csv",
        'cumulant fit voters.csv "vote ~ party" --family binomial --save vote.json',
        "cumulant predict vote.json voters.csv --output chances.csv",
    ),
)
app.command(cls=Command, epilog=fit.EXAMPLES)(fit.fit)
app.command(cls=Command, epilog=predict.EXAMPLES)(predict.predict)
app.command(cls=Command, epilog=show.EXAMPLES)(show.show)
app.command(cls=Command, epilog=score.EXAMPLES)(score.score)
app.command(cls=Command, epilog=export.EXAMPLES)(export.export)
app.command(cls=Command, epilog=table.EXAMPLES)(table.table)
app.command(cls=Command, epilog=contrasts.EXAMPLES)(contrasts.contrasts)
app.command(cls=Command, epilog=compare.EXAMPLES)(compare.compare)
app.command(cls=Command, epilog=update.EXAMPLES)(update.update)
app.command()(families.families)
app.command(cls=Command, epilog=example.EXAMPLES)(example.example)


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"cumulant {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Fit generalised linear models to tables in files, and predict from them."""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and give its exit status."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    return terminal.run(lambda: app(words, prog_name="cumulant", standalone_mode=False))
