"""The `fit` command."""

from __future__ import annotations

import math
from contextlib import ExitStack, suppress
from functools import partial
from typing import Annotated, Any

from cumulant.cli import options, terminal
from cumulant.cli.families import family_from_option
from cumulant.cli.options import option
from cumulant.cli.show import described
from cumulant.support.errors import unknown

EXAMPLES = options.examples(
    'cumulant fit voters.csv "vote ~ party" --family binomial --exponentiate',
    'cumulant fit cars.csv "claims ~ region" --family poisson --exposure years',
    'cumulant fit pay.csv "wage ~ union | worker + year" --cluster worker',
    'cumulant fit genes.csv "ill ~ ." --family binomial --lasso cv --save m.json',
)
_ERRORS, _SURVEY, _SHRINKING = "Standard errors", "A survey's design", "Shrinking the estimates"
_SANDWICHES = ("HC0", "HC1", "HC2", "HC3")


@options.reading_data
def fit(
    data: options.Data,
    formula: options.Formula,
    family: options.Family = "gaussian",
    link: options.Link = None,
    weights: options.Weights = None,
    frequencies: options.Frequencies = None,
    trials: options.Trials = None,
    offset: options.Offset = None,
    exposure: options.Exposure = None,
    dispersion: Annotated[
        str | None,
        option("Model", "NUMBER|FORMULA", "A known dispersion, or a formula such as '~ x' for it."),
    ] = None,
    zero_inflation: Annotated[
        str | None, option("Model", "FORMULA", "For the chance of an extra zero, as in '~ z'.")
    ] = None,
    hurdle: Annotated[
        str | None, option("Model", "FORMULA", "For the chance of any zero, as in '~ z'.")
    ] = None,
    missing: options.Missing = "drop",
    by: Annotated[
        list[str] | None,
        option("Model", "COLUMN", "Fit a model to each of its levels. May be repeated."),
    ] = None,
    where: Annotated[
        str | None, option("Model", "CONDITION", "Fit the rows that meet it, as in 'age >= 65'.")
    ] = None,
    monotone: Annotated[
        list[str] | None,
        option("Model", "NAME=WAY", "Keep it increasing or decreasing. May be repeated."),
    ] = None,
    bounds: Annotated[
        list[str] | None,
        option("Model", "NAME=LOW:HIGH", "Limit a coefficient, as in x=0:. May be repeated."),
    ] = None,
    solver: Annotated[str, option("Model", "NAME", "Such as newton, irls or lbfgs.")] = "auto",
    criterion: Annotated[
        str | None, option("Model", "reml|ml", "What chooses variances and smoothness.")
    ] = None,
    quadrature: Annotated[
        int, option("Model", "NODES", "For one random effect, in place of Laplace's one node.")
    ] = 1,
    save: Annotated[str | None, option("Output", "FILE", "Save the model, as JSON.")] = None,
    report: Annotated[
        str | None, option("Output", "FILE", "Write an HTML report, with plots.")
    ] = None,
    as_json: options.Json = False,
    exponentiate: options.Exponentiate = False,
    level: options.Level = 0.95,
    robust: Annotated[
        str | None, option(_ERRORS, "KIND", "Sandwich errors: HC0, HC1, HC2 or HC3.")
    ] = None,
    cluster: Annotated[
        list[str] | None,
        option(_ERRORS, "COLUMN", "Sandwich errors, clustered by this column. May be repeated."),
    ] = None,
    survey_weights: Annotated[
        str | None, option(_SURVEY, "COLUMN", "How many people each row stands for.")
    ] = None,
    survey_strata: Annotated[
        str | None, option(_SURVEY, "COLUMN", "The groups within which the sample was drawn.")
    ] = None,
    survey_clusters: Annotated[
        str | None, option(_SURVEY, "COLUMN", "The units that were drawn first.")
    ] = None,
    lonely: Annotated[
        str, option(_SURVEY, "raise|adjust|certainty", "What to do with a stratum of one cluster.")
    ] = "raise",
    firth: Annotated[bool, option(_SHRINKING, None, "Firth's correction.", "--firth")] = False,
    prior: Annotated[
        str | None,
        option(_SHRINKING, "SD", "A Bayesian fit: weak, evidence, or a normal prior's deviation."),
    ] = None,
    ridge: Annotated[
        str | None, option(_SHRINKING, "ALPHA", "A ridge penalty: its strength, or cv.")
    ] = None,
    lasso: Annotated[
        str | None, option(_SHRINKING, "ALPHA", "A lasso penalty: its strength, or cv.")
    ] = None,
    l1_ratio: Annotated[
        list[float] | None,
        option(_SHRINKING, "NUMBER", "Make --lasso an elastic net. Repeat it for cv to choose."),
    ] = None,
    unscaled: Annotated[
        bool, option(_SHRINKING, None, "Penalise the columns as they are.", "--no-standardize")
    ] = False,
    folds: Annotated[str | None, option(_SHRINKING, "COUNT|COLUMN", "The folds of cv.")] = None,
    measure: Annotated[
        str | None, option(_SHRINKING, "NAME", "What cv judges by, such as auc.")
    ] = None,
    groups: Annotated[
        str | None, option(_SHRINKING, "COLUMN", "Keep each group's rows in one fold of cv.")
    ] = None,
    seed: Annotated[int | None, option(_SHRINKING, "NUMBER", "The seed of cv's folds.")] = None,
    one_se: Annotated[
        bool, option(_SHRINKING, None, "Take cv's one-standard-error alpha.", "--one-se")
    ] = False,
    scheduler: options.Scheduler = None,
    *,
    reading: Any,
) -> None:
    """Fit a model, and print its summary."""
    from cumulant.api import glm, glm_by
    from cumulant.model.survey import Survey
    from cumulant.present.canvas import require_matplotlib
    from cumulant.support.output import replacing

    cluster = cluster or None
    options.at_most_one(firth=firth or None, prior=prior, ridge=ridge, lasso=lasso)
    options.at_most_one(robust=robust, prior=prior, ridge=ridge, lasso=lasso)
    options.at_most_one(cluster=cluster, prior=prior, ridge=ridge, lasso=lasso)
    if robust is not None and robust.upper() not in _SANDWICHES:
        raise ValueError(unknown("kind of --robust", robust, _SANDWICHES))
    if criterion is not None and criterion.lower() not in ("reml", "ml"):
        raise ValueError(unknown("--criterion", criterion, ["reml", "ml"]))
    options.check_level(level)
    if level != 0.95 and (ridge or lasso):
        raise ValueError("A penalised fit has no intervals. Leave out --level, or give --prior.")
    if report is not None:
        require_matplotlib()
    design = {"weights": survey_weights, "strata": survey_strata, "clusters": survey_clusters}
    design_flags = {f"survey-{name}": text for name, text in design.items() if text is not None}
    if lonely != "raise" and survey_strata is None:
        raise ValueError("--lonely is for a survey. Give --survey-strata.")
    for flag, column in design_flags.items():
        options.at_most_one(**{flag: column}, robust=robust, cluster=cluster)
    survey = (
        Survey(survey_weights, survey_strata, survey_clusters, lonely) if design_flags else None
    )
    for flag, value in {"robust": robust, "cluster": cluster, "report": report}.items():
        options.at_most_one(by=by or None, **{flag: value})
    limits = options.by_name("--bounds", bounds, "x=0:")
    given = int(folds) if folds and folds.isdecimal() else folds
    cv = {
        "folds": given,
        "measure": measure,
        "groups": groups,
        "seed": seed,
        "rule": "one_se" if one_se else None,
    }
    penalty = _penalty(ridge, lasso, l1_ratio or None, not unscaled, cv)
    distribution, belief = family_from_option(family), _prior(prior)
    options.check_outputs(
        {"model": save, "report": report}, [data, *[family] * family.lower().endswith(".toml")]
    )
    with options.opened(data, reading, scheduler) as source:
        for column in cluster or ():
            source.resolve(column)
        result: Any = (partial(glm_by, by) if by else glm)(
            formula,
            source,
            distribution,
            link=options.link_from_option(link),
            weights=weights,
            frequencies=frequencies,
            trials=trials,
            offset=offset,
            exposure=exposure,
            dispersion=_dispersion(dispersion),
            zero_inflation=zero_inflation,
            hurdle=hurdle,
            penalty=penalty,
            prior=belief,
            firth=firth,
            monotone=options.by_name("--monotone", monotone, "bonus=decreasing") or None,
            bounds={name: _bounds(name, ends) for name, ends in limits.items()} or None,
            reml=None if criterion is None else criterion.lower() == "reml",
            quadrature=quadrature,
            solver=options.as_name(solver),
            missing=missing,
            where=where,
            survey=survey,
        )
        if robust is not None or cluster is not None:
            result = result.robust(robust and robust.upper(), cluster=cluster)
        text = described(result, as_json, exponentiate, level)
        with ExitStack() as files:  # neither is replaced unless both can be
            if save is not None:
                result.save(files.enter_context(replacing(save)))
            if report is not None:
                result.report(files.enter_context(replacing(report)))
    terminal.say(text)


def _bounds(name: str, text: str) -> tuple[float | None, float | None]:
    with suppress(ValueError):
        low, high = (float(end) if end.strip() else None for end in text.split(":"))
        return low, high
    raise ValueError(f"--bounds takes two ends, either of which may be empty, as in {name}=0:.")


def _number_or(flag: str, text: str, *words: str) -> Any:
    if text.lower() in words:
        return text.lower()
    with suppress(ValueError):
        if 0 < (number := float(text)) < math.inf:
            return number
    raise ValueError(f"{flag} takes {', '.join(words)} or a number above zero, not {text!r}.")


def _dispersion(text: str | None) -> Any:
    return text if text is None or "~" in text else _number_or("--dispersion", text, "a formula")


def _prior(text: str | None) -> Any:
    sd = None if text is None else _number_or("--prior", text, "weak", "evidence")
    if sd is None or sd == "weak":
        return sd
    from cumulant.fitting.bayes.priors import Normal

    return Normal(0, sd)


def _penalty(
    ridge: str | None,
    lasso: str | None,
    l1_ratio: list[float] | None,
    scaled: bool,
    cv: dict[str, Any],
) -> Any:
    flag, text = ("--lasso", lasso) if ridge is None else ("--ridge", ridge)
    alpha = None if text is None else _number_or(flag, text, "cv")
    cv = {name: value for name, value in cv.items() if value is not None}
    if l1_ratio is not None and lasso is None:
        raise ValueError("--l1-ratio makes --lasso an elastic net. Give the strength with --lasso.")
    if cv and alpha != "cv":
        name = next(iter(cv)).replace("rule", "one-se")
        raise ValueError(f"--{name} is for --lasso cv and --ridge cv.")
    if alpha is None:
        if not scaled:
            raise ValueError("--no-standardize is for --lasso and --ridge.")
        return None
    from cumulant.fitting.penalised.penalties import ElasticNet

    shares = l1_ratio or [float(ridge is None)]
    return ElasticNet(alpha, shares if len(shares) > 1 else shares[0], standardize=scaled, **cv)
