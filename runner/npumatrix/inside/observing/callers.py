"""Tells, from a call's stack, whether the test made the call itself."""

from __future__ import annotations

import contextlib
import unittest.case
from dis import opmap
from enum import Enum
from inspect import CO_VARARGS
from types import FrameType

from ..private.of_torch import TEST_UTILITIES
from .shielded import shield

shield(globals())


class Caller(Enum):
    # The test's own code, perhaps through functions that only pass the call on.
    TEST = "test"
    LIBRARY = "library"
    # The observer, or an assertion: assertEqual calls Tensor.to for every test, which proves nothing about it.
    IGNORED = "ignored"


_THIS_FOLDER = __file__.rpartition("/")[0]
_CALL_WITH_STARS = opmap["CALL_FUNCTION_EX"]
# `with` and assertRaises run what they are given.
_FORWARDING_FILES = (contextlib.__file__, unittest.case.__file__)
# Assertions that run the code under test, rather than compare its results.
_RUNNING_ASSERTIONS = ("Raises", "Warn", "Leak")


def caller_of(frame: FrameType | None, root: str) -> Caller:
    """Return who is making a call from this frame. Files below `root` are the test's own."""
    while frame is not None:
        code = frame.f_code
        file, function = code.co_filename, code.co_name
        if file.startswith(root):
            return Caller.TEST
        if "/testing/" in file:
            if _compares(file, function):
                return Caller.IGNORED
            if function == "__call__" and file.endswith(TEST_UTILITIES + "opinfo/core.py"):
                return Caller.TEST
            # Many of op_db's entries call their operator from a lambda.
            if function == "<lambda>" and TEST_UTILITIES in file:
                frame = frame.f_back
                continue
        if not _forwards(frame):
            return Caller.IGNORED if file.startswith(_THIS_FOLDER) else Caller.LIBRARY
        frame = frame.f_back
    return Caller.LIBRARY


def _compares(file: str, function: str) -> bool:
    if file.endswith("torch/testing/_comparison.py"):
        return True
    if "torch" not in file or not function.lstrip("_").startswith("assert"):
        return False
    return not any(word in function for word in _RUNNING_ASSERTIONS)


def _forwards(frame: FrameType) -> bool:
    """Return whether a frame only passes a call on, as a decorator or Module.__call__ does with `f(*args)`."""
    code = frame.f_code
    if code.co_flags & CO_VARARGS and code.co_code[frame.f_lasti] == _CALL_WITH_STARS:
        return True
    if code.co_name == "__get__":  # A descriptor, such as cached_property, that runs a getter.
        return not code.co_filename.startswith(_THIS_FOLDER)
    return code.co_filename in _FORWARDING_FILES
