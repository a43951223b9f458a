"""The smooths of a fit: their table, their values with bands, and whether their bases suffice."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pandas as pd

from cumulant.data.table import Column, Factor, Table
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.curves import is_separated
from cumulant.fitting.marginal.fitted import FittedMarginal
from cumulant.formula.evaluate import Evaluator
from cumulant.formula.smooths import Curve, Smooth, learn_smooth
from cumulant.inference.effects.inputs import Input, Pinnable, pin
from cumulant.inference.exponentials import ratio_name
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import FormulaError, unknown
from cumulant.support.progress import advance
from cumulant.support.threads import computing
from cumulant.support.types import Array

_POINTS = (200, 40, 12)  # along each variable, for one, two or three
_CHECKS = ["most_edf", "edf", "edf_with_more", "aic_gain", "k_too_small", "concurvity", "most_like"]


def curves_of(fit: Fitted) -> list[tuple[Smooth, Curve]]:
    return [(smooth, curve) for smooth in fit.model.smooths for curve in smooth.curves]


def smooth_table(fit: Fitted) -> pd.DataFrame:
    facts = fit.curves if isinstance(fit, FittedMarginal) else []
    index = pd.Index([curve.name for _, curve in curves_of(fit)], name="smooth")
    return pd.DataFrame([each[:3] for each in facts], index, ["edf", "statistic", "pvalue"], float)


def find_curve(fit: Fitted, name: str) -> tuple[Smooth, Curve]:
    """By its name in the table or, where that leaves no doubt, by its variable or its term."""
    every, squeezed = curves_of(fit), "".join(str(name).split())
    if not every:
        raise ValueError(
            "This model has no smooth, such as s(x). For any other term, use `effect`."
        )
    named = [(s, c) for s, c in every if "".join(c.name.split()) == squeezed]
    named = named or [
        (s, c)
        for s, c in every
        if squeezed in ("".join(x.split()) for x in (s.term.label, *(a.name for a in s.atoms)))
    ]
    if len(named) != 1:
        names = [curve.name for _, curve in named or every]
        raise ValueError(
            f"{name!r} could be any of: {', '.join(names)}."
            if named
            else unknown("smooth", name, names)
        )
    return named[0]


def curve_table(
    fit: Fitted, name: str, at: Any, reference: Any, exponentiate: bool, level: float
) -> pd.DataFrame:
    """Without a reference, the band is for the curve about its true mean over the rows, so it has
    the uncertainty of the other terms' mean too (Marra and Wood, 2012)."""
    (smooth, curve), model = find_curve(fit, name), fit.model
    assert isinstance(model, FormulaModel)
    if exponentiate:
        ratio_name(fit)
    if is_separated(curve, fit.estimate):
        raise ValueError(
            f"{curve.name} has no finite estimate, since the model predicts the response perfectly "
            "in some of its rows (separation)."
        )
    inputs = [
        Input(a.name, a.name, is_date=a.is_column and model.kinds.get(a.name) == "date")
        for a in smooth.atoms
    ]
    if at is None:
        sides = (np.linspace(a, b, _POINTS[len(inputs) - 1]) for a, b in smooth.state["bounds"])
        points = np.reshape(np.meshgrid(*sides, indexing="ij"), (len(inputs), -1))
    else:
        points = _coded(inputs, at, "at")
    with computing():
        X = _basis_at(model, smooth, curve, points)
        own, size = curve.columns, fit.estimate.layout.size
        shared = np.zeros(size)
        if reference is not None:
            if (origin := _coded(inputs, reference, "reference")).shape[1] != 1:
                raise ValueError("`reference` takes one value for each of the smooth's variables.")
            X = X - _basis_at(model, smooth, curve, origin)
        elif smooth.by is None and isinstance(fit, FittedMarginal):
            shared[: len(fit.facts.mean_row)] = fit.facts.mean_row
        values = X @ np.nan_to_num(fit.values[own])
        contrasts = fit.parameters.contrasts(np.equal.outer(np.arange(size), own).astype(float))
        products = fit.covariance @ contrasts
        variances = ((X @ (contrasts.T @ products)) * X).sum(axis=1)
        if shared.any() and isinstance(fit, FittedMarginal):
            variances += 2 * X @ (shared @ products)
            is_own = not fit.robust  # a saved model may lack the covariance of a large factor
            variances += (
                fit.facts.mean_variance if is_own else shared @ (fit.covariance @ shared[:, None])
            )
    if fit.unsupported[own].any():
        variances = np.full(len(values), np.nan)
    columns = wald.columns(values, np.sqrt(variances.clip(min=0)), fit.df, level)
    columns = wald.exponentiated(columns) if exponentiate else columns
    labels = [pd.Index(one.labels(x), name=one.name) for one, x in zip(inputs, points, strict=True)]
    index = labels[0] if len(labels) == 1 else pd.MultiIndex.from_arrays(labels)
    return pd.DataFrame(columns, index)[["estimate", "se", "lower", "upper"]]


def _coded(inputs: list[Input], given: Any, option: str) -> Array:
    """(variables, points). A surface's points are pairs."""
    if len(inputs) == 1:
        return inputs[0].coded(given)[None]
    points = np.atleast_2d(np.array(given, dtype=object))
    if points.ndim != 2 or points.shape[1] != len(inputs):
        raise ValueError(
            f"Each point of `{option}` needs {len(inputs)} values, one for each variable."
        )
    return np.array([one.coded(list(x)) for one, x in zip(inputs, points.T, strict=True)])


def _basis_at(model: FormulaModel, smooth: Smooth, curve: Curve, points: Array) -> Array:
    """The curve's own columns at these points."""
    n, by, old = points.shape[1], smooth.by, model.encoder.evaluator
    values: list[Column] = list(points)
    if by:
        level = [each.name for each in smooth.curves].index(curve.name)
        values.append(Factor(np.full(n, level), by.levels) if by.levels else np.ones(n))
    table = Table(
        {pin(a.node): v for a, v in zip(smooth.term.atoms, values, strict=True)}, range(n)
    )
    evaluator: Evaluator = Pinnable(**vars(old))
    encoder, columns = model.encoder.part(lambda term: term == smooth.term, evaluator)
    return encoder.design(table).times(np.equal.outer(curve.columns, columns).astype(float)).T


def check_smooths(fit: Fitted) -> pd.DataFrame:
    """Each smooth is fitted again with about twice the functions, as Wood (2017) advises."""
    if (
        not isinstance(fit, FittedMarginal)
        or not isinstance(model := fit.model, FormulaModel)
        or not model.smooths
    ):
        raise ValueError("This model has no smooth, such as s(x), to check.")
    training, facts = fit.rows().training, fit.facts.curves
    names = [c.name for _, c in curves_of(fit)]
    encoder, rows = model.encoder, []
    for smooth in model.smooths:
        advance(f"Checking: {smooth.term.label}")
        larger, (basis, *others) = fit, smooth.state["bases"]
        period = None  # the ends of a cyclic curve stay where they are
        if basis.get("cyclic") and not others:
            period = [basis["knots"][3], basis["knots"][-4]]
        for ratio in 2, 1.5, 1.2:
            sizes = [math.ceil(k * ratio ** (1 / len(smooth.sizes))) for k in smooth.sizes]
            try:
                with computing():
                    state = learn_smooth(
                        smooth.term,
                        encoder.variables,
                        encoder.evaluator,
                        training.tables,
                        model.roles.get("frequencies"),
                        k=sizes if len(sizes) > 1 else sizes[0],
                        knots=period,
                    )
                    changed = model.with_terms(encoder.terms, {smooth.term.label: state})
                    larger = fit.refit(changed.problem(fit.family, training, fit.dropped))  # type: ignore[assignment]
                break
            except FormulaError:  # there are too few distinct values for so many
                continue
        gain = _aic_gain(fit, larger)
        for curve in smooth.curves:
            own, more = (each.facts.curves[names.index(curve.name)] for each in (fit, larger))
            rival = names[int(own.rival)] if len(facts) > 1 else None
            is_short = gain > 4 and more.edf > own.edf + 0.5
            rows.append(
                (len(curve.columns), own.edf, more.edf, gain, is_short, own.concurvity, rival)
            )
    return pd.DataFrame(rows, pd.Index(names, name="smooth"), _CHECKS)


def _aic_gain(fit: Fitted, larger: Fitted) -> float:
    """The fall in AIC or, for a family with no likelihood, in quasi-AIC."""
    if fit.family.has_density:
        return fit.criterion(2) - larger.criterion(2)
    fall = (fit.measures.deviance - larger.measures.deviance) / larger.dispersion
    return fall - 2 * (larger.n_parameters - fit.n_parameters)
