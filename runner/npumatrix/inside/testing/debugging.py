"""The plug-in that brings a test's output and pytest's debugger to the user, by way of the runner.

A test process has no terminal, and may be in a container. So it asks the runner for each line that it would read.
"""

from __future__ import annotations

import io
import pdb
import sys
from collections.abc import Generator
from typing import Any

import pytest

from .. import wire
from ..channel import Channel, wait_for_answer
from ..process.transcript import Mark, Marker

Wrapper = Generator[None, Any, Any]


class DebuggingPlugin:
    def __init__(self, task: wire.RunTests, channel: Channel, marker: Marker) -> None:
        self._task = task
        self._channel = channel
        self._marker = marker
        self._no_input = sys.stdin
        self._input = _UserInput(task, channel)
        self._was_entered = False

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        if self._task.is_repeat:
            _ignore_breakpoints()
        elif self._task.show_output:
            self._attach()

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logstart(self) -> None:
        self._marker.write(Mark.TEST)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> Wrapper:
        if report.passed and report.when != "call":  # pytest says nothing of these
            return (yield)
        self._marker.write(Mark.PAUSE)
        try:
            return (yield)
        finally:
            self._marker.write(Mark.RESUME)

    @pytest.hookimpl(tryfirst=True)
    def pytest_exception_interact(self) -> None:
        if self._task.pdb:  # pytest prints the traceback before it enters the debugger
            self._attach()

    def pytest_enter_pdb(self) -> None:
        # A test of a debugger brings its own input.
        if self._task.is_attended and sys.stdin in (self._no_input, self._input):
            self._was_entered = True
            self._channel.send(wire.DebuggerEntered())
            self._attach()

    def pytest_runtest_logfinish(self) -> None:
        # Not when the debugger is left, as a breakpoint that was set in it comes back without a word.
        if not self._task.show_output:
            self._detach()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Wrapper:
        try:
            return (yield)
        finally:
            # The value check comes next, and its reruns are meant to fail.
            self._detach()
            _ignore_breakpoints()
            session.config.option.usepdb = False
            if post_mortem := session.config.pluginmanager.get_plugin("pdbinvoke"):
                session.config.pluginmanager.unregister(post_mortem)

    def pytest_keyboard_interrupt(self) -> None:
        self._detach()
        if self._was_entered:
            self._channel.send(wire.DebuggerQuit())

    def _attach(self) -> None:
        if sys.stdin is self._no_input:
            sys.stdin = self._input
            self._marker.write(Mark.LIVE)

    def _detach(self) -> None:
        if sys.stdin is self._input:
            sys.stdin = self._no_input
            self._marker.write(Mark.QUIET)


def _ignore_breakpoints() -> None:
    pdb.set_trace = lambda *_, **__: None


class _UserInput(io.TextIOBase):
    def __init__(self, task: wire.RunTests, channel: Channel) -> None:
        self._answer = f"{task.work}/{wire.INPUT_FILE}"
        self._channel = channel

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        if self._channel.in_forked_child:
            return ""
        sys.stdout.flush()
        self._channel.send(wire.InputWanted())
        line = wait_for_answer(self._answer)
        self._channel.send(wire.Answered())
        return line.decode(errors="replace")

    def read(self, size: int | None = -1, /) -> str:
        return "".join(iter(self.readline, ""))
