"""Starting pytest on one file, with the source's own settings and our plug-ins."""

from __future__ import annotations

import sys
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from .. import wire
from ..channel import Channel
from ..checking.plugin import CheckingPlugin
from ..device.gate import Gate
from ..examining import edited_tree
from ..examining.plugin import ExaminingPlugin
from ..private import of_pytest, of_torch_testing
from ..process import stacks
from .as_unittest import AsUnittestPlugin
from .collecting import CollectingPlugin
from .debugging import DebuggingPlugin
from .freshness import FreshnessPlugin
from .global_state import GlobalStatePlugin
from .loaded_tests import LoadedTests
from .narrowing import Narrowing
from .running import RunningPlugin
from .script import ScriptPlugin
from .style import Style, style_of
from .turns import TurnPlugin

# A source's `addopts` apply, except for those that would stop early, wait for a person, run no test, send the results
# away, or start processes that nobody supervises.
_OVERRULED_OPTIONS = {
    "maxfail": 0,
    "stepwise": False,
    "stepwise_skip": False,
    "usepdb": False,
    "trace": False,
    "collectonly": False,
    "setuponly": False,
    "setupplan": False,
    "pastebin": None,
    "numprocesses": 0,
    "dist": "no",
    "distload": False,
    "looponfail": False,
}


def run(task: wire.RunTests, channel: Channel, gate: Gate, forked: bool) -> int:
    """Run the file's tests, and return pytest's exit status."""
    if task.edits:
        edited_tree.move_into(task)
    path = Path(task.root, task.file)
    style = style_of(str(path))
    sys.argv[:] = [str(path)]
    sys.stdout.reconfigure(line_buffering=True, errors="backslashreplace")  # type: ignore[union-attr]

    # Among plug-ins that ask to be first, pytest calls the last of this list first.
    plugins: list[object] = [_SettingsPlugin(path, is_script=style.script is not None, pdb=task.pdb)]
    if style.is_for_unittest:
        plugins.append(AsUnittestPlugin())
    loaded = None
    if style.script:
        loaded = LoadedTests(Narrowing(task))
        plugins.append(ScriptPlugin(path, style.script, loaded, channel))
    collecting = CollectingPlugin(task, channel, loaded)
    running = RunningPlugin(task, channel, gate, collecting)
    plugins.append(DebuggingPlugin(task, channel, running.marker))
    plugins += [collecting, running, TurnPlugin(task, channel, gate.clock), GlobalStatePlugin()]
    if task.check_values:
        plugins.append(CheckingPlugin(task, channel, collecting, running))
    if task.procedure != "plain":
        plugins.append(ExaminingPlugin(task, channel, collecting, running))
    if forked:
        freshness = FreshnessPlugin(task.root, channel)
        freshness.start_watching()
        plugins.append(freshness)

    status = pytest.main(_arguments(task, path, style), plugins=plugins)
    stacks.reclaim()
    return int(status)


def _arguments(task: wire.RunTests, path: Path, style: Style) -> list[str]:
    arguments = [
        str(path),
        f"--rootdir={task.root}",
        f"--confcutdir={task.root}",
        f"--basetemp={task.work}/tmp",
        f"--override-ini=cache_dir={task.work}/pytest",
        # The plug-ins were imported before the fork.
        "-Wignore::pytest.PytestAssertRewriteWarning",
        "--continue-on-collection-errors",
        "--capture=no",
        "--tb=short",
        "--color=no",
        "--no-header",
        "--verbosity=1",
    ]
    if style.is_for_unittest:
        arguments.append("--assert=plain")
    return arguments


class _SettingsPlugin:
    def __init__(self, path: Path, is_script: bool, pdb: bool) -> None:
        self._pdb = pdb
        self._path = path
        self._is_script = is_script

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, Any, Any]:
        for name, value in _OVERRULED_OPTIONS.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        config.option.usepdb = self._pdb
        config.args[:] = [str(self._path)]
        return (yield)

    def pytest_configure(self, config: pytest.Config) -> None:
        of_pytest.keep_node_ids_whole(config)
        of_pytest.skip_parsing_for_tracebacks()
        config.addinivalue_line("markers", "api(*names, dtype=None): the APIs that this test is about")

    def pytest_sessionstart(self) -> None:
        stacks.reclaim()
        # pytest may leave out the file's own folder, as it does in a package. It goes last, so as to hide nothing.
        if not self._is_script:
            sys.path.append(str(self._path.parent))

    def pytest_collection_finish(self) -> None:
        of_torch_testing.quicken_stack_walks()
        if not self._is_script:
            of_torch_testing.set_up_as_run_tests_would()
