"""The version × API table, or the counts that stand for a large one, in the width of a terminal."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import click

from npumatrix.base.layout import Screen, padded, shortened_name, width_of
from npumatrix.base.text import one_line
from npumatrix.messages import parts
from npumatrix.report import wording
from npumatrix.report.contents import Contents, Grid
from npumatrix.verdict.cells.cell import Cell

_COLOURS = {"pass": "green", "fail": "red", "error": "magenta", "unproven": "yellow", "untested": "yellow"}
_NARROWEST_NAMES = 16


class _Entry(NamedTuple):
    text: str
    colour: str | None = None


class _Line(NamedTuple):
    name: str
    entries: tuple[_Entry, ...] = ()
    is_heading: bool = False


def render(contents: Contents, screen: Screen, *, folded: bool = False) -> list[str]:
    """Lay out the table. `folded` gives all the rows that read alike one line."""
    if folded:
        return list(_apis(contents, screen, folded))
    lines = list(_counts(contents.counts, screen)) if contents.counts else []
    # Where there are too many rows, the causes name those that fail.
    if contents.rows and contents.shows_every_test:
        lines += [""] * bool(lines) + list(_apis(contents, screen, folded))
    elif not lines:
        lines = [screen.shortened(parts.titled(", ".join(contents.headings), _count_of_rows(contents)))]
    return lines


def _count_of_rows(contents: Contents) -> str:
    words = Counter(wording.plain_word(cell) for row in contents.all_rows.values() for cell in row.values())
    return parts.titled(parts.ROWS.of(len(contents.all_rows)), wording.tally(words))


def _counts(counts: Grid, screen: Screen) -> Iterator[str]:
    rows = [counts.headers, *counts.rows]
    lines = [_Line(name, tuple(map(_Entry, rest)), not place) for place, (name, *rest) in enumerate(rows)]
    return _laid_out(lines, screen, to_the_right=True)


def _apis(contents: Contents, screen: Screen, folded: bool) -> Iterator[str]:
    rows = [
        _Line(one_line(api), tuple(_entry(contents, cell) for cell in row.values()))
        for api, row in (contents.all_rows if folded else contents.rows).items()
    ]
    header = [_Line("API", tuple(map(_Entry, contents.headings)), is_heading=True)]
    if _width([*header, *rows]) > screen.width:
        envs = contents.table.envs
        devices = tuple(_Entry(f"({wording.device_of(contents.run, env)})") for env in envs)
        header = [_Line("", tuple(map(_Entry, envs)), is_heading=True), _Line("API", devices, is_heading=True)]
    if folded:
        rows = list(_folded(rows, screen.width - sum(_column_widths([*header, *rows], gap=2))))
    elif screen.columns and _width([*header, *rows]) > screen.columns:
        rows = list(_under_owners(rows, contents))
    return _laid_out([*header, *rows], screen)


def _entry(contents: Contents, cell: Cell) -> _Entry:
    colour = _COLOURS.get(cell.status)
    if cell.flaky and cell.word.tests_passed:
        colour = "yellow"
    return _Entry(contents.word(cell), None if contents.is_known(cell) else colour)


def _folded(rows: Sequence[_Line], width: int) -> Iterator[_Line]:
    alike: dict[tuple[_Entry, ...], list[str]] = defaultdict(list)
    for row in rows:
        alike[row.entries].append(row.name)
    for entries, names in alike.items():
        yield _Line(wording.names_within(names, width), entries)


def _under_owners(rows: Sequence[_Line], contents: Contents) -> Iterator[_Line]:
    """Name each class or module once, above its members."""
    files = {one_line(name) for name, row in contents.rows.items() if any(cell.is_file for cell in row.values())}
    for owner, members in groupby(rows, lambda row: "" if row.name in files else row.name.rpartition(".")[0]):
        if owner:
            yield _Line(owner)
        for row in members:
            yield row._replace(name=f" {row.name.removeprefix(owner)}") if owner else row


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
