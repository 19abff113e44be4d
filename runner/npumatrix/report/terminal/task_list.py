"""A run's failures as a list of tasks, in as many lines as there is room for."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter

import click

from npumatrix.base.layout import Screen, names_within, shortened, width_of
from npumatrix.base.text import one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report.terminal import commands
from npumatrix.report.terminal.outline import Outline, Task

_INDENT = "  "
_QUOTED = f"{_INDENT}| "


def render(outline: Outline, screen: Screen, room: int | None) -> list[str]:
    """List the most pressing causes that fit into `room` lines, but at least one. None lists them all."""
    if room is None:
        return list(_list(outline, screen, outline.tasks))
    lines = list(_list(outline, screen, outline.tasks[:1]))
    for count in range(2, len(outline.tasks) + 1):
        longer = list(_list(outline, screen, outline.tasks[:count]))
        if len(longer) > room:
            break
        lines = longer
    return lines


def _list(outline: Outline, screen: Screen, tasks: Sequence[Task]) -> Iterator[str]:
    for heading, members in groupby(sorted(tasks, key=attrgetter("place_of_heading")), attrgetter("heading")):
        if heading:
            yield click.style(screen.shortened(heading), bold=True)
        for task in members:
            yield from _task(screen, task)
    if tasks and tasks[-1].others:
        yield screen.shortened(tasks[-1].others)
    if any(task.is_limit for task in tasks) and not outline.one_file:
        yield screen.shortened(tr("`npumatrix report --format disabled` writes the limits as a disabled list."))


def _task(screen: Screen, task: Task) -> Iterator[str]:
    for line in [_shortened_title(task.title, screen)] if task.is_brief else screen.wrapped(task.title):
        yield click.style(line, fg=task.colour)
    extent = _INDENT + task.extent
    yield screen.shortened(parts.titled(extent, names_within(task.names, screen.width - width_of(extent) - 2)))
    if task.found:
        yield screen.shortened(_INDENT + task.found)
    yield from _quoted(screen, task.quoted)
    if task.printed:
        yield _INDENT + tr("it printed:")
        yield from _quoted(screen, task.printed)
    if task.also:
        yield screen.shortened(_INDENT + task.also)
    if task.command:
        yield from commands.lines(f"{_INDENT}$ ", task.command, screen)


def _quoted(screen: Screen, lines: Sequence[str]) -> Iterator[str]:
    for line in lines:
        yield from screen.wrapped(_QUOTED + line, _QUOTED)


def _shortened_title(title: str, screen: Screen) -> str:
    """Keep the operator in brackets that may end a summary, as it is all that tells some causes apart."""
    start, operator = re.split(r"(?= \[[\w.]{1,30}\]$)|$", one_line(title), maxsplit=1)
    return shortened(start, screen.width - width_of(operator)) + operator
