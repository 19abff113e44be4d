"""Following one test process: its events become journal lines, and whatever it leaves unsaid is accounted for."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec

from npumatrix import devices
from npumatrix.execute.endings import how_it_ended, last_traces
from npumatrix.inside import wire
from npumatrix.inside.observing.facts import Observation
from npumatrix.messages import Message, catalogue, testing
from npumatrix.plan.jobs import Job
from npumatrix.store.events import (
    Began,
    Call,
    Checked,
    Collected,
    Comparison,
    Event,
    Examined,
    Log,
    Notice,
    Outcome,
    Phase,
    Process,
    Result,
)
from npumatrix.subjects.mentions import mentioned_in

log = logging.getLogger(__name__)

_ALL_PASSED, _SOME_FAILED, _INTERNAL_ERROR, _NONE_COLLECTED = 0, 1, 3, 5
# pytest may count a failure where we have found that the test cannot run in such an environment.
_FAILURES_TAKEN_FOR_SKIPS = {
    testing.SIMULATOR_LIMIT.code,
    testing.IMPORTS_TORCH_NPU.code,
    testing.NEEDS_SOURCE_BUILD.code,
}
Lines = list[Event | Log]


@dataclass(frozen=True)
class Round:
    """What one process is asked to run."""

    # Empty for the job's first process, which finds out what there is.
    only: tuple[str, ...] = ()
    attempt: int = 1
    # What the numbered parameters of the file's ids stood for in that first process.
    identities: dict[str, str] = field(default_factory=dict)
    # Seconds, fewer than the timeout, after which a test is put off to a later part of the file.
    patience: float | None = None
    # "check" only runs `only` again for the value check, and "exit" only shows how a process of those tests ends.
    purpose: Literal["tests", "check", "exit"] = "tests"


class Attempt:
    """The runner's record of one test process.

    Give it each event with `translate`. When the process has exited, its attributes say what is left to do.
    """

    def __init__(self, job: Job, round_: Round, process: Process) -> None:
        self._job = job
        self._round = round_
        self._process = process
        self._collected: wire.TestsFound | None = None
        self._pytest_status: int | None = None
        self._file_outcomes: set[Outcome] = set()
        self._has_ended_a_test = False
        # Unlike that, this leaves out the tests that were reported without being run.
        self._has_run_a_test = False
        self._pytest_saw_failure = False
        self._is_garbled = False
        # The test that has begun and not ended, and what has been heard of it.
        self._running = ""
        self._began_at = 0.0
        self._failures: list[str] = []
        self._seen = Observation()
        self._printed = ""
        self._ran: list[str] = []
        self._has_begun_reruns = False
        self._rerun: wire.RerunBegan | None = None
        self._rerun_began_at = 0.0

        # The tests that still have no result, in order.
        self.remaining = dict.fromkeys(round_.only)
        self.failed: dict[str, None] = {}
        self.identities = round_.identities
        self.timed_out = False
        self.has_quit = False
        self.peak_memory = 0
        self.seconds_in_tests = 0.0
        self.seconds_in_reruns = 0.0
        # Its remaining tests are for a later part of the file.
        self.handed_back = False
        # Why the file must start again in a fresh process.
        self.needs_fresh = ""
        # Why the chip should be checked before it is used again.
        self.suspicion = ""
        # APIs that are in no module that the tests loaded.
        self.unresolved: list[str] = []
        # The round that would show whether what went wrong after its tests was their doing, or that of their reruns.
        self.exit_in_doubt: Round | None = None
        self.examined: dict[str, Examined] = {}

        self._handlers: dict[type, Callable[[Any], Lines]] = {
            wire.Preloaded: self._on_preloaded,
            wire.Printed: self._on_printed,
            wire.Shown: lambda _: [],
            wire.InputWanted: lambda _: [],
            wire.ChipsWanted: lambda _: [],
            wire.Answered: lambda _: [],
            wire.PrintedByFailure: self._on_printed_by_failure,
            wire.DebuggerEntered: self._on_debugger_entered,
            wire.DebuggerQuit: self._on_debugger_quit,
            wire.NeedsFreshProcess: self._on_needs_fresh_process,
            wire.FileEnded: self._on_file_ended,
            wire.TestsFound: self._on_collected,
            wire.TestBegan: self._on_test_began,
            wire.Seen: self._on_seen,
            wire.Failing: self._on_failing,
            wire.TestEnded: self._on_test_ended,
            wire.FailedLater: self._on_failed_later,
            wire.HandedBack: self._on_handed_back,
            wire.ReadyToCheck: lambda _: [],
            wire.RerunBegan: self._on_rerun_began,
            wire.RerunsEnded: self._on_reruns_ended,
            wire.Repeated: self._on_examined,
            wire.RanOnCpu: self._on_examined,
            wire.OperatorBlamed: self._on_examined,
            wire.Poisoned: self._on_poisoned,
            wire.Unresolved: self._on_unresolved,
            wire.InterfaceMissing: self._on_interface_missing,
            wire.TaskFinished: self._on_finished,
            wire.Malformed: self._on_malformed,
            wire.Exited: self._on_exited,
        }

    def translate(self, event: wire.Event) -> Iterator[Event | Log]:
        """Yield the journal lines and log text for one event."""
        gives_results = self._gives_results(event)
        failed = self.failed.copy() if self._has_begun_reruns else self.failed
        try:
            lines = self._handlers.get(type(event), self._on_unexpected)(event)
        except (msgspec.ValidationError, KeyError) as error:  # a value that the journal has no place for
            lines = self._on_malformed(wire.Malformed(f"{type(event).__name__}: {error}"))
        self.failed = failed
        for line in lines:
            if not isinstance(line, Result | Began | Collected):
                yield line
            elif self._has_begun_reruns and isinstance(line, Result) and line.troubled:
                yield from self._doubt_the_exit(line.message)
            elif gives_results:
                yield line

    def _gives_results(self, event: wire.Event) -> bool:
        if self._round.purpose == "exit":
            has_run_all = self._collected is not None and not self.remaining
            return has_run_all or isinstance(event, wire.FailedLater)
        return self._round.purpose == "tests"

    def _doubt_the_exit(self, what: str) -> Lines:
        """Record nothing of what has gone wrong, and have another process find out whether it does without reruns."""
        if self._ran:
            self.exit_in_doubt = Round(tuple(self._ran), self._round.attempt, self.identities, purpose="exit")
        headline = what.partition("\n")[0]
        return [Log(self._process.log, f"\n[npumatrix] not counted, as the value check had begun: {headline}\n")]

    def _on_preloaded(self, event: wire.Preloaded) -> Lines:
        """Note what the process was forked from."""
        log.debug("%s is forked after %s. %s", self._job.unit.file, ", ".join(event.steps), event.obstacle)
        return []

    def _on_printed(self, event: wire.Printed) -> Lines:
        """Append output to the file's log."""
        return [Log(self._process.log, event.text)]

    def _on_printed_by_failure(self, event: wire.PrintedByFailure) -> Lines:
        """Keep output for the result that comes next."""
        self._printed = event.text
        return []

    def _on_debugger_entered(self, event: wire.DebuggerEntered) -> Lines:
        """Warn, unless the test has failed already. What is typed at a prompt can make a test pass."""
        test = self._running or self._job.unit.file
        return [] if self._failures else [Notice.of(testing.DEBUGGER_USED(test=test), self._job.unit.env)]

    def _on_debugger_quit(self, event: wire.DebuggerQuit) -> Lines:
        """Make the run incomplete. The exit that follows is no fault."""
        self.has_quit = True
        return [*self.cut_short(), Notice.of(testing.DEBUGGER_QUIT(), problem=True)]

    def _on_needs_fresh_process(self, event: wire.NeedsFreshProcess) -> Lines:
        """Remember to start again. The exit that follows is no fault."""
        self.needs_fresh = event.why
        return []

    def _on_file_ended(self, event: wire.FileEnded) -> Lines:
        """Record an outcome of the file itself."""
        self._pytest_saw_failure |= event.reason is not None and event.reason.code in _FAILURES_TAKEN_FOR_SKIPS
        return [self._about_file(event.outcome, event.phase, self._word(event.reason), event.details)]

    def _on_collected(self, event: wire.TestsFound) -> Lines:
        """Record the file's tests, the first time. Later, account for those that a new process no longer finds."""
        self._collected = event
        lines: Lines = []
        if not self._round.only:
            self.identities = event.identities
            collected = Collected(*self._job.unit.key, event.tests, event.found, event.marks, event.unmatched)
            collected.disabled_entries = event.disabled_entries
            collected.identities = event.identities
            collected.digest = event.digest
            lines.append(collected)
        for test in self.remaining.keys() - set(event.mine):
            lines.append(self.give_up(test, testing.NOT_COLLECTED_AGAIN()))
        self.remaining = {} if self._round.purpose == "check" else dict.fromkeys(event.mine)
        return lines

    def _on_test_began(self, event: wire.TestBegan) -> Lines:
        """Record which test runs, so that it takes the blame if the process dies."""
        self._running, self._began_at = event.id, time.monotonic()
        self._ran.append(event.id)
        self._failures = []
        self._seen = Observation()
        return [Began(*self._job.unit.key, event.id)]

    def _on_seen(self, event: wire.Seen) -> Lines:
        """Keep the running test's calls, for the case that it never ends."""
        self._seen = event.observation
        return []

    def _on_failing(self, event: wire.Failing) -> Lines:
        """Keep a failure of the running test, for the case that it never ends."""
        self._failures.append(event.message)
        return []

    def _on_test_ended(self, event: wire.TestEnded) -> Lines:
        """Record a test's result."""
        self._has_run_a_test |= event.id == self._running
        reason = self._word(event.reason)
        result = self._about_test(event.id, event.outcome, event.phase, reason, event.details, event.observation)
        result.seconds = event.seconds
        self.seconds_in_tests += event.seconds
        result.output, self._printed = self._printed, ""
        result.flaky = event.flaky
        result.comparison = msgspec.convert(event.comparison, Comparison | None, from_attributes=True)
        return [result]

    def _on_failed_later(self, event: wire.FailedLater) -> Lines:
        """Add a failure to the result that a test already has, or to the file's. The running test goes on."""
        reason = self._word(event.reason)
        if not event.id:
            phase: Phase = "exit" if self._has_run_a_test else "collection"
            return [self._about_file("error", phase, reason, event.details)]
        return [self._about_test(event.id, "failed", "call", reason, event.details, Observation())]

    def _on_handed_back(self, event: wire.HandedBack) -> Lines:
        """Remember that the remaining tests were left on purpose."""
        self.handed_back = True
        return []

    def _on_rerun_began(self, event: wire.RerunBegan) -> Lines:
        """Remember what is being checked, for the case that the process dies of it."""
        self._has_begun_reruns = True
        if self._rerun is None:  # a test is run several times for one API
            self._rerun_began_at = time.monotonic()
        self._rerun = event
        return []

    def _on_reruns_ended(self, event: wire.RerunsEnded) -> Lines:
        """Record whether a test noticed that an API's results were spoiled."""
        if self._rerun:
            self.seconds_in_reruns += time.monotonic() - self._rerun_began_at
        self._rerun = None
        note = Log(self._process.log, f"\n[npumatrix] value check of {event.api} in {event.id}: {event.check}")
        return [Checked(*self._job.unit.key, event.id, event.api, event.check), note]

    def _on_examined(self, event: wire.Repeated | wire.RanOnCpu | wire.OperatorBlamed) -> Lines:
        """Gather what further runs of a test show, for `triage`."""

        def result_of(run: wire.TestEnded) -> Result:
            result = self._result(event.id, run.outcome, run.phase, self._word(run.reason), run.details)
            result.seconds = run.seconds
            return result

        examined = self.examined.setdefault(event.id, Examined(*self._job.unit.key, event.id))
        if isinstance(event, wire.Repeated):
            examined.repeats, examined.is_device_started = list(map(result_of, event.results)), event.is_device_started
        elif isinstance(event, wire.RanOnCpu):
            examined.on_cpu = result_of(event.result) if event.result else None
            examined.out_of_reach = tuple(event.out_of_reach)
        else:
            examined.operator = event.operator
        return []

    def _on_poisoned(self, event: wire.Poisoned) -> Lines:
        """Remember to check the chip. The exit that follows is no further fault."""
        self.suspicion = event.why
        return []

    def _on_unresolved(self, event: wire.Unresolved) -> Lines:
        """Remember the APIs that may not exist, to be looked up afterwards."""
        self.unresolved = event.apis
        return []

    def _on_interface_missing(self, event: wire.InterfaceMissing) -> Lines:
        """Warn that this environment lacks a private interface."""
        message = testing.INTERFACE_MISSING(name=event.name, consequence=event.consequence)
        return [Notice.of(message, self._job.unit.env)]

    def _on_finished(self, event: wire.TaskFinished) -> Lines:
        """Remember that pytest has returned, so that whatever goes wrong now does so at exit."""
        self._pytest_status = event.status
        return []

    def _on_malformed(self, event: wire.Malformed) -> Lines:
        """Make the file an error, since what was lost may have been a failure."""
        self._is_garbled = True
        return [self._about_file("error", "exit", testing.MALFORMED_EVENT(text=event.text))]

    def _on_unexpected(self, event: wire.Event) -> Lines:
        """Treat an event that belongs to another kind of task as malformed."""
        return self._on_malformed(wire.Malformed(repr(event)))

    def _on_exited(self, event: wire.Exited) -> Lines:
        """Blame an abnormal end on the running test, or else on the file."""
        self.peak_memory = event.memory.peak
        self.stop_clock()
        if self._has_begun_reruns and (event.status != 0 or self._pytest_status is None):
            return self._died_after_reruns(event)
        if self.needs_fresh or self.has_quit or event.cause == "poisoned":
            return []
        if self._may_have_inherited_memory(event):
            self.suspicion = "the last one ran out of memory, which its earlier tests may have held"
            return []
        if event.cause == "timeout" and self._round.patience and self._running:
            self.handed_back = True
            self.suspicion = "a test was stopped at the end of its file's turn"
            return self.cut_short()
        self.timed_out = event.cause == "timeout"
        if event.status != 0 or self._running:
            self.suspicion = "a test process ended abnormally"
        lines: Lines = []
        if blame := self._blame_for(event):
            lines.append(blame)
        # A new process that got nowhere would get nowhere again.
        if not self._has_ended_a_test and not self.handed_back:
            for test in list(self.remaining):
                lines.append(self.give_up(test, testing.NOT_REACHED()))
        return lines

    def _died_after_reruns(self, exited: wire.Exited) -> Lines:
        self.suspicion = self.suspicion or "a test process ended abnormally"
        lines = self._doubt_the_exit(f"the process ended with status {exited.status} ({exited.cause})")
        if rerun := self._rerun:
            lines += self._on_reruns_ended(wire.RerunsEnded(rerun.id, rerun.api, "inconclusive"))
        return lines

    def _may_have_inherited_memory(self, exited: wire.Exited) -> bool:
        """Whether the process ran out of memory after other tests. Only a new one shows what this test needs."""
        if exited.cause not in ("memory", "host-memory") or not self.remaining:
            return False
        has_failed = bool(self._running and self._failures)
        return self._has_run_a_test and not has_failed

    def _blame_for(self, exited: wire.Exited) -> Result | None:
        timeout, traces = self._job.setting.timeout, last_traces(exited)
        if self._running and not self._is_garbled:
            how = how_it_ended(exited, timeout, testing.DURING_THE_TEST)
            details = "\n\n".join([traces, *self._failures])
            if exited.cause == "host-memory" and not self._failures:  # which says nothing about the test
                return self._about_test(self._running, "error", "environment", how, details, self._seen)
            outcome: Outcome = "timeout" if self.timed_out else "crashed"
            return self._about_test(self._running, outcome, "call", how, details, self._seen)

        phase: Phase = "exit" if self._collected else "collection"
        if self._pytest_status is None:
            when = testing.BETWEEN_TESTS if self._collected else testing.DURING_COLLECTION
            outcome = "timeout" if self.timed_out else "error"
            how = how_it_ended(exited, timeout, when)
            return self._about_file(outcome, phase, how, devices.with_known_cause(traces))
        if exited.status != 0:
            return self._about_file("error", "exit", how_it_ended(exited, timeout, testing.AT_EXIT), traces)
        if not self._status_is_explained():
            return self._about_file("error", phase, testing.PYTEST_FAILED(status=self._pytest_status), traces)
        return None

    def _status_is_explained(self) -> bool:
        """Whether pytest's exit status agrees with the events that it sent."""
        if self._file_outcomes - {"skipped"}:
            return True
        # A file that was skipped as a whole has whichever status the manner of its skip gives.
        if self._file_outcomes and not self._has_run_a_test:
            return self._pytest_status != _INTERNAL_ERROR
        if self._pytest_status == _SOME_FAILED:
            return self._pytest_saw_failure
        return self._collected is not None and self._pytest_status in (_ALL_PASSED, _NONE_COLLECTED)

    def stop_clock(self) -> None:
        """Count the time of a test that will never end."""
        if self._running and self._began_at:
            self.seconds_in_tests += time.monotonic() - self._began_at
        self._began_at = 0.0

    def cut_short(self) -> Lines:
        """Return what must be recorded of a process that is ended from outside: a failure that its test has had."""
        if not (self._running and self._failures) or self._round.purpose != "tests":
            return []
        return [self._about_test(self._running, "failed", "call", None, "\n\n".join(self._failures), self._seen)]

    def give_up(self, test: str, why: Message) -> Result:
        """Return the result of a test that will not be run."""
        return self._about_test(test, "not-run", "collection", why, "", Observation())

    def _about_test(
        self, test: str, outcome: Outcome, phase: Phase, reason: Message | None, details: str, seen: Observation
    ) -> Result:
        result = self._result(test, outcome, phase, reason, details)
        result.attempt = self._round.attempt
        for name, fact in vars(seen).items():
            setattr(result, name, fact)
        result.calls = msgspec.convert(seen.calls, dict[str, Call] | None, from_attributes=True)
        if self._collected:
            result.marks = tuple(self._collected.marks.get(test, ()))

        if outcome != "not-run":
            self._has_ended_a_test = True
        if result.failed:
            self.failed[test] = None
        if result.failed or result.code in _FAILURES_TAKEN_FOR_SKIPS:
            self._pytest_saw_failure = True
        if test == self._running:
            self._running = ""
        self.remaining.pop(test, None)
        return result

    def _about_file(self, outcome: Outcome, phase: Phase, reason: Message | None, details: str = "") -> Result:
        self._file_outcomes.add(outcome)
        unit, setting = self._job.unit, self._job.setting
        result = self._result(unit.file, outcome, phase, reason, details)
        result.marks = mentioned_in(setting.text_of(unit.file), setting.suite.apis)
        return result

    def _result(self, subject: str, outcome: Outcome, phase: Phase, reason: Message | None, details: str) -> Result:
        result = Result(*self._job.unit.key, subject, outcome, details, phase, process=self._process)
        if reason:
            result.message = f"{reason.text}\n\n{details}".strip()
            result.code, result.values = reason.code, reason.values
        elif outcome in ("failed", "error"):
            result.message = devices.with_known_cause(details)
        return result

    def _word(self, reason: wire.Reason | None) -> Message | None:
        if reason is None:
            return None
        if reason.code == testing.DISABLED.code:
            why = reason.values["reason"]
            return testing.DISABLED(list=reason.values["list"], reason=f": {why}" if why else "")
        return catalogue()[reason.code](**reason.values)
