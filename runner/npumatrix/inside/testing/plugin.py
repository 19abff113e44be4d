"""The pytest plug-in: sends an event as tests are collected, begin and end."""

from __future__ import annotations

import os
import signal
import sys
import unittest
from collections.abc import Generator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import pytest

from ..channel import Channel, shorten
from ..device import chip
from ..linking import Names, is_selected
from ..observing.observer import Watch
from ..observing.reach import may_call
from ..observing.targets import Targets
from . import imports, selection
from .freshness import Tripwire
from .outcomes import Tally, describe, skip_reason

Wrapper = Generator[None, Any, Any]


class Plugin:
    def __init__(self, request: dict[str, Any], channel: Channel, forked: bool) -> None:
        self._request = request
        self._channel = channel
        self._pid = os.getpid()
        self._root = request["root"] + os.sep
        self._file_name = os.path.basename(request["file"])
        self._names = Names(request["apis"], request["map"])
        self._leaves = {api.rpartition(".")[2] for api in request["apis"]}
        self._tripwire = Tripwire(self._root, self._ask_for_fresh_process) if forked else None
        self._targets: Targets | None = None
        self._found: list[str] = []
        self._tally: Tally | None = None
        self._watch: Watch | None = None

    def _send(self, kind: str, **fields: Any) -> None:
        if os.getpid() != self._pid:
            os._exit(0)  # a test's forked child has wandered back into pytest
        self._channel.send(kind, **fields)

    def _ask_for_fresh_process(self, reason: str) -> None:
        self._send("needs-fresh", reason=reason)
        os.kill(self._pid, signal.SIGKILL)

    def _id(self, item: pytest.Item) -> str:
        """Starts with the file that was asked for, even if pytest followed a link to another."""
        return f"{self._request['file']}::{item.nodeid.partition('::')[2]}"

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        if self._tripwire:
            self._tripwire.arm()
        try:
            return (yield)
        except Exception as error:
            if imports.caused_by_cpu_run(error):
                self._send("file", outcome="skipped", message=imports.NEEDS_NPU)
            raise

    def pytest_configure(self, config: pytest.Config) -> None:
        # The log would otherwise name each test by its path from the job's folder.
        config.cwd_relative_nodeid = lambda nodeid: nodeid  # type: ignore[method-assign]
        config.addinivalue_line("markers", "api(*names): the APIs that this test is about")
        call_test_method = unittest.TestCase._callTestMethod  # type: ignore[attr-defined]

        def watch_test_method(case: unittest.TestCase, method: Any) -> None:
            __tracebackhide__ = True
            with self._watching():
                call_test_method(case, method)

        if self._request["observe"]:
            unittest.TestCase._callTestMethod = watch_test_method  # type: ignore[attr-defined]

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """pytest would otherwise make a node for each of the file's hundreds of neighbours."""
        return True if collection_path.suffix == ".py" and collection_path.name != self._file_name else None

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Wrapper:
        report = yield
        call = getattr(report, "call", None)
        if report.failed and call and call.excinfo and imports.caused_by_cpu_run(call.excinfo.value):
            report.outcome, report.longrepr = "skipped", ("", 0, imports.NEEDS_NPU)
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._send("file", outcome="error", message=describe(report))
        elif report.skipped:
            self._send("file", outcome="skipped", message=skip_reason(report))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self._found.append(self._id(item))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Wrapper:
        yield
        if self._tripwire:
            self._tripwire.disarm()
        imports.demote_checkouts()
        request = self._request
        if unpatched := self._imported_unpatched():
            self._send("file", outcome="error", phase="patch", message=unpatched)
            items.clear()
        chosen = [(self._id(item), item) for item in items if self._is_chosen(item)]
        tests = list(dict.fromkeys(test for test, _ in chosen))
        share = selection.share_of(tests, request["part"], request["parts"])
        # With every test done, what is missing is the process's exit, and only running them again shows that.
        mine = set(request["only"]) or share - set(request["done"]) or share
        items[:] = [item for test, item in chosen if test in mine]
        marks = {test: marked for test, item in chosen if (marked := _marks(item))}
        self._send(
            "collected",
            tests=tests,
            mine=[self._id(item) for item in items],
            marks=marks,
            found=len(self._found),
            unmatched=[s for s in request["selectors"] if not any(is_selected(test, s) for test in self._found)],
        )
        apis = {*request["apis"], *(api for own in marks.values() for api in own)}
        if request["observe"] and apis:
            self._targets = Targets(apis, request["aliases"], self._root)
        disabled = selection.DisabledTests(request["disabled"])
        for item in items if request["disabled"] else ():
            if reason := disabled.reason(self._id(item)):
                item.add_marker(pytest.mark.skip(reason=reason), append=False)

    def _is_chosen(self, item: pytest.Item) -> bool:
        test, selectors, wanted = self._id(item), self._request["selectors"], self._request["wanted_apis"]
        if not (self._request["whole"] or any(is_selected(test, selector) for selector in selectors)):
            return False
        named = self._names.candidates(test, _marks(item)) if wanted else set()
        return not named or not named.isdisjoint(wanted)

    def _imported_unpatched(self) -> str:
        """A test file whose patch failed may be imported by another, which would then test the wrong thing."""
        unpatched = self._request["unpatched"]
        for module in list(sys.modules.values()) if unpatched else ():
            file = str(getattr(module, "__dict__", {}).get("__file__")).removeprefix(self._root)
            if file in unpatched:
                return f"imports {file}, whose patch failed: {unpatched[file]}"
        return ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Wrapper:
        test, modules = self._id(item), len(sys.modules)
        self._send("began", id=test)
        tally = self._tally = Tally(lambda message: self._send("failing", message=shorten(message)))
        if hasattr(item, "addSkip"):
            tally.adopt_subtests(item)
        watch = self._watch = self._watch_for(item)
        handled = yield
        if len(sys.modules) != modules and (unpatched := self._imported_unpatched()):
            tally.add("error", "patch", unpatched)
        result = tally.result()
        seen = {"calls": watch.calls, "blind_spot": watch.blind_spot} if watch else {}
        self._send("result", id=test, **result, **seen)
        if self._request["on_npu"] and result["outcome"] not in ("passed", "skipped") and (why := chip.sickness()):
            self._send("poisoned", reason=why)
            signal.pause()  # until the supervisor ends this process
        return handled

    def _watch_for(self, item: pytest.Item) -> Watch | None:
        if not self._targets:
            return None
        subjects = self._names.candidates(self._id(item), _marks(item))
        if subjects or may_call(item, self._leaves, self._root):
            return Watch(self._targets, subjects, os.environ["NPUMATRIX_DEVICE"], self._root)
        return None

    @pytest.hookimpl(wrapper=True)
    def pytest_pyfunc_call(self) -> Wrapper:
        with self._watching():
            return (yield)

    def _watching(self) -> AbstractContextManager[None]:
        """Only the first body is watched: a test may run other test cases inside its own."""
        watch, self._watch = self._watch, None
        return watch or nullcontext()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> Wrapper:
        report = yield
        if report.failed and call.excinfo and imports.caused_by_cpu_run(call.excinfo.value):
            report.outcome, report.longrepr = "skipped", ("", 0, imports.NEEDS_NPU)
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self._tally:
            self._tally.add_report(report)

    def pytest_sessionfinish(self) -> None:
        if self._targets and self._targets.unresolved:
            self._send("unresolved", apis=sorted(self._targets.unresolved))


def _marks(item: pytest.Item) -> list[str]:
    return list(dict.fromkeys(str(api) for mark in item.iter_markers("api") for api in mark.args))
