"""Tells a clean "this is not supported" from any other error."""

from __future__ import annotations

import re

_DTYPE = r"(dtype|data ?type|scalar type|\b(b?float|double|half|complex|u?int|long|bool)(\d+|float|double|half)?\b)"
_REFUSAL = re.compile(
    "|".join(
        (
            # CANN: self not implemented for DT_DOUBLE, should be in dtype support list [...]
            r"not implemented for DT_|dtype support list",
            # torch, when an operator falls back to the CPU: "cos_cpu" not implemented for 'Half'
            r"not implemented for '\w+'",
            # torch_npu's own checks: Var Mean only support float16 or float32 type.
            rf"(not |un|only |n't )support[^.\n]*{_DTYPE}",
            rf"{_DTYPE}[^.\n]* (not |un)supported",
            # There is no kernel at all, as for most sparse layouts.
            r"Could not run '[^']+' with arguments from the '\w+' backend",
            r"is not currently supported on the NPU backend\.",
        )
    ),
    re.IGNORECASE,
)


def is_refusal(error: Exception) -> bool:
    # Further down, torch_npu may quote a C++ stack, whose signatures are full of type names.
    message = str(error).partition("Exception raised from")[0]
    return _REFUSAL.search(message) is not None
