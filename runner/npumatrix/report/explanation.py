"""One row in depth: the tests behind its cells, how each was linked, and what each was seen to do."""

from collections.abc import Iterator, Sequence

from npumatrix.base.text import headline
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import details, tasks, terminal, wording
from npumatrix.report.contents import Contents
from npumatrix.store.run import counted_as
from npumatrix.verdict import status
from npumatrix.verdict.causes.listing import causes_of
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.waivers import waivers_file

_MESSAGE_WIDTH = 80


def render(table: Table, api: str, envs: Sequence[str]) -> str:
    contents = Contents(table)
    paragraphs = [wording.banner(table.run)]
    for env in envs:
        paragraphs.append("\n".join(_explain(contents, table.rows[api][env])))
    return "\n\n".join(paragraphs)


def _explain(contents: Contents, cell: Cell) -> Iterator[str]:
    run = contents.run
    yield tr(
        "{cell}: {label}; proof: {proof}; grade: {grade}",
        cell=wording.on_env(cell.api, wording.heading(run, cell.env)),
        label=contents.label(cell),
        proof=wording.proof_of(cell),
        grade=tr(cell.grade),
    )
    if cell.reason:
        yield str(cell.why)
    yield from details.remedies(cell)
    if tested := wording.what_was_tested(run, cell.env):
        yield tested
    if cell.claim is not None:
        yield tr("The support docs say: {claim}.", claim=details.claim(cell.claim))
    yield from _waivers(contents, cell)
    yield from _causes(contents.table, cell)
    if cell.grade == "exercised":
        yield tr("It was called by {tests}.", tests=wording.some_of(_callers(contents, cell)))
    if cell.dtypes or cell.gradient_dtypes:
        rows = [list(map(tr, row)) for row in details.dtype_rows(cell)]
        yield terminal.grid(rows, list(map(tr, details.DTYPE_HEADERS))) + "\n"
    if by_input := details.input_rows(cell):
        rows = [[name, tr(forward), tr(gradient), meaning] for name, forward, gradient, meaning in by_input]
        yield terminal.grid(rows, list(map(tr, details.INPUT_HEADERS))) + "\n"
    if untried := details.untried_inputs(cell):
        yield untried + "\n"
    if cell.tests or cell.doubted_by:
        headers = tr("Test"), tr("Suite"), tr("Outcome"), tr("Link"), tr("Seen"), tr("Message")
        yield terminal.grid(_tests(contents.table, cell), headers)


def _causes(table: Table, cell: Cell) -> Iterator[str]:
    in_cell = set(map(id, cell.troubled + cell.doubted_by))
    for cause in causes_of(table):
        if not in_cell.isdisjoint(map(id, cause.tests)):
            known = parts.with_commas(filter(None, [cause.origin, tasks.culprit(cause), tasks.onset(cause)]))
            yield parts.titled(tr("Cause {cause} ({known})", cause=cause.id, known=known), cause.summary)


def _waivers(contents: Contents, cell: Cell) -> list[str]:
    known = status.known(contents.run)
    descriptions: set[str] = set()
    for test in cell.tests:
        descriptions.update(str(waivers_file.describe(waiver)) for waiver in known.covering(test))
    return [tr("Known, by the waiver for {waiver}", waiver=description) for description in sorted(descriptions)]


def _callers(contents: Contents, cell: Cell) -> list[str]:
    callers = []
    for test in contents.run.tests:
        if test.env == cell.env and test.outcome == "passed" and test.calls and cell.api in test.calls:
            callers.append(test.id)
    return callers


def _tests(table: Table, cell: Cell) -> Iterator[tuple[str, ...]]:
    in_cell = set(map(id, cell.tests + cell.doubted_by))
    for test, links in zip(table.run.tests, table.links, strict=True):
        if id(test) in in_cell:
            how = dict(links).get(cell.api, "-")
            message = headline(message_of(test), _MESSAGE_WIDTH)
            yield test.id, test.suite, tr(counted_as(test)), how, details.seen(test, cell) or "-", message
