"""The `compare` command."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cumulant.cli import json_output, options, terminal
from cumulant.cli.families import family_from_option
from cumulant.cli.options import option

if TYPE_CHECKING:
    from cumulant.teaching.comparison import Comparison

EXAMPLES = options.examples(
    'cumulant compare voters.csv "vote ~ age" --family binomial --plot solvers.png',
    'cumulant compare voters.csv "vote ~ age + party" --family binomial --solvers newton,gd',
)


@options.reading_data
def compare(
    data: options.Data,
    formula: options.Formula,
    family: options.Family = "gaussian",
    link: options.Link = None,
    weights: options.Weights = None,
    frequencies: options.Frequencies = None,
    trials: options.Trials = None,
    offset: options.Offset = None,
    exposure: options.Exposure = None,
    missing: options.Missing = "drop",
    solvers: Annotated[
        str | None, option("Model", "NAMES", "Such as newton,lbfgs,sgd; by default, all that suit.")
    ] = None,
    plot: Annotated[
        str | None, option("Output", "FILE", "Draw their progress, as PNG, SVG or PDF.")
    ] = None,
    as_json: options.Json = False,
    scheduler: options.Scheduler = None,
    *,
    reading: Any,
) -> None:
    """Fit one model by several solvers, and show what each cost."""
    from cumulant.teaching.comparison import compare_solvers

    options.check_picture("--plot", plot)
    names = None if solvers is None else options.as_name(solvers).replace(",", " ").split()
    distribution = family_from_option(family)
    options.check_outputs({"picture": plot}, [data])
    with options.opened(data, reading, scheduler) as source:
        result = compare_solvers(
            formula,
            source,
            distribution,
            names,
            link=options.link_from_option(link),
            weights=weights,
            frequencies=frequencies,
            trials=trials,
            offset=offset,
            exposure=exposure,
            missing=missing,
        )
        if plot is not None:
            _draw(result, plot)
    terminal.say(_json(result) if as_json else repr(result))


def _json(result: Comparison) -> str:
    solvers = result.table.to_dict("index")
    return json_output.dumps({"solvers": solvers, "left_out": result.left_out})


def _draw(result: Comparison, path: str) -> None:
    from matplotlib.figure import Figure

    from cumulant.support.output import replacing

    count = 2 + result._has_paths
    figure = Figure(figsize=(5.5 * count, 4.4), layout="constrained")
    by_iterations, by_seconds, *others = figure.subplots(1, count)
    result.plot_distance("iterations", by_iterations)
    result.plot_distance("seconds", by_seconds)
    for ax in others:
        result.plot_paths(ax)
    with replacing(path) as scratch:
        figure.savefig(scratch, format=Path(path).suffix[1:].lower(), dpi=130)
