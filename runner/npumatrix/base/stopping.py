"""Stopping a run in an orderly way.

Each run has a stop flag of its own, so two runs in one process do not end each other. The flag travels in a context
variable. A plain thread does not inherit it, so start a run's threads with `thread_pool` or `start_thread`.
"""

import contextvars
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from npumatrix.base.errors import Exit, StoppedError

# The flag of work that belongs to no run, such as `doctor`.
OUTSIDE_ANY_RUN = threading.Event()
# Set once a library has threads that cannot be ended, and that crash the process if Python is finalised under them.
threads_are_stuck = threading.Event()
# A wrapper may repeat a signal at once. One that comes later than this is a person who will wait no longer.
_SECONDS_OF_PATIENCE = 5

_flag = contextvars.ContextVar("stop flag", default=OUTSIDE_ANY_RUN)


def flag() -> threading.Event:
    """Return the stop flag of the current run. Setting it stops that run."""
    return _flag.get()


class PartFlag(threading.Event):
    """A flag that stops only one part of the current run, such as its planning."""

    def __init__(self) -> None:
        super().__init__()
        self.of_whole_run = flag_of_whole_run()


def flag_of_whole_run() -> threading.Event:
    """Return the flag that tells the current run from others, also in a part that has a flag of its own."""
    current = flag()
    return current.of_whole_run if isinstance(current, PartFlag) else current


@contextmanager
def using(stop: threading.Event) -> Iterator[None]:
    """Make `stop` the stop flag of everything that the block does."""
    token = _flag.set(stop)
    try:
        yield
    finally:
        _flag.reset(token)


def check_not_stopping() -> None:
    """Raise StoppedError if the current run has been told to stop."""
    if flag().is_set():
        raise StoppedError("interrupted")


def thread_pool(workers: int) -> ThreadPoolExecutor:
    """Return a pool whose threads belong to the current run."""
    return _ThreadPool(workers, initializer=_inherit, initargs=(contextvars.copy_context(),))


def _inherit(context: contextvars.Context) -> None:
    for variable, value in context.items():
        variable.set(value)


class _ThreadPool(ThreadPoolExecutor):
    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Ctrl-C reaches a calling program as an exception, and the pool would then wait for all its work.
        if kind is KeyboardInterrupt:
            flag().set()
        self.shutdown()


def start_thread(target: Callable[[], object]) -> threading.Thread:
    """Start a daemon thread that belongs to the current run."""
    thread = threading.Thread(target=contextvars.copy_context().run, args=[target], daemon=True)
    thread.start()
    return thread


@contextmanager
def on_stop(interrupt: Callable[[], object]) -> Iterator[None]:
    """Call `interrupt` if the run is stopped while the block waits on something that cannot be polled."""
    left = threading.Event()

    def watch() -> None:
        while not left.wait(0.1):
            if flag().is_set():
                interrupt()
                return

    start_thread(watch)
    try:
        yield
    finally:
        left.set()


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Turn Ctrl-C, SIGTERM and a lost terminal into an orderly stop. Under nohup, SIGHUP stays ignored."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    stop = threading.Event()
    received: list[float] = []

    def on_signal(number: int, _: object) -> None:
        stop.set()
        received.append(time.monotonic())
        if received[-1] - received[0] > _SECONDS_OF_PATIENCE:
            os._exit(Exit.INCOMPLETE)

    before = {number: signal.signal(number, on_signal) for number in numbers}
    try:
        with using(stop):
            yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
