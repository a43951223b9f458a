"""A summary's content, and its two forms: plain text and HTML."""

from __future__ import annotations

import math
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

_WIDTH = 96
_TYPED = "\u00a0\u2009\u202f\u3000\u200c\u200d"  # spaces and joiners, which ordinary text has


@dataclass(frozen=True)
class Grid:
    """The first column names the rows."""

    headers: Sequence[str]
    rows: Sequence[Sequence[str]]

    def text(self) -> str:
        lines = [[printable(cell) for cell in row] for row in [self.headers, *self.rows]]
        first, *widths = (max(map(_width, column)) for column in zip(*lines, strict=True))

        def gap(text: str, width: int) -> str:
            return " " * (width - _width(text))

        def line(name: str, *cells: str) -> str:
            right = (gap(cell, width) + cell for cell, width in zip(cells, widths, strict=True))
            return "  ".join([name + gap(name, first), *right]).rstrip()

        return "\n".join(line(*row) for row in lines)

    def html(self) -> str:
        def line(row: Sequence[str], tag: str) -> str:
            cells = "".join(_cell(tag, text, "right") for text in row[1:])
            return f"<tr>{_cell('th', row[0])}{cells}</tr>"

        body = "".join(line(row, "td") for row in self.rows)
        return f"<table><thead>{line(self.headers, 'th')}</thead><tbody>{body}</tbody></table>"


@dataclass(frozen=True, repr=False)
class Page:
    """A summary. It prints as text, and a notebook shows it as HTML.

    >>> import cumulant as cm
    >>> cm.glm("y ~ 1", {"y": [1, 3]}).summary().title
    'y ~ 1'
    """

    title: str
    above: Sequence[tuple[str, str]]
    grids: Sequence[Grid]
    below: Sequence[tuple[str, str]]
    notes: Sequence[str]

    def __repr__(self) -> str:
        return self.text()

    def _repr_html_(self) -> str:
        return self.html()

    def text(self) -> str:
        """The summary as it is printed.

        >>> import cumulant as cm
        >>> cm.glm("y ~ 1", {"y": [1, 3]}).summary().text().splitlines()[1]
        'Family      gaussian, identity link'
        """
        width = max(len(label) for label, _ in [*self.above, *self.below]) + 2

        def facts(pairs: Sequence[tuple[str, str]]) -> str:
            lines = (_wrapped(value, label.ljust(width), " " * width) for label, value in pairs)
            return "\n".join(lines)

        head = f"{_wrapped(self.title, '', '  ')}\n{facts(self.above)}"
        notes = "\n".join(_wrapped(note, "", "  ") for note in self.notes)
        sections = [head, *(grid.text() for grid in self.grids), facts(self.below), notes]
        return "\n\n".join(filter(None, sections))

    def html(self) -> str:
        """The summary as a fragment of HTML, in which names from the data stay text.

        >>> import cumulant as cm
        >>> "<strong>y ~ 1</strong>" in cm.glm("y ~ 1", {"y": [1, 3]}).summary().html()
        True
        """

        def facts(pairs: Sequence[tuple[str, str]]) -> str:
            rows = (f"<tr>{_cell('th', a)}{_cell('td', b)}</tr>" for a, b in pairs)
            return f"<table>{''.join(rows)}</table>"

        grids = "".join(grid.html() for grid in self.grids)
        notes = "".join(f"<p>{escape(note)}</p>" for note in self.notes)
        return (
            '<div class="cumulant tex2jax_ignore mathjax_ignore">'
            f"<p><strong>{escape(self.title)}</strong></p>"
            f"{facts(self.above)}{grids}{facts(self.below)}{notes}</div>"
        )


def _width(text: str) -> int:
    """On a terminal, where a Chinese character takes two places and a separate accent none."""
    if text.isascii():
        return len(text)
    shown = (c for c in text if unicodedata.category(c) not in ("Mn", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in shown)


def _cell(tag: str, text: str, side: str = "left") -> str:
    return f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>'


def _wrapped(text: str, first_indent: str, later_indent: str) -> str:
    wrapper = textwrap.TextWrapper(_WIDTH, first_indent, later_indent, break_on_hyphens=False)
    return wrapper.fill(printable(text))


def printable(text: str) -> str:
    """With control characters spelt out, so that a name from the data cannot drive the terminal."""
    return "".join(c if c.isprintable() or c in _TYPED else repr(c)[1:-1] for c in text)


def number(value: float, digits: int = 5) -> str:
    if not math.isfinite(value):
        return "" if math.isnan(value) else f"{value}"
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.1f}"
    return f"{value:#.{digits}g}" if value else "0"


def probability(value: float) -> str:
    if value < 1e-16:
        return "<1e-16"
    return "" if math.isnan(value) else f"{value:.4f}" if value >= 1e-4 else f"{value:.1e}"


def row_label(key: object, separator: str = ", ") -> str:
    """A key of a pandas index, which may have several levels."""
    return separator.join(map(str, key)) if isinstance(key, tuple) else str(key)


def alert(warning: Warning | str) -> str:
    return f"{type(warning).__name__}: {warning}"
