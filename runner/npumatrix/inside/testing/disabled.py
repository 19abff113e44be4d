"""Matching tests against the lists of disabled tests.

An entry is a pytest node id, or a name in the form "test_x (__main__.Class)". Names follow the rules of torch and of
torch_npu. Both match a class by its prefix, and a name with or without its device and dtype. They differ on an entry's
platforms, and importing `torch_npu.testing` replaces torch's rule by its own.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .. import wire
from ..node_ids import TestId
from ..private import of_torch_testing

# The runner imports this module too, and has no pytest.
if TYPE_CHECKING:
    from .selection import Test

# For files that do not load torch's test utilities, which have the real rule.
_DEVICE_AND_DTYPE = re.compile(r"(_(cpu|cuda|npu|privateuse1))?_(bool|(u?int|b?float|complex)\d+)$")
_FIRST_TORCH_WITH_TWO_SPELLINGS = (2, 9)


class DisabledGroup(NamedTuple):
    """Entries of one list that have one reason, and name tests of one file or of one class."""

    # The list, as the suite names it.
    location: str
    reason: str
    # Entries that are node ids have a file. The others have a class prefix, and may have platforms.
    file: str
    class_prefix: str
    platforms: Sequence[str]
    # The node ids or test names, one a line. A list may have 32,000, of which a process splits only its own.
    names: str

    def entries(self) -> list[str]:
        """Return the entries as the list writes them."""
        names = self.names.split("\n")
        return names if self.file else [f"{name} (__main__.{self.class_prefix})" for name in names]


class DisabledEntry(NamedTuple):
    key: str
    group: DisabledGroup


def apply(tests: Sequence[Test], task: wire.RunTests) -> None:
    """Leave out the tests that a list names or, in a run of only those, note the entry that names each."""
    disabled = DisabledTests(map(DisabledGroup._make, task.disabled), task.chip)
    for test in tests:
        owner = getattr(test.item, "cls", None)
        entry = disabled.entry_of(test.id, owner.__name__ if owner else "")
        if entry and task.disabled_only:
            test.disabled_entry = entry.key
        elif entry:
            test.left_out = wire.Reason("disabled", {"list": entry.group.location, "reason": entry.group.reason})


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

    def __init__(self, groups: Iterable[DisabledGroup], chip: str) -> None:
        self._chip = chip
        self._groups_of_names: list[DisabledGroup] = []
        self._by_class: dict[str, dict[str, DisabledEntry]] = {}
        self._by_node_id: dict[str, DisabledEntry] = {}
        for group in groups:
            if not group.file:
                self._groups_of_names.append(group)
                continue
            for key in group.entries():
                self._by_node_id.setdefault(_in_one_spelling(key), DisabledEntry(key, group))

    def entry_of(self, test_id: str, class_name: str = "") -> DisabledEntry | None:
        """Return the narrowest entry that names a test. Give `class_name` if the class knows it, as ids may differ."""
        test = TestId.parse(test_id)
        owner = class_name or (test.file, *test.classes)[-1]
        return self._entry_by_node_id(test) or self._entry_by_name(owner, test.name)

    def _entry_by_node_id(self, test: TestId) -> DisabledEntry | None:
        if not self._by_node_id:
            return None
        for node_id in test.selectors():
            if entry := self._by_node_id.get(_in_one_spelling(node_id)):
                return entry
        return None

    def _entry_by_name(self, class_name: str, test_name: str) -> DisabledEntry | None:
        if class_name not in self._by_class:
            self._by_class[class_name] = self._entries_of(class_name)
        entries = self._by_class[class_name]
        if not entries:
            return None
        return entries.get(test_name) or entries.get(_without_device_and_dtype(test_name))

    def _entries_of(self, class_name: str) -> dict[str, DisabledEntry]:
        entries: dict[str, DisabledEntry] = {}
        both_spellings = _has_two_spellings()
        for group in self._groups_of_names:
            prefix = group.class_prefix
            prefixes = (prefix, _other_spelling(prefix)) if both_spellings else (prefix,)
            if class_name.startswith(prefixes) and self._applies(group.platforms):
                for name, key in zip(group.names.split("\n"), group.entries()):
                    entries.setdefault(name, DisabledEntry(key, group))
        return entries

    def _applies(self, platforms: Sequence[str]) -> bool:
        if "torch_npu.testing" in sys.modules:
            return applies_to_chip(platforms, self._chip)
        if of_torch_testing.TEST_UTILITIES in sys.modules:
            return _applies_to_platform(platforms)
        # Neither would look at this file's tests at all, so the entry must pass both rules.
        return applies_to_chip(platforms, self._chip) and _applies_to_platform(platforms)


def _in_one_spelling(node_id: str) -> str:
    """One list of node ids serves every version of torch, and they end a generated class's name differently."""
    return f"{node_id}::".replace("PRIVATEUSE1::", "NPU::")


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
