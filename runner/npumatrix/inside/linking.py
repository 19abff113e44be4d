"""Reads the names of APIs out of a test's id.

The test process and the runner share this module, so that both read an id in the same way. The test process chooses
tests by it. The runner adds what each test was seen to call, in `verdict/links.py`.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from . import patterns
from .node_ids import TestId

# The words of a name, in lower case.
Spelling = tuple[str, ...]
# APIs that share one spelling, such as torch.add, torch.Tensor.add and torch.Tensor.add_.
Group = tuple[str, ...]

# The same names are split over and over, for each API that a test might be about.
_MOST_NAMES_KEPT = 65536
_WORD = re.compile(r"[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+")
# torch appends these to the tests and classes that it generates, as in TestOpsCPU::test_add_cpu_float32.
_DEVICE_OR_DTYPE = re.compile(
    r"cpu|npu|cuda|xpu|mps|meta|privateuse1|bool|bfloat16|(float|complex|u?int)(8|16|32|64|128)"
)
# Words that the name of a test may have around that of its API.
_FILLERS = frozenset(["torch", "npu", "cuda", "api", "apis", "on"])
# What a name says after one of these is a circumstance of the test, as in test_cycle_lr_with_adam.
_PREPOSITIONS = frozenset(["with", "without", "via", "using", "vs", "after", "before", "when"])


class IdNames(NamedTuple):
    """The names in a test's id that may speak of an API."""

    # The file's name, without its folder and ".py".
    stem: str
    # The names of the classes around the test, joined by "_".
    classes: str
    function: str

    @classmethod
    @functools.lru_cache(maxsize=_MOST_NAMES_KEPT)
    def of(cls, test: str) -> IdNames:
        parts = TestId.parse(test)
        if parts.is_file:
            return cls("", "", parts.file)
        return cls(parts.file.rpartition("/")[2].removesuffix(".py"), "_".join(parts.classes), parts.name)


class Mentions(NamedTuple):
    """The APIs that a test's id names, in reading order."""

    # The APIs that the function's name starts with.
    leading: Group
    in_function: tuple[Group, ...]
    # Those in the name of the test's class or, if that has none, in the name of its file.
    in_class: tuple[Group, ...]

    def readings(self) -> list[Sequence[Group]]:
        """Return what the test may be about, the most likely reading first."""
        in_both = [group for group in self.in_function if group in self.in_class and group != self.leading]
        readings: list[Sequence[Group]] = []
        if self.leading:
            readings.append([self.leading, *in_both])
        elif in_both:
            readings.append(in_both)
        if self.in_class:
            readings.append(self.in_class)
        # Deep in a name, a word such as "to" is often just a word, so each is a last resort of its own.
        for group in self.in_function:
            if group != self.leading:
                readings.append([group])
        return readings


@functools.lru_cache(maxsize=_MOST_NAMES_KEPT)
def words(name: str) -> Spelling:
    """Split a name in snake_case or CamelCase into its words."""
    if name.islower():
        return tuple(filter(None, name.split("_")))
    return tuple(map(str.lower, _WORD.findall(name)))


def leaf(api: str) -> str:
    """Return the last part of a dotted name."""
    return api.rpartition(".")[2]


@functools.lru_cache(maxsize=_MOST_NAMES_KEPT)
def title(name: str) -> Spelling:
    """Return the words of a test's name, without "test" and without the device and dtype that torch appends."""
    spoken = words(name)
    if spoken[:1] == ("test",):
        spoken = spoken[1:]
    while len(spoken) > 1 and _DEVICE_OR_DTYPE.fullmatch(spoken[-1]):
        spoken = spoken[:-1]
    return spoken


def contains(spoken: Spelling, spelling: Spelling) -> bool:
    """Return whether the words of `spelling` occur together in `spoken`."""
    return f" {' '.join(spelling)} " in f" {' '.join(spoken)} "


def is_named_after(api: str, test: str) -> bool:
    """Return whether a test's function, class or file is named after an API and nothing else.

    The name may repeat the API's module or class, as TestCudaDeviceCount and test_tensor_shape.py do.
    """
    spelling = words(leaf(api))
    may_precede = _FILLERS.union(words(api.rpartition(".")[0].replace(".", "_")))
    parts = IdNames.of(test)
    names: Sequence[str] = parts
    # TestNpu and test_tensor.py name a whole field, not Tensor.npu and torch.tensor.
    if spelling == ("tensor",) or _DEVICE_OR_DTYPE.fullmatch(leaf(api)):
        names = [parts.function]
    for name in names:
        spoken = title(name)
        while spoken[-1:] != spelling[-1:] and spoken[-1:] and spoken[-1] in _FILLERS:
            spoken = spoken[:-1]
        start = len(spoken) - len(spelling)
        if start >= 0 and spoken[start:] == spelling and may_precede.issuperset(spoken[:start]):
            return True
    return False


def is_selected(test: str, selector: str) -> bool:
    """Return whether a node id names this test, or its class, file or parametrised function."""
    return test == selector or test.startswith((selector + "::", selector + "["))


class Names:
    """Finds some APIs in the ids of tests, by their spelling and by a suite's `map`."""

    def __init__(self, apis: Iterable[str], mapping: Mapping[str, Sequence[str]]) -> None:
        self._groups: dict[Spelling, Group] = {}
        for api in apis:
            if spelling := words(leaf(api)):
                self._groups[spelling] = (*self._groups.get(spelling, ()), api)
        # Tests often write a name as one word, as in test_layernorm.
        for spelling, group in list(self._groups.items()):
            self._groups.setdefault(("".join(spelling),), group)

        # The lengths of the spellings that start with each word, longest first.
        self._lengths: dict[str, list[int]] = defaultdict(list)
        for spelling in sorted(self._groups, key=len, reverse=True):
            if len(spelling) not in self._lengths[spelling[0]]:
                self._lengths[spelling[0]].append(len(spelling))

        self._mapping = mapping
        self._in_containers: dict[str, tuple[Group, ...]] = {}

    def mapped(self, test: str) -> list[str]:
        """Return the APIs to which the suite's `map` gives this test."""
        if not self._mapping:
            return []
        spellings = {test, TestId.parse(test).function}
        return [api for api, own in self._mapping.items() if any(patterns.matches_any(own, id_) for id_ in spellings)]

    def mentions(self, test: str) -> Mentions:
        parts = IdNames.of(test)
        leading, in_function = self._scan(parts.function)
        in_class = self._in_container(parts.classes) or self._in_container(parts.stem)
        return Mentions(leading, in_function, in_class)

    def candidates(self, test: str, marks: Sequence[str]) -> set[str]:
        """Return the APIs that the test is likely to be linked to, as far as can be told before it runs."""
        stated = {*self.mapped(test), *marks}
        if stated:
            return stated
        mentions = self.mentions(test)
        readings = mentions.readings()
        if mentions.leading:
            readings = readings[:1]
        apis: set[str] = set()
        for reading in readings:
            apis.update(*reading)
        return apis

    def _in_container(self, name: str) -> tuple[Group, ...]:
        if name not in self._in_containers:
            self._in_containers[name] = self._scan(name)[1]
        return self._in_containers[name]

    def _scan(self, name: str) -> tuple[Group, tuple[Group, ...]]:
        """Return the group that a name starts with, and all groups in it."""
        spoken = words(name)
        if spoken[:1] == ("test",):
            spoken = spoken[1:]
        leading: Group = ()
        groups = []
        position = 0
        while position < len(spoken):
            spelling = self._longest_spelling(spoken, position)
            if not spelling and position and spoken[position] in _PREPOSITIONS:
                break
            if not spelling:
                position += 1
                continue
            if position == 0:
                leading = self._groups[spelling]
                groups.append(leading)
            elif len(spelling) > 1 or not _DEVICE_OR_DTYPE.fullmatch(spelling[0]):
                groups.append(self._groups[spelling])
            position += len(spelling)
        return leading, tuple(groups)

    def _longest_spelling(self, spoken: Spelling, position: int) -> Spelling:
        """Return the longest spelling of an API that starts at a word: to_empty rather than to."""
        for length in self._lengths.get(spoken[position], ()):
            spelling = spoken[position : position + length]
            if spelling in self._groups:
                return spelling
        return ()
