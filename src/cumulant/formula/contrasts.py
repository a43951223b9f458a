"""How a factor's levels become columns, where the model already has their sum."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from cumulant.data.table import as_level
from cumulant.formula.syntax import arguments, dotted, literal
from cumulant.support.errors import listing, unknown
from cumulant.support.memory import require
from cumulant.support.types import Array


class Recoding(NamedTuple):
    """The linear map from the levels' effects e to a contrast's coefficients, with no matrix.

    Coefficient j is own * e[j] + next * e[j + 1] + running * (e[0] + ... + e[j]) + total * sum(e).
    The first three multipliers may differ with j. `effects` is the inverse map, and gives effects
    that add up to zero.
    """

    effects: Callable[[Array], Array]
    own: Any = 0.0
    next: Any = 0.0
    running: Any = 0.0
    total: float = 0.0

    def coefficients(self, e: Array) -> Array:
        """From the effects, which lie along the last axis."""
        sums = e.cumsum(axis=-1)
        near = self.own * e[..., :-1] + self.next * e[..., 1:]
        return np.asarray(near + self.running * sums[..., :-1] + self.total * sums[..., -1:])

    def transposed(self, b: Array) -> Array:
        later = np.flip(np.flip(self.running * b, -1).cumsum(axis=-1), -1)
        e = np.zeros((*b.shape[:-1], b.shape[-1] + 1)) + self.total * b.sum(axis=-1, keepdims=True)
        e[..., :-1] += self.own * b + later
        e[..., 1:] += self.next * b
        return np.asarray(e)

    def variances(self, independent: Array) -> Array:
        """Of the coefficients, if the effects are independent and have these variances."""
        before = (self.running + self.total) ** 2
        own, after = (self.own + self.running + self.total) ** 2, (self.next + self.total) ** 2
        squares = own - before, after - self.total**2, before - self.total**2, self.total**2
        return Recoding(self.effects, *squares).coefficients(independent)


@dataclass(frozen=True)
class Coding:
    """Indicators of the levels but `reference` (-1 for all), or else a contrast."""

    labels: Sequence[str]
    reference: int = -1
    given: Array | None = None
    recoding: Recoding | None = None

    @property
    def is_contrast(self) -> bool:
        return self.given is not None or self.recoding is not None

    @cached_property
    def matrix(self) -> Array:
        """The contrast matrix, with a row for each of its columns and an entry for each level."""
        if self.recoding is None:
            return np.asarray(self.given)
        require(6 * len(self.labels) ** 2, "This contrast", "Use the default one.")
        return self.recoding.effects(np.eye(len(self.labels)))


def _treatment(levels: Sequence[str], base: Any = None, reference: Any = None) -> Coding:
    chosen = base if reference is None else reference
    name = levels[0] if chosen is None else str(as_level(chosen))
    if name not in levels:
        raise ValueError(unknown("level", name, levels).rstrip("."))
    return Coding([f"T.{level}" for level in levels if level != name], levels.index(name))


def _last(levels: Sequence[str], base: Any = None) -> Coding:
    return _treatment(levels, levels[-1] if base is None else base)


def _sum(levels: Sequence[str]) -> Coding:
    def effects(b: Array) -> Array:
        return np.concatenate([b, -b.sum(axis=-1, keepdims=True)], axis=-1)

    recoding = Recoding(effects, own=1.0, total=-1 / len(levels))
    return Coding([f"S.{name}" for name in levels[:-1]], recoding=recoding)


def _helmert(levels: Sequence[str]) -> Coding:
    j = np.arange(1.0, len(levels))

    def effects(b: Array) -> Array:
        return Recoding(np.asarray, next=j, running=-1.0).transposed(b)

    recoding = Recoding(effects, next=1 / (j + 1), running=-1 / (j * (j + 1)))
    return Coding([f"H.{name}" for name in levels[1:]], recoding=recoding)


def _diff(levels: Sequence[str]) -> Coding:
    def effects(b: Array) -> Array:
        e = np.insert(b, 0, 0.0, axis=-1).cumsum(axis=-1)
        return np.asarray(e - e.mean(axis=-1, keepdims=True))

    return Coding([f"D.{name}" for name in levels[1:]], recoding=Recoding(effects, -1.0, 1.0))


def _poly(levels: Sequence[str], scores: Sequence[float] | None = None) -> Coding:
    x = np.array(range(len(levels)) if scores is None else scores, dtype=float)
    if len(set(x)) != len(levels) or len(x) != len(levels) or len(levels) > 50:
        raise ValueError("a polynomial contrast needs at most 50 levels, and one score for each")
    scaled = 2 * (x - x.min()) / np.ptp(x) - 1
    q, r = np.linalg.qr(np.polynomial.chebyshev.chebvander(scaled, len(x) - 1))
    labels = [".L", ".Q", ".C", *(f"^{degree}" for degree in range(4, len(x)))]
    return Coding(labels[: len(x) - 1], given=(q * np.sign(r.diagonal())).T[1:])


def _custom(levels: Sequence[str], contrasts: Any) -> Coding:
    named = isinstance(contrasts, dict)
    matrix = np.array(list(contrasts.values()) if named else np.transpose(contrasts), dtype=float)
    if matrix.ndim != 2 or matrix.shape[1] != len(levels):
        raise ValueError(f"each contrast needs a number for each level: {listing(levels)}")
    labels = list(contrasts) if named else [str(i + 1) for i in range(len(matrix))]
    return Coding(labels, given=matrix)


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
    """The arguments of C(x, contrasts, levels=..., reference=..., missing=...), after x."""
    given = dict(zip(["contrasts"], call.args[1:], strict=False))
    given |= {str(item.arg): item.value for item in call.keywords}
    for name in set(given) - set(known := ["contrasts", "levels", "reference", "missing"]):
        raise ValueError(unknown("setting", name, known).rstrip("."))
    if len(call.args) > 2 or {"contrasts", "reference"} <= given.keys():
        raise ValueError("give one contrast or one `reference` level")
    return given


def wants_largest(call: ast.Call, levels: Sequence[str]) -> bool:
    node = settings(call).get("reference")
    return node is not None and literal(node) == "largest" and "largest" not in levels


def coding(call: ast.Call | None, levels: Sequence[str], largest: str | None = None) -> Coding:
    """The coding that a call of C() asks for, or the default one."""
    given = settings(call) if call else {}
    node = given.get("contrasts")
    if node is None:
        asked = literal(given["reference"]) if "reference" in given else None
        return _treatment(levels, asked if largest is None else largest)
    if isinstance(node, (ast.Dict, ast.List)):
        return _custom(levels, literal(node))
    named = node.func if isinstance(node, ast.Call) else node
    name = dotted(named) if isinstance(named, (ast.Name, ast.Attribute)) else ast.unparse(named)
    if name not in _CONTRASTS:
        raise ValueError(f"{unknown('contrast', name, _CONTRASTS)} Or give reference='level'")
    args, keywords = arguments(node) if isinstance(node, ast.Call) else ([], {})
    return _CONTRASTS[name](levels, *args, **keywords)
