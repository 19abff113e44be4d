"""The table in a terminal, and what a reader needs to act on it."""

from collections.abc import Iterable, Iterator, Sequence

import click
from tabulate import tabulate

from npumatrix.errors import Exit
from npumatrix.report import wording
from npumatrix.store.run import Run
from npumatrix.text import counted, headline, one_line, printable
from npumatrix.verdict import causes
from npumatrix.verdict.history import History
from npumatrix.verdict.table import Cell, Table

_COLOURS = {"pass": "green", "fail": "red", "error": "magenta", "skip": "yellow", "untested": "yellow"}
_MOST_CAUSES, _MOST_TESTS, _MESSAGE_LINES = 20, 10, 8


def grid(rows: Iterable[Sequence[str]], headers: Sequence[str]) -> str:
    """For text that is not yet known to be safe. 2.10 stays 2.10."""
    cleaned = [[one_line(text) for text in row] for row in rows]
    return tabulate(cleaned, [one_line(header) for header in headers], disable_numparse=True)


def render(table: Table, history: History) -> str:
    run, rows = table.run, wording.shown_rows(table)
    headers = ["API", *(one_line(wording.heading(run, env)) for env in table.envs)]
    body = [[one_line(api), *map(_coloured, row.values())] for api, row in rows.items()]
    drawn = tabulate(body, headers, disable_numparse=True)
    lines = [click.style(one_line(wording.banner(run)), bold=True), "", drawn, ""]
    lines += map(printable, [*wording.legend(drawn), *_notes(table, history), *_failures(run), ""])
    lines += [one_line(f"{env}: {wording.tally(counts)}") for env, counts in run.counts.items()]
    lines += [click.style(printable(f"incomplete: {wording.sentence(p)}"), fg="magenta") for p in run.problems]
    closing = one_line(f"{wording.verdict(run)}. {wording.banner(run)}.")
    return "\n".join([*lines, click.style(closing, fg="green" if run.status == Exit.GOOD else "red", bold=True)])


def _coloured(cell: Cell) -> str:
    doubtful = cell.status == "pass" and (cell.flaky or not cell.proven)
    return click.style(wording.label(cell), fg="cyan" if doubtful else _COLOURS.get(cell.status))


def _notes(table: Table, history: History) -> Iterator[str]:
    reasons = list(wording.reasons(table).items())
    yield from (f"{wording.naming(cells)}: {reason}" for reason, cells in reasons[:_MOST_CAUSES])
    old = [(cell, since) for cell in table.cells if (since := history.failing_since(cell))]
    yield from (f"{cell.api} on {cell.env}: failing since {since}" for cell, since in old[:_MOST_CAUSES])
    if max(len(reasons), len(old)) > _MOST_CAUSES:
        yield "... report.html has the rest"
    yield from (f"warning: {wording.sentence(notice)}" for notice in table.warnings)
    if any(counts["flaky"] for counts in table.run.counts.values()):
        flaky = [test for test in table.run.tests if test.flaky]
        yield from (f"flaky: {test.env} {test.id}: {headline(test.message)}" for test in flaky[:_MOST_CAUSES])


def _failures(run: Run) -> Iterator[str]:
    groups = causes.group(run.troubled)
    for number, cause in enumerate(groups[:_MOST_CAUSES], 1):
        first = cause.tests[0]
        yield f"\n{number}. {first.outcome}, {counted(len(cause.tests), 'result')}: {cause.summary}"
        details = [line for line in first.message.strip().splitlines()[1:] if line.strip()]
        yield from (f"   | {line[:200]}" for line in details[:_MESSAGE_LINES])
        for test in cause.tests[:_MOST_TESTS]:
            yield f"   {test.env} {one_line(test.id)}"
            if test.outcome != "not-run" and (command := wording.reproduce(run, test)):
                yield f"     $ {one_line(command)}"
        if len(cause.tests) > _MOST_TESTS:
            yield f"   ... and {len(cause.tests) - _MOST_TESTS} more"
        if first.process.log:
            yield f"   log: {run.folder / first.process.log}"
    if len(groups) > _MOST_CAUSES:
        yield f"\n... and {counted(len(groups) - _MOST_CAUSES, 'more cause')}, in report.html"
