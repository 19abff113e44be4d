"""The connection to a Ray cluster's head, and what happens when the head is lost.

Left to itself, Ray then blocks every call, and after a minute ends this process with status 1 and no report. So the
head is watched, and once it is gone the run stops as after Ctrl-C, without waiting for any call to Ray.
"""

import atexit
import logging
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from urllib.parse import urlsplit

import ray

from npumatrix.base import stopping
from npumatrix.base.errors import SetupError, StoppedError, UsageError
from npumatrix.base.text import last_lines

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_CHECKS = 2
# Together with their timeouts, these must take well under Ray's minute.
_FAILED_CHECKS_UNTIL_LOST = 4
_CHECK_TIMEOUT = 4


class Head:
    def __init__(self) -> None:
        self.lost = threading.Event()

    def unless_lost(self, work: Callable[[], object]) -> None:
        """Do work that calls Ray, and raise StoppedError if the head is lost before it is done."""
        outcome: Future[object] = Future()

        def do_work() -> None:
            try:
                outcome.set_result(work())
            except BaseException as error:
                outcome.set_exception(error)

        if not self.lost.is_set():
            stopping.start_thread(do_work)
        while not wait([outcome], timeout=0.2).done:
            if self.lost.is_set():
                raise StoppedError("the Ray cluster's head was lost")
        outcome.result()

    def watch(self, address: str, left: threading.Event) -> None:
        """Stop the run if the head no longer answers. Returns then, or when `left` is set."""
        failed_checks = 0
        while failed_checks < _FAILED_CHECKS_UNTIL_LOST:
            if left.wait(_SECONDS_BETWEEN_CHECKS):
                return
            try:
                _knock(address, _CHECK_TIMEOUT)
                failed_checks = 0
            except OSError as error:
                log.debug("Ray's head at %s does not answer: %s", address, error)
                failed_checks += 1
        print(f"Ray's head at {address} was lost, so the run stops. Continue it with --resume.", file=sys.stderr)
        self.lost.set()
        stopping.flag().set()


@contextmanager
def joined(address: str) -> Iterator[Head]:
    """Connect this process to a cluster for the length of the block."""
    if address != "auto" and not re.fullmatch(r"[^/]+:\d+", address):
        raise UsageError(
            '--ray: "{address}" is not HOST:PORT or auto. Start the run on a node of the cluster.', address=address
        )
    try:
        if address != "auto":
            _knock(address, 10)  # Ray itself keeps trying a wrong address for many minutes
        with _keeping_sigterm():
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise SetupError(
            "no Ray cluster answers at {address}: {error}", address=address, error=last_lines(str(error), 2)
        ) from None
    head, left = Head(), threading.Event()
    head_address = ray.get_runtime_context().gcs_address
    stopping.start_thread(lambda: head.watch(head_address, left))
    try:
        yield head
    finally:
        left.set()
        if head.lost.is_set():
            atexit.unregister(ray.shutdown)  # it would wait for the head
            stopping.threads_are_stuck.set()
        else:
            with _keeping_sigterm():
                ray.shutdown()  # until then, a thread of Ray's prints the cluster's errors whenever they come


@contextmanager
def _keeping_sigterm() -> Iterator[None]:
    """Put back the handler of SIGTERM, which Ray replaces with one that aborts before any report is written."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler or signal.SIG_DFL)


def _knock(address: str, timeout: float) -> None:
    target = urlsplit(f"//{address}")
    socket.create_connection((target.hostname, target.port or 0), timeout).close()
