"""The runner's side of `-x`, `-s`, `--pdb` and `breakpoint()`."""

import os
import select
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TextIO

from npumatrix.base import files, stopping
from npumatrix.base.redaction import redactor
from npumatrix.inside import wire
from npumatrix.messages import testing
from npumatrix.plan.jobs import Console, Debugging
from npumatrix.store.events import FAILURES, Blocked, Event, Log, Notice, Result
from npumatrix.store.recorder import Emit

_POLL_SECONDS = 0.1


class Terminal:
    """The user's standard streams, as a `Console`. `make_room` stops whatever else is drawn there."""

    def __init__(self, output: TextIO, make_room: Callable[[], None]) -> None:
        self._output = output
        self._make_room = make_room
        self._lock = threading.Lock()
        self._is_mid_line = False

    @contextmanager
    def held(self) -> Iterator[None]:
        while not self._lock.acquire(timeout=_POLL_SECONDS):
            stopping.check_not_stopping()
        try:
            self._make_room()
            yield
        finally:
            if self._is_mid_line:
                self.show("\n")
            self._lock.release()

    def show(self, text: str) -> None:
        self._is_mid_line = not text.endswith("\n")
        with suppress(OSError):  # a closed pipe must not cost the results
            self._output.write(redactor()(text))
            self._output.flush()

    def read_line(self) -> bytes:
        """Read no further than the line's end, since the next may be for another process."""
        line = b""
        with suppress(OSError):
            while not line.endswith(b"\n"):
                stopping.check_not_stopping()
                if select.select([0], [], [], _POLL_SECONDS)[0]:
                    if not (byte := os.read(0, 1)):
                        break
                    line += byte
        return line


class Conversation(ExitStack):
    """Passes text between one test process and the user. From its first word on, it has the console to itself."""

    def __init__(self, console: Console | None, folder: Path) -> None:
        super().__init__()
        self._console = console
        self._folder = folder
        self._has_begun = False

    def follow(self, events: Sequence[wire.Event]) -> None:
        for event in events:
            if self._console is None or not isinstance(event, wire.Shown | wire.InputWanted):
                continue
            if not self._has_begun:
                self.enter_context(self._console.held())
                self._has_begun = True
            if isinstance(event, wire.Shown):
                self._console.show(event.text)
            else:
                files.write(self._folder / wire.INPUT_FILE, self._console.read_line())


class EarlyEnd:
    """Follows a run's results, to tell when no more jobs are to start: after a failure under `-x`, or a `quit`."""

    def __init__(self, debugging: Debugging, emit: Emit) -> None:
        self._exit_first = debugging.exit_first
        self._emit = emit
        self._failing: set[tuple[str, str, str]] = set()
        self._has_quit = False

    def is_due(self) -> bool:
        return self._has_quit or bool(self._failing)

    def emit(self, events: Sequence[Event | Log]) -> None:
        for event in events:
            if isinstance(event, Notice) and event.code == testing.DEBUGGER_QUIT.code:
                self._has_quit = True
            elif self._exit_first and isinstance(event, Result | Blocked):
                test = event.env, event.suite, event.id if isinstance(event, Result) else event.file
                # A failure on a chip that then died is withdrawn, and the test runs again.
                if event.outcome in FAILURES:
                    self._failing.add(test)
                elif event.outcome == "passed":
                    self._failing.discard(test)
        self._emit(events)
