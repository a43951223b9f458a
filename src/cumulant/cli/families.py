"""The `families` command, and the meaning of the --family option."""

from __future__ import annotations

import inspect
import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cumulant.cli.options import as_name
from cumulant.support.errors import DataError, unknown

if TYPE_CHECKING:
    from cumulant.families.base import Family

LARGEST_FILE = 100_000  # bytes
_EXAMPLES = {"tweedie": "tweedie:1.5", "wishart": "wishart:6"}


def families(
    name: Annotated[
        str | None, typer.Argument(help="A family to explain, spelt as for --family.")
    ] = None,
) -> None:
    """List the families, or show the mathematics of one."""
    from cumulant.families.registry import resolve

    if name is not None:
        typer.echo(resolve(family_from_option(_EXAMPLES.get(name.lower(), name))).explain())
        return
    typer.echo(f"{'Family':23}{'Link':11}The response must be")
    for each in _names():
        spelling = _EXAMPLES.get(each, each)
        family = resolve(family_from_option(spelling))
        typer.echo(f"{spelling:23}{family.link_name:11}{family.support.partition(' (')[0]}")
    typer.echo(
        "\nA number after a colon is the df, or fixes a power or a theta that would be estimated."
        "\nFor a family of your own, give a TOML file. `cumulant families NAME` explains one."
    )


def family_from_option(text: str) -> Family | str:
    """A name, a name and its number such as 'tweedie:1.5', or the path of a TOML file."""
    from cumulant.families.registry import FAMILIES

    if text.lower().endswith(".toml"):
        return _read(Path(text).expanduser())
    name, colon, number = text.partition(":")
    name = as_name(name)
    if name not in _names():
        raise ValueError(f"{unknown('family', text, _names())} Or give a .toml file of your own.")
    if not colon and name != "wishart":
        return name
    if name not in (*_EXAMPLES, "negative_binomial"):
        raise ValueError(f"The {name} family takes no number. Leave out {colon + number!r}.")
    try:
        value = float(number)
    except ValueError:
        needed = next(iter(inspect.signature(FAMILIES[name]).parameters))
        example = _EXAMPLES.get(name, f"{name}:2")
        raise ValueError(f"Give the {needed} as a number after a colon: {example}.") from None
    return FAMILIES[name](value)


def _names() -> list[str]:
    from cumulant.families.registry import FAMILIES

    return [name for name in FAMILIES if name != "custom"]


def _read(path: Path) -> Family:
    from cumulant.families.custom import ExponentialFamily

    with path.open("rb") as file:
        content = file.read(LARGEST_FILE + 1)
    if len(content) > LARGEST_FILE:
        raise DataError(f"{path} is not a family file: those hold {LARGEST_FILE:,} bytes at most.")
    try:
        arguments = tomllib.loads(content.decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise DataError(f"{path} cannot be read as TOML: {error}.") from None
    keys = inspect.signature(ExponentialFamily).parameters
    for key in arguments:
        if key not in keys:
            raise DataError(f"{path}: {unknown('key', key, keys)}")
    for key in ("statistic", "log_partition"):
        if key not in arguments:
            raise DataError(f'{path} needs a line of the form {key} = "...".')
    return ExponentialFamily(**arguments)
