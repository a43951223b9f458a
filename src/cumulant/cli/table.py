"""The `table` command, and the options that it shares with `contrasts`."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from cumulant.cli import options, terminal
from cumulant.cli.options import option
from cumulant.support.output import replacing

EXAMPLES = options.examples(
    "cumulant table Crude=crude.json Adjusted=full.json --exponentiate -o table.docx",
    'cumulant table full.json --exponentiate --label "age=Age, years" --forest forest.pdf',
    "cumulant table imputed1.json imputed2.json imputed3.json --pool",
)
Output = Annotated[
    str | None,
    option("Output", "FILE", "A .docx, .tex, .html, .md or .xlsx file to write.", "--output", "-o"),
]
Forest = Annotated[str | None, option("Output", "FILE", "Draw a forest plot, as PNG, SVG or PDF.")]
Label = Annotated[
    list[str] | None,
    option("Output", "NAME=TEXT", "A column's or a term's label. May be repeated."),
]
Digits = Annotated[int | None, option("Output", "COUNT", "The decimals of every estimate.")]


def table(
    models: Annotated[
        list[str],
        typer.Argument(metavar="[NAME=]MODEL...", help="Models that `cumulant fit --save` wrote."),
    ],
    pool: Annotated[
        bool, option("Output", None, "Pool the models, as fits to imputations.", "--pool")
    ] = False,
    term: Annotated[
        list[str] | None, option("Output", "TERM", "Show this term alone. May be repeated.")
    ] = None,
    exponentiate: options.Exponentiate = False,
    level: options.Level = 0.95,
    label: Label = None,
    digits: Digits = None,
    output: Output = None,
    forest: Forest = None,
) -> None:
    """Set saved models side by side, as a journal prints them."""
    from cumulant.results import pooled

    options.check_level(level)
    paths = [text if Path(text).exists() else text.split("=", 1)[-1] for text in models]
    if pool and paths != models:
        raise ValueError("--pool makes one column of all the models. Leave out each NAME=.")
    stems = [Path(path).stem * (len(models) > 1) for path in paths]
    names = [
        text.partition("=")[0] if text != path else stem if stems.count(stem) == 1 else path
        for text, path, stem in zip(models, paths, stems, strict=True)
    ]
    if len(set(names)) < len(names) and not pool:
        raise ValueError("Two models have the same NAME. Give each column its own.")
    check_outputs(output, forest, paths)
    each = list(map(options.loaded, paths))
    fits = pooled.pool(each) if pool else dict(zip(names, each, strict=True))
    shown = {"exponentiate": exponentiate, "terms": term or None, "level": level}
    terminal.say(publish(fits, label, output, forest, digits=digits, **shown))


def check_outputs(output: str | None, forest: str | None, inputs: list[str]) -> None:
    from cumulant.present.journal.table import kind_of

    options.check_picture("--forest", forest)
    options.check_outputs(
        {kind_of(output) if output else "report": output, "picture": forest}, inputs
    )


def publish(
    fits: Any, label: list[str] | None, output: str | None, forest: str | None, **shown: Any
) -> str:
    """Write the files that are asked for, and give the table as text."""
    from cumulant.results import publishing

    labels = options.by_name("--label", label, "age=Age")
    made = publishing.table(fits, labels=labels, **shown)
    with ExitStack() as files:  # neither is replaced unless both can be
        if forest is not None:
            import matplotlib

            matplotlib.use("agg")
            figure: Any = publishing.forest(fits, labels=labels, **shown).figure
            figure.savefig(files.enter_context(replacing(forest)), dpi=300)
        if output is not None:
            made.save(files.enter_context(replacing(output)))
    return repr(made)
