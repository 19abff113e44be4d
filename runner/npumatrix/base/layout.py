"""Fitting text to a terminal, in which a Chinese character takes two columns."""

import re
import shutil
import unicodedata

# A log or a pipe has no width of its own.
_WITHOUT_TERMINAL = 120
_NARROWEST = 40
_CHINESE = "\u3000-\u9fff\uff00-\uffef"
# A line may end at a space or beside a Chinese character, but never before a closing mark.
_WORD = re.compile(rf" *[（“]*(?:[{_CHINESE}]|[^ {_CHINESE}]+)[，。：；、）”]*")


def terminal_width() -> int:
    return max(_NARROWEST, shutil.get_terminal_size((_WITHOUT_TERMINAL, 0)).columns)


def width_of(text: str) -> int:
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in text)


def padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def shortened(text: str, width: int) -> str:
    """Cut off the end of a line that is too wide."""
    return text if width_of(text) <= width else _start_of(text, width - 1) + "…"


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
            start = _start_of(lines[-1], width)
            lines[-1:] = start, indent + lines[-1][len(start) :]
    return lines


def _start_of(text: str, width: int) -> str:
    start = text[:width]
    while width_of(start) > width:
        start = start[:-1]
    return start
