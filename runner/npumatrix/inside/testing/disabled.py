"""Matching tests against a list of disabled tests, by the rules of torch and of torch_npu.

Both match a class by its prefix, and a name with or without its device and dtype. They differ on an entry's platforms,
and importing `torch_npu.testing` replaces torch's rule by its own.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ..private import of_torch_testing

# For files that do not load torch's test utilities, which have the real rule.
_DEVICE_AND_DTYPE = re.compile(r"(_(cpu|cuda|npu|privateuse1))?_(bool|(u?int|b?float|complex)\d+)$")
_FIRST_TORCH_WITH_TWO_SPELLINGS = (2, 9)


class Entry(NamedTuple):
    key: str
    reason: str


def key_of(test_name: str, class_prefix: str) -> str:
    """Return an entry as the list writes it."""
    return f"{test_name} (__main__.{class_prefix})"


def applies_to_chip(platforms: Sequence[str], chip: str) -> bool:
    """Whether torch_npu applies an entry on a chip: "910A" means the first generation, and "A2" the later ones."""
    if "910A" in chip or "910P" in chip:
        return "A2" not in platforms
    return "910A" not in platforms


def _applies_to_platform(platforms: Sequence[str]) -> bool:
    """Whether torch applies an entry. It drops the platforms that it does not know, and none left means all."""
    here = of_torch_testing.platforms()
    known = [platform for platform in platforms if platform in here]
    return not known or any(here[platform] for platform in known)


class DisabledTests:
    """Finds the entry that disables a test. Make it after importing the file, whose imports decide the rule."""

    def __init__(self, groups: Sequence[tuple[str, str, Sequence[str], str]], chip: str) -> None:
        self._groups = groups
        self._chip = chip
        self._by_class: dict[str, dict[str, Entry]] = {}

    def entry_for(self, class_name: str, test_name: str) -> Entry | None:
        if class_name not in self._by_class:
            self._by_class[class_name] = self._entries_of(class_name)
        entries = self._by_class[class_name]
        if not entries:
            return None
        return entries.get(test_name) or entries.get(_without_device_and_dtype(test_name))

    def _entries_of(self, class_name: str) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        both_spellings = _has_two_spellings()
        for prefix, reason, platforms, names in self._groups:
            prefixes = (prefix, _other_spelling(prefix)) if both_spellings else (prefix,)
            if class_name.startswith(prefixes) and self._applies(platforms):
                for name in names.split("\n"):
                    entries.setdefault(name, Entry(key_of(name, prefix), reason))
        return entries

    def _applies(self, platforms: Sequence[str]) -> bool:
        if "torch_npu.testing" in sys.modules:
            return applies_to_chip(platforms, self._chip)
        if of_torch_testing.TEST_UTILITIES in sys.modules:
            return _applies_to_platform(platforms)
        # Neither would look at this file's tests at all, so the entry must pass both rules.
        return applies_to_chip(platforms, self._chip) and _applies_to_platform(platforms)


def _without_device_and_dtype(test_name: str) -> str:
    if remove_suffixes := of_torch_testing.suffix_remover():
        return remove_suffixes(test_name)
    return _DEVICE_AND_DTYPE.sub("", test_name)


def _has_two_spellings() -> bool:
    """Whether a generated class may end in either NPU or PRIVATEUSE1, depending on the order of creation."""
    version = re.match(r"(\d+)\.(\d+)", str(getattr(sys.modules.get("torch"), "__version__", "")))
    return version is None or (int(version[1]), int(version[2])) >= _FIRST_TORCH_WITH_TWO_SPELLINGS


def _other_spelling(class_prefix: str) -> str:
    if "PRIVATEUSE1" in class_prefix:
        return class_prefix.replace("PRIVATEUSE1", "NPU")
    return class_prefix.replace("NPU", "PRIVATEUSE1")
