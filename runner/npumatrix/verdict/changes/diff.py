"""What changed between two runs, or between two environments."""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from npumatrix.base.errors import Exit
from npumatrix.inside import patterns
from npumatrix.inside.node_ids import TestId
from npumatrix.messages import results as messages
from npumatrix.messages.translation import tr_later
from npumatrix.store.events import Notice, Result, WaiverRecord
from npumatrix.store.run import Run, counted_as
from npumatrix.store.stored_run import StoredRun
from npumatrix.verdict import status
from npumatrix.verdict.causes import identity
from npumatrix.verdict.cells import proof
from npumatrix.verdict.cells.inputs import inputs_of
from npumatrix.verdict.cells.judging import without
from npumatrix.verdict.cells.table import Cell, Table
from npumatrix.verdict.changes import surroundings
from npumatrix.verdict.waivers.known import Known, expects_removal

REGRESSIONS = tr_later("Regressions")
NOW_SKIPPED = tr_later("Passed before, skipped now")
LOST_PROOF = tr_later("Lost proof")
REMOVED = tr_later("Removed")
WAIVED = tr_later("Waived")
FIXES = tr_later("Fixes")
NOW_FLAKY = tr_later("Flaky now")
OTHER = tr_later("Other changes")
ADDED = tr_later("Added")
LEFT_OUT = tr_later("Left out by a filter or a date")
SURROUNDINGS = tr_later("What changed around them")

# Each kind of change, in the order in which they are shown, and its key for programs.
KEYS = {
    REGRESSIONS: "regressions",
    NOW_SKIPPED: "now_skipped",
    LOST_PROOF: "lost_proof",
    REMOVED: "removed",
    WAIVED: "waived",
    FIXES: "fixes",
    NOW_FLAKY: "now_flaky",
    OTHER: "other",
    ADDED: "added",
    LEFT_OUT: "left_out",
    SURROUNDINGS: "surroundings",
}
KINDS = tuple(KEYS)
BAD_KINDS = (REGRESSIONS, NOW_SKIPPED, LOST_PROOF, REMOVED)
EVERY_TEST = "every test"

# An old environment and a new one. None stands for a partner that is missing.
Pair = tuple[str | None, str | None]


class Change(NamedTuple):
    env: str
    # An API, a test's id, or one of the surroundings.
    subject: str
    before: str
    after: str


@dataclass
class Diff:
    """The changes between two runs, by kind."""

    changes: dict[str, list[Change]] = field(default_factory=lambda: defaultdict(list))
    old: Run | None = None
    new: Run | None = None
    # Why the compared columns of the new run are incomplete.
    problems: list[Notice] = field(default_factory=list)
    # What else a reader should know, such as waivers that can go.
    notes: list[Notice] = field(default_factory=list)
    # Those that kept a change from being a regression.
    waivers: list[WaiverRecord] = field(default_factory=list)

    @property
    def regressed(self) -> bool:
        return any(self.changes.get(kind) for kind in BAD_KINDS)

    @property
    def by_key(self) -> dict[str, list[Change]]:
        """The changes under keys that never change. Every key is present."""
        return {key: self.changes.get(kind, []) for kind, key in KEYS.items()}

    @property
    def exit_status(self) -> Exit:
        if self.problems:
            return Exit.INCOMPLETE
        if self.regressed:
            return Exit.FAILED
        if self.new and status.emptiness(self.new):
            return Exit.INCOMPLETE
        return Exit.GOOD


def pair_by_name(old: Table, new: Table) -> list[Pair]:
    """Pair each environment with the one of the same name."""
    pairs: list[Pair] = []
    for env in old.envs:
        pairs.append((env, env if env in new.envs else None))
    for env in new.envs:
        if env not in old.envs:
            pairs.append((None, env))
    return pairs


def compare(
    old: Table, new: Table, pairs: Sequence[Pair], known: Known | None = None, *, rehearsal: bool = False
) -> Diff:
    """Compare the columns that `pairs` puts together.

    What `known` covers is no regression; it defaults to the new run's own waivers. In a `rehearsal`, the simulator
    is as good as an NPU.
    """
    known = known or status.known(new.run)
    diff = Diff(old=old.run, new=new.run)
    for old_env, new_env in pairs:
        if old_env and new_env:
            label = new_env if old_env == new_env else f"{old_env} -> {new_env}"
            only = _tests_that_differ(old.run, old_env, new.run, new_env)
            found = _Comparison(_Column(old, old_env, only), _Column(new, new_env, only), known, rehearsal).changes()
        elif old_env:
            label, found = old_env, _lost_column(_Column(old, old_env), new.run, known)
        elif new_env:
            label, found = new_env, _added_column(_Column(new, new_env), known)
        else:
            continue
        for kind, subject, before, after, waived_by in found:
            diff.changes[kind].append(Change(label, subject, before, after))
            diff.waivers += waived_by
    compared = {"", *(new_env for _, new_env in pairs)}
    diff.problems = [problem for problem in status.problems(new.run, known) if problem.env in compared]
    return diff


def _tests_that_differ(old: Run, old_env: str, new: Run, new_env: str) -> set[str] | None:
    """Return the few tests that are worth reading, if the runs' databases can tell."""
    if isinstance(old, StoredRun) and isinstance(new, StoredRun):
        return old.ids_that_differ(old_env, new, new_env)
    return None


def compared_of_message(result: Result) -> object:
    """Return all that a comparison heeds of a result's message."""
    failures = identity.failures_of(result) if result.troubled else ()
    return [(failure.subtest, failure.statement, failure.error) for failure in failures]


class _Found(NamedTuple):
    kind: str
    subject: str
    before: str
    after: str
    waived_by: Sequence[WaiverRecord] = ()

    def unless_waived(self, by: Sequence[WaiverRecord]) -> "_Found":
        return self._replace(kind=WAIVED, waived_by=by) if by else self


class _Column:
    """One environment's tests by id. Suites are left out, since they get renamed."""

    def __init__(self, table: Table, env: str, only: Set[str] | None = None) -> None:
        """`only` has the tests that may have changed. The results of whole files are always read."""
        self.table, self.run, self.env = table, table.run, env
        self.device = proof.device_of(table.run, env)
        self.files = self.run.files_with_results(env)
        self.tests: dict[str, Result] = {}
        # The names of the rows that each test is in.
        self.rows: dict[str, list[str]] = defaultdict(list)
        results = self.run.tests_of(env) if only is None else self.run.with_ids(only | self.files, env)
        for result in sorted(results, key=self._place_in_table):
            self.rows[result.id] += table.names_of_rows(result)
            # Where two suites run one test, the worse result stands.
            other = self.tests.setdefault(result.id, result)
            if other is not result and _badness(result) > _badness(other):
                self.tests[result.id] = result
        self._of_whole_files = [result for result in self.tests.values() if result.id == result.file]

    def _place_in_table(self, result: Result) -> int:
        return min(map(self._place_of_row.__getitem__, self.table.names_of_rows(result)))

    @cached_property
    def _place_of_row(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self.table.rows)}

    def cell(self, api: str) -> Cell:
        if api in self.table.rows:
            return self.table.rows[api][self.env]
        return Cell(api, self.env, self.device)

    def in_place_of(self, test: Result) -> Result | None:
        """Return the result of the file, or of a suite's whole entry, that kept a test from having its own."""
        # A crash at exit comes after the tests, and keeps none from running.
        if (own_file := self.tests.get(test.file)) and own_file.phase != "exit":
            return own_file
        if test.file in self.files:
            return None
        for entry in self._of_whole_files:
            is_above = entry.id == "." or test.file.startswith(f"{entry.id.rstrip('/')}/")
            if entry.suite == test.suite and (is_above or patterns.matches(entry.id, test.file)):
                return entry
        return None


def _badness(result: Result) -> tuple[bool, bool, bool]:
    return result.troubled, result.outcome != "passed", result.flaky


class _Comparison:
    """Compares two columns."""

    def __init__(self, old: _Column, new: _Column, known: Known, rehearsal: bool) -> None:
        self._old, self._new, self._known, self._rehearsal = old, new, known, rehearsal
        self._same_env = old.env == new.env
        self._narrowed = status.is_narrower(new.run.header.selection, old.run.header.selection)
        self._too_old = set(new.run.plan.too_old.get(new.env, ())) if new.run.plan else set()
        self._cut_short = {state.unit.file for state in new.run.left_out if state.unit.env == new.env}
        # The tests whose change is no regression, because it is waived or they were left out.
        self._excused: set[str] = set()

    def changes(self) -> Iterator[_Found]:
        # A cell is judged by what became of its tests, but is the first thing that a reader wants to see.
        of_tests = list(self._tests())
        if self._same_env and self._lost_device():
            yield _Found(LOST_PROOF, EVERY_TEST, self._old.device, self._new.device)
        for api, row in self._old.table.rows.items():
            if found := self._cell(row[self._old.env], self._new.cell(api)):
                yield found
        yield from of_tests
        for name, before, after in surroundings.changes(self._old.run, self._old.env, self._new.run, self._new.env):
            yield _Found(SURROUNDINGS, name, before, after)

    def _lost_device(self) -> bool:
        if self._new.device == "cpu":
            return self._old.device != "cpu"
        return self._lost_hardware(self._old.device, self._new.device)

    def _lost_hardware(self, before: str | None, after: str | None) -> bool:
        return (before, after) == ("npu", "sim") and not self._rehearsal

    def _tests(self) -> Iterator[_Found]:
        for name, before in self._old.tests.items():
            after = self._new.tests.get(name)
            found = self._vanished(before) if after is None else self._changed(before, after)
            if found:
                if found.kind in (WAIVED, LEFT_OUT):
                    self._excused.add(name)
                yield found
        for name, after in self._new.tests.items():
            if name not in self._old.tests:
                yield _added(after, self._new.rows[name], self._known)

    def _changed(self, before: Result, after: Result) -> _Found | None:
        found = _Found(self._kind(before, after), before.id, _state(before), _state(after))
        if before.outcome == after.outcome == "passed" and found.kind not in BAD_KINDS:
            found = _lost_proof(before, after) or found
        if not found.kind:
            return None
        if found.before == found.after:
            found = found._replace(after=f"{found.after}, differently")
        if found.kind in BAD_KINDS:
            return found.unless_waived(self._known.waivers_for(after, self._new.rows[after.id]))
        return found

    def _kind(self, before: Result, after: Result) -> str:
        if after.troubled and before.troubled and before.outcome != "not-run":
            if before.outcome == after.outcome and _fail_alike(before, after):
                return ""
            # Two versions often word one failure differently.
            return REGRESSIONS if self._same_env else OTHER
        if _state(before) == _state(after):
            return ""
        if after.troubled:
            return REGRESSIONS
        if after.crashed_before_passing:
            return OTHER if before.troubled else REGRESSIONS
        if before.outcome == "passed":
            if after.outcome != "passed":
                return NOW_SKIPPED
            return NOW_FLAKY if after.flaky else ""
        if after.outcome == "passed" and before.outcome != "not-run":
            return FIXES
        return OTHER

    def _vanished(self, before: Result) -> _Found | None:
        if before.file in self._cut_short:
            return _Found(LEFT_OUT, before.id, _state(before), "")
        if before.id == before.file:
            # It stood for tests that could not be run, or for all that a suite's entry holds.
            if before.file in self._new.files:
                return _Found(FIXES, before.id, _state(before), tr_later("ran")) if before.troubled else None
            if before.phase in ("environment", "source", "patch") and not before.file.endswith(".py"):
                return None
            if before.code == messages.NO_TESTS.code:
                return None
        elif stand_in := self._new.in_place_of(before):
            return self._changed(before, stand_in) if before.outcome == "passed" else None

        if self._narrowed or self._aged_out(before):
            return _Found(LEFT_OUT, before.id, _state(before), "")
        accepting = self._known.waivers_for_removal(before.id, self._new.env, self._old.rows[before.id])
        return _Found(REMOVED, before.id, _state(before), "").unless_waived(accepting)

    def _aged_out(self, test: Result) -> bool:
        """Whether a test is absent only because it is no longer recent enough for its suite."""
        state = self._new.run.files.get((self._new.env, test.suite, test.file))
        if state is None:
            return test.file in self._too_old
        if not state.unit.functions:
            return False
        return not any(map(TestId.parse(test.id).comes_from, state.unit.functions))

    def _cell(self, before: Cell, after: Cell) -> _Found | None:
        found = self._cell_change(before, after)
        if found is None or found.kind not in BAD_KINDS:
            return found
        if self._narrowed and not after.tests:
            return None
        row = before.api, self._new.env
        if accepting := self._known.waivers_for_row(*row) or self._known.waivers_for_shortfall(*row, "weaker"):
            return found.unless_waived(accepting)
        # What is excused for a cell's tests is excused for the cell.
        rest_before = without(before, lambda test: test.id in self._excused)
        rest_after = without(after, lambda test: test.id in self._excused or self._known.covers(test))
        if rest := self._cell_change(rest_before, rest_after):
            return found if rest.kind in BAD_KINDS else None
        return None

    def _cell_change(self, before: Cell, after: Cell) -> _Found | None:
        # A file's row says no more than its tests do.
        if not before.word.tests_passed or before.is_file:
            return None
        if after.status == "skip":
            return _Found(NOW_SKIPPED, before.api, before.status, "skip")
        if after.status == "n/a":
            return _Found(REMOVED, before.api, before.status, "")
        if not after.word.tests_passed:
            return _Found(REGRESSIONS, before.api, before.status, after.status)
        if before.proof == after.proof:
            return None
        is_lost = _is_weaker(before, after) or self._lost_hardware(before.proof, after.proof)
        return _Found(LOST_PROOF if is_lost else OTHER, before.api, before.proof or "none", after.proof or "none")


def _is_weaker(before: Cell, after: Cell) -> bool:
    """Compare two cells whose tests passed, and whose proofs differ."""
    if before.proof == "unchecked":
        return not after.has_proof
    if not before.has_proof:
        return False
    if after.proof == "unchecked":
        # A run from before results were checked, or one that ended too early for that, shows nothing either way.
        was_checked = any(test.checks is not None or test.comparison for test in before.tests)
        return was_checked and any(proof.check_of(after.api, test) for test in after.tests)
    return not after.has_proof or proof.rank(after.proof) < proof.rank(before.proof)


def _state(result: Result) -> str:
    if result.crashed_before_passing:
        return "crashed, then passed"
    return counted_as(result)


def _fail_alike(before: Result, after: Result) -> bool:
    return set(identity.failures_of(after)) <= set(identity.failures_of(before))


def _lost_proof(before: Result, after: Result) -> _Found | None:
    """Compare two passes of one test. Its cell may not show the loss, if another test still proves the API."""
    operators = sorted(set(after.fallbacks) - set(before.fallbacks))
    if operators and before.used_device is not None:
        return _Found(LOST_PROOF, before.id, "passed", f"fallback: {', '.join(operators)}")
    if before.used_device and after.used_device is False:
        return _Found(LOST_PROOF, before.id, "used the device", "did not")
    if before.used_device and after.downcast and not before.downcast:
        return _Found(LOST_PROOF, before.id, "passed", "downcast")
    if before.comparison and after.comparison and before.comparison.finding == "value" != after.comparison.finding:
        return _Found(LOST_PROOF, before.id, "compared by value", after.comparison.finding)
    for name, finding in inputs_of(after).items():
        if finding != "right" and inputs_of(before).get(name) == "right":
            return _Found(LOST_PROOF, before.id, f"{name}: right", finding)
    if before.calls and after.calls:
        for api, call in after.calls.items():
            earlier = before.calls.get(api)
            if call.direct and earlier and "device" in earlier.returned_on and "device" not in call.returned_on:
                return _Found(LOST_PROOF, before.id, f"{api} worked on the device", "did not")
    return None


def _added(result: Result, rows: Sequence[str], known: Known) -> _Found:
    if result.troubled or result.crashed_before_passing:
        return _Found(REGRESSIONS, result.id, "", _state(result)).unless_waived(known.waivers_for(result, rows))
    return _Found(ADDED, result.id, "", _state(result))


def _added_column(column: _Column, known: Known) -> Iterator[_Found]:
    yield _Found(ADDED, EVERY_TEST, "", "present")
    for result in column.tests.values():
        if result.troubled:
            yield _added(result, column.rows[result.id], known)


def _lost_column(column: _Column, new: Run, known: Known) -> Iterator[_Found]:
    if column.env in new.header.matrix and (new.header.selection.envs or status.filters_of(new)):
        yield _Found(LEFT_OUT, EVERY_TEST, "present", "")
    else:
        yield _Found(REMOVED, EVERY_TEST, "present", "").unless_waived(_waivers_for_column(column, known))


def _waivers_for_column(column: _Column, known: Known) -> list[WaiverRecord]:
    """Return the waivers that accept the loss of a whole environment. It is the one use of a waiver for everything."""
    for waiver in known.for_everything:
        if column.env in waiver.envs and expects_removal(waiver):
            return [waiver]
    accepting: list[WaiverRecord] = []
    for test in column.tests:
        for_test = known.waivers_for_removal(test, column.env, column.rows[test])
        if not for_test:
            return []
        accepting += for_test
    return accepting
