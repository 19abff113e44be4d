"""Which of a file's tests this process runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

_DEVICE_AND_DTYPE = re.compile(r"(_(cpu|cuda|npu|privateuse1))?_(bool|(u?int|b?float|complex)\d+)$")


def share_of(tests: Sequence[str], part: int, parts: int) -> set[str]:
    """Sorted first, because two processes may collect in different orders."""
    return set(sorted(tests)[len(tests) * part // parts : len(tests) * (part + 1) // parts])


class DisabledTests:
    def __init__(self, groups: Sequence[Sequence[str]]) -> None:
        self._groups = groups
        self._by_class: dict[str, dict[str, str]] = {}

    def reason(self, test: str) -> str:
        """Matches as torch does: classes by prefix, names with or without their device and dtype."""
        *_, owner, name = test.partition("[")[0].split("::")
        if owner not in self._by_class:
            own = [(reason, names) for prefix, reason, names in self._groups if owner.startswith(prefix)]
            self._by_class[owner] = {each: reason for reason, names in own for each in names.split()}
        reasons = self._by_class[owner]
        return reasons.get(name) or reasons.get(_DEVICE_AND_DTYPE.sub("", name), "")
