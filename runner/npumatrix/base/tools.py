"""Running git, uv and the like, so that they end when the run does."""

import logging
import math
import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

from npumatrix.base.errors import SetupError
from npumatrix.base.stopping import check_not_stopping
from npumatrix.base.text import last_lines
from npumatrix.inside.process.tree import die_with_parent
from npumatrix.messages import planning as messages

T = TypeVar("T")
Say = Callable[[str], None]

# How often a waiting caller looks at the clock and at the run's stop flag.
_POLL_SECONDS = 0.2

log = logging.getLogger(__name__)


class NoAnswerError(SetupError):
    """A command was ended because it reached its time limit."""


@dataclass(frozen=True)
class Output:
    status: int
    stdout: str
    stderr: str

    def checked(self, what: str) -> str:
        """Return the standard output, or raise an error that says that `what` failed."""
        if self.status:
            output = last_lines(self.stderr or self.stdout)
            raise SetupError(messages.COMMAND_FAILED(what=what, status=self.status, output=output))
        return self.stdout


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
    given: bytes = b"",
    timeout: float = math.inf,
    silence: float = math.inf,
) -> Output:
    """Run a command to its end with `given` as its input, and return what it printed.

    It is ended, with all that it started, after `timeout` seconds in all or `silence` seconds without output.
    """
    started = time.monotonic()
    try:
        with _readable(given) as stdin:
            process = subprocess.Popen(
                command,
                cwd=cwd,
                env=variables,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                process_group=0,
                preexec_fn=die_with_parent,
            )
    except OSError as error:
        raise _cannot_start(command[0], error) from None
    try:
        return _wait_for(process, command[0], timeout, silence)
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=1)
        seconds = time.monotonic() - started
        log.debug("status %s after %.2f s: %s", process.returncode, seconds, shlex.join(map(str, command)))


@contextmanager
def _readable(content: bytes) -> Iterator[IO[bytes]]:
    """Give a file with some content. A pipe would have to be fed while the command's output is read."""
    with tempfile.TemporaryFile() if content else open(os.devnull, "r+b") as file:
        file.write(content)
        file.seek(0)
        yield file


def _wait_for(process: "subprocess.Popen[bytes]", program: str | Path, timeout: float, silence: float) -> Output:
    started = last_heard = time.monotonic()
    printed = 0
    while True:
        check_not_stopping()
        try:
            stdout, stderr = process.communicate(timeout=_POLL_SECONDS)
            return Output(process.returncode, os.fsdecode(stdout), stderr.decode(errors="replace"))
        except subprocess.TimeoutExpired as waiting:
            so_far = len(waiting.stdout or b"") + len(waiting.stderr or b"")
        now = time.monotonic()
        if so_far > printed:
            printed, last_heard = so_far, now
        if now - started > timeout:
            raise NoAnswerError(messages.NO_ANSWER(program=program, seconds=f"{timeout:g}"))
        if now - last_heard > silence:
            raise NoAnswerError(messages.NO_ANSWER(program=program, seconds=f"{silence:g}"))


def run_on_terminal(command: Sequence[str], cwd: Path | None = None, variables: Mapping[str, str] | None = None) -> int:
    """Run a command with the user's terminal, and return its status as a shell would give it."""
    try:
        status = subprocess.call(command, cwd=cwd, env=variables, preexec_fn=die_with_parent)
    except OSError as error:
        raise _cannot_start(command[0], error) from None
    return status if status >= 0 else 128 - status


def _cannot_start(program: str | Path, error: OSError) -> SetupError:
    return SetupError(messages.CANNOT_START(program=program, reason=error.strerror))


class Once:
    """Does each piece of work once, however many threads ask for it. A failure is remembered too."""

    def __init__(self) -> None:
        self._futures: dict[object, Future[Any]] = {}

    def __call__(self, key: object, work: Callable[[], T]) -> T:
        mine: Future[T] = Future()
        future: Future[T] = self._futures.setdefault(key, mine)
        if future is mine:
            try:
                mine.set_result(work())
            except BaseException as error:
                mine.set_exception(error)
        return future.result()

    def is_done(self, key: object) -> bool:
        return key in self._futures and self._futures[key].done()
