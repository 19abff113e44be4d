"""Keeps the observer working while a test has replaced `len`, `isinstance` or any other built-in function.

For the same reason, the modules of this package import functions by name, not through their modules.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable

# Copied before any test runs.
_BUILTINS = vars(builtins).copy()


def shield(module_globals: dict[str, object]) -> None:
    """Make the functions that a module defines from here on use the original built-ins."""
    module_globals["__builtins__"] = _BUILTINS


shield(globals())


class IgnoringErrors:
    """Does what `contextlib.suppress(Exception)` does, without relying on the shared built-in functions."""

    def __init__(self, notice: Callable[[type[Exception]], None] | None = None) -> None:
        self._notice = notice

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        if kind is None or not issubclass(kind, Exception):
            return False
        if self._notice:
            self._notice(kind)
        return True
