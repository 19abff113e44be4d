"""The details of cells and causes, which `scripts/details.js` shows.

They travel compressed, a few to a chunk, so that a page of a million results unpacks only what is asked for. All their
words are in the reader's language already.
"""

import base64
import functools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import islice

import msgspec
from msgspec import Struct

from npumatrix.base import files
from npumatrix.base.text import headline, printable
from npumatrix.messages import parts
from npumatrix.messages.translation import LANGUAGES, current, tr
from npumatrix.report import bug_report, details, tasks, wording
from npumatrix.report.page.overview import Row, Square
from npumatrix.store.events import Result
from npumatrix.store.run import Run, counted_as
from npumatrix.store.sharing import Numbering
from npumatrix.verdict.causes.cause import Cause
from npumatrix.verdict.cells.cell import Cell, message_of
from npumatrix.verdict.cells.table import Table
from npumatrix.verdict.changes.history import History

ITEMS_PER_CHUNK = 50
_MOST_LOGS = 200
_LOG_TAIL = 8000
_LONGEST_MESSAGE = 12_000
_MOST_EARLIER_RUNS = 10
# Tests are listed with those that went wrong first, and then in this order.
_CALM_OUTCOMES = ("flaky", "skipped", "disabled", "deselected", "xfailed", "passed")


class _Mark(Struct, gc=False):
    """A word with the tag that gives it a sign and a colour."""

    tag: str
    word: str
    note: str = ""


class _Message:
    """Each version may have the same traceback. A chunk holds it once, and has its number in this object's place."""

    def __init__(self, text: str) -> None:
        self.text = text


class _Failure(Struct, gc=False):
    id: str
    message: _Message
    command: str
    log: str


class _TestGroup(Struct, omit_defaults=True, gc=False):
    """Tests of one cell that ended alike."""

    outcome: _Mark
    count: str
    # A test with nothing of its own to tell is only its id.
    tests: Sequence[_Failure | str]
    cause: str = ""


class _CellDetails(Struct, gc=False):
    result: _Mark
    facts: list[str]
    earlier: list[_Mark]
    dtypes: dict[str, _Mark]
    # For a dtype that is not among `dtypes`.
    other_dtype: _Mark
    inputs: dict[str, _Mark]
    groups: list[_TestGroup]


class _CauseDetails(Struct, gc=False):
    summary: str
    facts: list[str]
    command: str
    example: _Failure
    log_tail: str
    # By language.
    bug_reports: dict[str, str]
    # Each API, with an environment in which it fails.
    cells: list[tuple[str, str]]
    # Each test, with its environments.
    tests: list[tuple[str, str]]


def rows(table: Table, shown: Sequence[Row], causes: Sequence[Cause], history: History) -> Iterator[str]:
    cause_of = {id(test): cause for cause in causes for test in cause.tests}
    return _in_chunks([_of_cell(table.run, square, cause_of, history) for square in row.squares] for row in shown)


def causes(table: Table, listed: Sequence[Cause]) -> Iterator[str]:
    return _in_chunks(_of_cause(table, cause, with_log=place < _MOST_LOGS) for place, cause in enumerate(listed))


def _in_chunks(items: Iterable[object]) -> Iterator[str]:
    remaining = iter(items)
    while chunk := list(islice(remaining, ITEMS_PER_CHUNK)):
        messages = Numbering[str]()
        of_items = msgspec.json.encode(chunk, enc_hook=functools.partial(_number_of, messages))
        whole = msgspec.json.encode(list(messages)) + b"\n" + of_items
        yield base64.b64encode(zlib.compress(whole)).decode()


def _number_of(messages: Numbering[str], message: _Message) -> int:
    return messages[message.text]


def _of_cell(run: Run, square: Square, cause_of: Mapping[int, Cause], history: History) -> _CellDetails:
    cell = square.cell
    groups = _test_groups(run, cell, cause_of)
    said_by_tests = {group.outcome.note for group in groups}
    return _CellDetails(
        result=_Mark(square.tags[0], square.word),
        facts=[fact for fact in _facts_of_cell(cell, history) if fact not in said_by_tests],
        earlier=[_Mark(past.status, tr(past.status), past.run) for past in history.of(cell)[-_MOST_EARLIER_RUNS:]],
        dtypes={dtype: _of_dtype(cell, *said) for dtype, *said in details.dtype_rows(cell)},
        other_dtype=_of_dtype(cell, "not measured", "-", details.claim_of_dtype(cell, "")),
        inputs={
            kind: _measured(forward, gradient, "", current()) for kind, forward, gradient, _ in details.input_rows(cell)
        },
        groups=groups,
    )


def _facts_of_cell(cell: Cell, history: History) -> Iterator[str]:
    if cell.reason:
        yield str(cell.why)
    yield from wording.caveats_of(cell)
    yield from details.remedies(cell)
    if untried := details.untried_inputs(cell):
        yield untried
    if since := history.failing_since(cell):
        yield tr("Failing since {run}", run=since)
    if cell.claim is not None:
        yield tr("The support docs say: {claim}.", claim=details.claim(cell.claim))
    if not cell.is_file:
        yield tr("Grade: {grade}. Proof: {proof}.", grade=tr(cell.grade), proof=wording.proof_of(cell))


def _of_dtype(cell: Cell, measured: str, gradient: str, documented: str) -> _Mark:
    says_something = cell.claim and (cell.claim.dtypes or cell.claim.supported is False)
    return _measured(measured, gradient, documented if says_something else "", current())


@functools.cache
def _measured(forward: str, gradient: str, documented: str, language: str) -> _Mark:
    notes = [parts.titled(tr("gradient"), tr(gradient))] if gradient != "-" else []
    if documented:
        notes.append(parts.titled(tr("docs"), tr(documented)))
    return _Mark(_tag_of(forward, gradient), tr(forward), parts.with_commas(notes))


def _tag_of(forward: str, gradient: str) -> str:
    """Return the status that a dtype or a kind of input is drawn like."""
    if "fail" in (forward, gradient):
        return "fail"
    if forward in ("unproven", "fallback", "downcast", "no-error"):
        return "unproven"
    return forward if forward in ("pass", "unsupported") else "untested"


def _test_groups(run: Run, cell: Cell, cause_of: Mapping[int, Cause]) -> list[_TestGroup]:
    """Group a cell's failures by cause, and its other tests by what became of them and what they were seen to do."""
    alike: dict[tuple[str, str, str], list[_Failure | str]] = defaultdict(list)
    is_observed = run.header.origin != "import"
    seen: dict[tuple[object, ...], str] = {}
    for test in (*cell.tests, *cell.doubted_by):
        if test.outcome == "passed" and not (test.flaky or test.comparison or cell.is_file):
            # Results share equal calls and checks, and most of a cell's passes are alike in them.
            facts = id(test.calls), id(test.checks), test.downcast, test.blind_spot
            if facts not in seen:
                seen[facts] = details.seen(test, cell) if is_observed else ""
            alike["passed", seen[facts], ""].append(test.id)
        elif cause := cause_of.get(id(test)):
            alike[test.outcome, cause.summary, cause.id].append(_failure(run, test))
        elif test.flaky:
            alike["flaky", details.seen(test, cell), ""].append(_failure(run, test))
        elif test.outcome == "passed":
            alike["passed", details.seen(test, cell) if is_observed else "", ""].append(test.id)
        else:
            alike[counted_as(test), headline(message_of(test)), ""].append(test.id)

    groups = []
    for (outcome, note, cause_id), tests in sorted(alike.items(), key=_troubled_and_large_first):
        mark = _Mark(_tag_of_outcome(outcome), tr(outcome), note)
        groups.append(_TestGroup(mark, str(parts.TESTS.of(len(tests))), tests, cause_id))
    return groups


def _troubled_and_large_first(group: tuple[tuple[str, str, str], Sized]) -> tuple[int, int]:
    (outcome, _, _), tests = group
    return _CALM_OUTCOMES.index(outcome) if outcome in _CALM_OUTCOMES else -1, -len(tests)


def _tag_of_outcome(outcome: str) -> str:
    # A test that passed may prove nothing, so it does not get the colour of a cell that passes.
    if outcome in ("passed", "flaky"):
        return "ran"
    return "skip" if outcome in _CALM_OUTCOMES else "fail"


def _failure(run: Run, test: Result) -> _Failure:
    message = message_of(test)
    if len(message) > _LONGEST_MESSAGE:
        message = f"{message[: _LONGEST_MESSAGE // 2]}\n…\n{message[-_LONGEST_MESSAGE // 2 :]}"
    return _Failure(test.id, _Message(message), wording.reproduce(run, test), test.process.log)


def _of_cause(table: Table, cause: Cause, *, with_log: bool) -> _CauseDetails:
    run, example = table.run, cause.tests[0]
    envs_of_test = defaultdict(list)
    for test in cause.tests:
        envs_of_test[test.id].append(test.env)
    return _CauseDetails(
        summary=cause.summary,
        facts=list(filter(None, _facts_of_cause(run, cause))),
        command=tasks.command(run, cause),
        example=_failure(run, example),
        log_tail=_log_tail(run, example.process.log) if with_log else "",
        bug_reports={language: bug_report.render(run, cause, language) for language in LANGUAGES},
        cells=list(_cells_of(table, cause)),
        tests=[(test, parts.with_commas(envs)) for test, envs in envs_of_test.items()],
    )


def _facts_of_cause(run: Run, cause: Cause) -> Iterator[str]:
    envs = parts.with_commas(wording.heading(run, env) for env in cause.envs)
    yield wording.on_env(str(parts.RESULTS.of(len(cause.tests))), envs)
    yield parts.titled(cause.origin, tasks.meaning(cause.origin))
    if culprit := tasks.culprit(cause):
        yield parts.titled(tr("At fault"), culprit)
    yield tasks.onset(cause)
    if cause.waived:
        yield tr("Waivers cover {results}.", results=parts.RESULTS.of(cause.waived))


def _cells_of(table: Table, cause: Cause) -> Iterator[tuple[str, str]]:
    own = set(map(id, cause.tests))
    for api in cause.apis:
        yield next((api, env) for env, cell in table.rows[api].items() if not own.isdisjoint(map(id, cell.failures)))


def _log_tail(run: Run, name: str) -> str:
    path = (run.folder / name).resolve()
    with suppress(OSError):
        # A journal may come from elsewhere, and name any file as a log.
        if name and path.is_relative_to(run.folder.resolve()):
            return printable(files.tail(path, _LOG_TAIL))
    return ""
