"""Fitting text to a terminal, in which a Chinese character takes two columns."""

import re
import shutil
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from npumatrix.base.text import one_line, printable

_WITHOUT_TERMINAL = 120
_NARROWEST = 40
_CHINESE = "\u3000-\u9fff\uff00-\uffef"
# A line may end at a space or beside a Chinese character, but never before a closing mark.
_WORD = re.compile(rf" *[（“]*(?:[{_CHINESE}]|[^ {_CHINESE}]+)[，。：；、）”]*")


@dataclass(frozen=True)
class Screen:
    """Where a report is shown. Its methods take text that is not yet known to be safe."""

    # None for a log or a pipe, in which a sentence stays on one line, so that it can be searched for.
    columns: int | None = None

    @classmethod
    def of_terminal(cls) -> Self:
        """Measure standard output, or take the variable COLUMNS."""
        columns = shutil.get_terminal_size((0, 0)).columns
        return cls(max(_NARROWEST, columns) if columns else None)

    @property
    def width(self) -> int:
        return self.columns or _WITHOUT_TERMINAL

    def shortened(self, text: str) -> str:
        return shortened(one_line(text), self.width)

    def wrapped(self, text: str, indent: str = "  ") -> list[str]:
        lines = printable(text).expandtabs(4).split("\n")
        return [part for line in lines for part in wrapped(line, self.columns, indent)] if self.columns else lines


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def shortened(text: str, width: int) -> str:
    """Cut off the end of a line that is too wide."""
    return text if width_of(text) <= width else start_of(text, width - 1) + "…"


def shortened_name(name: str, width: int) -> str:
    """Cut off the start of a name or a path, whose end is what tells it from others."""
    return shortened(name[::-1], width)[::-1]


def wrapped(text: str, width: int, indent: str = "") -> list[str]:
    """Break a line into lines that fit. All but the first begin with `indent`."""
    if width_of(text) <= width:
        return [text]
    lines = [""]
    for word in _WORD.findall(text):
        if width_of(lines[-1] + word) <= width or not lines[-1].strip():
            lines[-1] += word
        else:
            lines.append(indent + word.lstrip())
        while width_of(lines[-1]) > width:
            start = start_of(lines[-1], width)
            lines[-1:] = start, indent + lines[-1][len(start) :]
    return lines


def start_of(text: str, width: int) -> str:
    start = text[:width]
    while width_of(start) > width:
        start = start[:-1]
    return start


def names_within(names: Sequence[str], width: int) -> str:
    """List as many APIs or files as fit into a width. A member of the same owner as the last is only `.name`."""
    short = [names[0]]
    for before, name in pairwise(names[:width]):
        owner = name.rpartition(".")[0]
        short.append(name.removeprefix(owner) if owner == before.rpartition(".")[0] else name)
    listed = ""
    for count in range(1, len(short) + 1):
        longer = ", ".join(short[:count]) + (f" +{len(names) - count}" if count < len(names) else "")
        if listed and width_of(longer) > width:
            break
        listed = longer
    return listed


def grid(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    """Lay out text that is not yet known to be safe, in columns below their headers."""
    titles = list(map(one_line, headers))
    body = [[one_line(text).strip() for text in row] for row in rows]
    widths = [max(width_of(title) + 2, *map(width_of, texts), 0) for title, *texts in zip(titles, *body, strict=True)]
    lines = [titles, ["-" * width for width in widths], *body]
    return "\n".join("  ".join(map(padded, line, widths)).rstrip() for line in lines)
