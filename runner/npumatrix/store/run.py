"""A run as its journal describes it: one result per test, and the facts around them."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from npumatrix.inside.severity import OUTCOMES_BEST_FIRST
from npumatrix.messages import Message, testing
from npumatrix.messages import results as messages
from npumatrix.store import journal
from npumatrix.store.events import (
    CRASHES,
    TROUBLES,
    Began,
    Blocked,
    Checked,
    ChipTime,
    Collected,
    Ended,
    Event,
    FileLine,
    Finished,
    Key,
    LeftOut,
    Linked,
    Links,
    Missing,
    Notice,
    Outcome,
    Paused,
    Phase,
    Planned,
    Prepared,
    Result,
    Resumed,
    SourceRecord,
    Started,
    Unit,
    Waived,
)
from npumatrix.store.memory import gc_paused
from npumatrix.store.sharing import Sharing

# Skips that are counted under their code, apart from the skips that a test chose itself.
_NAMED_SKIPS = (testing.DISABLED.code, testing.DESELECTED.code)


@dataclass(slots=True)
class FileState:
    """All that the journal says about one file of one suite in one environment."""

    unit: Unit
    results: dict[str, Result] = field(default_factory=dict)
    collections: list[Collected] = field(default_factory=list)
    running: set[str] = field(default_factory=set)
    # The parts that have ended, each as (its number, how many parts the file was split into).
    ended: set[tuple[int, int]] = field(default_factory=set)
    blocked: Blocked | None = None
    seconds: float = 0.0
    peak_memory: int = 0
    chip_time: ChipTime = field(default_factory=ChipTime)
    # The first test of each part, if it was divided.
    starts: list[str] = field(default_factory=list)
    # The budget ended before it did.
    left_out: bool = False
    # The links of the tests that never ended. The others have theirs.
    links: dict[str, Links] = field(default_factory=dict)
    # In a stored run, so that its results need not be read for it.
    known_seconds_in_tests: float = 0.0

    @property
    def complete(self) -> bool:
        """Whether the file has ended. In a run of the first releases, every part of some split must have."""
        ended_of_split = Counter(parts for _, parts in self.ended)
        return any(ended == parts for parts, ended in ended_of_split.items())

    @property
    def seconds_in_tests(self) -> float:
        return self.known_seconds_in_tests or sum(map(attrgetter("seconds"), self.results.values()), 0.0)

    @property
    def has_own_result(self) -> bool:
        return self.unit.file in self.results

    def add(self, result: Result) -> None:
        unit, test = self.unit, result.id
        result.env, result.suite, result.file = unit.env, unit.suite, unit.file
        if test in self.results:
            result = combine(self.results[test], result)
        self.results[test] = result
        self.running.discard(test)

    def link(self, links: dict[str, Links]) -> None:
        for test, result in self.results.items():
            result.links = links.pop(test, ())
        self.links = dict(links)

    def count_part(self, end: Paused | Ended) -> None:
        self.seconds += end.seconds
        self.chip_time += end.chip_time
        self.peak_memory = max(self.peak_memory, end.peak_memory)

    def unfinished(self) -> dict[str, tuple[str, ...]]:
        """Return the tests that were collected but have no result, with their marks."""
        marks = {}
        for collection in self.collections:
            for test in collection.tests:
                if test not in self.results:
                    marks[test] = tuple(collection.marks.get(test, ()))
        return marks

    def lines(self, apis: tuple[str, ...]) -> Iterator[Result]:
        """Yield the file's results, and one for whatever should have had a result. `apis` are its suite's."""
        yield from self.results.values()
        if self.left_out:
            return
        unfinished = self.unfinished()
        for test, marks in unfinished.items():
            yield self._never_ended(test, marks)
        file = self.unit.file
        if unfinished or file in self.results:
            return
        if not self.complete:
            if self.blocked and self.blocked.marks is not None:
                apis = self.blocked.marks
            yield self._never_ended(file, apis)
        elif self.collections and not self.collections[-1].found and not self.unit.selectors:
            yield self._result(file, "skipped", "collection", messages.NO_TESTS(), ())

    def _never_ended(self, test: str, marks: tuple[str, ...]) -> Result:
        if blocked := self.blocked:
            why = Message(blocked.message, blocked.code, blocked.values)
            return self._result(test, blocked.outcome, blocked.phase, why, marks)
        if test in self.running:
            return self._result(test, "not-run", "interrupted", messages.CUT_SHORT(), marks)
        return self._result(test, "not-run", "interrupted", messages.NEVER_STARTED(), marks)

    def _result(self, test: str, outcome: Outcome, phase: Phase, why: Message, marks: tuple[str, ...]) -> Result:
        result = Result(*self.unit.key, test, outcome, why.text, phase, marks=marks, code=why.code, values=why.values)
        result.links = self.links.get(test, ())
        return result


def combine(earlier: Result, later: Result) -> Result:
    """Return one result for two of the same test. A pass on a retry is flaky. Otherwise the worse result stands."""
    # A failure on a chip that died is withdrawn, and the withdrawal stands only until the test is run again.
    if testing.CHIP_LOST.code in (earlier.code, later.code):
        return later
    is_retry = later.attempt > earlier.attempt
    outcomes_before = earlier.earlier
    if is_retry:
        outcomes_before += (earlier.outcome,)

    if is_retry and earlier.failed and later.outcome == "passed":
        template = messages.PASSED_ON_RETRY if CRASHES.isdisjoint(outcomes_before) else messages.PASSED_AFTER_CRASH
        why = template(attempt=later.attempt, earlier=earlier.message)
        return replace(later, flaky=True, earlier=outcomes_before, message=why.text, code=why.code, values=why.values)

    worst, other = earlier, later
    if OUTCOMES_BEST_FIRST.index(later.outcome) > OUTCOMES_BEST_FIRST.index(earlier.outcome):
        worst, other = later, earlier
    message = worst.message
    if other.message not in message:
        message = f"{message}\n\n{other.message}".strip()
    return replace(worst, message=message, attempt=max(earlier.attempt, later.attempt), earlier=outcomes_before)


def counted_as(result: Result) -> str:
    """Return the name that a result is counted under: "flaky", "disabled", "deselected", or else its outcome."""
    return _counted_as(result.outcome, result.flaky, result.code)


def _counted_as(outcome: str, is_flaky: bool, code: str) -> str:
    if is_flaky:
        return "flaky"
    return code if outcome == "skipped" and code in _NAMED_SKIPS else outcome


class Run:
    """The state that a journal's events add up to.

    Apply every event about a test before reading `tests`, `counts` or `troubled`, which are computed once.
    """

    def __init__(self, folder: Path, header: Started) -> None:
        self.folder = folder
        self.header = header
        self.plan: Planned | None = None
        self.files: dict[Key, FileState] = {}
        self.prepared: dict[str, list[Prepared]] = defaultdict(list)
        self.missing: dict[str, dict[str, str]] = defaultdict(dict)
        self.notices: list[Notice] = []
        self.finished: Finished | None = None
        # Each result has its links: from the journal of a concluded run, or from `verdict.cells.links`.
        self.is_linked = False
        self._linked_files: set[Key] = set()
        self._sharing = Sharing()
        self.waived: Waived | None = None
        # Why files were left out, as in `LeftOut`.
        self.ended_on_request = False

    @classmethod
    @gc_paused()
    def load(cls, folder: Path) -> "Run":
        """Read a whole journal. `stored_run.open_run` is much quicker, for a run that is only to be read."""
        run = Run(folder, journal.read_header(folder))
        run.apply_all(journal.read_events(folder))
        return run

    def only(self, envs: Collection[str]) -> "Run":
        """Return the run as it would be if only some of its environments had been chosen."""
        columns = {env: column for env, column in self.header.columns.items() if env in envs}
        chosen = replace(self.header.selection, envs=tuple(columns))
        part = Run(self.folder, replace(self.header, columns=columns, selection=chosen))
        if plan := self.plan:
            part.plan = replace(
                plan,
                units=[unit for unit in plan.units if unit.env in columns],
                sources=[source for source in plan.sources if source.env in columns],
                patches=[patch for patch in plan.patches if patch.env in columns],
                surface={env: claims for env, claims in plan.surface.items() if env in columns},
            )
        part.files = {key: state for key, state in self.files.items() if state.unit.env in columns}
        part.prepared |= {env: self.prepared[env] for env in columns}
        part.missing |= {env: self.missing[env] for env in columns}
        part.notices = [notice for notice in self.notices if not notice.env or notice.env in columns]
        part.finished, part.is_linked, part.waived = self.finished, self.is_linked, self.waived
        return part

    def apply_all(self, events: Iterable[Event]) -> None:
        files, share = self.files, self._sharing.share
        for event in events:
            # Nearly all lines are one of these two.
            if type(event) is Result and (state := files.get((event.env, event.suite, event.file))):
                share(event)
                state.add(event)
            elif type(event) is Began and (state := files.get((event.env, event.suite, event.file))):
                state.running.add(event.id)
            else:
                self.apply(event)
                files = self.files

    def apply(self, event: Event) -> None:
        match event:
            case FileLine():
                self._apply_to_file(event)
            case Planned() if all(unit.suite in self.header.suites for unit in event.units):
                self.plan = event
                self.files = {unit.key: self.files.get(unit.key) or FileState(unit) for unit in event.units}
            case Prepared() if event not in self.prepared[event.env]:
                self.prepared[event.env].append(event)
            case Missing():
                self.missing[event.env] |= event.apis
            case Notice() if event not in self.notices:
                self.notices.append(event)
            case Waived():
                self.waived = event
            case Resumed():
                self.finished = None
                for state in self.left_out:
                    state.left_out = False
                # A link can depend on any result of the run, and more results are to come.
                self.is_linked, self._linked_files = False, set()
            case Finished():
                self.finished = event

    def _apply_to_file(self, event: FileLine) -> None:
        key = event.env, event.suite, event.file
        if key not in self.files:
            if event.env not in self.header.columns or event.suite not in self.header.suites:
                self.apply(Notice.of(messages.STRAY_LINES(), problem=True))
                return
            self.files[key] = FileState(Unit(*key))
        state = self.files[key]
        match event:
            case Result():
                self._sharing.share(event)
                state.add(event)
            case Checked() if result := state.results.get(event.id):
                result.checks = {**(result.checks or {}), event.api: event.check}
            case Began():
                state.running.add(event.id)
            case Collected():
                event.tests = list(map(sys.intern, event.tests))
                state.collections.append(event)
                state.blocked = None
            case Blocked():
                state.blocked = event
            case Paused():
                state.starts += event.starts
                state.count_part(event)
            case LeftOut():
                state.left_out = True
                self.ended_on_request = event.on_request
            case Ended():
                state.ended.add((event.part, event.parts))
                state.count_part(event)
            case Linked():
                one = self._sharing.one
                state.link({test: one(tuple(links.items())) for test, links in event.links.items()})
                self._linked_files.add(key)
                self.is_linked = len(self._linked_files) == len(self.files)

    @property
    def left_out(self) -> list[FileState]:
        """The files that the budget did not finish."""
        return [state for state in self.files.values() if state.left_out]

    @property
    def chip_time(self) -> ChipTime:
        return sum((state.chip_time for state in self.files.values()), ChipTime())

    def sources_of(self, env: str) -> list[SourceRecord]:
        if self.plan is None:
            return []
        return [source for source in self.plan.sources if source.env == env]

    @cached_property
    def tests(self) -> Sequence[Result]:
        """One result for each test, and for each file that has a result of its own or gave none."""
        return self._tests_and_spans[0]

    @cached_property
    def spans(self) -> dict[Key, range]:
        """Where each file's results stand in `tests`."""
        return self._tests_and_spans[1]

    @cached_property
    def _tests_and_spans(self) -> tuple[list[Result], dict[Key, range]]:
        tests: list[Result] = []
        spans = {}
        for key, state in self.files.items():
            first = len(tests)
            tests.extend(state.lines(self.header.suites[state.unit.suite].apis))
            spans[key] = range(first, len(tests))
        return tests, spans

    @cached_property
    def counts(self) -> dict[str, Counter[str]]:
        """How many results each environment has, by `counted_as`."""
        counts: dict[str, Counter[str]] = {env: Counter() for env in self.header.columns}
        for (env, *ending), count in Counter(map(attrgetter("env", "outcome", "flaky", "code"), self.tests)).items():
            counts[env][_counted_as(*ending)] += count
        return counts

    @cached_property
    def troubled(self) -> Sequence[Result]:
        """The results that failed, or could not be run."""
        return [test for test in self.tests if test.outcome in TROUBLES]

    @cached_property
    def stuck(self) -> Sequence[Result]:
        """Those of them that could not be run."""
        return [test for test in self.troubled if test.could_not_run]

    @cached_property
    def skips(self) -> Sequence[tuple[Result, int]]:
        """The results that were skipped or failed as expected. Each stands for a number that ended just as it did."""
        return [(test, 1) for test in self.tests if test.outcome in ("skipped", "xfailed")]

    @cached_property
    def flaky(self) -> Sequence[Result]:
        return list(filter(attrgetter("flaky"), self.tests))

    def keep_links(self) -> None:
        """Note that each of `tests` has been given its links."""
        for test in self.stuck:
            state = self.files[test.env, test.suite, test.file]
            if test.id not in state.results:
                state.links[test.id] = test.links
        self.is_linked = True

    def tests_of(self, env: str) -> Iterator[Result]:
        return chain.from_iterable(self.tests[span.start : span.stop] for span in self.spans_of(env))

    def spans_of(self, env: str) -> list[range]:
        return [span for key, span in self.spans.items() if key[0] == env]

    def files_with_results(self, env: str) -> set[str]:
        return {file for (where, _, file), span in self.spans.items() if span and where == env}

    def passes_that_call(self, api: str, env: str) -> Sequence[Result]:
        return [test for test in self.tests_of(env) if test.outcome == "passed" and test.calls and api in test.calls]

    def ids(self) -> Iterable[str]:
        """Return each id once, whichever environments have it."""
        return set(map(attrgetter("id"), self.tests))

    def with_ids(self, ids: Collection[str], env: str | None = None) -> Sequence[Result]:
        """Return the results of some tests, in one environment or in all."""
        return [test for test in self.tests if test.id in ids and env in (None, test.env)]


def unmatched_notice(header: Started, suite: str, entry: str, hint: str = "") -> Notice:
    """Record that an entry of `tests` matches nothing. That is a problem, unless an environment was left out."""
    ran_everywhere = set(header.suites[suite].envs) <= set(header.columns)
    if ran_everywhere or entry in header.selection.targets:
        return Notice.of(messages.MATCHES_NOWHERE(suite=suite, entry=entry, hint=hint), problem=True)
    return Notice.of(messages.MATCHES_NO_CHOSEN(suite=suite, entry=entry, hint=hint))
