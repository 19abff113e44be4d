"""The private interfaces of pytest that a test process relies on. They are tested on pytest 8.1, 8.3 and the newest."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import sys
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, Any

from . import report_missing

if TYPE_CHECKING:
    from pathlib import Path

    import pytest


def import_plugins() -> None:
    """Import the plug-ins that pytest would load at every start. Why private: the built-in ones have no public list."""
    for name in getattr(importlib.import_module("_pytest.config"), "default_plugins", ()):
        importlib.import_module(f"_pytest.{name}")
    if os.environ.get("PYTEST_DISABLE_PLUGIN_AUTOLOAD"):
        return
    for distribution in importlib.metadata.distributions():
        for entry in distribution.entry_points:
            if entry.group == "pytest11":
                entry.load()


def keep_node_ids_whole(config: pytest.Config) -> None:
    """Make the log name tests by their ids. Why private: pytest would give paths from the job's folder."""
    config.cwd_relative_nodeid = lambda nodeid: nodeid  # type: ignore[method-assign]


def matching_keyword(items: list[pytest.Item], config: pytest.Config, expression: str) -> list[pytest.Item]:
    """Return the items that match a `-k` expression.

    Why private: as an option, ours would replace a `-k` of the source's, and its effect could not be told from theirs.
    """
    from _pytest.mark import deselect_by_keyword

    matching = list(items)
    theirs, config.option.keyword = config.option.keyword, expression
    try:
        deselect_by_keyword(matching, config)
    finally:
        config.option.keyword = theirs
    return matching


def collect_from(collector: pytest.Module, module: ModuleType) -> None:
    """Make a collector use a module that has already been run. Why private: it would import its file a second time."""
    collector._getobj = lambda: module  # type: ignore[method-assign]


def collection_error(report: pytest.CollectReport) -> BaseException | None:
    """Return what made a collection fail. Why private: the report officially holds only its text."""
    call = getattr(report, "call", None)
    if call is None or call.excinfo is None:
        return None
    error: BaseException = call.excinfo.value
    return error


def crash_message(report: pytest.TestReport | pytest.CollectReport) -> str:
    """Return the message of the exception behind a failure. Why private: officially there is only the whole text."""
    return str(getattr(getattr(report.longrepr, "reprcrash", None), "message", ""))


def take_subtests(item: Any, add_subtest: Callable[..., None], add_skip: Callable[[Any, str], bool]) -> None:
    """Receive the subtests of a unittest test. `add_skip` returns whether it has dealt with a skip.

    Why private: pytest's item is the test's `TestResult`. Left alone, pytest 8 stops at the first skipped subtest, and
    never runs those that would fail.
    """
    import unittest

    if not issubclass(getattr(item, "cls", None) or object, unittest.TestCase):
        return
    # Without this one a failing subtest could go unnoticed, so its absence is an error and not a warning.
    pytests_add_skip = item.addSkip

    def add_any_skip(case: Any, reason: str) -> None:
        if not add_skip(case, reason):
            pytests_add_skip(case, reason)

    item.addSubTest = add_subtest
    item.addSkip = add_any_skip
    item.failfast = False


def run_unreported(item: pytest.Item) -> list[pytest.TestReport]:
    """Set a test up, run it, and tear everything down. Why private: the public hook tells every plug-in the outcome."""
    from _pytest.runner import runtestprotocol

    return runtestprotocol(item, log=False, nextitem=None)


def post_mortem(error: BaseException) -> None:
    """Debug an error that pytest never sees, as `--pdb` would. Why private: only `set_trace` is offered."""
    import pytest
    from _pytest.debugging import pytestPDB

    debugger = pytestPDB._init_pdb("post_mortem")  # type: ignore[no-untyped-call]
    traceback.print_exception(type(error), error, error.__traceback__)
    debugger.reset()
    debugger.interaction(None, error.__traceback__)
    if debugger.quitting:
        pytest.exit("Quitting debugger")


def on_expected_exception(notice: Callable[[BaseException], None]) -> None:
    """Call `notice` with each exception that `pytest.raises` accepts. Why private: as for `assertRaises`."""
    import pytest

    original = getattr(pytest.ExceptionInfo, "fill_unfilled", None)
    if original is None:
        report_missing("pytest.ExceptionInfo.fill_unfilled", "a test that expects a device error fails")
        return

    def fill_unfilled(self: object, exc_info: tuple[Any, BaseException, Any]) -> None:
        notice(exc_info[1])
        original(self, exc_info)

    pytest.ExceptionInfo.fill_unfilled = fill_unfilled  # type: ignore[method-assign]


def is_ignored(session: pytest.Session, path: Path) -> bool:
    """Whether pytest would pass over a file or folder. Why private: only this proxy leaves out unrelated conftests."""
    hooks = session.gethookproxy(path.parent)
    return bool(hooks.pytest_ignore_collect(collection_path=path, config=session.config))


def lacks_a_fixture(item: pytest.Item) -> bool:
    """Whether a test has a parameter that nothing provides. Why private: pytest tells only by failing its set-up."""
    info = getattr(item, "_fixtureinfo", None)
    return info is not None and not {"request", *info.name2fixturedefs}.issuperset(info.argnames)


def skip_parsing_for_tracebacks() -> None:
    """A short traceback shows one line of each frame. pytest would parse that line's whole file for each failure."""
    members = getattr(sys.modules.get("_pytest._code.code"), "__dict__", {})
    members["getstatementrange_ast"] = lambda line, *_, **__: (None, line, line + 1)
