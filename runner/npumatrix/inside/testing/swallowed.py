"""Catching the failures that Python only prints: in a thread, in `__del__`, or in a child that a test has forked."""

from __future__ import annotations

import inspect
import json
import multiprocessing.process
import os
import sys
import threading
import traceback
from collections.abc import Collection
from contextlib import suppress
from io import FileIO
from types import CodeType
from typing import Any, NamedTuple

from .outcomes import describe_exception


class Swallowed(NamedTuple):
    # The code of a message that says where it happened.
    code: str
    details: str
    # What tells which test it belongs to: the thread that it happened in, and the code that it passed through.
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
        self._has_forked = False
        self._in_child = False
        self._found: list[Swallowed] = []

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
        if not isinstance(error, Exception) and type(error).__name__ != "Failed":  # the latter is `pytest.fail()`
            return
        assert error is not None
        codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        if not any(passed.co_filename.startswith(self._root) for passed in codes):
            return
        if self._in_child:
            self.note_in_child(describe_exception(error))
        else:
            self._found.append(Swallowed(code, describe_exception(error), thread, codes))

    def note_in_child(self, details: str) -> None:
        with FileIO(self._children_file, "a") as stream:
            stream.write(json.dumps(details).encode() + b"\n")

    def take(self) -> list[Swallowed]:
        """Return what has been caught since this was last called."""
        found, self._found = self._found, []
        if self._has_forked:
            with suppress(FileNotFoundError), FileIO(self._children_file, "r+") as stream:
                for line in stream.readall().splitlines():
                    found.append(Swallowed("failed-in-child", json.loads(line)))
                stream.truncate(0)
        return found

    def _after_fork(self) -> None:
        self._has_forked = True

    def _in_new_child(self) -> None:
        if self._in_child:
            return
        self._in_child = True
        run = multiprocessing.process.BaseProcess.run

        def run_and_note(process: multiprocessing.process.BaseProcess) -> None:
            try:
                run(process)
            except AssertionError as error:  # a test may well make its child raise anything else
                self.note("failed-in-child", error)
                raise

        multiprocessing.process.BaseProcess.run = run_and_note  # type: ignore[method-assign, assignment]


class _Hook:
    def __init__(self, failures: SwallowedFailures, code: str, previous: Any) -> None:
        self._failures = failures
        self._code = code
        self._previous = previous

    def __call__(self, arguments: Any) -> None:
        self._failures.note(self._code, arguments.exc_value, getattr(arguments, "thread", None))
        self._previous(arguments)
