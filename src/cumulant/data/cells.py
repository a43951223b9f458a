"""What the cells of a text file mean: numbers, booleans, dates or text."""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from cumulant.data import dates
from cumulant.data.columns import as_mask, from_arrow
from cumulant.data.layout import Style
from cumulant.data.options import NO_NUMBER, SPACES, give
from cumulant.data.table import EXACT, Column, Factor, as_factor, row_name
from cumulant.support.errors import DataError
from cumulant.support.types import Array

_HEAD = 200  # cells, which mostly show a column's kind
_ABSENT = ["", "#N/A"]
_MINUSES = "\u2212\u2013"  # the sign itself, and the dash that word processors put for it
_TWO_READINGS = rf"[-+{_MINUSES}]?[1-9]\d{{0,2}}[.,]\d{{3}}"


class Mistyped(Exception):
    """A column is not of the kind that its earlier rows suggested, so they must be read again."""


def matches(cells: Any, pattern: str) -> Any:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def _all(flags: Any) -> bool:
    return pc.all(flags).as_py() is not False


def _has(cells: Any, mark: str) -> bool:
    return mark.encode() in bytes(cells.buffers()[2] or b"")


class Cells:
    """Reads one column, a batch at a time, as the first kind that fits every cell.

    Whether the cells have two readings is known only after the last. Until then, the first cell of
    each telling sort is noted: 12.340 is "unclear" and "padded" with a zero, 950 is "whole", and
    12.5 or 13/01/2024 has "settled" how its column is written.
    """

    def __init__(self, name: str, style: Style, is_text: bool, is_code: bool) -> None:
        self._name, self._style, self._is_text, self._is_code = name, style, is_text, is_code
        self._absent = [*_ABSENT, *style.options.na]
        kinds = [partial(self._numbers, *marks) for marks in style.marks()]
        self._usual = kinds[:1] if style.marks()[0][0] == "." else None
        kinds.append(partial(self._booleans))
        self._format = form = (style.options.date_format or "").replace("%-", "%")
        spellings = sorted(dates.SPELLINGS, key=lambda own: dates.contradicts(form, own[1][0]))
        kinds += [partial(self._dates, *spelling) for spelling in spellings]
        if form:
            kinds.insert(0, partial(self._dates, None, [form]))
        self._kinds: list[Callable[[Any], Column | None]] = [] if is_text else [*kinds]
        self._seen: dict[str, tuple[int, str]] = {}  # the position and the text of each noted cell
        self._spellings: dict[float, str] = {}
        self._start: int | None = None

    def __call__(self, raw: Any, start: int) -> Column:
        """`start` is the position of the first of these cells."""
        is_first, self._start, before = self._start is None, start, len(self._kinds)
        self._typed(raw[:_HEAD])  # cheaply rules out the kinds that do not fit
        column: Column | None = self._bare_numbers(raw)
        column = self._typed(raw) if column is None else column
        if len(self._kinds) < before and not is_first:
            raise Mistyped
        return self._text(raw) if column is None else column

    def _typed(self, raw: Any) -> Column | None:
        if self._kinds:
            cells = pc.utf8_trim(raw, SPACES)
            absent = "|".join([*map(re.escape, self._absent), NO_NUMBER])
            cells = pc.if_else(matches(cells, absent), pa.nulls(len(raw), raw.type), cells)
        while self._kinds:
            if (column := self._kinds[0](cells)) is not None:
                return column
            del self._kinds[0]
            self._seen.clear()
        return None

    def _bare_numbers(self, raw: Any) -> Array | None:
        """The usual column, which Arrow converts several times as fast as patterns are matched."""
        if self._kinds[:1] != self._usual or self._is_code or self._style.options.signs:
            return None
        with suppress(pa.ArrowInvalid):
            values = np.asarray(from_arrow(self._name, raw.cast(pa.float64())))
            digits = pc.ascii_ltrim(raw, "+-")
            zeros = pc.and_not(pc.starts_with(digits, "0"), pc.starts_with(digits, "0."))
            is_clear = "settled" in self._seen or ("whole" in self._seen and not _has(raw, "."))
            if is_clear and _all(matches(digits.filter(zeros), "0")):  # 007 is a code
                return None if (abs(values) >= EXACT).any() else self._without_gaps(values, ".")
        return None

    def _without_gaps(self, values: Array, point: str) -> Array:
        codes = self._style.options.missing_numbers(point)
        return np.where(np.isin(values, codes), np.nan, values) if codes else values

    def _note(self, sort: str, cells: Any, flags: Any) -> None:
        if sort not in self._seen and pc.any(flags).as_py():
            row = int(as_mask(flags).argmax())
            self._seen[sort] = (self._start or 0) + row, cells[row].as_py()

    def _numbers(self, point: str, groupers: str, cells: Any) -> Column | None:
        digits, signs = self._unsigned(cells)
        whole = r"0|[1-9]\d*" + rf"|[1-9]\d{{0,2}}([{groupers}]\d{{3}})+" * bool(groupers)
        plain = rf"(({whole})(\{point}\d*)?|\{point}\d+)(e[-+]?\d+)?"
        shape = rf"(?i)[-+{_MINUSES}]?({plain}|inf|infinity|nan)"
        if not _all(matches(digits, shape)):
            return None
        if "settled" not in self._seen:
            marked, unclear = matches(digits, ".*[.,].*"), matches(digits, _TWO_READINGS)
            self._note("settled", cells, pc.and_not(marked, unclear))
            self._note("unclear", cells, unclear)
            self._note("whole", cells, pc.invert(marked))
            self._note("padded", cells, pc.and_(unclear, pc.ends_with(digits, "0")))
        marks = dict.fromkeys(groupers, "") | {point: "."} | dict.fromkeys(_MINUSES, "-")
        for mark, meant in marks.items():
            if mark != meant and _has(digits, mark):
                digits = pc.replace_substring(digits, mark, meant)
        values = np.asarray(from_arrow(self._name, digits.cast(pa.float64())))
        values = self._without_gaps(values, point)
        for sign, flags in signs.items():
            self._note(f"sign {sign}", cells, flags)
        if "%" in signs:
            self._note("no sign", cells, pc.invert(signs["%"]))
            values = np.where(as_mask(signs["%"]), values / 100, values)
        if (np.abs(values) >= EXACT).any() and _all(matches(digits, r"-?\d+")):
            whole = pc.if_else(pa.array(np.isnan(values)), None, digits)
            with suppress(pa.ArrowInvalid):
                kind = "int64" if (values < 0).any() else "uint64"
                return from_arrow(self._name, whole.cast(kind))
            if self._is_code:  # floats would merge them
                return None
        if self._is_code:
            self._require_one_spelling(digits)
        return values

    def _unsigned(self, cells: Any) -> tuple[Any, dict[str, Any]]:
        """The cells without their currency or percent signs, and which of them had each."""
        flags = {}
        for sign in sorted(self._style.options.signs, key=len, reverse=True):
            spaced = f"[{SPACES}]*{re.escape(sign)}[{SPACES}]*"
            at_an_end = rf"^([-+({_MINUSES}]?){spaced}|{spaced}(\)?)$"  # 1h30 is not 130
            signed, cells = cells, pc.replace_substring_regex(cells, at_an_end, r"\1\2")
            flags[sign] = pc.not_equal(signed, cells)
        return (pc.replace_substring_regex(cells, r"^\((.*)\)$", r"-\1") if flags else cells), flags

    def _require_one_spelling(self, digits: Any) -> None:
        if any(_has(digits, mark) for mark in ".eE+"):
            for cell in digits.drop_null().unique().to_pylist():
                if (other := self._spellings.setdefault(float(cell), cell)) != cell:
                    raise DataError(
                        f"{self._name!r} holds {other!r} and {cell!r}, which are one number but "
                        "may be two codes. Spell them alike or, to keep them apart, "
                        f"{give('text', self._name)}."
                    )

    def _booleans(self, cells: Any) -> Column | None:
        if not _all(matches(cells, "(?i:true|false)")):
            return None
        return from_arrow(self._name, matches(cells, "(?i:true)"))

    def _dates(self, shape: str | None, formats: Sequence[str], cells: Any) -> Column | None:
        """A `shape` of None is for the user's own format."""
        if cells.null_count == len(cells) and shape is None:
            return np.full(len(cells), "NaT", "M8[us]")
        if shape and not _all(matches(cells, shape)):
            return None
        coded = as_factor(from_arrow(self._name, cells))
        texts = list(map(str, coded.levels))
        is_guess = "%y" in formats[0] or dates.contradicts(self._format, formats[0])
        if shape and self._format and is_guess:
            self._require_format(texts, coded.codes)
            return None
        if (parsed := dates.parse(texts, formats, shape is None)) is None:
            return None
        if shape == dates.ISO:
            self._note("zone", cells, zoned := matches(cells, dates.ZONED))
            self._note("no zone", cells, pc.invert(zoned))
        elif shape and (formats[0] == dates.DAY_FIRST or "%y" in formats[0]):
            self._note("date", cells, cells.is_valid())
            if "%y" not in formats[0]:
                self._note("settled", cells, matches(cells, r"(1[3-9]|[23]\d)\D.*"))
        return dates.spread(parsed, coded.codes)

    def _require_format(self, texts: list[str], codes: Array) -> None:
        """Refuse the first date that the user's format does not fit, rather than guess at it."""

        def fail(last: int) -> bool:
            return dates.parse(texts[: last + 1], [self._format], exactly=True) is None

        if (first := bisect_left(range(len(texts)), True, key=fail)) < len(texts):
            row = row_name((self._start or 0) + int(np.argmax(codes == first)))
            raise DataError(
                f"In {self._name!r}, {row} holds {texts[first]!r}, which is not a date in the "
                f"format {self._format!r}. Correct it, or change date_format= (--date-format)."
            )

    def _text(self, raw: Any) -> Factor:
        """A bare NA is missing already. One that is left was quoted, or has spaces round it."""
        coded, absent = as_factor(from_arrow(self._name, raw)), self._absent
        is_level = self._is_text or self._style.has_bare_na
        if "NA" in coded.levels and "NA" not in absent and not is_level:
            self._note("quoted", raw, matches(raw, "NA"))
        words = ((cell, str(cell).strip(SPACES)) for cell in coded.levels)
        return coded.relabelled(
            None if word in absent or word == "NA" != cell else word for cell, word in words
        )

    def require_one_reading(self) -> None:
        """Refuse the cells seen so far if they could mean something else, and then forget them."""
        seen, self._seen = self._seen, {}

        def refusal(sort: str, problem: str) -> DataError:
            row, cell = seen[sort]
            return DataError(f"In {self._name!r}, {row_name(row)} holds {cell!r}, {problem}")

        if "quoted" in seen:
            level, gap = give("text", self._name), give("na", "NA")
            raise refusal("quoted", f"in quotes. If it is a level, {level}; if missing, {gap}.")
        if len(signs := [sort for sort in seen if sort.startswith("sign ")]) > 1:
            raise refusal(signs[1], f"but another holds {seen[signs[0]][1]!r}. Use one unit.")
        if "sign %" in seen and "no sign" in seen:
            raise refusal("no sign", "but others have a percent sign. Write them all alike.")
        if "zone" in seen and "no zone" in seen:
            raise refusal("no zone", "but others have a time zone. Write them all alike.")
        if "date" in seen and "settled" not in seen:
            forms = " or ".join(map(repr, _formats(seen["date"][1])))
            advice = f"Say how with date_format= (--date-format): {forms}, where %d is the day."
            century = " Years from 69 on are then taken as 19xx." * ("%y" in forms)
            raise refusal(
                "date", f"a date that can be read in more than one way. {advice}{century}"
            )
        if "unclear" in seen and "settled" not in seen:
            mark = "." if "." in seen["unclear"][1] else ","
            if not self._style.is_clear(mark, "whole" in seen, "padded" in seen):
                as_group = f"If {mark!r} groups thousands, {give('thousands', mark)}"
                as_point = f"if it marks decimals, {give('decimal', mark)}"
                raise refusal("unclear", f"which has two readings. {as_group}; {as_point}.")


def _formats(cell: str) -> list[str]:
    """The formats that a date may be in, with its own marks."""
    parts = re.match(r"(\d+|[A-Za-z]+)(\W*)(\d+|[A-Za-z]+)(\W*)(\d+)", cell)
    assert parts is not None
    first, mark, second, later, year = parts.groups()
    orders = ["db"] if second.isalpha() else ["bd"] if first.isalpha() else ["dm", "md"]
    time = " %H:%M" * (":" in cell) + ":%S" * (cell.count(":") > 1)
    rest = ("%Y" if len(year) == 4 else "%y") + time
    return [f"%{order[0]}{mark}%{order[1]}{later}{rest}" for order in orders]
