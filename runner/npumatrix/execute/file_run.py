"""One job from start to end: as many processes as its crashes and retries call for."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from npumatrix import files
from npumatrix.errors import SetupError
from npumatrix.execute.allocation import Allocation
from npumatrix.execute.attempt import Attempt, Round
from npumatrix.execute.machine import Machine
from npumatrix.execute.server import Message
from npumatrix.plan import lists
from npumatrix.plan.jobs import Job
from npumatrix.plan.scope import matching
from npumatrix.sources.diffs import PatchError
from npumatrix.store.events import Blocked, Ended, Event, Log, Phase, Process
from npumatrix.store.recorder import Emit, scrubbed
from npumatrix.text import Redactor

_CANN_LOGS, _CANN_LOG_BYTES = 32, 1 << 19


def run_job(station: Machine, job: Job, emit: Emit) -> None:
    emit = _scrubbing(emit, Redactor([os.environ, job.setting.variables]))
    try:
        _FileRun(station, job, emit).run()
    except (SetupError, OSError) as error:
        phase: Phase = "patch" if isinstance(error, PatchError) else "environment"
        emit([Blocked(*job.unit.key, "error", phase, str(error))])


def _scrubbing(emit: Emit, redactor: Redactor) -> Emit:
    """Secrets are removed on the machine that knows them."""

    def scrub(items: Sequence[Event | Log]) -> None:
        logs = [Log(*redactor.scrub([log.path, log.text])) for log in items if isinstance(log, Log)]
        emit([*scrubbed([item for item in items if not isinstance(item, Log)], redactor), *logs])

    return scrub


class _FileRun:
    def __init__(self, station: Machine, job: Job, emit: Emit) -> None:
        self._station = station
        self._job = job
        self._emit = emit
        self._round: Round | None = Round()
        self._failed: list[str] = []
        self._fresh = not job.setting.suite.fork
        self._seconds = 0.0
        part = f".{job.part + 1}-of-{job.parts}" if job.parts > 1 else ""
        self._log = "logs/{}/{}/{}".format(*job.unit.key) + f"{part}.log"

    def run(self) -> None:
        job, station = self._job, self._station
        while self._round:
            with station.allocate(job.setting, self._emit) as seat:
                healthy = True
                while self._round and healthy:
                    attempt = self._run_process(seat, self._round)
                    self._round = self._next_round(self._round, attempt)
                    healthy = not attempt.suspicion or station.check_chips(seat, attempt.suspicion, self._emit)
        self._emit([Ended(*job.unit.key, round(self._seconds, 3), job.part, job.parts)])

    def _next_round(self, last: Round, attempt: Attempt) -> Round | None:
        self._failed += attempt.failed
        if attempt.needs_fresh:
            self._fresh = True
            self._emit([Log(self._log, f"\n[npumatrix] starting again in a fresh process: {attempt.needs_fresh}\n")])
            return last
        if attempt.remaining:
            return Round(tuple(attempt.remaining), last.attempt)
        if self._failed and last.attempt <= self._job.setting.retries:
            failed, self._failed, self._fresh = tuple(self._failed), [], True
            return Round(failed, last.attempt + 1)
        return None

    def _run_process(self, seat: Allocation, round_: Round) -> Attempt:
        station, text = self._station, self._job.setting.text_of(self._job.unit.file)
        preload = () if self._fresh else station.forking.preload(seat, text, self._emit)
        chips = tuple(chip.physical for chip in seat.chips)
        attempt = Attempt(
            self._job, round_, Process(station.host.name, chips, "forked" if preload else "fresh", self._log)
        )
        started = time.monotonic()
        with seat.folder() as folder:
            for batch in seat.perform(self._task(seat, round_, folder), folder, preload, self._job.setting.timeout):
                self._emit([line for event in batch for line in attempt.translate(event)])
            if attempt.failed or attempt.suspicion:
                self._keep_cann_logs(folder / "log")
        self._seconds += time.monotonic() - started
        station.look_up(seat, attempt.unresolved, preload, self._emit)
        return attempt

    def _task(self, seat: Allocation, round_: Round, folder: Path) -> Message:
        job, setting = self._job, self._job.setting
        return {
            "task": "test",
            "root": str(setting.root),
            "work": str(folder),
            "file": job.unit.file,
            "selectors": job.unit.selectors,
            "whole": job.whole,
            "keyword": setting.selection.keyword,
            "wanted_apis": matching(setting.suite.apis, setting.selection.apis),
            "part": job.part,
            "parts": job.parts,
            "done": sorted(job.done),
            "only": round_.only,
            "apis": setting.suite.apis,
            "map": setting.suite.map,
            "aliases": setting.env.aliases,
            "observe": setting.suite.observe,
            "unpatched": setting.unpatched,
            "disabled": lists.disabled_on(setting.disabled, seat.chips[0].name if seat.chips else ""),
            "on_npu": bool(seat.chips),
        }

    def _keep_cann_logs(self, folder: Path) -> None:
        for name in [name for name in files.walk(folder) if (folder / name).is_file()][:_CANN_LOGS]:
            text = files.tail(folder / name, _CANN_LOG_BYTES)
            self._emit([Log(f"{self._log.removesuffix('.log')}.cann/{name}", text)])
