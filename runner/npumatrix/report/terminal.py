"""The table in a terminal, and what a reader needs to act on it."""

from collections.abc import Iterable, Iterator, Sequence

import click
from tabulate import tabulate

from npumatrix.base.errors import Exit
from npumatrix.base.text import headline, one_line, printable
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import wording
from npumatrix.report.contents import Contents, at_most
from npumatrix.store.events import Result
from npumatrix.verdict import status
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.history import History

_COLOURS = {"fail": "red", "error": "magenta", "unsupported": "cyan", "skip": "yellow", "untested": "yellow"}
_WIDEST_LINE = 200


def grid(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    """Lay out text that is not yet known to be safe. Numbers are left alone, so that 2.10 stays 2.10."""
    cleaned = [list(map(one_line, row)) for row in rows]
    return tabulate(cleaned, list(map(one_line, headers)), disable_numparse=True)


def render(table: Table, history: History, *, everything: bool = False) -> str:
    contents = Contents(table, everything=everything)
    paragraphs = [click.style(one_line(wording.banner(table.run)), bold=True)]
    for counts in (contents.totals_by_env, contents.totals_by_module):
        if counts:
            paragraphs.append(grid(counts.rows, counts.headers))
    paragraphs.append(_rows(contents))
    paragraphs.append("\n".join(map(printable, _notes(contents, history))))
    paragraphs += map(printable, _failures(contents))
    paragraphs.append("\n".join(_summary(contents)))
    return "\n\n".join(filter(None, paragraphs))


def _rows(contents: Contents) -> str:
    body = []
    for api, row in contents.rows.items():
        body.append([one_line(api), *(_coloured(contents.label(cell), cell) for cell in row.values())])
    if not body and contents.rows_left_out:
        return ""
    return tabulate(body, ["API", *map(one_line, contents.headings)], disable_numparse=True)


def _coloured(label: str, cell: Cell) -> str:
    if cell.word.is_green and not cell.flaky:
        return click.style(label, fg="green")
    return click.style(label, fg="cyan" if cell.word.tests_passed else _COLOURS.get(cell.status))


def _notes(contents: Contents, history: History) -> Iterator[str]:
    most = contents.limits.notes
    if contents.rows_left_out:
        yield contents.rows_left_out
    yield from contents.legend
    yield from at_most(contents.notes, most)

    streaks = []
    for row in contents.rows.values():
        for cell in row.values():
            if not contents.is_known(cell) and (since := history.failing_since(cell)):
                streaks.append(parts.titled(wording.on_env(cell.api, cell.env), tr("failing since {run}", run=since)))
    yield from at_most(streaks, most)

    yield from at_most([parts.titled(tr("warning"), warning) for warning in contents.warnings], most)
    yield from at_most(contents.waiver_notices, most)

    retried = []
    for test in contents.run.tests:
        if test.flaky:
            retried.append(parts.titled(tr("flaky"), f"{test.env} {test.id}: {headline(message_of(test))}"))
    yield from at_most(retried, most)


def _failures(contents: Contents) -> Iterator[str]:
    """Yield a paragraph for each suspect operator, for each other new cause, and for all the known ones."""
    limits = contents.limits
    for suspect in contents.suspects[: limits.causes]:
        title = tr("Suspect {operator}", operator=wording.suspicion(suspect))
        yield "\n".join([title, *_examples(contents, suspect.tests, first_line=0)])
    if len(contents.suspects) > limits.causes:
        yield tr("... and {more}, in report.html", more=parts.MORE_SUSPECTS.of(len(contents.suspects) - limits.causes))
    for number, cause in enumerate(contents.new_causes[: limits.causes], 1):
        title = f"{number}. {_cause(tr(cause.tests[0].outcome), cause)}"
        yield "\n".join([title, *_examples(contents, cause.tests, first_line=1)])
    if len(contents.new_causes) > limits.causes:
        yield tr("... and {more}, in report.html", more=parts.MORE_CAUSES.of(len(contents.new_causes) - limits.causes))
    known = [_cause(tr("known"), cause) for cause in contents.known_causes]
    yield "\n".join(at_most(known, limits.causes))


def _cause(kind: str, cause: Cause) -> str:
    return parts.titled(parts.with_commas([kind, parts.RESULTS.of(len(cause.tests))]), cause.summary)


def _examples(contents: Contents, tests: Sequence[Result], first_line: int) -> Iterator[str]:
    """Yield the first test's message from one of its lines on, and some of the tests with their commands."""
    run, limits, first = contents.run, contents.limits, tests[0]
    details = list(filter(str.strip, message_of(first).strip().splitlines()[first_line:]))
    for line in details[: limits.lines_per_message]:
        yield f"   | {line[:_WIDEST_LINE]}"
    for test in tests[: limits.tests_per_cause]:
        yield f"   {test.env} {one_line(test.id)}"
        if test.outcome != "not-run" and (command := wording.reproduce(run, test)):
            yield f"     $ {one_line(command)}"
    if len(tests) > limits.tests_per_cause:
        yield "   " + tr("... and {count} more", count=len(tests) - limits.tests_per_cause)
    if first.process.log:
        yield "   " + parts.titled(tr("log"), run.folder / first.process.log)


def _summary(contents: Contents) -> Iterator[str]:
    run = contents.run
    yield from map(one_line, contents.wheels)
    for env, counts in run.counts.items():
        yield one_line(parts.titled(env, wording.tally(counts)))
    if doubts := wording.doubts(contents.table):
        yield click.style(one_line(parts.sentences(doubts)), fg="cyan")
    for problem in at_most(contents.problems, contents.limits.notes):
        yield click.style(printable(parts.titled(tr("incomplete"), problem)), fg="magenta")
    colour = "green" if status.exit_status(run) == Exit.GOOD else "red"
    yield click.style(one_line(parts.sentences(wording.verdict(run), wording.banner(run))), fg=colour, bold=True)
