"""Factors that a formula makes: bands of a number, and levels that are merged or crossed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any
from unicodedata import normalize

import numpy as np

from cumulant.data.table import Factor, as_factor, as_level, in_single
from cumulant.formula.column import WholeColumn
from cumulant.support.types import Array, Json, Level

_MOST_BANDS = 1000


def cut(
    x: Array, edges: list[float], right: bool = True, labels: list[str] | None = None
) -> Factor:
    """The `bands`, in which a value that is an edge in single precision counts as that edge."""
    if right not in (True, False):
        raise ValueError("`right` is True or False. Give labels by name, as in labels=['a', 'b']")
    return bands(snap_to_edges(x, edges) if isinstance(edges, list) else x, edges, right, labels)


def bands(
    x: Array, edges: list[float], right: bool = True, labels: list[str] | None = None
) -> Factor:
    """Bands that hold their right edge, or else their left. Both outer edges are included."""
    if not isinstance(edges, list) or len(edges) < 2 or not (np.diff(edges) > 0).all():
        raise ValueError("the edges must be a rising list, such as [0, 18, 65, inf]")
    if labels is None:
        labels = []
        for low, high in pairwise(edges):
            opening = "(" if (right and low != edges[0]) or low == -np.inf else "["
            closing = ")" if not (right or high == edges[-1]) or high == np.inf else "]"
            labels.append(f"{opening}{as_level(low)}, {as_level(high)}{closing}")
    if len(set(map(str, labels))) != len(labels) or len(labels) != len(edges) - 1:
        raise ValueError("give one label for each band, all different")
    codes = np.searchsorted(edges[1:-1], x, side="left" if right else "right")
    codes[(x < edges[0]) | (x > edges[-1])] = -1
    return Factor(codes, [as_level(label) for label in labels], declared=True)


def snap_to_edges(x: Any, edges: Sequence[Any]) -> Any:
    """The values, where one that is an edge in single precision counts as that edge.

    The match is to within 1e-14, since a spreadsheet keeps only fifteen digits of such a value.
    """
    for edge in edges if isinstance(x, np.ndarray) and x.dtype.kind == "f" else ():
        if isinstance(edge, float) and (single := in_single(edge)) != edge:
            x = np.where(abs(x - single) < 1e-14 * abs(edge), edge, x)
    return x


def learn_qcut(x: WholeColumn, q: Any = None, labels: list[str] | None = None) -> Json:
    """`q` is the number of bands, or a list of the shares of rows that lie below their edges.

    Edges that tie count once. An edge at the greatest value is left out, as its band is empty.
    """
    if isinstance(q, int | float) and q % 1 == 0 and 2 <= q <= _MOST_BANDS:
        q = (np.arange(1, q) / q).tolist()
    if not (isinstance(q, list) and all(isinstance(s, int | float) and 0 <= s <= 1 for s in q)):
        raise ValueError(f"give a number of bands, from 2 to {_MOST_BANDS:,}, or a list of shares")
    low, high, _ = x.range()
    edges = np.unique(x.quantiles(np.array([s for s in q if 0 < s < 1]), low, high))
    if not len(edges := edges[edges < high]):
        raise ValueError("so many values tie that there is one band. Use cut() with your own edges")
    if labels is None:
        # The edges are shown with the fewest digits, from five, that tell them apart.
        shown = ([f"{as_level(float(f'{e:.{n}g}'))}" for e in edges] for n in range(5, 18))
        ends = ["-inf", *next(own for own in shown if len(set(own)) == len(own)), "inf"]
        labels = [f"({a}, {b}{')' if b == 'inf' else ']'}" for a, b in pairwise(ends)]
    state = {"edges": edges.tolist(), "labels": labels}
    apply_qcut(edges, state)
    return state


def apply_qcut(x: Array, state: Json) -> Factor:
    return cut(x, [-np.inf, *state["edges"], np.inf], labels=state["labels"])


def members(groups: Any) -> dict[str, str]:
    """Each level that is listed, with the name of its group."""
    if not isinstance(groups, dict) or not all(isinstance(own, list) for own in groups.values()):
        raise ValueError("give each group's name and levels, as in {'sporty': ['coupe', 'cabrio']}")
    group_of: dict[str, str] = {}
    for name, levels in groups.items():
        for level in (str(as_level(level)) for level in levels):
            if group_of.setdefault(level, name) != name:
                raise ValueError(f"the level {level!r} is in two groups")
    return group_of


def group(factor: Factor, groups: Any = None) -> Factor:
    """Merge each group's levels. In a declared order, it takes the place of the first of them."""
    names = members(groups)
    levels = [names.get(normalize("NFC", str(level)), level) for level in factor.levels]
    distinct = {str(level): level for level in levels}
    place = {name: j for j, name in enumerate(distinct)}
    codes = np.array([place[str(level)] for level in levels], dtype=np.int32)[factor.codes]
    return Factor(codes, list(distinct.values()), factor.declared)


def learn_lump(counts: Mapping[Level, float], min: Any = None, other: Any = "other") -> Json:
    """`counts` has each level's rows, in the levels' order."""
    if not isinstance(min, int | float) or min < 1 or not isinstance(other, str):
        raise ValueError("give the fewest rows that a level may have, as in min=200")
    return {"kept": [x for x, rows in counts.items() if rows >= min and x != other], "other": other}


def apply_lump(factor: Factor, state: Json) -> Factor:
    codes = recode(factor, list(map(str, state["kept"])))
    levels = [*state["kept"], state["other"]]
    return Factor(np.where(codes < 0, len(levels) - 1, codes), levels, declared=True)


def with_level(factor: Factor, is_absent: Array, name: Any) -> Factor:
    """A factor for all rows, from that of the present ones. The absent take the level `name`."""
    levels = list(dict.fromkeys([*factor.levels, name := as_level(name)]))
    codes = np.full(len(is_absent), levels.index(name), dtype=np.int32)
    codes[~is_absent] = factor.codes
    return Factor(codes, levels, factor.declared)


def interaction(factors: Iterable[Factor]) -> Factor:
    """A level for each combination that occurs, named by its parts with colons between them."""

    def escaped(factor: Factor) -> Factor:
        """A colon within a name must not be mistaken for one that joins two names."""
        return Factor(factor.codes, [re.sub(r"[:\\]", r"\\\g<0>", str(x)) for x in factor.levels])

    def crossed(first: Factor, second: Factor) -> Factor:
        pairs = as_factor(first.codes.astype(np.int64) * len(second.levels) + second.codes)
        indices = (divmod(int(code), len(second.levels)) for code in pairs.levels)
        return Factor(pairs.codes, [f"{first.levels[i]}:{second.levels[j]}" for i, j in indices])

    return reduce(crossed, map(escaped, factors))


def recode(factor: Factor, labels: list[str]) -> Array:
    """Each row's place among the labels, or -1."""
    return places(factor, labels)[factor.codes]


def places(factor: Factor, labels: list[str]) -> Array:
    """Each level's place among the labels, or -1."""
    known = {label: place for place, label in enumerate(labels)}
    codes = np.array([known.get(str(level), -1) for level in factor.levels], dtype=np.int32)
    unmatched = np.flatnonzero(codes < 0).tolist()
    # Unicode can store an accent as part of its letter or after it, and both mean the same level.
    if accented := [j for j in unmatched if not str(factor.levels[j]).isascii()]:
        known = {normalize("NFC", label): place for label, place in known.items()} | known
        codes[accented] = [known.get(normalize("NFC", str(factor.levels[j])), -1) for j in accented]
    return codes
