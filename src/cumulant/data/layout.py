"""Where the table lies in a text file, and how it is written, as its first and last lines show."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from cumulant.data.options import NO_NUMBER, SPACES, ReadOptions
from cumulant.data.totals import LABEL

_NO_SEPARATOR = "\x1f"
_GROUPERS = " \u00a0\u202f'\u2019"
# A number whose mark M cannot be one that groups thousands. G is the mark that can.
_DECIMAL = r"[-+]?(\d*M(\d\d?|\d{4,})|(0|\d{4,}|\d[\dG ]*[G ]\d{3})M\d+)([eE][-+]?\d+)?"
_VALUE = rf"(?i)[-+(<>\u2212]?([.,]?\d[\d.,' ]*(e[-+]?\d+)?[-+)]?|inf|infinity|nan)|{NO_NUMBER}"
_PROSE = r"(?i)[*#\u00a9(\u2020]|(source|note|quelle)s?\b|.*(: |\w \w+ \w+ \w)|-{3}|={3}"


class Style(NamedTuple):
    """How values are written. `point` is the decimal mark, if the first rows leave no doubt."""

    options: ReadOptions
    separator: str = ","
    point: str | None = None
    has_bare_na: bool = True  # which shows that a quoted "NA" is a level

    def marks(self) -> list[tuple[str, str]]:
        """The decimal marks to try, each with the marks that may group its digits."""
        thousands = self.options.thousands or ""
        if self.options.decimal or thousands:
            return [(self.options.point, _GROUPERS[:3] if thousands.isspace() else thousands)]
        stop, comma = (".", "," + _GROUPERS), (",", "." + _GROUPERS)
        if self.separator == "," or self.point == ".":
            return [stop]
        return [comma, stop] if self.point else [stop, comma]

    def is_clear(self, mark: str, has_whole: bool, is_padded: bool) -> bool:
        """Whether a mark that always stands before three digits has only one meaning."""
        if self.options.decimal or self.options.thousands:
            return True
        if (self.separator, self.point, mark) == (",", ".", ","):  # "1,250", where 0.5 is written
            return True
        if has_whole and is_padded:  # no program writes both 950 and 12.340 as decimals
            return False
        if self.point:
            return mark == self.point
        return mark == "." and (self.separator == "," or not (self.separator == ";" or has_whole))


class Layout(NamedTuple):
    """A column without a name has the name ''."""

    style: Style
    header: Sequence[str]
    lines_above: int  # the header's among them
    numeric: Sequence[int]  # the columns that hold numbers in the first rows
    quotes_all: bool
    units: dict[str, str]  # what the first row says of numeric columns, if it has no numbers

    @classmethod
    def of(cls, head: Sequence[str], options: ReadOptions, is_sheet: bool) -> Layout | None:
        """A sheet has commas, and its own numbers say nothing of how its text cells write them."""
        separator = "," if is_sheet else _separator(head)
        if not (rows := filled_rows(head, separator)) or not "".join(head).strip(SPACES + ",;|"):
            return None
        line, header = _header(rows)
        below, text = [row for end, row in rows if end > line], "".join(head[line:])
        width = Counter(map(len, below)).most_common(1)[0][0] if below else 0
        body = [row for row in below if len(row) == width]
        if not any(cell for row in body for cell in row[len(header) :]):
            header = [*header, *[""] * (width - len(header))]  # each row ends in a separator
        elif width == len(header) + 1 and len({row[0] for row in body}) == len(body):
            is_named = text.startswith('"') or not _is_numeric(body[0][0])
            is_counted = all(row[0] == str(n) for n, row in enumerate(body, 1)) and separator != ","
            header = [""] * (is_named or is_counted) + header  # R's row names have no heading
        tops = [list(filter(None, cells))[:9] for cells in zip(*body, strict=True)]
        numeric = [j for j, top in enumerate(tops) if 2 * sum(map(_is_numeric, top)) > len(top)]
        first = {header[j]: body[0][j] for j in numeric if j < len(header) and body[0][j]}
        units = {} if any(_is_value(cell, options) for cell in first.values()) else first
        bare = re.split(f"[{separator}\n]", re.sub('"[^"]*"', "", text))
        style = Style(options, separator, None if is_sheet else _point(body), "NA" in bare)
        return cls(style, header, line, numeric, not "".join(bare).strip(), units)

    def is_note(self, row: str, after_gap: bool) -> bool:
        """Whether a row at the end of the file is a remark, and no row of data or of totals."""
        [(_, cells)] = filled_rows([row], self.style.separator) or [(0, [])]
        filled, options = list(filter(None, cells)), self.style.options
        if len(self.header) < 2 or not filled:
            return False
        if _is_value(filled[0], options) or LABEL.fullmatch(filled[0]):
            return False
        is_prose = re.match(_PROSE, row.lstrip('"') if self.style.separator == " " else filled[0])
        is_phrase = len(filled) == 1 and " " in cells[0]
        is_aside = after_gap and len(filled) < 3
        has_values = any(_is_value(cell, options) for cell in filled)
        if len(cells) != len(self.header):
            is_misplaced = 0 in self.numeric and not has_values
            return bool(is_prose or is_phrase or after_gap or is_misplaced)
        if (
            len(filled) > 1
            and not after_gap
            and not any(cells[j] for j in self.numeric if j < len(cells))
        ):
            return False  # a row that only lacks its numbers, though its text may read as prose
        if 0 in self.numeric:
            return bool(is_phrase or is_aside or (not has_values and (is_prose or after_gap)))
        return bool(self.numeric and not has_values and (is_prose or is_aside))


def filled_rows(lines: Sequence[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each row that is not empty, trimmed, with the number of its last line."""
    trimmed = (line.strip() for line in lines) if separator == " " else lines
    reader, rows = csv.reader(trimmed, delimiter=separator, skipinitialspace=True), []
    with suppress(csv.Error):  # a very long cell, which says nothing of the layout
        for row in reader:
            rows.append((reader.line_num, [cell.strip(SPACES) for cell in row]))
    return [(line, row) for line, row in rows if any(row)]


def _separator(lines: Sequence[str]) -> str:
    """The separator that gives the most rows as many cells as the header that it finds."""

    def score(separator: str) -> int:
        rows = filled_rows(lines, separator)
        line, header = _header(rows) if rows else (0, [])
        # A comma that splits the numbers of a single column is a decimal mark.
        if len(header) < 2 or (line > rows[0][0] and all(map(_is_numeric, header))):
            return 0
        return sum(len(row) == len(header) for _, row in rows)

    best = max("\t;|,", key=score)  # in a tie, the commas belong to the names and the numbers
    if score(best):
        return best
    widths = [len(row) for _, row in filled_rows(lines, " ")]
    are_numbers = any(map(_is_numeric, " ".join(lines[1:]).split()))
    is_spaced = min(widths, default=0) > 1 and len(set(widths[1:])) < 2
    return " " if is_spaced or (are_numbers and 2 * score(" ") > len(widths)) else _NO_SEPARATOR


def _header(rows: Sequence[tuple[int, list[str]]]) -> tuple[int, list[str]]:
    """The first row that names most columns. Titles above it are narrower, or mostly padding."""
    [(width, _)] = Counter(len(row) for _, row in reversed(rows)).most_common(1)
    used = {j for _, row in rows for j, cell in enumerate(row[:width]) if cell}

    def named(row: Sequence[str]) -> int:
        # pandas and R leave the column of row names unnamed.
        return sum(map(bool, row)) + (not row[0] and 0 in used)

    start = next((i for i, (_, row) in enumerate(rows) if 2 * named(row) > len(used)), 0)
    # Names may follow a row of headings. In a table of text alone, any row would pass for them.
    words = list(itertools.takewhile(lambda row: _are_words(row[1]), rows[start + 1 :]))
    if start + 1 + len(words) == len(rows) and len(rows[start][1]) == width and len(words) > 1:
        words = []
    candidates = [rows[start], *words]
    ranks = [(min(named(row), len(used)), not any(row[width:])) for _, row in candidates]
    line, header = candidates[ranks.index(max(ranks))]
    return line, header if any(header[width:]) else header[:width]


def _point(rows: Sequence[list[str]]) -> str | None:
    """The mark in any number that can only be a decimal."""
    cells = "\n".join(itertools.chain.from_iterable(rows))
    for point, grouper in ".,", ",.":
        shape = _DECIMAL.replace("M", f"[{point}]").replace("G", grouper)
        if re.search(f"(?m)^{shape}$", cells):
            return point
    return None


def _are_words(row: Sequence[str]) -> bool:
    return not any(_is_numeric(cell) or cell in ("NA", "#N/A") for cell in row)


def _is_numeric(cell: str) -> bool:
    """Whether it is a number, or a date in figures."""
    return re.fullmatch(r"[-+\u2212]?[.,]?\d[-+\d.,:/eE ]*", cell) is not None


def _is_value(cell: str, options: ReadOptions) -> bool:
    """Whether it belongs in a numeric column, if only as a gap."""
    return _is_numeric(cell) or cell in options.na or re.fullmatch(_VALUE, cell) is not None
