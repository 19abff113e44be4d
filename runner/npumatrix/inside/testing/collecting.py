"""The plug-in that finds a file's tests, chooses among them, and tells the runner which there are."""

from __future__ import annotations

import hashlib
import inspect
import os
import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .. import wire
from ..channel import Channel
from ..linking import Names
from ..node_ids import TestId
from ..observing.entries import entry_of
from ..private import of_pytest
from . import cpu_copies, disabled, identity, imports, selection
from .loaded_tests import LoadedTests
from .outcomes import describe, file_failure, skip_reason
from .selection import Test

Wrapper = Generator[None, Any, Any]


class CollectingPlugin:
    def __init__(self, task: wire.RunTests, channel: Channel, loaded: LoadedTests | None) -> None:
        """`loaded` is given for a file that runs as a script."""
        self._task = task
        self._channel = channel
        self._loaded = loaded
        self._path = Path(task.root, task.file)
        self._module: pytest.Module | None = None
        self._uncollected: list[Test] = []
        self._errors: dict[str, BaseException] = {}
        self.names = Names(task.apis, task.map)
        # The tests that this process will report, once they are known.
        self.mine: list[Test] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool | None:
        """Leave the file unread if plain pytest, given the same folder, would ignore it."""
        if self._task.found_in is None:
            return None
        start = Path(self._task.root, self._task.found_in)
        for path in (self._path, *self._path.parents):
            if start in path.parents and of_pytest.is_ignored(session, path):
                self._channel.send(wire.FileEnded("skipped", reason=wire.Reason("ignored")))
                return True
        return None

    @pytest.hookimpl(tryfirst=True)
    def pytest_ignore_collect(self, collection_path: Path) -> bool | None:
        """Spare pytest making a node for each of the file's hundreds of neighbours."""
        if collection_path.suffix == ".py" and collection_path.name != self._path.name:
            return True
        return None

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            self._module = collector
        elif isinstance(collector, pytest.Class) and not self._loaded:
            self._note_uncollectable_tests(collector)

    def _note_uncollectable_tests(self, collector: pytest.Class) -> None:
        """Remember the tests of a class that has a constructor. pytest leaves them out with only a warning."""
        owner = collector.obj
        has_constructor = owner.__init__ is not object.__init__ or owner.__new__ is not object.__new__
        if type(collector) is not pytest.Class or not has_constructor or not getattr(owner, "__test__", True):
            return
        reason = wire.Reason("class-not-collected", {"name": collector.name})
        for name, _ in inspect.getmembers(owner, inspect.isfunction):
            if collector.funcnamefilter(name):
                self._uncollected.append(Test(f"{self._id_of(collector)}::{name}", None, reason))

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self) -> Wrapper:
        try:
            return (yield)
        except Exception as error:
            if imports.caused_by_cpu_run(error):
                self._channel.send(file_failure(error, ""))
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self) -> Wrapper:
        report = yield
        if error := of_pytest.collection_error(report):
            self._errors[report.nodeid] = error
        return report

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.skipped:
            self._channel.send(wire.FileEnded("skipped", details=skip_reason(report)))
        elif report.failed:
            self._channel.send(file_failure(self._errors.get(report.nodeid), describe(report)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Wrapper:
        not_loaded: list[pytest.Item] = []
        if self._loaded and self._module:
            items[:], not_loaded = self._loaded.reconcile(self._module, items)
        if self._task.on_device:
            items[:] = self._without_cpu_copies(items)
        offered = list(items)
        yield  # the source's conftest.py, settings and plug-ins have their say
        imports.demote_checkouts()
        if reason := self.imported_unpatched():
            self._channel.send(wire.FileEnded("error", "patch", reason))
            items.clear()
            offered.clear()

        found = self._list_tests(items, offered, not_loaded)
        of_all_shards = self._choose(found, config)
        chosen = selection.slice_of(of_all_shards, self._task)
        share = selection.share_of(chosen, self._task)
        self.mine = [test for test in chosen if test.id in share]
        items[:] = [test.item for test in self.mine if test.item and not test.left_out]
        self._report(found, chosen, of_all_shards)

    def _without_cpu_copies(self, items: list[pytest.Item]) -> list[pytest.Item]:
        """Drop them, unless the user has named one."""
        named = {name for test in map(TestId.parse, self._task.selectors) for name in (*test.classes, test.name)}
        copies = {owner for owner in cpu_copies.among(items) if owner.__name__ not in named}
        return [item for item in items if getattr(item, "cls", None) not in copies]

    def _list_tests(
        self, kept: list[pytest.Item], offered: list[pytest.Item], not_loaded: list[pytest.Item]
    ) -> list[Test]:
        """Return every test of the file. Those that something has dropped are still there, to be reported."""
        tests = [self._test_of(item) for item in kept]
        kept_ids = {test.id for test in tests}
        for item in offered:
            if self._id_of(item) not in kept_ids:
                tests.append(self._test_of(item, wire.Reason("deselected")))
        for item in not_loaded:
            tests.append(self._test_of(item, wire.Reason("not-loaded")))
        if self._task.identities:
            earlier = identity.earlier_ids(_identities_of(tests), self._task.identities)
            for test in tests:
                test.id = earlier.get(test.id, test.id)
        return tests + self._uncollected

    def _test_of(self, item: pytest.Item, left_out: wire.Reason | None = None) -> Test:
        test = Test(self._id_of(item), item, left_out, identity=identity.identity_of(item))
        if self._task.wanted_apis:
            test.entry = entry_of(item)
        for mark in item.iter_markers("api"):
            test.marks.extend(str(api) for api in mark.args if str(api) not in test.marks)
            if not test.dtype:
                test.dtype = str(mark.kwargs.get("dtype", "")).removeprefix("torch.")
        return test

    def _id_of(self, node: pytest.Item | pytest.Collector) -> str:
        """Return a node's id. It starts with the file that was asked for, even if pytest followed a link to another."""
        return f"{self._task.file}::{node.nodeid.partition('::')[2]}"

    def _choose(self, tests: list[Test], config: pytest.Config) -> list[Test]:
        chosen = selection.choose(tests, self._task, self.names)
        if self._task.keyword:
            items = [test.item for test in chosen if test.item]
            matching = set(map(id, of_pytest.matching_keyword(items, config, self._task.keyword)))
            chosen = [test for test in chosen if id(test.item) in matching]
        if self._task.disabled_only:
            # An entry may be deleted only if all its tests pass, so the runner must hear of the unchosen ones too.
            disabled.apply(tests, self._task)
            return [test for test in chosen if test.disabled_entry]
        if self._task.disabled:
            disabled.apply(chosen, self._task)
        return chosen

    def _report(self, found: list[Test], chosen: list[Test], of_all_shards: list[Test]) -> None:
        collected = wire.TestsFound(
            tests=list(dict.fromkeys(test.id for test in chosen)),
            mine=[test.id for test in self.mine],
            found=len(found) + (len(self._loaded.narrowing.dropped) if self._loaded else 0),
            unmatched=selection.unmatched_selectors(found, self._task),
            marks={test.id: test.marks for test in chosen if test.marks},
            identities=_identities_of(found),
            disabled_entries={test.id: test.disabled_entry for test in found if test.disabled_entry},
        )
        if self._task.parts > 1:
            collected.digest = hashlib.sha256(ascii(sorted(test.id for test in of_all_shards)).encode()).hexdigest()
        self._channel.send(collected)

    def imported_unpatched(self) -> wire.Reason | None:
        """Notice the import of a test file whose patch failed, after which this file would test the wrong thing."""
        if not self._task.unpatched:
            return None
        for module in list(sys.modules.values()):
            file = str(getattr(module, "__dict__", {}).get("__file__")).removeprefix(self._task.root + os.sep)
            if file in self._task.unpatched:
                return wire.Reason("imports-unpatched", {"file": file, "failure": self._task.unpatched[file]})
        return None


def _identities_of(tests: list[Test]) -> dict[str, str]:
    return {test.id: test.identity for test in tests if test.identity}
