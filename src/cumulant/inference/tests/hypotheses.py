"""Wald tests of linear hypotheses, written in the coefficients' names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import solve_triangular

from cumulant.engine.basis import units
from cumulant.fitting import wald
from cumulant.fitting.covariance import Covariance
from cumulant.fitting.fitted import Fitted
from cumulant.support.errors import listing, unknown
from cumulant.support.memory import require
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd


_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_FORM = "Write equations such as 'a = b' or 'a + 2 * b = 1', or the name of a term."


def wald_test(fit: Fitted, hypotheses: Sequence[str]) -> pd.Series:
    import pandas as pd

    fit.require_likelihood("Wald test")
    if not hypotheses or not all(isinstance(text, str) for text in hypotheses):
        raise TypeError(f"Give each hypothesis as text. {_FORM}")
    parameters, values = fit.parameters, fit.values
    equations = np.hstack([_equations(fit, text.strip()) for text in hypotheses])
    A, constants = equations[:-1], equations[-1]
    if (undefined := A.any(axis=1) & ~np.isfinite(values)).any():
        names = np.array(parameters.names)[undefined[parameters.coefficients]]
        raise ValueError(
            f"A Wald test needs finite estimates, and these are aliased or separated: "
            f"{listing(names)}. Use drop1() or cm.anova."
        )
    if (unknown_errors := A.any(axis=1) & np.isnan(fit.errors)).any():
        names = np.array(parameters.names)[unknown_errors[parameters.coefficients]]
        raise ValueError(
            f"A Wald test needs standard errors, and these have none: {listing(names)}. "
            f"{fit.why_no_errors}"
        )
    with computing():
        away, A = np.where(np.isfinite(values), values, 0) @ A + constants, parameters.contrasts(A)
        statistic, pvalue = wald.joint(_chi_square(away, A, fit.covariance), len(away), fit.df)
        result = {"df": len(away), "statistic": statistic, "pvalue": pvalue}
        if len(away) == 1:
            se = np.sqrt(A.T @ (fit.covariance @ A)).item()
            result = {"estimate": away[0], "se": se, **result}
    return pd.Series(result, name=", ".join(hypotheses))


def _chi_square(away: Array, A: Array, covariance: Covariance) -> float:
    """away' (A'VA)^-1 away. A is made orthonormal first, or collinear terms would lose digits."""
    scaled = np.nan_to_num(np.sqrt(covariance.diagonal()))[:, None] * A
    R = np.asarray(np.linalg.qr(scaled, mode="r"))
    if len(R) == len(away) and (abs(R.diagonal()) > 1e-12 * np.linalg.norm(scaled, axis=0)).all():
        away, A = solve_triangular(R, away, "T"), solve_triangular(R, A.T, "T").T
        variances, axes = np.linalg.eigh(np.nan_to_num(A.T @ (covariance @ A)))
        if variances[0] > 1e-11:
            return float(((away @ axes) ** 2 / variances).sum())
    raise ValueError(
        "These hypotheses cannot be tested together: one follows from the others, or there are too "
        "few clusters, resamples or residuals to tell them apart. Test fewer."
    )


def _equations(fit: Fitted, text: str) -> Array:
    """A column for each equation a'b + c = 0: the multipliers a, and then c."""
    parameters, size = fit.parameters, fit.estimate.layout.size
    if columns := fit.model.terms.get(text):
        own = np.isin(np.arange(size + 1), parameters.of_columns(columns))
        live = own & np.append(~np.isnan(fit.values), False)
        require(4 * size * len(columns), f"The test of {text}", "Use drop1().")
        return units(live if live.any() else own)
    places = {name: j for j, name in enumerate(parameters.names, parameters.coefficients.start)}
    equations = []
    for statement in _split(list(_tokens(text, places)), ","):
        sides = [_side(side, size, text) for side in _split(statement, "=")]
        equations += [left - right for left, right in pairwise(sides)] or sides
    if not all(equation[:-1].any() and np.isfinite(equation).all() for equation in equations):
        raise ValueError(f"{text!r} says nothing about the coefficients. {_FORM}")
    return np.array(equations).T


def _tokens(text: str, places: Mapping[str, int]) -> Iterator[str | int | float]:
    """Operators as text, coefficients as their places and numbers as floats.

    Names may hold any character, so the longest that fits is taken. Spaces in them are optional.
    """
    squeezed = {name.replace(" ", ""): j for name, j in places.items()} | dict(places)
    present = sorted((name for name in squeezed if name in text), key=len, reverse=True)
    name = "|".join(map(re.escape, present)) or "(?!)"
    pattern = re.compile(
        rf"\s*(?:`({name})`|({name})(?![\w.:\[(])|({_NUMBER})(?!\w)|(==?|[-+*/,]))"
    )
    at = 0
    while at < len(text):
        if not (match := pattern.match(text, at)):
            word = re.split(r"\s|[=,]", text[at:].strip())[0]
            raise ValueError(f"In {text!r}: {unknown('coefficient', word, places)} {_FORM}")
        at, (quoted, plain, number, operator) = match.end(), match.groups()
        yield operator[0] if operator else float(number) if number else squeezed[quoted or plain]


def _split(tokens: list[str | int | float], mark: str) -> list[list[str | int | float]]:
    cuts = [-1, *(i for i, token in enumerate(tokens) if token == mark), len(tokens)]
    return [tokens[start + 1 : stop] for start, stop in pairwise(cuts)]


def _side(tokens: list[str | int | float], size: int, text: str) -> Array:
    """A sum of products, each of which has at most one coefficient."""
    tokens = tokens if tokens[:1] in (["+"], ["-"]) else ["+", *tokens]
    shape = "".join(t if isinstance(t, str) else "c" if isinstance(t, int) else "n" for t in tokens)
    if not re.fullmatch(r"([-+](n([*/]n)*(\*c)?|c)([*/]n)*)+", shape):
        raise ValueError(f"{text!r} is not a linear hypothesis. {_FORM}")
    products: list[tuple[int, float]] = []
    for operator, operand in zip(tokens[::2], tokens[1::2], strict=True):
        place, factor = products.pop() if operator in ("*", "/") else (size, float(f"{operator}1"))
        if isinstance(operand, int):
            place = operand
        elif operator == "/":
            factor = factor / float(operand) if operand else math.nan
        else:
            factor *= float(operand)
        products.append((place, factor))
    places, factors = zip(*products, strict=True)
    return np.bincount(places, factors, size + 1)
