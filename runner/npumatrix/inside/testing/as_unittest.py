"""The plug-in that spares a file for unittest two of pytest's habits, which would fail tests that pass without it."""

from __future__ import annotations

import inspect
import sys
import warnings
from typing import Any, TextIO

import pytest


class AsUnittestPlugin:
    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: pytest.Collector, name: str, obj: object) -> list[Any] | None:
        """Leave out an imported helper that is named like a test, such as torch's `test_only_eval_fn(model, data)`."""
        if isinstance(collector, pytest.Module) and inspect.isfunction(obj) and collector.funcnamefilter(name):
            is_imported = obj.__module__ != collector.obj.__name__
            if is_imported and obj.__code__.co_argcount and not hasattr(obj, "pytestmark"):
                return []
        return None

    def pytest_runtest_setup(self) -> None:
        """Print warnings, since some tests look for them on standard error. pytest undoes this after each test."""
        warnings.showwarning = _show_warning


def _show_warning(
    message: Any, category: type[Warning], filename: str, lineno: int, file: TextIO | None = None, line: Any = None
) -> None:
    (file or sys.stderr).write(warnings.formatwarning(message, category, filename, lineno, line))
