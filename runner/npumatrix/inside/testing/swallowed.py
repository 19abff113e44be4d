"""Catching the failures that Python only prints: in a thread, `__del__`, an exit handler or a forked child."""

from __future__ import annotations

import inspect
import json
import os
import select
import sys
import threading
import traceback
from collections.abc import Callable, Collection
from contextlib import suppress
from io import FileIO
from types import CodeType
from typing import Any, NamedTuple

import pytest

from .. import wire
from ..private import of_python
from .outcomes import describe_exception

_ASSERTIONS = (AssertionError, pytest.fail.Exception)


class Swallowed(NamedTuple):
    # The code of a message that says where it happened.
    code: str
    details: str
    # What tells which test it belongs to: the one that was running then, or when the child was forked,
    test: str = ""
    # the thread that it happened in, and the code that it passed through.
    thread: object = None
    codes: Collection[CodeType] = ()

    def is_written_in(self, function: object) -> bool:
        """Whether it passed through code that is defined within this function, such as a local class."""
        pending = [getattr(inspect.unwrap(function), "__code__", None)] if callable(function) else []
        for code in pending:
            if isinstance(code, CodeType):
                if code in self.codes:
                    return True
                pending.extend(code.co_consts)
        return False


class SwallowedFailures:
    """Collects the errors that pass through the source's own code. Libraries ignore some of theirs on purpose."""

    def __init__(self, root: str, work: str) -> None:
        self._root = root + os.sep
        # Children cannot report through the channel, so they write to this file.
        self._children_file = os.path.join(work, "failures-in-children")
        self._children_file_read = 0
        # Every forked child holds the second end, so the first reads as closed once they have all ended.
        self._children_pipe = os.pipe()
        self._has_forked = False
        self._in_child = False
        self._found: list[Swallowed] = []
        self.running_test = ""

    def install(self) -> None:
        """Start catching. Whatever handled these errors before, such as pytest, still gets them."""
        os.register_at_fork(after_in_parent=self._after_fork, after_in_child=self._in_new_child)
        self.reinstall()

    def reinstall(self) -> None:
        """Put the hooks back in front, as pytest 8 replaces them for each phase of a test."""
        if not isinstance(threading.excepthook, _Hook):
            threading.excepthook = _Hook(self, "failed-in-thread", threading.excepthook)
        if not isinstance(sys.unraisablehook, _Hook):
            sys.unraisablehook = _Hook(self, "failed-in-destructor", sys.unraisablehook)

    def note(self, code: str, error: BaseException | None, thread: object = None) -> None:
        if not isinstance(error, (Exception, pytest.fail.Exception)):
            return
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not any(passed.co_filename.startswith(self._root) for passed in codes):
            return
        if self._in_child:
            self.note_in_child(describe_exception(error))
        else:
            self._found.append(Swallowed(code, describe_exception(error), self.running_test, thread, codes))

    def note_in_child(self, details: str) -> None:
        with FileIO(self._children_file, "a") as stream:
            stream.write(json.dumps([details, self.running_test]).encode() + b"\n")

    def take(self) -> list[Swallowed]:
        """Return what has been caught since this was last called."""
        # Other threads may be adding to the list.
        found = [self._found.pop(0) for _ in range(len(self._found))]
        if self._has_forked:
            with suppress(FileNotFoundError), FileIO(self._children_file) as stream:
                stream.seek(self._children_file_read)
                *lines, unfinished = stream.readall().split(b"\n")
                self._children_file_read = stream.tell() - len(unfinished)
                found += [Swallowed("failed-in-child", *json.loads(line)) for line in lines]
        return found

    def wait_for_children(self) -> None:
        """Give the forked children that are still running the time to fail."""
        if self._has_forked:
            with suppress(OSError):  # a test may have closed it
                os.close(self._children_pipe[1])
                ended = select.poll()
                ended.register(self._children_pipe[0])
                ended.poll(wire.GRACE_FOR_CHILDREN * 1000)

    def _after_fork(self) -> None:
        self._has_forked = True

    def _in_new_child(self) -> None:
        if not self._in_child:
            self._in_child = True
            of_python.wrap_process_runs(self._run_and_note)

    def _run_and_note(self, run: Callable[[], object]) -> None:
        try:
            run()
        except _ASSERTIONS as error:  # a test may well make its child raise anything else
            self.note("failed-in-child", error)
            raise


class _Hook:
    def __init__(self, failures: SwallowedFailures, code: str, previous: Any) -> None:
        self._failures = failures
        self._code = code
        self._previous = previous

    def __call__(self, arguments: Any) -> None:
        is_exit_handler = "atexit" in str(getattr(arguments, "err_msg", ""))
        code = "failed-in-cleanup" if is_exit_handler else self._code
        self._failures.note(code, arguments.exc_value, getattr(arguments, "thread", None))
        self._previous(arguments)
