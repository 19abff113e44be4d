"""A copy of the built-in functions, taken before any test runs.

A module that imports `__builtins__` from here keeps working while a test has replaced `len`, `isinstance` or any other.
For the same reason, the modules of this package import functions by name, not through their modules.
"""

from __future__ import annotations

import builtins

__all__ = ["IgnoringErrors", "__builtins__"]

__builtins__ = vars(builtins).copy()  # type: ignore[assignment]


class IgnoringErrors:
    """Does what `contextlib.suppress(Exception)` does, without relying on the shared built-in functions."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        return kind is not None and issubclass(kind, Exception)
