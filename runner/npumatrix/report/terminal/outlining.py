"""Chooses and words what the terminal says about a table."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping

from npumatrix.base.errors import Exit
from npumatrix.base.text import one_line, printable
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import notes, tasks, wording
from npumatrix.report.contents import Contents, at_most
from npumatrix.report.terminal.outline import Entry, NextStep, OneFile, Outline, Remark, Row, Task
from npumatrix.store import findings
from npumatrix.store.run import Run
from npumatrix.verdict import status
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells.cell import message_of
from npumatrix.verdict.cells.table import Cell, Table

_COLOURS = {"pass": "green", "fail": "red", "error": "magenta", "unproven": "yellow", "untested": "yellow"}
# More than any screen has room for.
_MOST_TASKS = 45
_CHIP_SECONDS_WORTH_A_LINE = 60
_MOST_IN_DEPTH = 2
_MOST_TESTS_NAMED = 5
_MOST_LINES_QUOTED = 8
_MOST_LINES_PRINTED = 20
_WIDEST_QUOTE = 200


def outline_of(table: Table, *, everything: bool = False) -> Outline:
    run, contents = table.run, Contents(table, everything=everything)
    # Where there are too many rows, the causes name those that fail.
    rows = _rows(contents, contents.rows) if contents.shows_every_test else []
    one_file = (
        OneFile(_rows(contents, contents.all_rows), list(_remarks(contents, 1))) if contents.is_of_one_file else None
    )
    return Outline(
        everything=everything,
        shows_every_test=contents.shows_every_test,
        counts=list(map(list, [contents.counts.headers, *contents.counts.rows])) if contents.counts else [],
        headings=contents.headings,
        envs=table.envs,
        devices=[wording.device_of(run, env) for env in table.envs],
        rows=rows,
        count_of_rows="" if rows or contents.counts else _count_of_rows(contents),
        remarks=list(_remarks(contents, contents.limits.notes)),
        tasks=_tasks(contents, everything),
        problems=at_most(notes.merged(status.problems(run)), contents.limits.problems),
        tally=notes.tally(run),
        verdict=Entry(parts.sentences(wording.verdict(run), wording.banner(run)), _colour_of_verdict(table)),
        next_step=_next_step(contents),
        one_file=one_file,
        exit_status=int(status.exit_status(run)),
    )


def _rows(contents: Contents, rows: Mapping[str, Mapping[str, Cell]]) -> list[Row]:
    shown = []
    for api, row in rows.items():
        entries = tuple(_entry(contents, cell) for cell in row.values())
        shown.append(Row(one_line(api), entries, any(cell.is_file for cell in row.values())))
    return shown


def _entry(contents: Contents, cell: Cell) -> Entry:
    colour = _COLOURS.get(cell.status)
    if cell.flaky and cell.word.tests_passed:
        colour = "yellow"
    return Entry(contents.word(cell), None if contents.is_known(cell) else colour)


def _count_of_rows(contents: Contents) -> str:
    words = Counter(wording.plain_word(cell) for row in contents.all_rows.values() for cell in row.values())
    counted = parts.titled(parts.ROWS.of(len(contents.all_rows)), wording.tally(words))
    return parts.titled(", ".join(contents.headings), counted)


def _remarks(contents: Contents, most: int) -> Iterator[Remark]:
    """Yield a line for each note, and each warning in full."""
    # At its shortest, the report leaves it to the tally to count the other skips.
    skips = notes.on_skips(contents.run, most)[: 1 if most == 1 else None]
    yield from map(Remark, (*notes.on_cells(contents), *skips, *notes.on_retries(contents.run, most)))
    warnings = [parts.titled(tr("warning"), warning) for warning in notes.warnings(contents.table)]
    for kind in (warnings, contents.waiver_notices):
        for sentence in at_most(kind, contents.limits.notes):
            yield Remark(sentence, is_one_line=contents.is_large)
    for sentence in notes.on_wheels(contents.run):
        yield Remark(sentence, is_one_line=False)
    if contents.run.chip_time.held >= _CHIP_SECONDS_WORTH_A_LINE and not contents.is_of_one_file:
        yield Remark(notes.on_chip_time(contents.run))


def _tasks(contents: Contents, everything: bool) -> list[Task]:
    """Return the most pressing causes first."""
    causes = contents.open_causes
    shown = causes if everything else causes[:_MOST_TASKS]
    by_cause: dict[int, Task] = {}
    for place, (heading, members) in enumerate(contents.under_headings(shown)):
        by_cause |= {id(cause): _task(contents, cause, heading, place) for cause in members}
    listed = [by_cause[id(cause)] for cause in shown]
    for count, task in enumerate([] if everything else listed, 1):
        task.others = notes.on_other_causes(causes[count:])
    return listed


def _task(contents: Contents, cause: Cause, heading: str, place_of_heading: int) -> Task:
    example = cause.tests[0]
    is_one_of_many = contents.is_large and len(contents.open_causes) > _MOST_IN_DEPTH
    culprit = "" if tasks.culprit(cause) in cause.summary else tasks.culprit(cause)
    task = Task(
        heading=heading,
        place_of_heading=place_of_heading,
        title=f"[{cause.id}] {cause.summary}",
        colour="red" if example.failed else "magenta",
        # When a file could not run at all, the message has the remedy.
        is_brief=is_one_of_many and example.phase not in ("environment", "source"),
        is_limit=cause.origin == "limit",
        extent=notes.extent(cause),
        names=list(cause.apis or dict.fromkeys(test.file for test in cause.tests)),
        found=parts.with_semicolons(filter(None, [culprit, tasks.onset(cause)])),
        command=tasks.command(contents.run, cause),
    )
    if not task.is_brief:
        _add_details(task, cause)
    return task


def _add_details(task: Task, cause: Cause) -> None:
    example = cause.tests[0]
    quoted = [line for line in printable(message_of(example)).splitlines() if line.strip() not in ("", cause.summary)]
    task.quoted = [line[:_WIDEST_QUOTE] for line in quoted[:_MOST_LINES_QUOTED]]
    printed = printable(example.output).strip("\n").splitlines()
    task.printed = ["[...]"] if len(printed) > _MOST_LINES_PRINTED else []
    task.printed += [line[:_WIDEST_QUOTE] for line in printed[-_MOST_LINES_PRINTED:]]
    if others := list(dict.fromkeys(one_line(test.id) for test in cause.tests if test.id != example.id)):
        task.also = parts.titled(tr("also"), wording.some_of(others, _MOST_TESTS_NAMED))


def _colour_of_verdict(table: Table) -> str:
    """Green is for a run on real chips that leaves nothing unproven."""
    if status.exit_status(table.run) != Exit.GOOD:
        return "red"
    is_proven = all(cell.status in ("pass", "unsupported", "n/a") for cell in table.cells)
    is_on_chips = set(table.devices.values()) == {"npu"} and any(test.process.chips for test in table.run.tests)
    return "green" if is_proven and is_on_chips else "yellow"


def _next_step(contents: Contents) -> NextStep:
    """Return the command that takes the reader further. It is empty if there is none, or if a cause already has it."""
    run, causes = contents.run, contents.open_causes
    if run.header.origin == "run" and (run.left_out or not run.finished):
        return _about_run("run", "--resume")
    if causes:
        if contents.is_of_one_file or not causes[0].tests[0].failed:
            return NextStep()
        is_triaged = any(finding.tried for finding in findings.read(run.folder))
        is_unsorted = any(cause.origin == "unknown" for cause in causes) and not is_triaged
        if is_unsorted and run.header.origin != "import":
            return _about_run("triage")
        _, first_listed = next(contents.under_headings(causes))
        return _about_run("explain", first_listed[0].id)
    doubtful = [cell for cell in contents.table.cells if cell.status == "unproven" and not cell.is_file]
    if doubtful:
        return _about_run("explain", max(doubtful, key=lambda cell: cell.word.urgency).api)
    return NextStep(f"{run.header.command} --device sim" if _could_be_simulated(run) else "")


def _about_run(*words: str) -> NextStep:
    return NextStep(shlex.join(["npumatrix", *words]), takes_run=True)


def _could_be_simulated(run: Run) -> bool:
    header = run.header
    is_on_cpu_for_want_of_a_chip = not header.selection.device and not header.selection.rerun_of
    has_only_cpu = all(column.device == "cpu" and column.torch_npu for column in header.columns.values())
    return header.command.startswith("npumatrix run") and is_on_cpu_for_want_of_a_chip and has_only_cpu
