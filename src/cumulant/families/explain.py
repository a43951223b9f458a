"""A family's recipe, worked through by SymPy and shown as text or as typeset mathematics."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

import sympy

from cumulant.families.compiled import Constant, Expression
from cumulant.families.expressions import Parser, numbered
from cumulant.families.recipe import MOST_COMPONENTS, Recipe

_PLAIN = ("y", "eta", "mu", "z", "c")
_VARIABLES = [
    *(*_PLAIN, "phi", "theta", "df", "precision", "p"),
    *(name for plain in _PLAIN for name in numbered(plain, MOST_COMPONENTS)),
]
_TYPESET = {
    "eta": r"\eta",
    "mu": r"\mu",
    "phi": r"\phi",
    "sum": r"\sum",
    "exp": r"\exp",
    "log": r"\log",
    "Var": r"\operatorname{Var}",
    "(x)": r"\otimes",
    "^T": r"^\top",
    " . ": r" \cdot ",
}


class Line(NamedTuple):
    label: str
    left: str  # in plain notation, of which `_TYPESET` has the words that differ when typeset
    right: Expression = None


class Explanation:
    """Prints as text, and is typeset in a notebook. `parts` holds the SymPy expressions.

    >>> import cumulant as cm
    >>> cm.Tweedie(2).explain().parts["log_partition"][0]
    -log(-eta)
    """

    def __init__(self, recipe: Recipe, title: str | None, has_dispersion: bool) -> None:
        """A family of the user's own has no title."""
        self.title = title or "An exponential family"
        # A full simplification of the user's own expressions might never end.
        simplify = sympy.factor_terms if title is None else sympy.simplify
        phi = sympy.Symbol("phi") if has_dispersion else sympy.S.One

        def parse(texts: Sequence[str]) -> Expression:
            expressions = [Parser("recipe", text, _VARIABLES).expression() for text in texts]
            matrix = sympy.Matrix(expressions).subs("phi", phi)
            return matrix.xreplace({c: sympy.Float(c.name) for c in matrix.atoms(Constant)})

        k = len(recipe.statistic)
        eta, mu, z = (parse(numbered(name, k)) for name in ("eta", "mu", "z"))
        statistic, a = parse(recipe.statistic), parse([recipe.log_partition])
        mean = a.jacobian(eta).T
        self.parts = parts = {
            "statistic": statistic,
            "log_partition": a,
            "mean": mean.applyfunc(_tidy),
            "variance": (phi * mean.jacobian(eta)).applyfunc(_tidy),
            "natural": parse(recipe.natural).applyfunc(simplify) if recipe.natural else z,
        }
        if recipe.log_base is not None:
            parts["log_base"] = parse([recipe.log_base])
        if recipe.link:
            parts["link"] = parse(recipe.link)
        elif k == 1 and (inverse := _inverse(mean[0], eta[0], mu[0])) is not None:
            parts["link"] = sympy.Matrix([inverse])
        self._dispersed, self._curved = has_dispersion, bool(recipe.natural)
        self.notes = [
            recipe.note,
            "The sums are over rows, each with its weight w, its columns x and its linear predictor"
            " z. The derivatives are by the coefficients"
            + ("; (x) is the Kronecker product." if k > 1 else "."),
            "phi is the dispersion, which is estimated." if self._dispersed else "",
        ]

    def _lines(self) -> list[Line]:
        parts = self.parts
        over, times = (" / phi", "phi ") if self._dispersed else ("", "")
        exponent = "eta T(y) - a(eta)"
        gradient, hessian = "(T(y) - mu) x", "a''(eta) x x^T"
        if self._curved:
            gradient = "(T(y) - mu) eta'(z) x"
            hessian = "(a''(eta) eta'(z)^2 - (T(y) - mu) eta''(z)) x x^T"
        if len(parts["statistic"]) > 1:
            exponent = "eta . T(y) - a(eta)"
            gradient, hessian = "(T(y) - mu) (x) x", "a''(eta) (x) x x^T"
            if self._curved:
                gradient = "(eta'(z)^T (T(y) - mu)) (x) x"
                hessian = "(eta'(z)^T a''(eta) eta'(z) - (T(y) - mu) . eta''(z)) (x) x x^T"
        if self._dispersed:
            exponent = f"({exponent}){over}"
        link = "eta" if "link" in parts else "eta = (a')^{-1}(mu)"
        lines = [
            Line("Density", f"p(y) = b(y) exp({exponent})"),
            Line("Statistic", "T(y)", parts["statistic"]),
            Line("Log-partition", "a(eta)", parts["log_partition"]),
            Line("Base measure", "log b(y)", parts.get("log_base")),
            Line("Canonical response", "mu = E[T] = a'(eta)", parts["mean"]),
            Line("Canonical link", link, parts.get("link")),
            Line("Variance", f"Var[T] = {times}a''(eta)", parts["variance"]),
            Line("Natural parameter", "eta(z)", parts["natural"]),
            Line("Log-likelihood's gradient", f"sum w {gradient}{over}"),
            Line("Log-likelihood's Hessian", f"-sum w {hessian}{over}"),
        ]
        return [line for line in lines if "log_base" in parts or line.label != "Base measure"]

    def __repr__(self) -> str:
        rows = []
        for label, left, right in self._lines():
            shown = left if right is None else f"{left} = {_as_text(right, 30 + len(left))}"
            rows.append(f"{label:27}{shown}")
        notes = textwrap.fill(" ".join(filter(None, self.notes)), 88, break_on_hyphens=False)
        return "\n".join([self.title, "", *rows, "", notes])

    def _repr_markdown_(self) -> str:
        words = "|".join(rf"\b{w}\b" if w.isalpha() else re.escape(w) for w in _TYPESET)
        rows = []
        for label, left, right in self._lines():
            shown = re.sub(words, lambda word: _TYPESET[word[0]], left)
            if right is not None:
                shown += " = " + sympy.latex(right[0] if len(right) == 1 else right)
            rows.append(rf"&\text{{{label}}} && {shown}")
        notes = " ".join(filter(None, self.notes)).replace("(x)", "\N{CIRCLED TIMES}")
        notes = re.sub(r"[*_<>]", lambda mark: f"&#{ord(mark[0])};", notes)
        table = " \\\\\n".join(rows)
        return f"**{self.title}**\n\n$$\\begin{{aligned}}\n{table}\n\\end{{aligned}}$$\n\n{notes}"


def _tidy(expression: Expression) -> Expression:
    tidied = sympy.powsimp(sympy.together(expression))
    return min(tidied, expression, key=sympy.count_ops)


def _as_text(matrix: Expression, indent: int) -> str:
    if len(matrix) == 1:
        return str(sympy.sstr(matrix[0], full_prec=False))
    if matrix.cols == 1 and len(line := str(list(matrix))) < 60:
        return line
    rows = list(matrix) if matrix.cols == 1 else matrix.tolist()
    return "[" + f",\n {' ' * indent}".join(map(str, rows)) + "]"


def _inverse(mean: Expression, eta: Expression, mu: Expression) -> Expression:
    """eta from mu, where the mean is a ratio of linear functions of eta or of exp(eta)."""
    u = sympy.Dummy()
    for inner, outer in ((eta, u), (sympy.exp(eta), sympy.log(u))):
        ratio = mean.subs(inner, u)
        if not ratio.has(eta) and sympy.count_ops(ratio) < 12:
            solved_for, solution = sympy.solve_linear(ratio - mu, symbols=[u])
            if solved_for == u:
                return outer.subs(u, solution)
    return None
