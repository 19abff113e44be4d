"""Running git, uv and the like, so that they end when the run does."""

import logging
import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from npumatrix.errors import SetupError
from npumatrix.inside.process.tree import die_with_parent
from npumatrix.stopping import check_not_stopping
from npumatrix.text import last_lines

T = TypeVar("T")
Say = Callable[[str], None]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Output:
    status: int
    stdout: str
    stderr: str

    def checked(self, what: str) -> str:
        if self.status:
            raise SetupError(f"{what} failed with status {self.status}:\n{last_lines(self.stderr or self.stdout)}")
        return self.stdout


def run(
    command: Sequence[str | Path],
    *,
    cwd: Path | None = None,
    variables: Mapping[str, str] | None = None,
    timeout: float = float("inf"),
) -> Output:
    """Run a command to its end, and return what it printed."""
    started = time.monotonic()
    deadline = started + timeout
    try:
        process = subprocess.Popen(
            command,
            cwd=cwd,
            env=variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            process_group=0,
            preexec_fn=die_with_parent,
        )
    except OSError as error:
        raise _cannot_start(command[0], error) from None
    try:
        while time.monotonic() < deadline:
            check_not_stopping()
            with suppress(subprocess.TimeoutExpired):
                stdout, stderr = process.communicate(timeout=0.2)
                return Output(process.returncode, os.fsdecode(stdout), stderr.decode(errors="replace"))
        raise SetupError(f"{command[0]} gave no answer in {timeout:g} s")
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.communicate(timeout=1)
        seconds = time.monotonic() - started
        log.debug("status %s after %.2f s: %s", process.returncode, seconds, shlex.join(map(str, command)))


def run_on_terminal(command: Sequence[str], cwd: Path | None = None, variables: Mapping[str, str] | None = None) -> int:
    try:
        status = subprocess.call(command, cwd=cwd, env=variables, preexec_fn=die_with_parent)
    except OSError as error:
        raise _cannot_start(command[0], error) from None
    return status if status >= 0 else 128 - status


def _cannot_start(program: str | Path, error: OSError) -> SetupError:
    return SetupError(f"cannot start {program}: {error.strerror}. Install it, or put it on PATH.")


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
