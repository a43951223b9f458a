"""Wald tests of linear hypotheses, written in the coefficients' names."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from cumulant.fitting import wald
from cumulant.fitting.covariance import Covariance
from cumulant.fitting.fitted import Fitted
from cumulant.fitting.marginal.satterthwaite import joint_df
from cumulant.inference.tests.corrected import correction
from cumulant.support.errors import listing, unknown
from cumulant.support.threads import computing
from cumulant.support.types import Array

if TYPE_CHECKING:
    import pandas as pd


_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_MOST_DIRECT = 300  # equations
_NOT_TOGETHER = (
    "These hypotheses cannot be tested together: one follows from the others, or there are too "
    "few clusters, resamples or residuals to tell them apart. Test fewer."
)
_FORM = "Write equations such as 'a = b' or 'a + 2 * b = 1', or the name of a term."


class Hypotheses(NamedTuple):
    """Equations A'b + c = 0 in the reported parameters b, which the estimate is `away` from."""

    A: Any
    away: Array
    errors: Array  # of the parameters that they use

    @classmethod
    def of(cls, fit: Fitted, hypotheses: Sequence[str]) -> Hypotheses:
        fit.require_likelihood("Wald test")
        if not hypotheses or not all(isinstance(text, str) for text in hypotheses):
            raise TypeError(f"Give each hypothesis as text. {_FORM}")
        parameters, values = fit.parameters, fit.values
        equations = sparse.hstack(
            [_equations(fit, text.strip()) for text in hypotheses], format="csr"
        )
        A, constants = equations[:-1], equations[[-1]].toarray()[0]
        errors, is_used = np.zeros(len(values)), np.diff(A.indptr) > 0
        if (undefined := is_used & ~np.isfinite(values)).any():
            names = np.array(parameters.names)[undefined[parameters.coefficients]]
            raise ValueError(
                f"A Wald test needs finite estimates, and these are aliased or separated: "
                f"{listing(names)}. Use drop1() or cm.anova."
            )
        errors[is_used] = fit.errors_at(np.flatnonzero(is_used))
        if (unknown_errors := np.isnan(errors)).any():
            names = np.array(parameters.names)[unknown_errors[parameters.coefficients]]
            raise ValueError(
                f"A Wald test needs standard errors, and these have none: {listing(names)}. "
                f"{fit.why_no_errors}"
            )
        return cls(A, A.T @ np.where(is_used, values, 0) + constants, errors)


class Corrected(NamedTuple):
    """The equations' estimates less any bias, whose covariance is factor^2 V + doubt doubt'."""

    away: Array
    doubt: Array
    factor: float
    df: float

    @classmethod
    def of(cls, fit: Fitted, equations: Hypotheses, contrasts: Array | None) -> Corrected:
        """`contrasts` are the equations in the working parameters, unless they are too many."""
        A, away, _ = equations
        if not (own := correction(fit)):
            return cls(away, 0 * away, 1.0, fit.df if contrasts is None else fit.df_of(contrasts))
        if contrasts is None:  # their sum stands for them
            contrasts = fit.parameters.contrasts(A.sum(axis=1)[:, None])
        if own.groups:
            contrasts = contrasts @ np.linalg.eigh(contrasts.T @ (fit.covariance @ contrasts))[1]
        _, factors, dfs = own.of(fit, contrasts)
        biases = A.T @ fit.parameters.report(own.bias.shift) if own.bias else 0 * away
        doubt = own.bias.doubt * biases if own.bias else biases
        return cls(away - biases, doubt, math.sqrt((factors**2).mean()), joint_df(dfs))


def wald_test(fit: Fitted, hypotheses: Sequence[str]) -> pd.Series:
    import pandas as pd

    A, away, errors = equations = Hypotheses.of(fit, hypotheses)
    with computing():
        is_many = len(away) > _MOST_DIRECT and len(away) * len(errors) > _MOST_DIRECT**2 * 4
        if is_many:
            square = partial(_chi_square_of_many, fit, A=A, errors=errors)
        else:
            A = fit.parameters.contrasts(A.toarray())
            scales = np.where(errors > 0, errors, 1.0)
            if not fit.covariance.is_costly:
                scales = np.nan_to_num(np.sqrt(fit.covariance.diagonal()))
            square = partial(_chi_square, A=A, covariance=fit.covariance, scales=scales)
        centres, doubt, factor, df = Corrected.of(fit, equations, None if is_many else A)
        chi_square = square(centres)
        if doubt.any():  # by Sherman and Morrison's formula
            product = (square(centres + doubt) - square(centres - doubt)) / 4
            chi_square -= product**2 / (factor**2 + square(doubt))
        chi_square /= factor**2
        statistic, pvalue = wald.joint(chi_square, len(away), df)
        result = {"df": len(away), "statistic": statistic, "pvalue": pvalue}
        if len(away) == 1:
            se = np.sqrt(A.T @ (fit.covariance @ A)).item()
            corrected = {"corrected": centres[0]} if doubt.any() else {}
            result = {"estimate": away[0], "se": se, **corrected, **result}
    return pd.Series(result, name=", ".join(hypotheses))


def _chi_square(away: Array, A: Array, covariance: Covariance, scales: Array) -> float:
    """away' (A'VA)^-1 away. A is made orthonormal first, or collinear terms would lose digits."""
    scaled = scales[:, None] * A
    R = np.asarray(np.linalg.qr(scaled, mode="r"))
    if len(R) == len(away) and (abs(R.diagonal()) > 1e-12 * np.linalg.norm(scaled, axis=0)).all():
        away, A = solve_triangular(R, away, "T"), solve_triangular(R, A.T, "T").T
        variances, axes = np.linalg.eigh(np.nan_to_num(A.T @ (covariance @ A)))
        if variances[0] > 1e-11:
            return float(((away @ axes) ** 2 / variances).sum())
    raise ValueError(_NOT_TOGETHER)


def _chi_square_of_many(fit: Fitted, away: Array, A: Any, errors: Array) -> float:
    """The same by conjugate gradients, so that no square of a large factor's levels is formed."""
    from scipy.sparse.linalg import LinearOperator, cg

    parameters, scales, count = fit.parameters, np.sqrt(A.T**2 @ errors**2), len(away)
    robust = fit.robust
    most = robust.df if robust and robust.df else math.inf
    if count > min(most, math.inf if not robust or robust.draws is None else len(robust.draws) - 1):
        raise ValueError(_NOT_TOGETHER)

    def times(v: Array) -> Array:
        product = fit.covariance @ parameters.contrasts((A @ (v / scales))[:, None])
        return np.asarray(A.T @ parameters.report(np.nan_to_num(product[:, 0])) / scales)

    # A random side shows whether the matrix is singular, which the estimates alone may not.
    sides = np.random.default_rng(0).normal(size=count), away / scales
    for side in sides:
        solution, failed = cg(
            LinearOperator((count, count), times, dtype=float), side, rtol=1e-7, maxiter=2000
        )
        if failed or not solution @ solution < 1e22 * (side @ side):
            raise ValueError(_NOT_TOGETHER)
    return float(solution @ (2 * side - times(solution)))


def _equations(fit: Fitted, text: str) -> Any:
    """A column for each equation a'b + c = 0: the multipliers a, and then c."""
    parameters, size = fit.parameters, fit.estimate.layout.size
    term = None if text in parameters.names else fit.model.term_named(text)
    if (columns := fit.model.terms.get(term or text)) or text in parameters.terms:
        own = parameters.of_columns(columns) if columns else parameters.terms[text]
        live = own[~np.isnan(fit.values[own])]
        # Contrasts that an aliased level leaves open are not redundant, so none may be left out.
        is_whole = not len(live) or any(columns == each for each, _ in parameters.recodings)
        return sparse.eye_array(size + 1, format="csc")[:, own if is_whole else live]
    places = dict(zip(parameters.names, parameters.coefficients.tolist(), strict=True))
    equations = []
    for statement in _split(list(_tokens(text, places)), ","):
        sides = [_side(side, size, text) for side in _split(statement, "=")]
        equations += [left - right for left, right in pairwise(sides)] or sides
    if not all(equation[:-1].any() and np.isfinite(equation).all() for equation in equations):
        raise ValueError(f"{text!r} says nothing about the coefficients. {_FORM}")
    return sparse.csr_array(np.array(equations).T)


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
