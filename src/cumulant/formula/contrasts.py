"""How a factor's levels become columns, where the model already has their sum."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.table import as_level
from cumulant.formula.syntax import arguments, dotted, literal
from cumulant.support.errors import listing, unknown
from cumulant.support.memory import require
from cumulant.support.types import Array


class Coding(NamedTuple):
    """Indicators of the levels but `reference` (-1 for all), or a (columns, levels) `matrix`."""

    labels: Sequence[str]
    reference: int = -1
    matrix: Array | None = None


def _treatment(levels: Sequence[str], base: Any = None, reference: Any = None) -> Coding:
    chosen = base if reference is None else reference
    name = levels[0] if chosen is None else str(as_level(chosen))
    if name not in levels:
        raise ValueError(unknown("level", name, levels).rstrip("."))
    return Coding([f"T.{level}" for level in levels if level != name], levels.index(name))


def _last(levels: Sequence[str], base: Any = None) -> Coding:
    return _treatment(levels, levels[-1] if base is None else base)


def _steps(levels: Sequence[str]) -> tuple[Array, Array]:
    """The columns' numbers from 1 and the levels' from 0, shaped to broadcast to a matrix."""
    require(4 * len(levels) ** 2, "This contrast", "Use the default one, which needs no matrix.")
    return np.arange(1, len(levels))[:, None], np.arange(len(levels))


def _sum(levels: Sequence[str]) -> Coding:
    column, level = _steps(levels)
    matrix = 1.0 * (level == column - 1) - (level == len(levels) - 1)
    return Coding([f"S.{name}" for name in levels[:-1]], matrix=matrix)


def _helmert(levels: Sequence[str]) -> Coding:
    column, level = _steps(levels)
    matrix = 1.0 * column * (level == column) - (level < column)
    return Coding([f"H.{name}" for name in levels[1:]], matrix=matrix)


def _diff(levels: Sequence[str]) -> Coding:
    column, level = _steps(levels)
    matrix = column / len(levels) - (level < column)
    return Coding([f"D.{name}" for name in levels[1:]], matrix=matrix)


def _poly(levels: Sequence[str], scores: Sequence[float] | None = None) -> Coding:
    x = np.array(range(len(levels)) if scores is None else scores, dtype=float)
    if len(set(x)) != len(levels) or len(x) != len(levels) or len(levels) > 50:
        raise ValueError("a polynomial contrast needs at most 50 levels, and one score for each")
    scaled = 2 * (x - x.min()) / np.ptp(x) - 1
    q, r = np.linalg.qr(np.polynomial.chebyshev.chebvander(scaled, len(x) - 1))
    labels = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, len(x)))]
    return Coding(labels[: len(x) - 1], matrix=(q * np.sign(r.diagonal())).T[1:])


def _custom(levels: Sequence[str], contrasts: Any) -> Coding:
    named = isinstance(contrasts, dict)
    matrix = np.array(list(contrasts.values()) if named else np.transpose(contrasts), dtype=float)
    if matrix.ndim != 2 or matrix.shape[1] != len(levels):
        raise ValueError(f"each contrast needs a number for each level: {listing(levels)}")
    labels = list(contrasts) if named else [str(i + 1) for i in range(len(matrix))]
    return Coding(labels, matrix=matrix)


_CONTRASTS: dict[str, Callable[..., Coding]] = {
    "contr.treatment": _treatment,
    "contr.SAS": _last,
    "contr.sum": _sum,
    "contr.helmert": _helmert,
    "contr.diff": _diff,
    "contr.poly": _poly,
    "contr.custom": _custom,
    "Treatment": _treatment,
    "Sum": _sum,
    "Helmert": _helmert,
    "Diff": _diff,
    "Poly": _poly,
}


def settings(call: ast.Call) -> dict[str, ast.expr]:
    """The arguments of C(x, contrasts, levels=..., reference=...), after x."""
    given = dict(zip(["contrasts"], call.args[1:], strict=False))
    given |= {str(item.arg): item.value for item in call.keywords}
    for name in set(given) - {"contrasts", "levels", "reference"}:
        raise ValueError(unknown("setting", name, ["contrasts", "levels", "reference"]).rstrip("."))
    if len(call.args) > 2 or {"contrasts", "reference"} <= set(given):
        raise ValueError("give one contrast or one `reference` level")
    return given


def coding(call: ast.Call | None, levels: Sequence[str]) -> Coding:
    """The coding that a call of C() asks for, or the default one."""
    given = settings(call) if call else {}
    node = given.get("contrasts")
    if node is None:
        return _treatment(levels, literal(given["reference"]) if "reference" in given else None)
    if isinstance(node, (ast.Dict, ast.List)):
        return _custom(levels, literal(node))
    named = node.func if isinstance(node, ast.Call) else node
    name = dotted(named) if isinstance(named, (ast.Name, ast.Attribute)) else ast.unparse(named)
    if name not in _CONTRASTS:
        raise ValueError(f"{unknown('contrast', name, _CONTRASTS)} Or give reference='level'")
    args, keywords = arguments(node) if isinstance(node, ast.Call) else ([], {})
    return _CONTRASTS[name](levels, *args, **keywords)
