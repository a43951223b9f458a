"""Where the table lies in a text file, and how it is written, as its first and last lines show."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from cumulant.data.options import SPACES, ReadOptions

_NO_SEPARATOR = "\x1f"
_GROUPERS = " \u00a0\u202f'\u2019"
_DECIMAL = r"[-+]?(\d*M(\d\d?|\d{4,})|(0|\d{4,}|\d[\dG ]*[G ]\d{3})M\d+)([eE][-+]?\d+)?"
_PROSE = r"(?i)[*#\u00a9(\u2020]|(source|note|quelle)s?\b|.*(: |\w \w+ \w+ \w)|-{3}|={3}"


class Style(NamedTuple):
    """How values are written. `point` is the decimal mark, if the first rows leave no doubt."""

    options: ReadOptions
    separator: str = ","
    point: str | None = None
    has_bare_na: bool = True  # which shows that a quoted "NA" is a level

    def marks(self) -> list[tuple[str, str]]:
        """The decimal marks to try, each with the marks that may group its digits."""
        decimal, thousands = self.options.decimal, self.options.thousands or ""
        if decimal or thousands:
            groupers = _GROUPERS[:3] if thousands and thousands in SPACES else thousands
            return [(decimal or ("," if thousands == "." else "."), groupers)]
        both = [(".", "," + _GROUPERS), (",", "." + _GROUPERS)]
        return (
            both[:1]
            if "," in self.separator or self.point == "."
            else both[:: -1 if self.point else 1]
        )

    def is_decimal(self, mark: str, has_whole: bool, is_padded: bool) -> bool:
        """Whether a mark that always stands before three digits can only be the decimal one."""
        if self.options.decimal or self.options.thousands:
            return True
        if has_whole and is_padded:  # no program writes both 950 and 12.340 as decimals
            return False
        is_usual = mark == "." and (
            self.separator == "," or not (self.separator == ";" or has_whole)
        )
        return mark == self.point if self.point else is_usual

    def missing_numbers(self, point: str) -> Iterator[float]:
        for cell in self.options.na:
            with suppress(ValueError):
                yield float(cell.replace(self.options.thousands or "_", "").replace(point, "."))


class Layout(NamedTuple):
    """A column without a name has the name ''."""

    style: Style
    header: Sequence[str]
    lines_above: int  # the header's among them
    numeric: frozenset[int]  # the columns that hold numbers in the first rows
    quotes_all: bool
    units: dict[str, str]  # what the first row says of numeric columns, if it has no numbers

    @classmethod
    def of(cls, head: Sequence[str], options: ReadOptions) -> Layout | None:
        separator = _separator(head)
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
        columns = [list(filter(None, cells)) for cells in zip(*body, strict=True)]
        numeric = {
            j
            for j, cells in enumerate(columns)
            if 2 * sum(map(_is_numeric, cells[:9])) > len(cells[:9])
        }
        cells = "\n".join(itertools.chain.from_iterable(columns))
        shapes = {m: _DECIMAL.replace("M", f"[{m}]").replace("G", g) for m, g in (".,", ",.")}
        point = next((m for m, shape in shapes.items() if re.search(f"(?m)^{shape}$", cells)), None)
        bare = re.split(f"[{separator}\n]", re.sub('"[^"]*"', "", text))
        first = {header[j]: body[0][j] for j in sorted(numeric) if j < len(header) and body[0][j]}
        is_unit = [
            not re.match(r"(?i)[-+<>.]?\d|\W?n/?a|null|\W$", c) or c == "%" for c in first.values()
        ]
        units = first if all(is_unit) and not set(first.values()) & set(options.na) else {}
        style = Style(options, separator, point, "NA" in bare)
        return cls(style, header, line, frozenset(numeric), not "".join(bare).strip(), units)

    def is_note(self, row: str, after_gap: bool) -> bool:
        """Whether a row at the end of the file is a remark, and no row of data cut short."""
        [(_, cells)] = filled_rows([row], self.style.separator) or [(0, [])]
        filled, width = list(filter(None, cells)), len(self.header)
        if (
            width < 2
            or not filled
            or _is_numeric(filled[0])
            or filled[0] in ("NA", *self.style.options.na)
        ):
            return False
        is_prose = re.match(_PROSE, row.lstrip('"') if self.style.separator == " " else filled[0])
        if len(cells) != width:
            return bool(after_gap or is_prose or 0 in self.numeric)
        if 0 in self.numeric:
            return bool(
                cells[0] and (after_gap or is_prose or (len(filled) == 1 and " " in cells[0]))
            )
        has_numbers = any(_is_numeric(cells[j]) for j in self.numeric if j < width)
        return bool(
            not has_numbers and self.numeric and (is_prose or (after_gap and len(filled) < 3))
        )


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

    def score(separator: str) -> tuple[int, int]:
        rows = filled_rows(lines, separator)
        line, header = _header(rows) if rows else (0, [])
        # A comma that splits the numbers of a single column is a decimal mark.
        if len(header) < 2 or (line > rows[0][0] and all(map(_is_numeric, header))):
            return 0, 0
        return sum(len(row) == len(header) for _, row in rows), len(header)

    best = max("\t;|,", key=score)
    if score(best)[0]:
        return best
    widths = [len(row) for _, row in filled_rows(lines, " ")]
    are_numbers = any(map(_is_numeric, " ".join(lines[1:]).split()))
    is_spaced = min(widths, default=0) > 1 and len(set(widths[1:])) < 2
    return " " if is_spaced or (are_numbers and 2 * score(" ")[0] > len(widths)) else _NO_SEPARATOR


def _header(rows: Sequence[tuple[int, list[str]]]) -> tuple[int, list[str]]:
    """The first row that names most columns. Titles above it are narrower, or mostly padding."""
    [(width, _)] = Counter(len(row) for _, row in reversed(rows)).most_common(1)
    used = {j for _, row in rows for j, cell in enumerate(row[:width]) if cell}

    def named(row: Sequence[str]) -> int:
        # pandas and R leave the column of row names unnamed.
        return sum(map(bool, row)) + (not row[0] and 0 in used)

    start = next((i for i, (_, row) in enumerate(rows) if 2 * named(row) > len(used)), 0)
    words = itertools.takewhile(lambda row: not any(map(_is_numeric, row[1])), rows[start + 1 :])
    line, header = max(
        [rows[start], *words],
        key=lambda row: (min(named(row[1]), len(used)), not any(row[1][width:])),
    )
    return line, header if any(header[width:]) else header[:width]


def _is_numeric(cell: str) -> bool:
    return re.fullmatch(r"[-+]?[.,]?\d[-+\d.,:/eE ]*", cell) is not None
