"""CSV and its kin: finding the separator and the header, and typing the columns."""

from __future__ import annotations

import csv
import gzip
import itertools
import re
import tempfile
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from cumulant.data.cells import SPACES, Kind, Spelling
from cumulant.data.paths import is_gzip
from cumulant.data.sql import SAMPLE_ROWS, Reading, file_literal, literal, texts
from cumulant.errors import DataError, DataWarning, counted, warn

if TYPE_CHECKING:
    from _csv import Reader

    from duckdb import DuckDBPyConnection as Database

_HEAD_LINES, _TAIL_BYTES = 200, 2**14
_TOTAL = re.compile(r"(?i)((grand |sub-?)?tota+l[es]?|summ?[ae]?|somme|gesamt|average|mean):?")
_LIKE_A_DATE = r"^\s*((19|20)\d\d[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](19|20)\d\d)($|[T ])"
_NO_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Delimited:
    """A text file whose header has been found. A column without a name has the name ''."""

    path: Path
    spelling: Spelling
    separator: str
    header: Sequence[str]
    lines_before_rows: int
    is_plain: bool  # whether DuckDB can be pointed at its rows as they are
    grouped: Mapping[str, str]  # columns whose points may group thousands, each with such a cell

    @classmethod
    def open(cls, path: Path, spelling: Spelling) -> Delimited:
        with _lines(path, spelling) as text:
            head = list(itertools.islice(text, _HEAD_LINES))
            if binary := [number for number, line in enumerate(head, 1) if "\0" in line]:
                raise DataError(
                    f"{path} is not text in the encoding {spelling.encoding}: line {binary[0]} has "
                    "a NUL character. Save it as CSV or Parquet without any, or name its encoding, "
                    "such as encoding='utf-16' (--encoding utf-16)."
                )
            separator = _separator(head)
            rows = _filled_rows(head, separator)
        if not rows or not "".join(head).strip(SPACES + ",;|"):
            raise DataError(f"{path} is empty: it needs a header and rows.")
        line, header = _header(rows)
        _doubt_total(path, spelling, separator)
        above = "".join(head[: line - 1])
        is_plain = spelling.is_utf8 and separator != " " and '"' not in above
        # Semicolons are how spreadsheets save where 1.234 is over a thousand.
        in_doubt = separator == ";" and spelling.decimal == "." and not spelling.thousands
        grouped = _grouped(header, [row for end, row in rows if end > line]) if in_doubt else {}
        return cls(path, spelling, separator, header, line, is_plain, grouped)

    @property
    def names(self) -> list[str]:
        return [name for name in self.header if name]

    def doubt_points(self, names: Collection[str]) -> None:
        for name in filter(self.grouped.__contains__, names):
            warn(
                DataWarning(
                    f"In {name!r}, such as {self.grouped[name]!r}, the point is read as a decimal "
                    "mark, but it may group thousands. If it does, give decimal=',' (--decimal ,) "
                    "and thousands='.' (--thousands .); if not, thousands=',' (--thousands ,)."
                )
            )

    def rows(self, names: Sequence[str]) -> str:
        """SQL for the rows that are not empty, with the named columns as c0, c1, ..."""
        cells = [f"f{place}" for place in range(len(self.header))]
        chosen = [f"f{self.header.index(name)} AS c{j}" for j, name in enumerate(names)]
        # Most cells show by their first byte that they are not blank, which spares the trimming.
        filled = " OR ".join(f"trim({cell}, {literal(SPACES)}) <> ''" for cell in cells)
        filled = f"if(f0 BETWEEN '!' AND '~', true, {filled if len(cells) > 1 else 'f0 NOT NULL'})"
        return f"""(
            SELECT {", ".join(chosen) or "0"} FROM read_csv(
                {file_literal(self.path)}, auto_detect = false, header = false,
                skip = {self.lines_before_rows}, delim = {literal(self.separator)},
                quote = '"', escape = '"', allow_quoted_nulls = false, hive_partitioning = false,
                compression = '{"gzip" if is_gzip(self.path) else "none"}',
                columns = {{{", ".join(f"{cell}: 'VARCHAR'" for cell in cells)}}}
            ) WHERE {filled})"""

    @contextmanager
    def plain_copy(self) -> Iterator[Delimited]:
        """The rows as strict UTF-8 CSV, or an error that names the line at fault."""
        with tempfile.TemporaryDirectory(prefix="cumulant-") as folder:
            copy = Path(folder, "rows.csv")
            with copy.open("w", encoding="utf-8", newline="") as text:
                csv.writer(text).writerows(self._checked_rows())
            yield replace(self, path=copy, separator=",", lines_before_rows=0, is_plain=True)

    def _checked_rows(self) -> Iterator[list[str]]:
        width, done = len(self.header), self.lines_before_rows
        with _lines(self.path, self.spelling) as text:
            reader = _reader(itertools.islice(text, done, None), self.separator, strict=True)
            try:
                for row in reader:
                    if len(row) >= width and not "".join(row[width:]).strip(SPACES):
                        yield row[:width]
                    elif "".join(row).strip(SPACES):
                        raise DataError(
                            f"Line {done + 1:,} of {self.path} has {counted(len(row), 'cell')}, "
                            f"but the header has {width:,}: {_excerpt(row)}. Remove the line if "
                            "it is not data, or put quotes round a cell that holds the separator."
                        )
                    done = self.lines_before_rows + reader.line_num
            except csv.Error as error:
                raise DataError(
                    f"The row at line {done + 1:,} of {self.path} cannot be read ({error}). "
                    'Check that its quotes are closed, and that a quote inside quotes is "".'
                ) from None


def readings(
    db: Database,
    files: Sequence[Delimited],
    names: Sequence[str],
    text: Collection[str],
    *,
    sure: bool,
) -> list[Reading]:
    """How to read each column. Unless `sure`, it is a guess that reading may prove `Mistyped`."""
    spelling, everything = files[0].spelling, [file.rows(names) for file in files]
    db.execute(f"CREATE OR REPLACE TABLE head AS FROM {everything[0]} LIMIT {SAMPLE_ROWS}")
    open_groups = {j: spelling.kinds(f"c{j}") for j, name in enumerate(names) if name not in text}
    found: dict[int, Reading] = {}
    while trying := {j: groups.pop(0) for j, groups in open_groups.items() if groups}:
        fitting = _fitting(db, ["head"], trying)
        doubtful = {
            j: kinds for j, kinds in fitting.items() if sure or any(kind.guess for kind in kinds)
        }
        for j, kinds in (fitting | _fitting(db, everything, doubtful)).items():
            if len(kinds) > 1 or any("%y" in kind.guess for kind in kinds):
                raise _ambiguous(db, everything, j, names[j], kinds)
            if kinds:
                found[j] = kinds[0].reading(sure=sure)
                del open_groups[j]
    for j in open_groups:
        _doubt_dates(db, f"c{j}", names[j])
    return [found.get(j) or texts(db, f"c{j}", "head", spelling.level) for j in range(len(names))]


def _fitting(
    db: Database, tables: Sequence[str], candidates: dict[int, list[Kind]]
) -> dict[int, list[Kind]]:
    """Of each column's candidates, those that every cell of the tables fits."""
    for table in tables:
        kinds = [kind for row in candidates.values() for kind in row]
        if kinds:
            tests = ", ".join(f"if({kind.misfit}, {i}, -1)" for i, kind in enumerate(kinds))
            places = db.execute(f"SELECT DISTINCT unnest([{tests}]) FROM {table}").fetchall()
            failed = {kinds[place] for (place,) in places if place >= 0}
            candidates = {
                j: [kind for kind in row if kind not in failed] for j, row in candidates.items()
            }
    return candidates


def _ambiguous(
    db: Database, tables: Sequence[str], j: int, name: str, kinds: Sequence[Kind]
) -> DataError:
    queries = (
        f"SELECT trim(c{j}) FROM {table} WHERE c{j} ~ '.*\\d.+[-/. ].*\\d.*' LIMIT 1"
        for table in tables
    )
    cell = next(cell for query in queries for (cell,) in db.execute(query).fetchall())
    mark = re.findall("[-/. ]", cell)[0]
    formats = [re.sub("[-/]", mark, kind.guess) for kind in kinds]
    century = " Years from 69 on are then taken as 19xx." if "%y" in formats[0] else ""
    return DataError(
        f"The dates in {name!r}, such as {cell!r}, can be read in more than one way. Say how they "
        f"are written with date_format= (--date-format): {' or '.join(map(repr, formats))}, where "
        f"%d is the day.{century}"
    )


def _doubt_dates(db: Database, cell: str, name: str) -> None:
    """Warn of a text column that would have been dates, but for some of its cells."""
    like = f"regexp_matches({cell}, {literal(_LIKE_A_DATE)})"
    query = f"SELECT avg({like}::INTEGER), min({cell}) FILTER ({like}) FROM head WHERE {cell} <> ''"
    [(share, example)] = db.execute(query).fetchall()
    if share and share > 0.5:
        warn(
            DataWarning(
                f"{name!r} looks like dates, such as {example!r}, but is read as text, as its "
                "cells are not all valid dates in one spelling. Correct them, list what means "
                "missing with na= (--na), or give date_format= (--date-format)."
            )
        )


def _grouped(header: Sequence[str], rows: Sequence[list[str]]) -> dict[str, str]:
    found = {}
    for name, cells in zip(header, itertools.zip_longest(*rows, fillvalue=""), strict=False):
        pointed = [cell for cell in cells if "." in cell]
        if pointed and all(re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", cell) for cell in pointed):
            found[name] = pointed[0]
    return found


def _doubt_total(path: Path, spelling: Spelling, separator: str) -> None:
    """Warn of a last row that sums up the others. Its label may be in a column that is not read."""
    if is_gzip(path):
        return
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0) // 4 * 4)  # where a character starts
        tail = file.read().decode(spelling.encoding, errors="replace")
    labels = [next(filter(None, row)) for _, row in _filled_rows(tail.splitlines(), separator)]
    if len(labels) > 2 and _TOTAL.fullmatch(labels[-1]) and labels.count(labels[-1]) == 1:
        warn(
            DataWarning(
                f"The last row of {path} starts with {labels[-1]!r}, but is read like any other. "
                "If it sums up the rows above it, remove it."
            )
        )


@contextmanager
def _lines(path: Path, spelling: Spelling) -> Iterator[TextIO]:
    encoding = "utf-8-sig" if spelling.is_utf8 else spelling.encoding
    try:
        with (gzip.open if is_gzip(path) else open)(
            path, "rt", encoding=encoding, newline=""
        ) as text:
            yield text
    except UnicodeError:
        raise DataError(
            f"{path} is not text in the encoding {spelling.encoding}. Save it as UTF-8, or name "
            "its encoding, such as encoding='cp1252' (--encoding cp1252) for Western Windows or "
            "'utf-16' for a spreadsheet's Unicode text."
        ) from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise DataError(f"{path} cannot be unpacked: {error}.") from None


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> Reader:
    if separator == " ":
        lines = (line.strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _filled_rows(lines: Sequence[str], separator: str) -> list[tuple[int, list[str]]]:
    """Each row that is not empty, trimmed, with the number of its last line."""
    reader = _reader(lines, separator)
    rows = []
    with suppress(csv.Error):  # reading the rows will say what is wrong, and where
        for row in reader:
            rows.append((reader.line_num, [cell.strip(SPACES) for cell in row]))
    return [(line, row) for line, row in rows if any(row)]


def _separator(lines: Sequence[str]) -> str:
    """The separator that gives the most rows as many cells as the header that it finds."""

    def score(separator: str) -> tuple[int, int]:
        rows = _filled_rows(lines, separator)
        line, header = _header(rows) if rows else (0, [])
        # A comma that splits the numbers of a single column is a decimal mark.
        if len(header) < 2 or (line > rows[0][0] and all(map(_is_numeric, header))):
            return 0, 0
        return sum(len(row) == len(header) for _, row in rows), len(header)

    best = max("\t;|,", key=score)
    if score(best)[0]:
        return best
    return " " if score(" ")[0] == len(_filled_rows(lines, " ")) else _NO_SEPARATOR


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


def _excerpt(row: Sequence[str]) -> str:
    text = ", ".join(row)
    return repr(text if len(text) <= 60 else text[:57] + "...")
