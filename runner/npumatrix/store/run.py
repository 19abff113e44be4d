"""A run as its journal describes it: one result per test, and every reason why it is incomplete."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from npumatrix.errors import Exit
from npumatrix.store import journal
from npumatrix.store.events import (
    FAILURES,
    Began,
    Blocked,
    Collected,
    Ended,
    Event,
    FileLine,
    Finished,
    Key,
    Missing,
    Notice,
    Outcome,
    Phase,
    Planned,
    Prepared,
    Result,
    Resumed,
    SourceRecord,
    Started,
    Unit,
)
from npumatrix.text import counted, headline

NO_TESTS = "no tests were collected"
_BEST_FIRST = ("not-run", "passed", "xfailed", "skipped", "failed", "error", "timeout", "crashed")


@dataclass(slots=True)
class FileState:
    unit: Unit
    results: dict[str, Result] = field(default_factory=dict)
    collections: list[Collected] = field(default_factory=list)
    running: set[str] = field(default_factory=set)
    ended: set[tuple[int, int]] = field(default_factory=set)
    blocked: Blocked | None = None
    seconds: float = 0.0

    @property
    def complete(self) -> bool:
        return any(parts == count for parts, count in Counter(parts for _, parts in self.ended).items())

    def add(self, result: Result) -> None:
        # Shared strings keep a million results small.
        result.env, result.suite, result.file = self.unit.key
        test = result.id = sys.intern(result.id)
        self.results[test] = combine(self.results[test], result) if test in self.results else result

    def unfinished(self) -> dict[str, tuple[str, ...]]:
        """The tests that were collected but have no result, with their marks."""
        return {
            test: tuple(collection.marks.get(test, ()))
            for collection in self.collections
            for test in collection.tests
            if test not in self.results
        }

    def lines(self, apis: tuple[str, ...]) -> Iterator[Result]:
        yield from self.results.values()
        file, unfinished = self.unit.file, self.unfinished()
        outcome: Outcome = "not-run"
        phase: Phase = "interrupted"
        message = "the run ended before its turn"
        if self.blocked:
            outcome, phase, message = self.blocked.outcome, self.blocked.phase, self.blocked.message
        for test, marks in unfinished.items():
            why = "the run ended while this test was running" if test in self.running and not self.blocked else message
            yield Result(*self.unit.key, test, outcome, why, phase, marks=marks)
        if unfinished or file in self.results:
            return
        if not self.complete:
            marks = apis if self.blocked is None or self.blocked.marks is None else self.blocked.marks
            yield Result(*self.unit.key, file, outcome, message, phase, marks=marks)
        elif self.collections and not self.collections[0].found and not self.unit.selectors:
            yield Result(*self.unit.key, file, "skipped", NO_TESTS, "collection")


def combine(earlier: Result, later: Result) -> Result:
    """A pass on a retry is flaky. In every other case the worse result stands."""
    if later.attempt > earlier.attempt and later.outcome == "passed" and earlier.failed:
        return replace(later, flaky=True, message=f"passed on attempt {later.attempt}, after: {earlier.message}")
    worst = max(earlier, later, key=lambda result: _BEST_FIRST.index(result.outcome))
    other = later if worst is earlier else earlier
    message = worst.message if other.message in worst.message else f"{worst.message}\n\n{other.message}".strip()
    return replace(worst, message=message, attempt=max(earlier.attempt, later.attempt))


class Run:
    """Apply every event first: the derived properties are computed once."""

    def __init__(self, folder: Path, header: Started) -> None:
        self.folder = folder
        self.header = header
        self.plan: Planned | None = None
        self.files: dict[Key, FileState] = {}
        self.prepared: dict[str, list[Prepared]] = defaultdict(list)
        self.missing: dict[str, dict[str, str]] = defaultdict(dict)
        self.notices: list[Notice] = []
        self.finished: Finished | None = None

    @classmethod
    def load(cls, folder: Path) -> "Run":
        run = cls(folder, journal.read_header(folder))
        for event in journal.read_events(folder):
            run.apply(event)
        return run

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
            case Resumed():
                self.finished = None
            case Finished():
                self.finished = event

    def _apply_to_file(self, event: FileLine) -> None:
        key = event.env, event.suite, event.file
        if key not in self.files:
            if event.env not in self.header.columns or event.suite not in self.header.suites:
                return self.apply(Notice("the journal has lines of no known environment and suite", problem=True))
            self.files[key] = FileState(Unit(*key))
        state = self.files[key]
        match event:
            case Result():
                state.add(event)
                state.running.discard(event.id)
            case Began():
                state.running.add(event.id)
            case Collected():
                state.collections.append(event)
                state.blocked = None
            case Blocked():
                state.blocked = event
            case Ended():
                state.ended.add((event.part, event.parts))
                state.seconds += event.seconds
        return None

    def sources_of(self, env: str) -> list[SourceRecord]:
        return [source for source in self.plan.sources if source.env == env] if self.plan else []

    @cached_property
    def tests(self) -> list[Result]:
        suites = self.header.suites
        return [line for state in self.files.values() for line in state.lines(suites[state.unit.suite].apis)]

    @cached_property
    def counts(self) -> dict[str, Counter[str]]:
        """Outcomes per environment. A flaky pass counts as "flaky" only."""
        counts: dict[str, Counter[str]] = {env: Counter() for env in self.header.columns}
        for (env, outcome), count in Counter((t.env, "flaky" if t.flaky else t.outcome) for t in self.tests).items():
            counts[env][outcome] = count
        return counts

    @cached_property
    def troubled(self) -> list[Result]:
        return [test for test in self.tests if test.outcome in FAILURES or test.outcome == "not-run"]

    @cached_property
    def problems(self) -> list[Notice]:
        """Why the run is incomplete."""
        found = [notice for notice in self.notices if notice.problem]
        if not self.finished or not self.plan:
            found.append(Notice("the run did not finish; `npumatrix run --resume` runs the rest", problem=True))
        stuck = Counter((test.env, test.phase) for test in self.troubled if test.could_not_run)
        for (env, phase), count in stuck.items():
            found.append(Notice(f"{counted(count, 'result')} missing or in error ({phase})", env, problem=True))
        return found + [notice for notice in self._unmatched if notice.problem]

    @property
    def warnings(self) -> list[Notice]:
        mixed = (env for env, builds in self.prepared.items() if len({(b.cann, *b.packages) for b in builds}) > 1)
        unlike = [Notice("its hosts differ in packages or CANN; the journal lists each", env) for env in mixed]
        return [notice for notice in (*self.notices, *self._unmatched, *unlike) if not notice.problem]

    @cached_property
    def _unmatched(self) -> list[Notice]:
        matched: dict[tuple[str, str], bool] = defaultdict(bool)
        for state in self.files.values():
            unsure = not state.collections or state.unit.file in state.results
            for selector in state.unit.selectors:
                matched[state.unit.suite, selector] |= unsure or selector not in state.collections[0].unmatched
        for unit in self.plan.other_shards if self.plan else ():
            matched.update({(unit.suite, selector): True for selector in unit.selectors})
        return [unmatched_notice(self.header, *entry) for entry, found in matched.items() if not found]

    @cached_property
    def why_empty(self) -> str:
        """Why no test passed or failed, if none did."""
        if any(test.outcome == "passed" or test.failed for test in self.tests):
            return ""
        if self.troubled:
            return "no test could be run"
        if self.tests:
            return f"everything was skipped or failed as expected, for example: {headline(self.tests[0].message)}"
        if self.header.selection.keyword and self.files:
            return f'-k "{self.header.selection.keyword}" matches no test'
        return "nothing was collected"

    @property
    def status(self) -> Exit:
        if self.problems or self.why_empty:
            return Exit.INCOMPLETE
        return Exit.FAILED if self.troubled else Exit.GOOD


def unmatched_notice(header: Started, suite: str, entry: str, hint: str = "") -> Notice:
    """An entry that matches nowhere is a problem, unless it may match in an environment that was left out."""
    everywhere = set(header.suites[suite].envs) <= set(header.columns) or entry in header.selection.targets
    where = "any environment" if everywhere else "the chosen environments"
    return Notice(f'suite {suite}: "{entry}" matches no test in {where}.{hint}', problem=everywhere)
