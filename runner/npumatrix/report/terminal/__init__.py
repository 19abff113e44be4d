"""A run in a terminal: the table, what needs attention, the verdict, and the next command."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from npumatrix.base.layout import Screen
from npumatrix.base.text import one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report.terminal import commands, tables, task_list
from npumatrix.report.terminal.outline import OneFile, Outline, Remark

if TYPE_CHECKING:
    from npumatrix.verdict.cells.table import Table

_LINES_FOR_ONE_FILE, _LINES_FOR_LARGE_TABLE = 12, 60
# Below a small table, where each cause is shown in depth.
_LINES_FOR_FAILURES = 80


def render(table: "Table", *, everything: bool = False, screen: Screen | None = None, is_kept: bool = True) -> str:
    """Render a run. One that `is_kept` ends with the next command and the place of its reports."""
    from npumatrix.report.terminal.outlining import outline_of  # slow to import, and a stored outline needs none of it

    return lay_out(outline_of(table, everything=everything), screen or Screen(), table.run.folder if is_kept else None)


def lay_out(outline: Outline, screen: Screen, folder: Path | None) -> str:
    rows = tables.render(outline, screen)
    remarks = list(_remarks(outline.remarks, screen))
    pointers = list(_pointers(outline, screen, folder)) if folder else []
    ending = [*_verdict(outline, screen), *pointers]

    room = _LINES_FOR_FAILURES
    if not outline.shows_every_test:
        room = _LINES_FOR_LARGE_TABLE - len(_joined(rows, remarks, ending)) - 1
    failures = task_list.render(outline, screen, None if outline.everything else room)

    lines = _joined(rows, remarks, failures, ending)
    if outline.one_file and len(lines) > _LINES_FOR_ONE_FILE and not outline.everything:
        lines = _for_one_file(outline, outline.one_file, screen, failures, pointers)
    return "\n".join(lines)


def _for_one_file(
    outline: Outline, short: OneFile, screen: Screen, failures: list[str], ending: list[str]
) -> list[str]:
    """Give up the blank lines, then the rows that read alike, and then the rarer notes, until the report fits."""
    for folded, terse in ((False, False), (True, False), (True, True)):
        rows = tables.render_folded(outline, short.rows, screen) if folded else tables.render(outline, screen)
        remarks = _remarks(short.remarks if terse else outline.remarks, screen)
        lines = [*rows, *remarks, *failures, *_verdict(outline, screen, terse=terse), *ending]
        if len(lines) <= _LINES_FOR_ONE_FILE:
            break
    return lines


def _joined(*paragraphs: list[str]) -> list[str]:
    return [line for paragraph in filter(None, paragraphs) for line in ("", *paragraph)][1:]


def _remarks(remarks: Iterable[Remark], screen: Screen) -> Iterator[str]:
    for remark in remarks:
        yield from [screen.shortened(remark.text)] if remark.is_one_line else screen.wrapped(remark.text)


def _verdict(outline: Outline, screen: Screen, *, terse: bool = False) -> Iterator[str]:
    for problem in outline.problems:
        yield from _styled(screen.wrapped(parts.titled(tr("incomplete"), problem)), "magenta")
    verdict = outline.verdict.text
    if terse:
        verdict = tr("{sentence}. ", sentence=outline.tally) + verdict
    else:
        yield from screen.wrapped(outline.tally)
    yield from _styled(screen.wrapped(verdict), outline.verdict.colour, bold=True)


def _pointers(outline: Outline, screen: Screen, folder: Path) -> Iterator[str]:
    step = outline.next_step
    if command := commands.about(folder, step.command) if step.takes_run else step.command:
        yield from commands.lines(parts.titled(tr("Next"), ""), command, screen)
    # A path stays whole, so that it can be copied.
    yield parts.titled(tr("Reports"), one_line(commands.shortest(folder) if screen.columns else str(folder)))


def _styled(lines: list[str], colour: str | None, *, bold: bool = False) -> list[str]:
    return [click.style(line, fg=colour, bold=bold or None) for line in lines]
