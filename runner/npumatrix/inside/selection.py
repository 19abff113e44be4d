"""Which of a file's tests this process runs."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

_DEVICE_AND_DTYPE = re.compile(r"(_(cpu|cuda|npu|privateuse1))?_(bool|(u?int|b?float|complex)\d+)$")


def share_of(tests: Sequence[str], part: int, parts: int) -> set[str]:
    """Sorted first, because two processes may collect in different orders."""
    return set(sorted(tests)[len(tests) * part // parts : len(tests) * (part + 1) // parts])


def disabled_reason(test: str, disabled: Mapping[str, Sequence[Sequence[str]]]) -> str:
    """Matches as torch does: classes by prefix, names with or without their device and dtype."""
    *_, owner, name = test.partition("[")[0].split("::")
    for spelling in (name, _DEVICE_AND_DTYPE.sub("", name)):
        for prefix, reason in disabled.get(spelling, ()):
            if owner.startswith(prefix):
                return reason
    return ""
