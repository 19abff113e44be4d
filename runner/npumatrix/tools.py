"""Running git, uv and the like, so that they end when the run does."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from npumatrix.errors import Exit, SetupError, StoppedError
from npumatrix.inside.processes import die_with_parent
from npumatrix.text import last_lines

T = TypeVar("T")
Say = Callable[[str], None]

# One per process, like the signals that set it.
stopping = threading.Event()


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
    deadline = time.monotonic() + timeout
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


def run_on_terminal(command: Sequence[str], cwd: Path | None = None, variables: Mapping[str, str] | None = None) -> int:
    try:
        status = subprocess.call(command, cwd=cwd, env=variables, preexec_fn=die_with_parent)
    except OSError as error:
        raise _cannot_start(command[0], error) from None
    return status if status >= 0 else 128 - status


def _cannot_start(program: str | Path, error: OSError) -> SetupError:
    return SetupError(f"cannot start {program}: {error.strerror}. Install it, or put it on PATH.")


@contextmanager
def on_stop(interrupt: Callable[[], object]) -> Iterator[None]:
    """Call `interrupt` if the run is stopped while the block waits on something that cannot be polled."""
    left = threading.Event()

    def watch() -> None:
        while not left.wait(0.1):
            if stopping.is_set():
                interrupt()
                return

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        left.set()


def check_not_stopping() -> None:
    if stopping.is_set():
        raise StoppedError("interrupted")


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Turn Ctrl-C, SIGTERM and a lost terminal into an orderly stop. Under nohup, SIGHUP stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    received: list[float] = []

    def stop(number: int, _: object) -> None:
        stopping.set()
        received.append(time.monotonic())
        # A wrapper may repeat a signal at once. A later one is a person who will wait no longer.
        if received[-1] - received[0] > 5:
            os._exit(Exit.INCOMPLETE)

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        stopping.clear()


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
