"""Results as tables, in plain text for a terminal and in HTML for a notebook."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterable
from html import escape
from itertools import zip_longest
from numbers import Integral
from typing import Any

from ._storage.pickles import Stored

DASH = "-"
LONGEST_NAME = 40


def format_number(value: float) -> str:
    """Four decimals, or an exponent where those would hide the value or run long. NaN is a dash."""
    if isinstance(value, Integral):
        return f"{value:,}"
    if math.isnan(value):
        return DASH
    return f"{value + 0.0:,.4f}" if value == 0 or 1e-3 <= abs(value) < 1e7 else f"{value:.3e}"


def shorten(name: object, longest: int = LONGEST_NAME, gap: str = "...") -> str:
    """A label or name as text. A long one loses its middle, since names often differ only at one end."""
    text, kept = str(name), longest - len(gap)
    return text if len(text) <= longest else f"{text[: (kept + 1) // 2]}{gap}{text[len(text) - kept // 2 :]}"


def shorten_all(names: Iterable[object], longest: int = LONGEST_NAME, gap: str = "...") -> list[str]:
    """Names that differ only in the middle keep the place where they first do. If that fails, they get numbers."""
    texts = list(map(str, names))
    alike: dict[str, list[str]] = {}
    for text in dict.fromkeys(texts):
        alike.setdefault(shorten(text, longest, gap), []).append(text)
    head, short = longest // 4, {}
    room = longest - head - 2 * len(gap)
    for plain, group in alike.items():
        n_shared = next((i for i, letters in enumerate(zip_longest(*group)) if len(set(letters)) > 1), 0)
        start = max(n_shared - room // 4, head)
        for text in group:
            short[text] = plain if len(group) == 1 else f"{text[:head]}{gap}{text[start : start + room]}{gap}"
    uses = Counter(short.values())
    for number, (text, cut) in enumerate(short.items(), 1):
        if uses[cut] > 1:
            mark = f" #{number}"
            short[text] = cut[: longest - len(mark)] + mark
    return [short[text] for text in texts]


class Table:
    """Rows of text. The first column names each row and is set to the left, and the others to the right.

    An empty `header` is left out. `title` stands above the table and `note` below it.
    """

    def __init__(self, header: list[str], rows: Iterable[list[str]], title: str = "", note: str = "") -> None:
        self.header = list(map(_visible, header))
        self.rows = [list(map(_visible, row)) for row in rows]
        self.title, self.note = _visible(title), _visible(note)

    def text(self) -> str:
        rows = [self.header, *self.rows] if self.header else self.rows
        widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
        lines = [_line(row, widths) for row in rows]
        return "\n".join([self.title, *lines, self.note]).strip("\n")

    def html(self) -> str:
        title = f"<p><b>{escape(self.title)}</b></p>" if self.title else ""
        head = f"<thead>{_html_row(self.header, 'th')}</thead>" if self.header else ""
        body = "".join(_html_row(row, "td") for row in self.rows)
        note = f"<p><small>{escape(self.note)}</small></p>" if self.note else ""
        return f"{title}<table>{head}<tbody>{body}</tbody></table>{note}"


class Displayed(Stored):
    """A result that prints as its `_tables`."""

    def _tables(self) -> list[Table]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(table.text() for table in self._tables())

    def _repr_html_(self) -> str:
        tables = "".join(f'<div style="margin-bottom:1em">{table.html()}</div>' for table in self._tables())
        # Without these classes, Jupyter would typeset what lies between two dollar signs in a label.
        return f'<div class="tex2jax_ignore mathjax_ignore">{tables}</div>'


class ByOutput(Displayed, list[Any]):
    """A list of results, one for each output, which print under each other."""

    def _tables(self) -> list[Table]:
        headed = ([Table([], [], f"Output {output}"), *result._tables()] for output, result in enumerate(self))
        return [table for tables in headed for table in tables]


def _visible(text: str) -> str:
    """Line breaks and terminal codes in a label are spelled out, so they cannot disturb the table."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _width(text: str) -> int:
    """The columns that `text` takes in a terminal."""
    return sum(
        1 + (unicodedata.east_asian_width(letter) in "WF") for letter in text if not unicodedata.combining(letter)
    )


def _line(row: list[str], widths: list[int]) -> str:
    gaps = [" " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
    return "  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip()


def _html_row(row: list[str], tag: str) -> str:
    others = "".join(f'<{tag} style="text-align:right">{escape(cell)}</{tag}>' for cell in row[1:])
    return f'<tr><th style="text-align:left">{escape(row[0])}</th>{others}</tr>'
