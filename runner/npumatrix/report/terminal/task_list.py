"""A run's failures as a list of tasks, in as many lines as there is room for."""

import re
from collections.abc import Iterator, Sequence

import click

from npumatrix.base.layout import Screen, shortened, width_of
from npumatrix.base.text import one_line, printable
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import notes, tasks, wording
from npumatrix.report.contents import Contents
from npumatrix.report.terminal import commands
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells.cell import message_of

_INDENT = "  "
_MOST_IN_DEPTH = 2
_MOST_TESTS_NAMED = 5
_MOST_LINES_QUOTED = 8
_MOST_LINES_PRINTED = 20
_WIDEST_QUOTE = 200


def render(contents: Contents, screen: Screen, room: int | None) -> list[str]:
    """List the most pressing causes that fit into `room` lines, but at least one. None lists them all."""
    causes = contents.open_causes
    if room is None:
        return list(_list(contents, screen, causes))
    lines = list(_list(contents, screen, causes[:1]))
    for count in range(2, len(causes) + 1):
        longer = list(_list(contents, screen, causes[:count]))
        if len(longer) > room:
            break
        lines = longer
    return lines


def _list(contents: Contents, screen: Screen, causes: Sequence[Cause]) -> Iterator[str]:
    for heading, members in contents.under_headings(causes):
        if heading:
            yield click.style(screen.shortened(heading), bold=True)
        for cause in members:
            yield from _task(contents, screen, cause)
    if rest := notes.on_other_causes(contents.open_causes[len(causes) :]):
        yield screen.shortened(rest)
    if any(cause.origin == "limit" for cause in causes) and not contents.is_of_one_file:
        yield screen.shortened(tr("`npumatrix report --format disabled` writes the limits as a disabled list."))


def _task(contents: Contents, screen: Screen, cause: Cause) -> Iterator[str]:
    example = cause.tests[0]
    # When a file could not run at all, the message has the remedy.
    is_one_of_many = contents.is_large and len(contents.open_causes) > _MOST_IN_DEPTH
    is_brief = is_one_of_many and example.phase not in ("environment", "source")
    title = f"[{cause.id}] {cause.summary}"
    for line in [_shortened_title(title, screen)] if is_brief else screen.wrapped(title):
        yield click.style(line, fg="red" if example.failed else "magenta")

    extent = _INDENT + notes.extent(cause)
    names = cause.apis or list(dict.fromkeys(test.file for test in cause.tests))
    yield screen.shortened(parts.titled(extent, wording.names_within(names, screen.width - width_of(extent) - 2)))
    culprit = "" if tasks.culprit(cause) in cause.summary else tasks.culprit(cause)
    if found := parts.with_semicolons(filter(None, [culprit, tasks.onset(cause)])):
        yield screen.shortened(_INDENT + found)
    if not is_brief:
        yield from _details(screen, cause)
    if command := tasks.command(contents.run, cause):
        yield from commands.lines(f"{_INDENT}$ ", command, screen)


def _shortened_title(title: str, screen: Screen) -> str:
    """Keep the operator in brackets that may end a summary, as it is all that tells some causes apart."""
    start, operator = re.split(r"(?= \[[\w.]{1,30}\]$)|$", one_line(title), maxsplit=1)
    return shortened(start, screen.width - width_of(operator)) + operator


def _details(screen: Screen, cause: Cause) -> Iterator[str]:
    """Yield the rest of the example's message, and the other tests."""
    example = cause.tests[0]
    quoted = [line for line in printable(message_of(example)).splitlines() if line.strip() not in ("", cause.summary)]
    for line in quoted[:_MOST_LINES_QUOTED]:
        yield from screen.wrapped(f"{_INDENT}| {line[:_WIDEST_QUOTE]}", f"{_INDENT}| ")
    if printed := printable(example.output).strip("\n").splitlines():
        yield _INDENT + tr("it printed:")
        if len(printed) > _MOST_LINES_PRINTED:
            yield f"{_INDENT}| [...]"
        for line in printed[-_MOST_LINES_PRINTED:]:
            yield from screen.wrapped(f"{_INDENT}| {line[:_WIDEST_QUOTE]}", f"{_INDENT}| ")
    others = list(dict.fromkeys(one_line(test.id) for test in cause.tests if test.id != example.id))
    if others:
        yield screen.shortened(_INDENT + parts.titled(tr("also"), wording.some_of(others, _MOST_TESTS_NAMED)))
