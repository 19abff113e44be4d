"""A run in a terminal: the table, what needs attention, the verdict, and the next command."""

from collections.abc import Iterable, Iterator, Sequence

import click
from tabulate import tabulate

from npumatrix.base.errors import Exit
from npumatrix.base.layout import Screen
from npumatrix.base.text import one_line
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import notes, wording
from npumatrix.report.contents import Contents, at_most
from npumatrix.report.terminal import commands, tables, task_list
from npumatrix.verdict import status
from npumatrix.verdict.cells.table import Table

_LINES_FOR_ONE_FILE, _LINES_FOR_LARGE_TABLE = 12, 60
# Below a small table, where each cause is shown in depth.
_LINES_FOR_FAILURES = 80


def grid(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    """Lay out text that is not yet known to be safe. Numbers are left alone, so that 2.10 stays 2.10."""
    cleaned = [list(map(one_line, row)) for row in rows]
    return tabulate(cleaned, list(map(one_line, headers)), disable_numparse=True)


def render(table: Table, *, everything: bool = False, screen: Screen | None = None, is_kept: bool = True) -> str:
    """Render a run. One that `is_kept` ends with the next command and the place of its reports."""
    contents, screen = Contents(table, everything=everything), screen or Screen()
    rows = tables.render(contents, screen)
    remarks = list(_remarks(contents, screen, contents.limits.notes))
    pointers = list(_pointers(contents, screen)) if is_kept else []
    ending = [*_verdict(contents, screen), *pointers]

    room = _LINES_FOR_FAILURES
    if not contents.shows_every_test:
        room = _LINES_FOR_LARGE_TABLE - len(_joined(rows, remarks, ending)) - 1
    failures = task_list.render(contents, screen, None if everything else room)

    lines = _joined(rows, remarks, failures, ending)
    if contents.is_of_one_file and len(lines) > _LINES_FOR_ONE_FILE and not everything:
        lines = _for_one_file(contents, screen, failures, pointers)
    return "\n".join(lines)


def _for_one_file(contents: Contents, screen: Screen, failures: list[str], pointers: list[str]) -> list[str]:
    """Give up the blank lines, then the rows that read alike, and then the rarer notes, until the report fits."""
    for folded, terse in ((False, False), (True, False), (True, True)):
        rows = tables.render(contents, screen, folded=folded)
        remarks = _remarks(contents, screen, 1 if terse else contents.limits.notes)
        lines = [*rows, *remarks, *failures, *_verdict(contents, screen, terse=terse), *pointers]
        if len(lines) <= _LINES_FOR_ONE_FILE:
            break
    return lines


def _joined(*paragraphs: list[str]) -> list[str]:
    return [line for paragraph in filter(None, paragraphs) for line in ("", *paragraph)][1:]


def _remarks(contents: Contents, screen: Screen, most: int) -> Iterator[str]:
    """Yield a line for each note, and each warning in full."""
    # At its shortest, the report leaves it to the tally to count the other skips.
    skips = notes.on_skips(contents.run, most)[: 1 if most == 1 else None]
    for note in (*notes.on_cells(contents), *skips, *notes.on_retries(contents.run, most)):
        yield screen.shortened(note)
    warnings = [parts.titled(tr("warning"), warning) for warning in notes.warnings(contents.table)]
    for kind in (warnings, contents.waiver_notices):
        for sentence in at_most(kind, contents.limits.notes):
            yield from [screen.shortened(sentence)] if contents.is_large else screen.wrapped(sentence)
    for sentence in notes.on_wheels(contents.run):
        yield from screen.wrapped(sentence)


def _verdict(contents: Contents, screen: Screen, *, terse: bool = False) -> Iterator[str]:
    run = contents.run
    for problem in at_most(notes.merged(status.problems(run)), contents.limits.problems):
        yield from _styled(screen.wrapped(parts.titled(tr("incomplete"), problem)), "magenta")
    tally, verdict = notes.tally(run), parts.sentences(wording.verdict(run), wording.banner(run))
    if terse:
        verdict = tr("{sentence}. ", sentence=tally) + verdict
    else:
        yield from screen.wrapped(tally)
    yield from _styled(screen.wrapped(verdict), _colour_of_verdict(contents.table), bold=True)


def _pointers(contents: Contents, screen: Screen) -> Iterator[str]:
    run = contents.run
    if command := commands.what_next(contents):
        yield from commands.lines(parts.titled(tr("Next"), ""), command, screen)
    # A path stays whole, so that it can be copied.
    yield parts.titled(tr("Reports"), one_line(commands.shortest(run.folder) if screen.columns else str(run.folder)))


def _colour_of_verdict(table: Table) -> str:
    """Green is for a run on real chips that leaves nothing unproven."""
    if status.exit_status(table.run) != Exit.GOOD:
        return "red"
    is_proven = all(cell.status in ("pass", "unsupported", "n/a") for cell in table.cells)
    is_on_chips = set(table.devices.values()) == {"npu"} and any(test.process.chips for test in table.run.tests)
    return "green" if is_proven and is_on_chips else "yellow"


def _styled(lines: list[str], colour: str, *, bold: bool = False) -> list[str]:
    return [click.style(line, fg=colour, bold=bold or None) for line in lines]
