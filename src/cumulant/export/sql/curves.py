"""Splines and polynomials in SQL, as a polynomial between each pair of knots."""

from __future__ import annotations

import ast
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np
from numpy.polynomial import chebyshev, polynomial

from cumulant.export.sql.expressions import Expressions, divided, refuse
from cumulant.export.sql.nodes import Sql, call, case, exp, joined
from cumulant.formula.bases import Basis, BSplines
from cumulant.formula.transforms import TRANSFORMS, Columns
from cumulant.formula.variables import Variable
from cumulant.support.types import Array

_MOST_DEGREE = 12


class Curves(NamedTuple):
    """`basis` gives (m, n) values, which between `knots` are polynomials in `x`. Beyond the knots
    they are "straight", or "cyclic", or the "same" polynomial."""

    x: Sql
    basis: Callable[[Array], Array]
    knots: Array
    degree: int
    beyond: str

    @classmethod
    def of_variable(cls, sql: Expressions, variable: Variable) -> Curves:
        node = variable.atom.node
        name = sql.evaluator.builtin(node)
        if name not in TRANSFORMS or not isinstance(node, ast.Call):
            refuse(f"The function in {variable.atom.name}")
        state, apply = sql.evaluator.states[ast.unparse(node)], TRANSFORMS[name].apply
        if name == "poly":
            degree = len(variable.labels or ())
            is_raw = "norms" not in state
            centre, scale = (0, 1) if is_raw else (state["shifts"][0], 2 * state["norms"][1])
            knots, beyond = np.array([centre - scale, centre + scale]), "same"
        else:
            knots = np.unique([*state["knots"], *state.get("bounds", ())])
            degree = state.get("degree", 3)
            beyond = "cyclic" if state.get("cyclic") else "straight"
        if degree > _MOST_DEGREE:
            refuse(variable.atom.name, f"Its degree is above {_MOST_DEGREE}: use a spline.")
        return cls(
            sql.number(node.args[0]),
            lambda x: cast(Columns, apply(x, state)).values,
            knots,
            degree,
            beyond,
        )

    @classmethod
    def of_margin(cls, x: Sql, basis: Basis, name: str) -> Curves:
        if not isinstance(basis, BSplines):
            refuse(f"The thin-plate spline {name}", "Use bs='cr' or, for a surface, te().")

        def values(at: Array) -> Array:
            (first, bands), whole = basis.at([at]), np.zeros((basis.size, len(at)))
            whole[first[:, None] + np.arange(4), np.arange(len(at))[:, None]] = bands
            return whole

        return cls(x, values, basis.knots[3:-3], 3, "cyclic" if basis.is_cyclic else "straight")

    def combined(self, coefficients: Array, inner: Callable[[Array], Sql]) -> Sql:
        """The basis times the coefficients, whose first axis it matches. `inner` writes their
        other axes, as of an interaction.

        Each piece is interpolated at Chebyshev's nodes, which is exact for a polynomial, and is
        written by Horner's rule.
        """
        x, (low, high) = self.x, self.knots[[0, -1]]
        if self.beyond == "cyclic":
            turns = call("FLOOR", divided(joined(exp.Sub, x, low), high - low))
            x = joined(exp.Sub, x, joined(exp.Mul, turns, high - low))

        def piece(a: float, b: float, degree: int) -> Sql:
            nodes, middle, half = chebyshev.chebpts1(degree + 1), (a + b) / 2, (b - a) / 2
            values = np.tensordot(self.basis(middle + half * nodes).T, coefficients, 1)
            powers = np.tensordot(np.linalg.inv(polynomial.polyvander(nodes, degree)), values, 1)
            t, result = divided(joined(exp.Sub, x, middle), half), inner(powers[-1])
            for power in powers[-2::-1]:
                result = joined(exp.Add, inner(power), joined(exp.Mul, t, result))
            return result

        pieces = [(b, piece(a, b, self.degree)) for a, b in pairwise(self.knots)]
        if self.beyond == "straight":
            tails = piece(2 * low - high, low, 1), piece(high, 2 * high - low, 1)
            pieces = [(low, tails[0]), *pieces, (np.inf, tails[1])]
        return case([(joined(exp.LT, x, end), own) for end, own in pieces[:-1]], pieces[-1][1])
