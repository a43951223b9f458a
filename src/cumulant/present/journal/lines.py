"""Several models' results, lined up and written out."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from cumulant.present.journal.entries import Entry, ModelColumn, RowKey
from cumulant.support.errors import unknown

MOST_LINES = 2000


class Line(NamedTuple):
    """A "part" heads terms, and a "term" its levels. Each has an entry, or none, for each model."""

    kind: Literal["part", "term", "level", "row"]
    label: str
    entries: list[Entry | None]


def lines(
    results: Sequence[ModelColumn], terms: Sequence[str] | None, drops_intercepts: bool
) -> list[Line]:
    """The rows of these terms: by default of all, with the intercepts unless they are dropped."""
    places = _merged(results)
    names = {place: set().union(*(r.terms.get(place, ()) for r in results)) for place in places}
    if terms is None:
        intercepts = {p for p in places if any(x.split("~")[-1] == "Intercept" for x in names[p])}
        places = [p for p in places if not (drops_intercepts and p in intercepts)] or places
    else:
        asked = {"".join(str(term).split()): term for term in terms}
        squeezed = {place: {"".join(name.split()) for name in names[place]} for place in places}
        for key, term in asked.items():
            if not any(key in own for own in squeezed.values()):
                choices = (name for own in names.values() for name in sorted(own))
                raise ValueError(unknown("term", term, choices))
        places = list(dict.fromkeys(p for key in asked for p in places if key in squeezed[p]))
        # The main formula has no heading, so its terms must not stand below another part's.
        parts = list(dict.fromkeys(["", *(place.part for place in places)]))
        places.sort(key=lambda place: parts.index(place.part))
    if len(places) > MOST_LINES:
        raise ValueError(
            f"There would be {len(places):,} rows, and the limit is {MOST_LINES:,}. Choose `terms`."
        )
    return list(_with_headings(places, results))


def _merged(results: Sequence[ModelColumn]) -> list[RowKey]:
    """In the order of first appearance, with each part's terms, and each term's levels,
    together."""
    parts: dict[str, dict[str, dict[RowKey, None]]] = {}
    for place in (place for own in results for place in own.entries):
        parts.setdefault(place.part, {}).setdefault(place.term, {})[place] = None
    ordered = sorted(parts.items(), key=lambda part: bool(part[0]))
    return [
        place
        for _, terms in ordered
        for levels in terms.values()
        for place in sorted(levels, key=lambda p: bool(p.level))
    ]


def _with_headings(places: Sequence[RowKey], results: Sequence[ModelColumn]) -> Iterator[Line]:
    before = RowKey("", "\0")
    for place in places:
        if place.part != before.part and place.part:
            yield Line("part", place.part, [None] * len(results))
        if place.level and place[:2] != before[:2]:
            tests = (own.tests.get(place[:2]) for own in results)
            yield Line(
                "term", place.term, [None if p is None else Entry("test", pvalue=p) for p in tests]
            )
        entries = [own.entries.get(place) for own in results]
        yield Line("level" if place.level else "row", place.level or place.term, entries)
        before = place


def heading(own: ModelColumn) -> str:
    return own.measure[0].upper() + own.measure[1:] + f" ({own.interval})" * bool(own.interval)


def estimate(entry: Entry | None, is_ratio: bool, digits: int | None) -> str:
    """Such as "0.93 (0.68 to 1.27)", with the decimals that the interval's width calls for."""
    if entry is None or entry.kind == "test":
        return ""
    if entry.kind != "estimate":
        df = round(entry.df, int(entry.df < 10))
        return "Reference" if entry.kind == "reference" else f"Curve, {df:g} df"
    if math.isnan(entry.estimate):
        return "Not estimable"
    if digits is None and (digits := _decimals(entry, is_ratio)) > 7 and not is_ratio:
        digits = None  # too small to write out
    value, low, high = (_number(x, digits, is_ratio) for x in entry[1:4])
    return f"{value} ({low or '?'} to {high or '?'})" if low or high else value


def _decimals(entry: Entry, is_ratio: bool) -> int:
    half = (entry.upper - entry.lower) / 2
    if not 0 < half < math.inf:
        half = abs(entry.estimate - is_ratio) / 10
    needed = -math.floor(math.log10(half)) if 0 < half < math.inf else 1
    if is_ratio:
        return max(needed, 2 if entry.estimate < 10 else 1 if entry.estimate < 100 else 0)
    return max(needed + 1, 0)


def _number(value: float, digits: int | None, is_ratio: bool) -> str:
    if not math.isfinite(value):
        return "" if math.isnan(value) else "-infinity" if value < 0 else "infinity"
    is_lost = digits is None or (is_ratio and 0 < value < 10.0**-digits)
    if is_lost or abs(value) >= (1e6 if is_ratio else 1e12):
        return f"{value:.{2 if is_ratio else 3}g}"
    return f"{value:z,.{digits}f}"


def pvalue(entry: Entry | None) -> str:
    if entry is None or math.isnan(p := entry.pvalue):
        return ""
    return "<0.001" if p < 0.001 else ">0.99" if p > 0.99 else f"{p:.{3 if p < 0.0995 else 2}f}"


def footnotes(results: Sequence[ModelColumn]) -> list[str]:
    """Each once, with the names of its models unless it holds for all."""
    owners: dict[str, list[str]] = {}
    for own in results:
        for note in own.notes:
            owners.setdefault(note, []).append(own.name)
    return [
        note if len(names) == len(results) else f"{', '.join(names)}: {note}"
        for note, names in owners.items()
    ]
