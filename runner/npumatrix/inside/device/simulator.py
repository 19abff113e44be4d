"""The simulator, as a test process sees it: what it could not do, and the faults that are planted in it.

Off the simulator, `install`, `take_limits` and `without_faults` do nothing.
"""

from __future__ import annotations

import ctypes
import importlib
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# Bound now, since a test may replace what is in `os`.
from os import O_APPEND, O_CREAT, O_RDWR, RTLD_NOLOAD, environ, fstat, ftruncate, getpid, pread, write
from os import open as open_descriptor
from types import ModuleType

_HOME = environ.get("NPUMATRIX_SIMULATOR", "")
_OPERATORS = f"{_HOME}/lib64/libsimulated_operators.so"
# The simulator appends a line to this file for each thing that it refuses, in whichever process.
_LIMIT_LOG_VARIABLE = "NPUMATRIX_SIM_LIMIT_LOG"

_REFUSAL = "the simulator cannot do this: "
# Modules whose import would patch torch for the rest of the process, in order to drive compilers that are not there.
_REFUSED_MODULES = {"torch_npu._inductor": "inductor"}
# torch_npu imports these for anything that looks at their placeholders in sys.modules, so only a failure counts.
_LAZY_REFUSED_MODULES = {"torch_npu.dynamo.torchair": "torchair", "torch_npu.dynamo.npugraph_ex": "npugraph_ex"}

# Limits that show only in an error's text -> how to name them.
_LIMITS_IN_ERRORS = {
    re.compile(r"(aclnn\w+) or \w+ not in libopapi\.so"): r"CANN's operator \1",
    re.compile(r"Failed to find function\s+(\w+)"): r"CANN's function \1",
    re.compile(r"\(in the simulator, which computes (\S+) with"): r"\1 with dtypes that the CPU does not take",
    re.compile(_REFUSAL + r"(torchair|npugraph_ex)\b"): r"\1",
    # The branches' tests of views ask the profiler which of CANN's operators ran.
    re.compile(r"aclnn\w+ is not called|Error operators called"): "showing which of CANN's operators ran",
    re.compile(r"NPU out of memory"): "more than 4 GiB of device memory",
}

# Process id -> its descriptor of the limit log. Each forked test process has a log of its own.
_limit_logs: dict[int, int] = {}


def install() -> None:
    """Refuse the parts of torch_npu that the simulator cannot serve. Call it before torch is imported."""
    if _HOME:
        sys.meta_path.insert(0, _RefusingFinder())


def take_limits(error: str = "") -> list[str]:
    """Return what the simulator was asked for since the last call and cannot do, even if the error was caught.

    `error` is the text of the test's failure, if it failed.
    """
    if not _HOME:
        return []
    limits = _take_logged_limits()
    for pattern, name in _LIMITS_IN_ERRORS.items():
        found = pattern.search(error)
        if found:
            limits.append(found.expand(name))
    return list(dict.fromkeys(limits))


@contextmanager
def without_faults() -> Iterator[None]:
    """Keep planted faults from the block's operators. A device that has already faulted stays so."""
    operators = _loaded_operators()
    if operators is None:
        yield
        return
    operators.simulator_suspend_faults(True)
    try:
        yield
    finally:
        operators.simulator_suspend_faults(False)


def plant_faults(text: str) -> None:
    """Replace this process's faults by those of `text`, written as NPUMATRIX_SIM_FAULTS is, and heal the device."""
    importlib.import_module("torch").npu.init()
    operators = _loaded_operators()
    if operators is None:
        raise RuntimeError("faults can be planted only on the simulator")
    operators.simulator_plant_faults.restype = ctypes.c_char_p
    error = operators.simulator_plant_faults(text.encode())
    if error:
        raise ValueError(error.decode())


def _loaded_operators() -> ctypes.CDLL | None:
    """Return the simulator's operators, which are loaded when the device is first used."""
    if not _HOME:
        return None
    try:
        return ctypes.CDLL(_OPERATORS, RTLD_NOLOAD)
    except OSError:
        return None


def _limit_log() -> int | None:
    process = getpid()
    if process not in _limit_logs:
        path = environ.get(_LIMIT_LOG_VARIABLE)
        if not path:
            return None
        _limit_logs[process] = open_descriptor(path, O_RDWR | O_CREAT | O_APPEND, 0o644)
    return _limit_logs[process]


def _log_limit(limit: str) -> None:
    log = _limit_log()
    if log is not None:
        write(log, f"{limit}\n".encode())


def _take_logged_limits() -> list[str]:
    log = _limit_log()
    if log is None:
        return []
    size = fstat(log).st_size
    if size == 0:
        return []
    text = pread(log, size, 0).decode(errors="replace")
    ftruncate(log, 0)
    return text.splitlines()


class _RefusingFinder:
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> None:
        if name in _REFUSED_MODULES:
            _log_limit(_REFUSED_MODULES[name])
            raise ImportError(_REFUSAL + _REFUSED_MODULES[name], name=name)
        if name in _LAZY_REFUSED_MODULES:
            raise ImportError(_REFUSAL + _LAZY_REFUSED_MODULES[name], name=name)
