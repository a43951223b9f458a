"""The `update` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

from cumulant.cli import options, terminal
from cumulant.cli.options import option
from cumulant.cli.show import described

EXAMPLES = options.examples(
    "cumulant update vote.json today.csv", "cumulant update vote.json today.csv --save new.json"
)


@options.reading_data
def update(
    model: options.Model,
    data: options.Data,
    missing: options.Missing = "drop",
    allow_repeats: Annotated[
        bool,
        option(
            "Model", None, "The rows are new, even if equal to earlier ones.", "--allow-repeats"
        ),
    ] = False,
    save: Annotated[
        str | None, option("Output", "FILE", "Save the new model here, and leave MODEL as it is.")
    ] = None,
    as_json: options.Json = False,
    exponentiate: options.Exponentiate = False,
    level: options.Level = 0.95,
    scheduler: options.Scheduler = None,
    *,
    reading: Any,
) -> None:
    """Add new rows to a model that was fitted with --prior, and replace its file."""
    from cumulant.results.bayesian import BayesianFit
    from cumulant.storage import load
    from cumulant.support.output import replacing

    options.check_level(level)
    target, as_read = model if save is None else save, _stamp(model)
    before = options.loaded(model)
    if not isinstance(before, BayesianFit):
        raise ValueError(
            f"{model} was fitted without a prior, so it has no posterior to update. Fit it again "
            "with --prior weak."
        )
    options.check_outputs({"model": target}, [data])
    with options.opened(data, reading, scheduler, before) as source:
        after = before.update(source, missing=missing, allow_repeats=allow_repeats)
    if before.converged and not after.converged:
        raise ValueError(f"The update did not converge, so {target} was not written.")
    text = described(after, as_json, exponentiate, level)
    with replacing(target) as scratch:
        after.save(scratch)
        load(scratch)  # the old rows may be gone, so the model gives way only to one that opens
        if save is None and _stamp(model) != as_read:
            raise ValueError(f"{model} was changed during the update. Run the update again.")
    terminal.say(text)


def _stamp(path: str) -> tuple[int, int]:
    status = Path(path).expanduser().stat()
    return status.st_ino, status.st_mtime_ns
