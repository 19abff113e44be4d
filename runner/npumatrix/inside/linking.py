"""Which APIs a test's id speaks of. The runner links by this, and the observer learns from it what to wait for."""

from __future__ import annotations

import fnmatch
import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

_WORD = re.compile(r"[A-Z]+[0-9]*(?![a-z])|[A-Z]?[a-z0-9]+")


class Mentions(NamedTuple):
    """APIs named in a test's id. Each group holds the APIs that share one spelling; groups are in reading order."""

    subject: tuple[str, ...]
    in_function: tuple[tuple[str, ...], ...]
    in_class: tuple[tuple[str, ...], ...]


def words(name: str) -> tuple[str, ...]:
    if name.islower():
        return tuple(filter(None, name.split("_")))
    return tuple(word.lower() for word in _WORD.findall(name))


def is_selected(test: str, selector: str) -> bool:
    """Whether a node id names this test, or its class, file or parametrised function."""
    return test == selector or test.startswith((selector + "::", selector + "["))


def mentioned_in(text: str, apis: Iterable[str]) -> tuple[str, ...]:
    """The APIs that a file might test, for when it cannot be collected."""
    identifiers = set(re.findall(r"\w+", text))
    in_names = "".join(f"_{'_'.join(words(name))}_" for name in identifiers if name.lower().startswith("test"))
    leaves = ((api, api.rpartition(".")[2]) for api in apis)
    return tuple(api for api, leaf in leaves if leaf in identifiers or f"_{'_'.join(words(leaf))}_" in in_names)


class Names:
    def __init__(self, apis: Iterable[str], mapping: Mapping[str, Sequence[str]]) -> None:
        self._spelled: dict[tuple[str, ...], tuple[str, ...]] = {}
        for api in apis:
            if spelling := words(api.rpartition(".")[2]):
                self._spelled[spelling] = (*self._spelled.get(spelling, ()), api)
        self._lengths: dict[str, list[int]] = {}
        for first, length in sorted({(spelling[0], len(spelling)) for spelling in self._spelled}, reverse=True):
            self._lengths.setdefault(first, []).append(length)
        self._mapping = [
            (api, tuple(globs), re.compile("|".join(map(fnmatch.translate, globs))).match)
            for api, globs in mapping.items()
            if globs
        ]
        self._in_container = functools.lru_cache(maxsize=None)(lambda name: self._scan(name)[1])

    def mapped(self, test: str) -> list[str]:
        if not self._mapping:
            return []
        bare = test.partition("[")[0]
        return [api for api, globs, match in self._mapping if match(test) or match(bare) or test in globs]

    def mentions(self, test: str) -> Mentions:
        file, *classes, function = test.partition("[")[0].split("::") if "::" in test else ("", test)
        subject, in_function = self._scan(function)
        # A file's name speaks for the tests in it only where no class does.
        in_class = self._in_container("_".join(classes)) or self._in_container(file.rpartition("/")[2][:-3])
        return Mentions(subject, in_function, in_class)

    def candidates(self, test: str, marks: Sequence[str]) -> set[str]:
        """Every API that the test could be linked to without being watched."""
        if explicit := {*self.mapped(test), *marks}:
            return explicit
        found = self.mentions(test)
        if found.subject:
            return {*found.subject, *(api for group in found.in_function if group in found.in_class for api in group)}
        return {api for group in found.in_function + found.in_class for api in group}

    def _scan(self, name: str) -> tuple[tuple[str, ...], tuple[tuple[str, ...], ...]]:
        """The group that the name begins with, and all groups in it. The longest spelling wins: to_empty over to."""
        spoken = words(name)
        first = position = int(spoken[:1] == ("test",))
        subject: tuple[str, ...] = ()
        groups = []
        while position < len(spoken):
            step = 1
            for length in self._lengths.get(spoken[position], ()):
                if group := self._spelled.get(spoken[position : position + length]):
                    groups.append(group)
                    subject, step = group if position == first else subject, length
                    break
            position += step
        return subject, tuple(groups)
