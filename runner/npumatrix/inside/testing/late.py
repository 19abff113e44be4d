"""The plug-in that finds the owner of each failure that Python only prints, however late it comes.

A thread, an object or a child may outlive the test that made it, and even the last test. What no test made belongs to
the file.
"""

from __future__ import annotations

import gc
import threading
from collections.abc import Generator
from typing import Any

import pytest

from .. import wire
from ..channel import Channel, beginning
from ..private import of_python
from ..process import leaving
from .outcomes import describe_exception
from .selection import Test
from .swallowed import Swallowed, SwallowedFailures

_LONGEST_ERROR = 500


class LateFailuresPlugin:
    def __init__(self, task: wire.RunTests, channel: Channel) -> None:
        self._channel = channel
        self.swallowed = SwallowedFailures(task.root, task.work)
        self._ran: list[Test] = []
        # Each thread that has outlived a test, or the file's import, and the id of that test.
        self._thread_starters: dict[object, str] = {}
        self.swallowed.install()
        leaving.after_exit_handlers.append(self._after_exit_handlers)
        leaving.after_freeing.append(self._after_freeing)

    def begin(self, test: Test) -> None:
        if not self._ran:
            self._send_all()
            self._thread_starters = dict.fromkeys(threading.enumerate(), "")
        self._ran.append(test)
        self.swallowed.running_test = test.id

    def end(self, test: Test) -> list[tuple[str, wire.Reason]]:
        """Return the running test's own failures, and send those of others."""
        for thread in threading.enumerate():
            self._thread_starters.setdefault(thread, test.id)
        own = []
        for swallowed in self.swallowed.take():
            if self._owner_of(swallowed) == test.id:
                own.append(unseen_failure(swallowed.code, swallowed.details))
            else:
                self._send(swallowed)
        self.swallowed.running_test = ""
        return own

    def _owner_of(self, swallowed: Swallowed) -> str:
        """Return the id of the test that a failure belongs to, or nothing if it is the file's."""
        if starter := self._thread_starters.get(swallowed.thread):
            return starter
        for test in reversed(self._ran):
            if swallowed.is_written_in(getattr(test.item, "function", None)):
                return test.id
        return "" if swallowed.thread in self._thread_starters else swallowed.test

    def _send(self, swallowed: Swallowed) -> None:
        details, reason = unseen_failure(swallowed.code, swallowed.details)
        self._channel.send(wire.FailedLater(self._owner_of(swallowed), reason, details))

    def _send_all(self) -> None:
        for swallowed in self.swallowed.take():
            self._send(swallowed)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self) -> Generator[None, Any, Any]:
        self.swallowed.reinstall()
        return (yield)

    pytest_runtest_setup = pytest_runtest_teardown = pytest_runtest_call

    def pytest_sessionstart(self) -> None:
        self.swallowed.reinstall()

    def pytest_sessionfinish(self) -> None:
        try:
            of_python.do_module_cleanups()
        except Exception as error:
            details, reason = unseen_failure("failed-in-cleanup", describe_exception(error))
            self._channel.send(wire.FailedLater("", reason, details))
        self._send_all()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self) -> Generator[None, Any, Any]:
        try:
            return (yield)
        finally:
            self.swallowed.reinstall()  # for the exit, whatever pytest or a test has left in its place

    def _after_exit_handlers(self) -> None:
        self.swallowed.wait_for_children()
        gc.collect()  # while destructors still find all their globals
        self._send_all()

    def _after_freeing(self) -> None:
        # The source's globals are gone by now. Daemon threads and destructors that miss them are not at fault.
        for swallowed in self.swallowed.take():
            if swallowed.code == "failed-in-destructor" and not swallowed.details.startswith("NameError"):
                self._send(swallowed)


def unseen_failure(code: str, details: str) -> tuple[str, wire.Reason]:
    """Split a failure that pytest did not see into its traceback, and a reason that holds its first line."""
    error, _, rest = details.partition("\n")
    return rest.strip(), wire.Reason(code, {"error": beginning(error, _LONGEST_ERROR)})
