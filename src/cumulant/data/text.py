"""Text that is about to become a factor, and may have been meant as something else."""

from __future__ import annotations

import re
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from cumulant.data.table import Factor, Table, folded, row_name
from cumulant.errors import DataError, DataWarning, listing
from cumulant.types import Level

_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)
_DECORATED = re.compile(
    r"[-+(\u2212]?[$£€¥]?\s?[-\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?\s?[%$£€)-]?"
)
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
    return {
        factor.levels[code]: Use(int(counts[code]), int(table.positions[first[code]]))
        for code in np.flatnonzero(counts).tolist()
    }


def refuse_numbers(name: str, levels: dict[Level, Use]) -> None:
    """Raise a DataError if the text is mostly numbers. Codes with leading zeros are not numbers."""
    texts = [str(level).strip() for level in levels]
    numeric = np.array([bool(_DECORATED.fullmatch(text)) for text in texts])
    rows = np.array([use.rows for use in levels.values()])
    codes = any(map(_CODE.fullmatch, texts)) and all(t.isdigit() for t in np.array(texts)[numeric])
    if not codes and max(numeric.mean(), rows @ numeric / rows.sum()) > 0.5:
        raise DataError(
            f"The column {name!r} looks numeric but is text: {_cause(levels)} If it really is a "
            f"factor, write C({name if name.isidentifier() else f'`{name}`'})."
        )


def not_numbers(shown: str, factor: Factor, table: Table) -> DataError:
    levels = uses(factor, table) or {factor.levels[0]: Use(0, 0)}
    cause = _cause(levels)
    if len(levels) > 1 and not any(re.search(r"\d", str(level)) for level in levels):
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
            "text in a row that has a missing value, such as a row of units."
        )
    if not _DECORATED.fullmatch(text) or not re.search("[0-9]", text):
        return f"{where} Correct it or, if it means missing, {_option('na', text, listed=True)}."
    if text.endswith((")", "-")):
        return f"{where} Write negative numbers with a minus sign in front."
    if re.search(r"[^-+\d.,'\u2019\seE]", text):
        return f"{where} Remove the signs and units from the numbers."
    if re.search(r"[.\s'\u2019]\d{3},\d", text):
        mark = text.rpartition(",")[0][-4]
        return f"{where} To read it, {_option('decimal', ',')} and {_option('thousands', mark)}."
    if "," in text and "." not in text:
        return (
            f"{where} If the comma is the decimal mark, {_option('decimal', ',')}; if it groups "
            f"thousands, {_option('thousands', ',')}."
        )
    mark = next(iter(re.findall(r"(?<=\d)\D", text)), ",")
    return f"{where} If {mark!r} groups thousands, {_option('thousands', mark)}."


def _option(name: str, value: str, listed: bool = False) -> str:
    argument = [value] if listed else value
    return f"give --{name} {value!r} (in Python, cm.read(path, {name}={argument!r}))"


def doubts(name: str, levels: dict[Level, Use], is_grouped: bool) -> list[DataWarning]:
    found, alike = [], defaultdict(list)
    for level in levels:
        alike[folded(str(level))].append(level)
    if twins := [" and ".join(map(repr, group)) for group in alike.values() if len(group) > 1]:
        found.append(
            DataWarning(
                f"{name!r} has levels that differ only in letter case, spaces or how an accent is "
                f"stored: {listing(twins, 3)}. They are fitted as different levels. If they are "
                "the same, spell them alike."
            )
        )
    rows = sum(use.rows for use in levels.values())
    if len(levels) >= 10 and len(levels) > 0.8 * rows and not is_grouped:
        found.append(
            DataWarning(
                f"{name!r} has {len(levels):,} levels in {rows:,} rows, so it looks like an "
                "identifier, a date or free text. Leave it out, convert it, or group its levels."
            )
        )
    return found
