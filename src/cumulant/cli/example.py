"""The `example` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from cumulant.cli import options, terminal

EXAMPLES = options.examples(
    "cumulant example --output voters.csv",
    'cumulant fit voters.csv "vote ~ age + party" --family binomial',
)


def example(
    output: Annotated[
        str | None,
        options.option("Output", "FILE", "In place of standard output.", "--output", "-o"),
    ] = None,
) -> None:
    """Print a small data set to try: 944 voters in the United States election of 1996.

    It is an extract of the American National Election Studies, and is in the public domain.
    """
    from importlib.resources import files

    from cumulant.support.output import replacing

    text = files("cumulant").joinpath("examples", "voters.csv").read_text(encoding="utf-8")
    if output is None:
        terminal.say(text.rstrip())
        return
    options.check_outputs({"CSV file": output})
    old = Path(output).expanduser()
    if old.is_file() and old.read_bytes().split() not in ([], text.encode().split()):
        raise ValueError(f"{output} holds other data, which would be lost. Write to another file.")
    with replacing(output) as scratch:
        scratch.write_text(text, encoding="utf-8")
