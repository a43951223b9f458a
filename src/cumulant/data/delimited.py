"""CSV and its kin, as batches of text cells. Python decodes the file, and Arrow splits it."""

from __future__ import annotations

import gzip
import io
import re
import zlib
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.csv

from cumulant.data.layout import Layout, filled_rows
from cumulant.data.options import MARKS, SPACES, ReadOptions
from cumulant.data.paths import Stored
from cumulant.data.totals import ends_in_totals
from cumulant.support.errors import DataError, counted, listing
from cumulant.support.types import Json

_HEAD_LINES, _HEAD_CHARACTERS, _TAIL_ROWS = 200, 2**18, 200
_BLOCK = 2**22  # characters
_LONGEST_ROW = 2**28
_QUOTED = '"(?:[^"]++|"")*+"'


class Delimited:
    def __init__(self, file: Stored, given: ReadOptions, remembered: Json) -> None:
        self._file, self.path, self._options = file, file.path, given.over(remembered)
        head: list[str] = []
        with self._opened() as text:
            while len(head) < _HEAD_LINES and sum(map(len, head[4:])) < _HEAD_CHARACTERS:
                head.append(text.readline())
        if binary := [number for number, line in enumerate(head, 1) if "\0" in line]:
            raise self._undecodable(f": line {binary[0]} has a NUL character")
        if (layout := Layout.of(head, self._options, file.is_sheet)) is None:
            raise DataError(f"{self.path} is empty: it needs a header and rows.")
        if layout.style.point not in (None, layout.style.marks()[0][0]):  # unlike the model's file
            own = given.over({key: value for key, value in remembered.items() if key not in MARKS})
            layout = layout._replace(style=layout.style._replace(options=own))
        self.layout, self.names = layout, [name for name in layout.header if name]
        # In one or two columns of text, a row of data may well read as the header does.
        is_telling = len(self.names) > (1 if layout.numeric else 2)
        last = head[layout.lines_above - 1]
        self._header = last * (is_telling and self.names[0] in last)
        self.labels: list[str] = []  # the first cells of the last rows, once they have been read
        mark = re.escape(layout.style.separator)
        pad = "" if layout.style.separator == " " else " *+"
        field = rf'(?:{pad}{_QUOTED}{pad}|(?!{pad}")[^{mark}\n]*+)'
        self._row = re.compile(rf"{field}(?:{mark}{field})*+\n")
        self._cell = re.compile(rf"({field})[{mark}\n]")

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        encoding = self._options.encoding or "utf-8"
        encoding = re.sub("(?i)^utf.?8$", "utf-8-sig", encoding)
        try:
            with self._file.open() as raw:
                plain = gzip.GzipFile(fileobj=raw) if self._file.kind == "gzip" else raw
                with io.TextIOWrapper(plain, encoding) as text:
                    yield text
        except UnicodeError:
            raise self._undecodable("") from None
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise DataError(f"{self.path} cannot be unpacked: {error}.") from None

    def _undecodable(self, sign: str) -> DataError:
        return DataError(
            f"{self.path} is not text in the encoding {self._options.encoding or 'utf-8'}{sign}. "
            "Save it as UTF-8, or name its encoding, such as encoding='cp1252' (--encoding cp1252) "
            "for Western Windows or 'utf-16' for a spreadsheet's Unicode text."
        )

    def require_no_units(self, numeric: Collection[str]) -> None:
        """One word among numbers matters only in a column that is to be read as numbers."""
        units = self.layout.units
        if len(units) > 1 or any(name in numeric for name in units):
            raise DataError(
                f"The first row below the header of {self.path} looks like a row of units, not of "
                f"data: it has {listing(f'{unit!r} in {name!r}' for name, unit in units.items())}. "
                "Remove that row or, if it marks missing values, list them with na= (--na)."
            )

    def batches(self, names: Sequence[str]) -> Iterator[Any]:
        """At least one Arrow table of these columns."""
        for line, block in self._blocks():
            block = self._tidied(block)
            if self._header and (place := block.find(self._header)) >= 0:
                line += block.count("\n", 0, place)
                raise DataError(
                    f"Line {line:,} of {self.path} repeats the header, as where files were joined. "
                    "Remove it, or give the separate files as a folder or a pattern."
                )
            try:
                yield self._table(block, names)
            except pa.ArrowInvalid:
                yield self._table("\n".join(self._fitted_rows(block, line)), names)

    def _blocks(self) -> Iterator[tuple[int, str]]:
        """Whole rows, with the number of the line before them. The last block has no notes."""
        line, rest = self.layout.lines_above, ""
        with self._opened() as text:
            for _ in range(line):
                text.readline()
            ahead, is_last = text.read(_BLOCK) + text.readline(), False
            while not is_last:
                block, ahead = rest + ahead, text.read(max(_BLOCK, len(rest))) + text.readline()
                if is_last := len(ahead) < _BLOCK:
                    block += ahead + "\n"
                end = len(block)
                if '"' in block:
                    end = re.match(f"(?:{self._row.pattern})*+", block).end()  # type: ignore[union-attr]
                block, rest = block[:end], block[end:]
                if rest and (is_last or len(rest) > _LONGEST_ROW):
                    raise DataError(
                        f"The row at line {line + block.count(chr(10)) + 1:,} of {self.path} "
                        'cannot be read. Close its quotes, and write one inside quotes as "".'
                    )
                yield line, self._without_notes(block) if is_last else block
                line += block.count("\n")

    def _without_notes(self, block: str) -> str:
        """The end of the file without its notes, and without its totals if they are to go."""
        layout, separator = self.layout, self.layout.style.separator
        rows = self._row.findall(block) if '"' in block else io.StringIO(block, "\n").readlines()
        tail = range(len(rows))[-_TAIL_ROWS:]
        filled = [j for j in tail if rows[j].strip(SPACES + separator)]
        gap = max((b for a, b in pairwise(filled) if b > a + 1), default=len(rows))
        while filled and layout.is_note(rows[filled[-1]], filled[-1] >= gap):
            del rows[filled.pop() :]
        last = [(j, cells) for j in filled for _, cells in filled_rows([rows[j]], separator)]
        self.labels = [next(filter(None, cells)) for _, cells in last]
        if self._options.totals == "drop":  # the last row, and a Total above a Mean
            while last:
                del rows[last.pop()[0] :]
                if not ends_in_totals(self.labels[: len(last)]):
                    break
        return "".join(rows)

    def _tidied(self, block: str) -> str:
        """Without rows of empty cells, or spaces that would hide a quote or count as a cell."""
        separator = self.layout.style.separator
        mark, block = re.escape(separator), "\n" + block
        empty = rf'(?:[{mark} \t\xa0]|""(?!"))' if len(self.layout.header) > 1 else "[ \t]"
        junk = [rf"(?<=\n){empty}++(?=\n)"] * bool(re.search(rf"\n{empty}++\n", block))
        if separator == " ":
            junk.append(r"(?<=[\n ]) ++| ++(?=\n)")
        elif ' "' in block:
            junk.append(rf'(?<=[\n{mark}]) ++(?=")')
        quoted = rf"((?<=[\n {mark}]){_QUOTED})"
        return re.sub("|".join([*junk, quoted]), r"\1", block) if junk else block

    def _fitted_rows(self, block: str, line: int) -> Iterator[str]:
        """The rows without any surplus separators at their ends. Other misfits are refused."""
        width = len(self.layout.header)
        for row in self._row.findall(block):
            cells = self._cell.findall(row)
            if (len(cells) < width and row != "\n") or "".join(cells[width:]).strip(" "):
                raise DataError(
                    f"Line {line:,} of {self.path} has {counted(len(cells), 'cell')}, but the "
                    f"header has {width:,}: {row[:-1][:60]!r}. Remove the line if it is not data, "
                    "or put quotes round a cell that holds the separator."
                )
            yield self.layout.style.separator.join(cells[:width])
            line += row.count("\n")

    def _table(self, block: str, names: Sequence[str]) -> Any:
        header, content = self.layout.header, block.encode()
        places = {name: str(j) for j, name in enumerate(header)}
        wanted, numbers = [places[name] for name in names] or ["0"], map(str, range(len(header)))
        reading = pa.csv.ReadOptions(
            use_threads=False, block_size=len(content) + 1, column_names=list(numbers)
        )
        parsing = pa.csv.ParseOptions(
            delimiter=self.layout.style.separator, newlines_in_values=True
        )
        as_text = pa.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()),
            include_columns=wanted,
            null_values=["", "NA"],
            strings_can_be_null=True,
            quoted_strings_can_be_null=self.layout.quotes_all,
        )
        table = pa.csv.read_csv(pa.BufferReader(content), reading, parsing, as_text)
        return table.rename_columns(list(names) or [""])
