"""What the cells of a text file mean: numbers, booleans, dates or text."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from cumulant.data.sql import Reading, literal
from cumulant.data.table import EXACT, Column, Factor, integers
from cumulant.types import Array

SPACES = " \t\r\n\u00a0\u202f"
_TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p"]
_DATE_FORMAT = r"[^%]*(%-?[aAbBdfHIjmMpSyYz][^%]*)+"
_MISFIT, _ABSENT = -(2**63), 1 - 2**63


class Mistyped(Exception):
    """A cell is not of the kind that the first rows suggested."""


@dataclass(frozen=True)
class Kind:
    """One way to understand a column. `value` is SQL for a cell, and NULL if it does not fit."""

    value: str
    convert: Callable[[Array], Column]
    rounds: bool = False  # whether numbers too long to be held exactly count as not fitting
    guess: str = ""  # the format of dates, unless the user gave it

    @property
    def misfit(self) -> str:
        if self.rounds:
            return f"coalesce(abs({self.value}) BETWEEN {EXACT} AND {-_MISFIT}, true)"
        return f"{self.value} IS NULL"

    def reading(self, *, sure: bool) -> Reading:
        def checked(values: Array) -> Column:
            wrong = values == _MISFIT
            if self.rounds:
                wrong = (abs(values) >= EXACT) & (abs(values) <= -_MISFIT)
            if wrong.any():
                raise Mistyped
            return self.convert(values)

        select = f"coalesce({self.value}, ({_MISFIT})::BIGINT)"
        return Reading([select], self.convert if sure else checked)


@dataclass(frozen=True)
class Spelling:
    """How a text file writes its values. The fields are the options of `read`."""

    decimal: str = "."
    thousands: str | None = None
    na: Sequence[str] = ()
    encoding: str = "utf-8"
    date_format: str | None = None

    def __post_init__(self) -> None:
        extra = [self.na] if isinstance(self.na, (str, int, float)) else self.na or ()
        object.__setattr__(self, "na", tuple(str(cell).strip(SPACES) for cell in extra))
        if self.decimal not in (".", ","):
            raise ValueError(f"`decimal` (--decimal) must be '.' or ',', not {self.decimal!r}.")
        if self.thousands not in (None, *",.'_ \u2019\u00a0\u202f"):
            raise ValueError(
                "`thousands` (--thousands) must be a comma, a full stop, an apostrophe, an "
                f"underscore or a space, not {self.thousands!r}."
            )
        if self.thousands == self.decimal:
            raise ValueError(
                f"`thousands` (--thousands) and `decimal` (--decimal) are both {self.decimal!r}. "
                "Give the decimal mark too."
            )
        try:
            "".encode(self.encoding)
        except LookupError:
            raise ValueError(
                f"There is no encoding {self.encoding!r}. Common choices for `encoding` "
                "(--encoding) are utf-8, cp1252, latin-1 and utf-16."
            ) from None
        if self.date_format is not None and not re.fullmatch(_DATE_FORMAT, self.date_format):
            raise ValueError(
                "`date_format` (--date-format) is written with % codes, such as '%d/%m/%Y', "
                f"not as {self.date_format!r}."
            )

    @property
    def is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")

    def level(self, cell: str) -> str | None:
        """A cell of a text column as a level, or None if it is missing."""
        cell = cell.strip(SPACES)
        return None if cell in ("", "NA") or cell in self.na else cell

    def kinds(self, cell: str) -> list[list[Kind]]:
        """What a column could be, in groups from the likeliest. Within a group, one must fit."""
        word = f"trim({cell}, {literal(SPACES)})"

        def or_missing(value: str, absent: str = "'nan'::DOUBLE") -> str:
            return f"if({cell} IS NULL OR {word} IN {self._missing}, {absent}, {value})"

        def dates(shape: str, days: Sequence[str], given: bool = False) -> Kind:
            times = [""] if given else _TIMES
            formats = ", ".join(literal(day + time) for time in times for day in days)
            parsed = f"epoch_us(try_strptime({word}, [{formats}]))"
            value = f"if(regexp_matches({word}, {literal(shape)}), {parsed}, NULL)"
            return Kind(or_missing(value), _as_dates, guess="" if given else days[0])

        def in_figures(shape: str, *orders: str) -> list[Kind]:
            return [dates(shape, [mark.join(o.split()) for mark in "/.-"]) for o in orders]

        # Whole numbers too long for a float are identifiers, which rounding would merge.
        long = f"if(regexp_full_match({word}, '-?[1-9][0-9]*|0'), try_cast({word} AS BIGINT), NULL)"
        truth = f"CASE lower({word}) WHEN 'true' THEN 1 WHEN 'false' THEN 0 END"
        iso = rf"regexp_matches({word}, '^\d{{4}}[-/]\d\d?[-/]\d\d?($|[T ]\d)')"
        named = ["%d %b %Y", "%d-%b-%Y", "%d%b%Y", "%b %d, %Y", "%b %d %Y", "%d. %b %Y"]
        named += [day.replace("%b", "%B") for day in named]
        moment = f"if({iso}, epoch_us(try_cast({word} AS TIMESTAMPTZ)), NULL)"
        number = f"coalesce({self._plain_number(cell)}, {or_missing(self._number(word))})"
        given = [[dates("", [self.date_format], given=True)]] if self.date_format else []
        return [
            *given,
            [Kind(number, self._floats, rounds=True)],
            [Kind(or_missing(long, f"({_ABSENT})::BIGINT"), _as_integers)],
            [Kind(number, self._floats)],
            [Kind(or_missing(truth), _as_booleans)],
            [Kind(or_missing(moment), _as_dates)],
            [dates(r"^\d{4}\.\d\d\.\d\d", ["%Y.%m.%d"])],
            [dates(r"[A-Za-z]{3}.*\d{4}", named)],
            in_figures(r"^\d\d?[-/.]\d\d?[-/.]\d{4}", "%d %m %Y", "%m %d %Y"),
            # With two digits for the year the century is a guess, so the format must be given.
            in_figures(r"^(\d\d?/\d\d?/|\d\d[-.]\d\d[-.])\d\d\b", "%d %m %y", "%m %d %y"),
            [dates(r"[A-Za-z]{3}[- ]\d\d\b", ["%d-%b-%y", "%d %b %y"])],
        ]

    @property
    def _missing(self) -> str:
        return f"({', '.join(map(literal, ['', 'NA', *self.na]))})"

    def _plain_number(self, cell: str) -> str:
        """The usual cell, told without trimming or a pattern, which cost more than the cast."""
        usual = f"{cell} >= '-' AND NOT ({cell} >= '00' AND {cell} < '0:') AND {cell} < ':'"
        usual += f" AND NOT contains({cell}, '_')"
        if self.decimal == ",":
            usual, cell = f"{usual} AND NOT contains({cell}, '.')", f"replace({cell}, ',', '.')"
        return f"if({usual}, try_cast({cell} AS DOUBLE), NULL)"

    def _number(self, word: str) -> str:
        whole, point = r"0|[1-9]\d*", re.escape(self.decimal)
        bare = f"replace({word}, '\u2212', '-')"
        if self.thousands:
            mark = "[ \u00a0\u202f]" if self.thousands in SPACES else f"[{self.thousands}]"
            whole += rf"|[1-9]\d{{0,2}}({mark}\d{{3}})+"
            bare = f"regexp_replace({bare}, {literal(mark)}, '', 'g')"
        digits = rf"(({whole})({point}\d*)?|{point}\d+)(e[-+]?\d+)?"
        shape = literal(f"(?i)[-+\u2212]?({digits}|inf|infinity|nan)")
        value = f"try_cast(replace({bare}, ',', '.') AS DOUBLE)"
        return f"if(regexp_full_match({word}, {shape}), {value}, NULL)"

    def _floats(self, values: Array) -> Array:
        """With -999 listed as missing, so is -999.0."""
        for cell in self.na:
            try:
                code = float(cell.replace(self.thousands or "_", "").replace(self.decimal, "."))
            except ValueError:
                continue
            values = np.where(values == code, np.nan, values)
        return values


def _as_integers(values: Array) -> Array:
    return integers(values, values == _ABSENT)


def _as_booleans(values: Array) -> Factor:
    return Factor(np.nan_to_num(values, nan=-1).astype(np.int8), (False, True))


def _as_dates(microseconds: Array) -> Array:
    return microseconds.astype("datetime64[us]")
