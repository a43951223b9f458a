"""The arguments and options that commands share, and the files that they name."""

from __future__ import annotations

import copy
import errno
import inspect
import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer.core import TyperCommand

from cumulant.support.output import require_kind

if TYPE_CHECKING:
    from cumulant.data.files import Files
    from cumulant.data.options import ReadOptions
    from cumulant.results.fit import Fit


class Command(TyperCommand):
    """Refuses an option that is given two values, of which the parser would keep the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        single = [p for p in self.params if getattr(p, "is_flag", None) is False and not p.multiple]
        collecting = copy.copy(self)
        collecting.params = [copy.copy(p) if p in single else p for p in self.params]
        for own, param in zip(self.params, collecting.params, strict=True):
            param.multiple |= own in single
        given = collecting.make_parser(ctx).parse_args(list(args))[0]
        for param in single:
            if len(values := list(dict.fromkeys(given.get(param.name or "") or ()))) > 1:
                both = " and ".join(map(repr, values))
                ctx.fail(f"{param.opts[0]} takes one value, but is given {both}. Keep one.")
        return super().parse_args(ctx, args)


def option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    """An option, in one of the panels of --help."""
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel=panel)


def examples(*commands: str) -> str:
    """The foot of --help."""
    return "\n\n".join(["**Examples**", *(f"`{command}`" for command in commands)])


def as_name(text: str) -> str:
    """The name of a family, link or solver, however a shell's user spells it."""
    return text.strip().lower().replace("-", "_")


def _formula(text: str) -> str:
    if "~" not in text and os.path.exists(text):
        raise typer.BadParameter(f"{text} is a file. DATA comes first, then the formula.")
    return text


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A table in a file, a folder or quoted glob of them, or - for standard input.",
    ),
]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model that `cumulant fit --save` wrote.")
]
Formula = Annotated[
    str,
    typer.Argument(
        metavar="FORMULA", callback=_formula, help='The model, in quotes: "y ~ log(x) + group".'
    ),
]

_MODEL, _READING, _OUTPUT = "Model", "Reading the data", "Output"

Family = Annotated[
    str, option(_MODEL, "NAME", "The response's distribution; see `cumulant families`.")
]
Link = Annotated[
    str | None, option(_MODEL, "NAME", "Such as log, probit or power:0.5, if not the family's.")
]
Weights = Annotated[str | None, option(_MODEL, "COLUMN", "Variance weights.")]
Frequencies = Annotated[str | None, option(_MODEL, "COLUMN", "Counts of identical rows.")]
Trials = Annotated[
    str | None, option(_MODEL, "COLUMN", "Binomial trials; the response then counts successes.")
]
Offset = Annotated[str | None, option(_MODEL, "COLUMN", "Added to the linear predictor.")]
Exposure = Annotated[
    str | None, option(_MODEL, "COLUMN", "Time or size at risk; its log is an offset.")
]
Missing = Annotated[
    str, option(_MODEL, "drop|raise", "What to do with rows that have a missing value.")
]

_READ_OPTIONS: dict[str, tuple[Any, ...]] = {
    "decimal": (str, "MARK", "The decimal mark, where the file leaves it in doubt."),
    "thousands": (str, "MARK", "The mark between groups of digits."),
    "na": (list[str], "TEXT", "A missing value's spelling, besides empty and NA. May be repeated."),
    "encoding": (str, "NAME", "Such as cp1252 or utf-16, if not UTF-8."),
    "date_format": (str, "FORMAT", "How dates are written, such as %d/%m/%Y."),
    "signs": (
        list[str],
        "SIGN",
        "A sign beside numbers, such as $ or %. May be repeated.",
        "--sign",
    ),
    "text": (list[str], "COLUMN", "Keep this column as it is written. May be repeated."),
    "sheet": (str, "NAME", "The sheet of a workbook."),
    "totals": (str, "drop|keep", "Leave out the last row, or take it for data whatever it holds."),
}
Scheduler = Annotated[
    str | None, option(_READING, "ADDRESS", "Work on the cluster of this running Dask scheduler.")
]

Json = Annotated[bool, option(_OUTPUT, None, "Print JSON in place of the summary.", "--json")]
Exponentiate = Annotated[bool, option(_OUTPUT, None, "Show odds or rate ratios.", "--exponentiate")]
Level = Annotated[float, option(_OUTPUT, "NUMBER", "The level of the intervals.")]


def loaded(model: str) -> Fit:
    from cumulant.results.fit import Fit

    if not isinstance(fit := loaded_any(model), Fit):
        raise ValueError(f"{model} holds a model for each group, which only show and predict take.")
    return fit


def loaded_any(model: str) -> Any:
    from cumulant.storage import load
    from cumulant.support.errors import DataError

    try:
        return load(model)
    except DataError:
        if model.lower().endswith((".csv", ".tsv", ".parquet")):
            raise DataError(
                f"{model} is not a cumulant model. MODEL comes first, and is a file that "
                "`cumulant fit --save` wrote."
            ) from None
        raise


def reading_data(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options for reading DATA. They reach it as one argument, `reading`."""

    @wraps(command)
    def with_options(**arguments: Any) -> None:
        from cumulant.data.options import ReadOptions

        command(
            reading=ReadOptions(**{name: arguments.pop(name) for name in _READ_OPTIONS}),
            **arguments,
        )

    own = inspect.signature(command, eval_str=True).parameters
    parameters = [parameter for name, parameter in own.items() if name != "reading"]
    for name, (kind, *shown) in _READ_OPTIONS.items():
        annotation = Annotated[kind | None, option(_READING, *shown)]  # type: ignore[valid-type]
        parameters.append(own["reading"].replace(name=name, default=None, annotation=annotation))
    with_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options


@contextmanager
def opened(
    data: str, reading: ReadOptions, scheduler: str | None = None, fit: Fit | None = None
) -> Iterator[Files]:
    """DATA in memory, streamed if it is large, or on a cluster. A fit's rows last as long.

    Where `reading` says nothing, DATA is read as the file of `fit` was.
    """
    from cumulant.data.files import Files, Scan
    from cumulant.data.opening import is_large
    from cumulant.data.remote import read_on_cluster

    remembered = getattr(None if fit is None else fit._state.model, "reading", {})
    if scheduler is None:
        yield (Scan if is_large(data) else Files)(data, reading, remembered)
    else:
        with read_on_cluster(data, scheduler, reading, remembered) as source:
            yield source


def check_outputs(outputs: Mapping[str, str | None], inputs: Iterable[str] = ()) -> None:
    """Refuse, before the work starts, an output that is unwritable or is another file in use.

    `outputs` has the path for each kind of file.
    """
    from cumulant.data.paths import list_files

    taken = {file.resolve() for path in inputs for file in list_files(path)}
    for kind, output in outputs.items():
        if output is None:
            continue
        if not output:
            raise ValueError("The path of an output is empty.")
        if output == "-":
            raise ValueError("An output cannot be -. Name a file, or leave the option out.")
        path = Path(output).expanduser()
        if path.is_dir() or output.endswith(("/", os.sep)):
            raise ValueError(f"{output} is a folder. Give the name of a file to write.")
        if path.exists() and not path.is_file():
            continue
        path = path.resolve()
        if path in taken or (path.exists() and any(f.exists() and path.samefile(f) for f in taken)):
            raise ValueError(
                f"{output} is already an input or an output of this command. Write to another file."
            )
        taken.add(path)
        require_kind(output, kind)
        _probe(path, output)


def _probe(path: Path, given: str) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, "Cannot be written, as it is read-only", given)
    try:
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        reason = error.strerror if path.parent.exists() else "its folder does not exist"
        raise OSError(error.errno, f"Cannot be written ({reason})", given) from None


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"--level must lie between 0 and 1, such as 0.95, not {level:g}.")


def link_from_option(text: str | None) -> Any:
    """A link's name, or a power such as 'power:0.5'."""
    if text is None or not text.lower().startswith("power"):
        return text and as_name(text)
    from cumulant.families.links import Power

    try:
        power = float(text.partition(":")[2])
    except ValueError:
        raise ValueError("Give the link's power as a number after a colon: power:0.5.") from None
    return Power(power)


def by_name(flag: str, texts: list[str] | None, example: str) -> dict[str, str]:
    """From NAME=VALUE. A name may be a term that holds = inside its brackets."""
    values: dict[str, str] = {}
    for text in texts or ():
        name, *rest = map(str.strip, re.split(r"=(?![^(]*\))", text, maxsplit=1))
        if not rest:
            raise ValueError(f"{flag} takes a name and a value, as in {example}, not {text!r}.")
        if values.setdefault(name, rest[0]) != rest[0]:
            raise ValueError(
                f"{flag} takes one value for {name!r}, but is given {values[name]!r} and "
                f"{rest[0]!r}. Give one."
            )
    return values


def check_picture(flag: str, path: str | None) -> None:
    from cumulant.present.canvas import require_matplotlib

    if path is not None:
        if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError(f"{flag} needs a name that ends in .png, .svg or .pdf, not {path!r}.")
        require_matplotlib()


def at_most_one(**flags: object) -> None:
    given = [name for name, value in flags.items() if value is not None]
    if given == ["ridge", "lasso"]:
        raise ValueError("Choose --ridge or --lasso. For a mix, give --lasso with --l1-ratio.")
    if len(given) > 1:
        raise ValueError(f"--{given[0]} and --{given[1]} cannot be used together. Choose one.")
