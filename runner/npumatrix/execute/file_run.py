"""One job from start to end: as many processes as its crashes and retries call for."""

import logging
import os
import re
import time
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from npumatrix.base import files
from npumatrix.base.errors import SetupError, StoppedError, message_of
from npumatrix.base.text import Redactor, counted
from npumatrix.execute import fixed_ports, tasks
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.attempt import Attempt, Round
from npumatrix.execute.forking import WITH_TORCH
from npumatrix.execute.machine import Machine
from npumatrix.inside import wire
from npumatrix.messages import Message, testing
from npumatrix.plan.jobs import Job
from npumatrix.sources.diffs import PatchError
from npumatrix.store.events import Blocked, Ended, Event, Log, Phase, Process
from npumatrix.store.recorder import Emit, scrubbed

log = logging.getLogger(__name__)

# A file may not hold a chip for ever. Beyond either limit, its remaining tests are not run.
MOST_RESTARTS = 100
MOST_TIMEOUTS = 5
_MOST_CANN_LOGS = 32
_CANN_LOG_BYTES = 1 << 19


def run_job(station: Machine, job: Job, emit: Emit) -> None:
    """Run one job on a machine. Whatever goes wrong becomes that file's error, and ends no other job."""
    emit = _scrubbing(emit, Redactor([os.environ, job.setting.variables]))
    file_run = _FileRun(station, job, emit)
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
                logs.append(Log(*redactor.scrub([item.path, item.text])))
            else:
                events.append(item)
        emit([*scrubbed(events, redactor), *logs])

    return scrub_and_emit


class _FileRun:
    def __init__(self, machine: Machine, job: Job, emit: Emit) -> None:
        self._machine = machine
        self._job = job
        self._emit = emit
        self._text = job.setting.text_of(job.unit.file)
        part = f".{job.part + 1}-of-{job.parts}" if job.parts > 1 else ""
        self._log = f"logs/{job.unit.env}/{job.unit.suite}/{job.unit.file}{part}.log"
        # What the next process is to run. None when the job is done.
        self._round: Round | None = Round()
        # Why its processes are not forked, once there is a reason.
        self._why_fresh = "" if job.setting.suite.fork else "its suite has fork = false"
        self._failed: list[str] = []
        self._restarts = 0
        self._timeouts = 0
        self._seconds = 0.0

    def run(self) -> None:
        job = self._job
        has_fixed_port = fixed_ports.is_fixed(job, self._text, self._emit)
        with self._machine.hold_fixed_ports() if has_fixed_port else nullcontext():
            while self._round:
                with self._machine.allocate(job.setting, self._emit) as allocation:
                    self._run_while_healthy(allocation)
        self._emit([Ended(*job.unit.key, round(self._seconds, 3), job.part, job.parts)])

    def _run_while_healthy(self, allocation: Allocation) -> None:
        """Run processes until the job is done, or until it needs other chips."""
        while self._round:
            attempt = self._run_process(allocation, self._round)
            self._round = self._next_round(self._round, attempt)
            if attempt.suspicion and not self._machine.check_chips(allocation, attempt.suspicion, self._emit):
                return

    def _next_round(self, last: Round, attempt: Attempt) -> Round | None:
        self._failed += attempt.failed
        self._timeouts += attempt.timed_out
        if attempt.needs_fresh:
            self._why_fresh = attempt.needs_fresh
            self.note_in_log(f"starting again in a fresh process: {attempt.needs_fresh}")
            return last
        if limit := self._limit_reached():
            self.note_in_log(limit.text)
            self._emit([attempt.give_up(test, limit) for test in list(attempt.remaining)])
            return None
        if attempt.remaining:
            self._restarts += 1
            why = attempt.suspicion or "the last one ended early"
            self.note_in_log(f"a new process runs the remaining {counted(len(attempt.remaining), 'test')}: {why}")
            return Round(tuple(attempt.remaining), last.attempt, attempt.identities)
        if self._failed and last.attempt <= self._job.setting.retries:
            failed, self._failed = tuple(self._failed), []
            self._why_fresh = "it is a retry"
            self.note_in_log(f"a fresh process makes attempt {last.attempt + 1} at {counted(len(failed), 'test')}")
            return Round(failed, last.attempt + 1, attempt.identities)
        return None

    def _limit_reached(self) -> Message | None:
        if self._timeouts >= MOST_TIMEOUTS:
            return testing.TOO_MANY_TIMEOUTS(count=self._timeouts)
        if self._restarts >= MOST_RESTARTS:
            return testing.TOO_MANY_RESTARTS(count=self._restarts)
        return None

    def _run_process(self, allocation: Allocation, round_: Round) -> Attempt:
        job, machine = self._job, self._machine
        preload = self._preload(allocation)
        chips = tuple(chip.physical for chip in allocation.chips)
        process = Process(machine.name, chips, "forked" if preload else "fresh", self._log)
        attempt = Attempt(job, round_, process, machine.reported_device(job.setting))
        started = time.monotonic()
        with allocation.folder() as folder:
            task = self._task(allocation, round_, folder)
            for batch in tasks.perform(allocation, task, folder, preload, job.setting.timeout):
                lines: list[Event | Log] = []
                for event in batch:
                    lines += attempt.translate(event)
                self._emit(lines)
            if attempt.failed or attempt.suspicion:
                self._keep_cann_logs(folder / "log")
        self._seconds += time.monotonic() - started
        machine.look_up(allocation, attempt.unresolved, preload[: len(WITH_TORCH)], self._emit)
        return attempt

    def _preload(self, allocation: Allocation) -> tuple[str, ...]:
        if self._why_fresh:
            log.debug("%s starts fresh, because %s", self._job.unit.file, self._why_fresh)
            return ()
        return self._machine.forking.preload(allocation, self._text, self._emit, self._job.unit.file)

    def _task(self, allocation: Allocation, round_: Round, folder: Path) -> wire.RunTests:
        job, setting, suite = self._job, self._job.setting, self._job.setting.suite
        return wire.RunTests(
            root=str(setting.root),
            work=str(folder),
            file=job.unit.file,
            on_device=bool(allocation.chips),
            found_in=_folder_that_lists(job),
            whole=job.whole,
            selectors=list(job.unit.selectors),
            functions=list(job.functions),
            keyword=setting.selection.keyword,
            wanted_apis=list(setting.selection.apis),
            part=job.part,
            parts=job.parts,
            done=sorted(job.done),
            only=list(round_.only),
            identities=round_.identities,
            apis=list(job.unit.subjects if suite.infers_apis else suite.apis),
            also_watched=list(setting.surface),
            map=suite.map,
            aliases=setting.env.aliases,
            observe=suite.observe,
            unpatched=dict(setting.unpatched),
            disabled=list(setting.disabled),
            chip=allocation.chips[0].name if allocation.chips else "",
            disabled_only=setting.selection.disabled_only,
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
