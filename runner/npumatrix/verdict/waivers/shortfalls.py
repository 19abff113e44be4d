"""Where a cell falls short as evidence for a release, and how much of that its waivers accept."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from npumatrix.messages import Message, parts
from npumatrix.messages import signoff as messages
from npumatrix.messages import testing as test_messages
from npumatrix.store.events import Result, WaiverRecord
from npumatrix.verdict.cells import words
from npumatrix.verdict.cells.cell import Cell, headline_of
from npumatrix.verdict.cells.judging import without
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.waivers.known import Known
from npumatrix.verdict.waivers.records import ShortfallKind


@dataclass(frozen=True)
class Shortfall:
    """One reason why a cell is not enough. It lies either with some of its tests, or with the cell as a whole."""

    why: Message
    tests: Sequence[Result] = ()
    kind: ShortfallKind | None = None


@dataclass(frozen=True)
class ShortCell:
    """A cell that falls short, once its waivers have been applied."""

    cell: Cell
    found: list[Shortfall]
    # Those that no waiver accepts. One may show only when the waived tests are set aside.
    left: list[Shortfall]
    waivers: list[WaiverRecord]
    waived_tests: list[Result]


def short_cells(table: Table, envs: Collection[str], known: Known) -> Iterator[ShortCell]:
    named: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for test in known.named_in(table.run):
        for row in table.names_of_rows(test):
            named[row, test.env].append(test)
    for cell in table.cells:
        if cell.env in envs and (found := _shortfalls(cell)):
            # Most of a large run's results need never be read.
            is_any_covered = not all(waiver.shortfall for waiver in known.index.for_api(cell.api, cell.env))
            yield _with_waivers(cell, found, cell.tests if is_any_covered else named[cell.api, cell.env], known)


def _with_waivers(cell: Cell, found: list[Shortfall], candidates: Iterable[Result], known: Known) -> ShortCell:
    """Waivers for tests accept a cell only if its other tests stand on their own."""
    covering = [(test, waivers) for test in candidates if (waivers := known.waivers_for(test, [cell.api]))]
    # A pass is set aside only where it is the proof that falls short.
    set_aside = [(test, waivers) for test, waivers in covering if test.outcome != "passed" or test.flaky]
    left = _shortfalls_without(cell, [test for test, _ in set_aside]) if set_aside else found
    if len(covering) > len(set_aside) and any(shortfall.kind for shortfall in left):
        set_aside = covering
        left = _shortfalls_without(cell, [test for test, _ in set_aside])

    for_row = known.waivers_for_row(cell.api, cell.env)
    used = [*for_row, *(waiver for _, waivers in set_aside for waiver in waivers)]
    unaccepted = []
    for shortfall in left:
        accepting = known.waivers_for_shortfall(cell.api, cell.env, shortfall.kind) if shortfall.kind else []
        used += accepting
        if not accepting and not for_row:
            unaccepted.append(shortfall)
    distinct = list({id(waiver): waiver for waiver in used}.values())
    return ShortCell(cell, found, unaccepted, distinct, [test for test, _ in set_aside])


def _shortfalls_without(cell: Cell, tests: Sequence[Result]) -> list[Shortfall]:
    if cell.is_proven_but_for_troubles and len(tests) == len(cell.troubled) and all(test.troubled for test in tests):
        return list(_of_tests(cell))
    left_out = {(test.suite, test.id) for test in tests}
    return _shortfalls(without(cell, lambda test: (test.suite, test.id) in left_out))


def _shortfalls(cell: Cell) -> list[Shortfall]:
    found = [_of_word(cell)] if cell.word.blocks_signoff else []
    if cell.word.tests_passed:
        found += _of_tests(cell)
    if cell.failures_on_cpu and not cell.word.is_red:
        first = cell.failures_on_cpu[0]
        found.append(Shortfall(messages.CPU_COPY_FAILED(test=first.id, error=headline_of(first)), cell.failures_on_cpu))
    return found


def _of_word(cell: Cell) -> Shortfall:
    if cell.word == words.FAILED:
        return Shortfall(messages.FAILS(status=cell.status, reason=cell.why), cell.troubled)
    if not cell.word.tests_passed:
        not_passed = cell.troubled or [test for test in cell.tests if test.outcome != "passed"]
        why = messages.NOT_PASSING(status=cell.status, reason=cell.why)
        return Shortfall(why, not_passed, kind=None if not_passed else "untested")
    if cell.fallbacks:
        return Shortfall(messages.FALLBACK(operators=", ".join(cell.fallbacks)), kind="fallback")
    if cell.word == words.RAISES:
        return Shortfall(messages.UNDECLARED_REFUSAL(), kind="raises")
    if cell.word == words.UNCHECKED:
        return Shortfall(messages.UNCHECKED(reason=cell.why), kind="unchecked")
    return Shortfall(messages.UNPROVEN(reason=cell.why if cell.reason else messages.NOT_OBSERVED()), kind="unproven")


def _of_tests(cell: Cell) -> Iterator[Shortfall]:
    if cell.xfailed:
        xfailed = [test for test in cell.tests if test.outcome == "xfailed"]
        yield Shortfall(messages.EXPECTED_FAILURES(count=parts.EXPECTED_FAILURES.of(cell.xfailed)), xfailed)
    if cell.disabled:
        disabled = [test for test in cell.tests if test.code == test_messages.DISABLED.code]
        yield Shortfall(messages.DISABLED_TESTS(count=parts.DISABLED_TESTS.of(cell.disabled)), disabled)
    if cell.counts["skipped"] > cell.counts["passed"]:
        skipped = [test for test in cell.tests if test.outcome == "skipped"]
        yield Shortfall(messages.MOSTLY_SKIPPED(skips=cell.counts["skipped"], passes=cell.counts["passed"]), skipped)
    if cell.recovered_crashes:
        crashed = [test for test in cell.tests if test.crashed_before_passing]
        yield Shortfall(messages.CRASHED_FIRST(test=crashed[0].id, message=headline_of(crashed[0])), crashed)
