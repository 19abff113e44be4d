"""One row in depth: the tests behind its cells, how each was linked, and what each was seen to do."""

from collections.abc import Iterator, Sequence

from npumatrix.report import details, terminal, wording
from npumatrix.report.contents import Contents
from npumatrix.store.run import counted_as
from npumatrix.text import headline
from npumatrix.verdict import status, waivers
from npumatrix.verdict.cell import Cell, message_of
from npumatrix.verdict.table import Table

_MESSAGE_WIDTH = 80


def render(table: Table, api: str, envs: Sequence[str]) -> str:
    contents = Contents(table)
    paragraphs = [wording.banner(table.run)]
    for env in envs:
        paragraphs.append("\n".join(_explain(contents, table.rows[api][env])))
    return "\n\n".join(paragraphs)


def _explain(contents: Contents, cell: Cell) -> Iterator[str]:
    run = contents.run
    place = f"{cell.api} on {wording.heading(run, cell.env)}"
    yield f"{place}: {contents.label(cell)}; proof: {cell.proof or 'none'}; grade: {cell.grade}"
    if cell.reason:
        yield cell.reason
    if tested := wording.what_was_tested(run, cell.env):
        yield tested
    if cell.claim is not None:
        yield f"The support docs say: {details.claim(cell.claim)}."
    yield from _waivers(contents, cell)
    for suspect in contents.suspects:
        if suspect.env == cell.env and cell.api in suspect.forward + suspect.gradient:
            yield f"Suspect {wording.suspicion(suspect)}"
    if cell.grade == "exercised":
        yield f"It was called by {wording.some_of(_callers(contents, cell))}."
    if cell.dtypes or cell.gradient_dtypes:
        yield terminal.grid(details.dtype_rows(cell), ("Dtype", "Measured", "Gradient", "Docs")) + "\n"
    if cell.tests:
        yield terminal.grid(_tests(contents.table, cell), ("Test", "Suite", "Outcome", "Link", "Seen", "Message"))


def _waivers(contents: Contents, cell: Cell) -> list[str]:
    known = status.known(contents.run)
    descriptions: set[str] = set()
    for test in cell.tests:
        descriptions.update(map(waivers.describe, known.covering(test)))
    return [f"Known, by the waiver for {description}" for description in sorted(descriptions)]


def _callers(contents: Contents, cell: Cell) -> list[str]:
    callers = []
    for test in contents.run.tests:
        if test.env == cell.env and test.outcome == "passed" and test.calls and cell.api in test.calls:
            callers.append(test.id)
    return callers


def _tests(table: Table, cell: Cell) -> Iterator[tuple[str, ...]]:
    in_cell = set(map(id, cell.tests))
    for test, links in zip(table.run.tests, table.links, strict=True):
        if id(test) in in_cell:
            how = dict(links).get(cell.api, "-")
            message = headline(message_of(test), _MESSAGE_WIDTH)
            yield test.id, test.suite, counted_as(test), how, details.seen(test, cell) or "-", message
