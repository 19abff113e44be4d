"""Recognising a test that needs what only a build of PyTorch from source makes. No wheel could pass it."""

from __future__ import annotations

import os
import re

# Where the tests look for such a file. Each pattern matches the whole path.
_BUILT_FILES = (
    # torch's `find_library_location` answers this when the wheel lacks a library.
    r"\S*/(?:torch|site-packages)/build/(?:lib|bin)/[\w.+-]+",
    r"(?:\S*/)?lib(?:torchbind_test|jitbackend_test|backend_with_compiler|nnapi_backend|aoti_custom_\w+)\.so",
    r"\S*/build/libcustom_(?:ops|backend)\.so",
    # A target of Meta's own build system.
    r"/+caffe2[\w/]*:\w+",
)
# How ctypes, torch, `open` and a bare `assert os.path.exists(path), path` say that it is missing.
_MISSING = (
    r"(\S+): cannot open shared object file: No such file",
    r"Could not load this library: (\S+)$",
    r"\[Errno 2\] No such file or directory: '(\S+)'$",
    r"(/\S+)$",
)
# Without one of these the installation is broken, wherever the test has looked for it.
_OF_ASCEND = re.compile(r"npu|ascend|acl|hccl|opapi|atb|cann", re.IGNORECASE)
# The extensions that PyTorch's run_test.py compiles before it starts their tests.
_BUILT_PACKAGES = re.compile(r"torch_test_cpp_extension|(?:py)?torch_openreg|libtorch_agnostic\w*|python_agnostic")


def missing_part(error: BaseException | None) -> str:
    """Return the part of a source build for want of which this error was raised, if any."""
    seen = set()
    while error is not None and id(error) not in seen:
        if part := _part_named_by(error):
            return part
        seen.add(id(error))
        error = error.__cause__
    return ""


def _part_named_by(error: BaseException) -> str:
    if isinstance(error, ModuleNotFoundError):
        package = (error.name or "").partition(".")[0]
        return package if _BUILT_PACKAGES.fullmatch(package) else ""
    if not isinstance(error, (OSError, AssertionError)):
        return ""
    first_line = str(error).partition("\n")[0]
    for wording in _MISSING:
        if (found := re.match(wording, first_line)) and _is_unbuilt(found[1]):
            return os.path.basename(found[1])
    return ""


def _is_unbuilt(path: str) -> bool:
    # A file that is there and does not load lacks something else, which may well be CANN.
    if os.path.exists(path) or _OF_ASCEND.search(os.path.basename(path)):
        return False
    return any(re.fullmatch(pattern, path) for pattern in _BUILT_FILES)
