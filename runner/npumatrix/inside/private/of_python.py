"""The private interfaces of Python's standard library that a test process relies on."""

from __future__ import annotations

import atexit
import multiprocessing.process
import threading
import unittest
from collections.abc import Callable
from typing import Any

from . import report_missing


def finish_threads_and_exit_handlers() -> bool:
    """Do what Python does first when it exits. Return False if that is not possible.

    Why private: the public way, a normal exit, goes on to dismantle torch.
    """
    wait_for_threads = getattr(threading, "_shutdown", None)
    run_exit_handlers = getattr(atexit, "_run_exitfuncs", None)
    if wait_for_threads is None or run_exit_handlers is None:
        return False
    wait_for_threads()
    run_exit_handlers()
    return True


def do_module_cleanups() -> None:
    """Call what `unittest.addModuleCleanup` was given, which pytest never does. Why private: it is, before 3.11."""
    vars(unittest.case)["doModuleCleanups"]()


def wrap_process_runs(call: Callable[[Callable[[], object]], None]) -> None:
    """Have each `multiprocessing.Process` that starts here pass its `run` to `call`, which must call it.

    Why private: a subclass overrides `run`, and only this method calls whichever it is.
    """
    base: Any = multiprocessing.process.BaseProcess
    original = base._bootstrap

    def bootstrap(process: Any, *args: Any, **kwargs: Any) -> Any:
        run = process.run
        process.run = lambda: call(run)
        return original(process, *args, **kwargs)

    base._bootstrap = bootstrap


def wrap_test_methods(call: Callable[[Callable[[], object]], object]) -> None:
    """Have unittest pass each test method to `call`, which must call it.

    Why private: no public hook lies between `setUp` and the test method, nor sees what the method returns.
    """
    original = getattr(unittest.TestCase, "_callTestMethod", None)
    if original is None:
        report_missing("unittest.TestCase._callTestMethod", "unittest's tests are not watched, and prove nothing")
        return

    def call_test_method(case: unittest.TestCase, method: Callable[[], object]) -> None:
        __tracebackhide__ = True
        original(case, lambda: call(method))

    unittest.TestCase._callTestMethod = call_test_method  # type: ignore[attr-defined]


def on_expected_exception(notice: Callable[[BaseException], None]) -> None:
    """Call `notice` with each exception that reaches an `assertRaises`.

    Why private: nothing else tells a device error that a test expected from one that it never saw.
    """
    context = getattr(unittest.case, "_AssertRaisesContext", None)
    if context is None:
        report_missing("unittest.case._AssertRaisesContext", "a test that expects a device error fails")
        return
    original = context.__exit__

    def exit_context(self: object, kind: object, error: BaseException | None, traceback: object) -> object:
        __tracebackhide__ = True
        if error is not None:
            notice(error)
        return original(self, kind, error, traceback)

    context.__exit__ = exit_context


def method_name(case: unittest.TestCase) -> str:
    """Return the name of the method that a test case runs. Why private: `id()` may be overridden to say anything."""
    return case._testMethodName


def describe_subtest(case: Any) -> str | None:
    """Return a subtest's parameters in words, or None for a whole test. Why private: subtests have no public class."""
    describe = getattr(case, "_subDescription", None)
    return describe() if describe else None
