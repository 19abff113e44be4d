"""Writing a run down as it happens."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Literal, NotRequired, Self, TypedDict, Unpack

import msgspec

from npumatrix import __version__
from npumatrix.base import stopping
from npumatrix.base.errors import SetupError
from npumatrix.base.redaction import Redactor
from npumatrix.store import findings, reports
from npumatrix.store.events import (
    FORMAT,
    Column,
    Ended,
    Event,
    Finished,
    Log,
    Result,
    Resumed,
    Selection,
    Started,
    SuitePlan,
)
from npumatrix.store.journal import Journal
from npumatrix.store.results import Results, now
from npumatrix.store.run import Run

Emit = Callable[[Sequence[Event | Log]], None]


class Header(TypedDict):
    """What the caller knows of a run before it starts. `Started` describes each field."""

    origin: Literal["run", "import", "merge"]
    columns: dict[str, Column]
    suites: dict[str, SuitePlan]
    matrix: NotRequired[tuple[str, ...]]
    selection: NotRequired[Selection]
    config: NotRequired[str]
    config_digest: NotRequired[str]
    command: NotRequired[str]


class Recorder:
    """Writes events to a run's journal and logs, and keeps `run` up to date. Threads may share it."""

    def __init__(self, run: Run, journal: Journal) -> None:
        self.run = run
        self.listener: Callable[[Event], None] = lambda event: None
        self._journal = journal
        self._lock = threading.Lock()
        self._failure: OSError | None = None

    @classmethod
    def start(cls, results: Results, **header: Unpack[Header]) -> Self:
        """Create a run, and make it the latest."""
        folder = results.create()
        started = Started(format=FORMAT, id=folder.name, time=now(), tool=__version__, **header)
        journal = Journal(folder)
        journal.append([started])
        results.note_start(started)
        return cls(Run(folder, started), journal)

    @classmethod
    def reopen(cls, folder: Path) -> Self:
        """Open a stored run, to add to it."""
        journal = Journal(folder)
        return cls(Run.load(folder), journal)

    def emit(self, items: Sequence[Event | Log]) -> None:
        """Record events and logs. If the disk refuses them the run is stopped, and `finish` raises the error."""
        events = [item for item in items if not isinstance(item, Log)]
        with self._lock:
            if self._failure:
                return
            try:
                self._journal.append(events)
                for event in events:
                    self.run.apply(event)
                    self.listener(event)
                for item in items:
                    if isinstance(item, Log):
                        self._append_log(item)
            except OSError as error:
                self._failure = error
                stopping.flag().set()

    def emit_file(self, results: dict[str, Result], ended: Ended) -> None:
        """Record a whole file's distinct results at once, which is much quicker than one by one."""
        self._journal.append(list(results.values()))
        self.emit([ended])
        self.run.files[ended.env, ended.suite, ended.file].results = results

    def resume(self) -> None:
        """Mark the run as going again, which outdates its reports and its triage."""
        self.emit([Resumed(now())])
        for name in (reports.REPORT, findings.NAME):
            (self.run.folder / name).unlink(missing_ok=True)

    def finish(self) -> None:
        """Mark the run as finished, unless it was stopped."""
        if not stopping.flag().is_set():
            self.emit([Finished(now())])
        if self._failure:
            raise SetupError(
                "cannot write to {folder}: {reason}. Fix that, then continue with `npumatrix run --resume`.",
                folder=self.run.folder,
                reason=self._failure.strerror,
            )
        self._journal.sync()

    def _append_log(self, log: Log) -> None:
        path = self.run.folder / log.path
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a", encoding="utf-8") as stream:
            stream.write(log.text)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._journal.close()


def scrubbed(events: Sequence[Event], redactor: Redactor) -> list[Event]:
    """Return the events without secrets or unprintable characters."""
    return msgspec.convert(redactor.scrub(msgspec.to_builtins(events)), list[Event])
