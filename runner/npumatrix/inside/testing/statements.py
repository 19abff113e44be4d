"""Making a traceback say which statement failed, even to a reader who ignores its line numbers.

Python and pytest show only a statement's first line, and many tests have several that begin `self.assertEqual(`.
"""

from __future__ import annotations

import linecache
import re
from collections.abc import Iterator

# A frame in pytest's short style or in Python's, with one line of code and perhaps a line of carets.
_FRAME = re.compile(
    r"""^(?P<place>(?:[ ][ ]File[ ]")?(?P<file>[^\s"][^\n"]*?\.py)(?::|",[ ]line[ ])(?P<line>\d+)[:,][ ]in[ ]\S+\n)
        [ ]{4}(?P<code>\S.*)\n
        (?:[ ]+[~^]+\n)?
        (?![ ]{4})""",
    re.MULTILINE | re.VERBOSE,
)
_MOST_LINES = 12


def spelled_out(traceback: str) -> str:
    """Return a traceback with whole statements. One that its function repeats says which of them it is."""
    return _FRAME.sub(_spelled_out, traceback)


def _spelled_out(frame: re.Match[str]) -> str:
    if "site-packages/" in frame["file"]:
        return frame[0]
    source = linecache.getlines(frame["file"])
    start = int(frame["line"]) - 1
    if start >= len(source) or source[start].strip() != frame["code"].strip():
        return frame[0]
    lines = _statement_at(source, start)
    if earlier := _earlier_copies(source, start, lines):
        lines[-1] += f"  # occurrence {earlier + 1}"
    elif len(lines) == 1:
        return frame[0]
    return frame["place"] + "    " + "\n        ".join(lines) + "\n"


def _statement_at(source: list[str], start: int) -> list[str]:
    lines, depth = [], 0
    for line in filter(None, map(str.strip, source[start : start + _MOST_LINES])):
        lines.append(line)
        depth += sum(map(line.count, "([{")) - sum(map(line.count, ")]}"))
        if depth <= 0:
            break
    return lines


def _earlier_copies(source: list[str], start: int, lines: list[str]) -> int:
    alike = (above for above in _lines_of_function_above(source, start) if source[above].strip() == lines[0])
    return sum(_statement_at(source, above) == lines for above in alike)


def _lines_of_function_above(source: list[str], start: int) -> Iterator[int]:
    """Yield the indexes of the lines above `start`, as far as the `def` that encloses it."""
    indent = len(source[start]) - len(source[start].lstrip())
    for above in reversed(range(start)):
        code = source[above].lstrip()
        if code and len(source[above]) - len(code) < indent:
            if code.startswith(("def ", "async def ")):
                return
            # The `):` that ends a long signature is as far left as its `def`.
            if not code.startswith((")", "#")):
                indent = len(source[above]) - len(code)
        yield above
