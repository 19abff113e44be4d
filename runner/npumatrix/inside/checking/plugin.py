"""The plug-in that runs passing tests again, once every test of the process has its result.

It does so in the same process, since a new one would cost more than most files' tests. Nothing runs after the reruns
but the process's exit, and the runner takes care that they cannot be blamed for that: see `execute/value_check.py`.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import pytest

from .. import wire
from ..channel import Channel, wait_for_answer
from ..observing.framework import Torch
from ..observing.index import Index
from ..observing.shielded import IgnoringErrors
from ..private.of_dispatch import Dispatch
from ..testing.collecting import CollectingPlugin
from ..testing.running import RunningPlugin
from ..testing.selection import Test
from .finding import find_out
from .rerun import Rerun, Subject


class CheckingPlugin:
    def __init__(
        self, task: wire.RunTests, channel: Channel, collection: CollectingPlugin, running: RunningPlugin
    ) -> None:
        self._task = task
        self._channel = channel
        self._collection = collection
        self._running = running
        self._has_checked = False

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, Any, Any]:
        if not self._task.run_tests:
            session.items.clear()
        handled = yield
        # A script's tests run in a loop of their own, before pytest's.
        if not self._has_checked:
            self._has_checked = True
            failures = session.testsfailed
            # The tests may have left anything broken. A new process then checks what this one has not.
            with IgnoringErrors():
                self._check_all(self._ask_runner())
            session.testsfailed = failures
        return handled

    def _ask_runner(self) -> wire.CheckValues:
        """Wait for the runner, which alone knows what each test has turned out to be about."""
        self._channel.send(wire.ReadyToCheck())
        task = wire.decode_task(wait_for_answer(f"{self._task.work}/{wire.CHECKS_FILE}"))
        assert isinstance(task, wire.CheckValues)
        return task

    def _check_all(self, wanted: wire.CheckValues) -> None:
        tests = {test.id: test for test in self._collection.mine if test.item and not test.left_out}
        for api, candidates in wanted.tests.items():
            subject = self._subject(api)
            for test in (tests[name] for name in candidates if name in tests):
                check = self._check(subject, test, wanted.seconds[test.id]) if isinstance(subject, Subject) else subject
                self._channel.send(wire.RerunsEnded(test.id, api, check))
                if check == "noticed":
                    break

    def _subject(self, api: str) -> Subject | wire.Check:
        """Return what it takes to check an API, or the finding for all its tests if they need not be run."""
        torch = Torch.if_loaded()
        if torch and not torch.is_pytorch:  # It has no operators.
            return "no-values"
        dispatch = Dispatch.of(torch.module) if torch and torch.internals else None
        if torch is None or dispatch is None:
            return "inconclusive"
        root = os.path.join(self._task.root, "")
        return Subject(api, Index([api], self._task.aliases, root), root, torch, dispatch)

    def _check(self, subject: Subject, test: Test, seconds: float) -> wire.Check:
        def run(rerun: Rerun) -> Rerun:
            self._channel.send(wire.RerunBegan(test.id, subject.api, seconds))
            rerun.seed()
            with _output_discarded():
                self._running.run_again(test, rerun, rerun.note_failure)
            return rerun

        try:
            subject.index.focus_on(subject.api)
            return find_out(subject, run)
        except Exception:  # As when the test calls pytest.exit.
            return "inconclusive"


@contextmanager
def _output_discarded() -> Iterator[None]:
    """Keep a rerun's wrong values and failures out of the file's log, where they would be taken for real."""
    _flush()
    kept = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for descriptor in kept:
        os.dup2(nowhere, descriptor)
    try:
        yield
    finally:
        _flush()
        for descriptor, original in kept.items():
            os.dup2(original, descriptor)
        for descriptor in (nowhere, *kept.values()):
            os.close(descriptor)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # A test may have closed or replaced it.
            stream.flush()
