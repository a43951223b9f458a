"""Text that is about to become a factor, and may have been meant as something else."""

from __future__ import annotations

import re
import unicodedata
from collections import defaultdict
from itertools import chain
from typing import NamedTuple

import numpy as np

from cumulant.data import dates
from cumulant.data.options import give
from cumulant.data.table import Factor, Table, folded, row_name
from cumulant.support.errors import DataError, DataWarning, listing
from cumulant.support.types import Array, Level

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DECORATED = re.compile(
    r"[-+(\u2212]?[$£€¥]?\s?[-\u2212\u2010-\u2014]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s?[%$£€)-]?"
)
_CURRENCY = (
    r"[A-Z]{0,3}[$£¥¢฿\u20a0-\u20bf]|(?i:kr\.?|zł|kč|ft|rs\.?|rp)|EUR|USD|GBP|CHF|SEK|NOK|DKK|CAD"
    r"|AUD|NZD|JPY|CNY|RMB|HKD|SGD|INR|KRW|PLN|CZK|HUF|RUB|BRL|MXN|ZAR|eur|usd|gbp|chf|RM(?=.*\.)"
)
_DIGITS = r"[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*"
_MONEY = re.compile(rf"[-(]?(?:({_CURRENCY})\s?{_DIGITS}[kKmM]?|{_DIGITS}({_CURRENCY}|%))\)?")
_MEASURE = re.compile(rf"{_DIGITS}([^\W\d]+(?:/\w+)?|°\w?|days? [\d:.]+)")
_TIME = re.compile(r"(?i)\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[ap]m)?")
_FEW = 12  # so many measures or times may be levels, as the doses of a trial are
_DIGIT = re.compile(r"\d")
_UNSEEN = str.maketrans("\u00a0\u202f", "  ", "\u00ad\u200b\u200e\u200f\u2060\ufeff")
_CODE = re.compile(r"0\d+")


class Use(NamedTuple):
    """How many rows have a level, and the position of the first."""

    rows: int
    first: int


def uses(factor: Factor, table: Table) -> dict[Level, Use]:
    if factor.codes.min(initial=0) < 0:
        factor, table = factor[factor.codes >= 0], table.take(factor.codes >= 0)
    counts = np.bincount(factor.codes, minlength=len(factor.levels))
    first = np.zeros(len(counts), dtype=int)
    first[factor.codes[::-1]] = np.arange(len(factor))[::-1]
    used = np.flatnonzero(counts).tolist()
    return {factor.levels[j]: Use(int(counts[j]), int(table.positions[first[j]])) for j in used}


def refuse_values(name: str, levels: dict[Level, Use]) -> None:
    """Raise a DataError if the text is mostly numbers or dates, or has two levels that look alike.

    Codes such as 007 are not numbers.
    """
    texts = [str(level).strip() for level in levels]
    rows, are_many = np.array([use.rows for use in levels.values()]), len(levels) > _FEW
    remedy = f"If it really is a factor, write C({name if name.isidentifier() else f'`{name}`'})."

    def are_most(*shapes: re.Pattern[str]) -> bool:
        flags = np.array([any(shape.fullmatch(text) for shape in shapes) for text in texts])
        return bool(max(flags.mean(), rows @ flags / rows.sum()) > 0.5)

    seen: dict[str, str] = {}
    for level, text in zip(levels, texts, strict=True):
        looks = unicodedata.normalize("NFC", text).translate(_UNSEEN)
        if (twin := seen.setdefault(looks, text)) != text:
            raise DataError(
                f"{name!r} holds {twin!a} and, in {row_name(levels[level].first)}, {text!a}. They "
                "differ only in a no-break space, an invisible character or how an accent is "
                "stored. Spell them alike."
            )
    if not any(map(_DIGIT.search, texts)):
        return
    if are_most(dates.ANY_DATE, *[_TIME] * are_many):
        raise DataError(
            f"The column {name!r} looks like dates but is text: {_odd_date(levels)} {remedy}"
        )
    numbers = filter(_DECORATED.fullmatch, texts)
    is_code = any(map(_CODE.fullmatch, texts)) and all(map(str.isdigit, numbers))
    if not is_code and are_most(_DECORATED, _MONEY, *[_MEASURE] * are_many):
        raise DataError(f"The column {name!r} looks numeric but is text: {_cause(levels)} {remedy}")


def _odd_date(levels: dict[Level, Use]) -> str:
    """The first cell that is not a valid date in the commonest spelling."""
    texts = sorted(map(str, levels), key=lambda text: levels[text].first)
    counts = [sum(bool(re.fullmatch(shape, t)) for t in texts) for shape, _ in dates.SPELLINGS]
    shape, formats = dates.SPELLINGS[counts.index(max(counts))]
    misspelt = (text for text in texts if not re.fullmatch(shape, text))
    invalid = (text for text in texts[:2000] if dates.parse([text], formats) is None)
    odd = next(chain(misspelt, invalid, texts))
    return (
        f"{row_name(levels[odd].first)} holds {odd!r}. Write all its dates alike, "
        "as 2024-01-31. In a file, list what means missing with na= (--na), or give date_format= "
        "(--date-format); in a frame, convert the column to dates."
    )


def as_dates(column: Factor) -> Array | None:
    """Text that is all written like 2024-01-31, as the dates that a file would give."""
    if column.declared or not all(re.fullmatch(dates.ISO, str(x)) for x in column.levels):
        return None
    texts = list(map(str, column.levels))
    if len({re.fullmatch(dates.ZONED, text) is None for text in texts}) > 1:
        return None
    parsed = dates.parse(texts, ["ISO8601"])
    return None if parsed is None else dates.spread(parsed, column.codes)


def not_numbers(shown: str, factor: Factor, table: Table) -> DataError:
    levels = uses(factor, table) or {factor.levels[0]: Use(0, 0)}
    cause = _cause(levels)
    if len(levels) > 1 and not any(_DIGIT.search(str(level)) for level in levels):
        cause = f"its levels are {listing(map(repr, levels), 5)}."
    return DataError(f"{shown} must be numeric here, but is text: {cause}")


def _cause(levels: dict[Level, Use]) -> str:
    odd = [level for level in levels if not _PLAIN.fullmatch(str(level).strip())]
    level = min(odd or levels, key=lambda level: levels[level].first)
    text, where = str(level).strip(), f"{row_name(levels[level].first)} holds {level!r}."
    if not odd:
        return (
            f"{where} Convert the column to numbers. In a file, look for a leading zero, for a "
            "point though `decimal` is a comma (if it groups digits, give `thousands`), or for "
            "text in a row that has a missing value."
        )
    either = f"{where} In a frame, convert the column to numbers. In a file,"
    if signed := _MONEY.fullmatch(text) or _MEASURE.fullmatch(text):
        sign = next(filter(None, signed.groups()))
        return f"{either} {give('signs', sign)}."
    if not _DECORATED.fullmatch(text) or not re.search("[0-9]", text):
        return f"{where} Correct it or, if it means missing and is in a file, {give('na', text)}."
    if re.search(r"[-)]$|[\u2010-\u2014]", text):
        return f"{where} Write negative numbers with a minus sign in front."
    as_decimal = give("decimal", ",")
    mark = next(iter(re.findall(r"(?<=\d)\D", text)), ",")
    as_groups = give("thousands", mark)
    if re.search(r"[.\s'\u2019]\d{3},\d", text):
        return f"{either} {as_decimal} and {as_groups}."
    if "," in text and "." not in text:
        return f"{either} if the comma is the decimal mark, {as_decimal}; if not, {as_groups}."
    return f"{either} if {mark!r} groups thousands, {as_groups}."


def doubts(name: str, levels: dict[Level, Use], is_grouped: bool) -> list[DataWarning]:
    messages, alike = [], defaultdict(list)
    for level in levels:
        alike[folded(unicodedata.normalize("NFKC", str(level))).rstrip(".")].append(level)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        messages.append(
            f"{name!r} has levels that differ only in letter case or spaces, or the like: "
            f"{listing(twins, 3)}. They are fitted as different levels. If they are the same, "
            "spell them alike."
        )
    rows = sum(use.rows for use in levels.values())
    if len(levels) >= 10 and len(levels) > 0.8 * rows and not is_grouped:
        messages.append(
            f"{name!r} has {len(levels):,} levels in {rows:,} rows, so it looks like an "
            "identifier, a date or free text. Leave it out, convert it, or group its levels."
        )
    return list(map(DataWarning, messages))
