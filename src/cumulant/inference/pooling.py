"""Fits to several imputations as one, by Rubin's (1987) rules. Imputations are the first axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from cumulant.families import registry
from cumulant.fitting import wald
from cumulant.fitting.fitted import Fitted
from cumulant.inference.tests.corrected import CorrectedTable, correction
from cumulant.inference.tests.hypotheses import Corrected, Hypotheses
from cumulant.model.by_formula import FormulaModel
from cumulant.support.errors import listing
from cumulant.support.threads import computing
from cumulant.support.types import Array


class Pooled(NamedTuple):
    values: Array
    errors: Array
    dfs: Array
    missing: Array  # the fraction of the information that is missing


def require_alike(fits: Sequence[Fitted]) -> None:
    """Each coefficient must mean the same in every fit."""
    first, wanted = fits[0], _traits(fits[0])
    for place, fit in enumerate(fits, 1):
        fit.require_likelihood("pooled estimates")
        if fit.separated or not fit.estimate.converged:
            problem = f"has infinite estimates ({listing(fit.separated)})" * bool(fit.separated)
            raise ValueError(
                f"Fit {place} {problem or 'did not converge'}, so it cannot be pooled. Merge rare "
                "levels, or fit with firth=True."
            )
        for what, trait in _traits(fit).items():
            if trait != wanted[what]:
                raise ValueError(
                    f"Fits 1 and {place} differ in their {what}, so they are not one model. Fit "
                    "the same model to each imputation, with the same levels."
                )
        if isinstance(first.model, FormulaModel) and isinstance(fit.model, FormulaModel):
            states, others = (own.encoder.evaluator.states for own in (first.model, fit.model))
            smooths = {smooth.term.label for smooth in first.model.smooths}
            for call in (call for call in states.keys() - smooths if states[call] != others[call]):
                raise ValueError(
                    f"{call} learnt other values in fit {place} than in fit 1, so its coefficients "
                    "do not mean the same. Write them out: give a spline its knots and bounds, and "
                    "centre or scale by plain numbers, as in I((x - 50) / 10)."
                )


def _traits(fit: Fitted) -> dict[str, Any]:
    """What the fits must share, under the names that an error gives."""
    model, robust = fit.model, fit.robust
    grouped = [*model.grouped("absorbed"), *model.grouped("random")]
    return {
        "response": model.response_name,
        "family": registry.to_json(fit.family),
        "coefficients": fit.parameters.names,
        "kind of errors": robust and (robust.kind, bool(robust.df)),
        "weights, trials, offset or exposure": set(model.roles),
        "absorbed, random or smooth terms": (
            {(each.term.role, each.term.label) for each in grouped},
            {smooth.term.label for smooth in model.smooths},
        ),
    }


def rubin(values: Array, errors: Array, dfs: Array, fits: Sequence[Fitted]) -> Pooled:
    """With Barnard and Rubin's (1999) degrees of freedom, given each fit's own."""
    m = len(values)
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = (errors**2).mean(axis=0) + between
    share = between / total
    df = _df(share, share**2 / (m - 1), np.min(dfs, axis=0), fits)
    return Pooled(values.mean(axis=0), np.sqrt(total), df, share + (1 - share) * 2 / (df + 3))


def _df(share: Any, reciprocal: Any, complete: Any, fits: Sequence[Fitted]) -> Any:
    """From the share of the variance that lies between imputations, and one over the degrees of
    freedom in a large sample."""
    complete = np.where(np.isinf(complete), max(min(fit.df_resid for fit in fits), 1), complete)
    return 1 / (reciprocal + (complete + 3) / ((complete + 1) * complete * (1 - share)))


def joint(
    values: Array, covariances: Array, df: float, fits: Sequence[Fitted]
) -> tuple[float, float]:
    """The statistic and the p-value for several estimates all being zero: Wald's for one fit, and
    for more the D1 of Li, Raghunathan and Rubin (1991)."""
    (m, k), centre, within = values.shape, values.mean(axis=0), covariances.mean(axis=0)
    scales = np.sqrt(within.diagonal())
    within, centre, spread = (
        within / np.outer(scales, scales),
        centre / scales,
        (values - centre) / scales,
    )
    if not np.isfinite(within).all() or np.linalg.eigvalsh(within)[0] < 1e-13:
        return math.nan, math.nan
    chi_square = float(centre @ np.linalg.solve(within, centre))
    if m == 1:
        return wald.joint(chi_square, k, df)
    rise = (1 + 1 / m) * np.trace(np.linalg.solve(within, spread.T @ spread)) / (m - 1) / k
    t, share = k * (m - 1), rise / (1 + rise)
    if t > 4 and k > 1:
        reciprocal = rise**2 / (4 * rise**2 + (t - 4) * (rise + 1 - 2 / t) ** 2)
    else:
        reciprocal = 2 * share**2 / (t * (1 + 1 / k))
    return wald.joint(chi_square / (1 + rise), k, float(_df(share, reciprocal, df, fits)))


def coefficients(
    fits: Sequence[Fitted], level: float, is_corrected: bool = True
) -> dict[str, Array]:
    """The columns of the table of coefficients."""
    plain, corrected, moves = [], [], False
    for fit in fits:
        own = fit.columns(level)
        plain.append((own["estimate"], own["se"], own.get("df", fit.df + 0 * own["se"])))
        table = is_corrected and (change := correction(fit)) and CorrectedTable(fit, change)
        corrected.append((table.centres, *table.spread) if table else plain[-1])
        moves |= bool(table and table.correction.moves)
    with np.errstate(all="ignore"):
        stacks = np.transpose([plain, corrected], (0, 2, 1, 3))
        pooled, wide = (rubin(values, errors, dfs, fits) for values, errors, dfs in stacks)
    _, _, *tests = wald.columns(*wide[:3], level).items()
    own = {"estimate": pooled.values, "se": pooled.errors}
    own |= {"corrected": wide.values} if moves else {}
    return own | {"df": wide.dfs, **dict(tests), "fmi": pooled.missing}


def pooled_test(fits: Sequence[Fitted], hypotheses: Sequence[str]) -> dict[str, float]:
    each = [Hypotheses.of(fit, hypotheses) for fit in fits]
    if len({len(own.away) for own in each}) > 1:
        raise ValueError("A coefficient of these is aliased in some imputations, and not in all.")
    with computing():
        corrected, covariances = [], []
        for fit, equations in zip(fits, each, strict=True):
            A = fit.parameters.contrasts(equations.A.toarray())
            corrected.append(own := Corrected.of(fit, equations, A))
            covariance = own.factor**2 * (A.T @ (fit.covariance @ A))
            covariances.append(covariance + np.outer(own.doubt, own.doubt))
        values, df = np.array([own.away for own in corrected]), min(own.df for own in corrected)
        statistic, pvalue = joint(values, np.array(covariances), df, fits)
    return {"df": values.shape[1], "statistic": statistic, "pvalue": pvalue}
