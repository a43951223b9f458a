"""A table of models, and the files that it is saved as."""

from __future__ import annotations

import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from cumulant.present.journal import lines as wording
from cumulant.present.journal.entries import ModelColumn
from cumulant.present.journal.facts import COUNTS
from cumulant.present.journal.lines import Line
from cumulant.present.page import Grid, printable
from cumulant.support.extras import extra
from cumulant.support.output import replacing, require_kind, sign
from cumulant.support.workbook import workbook

KINDS = {
    ".docx": "Word document", ".tex": "LaTeX file", ".html": "report", ".md": "Markdown file",
    ".xlsx": "workbook",
}  # fmt: skip


def kind_of(path: str | os.PathLike[str]) -> str:
    if (suffix := Path(path).suffix.lower()) not in KINDS:
        raise ValueError(f"A table's name ends in {', '.join(KINDS)}, unlike {os.fspath(path)!r}.")
    return KINDS[suffix]


@dataclass(frozen=True, repr=False)
class JournalTable:
    """Models side by side. It prints as text, and a notebook shows it as HTML.

    >>> import cumulant as cm
    >>> cm.table(cm.glm("y ~ 1", {"y": [1, 3, 5, 7]})).rows[0]
    ['Intercept', '4.0 (-0.1 to 8.1)', '0.053']
    """

    spans: list[tuple[str, int]]  # each model's name, and how many columns it has
    headers: list[str]
    rows: list[list[str]]
    kinds: list[str]  # of the rows: those of a `Line`, or "fact"
    notes: list[str]

    @classmethod
    def of(
        cls, results: Sequence[ModelColumn], lines: Sequence[Line], digits: int | None
    ) -> JournalTable:
        tested = [any(entry.pvalue >= 0 for entry in own.entries.values()) for own in results]

        def row(label: str, pairs: Any) -> list[str]:
            cells = (pair[: 1 + has_p] for pair, has_p in zip(pairs, tested, strict=True))
            return [printable(text) for text in (label, *(x for own in cells for x in own))]

        rows = [
            row(line.label, [
                (wording.estimate(entry, own.is_ratio, digits), wording.pvalue(entry))
                for entry, own in zip(line.entries, results, strict=True)
            ])
            for line in lines
        ]  # fmt: skip
        names = list(dict.fromkeys(name for own in results for name in own.facts))
        names.sort(key=lambda name: COUNTS.index(name) if name in COUNTS else len(COUNTS))
        notes = wording.footnotes(results)
        if len(outcomes := {own.facts.get("Outcome") for own in results}) == 1 and names:
            notes.insert(0, f"{names.pop(0)}: {outcomes.pop()}.")
        rows += [row(name, [(own.facts.get(name, ""), "") for own in results]) for name in names]
        spans = [(printable(own.name), 1 + p) for own, p in zip(results, tested, strict=True)]
        headers = row("", [(wording.heading(own), "p-value") for own in results])
        kinds = [*(line.kind for line in lines), *["fact"] * len(names)]
        return cls(
            spans * any(own.name for own in results),
            headers,
            rows,
            kinds,
            list(map(printable, notes)),
        )

    def __repr__(self) -> str:
        top = [["", *self._names]] * bool(self.spans)
        rows = [*top, self.headers, *self._indented("  ")]
        text = Grid(rows[0], rows[1:]).text().splitlines()
        rule = "-" * max(map(len, text))
        for place in (len(text), len(text) - self.kinds.count("fact"), len(top) + 1):
            text[place:place] = [rule] * (text[place : place + 1] != [rule])
        return "\n".join([*text, *(textwrap.fill(note, max(len(rule), 80)) for note in self.notes)])

    def _repr_html_(self) -> str:
        return ElementTree.tostring(self._element(), "unicode", method="html")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write it as Word (.docx), LaTeX (.tex), HTML, Markdown (.md) or a workbook (.xlsx).

        >>> import cumulant as cm
        >>> cm.table(cm.glm("y ~ 1", {"y": [1, 3, 5, 7]})).save("table.html")
        """
        require_kind(path, kind_of(path))
        write = {
            ".docx": self._word, ".xlsx": self._workbook, ".tex": self._latex,
            ".html": self._html, ".md": self._markdown,
        }[Path(path).suffix.lower()]  # fmt: skip
        with replacing(path) as scratch:
            write(scratch)

    @property
    def _names(self) -> list[str]:
        """The models' names, each above the first of its columns."""
        return [text for name, width in self.spans for text in [name, ""][:width]]

    def _indented(self, indent: str, rows: Any = None) -> list[list[str]]:
        own = zip(rows or self.rows, self.kinds, strict=True)
        return [[indent * (kind == "level") + label, *cells] for (label, *cells), kind in own]

    def _is_ruled(self, row: int) -> bool:
        """Whether a rule goes below this row: the last of the estimates, or the last of all."""
        return row + 1 in (len(self.rows), len(self.rows) - self.kinds.count("fact"))

    def _element(self) -> ElementTree.Element:
        def add(parent: Any, tag: str, text: str = "", style: str = "", **more: str) -> Any:
            child = ElementTree.SubElement(parent, tag, {"style": style} if style else {}, **more)
            child.text = text
            return child

        rule, cell = "border-bottom:1px solid;", "padding:.15em .7em;text-align:"
        whole = ElementTree.Element("div", {"class": "cumulant tex2jax_ignore mathjax_ignore"})
        table = add(whole, "table", style="border-collapse:collapse;border-top:1px solid")
        head, body = add(table, "thead"), add(table, "tbody")
        top = add(head, "tr")
        for name, width in [("", 1), *self.spans] * bool(self.spans):
            add(top, "th", name, cell + "center", colspan=str(width))
        line = add(head, "tr", style=rule)
        for text in self.headers:
            add(line, "th", text, cell + "center")
        for j, ((label, *cells), kind) in enumerate(zip(self.rows, self.kinds, strict=True)):
            line = add(body, "tr", style=rule * self._is_ruled(j))
            font = f"font-weight:{'bold' if kind == 'part' else 'normal'};"
            add(line, "th", label, font + cell + "left" + ";padding-left:2em" * (kind == "level"))
            for text in cells:
                add(line, "td", text, cell + "center")
        add(whole, "p", " ".join(self.notes), "font-size:smaller")
        return whole

    def _html(self, path: Path) -> None:
        head = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><title>Table</title>\n'
        path.write_text(f"{head}{self._repr_html_()}\n</html>\n", encoding="utf-8")

    def _markdown(self, path: Path) -> None:
        def plain(text: str) -> str:
            return re.sub(r"[\\`*_\[\]|$~#!@^]|:(?=//)", r"\\\g<0>", escape(text, quote=False))

        names = self._names or [""] * (len(self.headers) - 1)
        pairs = zip(["", *names], self.headers, strict=True)
        headers = [plain(f"{name}{': ' * bool(name)}{text}") for name, text in pairs]
        rows = self._indented("&emsp;", [list(map(plain, row)) for row in self.rows])
        text = self._tabulated(rows, headers, "pipe")
        path.write_text(
            f"<!-- A table by cumulant -->\n\n{text}\n\n{plain(' '.join(self.notes))}\n",
            encoding="utf-8",
        )

    def _latex(self, path: Path) -> None:
        rules = extra("tabulate").LATEX_ESCAPE_RULES | {"|": r"\textbar{}"}

        def plain(text: str) -> str:  # after a line's end, LaTeX takes [ and * as options
            return "{}" * text.startswith(("[", "*")) + text.translate(str.maketrans(rules))

        rows = self._indented(r"\quad ", [list(map(plain, row)) for row in self.rows])
        lines = self._tabulated(rows, list(map(plain, self.headers)), "latex_raw").splitlines()
        begin, _, headers, _, *body, _, end = lines
        if facts := self.kinds.count("fact"):
            body.insert(-facts, r"\midrule")
        names = "".join(rf" & \multicolumn{{{n}}}{{c}}{{{plain(name)}}}" for name, n in self.spans)
        top = [
            "% A table by cumulant. It needs the package booktabs.",
            begin,
            r"\toprule",
            *[names + r" \\"] * bool(names),
            headers,
            r"\midrule",
        ]
        notes = rf"\par{{\footnotesize {plain(' '.join(self.notes))}\par}}"
        path.write_text("\n".join([*top, *body, r"\bottomrule", end, notes, ""]), encoding="utf-8")

    def _tabulated(self, rows: list[list[str]], headers: list[str], form: str) -> str:
        sides = ["left", *["center"] * (len(headers) - 1)]
        tabulate = extra("tabulate").tabulate
        return str(tabulate(rows, headers, form, disable_numparse=True, colalign=sides))

    def _word(self, path: Path) -> None:
        docx = extra("docx")
        document, points = docx.Document(), docx.shared.Pt
        document.core_properties.author = document.core_properties.comments = ""
        style, page = document.styles["Normal"], document.sections[0]
        style.font.name, style.font.size = "Times New Roman", points(10)
        style.paragraph_format.space_after = style.paragraph_format.space_before = points(1)
        style.paragraph_format.line_spacing = 1
        widths = [points(min(5 * n + 16, 190)) for n in self._widths()]
        page.left_margin = page.right_margin = points(54)
        if sum(widths) > page.page_width - points(108):
            page.orientation = docx.enum.section.WD_ORIENT.LANDSCAPE
            page.page_width, page.page_height = page.page_height, page.page_width
        shrink = min(1, (page.page_width - points(108)) / sum(widths))
        table = document.add_table(0, 0)
        table.autofit = False
        for width in widths:
            table.add_column(int(width * shrink))

        def add(texts: list[str], kind: str, rules: Sequence[str]) -> Any:
            cells = table.add_row().cells
            for j, (cell, text) in enumerate(zip(cells, texts, strict=True)):
                paragraph = cell.paragraphs[0]
                paragraph.add_run(text).bold = kind in ("head", "part")
                paragraph.alignment = int(j > 0)
                paragraph.paragraph_format.left_indent = points(10 * (kind == "level" and not j))
                sides = "".join(f'<w:{side} w:val="single" w:sz="6"/>' for side in rules)
                borders = f"<w:tcBorders {docx.oxml.ns.nsdecls('w')}>{sides}</w:tcBorders>"
                cell._tc.get_or_add_tcPr().append(docx.oxml.parse_xml(borders))
            return cells

        if self.spans:
            cells, first = add(["", *self._names], "head", ["top"]), 1
            for _, width in self.spans:
                merged, first = cells[first].merge(cells[first + width - 1]), first + width
                for empty in merged.paragraphs[1:]:
                    merged._tc.remove(empty._p)
        add(self.headers, "head", ["top", "bottom"][bool(self.spans) :])
        for j, (row, kind) in enumerate(zip(self.rows, self.kinds, strict=True)):
            add(row, kind, ["bottom"] * self._is_ruled(j))
        document.add_paragraph().add_run(" ".join(self.notes)).font.size = points(9)
        document.save(path)
        sign(path, "document")

    def _workbook(self, path: Path) -> None:
        with workbook(path) as book:
            sheet, first = book.add_worksheet("Table"), 1
            head = book.add_format({"bold": True, "align": "center"})
            for name, width in self.spans:
                if width > 1:
                    sheet.merge_range(0, first, 0, first + width - 1, "", head)
                sheet.write_string(0, first, name, head)
                first += width
            top = bool(self.spans)
            ruled = book.add_format({"bold": True, "align": "center", "bottom": 1})
            for j, text in enumerate(self.headers):
                sheet.write_string(top, j, text, ruled)
            for i, (row, kind) in enumerate(zip(self.rows, self.kinds, strict=True)):
                rule = {"bottom": int(self._is_ruled(i))}
                side = book.add_format(
                    rule | {"bold": kind == "part", "indent": int(kind == "level")}
                )
                centred = book.add_format(rule | {"align": "center"})
                for j, text in enumerate(row):
                    sheet.write_string(top + 1 + i, j, text, centred if j else side)
            for i, note in enumerate(self.notes, top + len(self.rows) + 2):
                sheet.write_string(i, 0, note)
            for j, width in enumerate(self._widths()):
                sheet.set_column(j, j, width + 3)

    def _widths(self) -> list[int]:
        return [max(map(len, own)) for own in zip(self.headers, *self._indented("  "), strict=True)]
