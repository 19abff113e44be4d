"""Tells a clean "this is not supported" from any other error."""

from __future__ import annotations

import re

_NAME_OF_DTYPE = r"\bDT_[A-Z]|\b(b?float|double|half|complex|u?int|long|bool|bf|fp)(\d+|float|double|half)?\b"
_DTYPE = rf"(dtype|data ?type|scalar type|{_NAME_OF_DTYPE})"
_OF_DTYPE = (
    # CANN: self not implemented for DT_DOUBLE, should be in dtype support list [...]
    r"not implemented for (\w+ ){0,3}(DT_|dtype)|dtype ?support ?list|to be in support list|to be promotable",
    r"promoted to DT_\w+, which has not been implemented",
    # torch, when an operator falls back to the CPU: "cos_cpu" not implemented for 'Half'
    r"not implemented for '\w+'",
    # torch_npu's own checks: Var Mean only support float16 or float32 type.
    rf"(not |un|only |n't )support[^.\n]*{_DTYPE}",
    rf"{_DTYPE}[^.\n]* ((not |un)support|is not implemented)",
)
_OF_OPERATOR = (
    # There is no kernel at all, as for most sparse layouts.
    r"Could not run '[^']+' with arguments from the '\w+' backend",
    r"is not currently supported on the NPU backend\.",
    r"DispatchStub: missing kernel for",
)
_OF_INPUT = (
    r"(cannot|can not|can't) be (larger|greater) than \d",
    # Only contiguous_format or preserve_format is supported.
    r"(not |un|n't )support|\bonly\b[^.\n]*support",
    # For a 0-d tensor on the CPU.
    r"Expected all tensors to be on the same device",
)
_REFUSAL = re.compile("|".join((*_OF_DTYPE, *_OF_OPERATOR)), re.IGNORECASE)
_REFUSAL_OF_INPUT = re.compile("|".join(_OF_INPUT), re.IGNORECASE)
# CANN's own words come after a path, a time and a process id.
_OF_CANN = re.compile(r"(aclnn\w+).*?\bE[A-Z]\d{4}\b\)?:?(?: \[PID: ?\d+\])?(?: [\d.:-]+)?(.*)", re.DOTALL)
_LONGEST_REASON = 300


def is_refusal(error: Exception) -> bool:
    """Return whether an error says that the dtype, or the whole operator, is not supported."""
    return _REFUSAL.search(_message_of(error)) is not None


def is_refusal_of_input(error: Exception) -> bool:
    """Return whether an error says that anything is not supported. Ask only of an API that takes other inputs."""
    return is_refusal(error) or _REFUSAL_OF_INPUT.search(_message_of(error)) is not None


def describe(error: Exception) -> str:
    """Return the gist of an error, in one line."""
    message = str(error)
    if found := _OF_CANN.search(message):
        message = f"{found[1]}: {found[2]}"
    return " ".join(message.split())[:_LONGEST_REASON]


def _message_of(error: Exception) -> str:
    # Further down, torch_npu may quote a C++ stack, whose signatures are full of type names.
    return str(error).partition("Exception raised from")[0]
