"""Running a file as `python FILE` does, which is how torch_npu's CI runs it.

The file runs as `__main__`, in place of pytest's collection. At the moment when it would have unittest run its tests,
pytest collects and runs those same tests instead. So whatever the `__main__` block has set up holds while they run,
and each is still selected, reported and isolated as any other test is.
"""

from __future__ import annotations

import ast
import builtins
import importlib.util
import os
import sys
import unittest
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .. import wire
from ..channel import Channel
from ..private import of_pytest
from .loaded_tests import LoadedTests
from .narrowing import HOOK, thin_before_generating
from .outcomes import describe_exception, file_failure

_FORMER_MAIN = "npumatrix_boot"


class ScriptPlugin:
    def __init__(self, path: Path, tree: ast.Module, loaded: LoadedTests, channel: Channel) -> None:
        self._path = path
        self._tree = tree
        self._loaded = loaded
        self._channel = channel
        # The object is kept, since torch's test utilities hold it from the time of their import.
        self._module = sys.modules["__main__"]
        self._interception = ExitStack()
        self._narrowed = ExitStack()
        self._has_run_tests = False
        self._is_running_tests = False
        # What ended pytest's loop, such as `pytest.exit()`. It is raised again once the script has unwound.
        self._interruption: BaseException | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> bool:
        self._session = session
        self._become_main()
        self._intercept_unittest()
        self._narrow()
        try:
            exec(compile(self._tree, str(self._path), "exec", dont_inherit=True), vars(self._module))
        except pytest.exit.Exception:
            raise
        except BaseException as error:
            self._report_ending(error)
        else:
            self._report_ending(None)
        finally:
            self._interception.close()
            self._narrowed.close()
        if self._interruption:
            raise self._interruption
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self) -> bool | None:
        """Let only the loop within the script run the tests, and not pytest's own after it."""
        return None if self._is_running_tests else True

    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makemodule(self, module_path: Path) -> Any:
        collector = yield
        if module_path.name == self._path.name:
            of_pytest.collect_from(collector, self._module)
        return collector

    def _become_main(self) -> None:
        # The old main module's frames stay on the stack. For a frame that is of no module, `inspect.stack()` searches
        # all the thousands there are, and torch's generated tests call that for every sample.
        former = sys.modules[_FORMER_MAIN] = ModuleType(_FORMER_MAIN)
        former.__file__ = self._module.__file__

        members = vars(self._module)
        members.clear()
        members.update(vars(ModuleType("__main__")))
        members.update(__file__=str(self._path), __cached__=None, __builtins__=builtins, __annotations__={})
        members["__loader__"] = SourceFileLoader("__main__", str(self._path))
        sys.path.insert(0, str(self._path.parent))

        # A file in a package may also import as it can under pytest: from the folder above, or relatively.
        above = self._path.parent
        while (above / "__init__.py").is_file():
            above = above.parent
        if above != self._path.parent:
            sys.path.append(str(above))
            if any(isinstance(node, ast.ImportFrom) and node.level for node in self._tree.body):
                members["__package__"] = ".".join(self._path.parent.relative_to(above).parts)

    def _intercept_unittest(self) -> None:
        def run_program(program: unittest.TestProgram) -> None:
            program.result = self._run_tests(program.test)  # type: ignore[attr-defined]
            if getattr(program, "exit", True):
                sys.exit(0)

        def run_suite(_runner: object, suite: unittest.TestSuite) -> unittest.TestResult:
            return self._run_tests(suite)

        self._interception.enter_context(_replaced(unittest.TestProgram, "runTests", run_program))
        self._interception.enter_context(_replaced(unittest.TextTestRunner, "run", run_suite))
        load_class = self._loaded.noting(unittest.TestLoader.loadTestsFromTestCase)
        self._interception.enter_context(_replaced(unittest.TestLoader, "loadTestsFromTestCase", load_class))
        self._interception.enter_context(_stand_in_for_xmlrunner())

    def _narrow(self) -> None:
        narrowing = self._loaded.narrowing
        if narrowing.is_wanted:
            thin_before_generating(self._tree)
            setattr(self._module, HOOK, narrowing.thinned)
            wanted_names = narrowing.filtering(unittest.TestLoader.getTestCaseNames)
            self._narrowed.enter_context(_replaced(unittest.TestLoader, "getTestCaseNames", wanted_names))

    def _run_tests(self, suite: unittest.TestSuite) -> unittest.TestResult:
        """Run a suite under pytest. The script is told that all went well, as the outcomes are reported elsewhere."""
        if self._has_run_tests:
            self._channel.send(wire.FileEnded("error", reason=wire.Reason("second-suite")))
            return unittest.TestResult()
        self._has_run_tests = True
        self._loaded.take(suite)
        self._interception.close()  # the tests may use unittest themselves
        self._is_running_tests = True
        try:
            with self._narrowed:
                self._session.perform_collect()
            self._session.config.hook.pytest_runtestloop(session=self._session)
        except BaseException as error:
            self._interruption = error
            sys.exit(0)
        finally:
            self._is_running_tests = False
        self._intercept_unittest()
        return unittest.TestResult()

    def _report_ending(self, error: BaseException | None) -> None:
        """Report what the end of the script means for the file."""
        ended_well = error is None or (isinstance(error, SystemExit) and not error.code)
        if ended_well:
            if not self._has_run_tests:
                self._channel.send(wire.FileEnded("skipped", reason=wire.Reason("switched-off")))
        elif isinstance(error, (unittest.SkipTest, pytest.skip.Exception)):
            self._channel.send(wire.FileEnded("skipped", details=str(error)))
        else:
            assert error is not None
            self._channel.send(file_failure(error, describe_exception(error)))
            if self._session.config.option.usepdb:
                of_pytest.post_mortem(error)


@contextmanager
def _replaced(owner: object, name: str, replacement: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, replacement)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _stand_in_for_xmlrunner() -> Iterator[None]:
    """Let `run_tests()` get as far as unittest on a CI host, where it imports xmlrunner to write JUnit of its own."""
    on_ci = any(os.environ.get(name) for name in ("CI", "IN_CI"))
    if not on_ci or "xmlrunner" in sys.modules or importlib.util.find_spec("xmlrunner"):
        yield
        return
    stand_in = ModuleType("xmlrunner")
    vars(stand_in).update(XMLTestRunner=lambda **_: None, _XMLTestResult=unittest.TestResult)
    sys.modules["xmlrunner"] = sys.modules["xmlrunner.result"] = stand_in
    try:
        yield
    finally:
        del sys.modules["xmlrunner"], sys.modules["xmlrunner.result"]
