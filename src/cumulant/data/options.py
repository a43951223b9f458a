"""The options that say how a file spells its values."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from cumulant.support.errors import unknown

SPACES = " \t\r\n\u00a0\u202f"
MARKS = ("decimal", "thousands")
NO_NUMBER = r"(?i:n/?a|#n/a( n/a)?|#null!|null|<na>|nat|\\N|\.)"  # missing, but not among text
_LISTS = ("na", "signs", "text")
_THOUSANDS = (None, *",.'_ \u2019\u00a0\u202f")
_DATE_FORMAT = r"(?!.*%-?(\w).*%-?\1)[^%]*(%-?[aAbBdfHIjmMpSyYz][^%]*)+"  # each code at most once


@dataclass(frozen=True)
class ReadOptions:
    """The fields are the options of `read`."""

    decimal: str | None = None
    thousands: str | None = None
    na: Sequence[str] = ()
    encoding: str | None = None
    date_format: str | None = None
    signs: Sequence[str] = ()
    text: Sequence[str] = ()
    sheet: str | None = None
    totals: str | None = None

    def __post_init__(self) -> None:
        for name in _LISTS:
            given = getattr(self, name)
            listed = [given] if isinstance(given, (str, int, float)) else given or ()
            object.__setattr__(self, name, tuple(str(cell).strip(SPACES) for cell in listed))
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"`decimal` (--decimal) must be '.' or ',', not {self.decimal!r}.")
        if self.thousands not in _THOUSANDS or self.thousands == (self.decimal or ""):
            raise ValueError(
                "`thousands` (--thousands) must be a comma, a full stop, an apostrophe, an "
                f"underscore or a space, and not the decimal mark. It is {self.thousands!r}."
            )
        try:
            "".encode(self.encoding or "utf-8")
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
        if not all(re.fullmatch(r"\D+", sign) for sign in self.signs):
            raise ValueError(f"`signs` (--sign) are such as '$', 'kr' and '%', not {self.signs}.")
        if self.totals not in (None, "drop", "keep"):
            raise ValueError(unknown("setting of `totals`", self.totals, ["drop", "keep"]))

    def given(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value}

    @property
    def point(self) -> str:
        """The decimal mark that these options imply."""
        return self.decimal or ("," if self.thousands == "." else ".")

    def missing_numbers(self, point: str = ".") -> list[float]:
        """With -999 listed as missing, so is -999.0."""
        numbers = []
        for cell in self.na:
            with suppress(ValueError):
                numbers.append(float(cell.replace(self.thousands or "_", "").replace(point, ".")))
        return numbers

    def over(self, remembered: Mapping[str, Any]) -> ReadOptions:
        """These options, and a model's where these say nothing. Missing values add up."""
        replaced = {*self.given(), *(MARKS if self.decimal or self.thousands else ())}
        kept = {name: value for name, value in remembered.items() if name not in replaced}
        kept["na"] = list(dict.fromkeys([*remembered.get("na", ()), *self.na]))
        return replace(self, **kept)


def give(name: str, value: object) -> str:
    """The advice to set an option, for the command and for Python."""
    flag, argument = name.replace("signs", "sign"), [value] if name in _LISTS else value
    return f"give --{flag} {value!r} (in Python, cm.read(path, {name}={argument!r}))"
