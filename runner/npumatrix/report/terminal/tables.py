"""The version × API table, or the counts that stand for a large one, in the width of a terminal."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import click

from npumatrix.base.layout import Screen, names_within, padded, shortened_name, width_of
from npumatrix.base.text import one_line
from npumatrix.report.terminal.outline import Entry, Outline, Row

_NARROWEST_NAMES = 16


class _Line(NamedTuple):
    name: str
    entries: tuple[Entry, ...] = ()
    is_heading: bool = False


def render(outline: Outline, screen: Screen) -> list[str]:
    lines = list(_counts(outline.counts, screen)) if outline.counts else []
    if outline.rows:
        lines += [""] * bool(lines) + list(_apis(outline, screen))
    return lines or [screen.shortened(outline.count_of_rows)]


def render_folded(outline: Outline, rows: Sequence[Row], screen: Screen) -> list[str]:
    """Give all the rows that read alike one line."""
    lines = [_Line(row.name, row.entries) for row in rows]
    header = _header(outline, lines, screen)
    width = screen.width - sum(_column_widths([*header, *lines], gap=2))
    alike: dict[tuple[Entry, ...], list[str]] = defaultdict(list)
    for row in rows:
        alike[row.entries].append(row.name)
    folded = [_Line(names_within(names, width), entries) for entries, names in alike.items()]
    return list(_laid_out([*header, *folded], screen))


def _counts(rows: Sequence[Sequence[str]], screen: Screen) -> Iterator[str]:
    lines = [_Line(name, tuple(map(Entry, rest)), not place) for place, (name, *rest) in enumerate(rows)]
    return _laid_out(lines, screen, to_the_right=True)


def _apis(outline: Outline, screen: Screen) -> Iterator[str]:
    lines = [_Line(row.name, row.entries) for row in outline.rows]
    header = _header(outline, lines, screen)
    if screen.columns and _width([*header, *lines]) > screen.columns:
        lines = list(_under_owners(outline.rows))
    return _laid_out([*header, *lines], screen)


def _header(outline: Outline, rows: Sequence[_Line], screen: Screen) -> list[_Line]:
    header = _Line("API", tuple(map(Entry, outline.headings)), is_heading=True)
    if _width([header, *rows]) <= screen.width:
        return [header]
    devices = tuple(Entry(f"({device})") for device in outline.devices)
    return [_Line("", tuple(map(Entry, outline.envs)), is_heading=True), _Line("API", devices, is_heading=True)]


def _under_owners(rows: Sequence[Row]) -> Iterator[_Line]:
    """Name each class or module once, above its members."""
    for owner, members in groupby(rows, lambda row: "" if row.is_file else row.name.rpartition(".")[0]):
        if owner:
            yield _Line(owner)
        for row in members:
            yield _Line(f" {row.name.removeprefix(owner)}" if owner else row.name, row.entries)


def _laid_out(lines: Sequence[_Line], screen: Screen, *, to_the_right: bool = False) -> Iterator[str]:
    """Yield aligned lines. What is too wide loses the gaps, then the starts of its names, and then goes on below."""
    most = screen.columns or _width(lines)
    gap = 2 if _width(lines) <= most else 1
    widths = _column_widths(lines, gap)
    for number, block in enumerate(_blocks(widths, most - min(_NARROWEST_NAMES, _width_of_names(lines)))):
        if number:
            yield ""
        name_width = min(_width_of_names(lines), max(_NARROWEST_NAMES, most - sum(widths[block])))
        for line in lines:
            if not line.entries:
                yield shortened_name(line.name, most)
                continue
            text = padded(shortened_name(one_line(line.name), name_width), name_width)
            for entry, width in zip(line.entries[block], widths[block], strict=True):
                shown = one_line(entry.text)
                spare = " " * (width - gap - width_of(shown))
                shown = click.style(shown, fg=entry.colour) if entry.colour else shown
                text += " " * gap + (spare + shown if to_the_right else shown + spare)
            yield click.style(text.rstrip(), bold=True) if line.is_heading else text.rstrip()


def _blocks(widths: Sequence[int], room: int) -> Iterator[slice]:
    """Divide the columns into runs that fit side by side."""
    start = 0
    for end in range(1, len(widths)):
        if sum(widths[start : end + 1]) > room:
            yield slice(start, end)
            start = end
    yield slice(start, len(widths))


def _width(lines: Sequence[_Line]) -> int:
    return _width_of_names(lines) + sum(_column_widths(lines, gap=2))


def _width_of_names(lines: Sequence[_Line]) -> int:
    return max(width_of(one_line(line.name)) for line in lines if line.entries)


def _column_widths(lines: Sequence[_Line], gap: int) -> list[int]:
    columns = zip(*(line.entries for line in lines if line.entries), strict=True)
    return [gap + max(width_of(one_line(entry.text)) for entry in column) for column in columns]
