"""The plug-in that sends an event as each test begins and ends, and puts each fault on the test that caused it."""

from __future__ import annotations

import functools
import inspect
import signal
import sys
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import pytest

from .. import wire
from ..channel import Channel, shorten
from ..device import chip
from ..device.gate import Gate
from ..observing.facts import Comparison, Observation
from ..observing.observer import Observer
from ..observing.shielded import IgnoringErrors
from ..private import of_pytest, of_python
from ..process.transcript import Mark, Marker
from .collecting import CollectingPlugin
from .late import LateFailuresPlugin, unseen_failure
from .limits import SimulatorLimits, simulator_limit
from .outcomes import Tally, describe, reason_to_skip
from .selection import Test

Wrapper = Generator[None, Any, Any]


class RunningPlugin:
    def __init__(self, task: wire.RunTests, channel: Channel, gate: Gate, collection: CollectingPlugin) -> None:
        self._task = task
        self._channel = channel
        self._gate = gate
        self._collection = collection
        self._late = LateFailuresPlugin(task, channel)
        self._tests: dict[int, Test] = {}
        self.marker = Marker()
        self._observer: Observer | None = None
        self._limits = SimulatorLimits()
        self._checkup = chip.Checkup()
        # What is known of the running test.
        self._tally = Tally(self._announce, self._limits)
        self._is_in_body = False
        self._expected_device_error = False
        self._rerun: AbstractContextManager[None] | None = None
        self.last_result = wire.TestEnded("", "skipped")

    def pytest_addhooks(self, pluginmanager: pytest.PytestPluginManager) -> None:
        pluginmanager.register(self._late)

    def pytest_collection_finish(self) -> None:
        task, tests = self._task, self._collection.mine
        self._tests = {id(test.item): test for test in tests}
        apis = set(task.apis).union(task.also_watched, *(test.marks for test in tests))
        self._observer = Observer(apis, task.aliases, task.root, task.on_device, task.observe, self._send_progress)
        self._checkup.find_functions()
        of_python.wrap_test_methods(self._call_body)
        if task.on_device:
            of_python.on_expected_exception(self._note_expected)
            of_pytest.on_expected_exception(self._note_expected)
        # Drop the limits that the file's import met and survived, or the first test would be skipped for them.
        simulator_limit("")
        for test in tests:
            if test.left_out:
                self._report_left_out(test)
        if not all(test.left_out for test in tests):
            self._gate.open_for_tests()

    def _report_left_out(self, test: Test) -> None:
        result = wire.TestEnded(test.id, "skipped", "setup", test.left_out)
        if test.item:
            self._begin_observing(test)
            result.observation = self._end_observing(test)
        self._channel.send(result)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> Wrapper:
        test = self._tests[id(item)]
        modules_before = len(sys.modules)
        self._late.begin(test)
        self._channel.send(wire.TestBegan(test.id))
        tally = self._tally = Tally(self._announce, self._limits)
        self._expected_device_error = False
        of_pytest.take_subtests(item, self._add_subtest, tally.add_skipped_subtest)
        self._begin_observing(test)

        handled = yield

        late_error = self._add_late_device_error()
        for details, why in self._late.end(test):
            tally.add("failed", "call", details, why)
        if len(sys.modules) != modules_before and (reason := self._collection.imported_unpatched()):
            tally.add("error", "patch", "", reason)
        result = self.last_result = self._result_of(test, item)
        if result.outcome in ("failed", "error"):
            self.marker.write(Mark.FAILED)
            if self._task.exit_first and nextitem:
                item.session.shouldfail = "stopping after the first failure"
        self._channel.send(result)
        self._leave_if_poisoned(late_error, result)
        return handled

    def _add_subtest(self, case: object, subtest: object, error: Any) -> None:
        self._tally.add_subtest(case, subtest, error)
        if error and self._task.pdb:
            of_pytest.post_mortem(error[1])

    def run_again(
        self, test: Test, around_body: AbstractContextManager[None], on_failure: Callable[[str], None]
    ) -> wire.TestEnded:
        """Run a test that already has its result. Nobody but `on_failure` and the caller hears how that goes."""
        assert test.item is not None
        again = replace(test, id=f"{test.id} (again)")  # what the test itself has left behind is still its own
        self._late.begin(again)
        tally = self._tally = Tally(on_failure, self._limits)
        self._expected_device_error = False
        self._rerun = around_body
        of_pytest.take_subtests(test.item, tally.add_subtest, tally.add_skipped_subtest)

        for report in of_pytest.run_unreported(test.item):
            tally.add_report(report)
        self._rerun = None

        late_error = self._add_late_device_error()
        for details, why in self._late.end(again):
            tally.add("failed", "call", details, why)
        result = tally.result(again.id)
        if result.outcome in ("failed", "error"):
            on_failure(result.details)
        self._leave_if_poisoned(late_error, result)
        return result

    def _add_late_device_error(self) -> str:
        """Wait for the device. Operators run asynchronously, so their errors would otherwise hit some later test."""
        if not self._task.on_device or not self._checkup.is_due():
            return ""
        error = self._checkup.late_error()
        # A device keeps repeating an error that the test has already met.
        if error and not self._expected_device_error and not self._tally.has_met(chip.is_device_error):
            self._tally.add("failed", "call", *unseen_failure("late-device-error", shorten(error)))
        return error

    def _result_of(self, test: Test, item: pytest.Item) -> wire.TestEnded:
        result = self._tally.result(test.id)
        result.observation = self._end_observing(test)
        if comparison := dict(item.user_properties).get("npumatrix_comparison"):
            result.comparison = Comparison(**comparison)  # type: ignore[arg-type]
        return result

    def _leave_if_poisoned(self, late_error: str, result: wire.TestEnded) -> None:
        """Give the remaining tests a new process if this one may no longer compute."""
        if not self._task.on_device or not self._checkup.is_due():
            return
        if late_error:
            why = "the device reported an error"
        elif self._expected_device_error:
            why = "the test met an error of the device"
        elif result.outcome in ("passed", "skipped") and result.observation.used_device is False:
            return
        else:
            why = self._checkup.health_fault()
        if why:
            self._channel.send(wire.Poisoned(why))
            signal.pause()  # until the supervisor ends this process

    def _note_expected(self, error: BaseException) -> None:
        with IgnoringErrors():  # its __str__ is the test's code
            if isinstance(error, RuntimeError) and chip.is_device_error(str(error)):
                self._expected_device_error = True

    def _begin_observing(self, test: Test) -> None:
        assert self._observer is not None
        self._observer.begin(test.item, self._collection.names.candidates(test.id, test.marks))

    def _end_observing(self, test: Test) -> Observation:
        assert self._observer is not None
        observation = self._observer.end()
        if test.dtype:
            observation.dtype = test.dtype
        return observation

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> Wrapper:
        function = pyfuncitem.obj
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            # A plug-in runs it, or pytest reports that none does.
            with self._around_body():
                return (yield)
            return True

        @functools.wraps(function)
        def call_body(**arguments: object) -> object:
            __tracebackhide__ = True
            return self._call_body(functools.partial(function, **arguments))

        pyfuncitem.obj = call_body
        try:
            return (yield)
        finally:
            pyfuncitem.obj = function

    def _around_body(self) -> AbstractContextManager[None]:
        assert self._observer is not None
        return self._rerun or self._observer.body()

    def _call_body(self, body: Callable[[], object]) -> object:
        """Call a test's own function under the observer, and check what it returns."""
        __tracebackhide__ = True
        if self._is_in_body:  # the test runs other test cases inside its own
            return body()
        self._is_in_body = True
        returned = None
        try:
            with self._tally.following(body), self._around_body():
                returned = body()
        except BaseException:
            self._limits.note_failure_of_body()
            raise
        finally:
            self._is_in_body = False
        if inspect.isawaitable(returned) or inspect.isgenerator(returned) or inspect.isasyncgen(returned):
            self._tally.add("failed", "call", "", wire.Reason("body-never-awaited"))
        elif _is_false(returned):
            self._tally.add("failed", "call", "", wire.Reason("returned-false"))
        return returned

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        report = yield
        if call.excinfo:  # a test that is expected to fail has met its error too
            self._note_expected(call.excinfo.value)
        if report.failed and call.excinfo and (reason := reason_to_skip(call.excinfo.value)):
            report.outcome, report.longrepr = "skipped", ("", 0, "")
            self._tally.add("skipped", "call", "", reason)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._channel.in_forked_child:
            if report.failed:
                self._late.swallowed.note_in_child(describe(report))
            self._channel.end_forked_child(status=int(report.failed))
        self._tally.add_report(report)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        # The file's import, or its clean-up, may have left the device some work.
        error = self._checkup.late_error() if self._task.on_device and self._checkup.is_due() else ""
        if error and not simulator_limit(error):
            details, reason = unseen_failure("late-device-error", shorten(error))
            self._channel.send(wire.FailedLater("", reason, details))
        if self._observer and self._observer.unresolved:
            self._channel.send(wire.Unresolved(self._observer.unresolved))

    def _announce(self, message: str) -> None:
        if self._channel.in_forked_child:
            self._late.swallowed.note_in_child(message)
        else:
            self._channel.send(wire.Failing(message))

    def _send_progress(self, observation: Observation) -> None:
        if not self._channel.in_forked_child:
            self._channel.send(wire.Seen(observation))


def _is_false(returned: Any) -> bool:
    """Whether a test returned False, or the false result of comparing arrays, where it should have asserted."""
    with IgnoringErrors():  # it may be a mock, or a tensor without values
        if "bool" in str(getattr(returned, "dtype", "")):
            return not returned.all()
    return returned is False
