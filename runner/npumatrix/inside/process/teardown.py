"""Sparing a forked process the dismantling of what it inherited, which for torch costs more than most files' tests.

The process still finalises Python and calls exit(), so its own threads, exit handlers, modules and static objects
end as usual, and a crash in any of them shows. Only the server's modules and libraries are left standing: never on
an NPU run, nor once the process has a thread or a library of its own.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import re
import signal
import sys
import weakref
from typing import Any

# Raised from within exit() once everything of the process's own has gone well. The supervisor reads it as status 0.
SPARED = signal.SIGRTMIN + 8
_libc = ctypes.CDLL(None)
_at_c_exit, _raise, _fflush = _libc["__cxa_atexit"], _libc["raise"], _libc.fflush


class Inheritance:
    def __init__(self) -> None:
        """Made before the server imports anything, so that its exit handler runs last."""
        self._modules: dict[str, Any] = {}
        self._finalizers: list[Any] = []
        self._libraries: set[bytes] = set()
        self._spared = False
        atexit.register(self._leave_standing)

    def take_stock(self) -> None:
        """In the server, when it has imported everything."""
        self._modules = {name: module for name, module in sys.modules.items() if name not in ("sys", "builtins")}
        self._finalizers = list(weakref.finalize._registry)  # type: ignore[attr-defined]
        self._libraries = _libraries()

    def accept(self) -> None:
        """In the child, before its task. C exit handlers run newest first, so these follow all of its own."""
        if os.environ["NPUMATRIX_DEVICE"] == "cpu":
            signal.signal(SPARED, signal.SIG_IGN)
            _at_c_exit(_raise, ctypes.c_void_p(SPARED), None)
            _at_c_exit(_fflush, None, None)

    def settle(self) -> None:
        """In the child, after its task."""
        alone = len(os.listdir("/proc/self/task")) == 1
        self._spared = os.environ["NPUMATRIX_DEVICE"] == "cpu" and alone and _libraries() <= self._libraries
        for finalizer in self._finalizers if self._spared else ():
            finalizer.atexit = False

    def _leave_standing(self) -> None:
        if self._spared:
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._modules))
            for name in self._modules:
                sys.modules.pop(name, None)
            signal.signal(SPARED, signal.SIG_DFL)


def _libraries() -> set[bytes]:
    """Those that are not Python's own."""
    with open("/proc/self/maps", "rb") as maps:
        return {path for path in re.findall(rb" r-xp [^/\n]*(/.*)", maps.read()) if b"/lib-dynload/" not in path}
