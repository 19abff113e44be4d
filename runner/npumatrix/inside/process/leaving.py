"""How a task's process exits, on every device.

Dismantling torch costs more than most files' tests, and goes the same way for every process that has loaded the same
libraries. So only the first of those exits the long way. The others wait for their threads, run their exit handlers
(torch_npu's shutdown among them), free the objects of the source's own modules, and leave. A crash in any of those
steps shows.
"""

from __future__ import annotations

import ctypes
import gc
import hashlib
import os
import re
import sys
from contextlib import suppress

# Bound now, since a test may replace them.
from io import FileIO
from itertools import takewhile
from os import _exit

from ..private import of_python

_flush_c_streams = ctypes.CDLL(None).fflush


def loaded_libraries() -> str:
    """Return a name for the set of shared libraries that this process has loaded, other than Python's own modules."""
    with FileIO("/proc/self/maps") as maps:
        paths = set(re.findall(rb" r-xp [^/\n]*(/.*)", maps.readall()))
    foreign = sorted(path for path in paths if b"/lib-dynload/" not in path)
    return hashlib.sha256(b"\n".join(foreign)).hexdigest()[:16]


def newest_module() -> str:
    """Return the name of the module that was imported last."""
    return next(reversed(sys.modules))


def leave_early(source_root: str | None, last_preloaded: str) -> None:
    """Exit with status 0, without the full teardown. Returns only if this Python offers no way to.

    `last_preloaded` is what `newest_module` gave before the task began.
    """
    if not of_python.finish_threads_and_exit_handlers():
        return
    if source_root:
        _free_modules_below(source_root, last_preloaded)
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):  # a test may have closed or replaced it
            stream.flush()
    _flush_c_streams(None)
    _exit(0)


def _free_modules_below(root: str, last_preloaded: str) -> None:
    # No preloaded module is the source's, and merely looking at one makes the kernel copy its pages.
    newest_first = list(takewhile(last_preloaded.__ne__, reversed(sys.modules)))
    for module_name in ["__main__", *reversed(newest_first)]:
        members = getattr(sys.modules.get(module_name), "__dict__", {})
        if str(members.get("__file__")).startswith(root + os.sep):
            # Newest first, so that a destructor still finds the modules that its file imported.
            for name in reversed(list(members)):
                members.pop(name, None)
    gc.collect()
