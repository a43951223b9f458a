"""Dates as people write them. An array of dates is in UTC, and its type notes any zone it had."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from cumulant.support.types import Array

MIXED_ZONES = "mixed"
ISO = r"\d{4}(-\d\d?-|/\d\d?/|\.\d\d\.)\d\d?([T ]\d.*)?"
ZONED = r".*:\d\d(?:\.\d+)? ?(Z|UTC|[-+]\d\d)(?::?(\d\d))?$"
_TIME = r"([ T:,]+\d\d?:\d\d.*)?"
_MONTH = "(?i:(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*)"
_NAMED = rf"(\d\d?[-. /]*{_MONTH}[-., /]*|{_MONTH}[-. /]+\d\d?[-, /]+)"
_FIGURES = [rf"\d\d?{mark}\d\d?{mark}\d{{4}}{_TIME}" for mark in ("/", "-", r"\. ?")]
_SHORT = r"(\d\d?/\d\d?/|\d\d[-.]\d\d[-.])\d\d"
DAY_FIRST = "%d %m %Y"
# What a cell looks like, and the orders of its parts. The first that fits every cell is taken.
SPELLINGS: list[tuple[str, Sequence[str]]] = [
    (ISO, ["ISO8601"]),
    (rf"{_NAMED}\d{{4}}{_TIME}", ["%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"]),
    (rf"\d{{4}}[-./ ]{_MONTH}[-./ ]\d\d?{_TIME}", ["%Y %b %d", "%Y %B %d"]),
    *((shape, [order]) for shape in _FIGURES for order in (DAY_FIRST, "%m %d %Y")),
    (_SHORT + _TIME, ["%d %m %y", "%m %d %y"]),
    (rf"{_NAMED}\d\d{_TIME}", ["%d %b %y", "%b %d %y"]),
]
# Dates that are not read without a format: with a weekday, an ordinal, or in another language.
_WORD = r"(?!(?i:quart|trimest|semest|half))[^\W\d]+"
_DAY_AND_MONTH = rf"\d\d?(\w\w|\.)?[- ](\w\w )?{_WORD}\.?,?[- ](de )?|{_MONTH}\.? \d\d?\w*,? "
_IN_WORDS = rf"(\w+\.?,? )?({_DAY_AND_MONTH})\d{{4}}( .*)?|\d{{4}}[年년] ?\d\d?[月월] ?\d.*"
ANY_DATE = re.compile("|".join([_IN_WORDS, *(shape for shape, _ in SPELLINGS)]))
_TIMES = ["", " %H %M", " %H %M %S", " %H %M %S %f", " %I %M %p", " %I %M %S %p"]
_BETWEEN_PARTS = r"[-/.,: ]+|(?<=\d)T(?=\d)|(?<=\d)(?=[A-Za-z])|(?<=[A-Za-z])(?=\d)"


def contradicts(stated: str, form: str) -> bool:
    """Whether two formats differ in order only by having the day and the month swapped."""
    both = stated, form.replace("ISO8601", "%Y%m%d")
    orders = {"".join(re.findall("%([dmyY])", own)).lower() for own in both}
    return orders in ({"dmy", "mdy"}, {"ymd", "ydm"})


def in_zone(dates: Array, zone: object) -> Array:
    kind = np.dtype("M8[us]", metadata={"zone": str(zone)}) if zone else np.dtype("M8[us]")
    return dates.astype("M8[us]").view(kind)


def zone_of(column: object) -> str | None:
    return (getattr(getattr(column, "dtype", None), "metadata", None) or {}).get("zone")


def parse(cells: Sequence[str], formats: Sequence[str], exactly: bool = False) -> Array | None:
    """The dates, if each cell fits one of the formats. These ignore marks, unless `exactly`."""
    import pandas as pd

    texts, zones = pd.Series(cells, dtype=object), set()
    if exactly or formats[0] == "ISO8601":
        texts = texts.str.replace(" UTC$", "Z", regex=True)
        offsets = texts.str.extract(ZONED).fillna("00")
        names = {"Z": "UTC", "UTC": "UTC", "00": None}
        zones = {names.get(h, f"{h}:{m}") for h, m in offsets.drop_duplicates().to_numpy()}
    else:
        texts = texts.str.replace(_BETWEEN_PARTS, " ", regex=True)
        texts = texts.str.replace(r"(?i)\bsept\b", "Sep", regex=True)
        formats = [day + time for time, day in itertools.product(_TIMES, formats)]
    dates = np.full(len(texts), "NaT", "M8[us]")
    for form in formats:
        parsed = pd.to_datetime(texts[np.isnat(dates)], format=form, errors="coerce", utc=True)
        dates[np.isnat(dates)] = parsed.dt.tz_localize(None)
        if not np.isnat(dates).any():
            return in_zone(dates, MIXED_ZONES if len(zones) > 1 else next(iter(zones), None))
    return None


def spread(dates: Array, codes: Array) -> Array:
    """Each row's date from its code, where -1 is missing."""
    return in_zone(np.append(dates, np.datetime64("NaT", "us"))[codes], zone_of(dates))


def moment(text: str, zone: str | None) -> Any:
    """A date in a formula, which is in its column's zone unless it has an offset of its own."""
    import pandas as pd

    if not re.fullmatch(rf"{ISO}|\d{{4}}(-\d\d)?", text):
        raise ValueError("a date is compared with another, or with one written like '2024-01-31'")
    stamp = pd.Timestamp(text)
    if stamp.tz is None and zone == MIXED_ZONES:
        raise ValueError(
            "the dates are in several zones. Give its own, as in '2024-01-31T00:00+01'"
        )
    return (stamp.tz_localize(zone) if stamp.tz is None else stamp).to_datetime64()
