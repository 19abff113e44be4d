"""How a task's process exits, on every device.

Every process waits for its threads, runs Python's exit handlers (torch_npu's shutdown among them), frees the objects of
the source's own modules, and runs the C exit handlers and static destructors that were registered since it was forked.
A crash in any of those steps shows.

What is left is to dismantle the torch that its server had imported. That costs more than most files' tests, and goes
the same way each time. So it is left out, once it has gone well, unless the process may have changed how it goes.
"""

from __future__ import annotations

import ctypes
import gc
import hashlib
import os
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress

# Bound now, since a test may replace them.
from io import FileIO
from itertools import takewhile
from os import _exit
from time import process_time

from ..private import of_python

# Beside this much CPU time, the whole teardown costs too little to be worth leaving out.
_LONG_TASK_SECONDS = 10
_SYSTEM_FOLDERS = ("/usr/", "/lib/", "/lib64/")
# Its functions are called with the interpreter's lock held, so that no daemon thread runs on among destructors.
_libc = ctypes.PyDLL(None)

# What to call after Python's exit handlers, and after the source's objects have been freed.
after_exit_handlers: list[Callable[[], None]] = []
after_freeing: list[Callable[[], None]] = []


class Departure:
    """Make it before the task does anything, so that it can tell what the task has added to the process."""

    def __init__(self) -> None:
        self._last_preloaded = next(reversed(sys.modules))
        self._preloaded_libraries = _loaded_libraries()
        folders = [sys.prefix, sys.base_prefix, *os.environ.get("LD_LIBRARY_PATH", "").split(":")]
        self._installed = (*_SYSTEM_FOLDERS, *(os.path.realpath(folder) + os.sep for folder in folders if folder))
        self._shortcut = _Shortcut.prepare() if "torch" in sys.modules else None

    def libraries(self) -> str:
        """Return a name for the set of shared libraries that the process has loaded."""
        return hashlib.sha256(os.fsencode("\n".join(sorted(_loaded_libraries())))).hexdigest()[:16]

    def leave(self, source_root: str | None, torn_down: Collection[str]) -> None:
        """Exit with status 0, or return for Python to do the rest. `torn_down` is as in `wire.Request`."""
        if not of_python.finish_threads_and_exit_handlers():
            return
        for callback in after_exit_handlers:
            callback()
        if source_root:
            self._free_modules_below(source_root + os.sep)
        for callback in after_freeing:
            callback()
        if self._shortcut and self.libraries() in torn_down and not self._may_end_differently(source_root):
            _Shortcut.take(self._shortcut)

    def _free_modules_below(self, root: str) -> None:
        # No preloaded module is the source's, and merely looking at one makes the kernel copy its pages.
        newest_first = list(takewhile(self._last_preloaded.__ne__, reversed(sys.modules)))
        for module_name in ["__main__", *reversed(newest_first)]:
            members = getattr(sys.modules.get(module_name), "__dict__", {})
            if str(members.get("__file__")).startswith(root):
                # Newest first, so that a destructor still finds the modules that its file imported.
                for name in reversed(list(members)):
                    members.pop(name, None)
        gc.collect()

    def _may_end_differently(self, source_root: str | None) -> bool:
        """Whether the task has left something of its own that only the whole teardown would destroy."""
        added = _loaded_libraries() - self._preloaded_libraries
        has_own_library = not all(path.startswith(self._installed) for path in added)
        if has_own_library or process_time() > _LONG_TASK_SECONDS or _has_process_group():
            return True
        return source_root is not None and _has_destructor_from(source_root + os.sep)


class _Shortcut:
    """Ends the process in the midst of C's exit handlers, where those of the task end and those of its server begin.

    C runs the handlers newest first, and offers no way to withdraw one. So ours merely drops one of two references to
    this object. That does nothing, in a whole teardown or in a test's forked child, unless `take` has dropped the
    other.
    """

    @classmethod
    def prepare(cls) -> ctypes.c_void_p | None:
        if not hasattr(_libc, "__cxa_atexit"):
            return None
        shortcut = cls()
        address = ctypes.c_void_p(id(shortcut))
        for _ in range(2):
            ctypes.pythonapi.Py_IncRef(address)
        _libc["__cxa_atexit"](ctypes.pythonapi.Py_DecRef, address, None)
        return address

    @staticmethod
    def take(address: ctypes.c_void_p) -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # a test may have closed or replaced it
                stream.flush()
        ctypes.pythonapi.Py_DecRef(address)
        _libc.exit(0)

    def __del__(self) -> None:
        _libc.fflush(None)
        _exit(0)


def _loaded_libraries() -> set[str]:
    """Return the paths of the process's shared libraries, other than Python's own modules."""
    with FileIO("/proc/self/maps") as maps:
        paths = re.findall(rb" r-xp [^/\n]*(/.*)", maps.readall())
    return {os.fsdecode(path) for path in paths if b"/lib-dynload/" not in path}


def _has_process_group() -> bool:
    is_initialized = getattr(sys.modules.get("torch.distributed"), "is_initialized", None)
    return bool(is_initialized and is_initialized())


def _has_destructor_from(root: str) -> bool:
    """Whether an object with a `__del__` of the source's is still alive, as it is when a module of torch holds it."""
    # The server's objects are frozen, and so are not listed.
    for kind in {id(type(instance)): type(instance) for instance in gc.get_objects()}.values():
        for base in kind.__mro__:
            code = getattr(vars(base).get("__del__"), "__code__", None)
            if code is not None and code.co_filename.startswith(root):
                return True
    return False
