"""One job from start to end: as many processes as its crashes and retries call for."""

import logging
import re
import time
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from npumatrix.base import files, redaction
from npumatrix.base.errors import ChipTakenError, SetupError, StoppedError, message_of
from npumatrix.base.redaction import Redactor
from npumatrix.base.text import counted
from npumatrix.execute import fixed_ports
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.attempt import Attempt, Round
from npumatrix.execute.debugging import Conversation
from npumatrix.execute.lost_chips import ProcessFailures, SecondChances
from npumatrix.execute.machine import Machine
from npumatrix.execute.servers import tasks
from npumatrix.execute.value_check import ValueCheck
from npumatrix.inside import wire
from npumatrix.messages import Message, testing
from npumatrix.plan.choosing.disabled import groups_for
from npumatrix.plan.jobs import Job
from npumatrix.sources.diffs import PatchError
from npumatrix.store.events import Blocked, ChipTime, Ended, Event, Log, Paused, Phase, Process
from npumatrix.store.recorder import Emit, scrubbed

log = logging.getLogger(__name__)

# A file may not hold a chip for ever. Beyond either limit, its remaining tests are not run.
MOST_RESTARTS = 100
MOST_TIMEOUTS = 5
_MOST_CANN_LOGS = 32
_CANN_LOG_BYTES = 1 << 19


def run_job(machine: Machine, job: Job, emit: Emit) -> None:
    """Run one job on a machine. Whatever goes wrong becomes that file's error, and ends no other job."""
    redaction.learn(job.setting.variables)  # a Ray node has not read the matrix
    emit = _scrubbing(emit, redaction.redactor())
    file_run = _FileRun(machine, job, emit)
    try:
        file_run.run()
    except StoppedError:
        raise
    except PatchError as error:
        emit([_blocked(job, "patch", message_of(error))])
    except (SetupError, OSError) as error:
        emit([_blocked(job, "environment", message_of(error))])
    except Exception as error:
        log.exception("internal error while running %s on %s", job.unit.file, job.unit.env)
        file_run.note_in_log(f"internal error:\n{''.join(traceback.format_exception(error))}")
        emit([_blocked(job, "environment", testing.INTERNAL_ERROR(error=repr(error)))])


def _blocked(job: Job, phase: Phase, why: Message) -> Blocked:
    return Blocked(*job.unit.key, "error", phase, why.text, code=why.code, values=why.values)


def _scrubbing(emit: Emit, redactor: Redactor) -> Emit:
    """Wrap `emit` so that secrets are removed on the machine that knows them."""

    def scrub_and_emit(items: Sequence[Event | Log]) -> None:
        events, logs = [], []
        for item in items:
            if isinstance(item, Log):
                logs.append(Log(item.path, redactor.scrub(item.text)))
            else:
                events.append(item)
        emit([*scrubbed(events, redactor), *logs])

    return scrub_and_emit


class _FileRun:
    def __init__(self, machine: Machine, job: Job, emit: Emit) -> None:
        self._machine = machine
        self._job = job
        self._emit = emit
        self._text = job.edits.get(job.unit.file) or job.setting.text_of(job.unit.file)
        shard = f".shard-{job.slice.number + 1}" if job.slice.of > 1 else ""
        part = f".part-{job.part.number + 1}" if job.part.number else ""
        self._log = f"logs/{job.unit.env}/{job.unit.suite}/{job.unit.file}{shard}{part}.log"
        # What the next process is to run. None when the job is done.
        only = tuple(test for test in job.part.only if test not in job.done) or job.part.only
        patience = job.turn.patience if job.turn and job.turn.patience < job.setting.timeout else None
        self._round: Round | None = Round(only, identities=job.part.identities, patience=patience)
        # Why its processes are not forked, once there is a reason.
        self._why_fresh = "" if job.setting.suite.fork else "its suite has fork = false"
        self._has_lost_chips = False
        self._second_chances = SecondChances()
        # What comes after the tests that a dead chip has made it run again.
        self._put_off: list[Round] = []
        self._check = ValueCheck(job)
        self._failed: list[str] = []
        self._restarts = 0
        self._timeouts = 0
        self._seconds = 0.0
        self._peak_memory = 0
        self._chip_time = ChipTime()
        # The seconds spent so on the present chips.
        self._in_tests = self._in_checks = 0.0

    def run(self) -> None:
        job = self._job
        has_fixed_port = fixed_ports.is_fixed(job, self._text, self._emit)
        with self._machine.hold_fixed_ports() if has_fixed_port else nullcontext():
            lease_late = True
            while self._round:
                try:
                    self._run_on_some_chips(lease_late)
                except ChipTakenError:
                    log.debug("%s starts again, because its chip was taken", job.unit.file)
                    lease_late = False
                except BaseException:
                    if self._chip_time.held:
                        self._emit([Paused(*job.unit.key, 0.0, chip_time=self._chip_time)])
                    raise
        seconds = round(self._seconds, 3)
        self._emit([Ended(*job.unit.key, seconds, peak_memory=self._peak_memory, chip_time=self._chip_time)])

    def _run_on_some_chips(self, lease_late: bool) -> None:
        with self._machine.allocate(self._job.setting, self._emit, lease_late=lease_late) as allocation:
            try:
                self._run_while_healthy(allocation)
            finally:
                self._count_chip_time(allocation)

    def _count_chip_time(self, allocation: Allocation) -> None:
        chips = len(allocation.chips) / self._job.setting.demand.share
        held = allocation.tenancy.seconds_held
        self._chip_time += ChipTime(chips * held, chips * self._in_tests, chips * self._in_checks)
        self._in_tests = self._in_checks = 0.0

    def _run_while_healthy(self, allocation: Allocation) -> None:
        """Run processes until the job is done, or until it needs other chips."""
        # Whatever killed the last chip may have killed these too, and the test would then take the blame.
        if self._has_lost_chips and not self._are_sound(allocation, "another chip has died"):
            return
        while last := self._round:
            failures, preload = ProcessFailures(last), self._preload(allocation)
            try:
                # No other job may have the chips between a failure and their check.
                with allocation.tenancy.keeping():
                    attempt = self._run_process(allocation, last, preload, failures)
                    suspicion = attempt.suspicion or failures.suspicion
                    self._has_lost_chips = bool(suspicion) and not self._are_sound(allocation, suspicion)
            except Exception:
                self._emit(failures.held)
                raise
            if self._has_lost_chips:
                self._round = self._round_after_losing_chips(last, attempt, failures)
                return
            self._emit(failures.held)
            self._round = None if attempt.has_quit else self._next_round(last, attempt) or self._take_put_off()
            self._machine.look_up(allocation, attempt.unresolved, self._emit)

    def _are_sound(self, allocation: Allocation, suspicion: str) -> bool:
        return self._machine.check_chips(allocation, suspicion, self._emit)

    def _take_put_off(self) -> Round | None:
        return self._put_off.pop() if self._put_off else self._check.next_round()

    def _round_after_losing_chips(self, last: Round, attempt: Attempt, failures: ProcessFailures) -> Round | None:
        lines, again = self._second_chances.withdraw(failures)
        self._emit(lines)
        if self._job.unit.file in again:
            self.note_in_log("the chip has died, so the file starts again on another")
            return last
        attempt.failed.clear()  # a retry of one that stands could kill a third chip
        following = self._next_round(last, attempt)
        if not again:
            return following or self._take_put_off()
        self._put_off += filter(None, [following])
        self.note_in_log(f"the chip has died, so another runs {counted(len(again), 'test')} again")
        return Round(tuple(again), last.attempt, attempt.identities)

    def _next_round(self, last: Round, attempt: Attempt) -> Round | None:
        self._failed += attempt.failed
        self._timeouts += attempt.timed_out
        self._peak_memory = max(self._peak_memory, attempt.peak_memory)
        if attempt.needs_fresh:
            self._why_fresh = attempt.needs_fresh
            self.note_in_log(f"starting again in a fresh process: {attempt.needs_fresh}")
            return last
        if last.purpose != "tests" or (self._failed and self._job.debugging.exit_first):
            return None
        if limit := self._limit_reached():
            self.note_in_log(limit.text)
            self._emit([attempt.give_up(test, limit) for test in list(attempt.remaining)])
            return None
        if attempt.remaining and not (attempt.handed_back or self._is_turn_over(last)):
            self._restarts += 1
            why = attempt.suspicion or "the last one ended early"
            self.note_in_log(f"a new process runs the remaining {counted(len(attempt.remaining), 'test')}: {why}")
            return Round(tuple(attempt.remaining), last.attempt, attempt.identities, last.patience)
        if self._failed and last.attempt <= self._job.setting.retries and not self._job.debugging.pdb:
            failed, self._failed = tuple(self._failed), []
            self._why_fresh = "it is a retry"
            self.note_in_log(f"a fresh process makes attempt {last.attempt + 1} at {counted(len(failed), 'test')}")
            return Round(failed, last.attempt + 1, attempt.identities)
        return None

    def _is_turn_over(self, last: Round) -> bool:
        """Whether to hand back the tests that a process did not get to. Retries are always made."""
        turn = self._job.turn
        return turn is not None and last.attempt == 1 and self._seconds > turn.seconds

    def _limit_reached(self) -> Message | None:
        if self._timeouts >= MOST_TIMEOUTS:
            return testing.TOO_MANY_TIMEOUTS(count=self._timeouts)
        if self._restarts >= MOST_RESTARTS:
            return testing.TOO_MANY_RESTARTS(count=self._restarts)
        return None

    def _run_process(
        self, allocation: Allocation, round_: Round, preload: Sequence[str], failures: ProcessFailures
    ) -> Attempt:
        job, machine = self._job, self._machine
        chips = tuple(chip.physical for chip in allocation.chips)
        process = Process(machine.name, chips, "forked" if preload else "fresh", self._log)
        attempt = Attempt(job, round_, process)
        started = time.monotonic() - allocation.tenancy.seconds_waited
        held_before = allocation.tenancy.seconds_held
        with allocation.folder() as folder, Conversation(job.debugging.console, folder) as conversation:
            task = self._task(allocation, round_, folder)
            try:
                for batch in tasks.perform(
                    allocation, task, folder, preload, job.setting.timeout, patience=round_.patience
                ):
                    lines = [line for event in batch for line in failures.sift(attempt.translate(event))]
                    self._check.follow(lines)
                    self._emit(lines)
                    self._check.answer(batch, folder)
                    conversation.follow(batch)
            except StoppedError:
                attempt.stop_clock()
                self._emit(attempt.cut_short())
                raise
            finally:
                self._count_test_time(attempt, round_, allocation.tenancy.seconds_held - held_before)
            self._emit(list(attempt.examined.values()))
            if attempt.failed or attempt.suspicion:
                self._keep_cann_logs(folder / "log")
        self._seconds += time.monotonic() - allocation.tenancy.seconds_waited - started
        self._check.note_exit(attempt)
        return attempt

    def _count_test_time(self, attempt: Attempt, round_: Round, seconds_held: float) -> None:
        if round_.purpose == "tests":
            self._in_tests += attempt.seconds_in_tests
            self._in_checks += attempt.seconds_in_reruns
        else:
            self._in_checks += seconds_held

    def _preload(self, allocation: Allocation) -> tuple[str, ...]:
        if self._why_fresh:
            log.debug("%s starts fresh, because %s", self._job.unit.file, self._why_fresh)
            return ()
        return self._machine.forking.preload(allocation, self._text, self._emit, self._job.unit.file)

    def _task(self, allocation: Allocation, round_: Round, folder: Path) -> wire.RunTests:
        job, setting, suite = self._job, self._job.setting, self._job.setting.suite
        is_retry = round_.attempt > 1 or round_.purpose != "tests" or self._second_chances.includes(round_)
        return wire.RunTests(
            root=str(setting.root),
            work=str(folder),
            file=job.unit.file,
            on_device=bool(allocation.chips),
            found_in=_folder_that_lists(job),
            whole=job.whole,
            selectors=list(job.unit.selectors),
            functions=list(job.unit.functions),
            keyword=setting.selection.keyword,
            wanted_apis=list(setting.selection.apis),
            part=job.slice.number,
            parts=job.slice.of,
            home_part=job.slice.home,
            begin_at=list(job.part.begin_at),
            part_starts=list(job.part.part_starts),
            failed_before=list(job.part.failed_before),
            turn=job.turn.seconds if job.turn and not is_retry else None,
            divide_above=None if is_retry else job.part.divide_above,
            check_values=self._check.is_wanted(round_),
            run_tests=round_.purpose != "check",
            exit_first=job.debugging.exit_first and round_.purpose == "tests",
            show_output=job.debugging.show_output and round_.purpose == "tests",
            pdb=job.debugging.pdb and round_.purpose == "tests",
            is_attended=job.debugging.console is not None,
            is_repeat=round_.purpose != "tests",
            done=sorted(job.done),
            only=list(round_.only),
            identities=round_.identities,
            apis=list(dict.fromkeys([*(job.unit.subjects if suite.infers_apis else ()), *suite.apis])),
            also_watched=list(setting.surface),
            map=suite.map,
            aliases=setting.env.aliases,
            observe=suite.observe,
            unpatched=dict(setting.unpatched),
            disabled=groups_for(job.unit.file, setting.disabled),
            chip=allocation.chips[0].name if allocation.chips else "",
            disabled_only=setting.selection.disabled_only,
            procedure=job.procedure or "plain",
            edits=dict(job.edits),
        )

    def note_in_log(self, text: str) -> None:
        """Add a line of our own to the file's log."""
        log.debug("%s on %s: %s", self._job.unit.file, self._job.unit.env, text)
        self._emit([Log(self._log, f"\n[npumatrix] {text}\n")])

    def _keep_cann_logs(self, folder: Path) -> None:
        names = [name for name in files.walk(folder) if (folder / name).is_file()]
        for name in names[:_MOST_CANN_LOGS]:
            text = files.tail(folder / name, _CANN_LOG_BYTES)
            self._emit([Log(f"{self._log.removesuffix('.log')}.cann/{name}", text)])


def _folder_that_lists(job: Job) -> str | None:
    """Return the innermost folder of the suite's `tests` that holds the file. None if the file itself is named."""
    if job.unit.selectors or isinstance(job.setting.suite.tests, str):
        return None
    folders = ["."]
    for entry in job.setting.suite.tests:
        before_glob = re.sub(r"[^/]*[*?\[].*", "", entry)
        if Path(job.unit.file).is_relative_to(before_glob):
            folders.append(before_glob)
    return max(folders, key=len)
