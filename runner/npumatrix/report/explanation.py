"""One row in depth: the tests behind its cells, how each was linked, and what each was seen to do."""

from collections.abc import Iterator, Sequence

from npumatrix.base import layout
from npumatrix.base.text import headline
from npumatrix.messages import parts
from npumatrix.messages.translation import tr
from npumatrix.report import details, tasks, wording
from npumatrix.store.events import Result
from npumatrix.store.run import counted_as
from npumatrix.verdict import status
from npumatrix.verdict.causes.listing import causes_in
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.waivers import records

_MESSAGE_WIDTH = 80
_MOST_CALLERS = 3


def render(table: Table, api: str, envs: Sequence[str]) -> str:
    row = table.row(api)
    paragraphs = [wording.banner(table.run)]
    for env in envs:
        paragraphs.append("\n".join(_explain(table, row[env])))
    return "\n\n".join(paragraphs)


def _explain(table: Table, cell: Cell) -> Iterator[str]:
    run = table.run
    yield tr(
        "{cell}: {label}; proof: {proof}; grade: {grade}",
        cell=wording.on_env(cell.api, wording.heading(run, cell.env)),
        label=wording.label(cell, known=cell.word.is_red and status.known(run).covers_all(cell.troubled)),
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
    yield from _waivers(table, cell)
    yield from _causes(table, cell)
    if cell.grade == "exercised":
        yield tr("It was called by {tests}.", tests=_some_ids(run.passes_that_call(cell.api, cell.env)))
    if cell.dtypes or cell.gradient_dtypes:
        rows = [list(map(tr, row)) for row in details.dtype_rows(cell)]
        yield layout.grid(rows, list(map(tr, details.DTYPE_HEADERS))) + "\n"
    if by_input := details.input_rows(cell):
        rows = [[name, tr(forward), tr(gradient), meaning] for name, forward, gradient, meaning in by_input]
        yield layout.grid(rows, list(map(tr, details.INPUT_HEADERS))) + "\n"
    if untried := details.untried_inputs(cell):
        yield untried + "\n"
    if cell.tests or cell.doubted_by:
        headers = tr("Test"), tr("Suite"), tr("Outcome"), tr("Link"), tr("Seen"), tr("Message")
        yield layout.grid(_tests(cell), headers)


def _causes(table: Table, cell: Cell) -> Iterator[str]:
    for cause in causes_in(table, cell):
        known = parts.with_commas(filter(None, [cause.origin, tasks.culprit(cause), tasks.onset(cause)]))
        yield parts.titled(tr("Cause {cause} ({known})", cause=cause.id, known=known), cause.summary)


def _waivers(table: Table, cell: Cell) -> list[str]:
    known = status.known(table.run)
    descriptions: set[str] = set()
    for test in cell.troubled:
        descriptions.update(str(records.describe(waiver)) for waiver in known.covering(test))
    return [tr("Known, by the waiver for {waiver}", waiver=description) for description in sorted(descriptions)]


def _some_ids(tests: Sequence[Result]) -> str:
    """Name a few tests. Nearly every test calls some APIs, so the others are only counted."""
    names = ", ".join(test.id for test in tests[:_MOST_CALLERS])
    more = len(tests) - _MOST_CALLERS
    return str(parts.AND_MORE(names=names, count=more)) if more > 0 else names


def _tests(cell: Cell) -> Iterator[tuple[str, ...]]:
    for test in (*cell.tests, *cell.doubted_by):
        how = dict(test.links).get(cell.api, "-")
        message = headline(message_of(test), _MESSAGE_WIDTH)
        yield test.id, test.suite, tr(counted_as(test)), how, details.seen(test, cell) or "-", message
