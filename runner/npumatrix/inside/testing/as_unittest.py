"""The plug-in that spares a file for unittest two of pytest's habits, which would fail tests that pass without it."""

from __future__ import annotations

import inspect
import sys
import warnings
from collections.abc import Generator
from typing import Any, TextIO

import pytest

from ..private import of_pytest


class AsUnittestPlugin:
    @pytest.hookimpl(wrapper=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, obj: object) -> Generator[None, Any, Any]:
        """Leave out an imported helper that is named like a test, such as torch's `test_only_eval_fn(model, data)`."""
        made = yield
        if isinstance(collector, pytest.Module) and inspect.isfunction(obj) and isinstance(made, list):
            is_imported = obj.__module__ != collector.obj.__name__
            if is_imported and not hasattr(obj, "pytestmark") and any(map(of_pytest.lacks_a_fixture, made)):
                return []
        return made

    def pytest_runtest_setup(self) -> None:
        """Print warnings, since some tests look for them on standard error. pytest undoes this after each test."""
        warnings.showwarning = _show_warning


def _show_warning(
    message: Any, category: type[Warning], filename: str, lineno: int, file: TextIO | None = None, line: Any = None
) -> None:
    (file or sys.stderr).write(warnings.formatwarning(message, category, filename, lineno, line))
