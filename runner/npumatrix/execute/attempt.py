"""One test process: its events become journal lines, and whatever it leaves unsaid is accounted for."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import msgspec

from npumatrix.execute.endings import describe_ending
from npumatrix.execute.server import Message
from npumatrix.inside.linking import mentioned_in
from npumatrix.plan.jobs import Job
from npumatrix.store.events import Began, Call, Collected, Event, Log, Outcome, Phase, Process, Result

_ALL_PASSED, _SOME_FAILED, _NONE_COLLECTED = 0, 1, 5


@dataclass(frozen=True)
class Round:
    # Empty for the job's first process, which finds out what there is.
    only: tuple[str, ...] = ()
    attempt: int = 1


class Attempt:
    def __init__(self, job: Job, round_: Round, process: Process) -> None:
        self._job = job
        self._round = round_
        self._process = process
        self._marks: dict[str, list[str]] = {}
        self._running = ""
        self._failing: list[str] = []
        self._pytest_status: int | None = None
        self._collected = False
        self._file_reported = False
        self._progressed = False
        self.remaining = dict.fromkeys(round_.only)
        self.failed: list[str] = []
        self.needs_fresh = ""
        self.unresolved: list[str] = []
        # Why the chip should be checked before it is used again.
        self.suspicion = ""

    def translate(self, event: Message) -> Iterator[Event | Log]:
        key = self._job.unit.key
        match event["kind"]:
            case "log":
                yield Log(self._process.log, event["text"])
            case "file":
                yield self._about_file(event["outcome"], event.get("phase", "collection"), event["message"])
            case "collected":
                yield from self._on_collected(event)
            case "began":
                self._running, self._failing = event["id"], []
                yield Began(*key, event["id"])
            case "failing":
                self._failing.append(event["message"])
            case "result":
                details = {name: value for name, value in event.items() if name not in ("kind", "id", "calls")}
                calls = msgspec.convert(event.get("calls"), dict[str, Call] | None)
                yield self._about_test(event["id"], calls=calls, **details)
            case "needs-fresh":
                self.needs_fresh = event["reason"]
            case "poisoned":
                self.suspicion = event["reason"]
            case "unresolved":
                self.unresolved = event["apis"]
            case "finished":
                self._pytest_status = event["status"]
            case "ended" if not self.needs_fresh and event["cause"] != "poisoned":
                yield from self._on_ended(event)

    def _on_collected(self, event: Message) -> Iterator[Event]:
        self._collected, self._marks = True, event["marks"]
        if not self._round.only:
            yield Collected(*self._job.unit.key, event["tests"], event["found"], event["marks"], event["unmatched"])
        for test in self.remaining.keys() - set(event["mine"]):
            yield self._about_test(test, "not-run", "a new process did not collect this test again", "collection")
        self.remaining = dict.fromkeys(event["mine"])

    def _on_ended(self, ended: Message) -> Iterator[Event]:
        timed_out, timeout = ended["cause"] == "timeout", self._job.setting.timeout
        if ended["status"] != 0 or self._running:
            self.suspicion = "a test process ended abnormally"
        if self._running:
            message = "\n\n".join([describe_ending(ended, timeout, "during the test"), *self._failing])
            yield self._about_test(self._running, "timeout" if timed_out else "crashed", message)
        elif self._pytest_status is None:
            when = "between tests" if self._collected else "while the file was being collected"
            phase: Phase = "exit" if self._collected else "collection"
            yield self._about_file("timeout" if timed_out else "error", phase, describe_ending(ended, timeout, when))
        elif ended["status"] != 0:
            yield self._about_file("error", "exit", describe_ending(ended, timeout, "at interpreter exit"))
        elif not self._status_is_explained():
            message = f"pytest ended with status {self._pytest_status}\n\n{ended['output']}"
            yield self._about_file("error", "exit" if self._collected else "collection", message)
        # A new process that got nowhere would get nowhere again.
        for test in [] if self._progressed else list(self.remaining):
            yield self._about_test(test, "not-run", "a new process did not get as far as this test", "collection")

    def _status_is_explained(self) -> bool:
        if self._file_reported:
            return True
        if self._pytest_status == _SOME_FAILED:
            return bool(self.failed)
        return self._collected and self._pytest_status in (_ALL_PASSED, _NONE_COLLECTED)

    def _about_test(self, test: str, outcome: Outcome, message: str, phase: Phase = "call", **details: Any) -> Result:
        result = Result(
            *self._job.unit.key,
            test,
            outcome,
            message,
            phase,
            attempt=self._round.attempt,
            marks=tuple(self._marks.get(test, ())),
            process=self._process,
            **details,
        )
        self._progressed |= test == self._running
        self._running = ""
        self.remaining.pop(test, None)
        if result.failed:
            self.failed.append(test)
        return result

    def _about_file(self, outcome: Outcome, phase: Phase, message: str) -> Result:
        self._file_reported = True
        unit, setting = self._job.unit, self._job.setting
        mentioned = mentioned_in(setting.text_of(unit.file), setting.suite.apis)
        return Result(*unit.key, unit.file, outcome, message, phase, marks=mentioned, process=self._process)
