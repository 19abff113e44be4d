"""The plug-in that examines each test as soon as it has its result. What that shows is for the runner to judge.

A process costs more than most tests do, so all that can be tried without a new one is tried here.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Generator
from contextlib import ExitStack, nullcontext, suppress

# Bound now, since a test may replace it in `time`.
from time import monotonic
from typing import Any

import pytest

from .. import wire
from ..channel import Channel
from ..device import chip
from ..observing.framework import Torch
from ..observing.usage import Allocations
from ..private.of_dispatch import Dispatch
from ..testing.collecting import CollectingPlugin
from ..testing.running import RunningPlugin
from ..testing.selection import Test
from .detour import Detour

Wrapper = Generator[None, Any, Any]

# A test that fails by chance is unlikely to do the same so many times. A slow test is repeated once.
_MOST_REPEATS = 5
_SECONDS_FOR_REPEATS = 1.0


class ExaminingPlugin:
    """With "examine", a test's first run is as ever. With "on-cpu", it is the CPU's, and so is the file's import."""

    def __init__(
        self, task: wire.RunTests, channel: Channel, collection: CollectingPlugin, running: RunningPlugin
    ) -> None:
        self._is_cpu_first = task.procedure == "on-cpu"
        self._file = task.file
        self._channel = channel
        self._collection = collection
        self._running = running
        # The detour of the run that is to come, and the context that it is entered in.
        self._detour: Detour | None = None
        self._entered = ExitStack()
        # What the device has computed, or may have, before the first test.
        self._before_tests: set[str] = set()

    def pytest_sessionstart(self) -> None:
        if self._is_cpu_first:
            chip.import_torch()
            # The device's kernels must be in place before some are overridden.
            sys.modules["torch"].npu.init()
            self._before_tests = self._entered.enter_context(_detour()).out_of_reach

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        # So no test follows one that came before it in the run, and that may be why it failed.
        session.items.reverse()
        self._entered.close()
        if not self._is_cpu_first and chip.is_started() and Allocations(sys.modules["torch"].npu).count():
            self._before_tests = {wire.THE_IMPORT}

    def pytest_sessionfinish(self) -> None:
        self._entered.close()
        if self._is_cpu_first:
            self._channel.send(wire.RanOnCpu(self._file, None, sorted(self._before_tests)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        test = next(test for test in self._collection.mine if test.item is item)
        if self._is_cpu_first:
            detour = self._detour = _detour()
            handled = yield
            self._report_on_cpu(test, self._running.last_result, detour)
        else:
            handled = yield
            if self._fails_every_time(test) and chip.is_started():
                detour = _detour()
                self._report_on_cpu(test, self._run_again(test, detour), detour)
        return handled

    # Both lie within the hooks of global_state.py, which would take the detour for something that a test left behind.
    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self) -> Wrapper:
        detour, self._detour = self._detour, None
        if detour:
            self._entered.enter_context(detour)
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self) -> Wrapper:
        try:
            return (yield)
        finally:
            with suppress(RuntimeError):  # The test has taken the mode off torch's stack.
                self._entered.close()

    def _run_again(self, test: Test, detour: Detour | None = None) -> wire.TestEnded:
        self._detour = detour
        return self._running.run_again(test, nullcontext(), lambda _: None)

    def _fails_every_time(self, test: Test) -> bool:
        results = [self._running.last_result]
        deadline = monotonic() + _SECONDS_FOR_REPEATS
        while len(results) <= _MOST_REPEATS and monotonic() < deadline:
            results.append(self._run_again(test))
        self._channel.send(wire.Repeated(test.id, results[1:], chip.is_started()))
        return all(map(_has_failed, results))

    def _report_on_cpu(self, test: Test, result: wire.TestEnded, detour: Detour) -> None:
        self._channel.send(wire.RanOnCpu(test.id, result, sorted(detour.out_of_reach | self._before_tests)))
        if result.outcome == "passed":
            self._channel.send(wire.OperatorBlamed(test.id, self._operator_at_fault(test, detour)))

    def _operator_at_fault(self, test: Test, passed: Detour) -> str | None:
        """Return an operator without which the test passes, or None if the device is not shown to be at fault."""

        def passes(on_cpu: Collection[str], announce: Callable[[str], None] | None = None) -> bool:
            return self._run_again(test, _detour(on_cpu, announce)).outcome == "passed"

        def announce(operator: str) -> None:
            # If the process dies now, this is the last word. No mode sees a composite operator begin.
            unseen = min(passed.composite) if len(passed.composite) == 1 else ""
            self._channel.send(wire.OperatorBlamed(test.id, operator or unseen))

        # The detour itself may be what helps, as it does a test that counts allocations.
        if self._is_cpu_first:
            announce("")
        if passes((), announce if self._is_cpu_first else None):
            return None
        self._channel.send(wire.OperatorBlamed(test.id, None))

        # The CPU draws other random numbers, and a test may pass on those by luck.
        operators = sorted(passed.used, key=passed.random.__contains__)
        last = _first_true(len(operators) - 1, lambda index: passes(operators[: index + 1]))
        if not operators or operators[last] in passed.random:
            return None
        # Twice each, so that a test that fails by chance or by turns does not get this far.
        helped, not_helped = operators[: last + 1], operators[:last]
        if passes(helped) and passes(helped) and not passes(not_helped) and not passes(not_helped):
            return operators[last]
        return None


def _detour(only: Collection[str] | None = None, announce: Callable[[str], None] | None = None) -> Detour:
    torch = Torch.if_loaded()
    dispatch = Dispatch.of(torch.module) if torch and torch.internals else None
    if torch is None or dispatch is None:
        pytest.exit("this torch has no dispatcher that could send operators to the CPU")
    return Detour(torch, dispatch, only, announce)


def _has_failed(result: wire.TestEnded) -> bool:
    return result.outcome in ("failed", "error")


def _first_true(count: int, test: Callable[[int], bool]) -> int:
    """Return the first index below `count` from which on a test is true, or else `count`."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if test(middle) else (middle + 1, high)
    return low
